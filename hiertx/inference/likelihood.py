"""The log-probability of given translations."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiertx.data.special_ids import PAD
from hiertx.inference.activations import Sentences, encoded_sides, padded_batches
from hiertx.inference.translation import Translator
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.blocks import Parameters
from hiertx.model.transformer import Transformer, last, run


@functools.partial(jax.jit, static_argnums=0)
def _log_probabilities(
    model: Transformer, parameters: Parameters, source: Sentences, target: Sentences
) -> Float[Array, " rows"]:
    logits = last(run(model, parameters, source[None], target[None]))[0] @ parameters["embedding"]["table"][0].T
    chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), target[..., None], -1)[..., 0]
    return jnp.where(target != PAD, chosen, 0).sum(-1)


def log_probabilities(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], direction: Direction, batch_size: int
) -> list[tuple[float, int]]:
    """Each target's natural log-probability, and its number of tokens. Both include EOS."""
    model, parameters = translator.along(direction)
    sides = encoded_sides(translator, direction, sources, targets)
    found: dict[int, float] = {}
    for members, batch in padded_batches(translator, sides, batch_size):
        found |= dict(zip(members, sharding.to_host(_log_probabilities(model, parameters, *batch)), strict=False))
    return [(float(found[index]), len(ids)) for index, ids in enumerate(sides[1])]
