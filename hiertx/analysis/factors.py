"""How much of the similarity between languages their family, branch and script explain.

Pairs that share a language are not independent, so the tests permute languages, as a Mantel test does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import squareform

from hiertx.analysis.layer_scores import pairs_of
from hiertx.analysis.views import UNKNOWN
from hiertx.languages.grouping import Square

PERMUTATIONS = 999
# Related languages often share a script, and a branch lies inside a family, so each factor is also tested with this
# other one held fixed.
CONTROLS = {"family": "script", "branch": "family", "script": "family"}
# Scores that spread less than this differ by rounding alone.
_FLAT = 1e-5


class Effect(NamedTuple):
    """`correlation` is between a pair's similarity and its being in one group; its square is the share explained."""

    correlation: float
    p: float


def effect(similarity: Square, groups: Sequence[str], control: Sequence[str] | None = None) -> Effect | None:
    """With `control`, a partial correlation, and labels are permuted only within its groups. The test is one-sided.

    There is no effect to give if the scores or the groups do not vary.
    """
    known = np.flatnonzero(np.array(groups) != UNKNOWN)
    if len(known) < 3:
        return None
    labels = np.unique(np.array(groups)[known], return_inverse=True)[1]
    strata = np.unique(np.array(control or [""] * len(groups))[known], return_inverse=True)[1]
    first, second = np.triu_indices(len(known), 1)
    same_stratum = strata[first] == strata[second]

    def residual(values: Float[np.ndarray, " pairs"]) -> Float[np.ndarray, " pairs"]:
        values = values.astype(float)
        for part in (same_stratum, ~same_stratum):
            values[part] -= values[part].mean() if part.any() else 0
        return values

    scores = residual(pairs_of(similarity[np.ix_(known, known)]))

    together = labels[first] == labels[second]
    if scores.std() < _FLAT or residual(together).std() < _FLAT:
        return None
    # Permuting within strata changes neither norm, and `scores` has mean zero within and between strata. So a
    # correlation is only a sum over the pairs that are together, which are far fewer than all pairs.
    shares = squareform(scores / (np.linalg.norm(scores) * np.linalg.norm(residual(together))))
    first_together, second_together = first[together], second[together]

    def correlation(holder: Int[np.ndarray, " languages"]) -> float:
        """With the label of each language i given to language `holder[i]`."""
        return float(shares[holder[first_together], holder[second_together]].sum())

    rng = np.random.default_rng(0)
    holder = np.arange(len(labels))
    observed, as_high = correlation(holder), 0
    by_stratum = np.argsort(strata, kind="stable")
    for _ in range(PERMUTATIONS):
        holder[np.lexsort((rng.random(len(labels)), strata))] = by_stratum
        as_high += correlation(holder) >= observed - 1e-12
    return Effect(observed, (as_high + 1) / (PERMUTATIONS + 1))
