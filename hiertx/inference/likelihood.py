"""The log-probability of given translations."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiertx.inference.pathway import Pathway, Sentences
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.sharing import Params
from hiertx.model.transformer import Transformer


@functools.partial(jax.jit, static_argnums=0)
def _log_probabilities(
    module: Transformer, params: Params, source: Sentences, target: Sentences
) -> Float[Array, " rows"]:
    output: Any = module.apply({"params": params}, source[None], target[None], method="forward")
    (logits,) = output.logits
    chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), target[..., None], -1)[..., 0]
    return jnp.where(target != module.special.pad, chosen, 0).sum(-1)


def log_probabilities(
    pathway: Pathway, direction: Direction, sources: Sequence[str], targets: Sequence[str], batch_size: int
) -> list[tuple[float, int]]:
    """Each target's natural log-probability, and its number of tokens. Both include EOS."""
    source_ids, target_ids = pathway.framed(direction, sources, targets)
    found: dict[int, float] = {}
    for members, ids in pathway.batches([source_ids, target_ids], batch_size):
        totals = _log_probabilities(pathway.module, pathway.params, *pathway.to_devices(ids))
        found |= dict(zip(members, sharding.to_host(totals), strict=False))
    return [(float(found[index]), len(ids)) for index, ids in enumerate(target_ids)]
