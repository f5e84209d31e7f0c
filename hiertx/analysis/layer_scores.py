"""One layer's similarity matrices, each score with its kept ranks and its shuffled baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int

from hiertx.analysis.views import Stack
from hiertx.languages.grouping import Square
from hiertx.model.sharding import to_host
from hiertx.similarity import matrices
from hiertx.similarity.precision import as_float32


@dataclass(frozen=True)
class Measure:
    variance: float = 0.99
    rank: int | None = None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        matrices.check_measure(self.variance, self.rank)

    def __str__(self) -> str:
        return f"the first {self.rank} directions" if self.rank else f"{self.variance * 100:g}% of the variance"


@dataclass(frozen=True)
class LayerScores:
    svcca: Square
    chance: Square
    ranks: Int[np.ndarray, " languages"]
    samples: int
    cka: Square | None = None
    pwcca: Square | None = None

    @cached_property
    def excess(self) -> Square:
        """0 at chance and 1 for identical views. Unlike the raw score, it does not favour languages of high rank."""
        return (self.svcca - self.chance) / np.maximum(1 - self.chance, 1e-3)

    def rank_range(self, members: Sequence[int]) -> str:
        ranks = self.ranks[list(members)]
        low, high = ranks.min(), ranks.max()
        return f"{low}" if low == high else f"{low}–{high}"


def layer_scores(stack: Stack, measure: Measure, cross_checks: bool = False) -> LayerScores:
    activations = jnp.asarray(as_float32(stack))
    spaces = matrices.subspaces(activations, measure.variance, measure.rank, measure.mesh)
    # With an order for both, one compiled program gives the scores and their baseline.
    in_order, shuffled = np.arange(stack.shape[1]), np.random.default_rng(0).permutation(stack.shape[1])
    return LayerScores(
        svcca=to_host(matrices.svcca_scores(spaces, measure.mesh, in_order)).astype(float),
        chance=to_host(matrices.svcca_scores(spaces, measure.mesh, shuffled)).astype(float),
        ranks=to_host(spaces.rank),
        samples=stack.shape[1],
        cka=to_host(matrices.cka_scores(activations, measure.mesh)).astype(float) if cross_checks else None,
        pwcca=to_host(matrices.pwcca_scores(spaces, measure.mesh)).astype(float) if cross_checks else None,
    )


def pairs_of(matrix: Square) -> Float[np.ndarray, " pairs"]:
    return matrix[np.triu_indices(len(matrix), 1)]
