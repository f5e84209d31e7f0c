"""Masked attention: plain, tuned, and by a GPU's fused kernel. All take the mask that keeps packed sentences apart."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from hiertx import backend
from hiertx.model.sharding import on_each_shard_of_heads

Heads = Float[Array, "groups rows heads length head_width"]
Mask = Bool[Array, "#groups #rows #length keys"]
Weights = Float[Array, "groups rows heads length keys"]

# A finite floor keeps a row of padding, which may attend to nothing, free of NaN.
_MASKED = -1e9
_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


class KeyValues(NamedTuple):
    keys: Heads
    values: Heads


def plain_attend(queries: Heads, memory: KeyValues, mask: Mask) -> tuple[Heads, Weights]:
    scores = _einsum("grhqd,grhkd->grhqk", queries, memory.keys) * queries.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(mask[:, :, None], scores, _MASKED))
    return jnp.einsum("grhqk,grhkd->grhqd", weights.astype(memory.values.dtype), memory.values), weights


def attend(queries: Heads, memory: KeyValues, mask: Mask, may_fuse: bool, mesh: Mesh | None) -> Heads:
    kernel = backend.attention_kernel(mesh) if may_fuse and _fits_cudnn(queries, memory.keys) else None
    if kernel is None:
        return _by_hand(queries, *memory, mask, backend.is_cpu(mesh))
    # A query that may see nothing is padding. Letting it see everything keeps the kernel's softmax finite.
    mask = (mask | ~mask.any(-1, keepdims=True))[:, :, None]
    return on_each_shard_of_heads(functools.partial(_fused, kernel), mesh, queries.shape)(queries, *memory, mask)


def _fits_cudnn(queries: Heads, keys: Heads) -> bool:
    length, width = queries.shape[-2:]
    return queries.dtype == jnp.bfloat16 and width % 8 == 0 and width <= 128 and length % 2 == keys.shape[-2] % 2 == 0


def _fused(kernel: Any, queries: Heads, keys: Heads, values: Heads, mask: Bool[Array, "g r 1 length keys"]) -> Heads:
    q, k, v = (jax.lax.collapse(heads, 0, 2).swapaxes(1, 2) for heads in (queries, keys, values))
    mixed = jax.nn.dot_product_attention(q, k, v, mask=jax.lax.collapse(mask, 0, 2), implementation=kernel)
    return mixed.swapaxes(1, 2).reshape(queries.shape)


def _dot_products(queries: Heads, keys: Heads, on_cpu: bool) -> Float[Array, "groups rows heads length keys"]:
    """A CPU repacks a matmul's second operand each time. In decoding that should be the queries, not the cache."""
    if on_cpu and 4 * queries.shape[-2] <= keys.shape[-2]:
        return jax.lax.optimization_barrier(_einsum("grhkd,grhqd->grhkq", keys, queries)).swapaxes(-1, -2)
    return _einsum("grhqd,grhkd->grhqk", queries, keys)


def _forward(queries: Heads, keys: Heads, values: Heads, mask: Mask, on_cpu: bool) -> tuple[Heads, tuple[Array, ...]]:
    scores = _dot_products(queries, keys, on_cpu) * queries.shape[-1] ** -0.5
    scores = jnp.where(mask[:, :, None], scores, _MASKED)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    share = 1 / weights.sum(-1, keepdims=True)
    weights = weights.astype(values.dtype)
    mixed = (_einsum("grhqk,grhkd->grhqd", weights, values) * share).astype(values.dtype)
    return mixed, (queries, keys, values, weights, share, mixed)


def _backward(on_cpu: bool, saved: tuple[Array, ...], gradient: Heads) -> tuple[Heads, Heads, Heads, None]:
    """As in FlashAttention (Dao et al. 2022), the softmax's sum over keys becomes a sum over the output's units."""
    queries, keys, values, weights, share, mixed = saved
    gradient = (gradient * share).astype(values.dtype)
    expected = (gradient * mixed.astype(jnp.float32)).sum(-1, keepdims=True)
    scores = weights * (_einsum("grhqd,grhkd->grhqk", gradient, values) - expected) * queries.shape[-1] ** -0.5
    scores = scores.astype(values.dtype)
    return (
        jnp.einsum("grhqk,grhkd->grhqd", scores, keys),
        jnp.einsum("grhqk,grhqd->grhkd", scores, queries),
        jnp.einsum("grhqk,grhqd->grhkd", weights, gradient),
        None,
    )


_by_hand = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(4,))
_by_hand.defvjp(_forward, _backward)
