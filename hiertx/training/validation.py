"""Each direction's loss on dev and on training text, and its greedy BLEU."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from hiertx.data.packing import Packed, pack
from hiertx.data.row_lengths import RowLengths
from hiertx.data.text import Pair
from hiertx.data.tokenizer import EncodedPair
from hiertx.inference.model import Model
from hiertx.inference.pathway import Pathway
from hiertx.inference.scores import evenly_spaced, greedy_bleu
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.loss import summed_loss
from hiertx.model.segments import Ids
from hiertx.model.sharing import Params
from hiertx.model.transformer import Transformer

_ROWS_PER_SHARD = 8


def validate(
    model: Model, sets: Mapping[Direction, Sequence[Pair]], training: Mapping[Direction, Packed]
) -> dict[str, Any]:
    """`train_loss` is measured like the dev loss, on as many rows, so that the gap between them shows overfitting."""
    directions = {}
    for direction, bleu in greedy_bleu(model, sets).items():
        pathway, packed = model.pathway(direction), training[direction]
        dev = _packed_like(packed, model.tokenizer.encode_pairs(sets[direction], direction))
        seen = packed[evenly_spaced(range(len(packed)), len(dev))]
        directions[str(direction)] = {
            "loss": mean_loss(pathway, dev),
            "train_loss": mean_loss(pathway, seen),
            "bleu": bleu,
        }
    means = {name: float(np.mean([each[name] for each in directions.values()])) for name in ("loss", "bleu")}
    return means | {"directions": directions}


def _packed_like(training: Packed, pairs: Sequence[EncodedPair]) -> Packed:
    """The pairs that fit a row. Should none fit, the shortest one still gives a loss."""
    lengths = training.lengths
    if not any(map(lengths.fit, pairs)):
        shortest = min(max(map(len, pair)) for pair in pairs)
        lengths = RowLengths(shortest, shortest)
    return pack(list(filter(lengths.fit, pairs)), lengths, training.special)


@functools.partial(jax.jit, static_argnums=0)
def _summed_loss(module: Transformer, params: Params, source: Ids, target: Ids) -> Float[Array, ""]:
    output: Any = module.apply({"params": params}, source, target, method="forward")
    return summed_loss(module, params, output, target)


def mean_loss(pathway: Pathway, packed: Packed) -> float:
    """Nats per target token, without dropout or label smoothing."""
    rows, pad = _ROWS_PER_SHARD * sharding.row_shards(pathway.mesh), packed.special.pad
    total = 0.0
    for start in range(0, len(packed), rows):
        part = packed[start : start + rows]
        sides = (
            np.pad(side, ((0, rows - len(part)), (0, 0)), constant_values=pad) for side in (part.source, part.target)
        )
        source, target = (sharding.to_devices(side[None], pathway.mesh, "tokens") for side in sides)
        total += float(_summed_loss(pathway.module, pathway.params, source, target))
    return total / int((packed.target != pad).sum())
