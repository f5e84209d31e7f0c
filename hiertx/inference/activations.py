"""Each layer's activations for given sentences, teacher-forced."""

import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hiertx.data.packing import padded
from hiertx.data.special_ids import EOS, PAD
from hiertx.errors import UserError
from hiertx.inference.batching import batches
from hiertx.inference.translation import Translator
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.blocks import Parameters
from hiertx.model.transformer import Transformer, run

MAX_TOKENS = 2048
Sentences = Int[Array, "rows length"]


@functools.partial(jax.jit, static_argnames=("model", "pooled"))
def _forward(
    model: Transformer, parameters: Parameters, source: Sentences, target: Sentences | None, pooled: bool
) -> Float[Array, "layers rows *length width"]:
    """Layers in the order of `activation_names`."""
    with jax.default_matmul_precision("highest"):
        if target is None:
            activations = run(model, parameters, source[None], method="encode")
        else:
            activations = run(model, parameters, source[None], target[None])
    if not pooled:
        return jnp.concatenate(list(activations.values()))
    # Position 0 reads the tag in the encoder and BOS in the decoder. The decoder reads each piece one position late.
    after_first = jnp.arange(source.shape[-1]) > 0
    real = {"encoder": after_first & (source != PAD) & (source != EOS)}
    if target is not None:
        real["decoder"] = after_first & (target != PAD)
    means = []
    for name, states in activations.items():
        weights = real[name.split("_")[0]][..., None]
        means.append((states[0] * weights).sum(1) / jnp.maximum(weights.sum(1), 1))
    return jnp.stack(means)


def activation_names(model: Transformer, side: str) -> list[str]:
    layers = model.config.encoder_layers if side == "encoder" else model.config.decoder_layers
    return [f"{side}_embeddings", *(f"{side}_{number + 1}" for number in range(layers))]


def _encoded(translator: Translator, direction: Direction, lines: Sequence[str]) -> list[list[int]]:
    encoded = translator.vocabulary.of(direction).encode(lines)
    for line, pieces in zip(lines, encoded, strict=True):
        if len(pieces) + 2 > MAX_TOKENS:
            raise UserError(
                f"The sentence {line[:40]!r}... has over {MAX_TOKENS} tokens, which is the limit. Split it."
            )
    return encoded


def encoded_sides(
    translator: Translator, direction: Direction, lines: Sequence[str], references: Sequence[str] | None
) -> list[list[list[int]]]:
    """The ids of the sources and, if there are references, of the targets."""
    sources = [
        translator.vocabulary.source_ids(each, direction.target) for each in _encoded(translator, direction, lines)
    ]
    if references is None:
        return [sources]
    return [sources, [[*each, EOS] for each in _encoded(translator, direction, references)]]


def padded_batches(
    translator: Translator, sides: Sequence[Sequence[list[int]]], batch_size: int
) -> Iterator[tuple[list[int], list[Sentences]]]:
    """The numbers of each batch's sentences, and an array for each side."""
    lengths = [max(map(len, pair)) for pair in zip(*sides, strict=True)]
    for members, rows, length in batches(lengths, batch_size, sharding.row_shards(translator.mesh)):
        arrays = (padded([side[index] for index in members], length, rows) for side in sides)
        yield members, [sharding.to_devices(array, translator.mesh, "rows") for array in arrays]


def sentence_activations(
    translator: Translator,
    lines: Sequence[str],
    direction: Direction,
    references: Sequence[str] | None,
    batch_size: int = 64,
) -> dict[str, Float[np.ndarray, "sentences width"]]:
    """Means over each sentence's pieces. The decoder's layers are included if there are references."""
    model, parameters = translator.along(direction)
    sides = encoded_sides(translator, direction, lines, references)
    names = [name for side in ("encoder", "decoder")[: len(sides)] for name in activation_names(model, side)]
    means = np.zeros((len(names), len(lines), model.config.width), np.float32)
    for members, (source, *target) in padded_batches(translator, sides, batch_size):
        found = _forward(model, parameters, source, target[0] if target else None, pooled=True)
        means[:, members] = sharding.to_host(found)[:, : len(members)]
    return dict(zip(names, means, strict=True))


def token_activations(
    translator: Translator, inputs: dict[Direction, Sequence[str]], batch_size: int = 64
) -> dict[str, Float[np.ndarray, "directions tokens width"]]:
    """The encoder's states at every piece. Rows correspond only if every direction reads the same pieces."""
    pieces, *others = (_encoded(translator, *each) for each in inputs.items())
    for direction, other in zip(list(inputs)[1:], others, strict=True):
        if other != pieces:
            raise UserError(
                f"Token-level SVCCA needs identical token sequences, but {next(iter(inputs))} and {direction} read "
                "different ones. Use it on directions out of one language, or compare sentence means."
            )
    names = activation_names(translator.model, "encoder")
    starts = np.cumsum([0, *map(len, pieces)])
    states = np.zeros((len(names), len(inputs), starts[-1], translator.model.config.width), np.float32)
    for number, direction in enumerate(inputs):
        model, parameters = translator.along(direction)
        sources = [translator.vocabulary.source_ids(each, direction.target) for each in pieces]
        for members, (source,) in padded_batches(translator, [sources], batch_size):
            found = sharding.to_host(_forward(model, parameters, source, None, pooled=False))
            for row, index in enumerate(members):
                states[:, number, starts[index] : starts[index + 1]] = found[:, row, 1 : 1 + len(pieces[index])]
    return dict(zip(names, states, strict=True))
