"""Brings activations of any type to float32 without losing a small signal on a large offset.

No measure changes when a language is shifted or scaled, so both are done in the input's own type, before rounding.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer, Real

AnyArray = Array | np.ndarray


def as_float32(x: ArrayLike) -> Float[AnyArray, "*languages n d"]:
    """A JAX array stays on its devices. NumPy converts anything else, since JAX would first cut it to 32 bits."""
    array = x if isinstance(x, jax.Array) else np.asarray(x)
    if array.dtype.kind in "iu":
        array = _above_minimum(array)
    elif array.dtype.kind == "O":  # Python's integers beyond 64 bits
        array = _near_one(_near_zero(array).astype(np.float64))
    elif array.dtype.kind == "f" and array.dtype.itemsize > 4:
        array = _near_one(_near_zero(array))
    return array.astype(np.float32, copy=False)


def _near_zero(x: Real[AnyArray, "*languages n d"]) -> Real[AnyArray, "*languages n d"]:
    # A mesh may split the rows, and then allows a reduction over them but no slice.
    origin = x.min(axis=-2, keepdims=True) if isinstance(x, jax.Array) else x[..., :1, :]
    return x - origin


def _above_minimum(x: Integer[AnyArray, "*languages n d"]) -> Integer[AnyArray, "*languages n d"]:
    """The difference may overflow a signed type, but the unsigned one of the same size holds it exactly."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return x.astype(unsigned) - x.min(axis=-2, keepdims=True).astype(unsigned)


def _near_one(x: Float[AnyArray, "*languages n d"]) -> Float[AnyArray, "*languages n d"]:
    """Scales each language into float32's range, by a power of two so that no digit changes."""
    numpy: Any = jnp if isinstance(x, jax.Array) else np
    largest = numpy.abs(x).max(axis=(-2, -1), keepdims=True)
    _, exponent = numpy.frexp(largest)
    return x / numpy.ldexp(numpy.ones_like(largest), exponent - 1)
