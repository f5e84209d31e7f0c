"""The data of the report's heatmap. It has a bounded number of cells, so that a browser can load and draw it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from hiertx.analysis.layer_scores import LayerScores
from hiertx.languages.grouping import Square
from hiertx.reports.plotting import MOST_NAMED


def heatmap_data(scores: LayerScores, order: Sequence[int], labels: Sequence[str]) -> dict[str, Any]:
    """A row is one language of `order` or, if there are too many, a run of neighbours in it."""
    run_length = -(-len(order) // MOST_NAMED)
    starts = range(0, len(order), run_length)
    runs = [order[start : start + run_length] for start in starts]
    ordered = np.ix_(order, order)
    return {
        "run_length": run_length,
        "labels": [labels[run[0]] for run in runs],
        "members": [" + ".join(labels[member] for member in run) for run in runs],
        "ranks": [scores.rank_range(run) for run in runs],
        "svcca": _means(scores.svcca[ordered], starts),
        "chance": _means(scores.chance[ordered], starts),
    }


def _means(matrix: Square, starts: Sequence[int]) -> list[list[float | None]]:
    """A language's score against itself is left out, so a run of one has an empty cell on the diagonal."""

    def sums(values: Square) -> Float[np.ndarray, "runs runs"]:
        return np.add.reduceat(np.add.reduceat(values, starts, axis=0), starts, axis=1)

    is_pair = 1 - np.eye(len(matrix))
    means = sums(matrix * is_pair) / np.ma.masked_equal(sums(is_pair), 0)
    return means.round(3).tolist()
