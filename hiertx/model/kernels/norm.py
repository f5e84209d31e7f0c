"""Layer normalisation, without its scale and bias."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiertx.model.kernels.matmul import Tokens

NORM_EPSILON = 1e-5
_Saved = tuple[Tokens, Float[Array, "groups rows length 1"]]


def plain_standardise(x: Tokens) -> Tokens:
    return _forward(x)[0]


def _forward(x: Tokens) -> tuple[Tokens, _Saved]:
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + NORM_EPSILON)
    result = centred * scale
    return result, (result, scale)


def _backward(saved: _Saved, gradient: Tokens) -> tuple[Tokens]:
    result, scale = saved
    along_result = result * (gradient * result).mean(-1, keepdims=True)
    return (scale * (gradient - gradient.mean(-1, keepdims=True) - along_result),)


standardise = jax.custom_vjp(plain_standardise)
standardise.defvjp(_forward, _backward)
