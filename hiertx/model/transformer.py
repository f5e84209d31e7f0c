"""The encoder-decoder. It never sees a tree: it runs whichever blocks `blocks.gather` chose for each group."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from hiertx.config import ModelConfig
from hiertx.data.special_ids import table_rows
from hiertx.model.dropout import NO_DROPOUT, Dropout
from hiertx.model.kernels.attention import KeyValues, Mask
from hiertx.model.kernels.operations import Tokens
from hiertx.model.layers import DecoderLayer, EncoderLayer, LayerSpec, Norm
from hiertx.model.segments import Ids, decoder_inputs, segments
from hiertx.model.sharding import constrain

Layer = TypeVar("Layer", EncoderLayer, DecoderLayer)


def layer_names(config: ModelConfig) -> list[str]:
    """The routed layers, in the order of a route."""
    encoder = [f"encoder_{number + 1}" for number in range(config.encoder_layers)]
    return encoder + [f"decoder_{number + 1}" for number in range(config.decoder_layers)]


def sinusoids(positions: Int[Array, "*shape"], width: int) -> Float[Array, "*shape width"]:
    angles = positions[..., None] * 10_000 ** (-jnp.arange(0, width, 2) / width)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Embedding(nn.Module):
    """One table for source, target and output."""

    spec: LayerSpec
    vocab_size: int

    def setup(self) -> None:
        width = self.spec.config.width
        self.table = self.param("table", nn.initializers.normal(width**-0.5), (1, table_rows(self.vocab_size), width))

    def __call__(self, ids: Ids, positions: Int[Array, "#groups #rows #length"], longest: int) -> Tokens:
        width = self.spec.config.width
        # Looking positions up costs far less than a sine for every token.
        embedded = self.table[0][ids] * width**0.5 + sinusoids(jnp.arange(longest), width)[positions]
        return constrain(embedded, self.spec.mesh, "tokens")


class Transformer(nn.Module):
    """`block_counts` is the leading axis of each routed layer's weights."""

    config: ModelConfig
    vocab_size: int
    block_counts: tuple[int, ...]
    mesh: Mesh | None = None

    def setup(self) -> None:
        shared = LayerSpec(self.config, 1, self.mesh)
        counts = dict(zip(layer_names(self.config), self.block_counts, strict=True))

        def stack(side: str, layer: type[Layer]) -> list[Layer]:
            build = nn.remat(layer) if self.config.remat else layer
            return [
                build(LayerSpec(self.config, blocks, self.mesh), name=name, parent=self)
                for name, blocks in counts.items()
                if name.startswith(side)
            ]

        self.encoder = stack("encoder", EncoderLayer)
        self.decoder = stack("decoder", DecoderLayer)
        self.embedding = Embedding(shared, self.vocab_size)
        self.encoder_norm = Norm(shared)
        self.decoder_norm = Norm(shared)

    def __call__(self, source: Ids, target: Ids, dropout: Dropout = NO_DROPOUT) -> dict[str, Tokens]:
        """Every activation by name, teacher-forced. The last one is the input of the output projection."""
        encoded = self.encode(source, dropout.at(0))
        return encoded | self.decode(target, source, last(encoded), dropout.at(1))

    def encode(self, source: Ids, dropout: Dropout = NO_DROPOUT) -> dict[str, Tokens]:
        sentences = segments(source)
        x = dropout.at(0)(self.embedding(source, sentences.position, source.shape[-1]))
        activations = {"encoder_embeddings": x}
        for number, layer in enumerate(self.encoder, start=1):
            x = layer(x, sentences.sees(sentences), dropout.at(number))
            activations[f"encoder_{number}"] = x if number < len(self.encoder) else self.encoder_norm(x)
        return activations

    def decode(self, target: Ids, source: Ids, encoded: Tokens, dropout: Dropout = NO_DROPOUT) -> dict[str, Tokens]:
        sentences = segments(target)
        mask, source_mask = sentences.sees_own_past(), sentences.sees(segments(source))
        x = dropout.at(0)(self.embedding(decoder_inputs(target), sentences.position, target.shape[-1]))
        activations = {"decoder_embeddings": x}
        for number, layer in enumerate(self.decoder, start=1):
            x, _ = layer(x, mask, layer.remember(encoded), source_mask, dropout.at(number))
            activations[f"decoder_{number}"] = x if number < len(self.decoder) else self.decoder_norm(x)
        return activations

    def remember(self, source: Ids) -> list[KeyValues]:
        """What each decoder layer attends to in the source."""
        encoded = last(self.encode(source))
        return [layer.remember(encoded) for layer in self.decoder]

    def decode_step(
        self,
        previous: Int[Array, "1 rows beams"],
        position: Int[Array, " rows"],
        caches: list[KeyValues],
        cache_mask: Mask,
        source: list[KeyValues],
        source_mask: Mask,
    ) -> tuple[Float[Array, "rows beams vocabulary"], list[KeyValues]]:
        """Next-token logits. The beams of a sentence share one cache, in which each position takes `beams` slots."""
        beams = previous.shape[-1]
        x = self.embedding(previous, position[None, :, None], cache_mask.shape[-1] // beams)
        updated = []
        for layer, cache, memory in zip(self.decoder, caches, source, strict=True):
            x, cache = layer(x, cache_mask, memory, source_mask, NO_DROPOUT, cache, position * beams)
            updated.append(cache)
        return self.decoder_norm(x)[0] @ self.embedding.table[0].T, updated


def run(model: Transformer, parameters: dict[str, Any], *inputs: Any, method: str = "__call__") -> Any:
    return model.apply({"params": parameters}, *inputs, method=method)


def last(activations: dict[str, Tokens]) -> Tokens:
    return list(activations.values())[-1]


def initial_parameters(model: Transformer, key: jax.Array) -> dict[str, dict]:
    ids = jnp.zeros((1, 1, 1), jnp.int32)
    return model.clone(mesh=None).init(key, ids, ids)["params"]
