"""A matmul and a normalisation whose hand-written gradients are faster than the automatic ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiertx import backend

Tokens = Float[Array, "groups rows length width"]
Kernel = Float[Array, "#groups inputs features"]

NORM_EPSILON = 1e-5


def project(x: Tokens, kernel: Kernel) -> Tokens:
    """One plain matmul if the groups share a kernel, and a batched one if each has its own."""
    return (_project_on_cpu if backend.is_cpu() else _project)(x, kernel)


def _project(x: Tokens, kernel: Kernel) -> Tokens:
    return x @ kernel[0] if len(kernel) == 1 else jnp.einsum("grli,gif->grlf", x, kernel)


def summed_over_tokens(narrow: Float[Array, "*tokens a"], wide: Float[Array, "*tokens b"], kept: int = 0) -> Array:
    """Outer products, summed over all but the first `kept` token axes.

    A CPU has to transpose the first operand in a slow scalar loop, so that should be the smaller one. The barrier stops
    XLA from recomputing it inside that loop.
    """
    batch, summed = tuple(range(kept)), tuple(range(kept, wide.ndim - 1))
    narrow = jax.lax.optimization_barrier(narrow)
    return jax.lax.dot_general(narrow, wide, ((summed, summed), (batch, batch)), preferred_element_type=jnp.float32)


def _project_backward(saved: tuple[Tokens, Kernel], gradient: Tokens) -> tuple[Tokens, Kernel]:
    x, kernel = saved
    gradient, kept = jax.lax.optimization_barrier(gradient), int(len(kernel) > 1)
    if x.shape[-1] <= gradient.shape[-1]:
        of_kernel = summed_over_tokens(x, gradient, kept)
    else:
        of_kernel = jax.lax.optimization_barrier(summed_over_tokens(gradient, x, kept)).swapaxes(-1, -2)
    return _project(gradient, kernel.swapaxes(1, 2)), of_kernel.reshape(kernel.shape).astype(kernel.dtype)


_project_on_cpu = jax.custom_vjp(_project)
_project_on_cpu.defvjp(lambda *inputs: (_project(*inputs), inputs), _project_backward)

_Standardised = tuple[Tokens, Float[Array, "groups rows length 1"]]


def _standardise_forward(x: Tokens) -> tuple[Tokens, _Standardised]:
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + NORM_EPSILON)
    result = centred * scale
    return result, (result, scale)


def _standardise_backward(saved: _Standardised, gradient: Tokens) -> tuple[Tokens]:
    result, scale = saved
    along_result = result * (gradient * result).mean(-1, keepdims=True)
    return (scale * (gradient - gradient.mean(-1, keepdims=True) - along_result),)


standardise = jax.custom_vjp(lambda x: _standardise_forward(x)[0])
standardise.defvjp(_standardise_forward, _standardise_backward)
