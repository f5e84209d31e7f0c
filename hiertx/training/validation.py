"""Each direction's loss on dev and on training text, and its greedy BLEU."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from hiertx.data.packing import Packed, pack, pair_length
from hiertx.data.special_ids import PAD
from hiertx.data.text import Pair
from hiertx.inference.scores import evenly_spaced, greedy_bleu
from hiertx.inference.translation import Translator
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.loss import summed_loss
from hiertx.training.prepare import encode_pairs

_ROWS_PER_SHARD = 8
_summed_loss = jax.jit(summed_loss, static_argnums=0)


def validate(
    translator: Translator, sets: Mapping[Direction, Sequence[Pair]], training: Mapping[Direction, Packed]
) -> dict[str, Any]:
    """`train_loss` is measured like the dev loss, on as many rows, so that the gap between them shows overfitting."""
    directions = {}
    for direction, bleu in greedy_bleu(translator, sets).items():
        dev = _packed(translator, sets[direction], direction)
        seen = training[direction][evenly_spaced(range(len(training[direction])), len(dev))]
        loss, train_loss = (mean_loss(translator, rows, direction) for rows in (dev, seen))
        directions[str(direction)] = {"loss": loss, "train_loss": train_loss, "bleu": bleu}
    means = {name: float(np.mean([each[name] for each in directions.values()])) for name in ("loss", "bleu")}
    return means | {"directions": directions}


def _packed(translator: Translator, pairs: Sequence[Pair], direction: Direction) -> Packed:
    """The pairs that fit a row. Should none fit, the shortest one still gives a loss."""
    encoded = encode_pairs(pairs, translator.vocabulary, direction)
    length = max(translator.row_length, min(map(pair_length, encoded)))
    return pack([pair for pair in encoded if pair_length(pair) <= length], length)


def mean_loss(translator: Translator, packed: Packed, direction: Direction) -> float:
    """Nats per target token, without dropout or label smoothing."""
    model, parameters = translator.along(direction)
    length = packed.shape[-1]
    rows = _ROWS_PER_SHARD * sharding.row_shards(translator.mesh)
    packed = np.pad(packed, ((0, -len(packed) % rows), (0, 0), (0, 0)), constant_values=PAD)
    total = 0.0
    for part in packed.reshape(-1, 1, rows, 2, length):
        source, target = (sharding.to_devices(part[:, :, side], translator.mesh, "tokens") for side in (0, 1))
        total += float(_summed_loss(model, parameters, source, target))
    return total / int((packed[:, 1] != PAD).sum())
