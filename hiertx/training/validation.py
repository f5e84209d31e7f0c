"""Each direction's dev loss and greedy BLEU."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from hiertx.data.packing import pack, pair_length
from hiertx.data.prepare import encode_pairs
from hiertx.data.special_ids import PAD
from hiertx.data.text import Pair
from hiertx.decoding.translator import Translator
from hiertx.evaluation.scores import greedy_bleu
from hiertx.languages.codes import Direction
from hiertx.model import sharding
from hiertx.model.loss import summed_loss

_ROWS_PER_SHARD = 8
_summed_loss = jax.jit(summed_loss, static_argnums=0)


def validate(translator: Translator, sets: Mapping[Direction, Sequence[Pair]]) -> dict[str, Any]:
    directions = {
        str(direction): {"loss": mean_loss(translator, sets[direction], direction), "bleu": bleu}
        for direction, bleu in greedy_bleu(translator, sets).items()
    }
    means = {name: float(np.mean([each[name] for each in directions.values()])) for name in ("loss", "bleu")}
    return means | {"directions": directions}


def mean_loss(translator: Translator, pairs: Sequence[Pair], direction: Direction) -> float:
    """Nats per target token, without label smoothing, over the pairs that fit a row."""
    model, parameters = translator.along(direction)
    encoded = encode_pairs(pairs, translator.vocabulary, direction.target)
    # Should none fit, the shortest one still gives a loss.
    length = max(translator.row_length, min(map(pair_length, encoded)))
    packed = pack([pair for pair in encoded if pair_length(pair) <= length], length)
    rows = _ROWS_PER_SHARD * sharding.row_shards(translator.mesh)
    packed = np.pad(packed, ((0, -len(packed) % rows), (0, 0), (0, 0)), constant_values=PAD)
    total = 0.0
    for part in packed.reshape(-1, 1, rows, 2, length):
        source, target = (sharding.to_devices(part[:, :, side], translator.mesh, "tokens") for side in (0, 1))
        total += float(_summed_loss(model, parameters, source, target))
    return total / int((packed[:, 1] != PAD).sum())
