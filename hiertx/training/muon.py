"""Muon (Jordan et al. 2024): each matrix's momentum, with all its singular values brought close to one.

Unlike `optax.contrib.muon`, it multiplies in the model's type. In float32 that is a tenth of a small model's step.
"""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

# Of the quintic Newton-Schulz iteration.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_EPSILON = 1e-8
# The root mean square of Adam's steps. Scaled to it, Muon takes the same learning rates (Liu et al. 2025).
_ADAM_STEP_SIZE = 0.2


def scale_by_muon(momentum: float, dtype: str) -> optax.GradientTransformation:
    """For a tree of matrices."""
    orthogonalise = optax.stateless_with_tree_map(lambda matrix, _: _orthogonalised(matrix, dtype))
    return optax.chain(optax.trace(momentum, nesterov=True), orthogonalise)


def _orthogonalised(matrix: Float[Array, "rows columns"], dtype: str) -> Float[Array, "rows columns"]:
    def times(left: Array, right: Array) -> Array:
        return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)

    def iterate(_: int, wide: Array) -> Array:
        gram = times(wide, wide.T)
        return _LINEAR * wide + times(_CUBIC * gram + _QUINTIC * times(gram, gram), wide)

    # The iteration needs singular values of at most one.
    matrix = matrix / (jnp.linalg.norm(matrix) + _EPSILON)
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = jax.lax.fori_loop(0, _ITERATIONS, iterate, matrix.T if is_tall else matrix)
    return (wide.T if is_tall else wide) * _ADAM_STEP_SIZE * math.sqrt(max(matrix.shape))
