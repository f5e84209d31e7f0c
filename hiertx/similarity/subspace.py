"""The "SV" of SVCCA: the directions of a representation that are kept, as an orthonormal basis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hiertx.similarity.solvers import EXACT, Solver, polar_factor, svd_from_gram, thin_svd

_EPSILON = float(jnp.finfo(jnp.float32).eps)
# A float32 Gram matrix resolves a direction that has this share of the variance.
_GRAM_RESOLUTION = 2e-6


class Subspace(NamedTuple):
    """Rows past `rank` are zero, which keeps shapes static. The kept part of the input is `basis.T @ loadings`."""

    basis: Float[Array, "*languages k n"]
    loadings: Float[Array, "*languages k d"]
    rank: Int[Array, "*languages"]


def centred(x: Float[Array, "n d"]) -> tuple[Float[Array, "n d"], Float[Array, ""]]:
    """Centred, and divided by a scale that keeps squares within float32's range."""
    # Subtracting a sample is exact for nearby values, where a mean of large numbers would be rounded.
    shifted = x - x[0]
    scale = jnp.maximum(jnp.abs(shifted).max(), jnp.finfo(jnp.float32).tiny)
    shifted /= scale
    return shifted - shifted.mean(0), scale


def whitening_solver(solver: Solver, width: int, variance: Float[Array, ""] | float, rank: int | None) -> Solver:
    """Matmuls serve only if no kept direction can be small: each has at least (1 - variance) / width of the whole."""
    bounded = rank is None and not isinstance(variance, jax.core.Tracer) and 1 - variance >= _GRAM_RESOLUTION * width
    return Solver.BATCHED_SVD if solver == Solver.MATMULS and not bounded else solver


def subspace(x: Float[Array, "n d"], variance: Float[Array, ""] | float, rank: int | None, solver: Solver) -> Subspace:
    """Keeps the first `rank` directions, or else the fewest that hold `variance` of the squared singular values."""
    samples, width = x.shape
    data, scale = centred(x)
    left, values, right = svd_from_gram(data) if solver == Solver.MATMULS else thin_svd(data, solver)

    # A direction is real only if it stands above the SVD's own error and the rounding of the input's values.
    magnitudes = jnp.where((data != 0).any(0), jnp.abs(x).mean(0) / scale, 0)
    rounding = jnp.linalg.norm(right * magnitudes, axis=1) * (samples**0.5 + width**0.5) / 2
    real = values > _EPSILON * (rounding + max(samples, width) ** 0.5 * values[0])
    if rank is None:
        # Summing from the small end loses nothing when `variance` is close to 1.
        tail = jnp.cumsum(jnp.square(values)[::-1])[::-1]
        real &= tail > (1 - variance) * tail[0]
    kept = jnp.cumprod(real)[:rank]
    # Multiplying, unlike selecting, lets NaN in the input show in the result.
    basis = left.T[:rank] * kept[:, None]
    if solver == Solver.MATMULS:
        basis = polar_factor(basis, 0.7, 1.3)
        return Subspace(basis, jnp.matmul(basis, data, precision=EXACT), kept.sum())
    return Subspace(basis, right[:rank] * (values[:rank] * kept)[:, None], kept.sum())
