"""SVCCA (Raghu et al. 2017), PWCCA (Morcos et al. 2018) and linear CKA (Kornblith et al. 2019) for one pair.

The singular values of `overlap`, the product of two orthonormal bases, are the canonical correlations.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hiertx.similarity.solvers import EXACT, Solver, nuclear_norm, thin_svd
from hiertx.similarity.subspace import centred

Rank = Int[Array, ""]
Loadings = Float[Array, "k d"]


def _unless_constant(score: Float[Array, ""], rank_x: Rank, rank_y: Rank) -> Float[Array, ""]:
    """A constant has no directions. It scores 0 against anything else, and 1 against another constant."""
    return jnp.clip(score + (rank_x + rank_y == 0), 0, 1)


def mean_correlation(overlap: Float[Array, "kx ky"], rank_x: Rank, rank_y: Rank, solver: Solver) -> Float[Array, ""]:
    total = nuclear_norm(overlap, solver)
    return _unless_constant(total / jnp.maximum(jnp.minimum(rank_x, rank_y), 1), rank_x, rank_y)


def projection_weighted(
    overlap: Float[Array, "kx ky"], x: tuple[Loadings, Rank], y: tuple[Loadings, Rank], solver: Solver
) -> Float[Array, ""]:
    """Weights each correlation by how much of the units its variate accounts for; the mean of x's view and y's."""
    left, correlations, right = thin_svd(overlap, solver)
    real = jnp.arange(len(correlations)) < jnp.minimum(x[1], y[1])
    score = jnp.zeros(())
    for variates, loadings in ((left.T, x[0]), (right, y[0])):
        weights = jnp.abs(jnp.matmul(variates, loadings, precision=EXACT)).sum(1) * real
        score += (weights * correlations).sum() / jnp.maximum(weights.sum(), 1e-30) / 2
    return _unless_constant(score, x[1], y[1])


def cka_factor(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    """Scaled so that linear CKA is the squared Frobenius norm of the product of two such factors."""
    data = centred(x)[0].T
    return data / jnp.sqrt(jnp.maximum(jnp.linalg.norm(jnp.matmul(data, data.T, precision=EXACT)), 1e-30))
