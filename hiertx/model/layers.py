"""The parts of a pre-norm Transformer layer, on stacked weights.

Inputs are `[groups, rows, length, width]`. Every weight has a leading axis of `blocks`: either 1, when all groups share
it, or one block for each group. Only at initialisation is it the whole stack.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from hiertx.backend import matmul_dtype
from hiertx.config import ModelConfig
from hiertx.model.dropout import Dropout
from hiertx.model.kernels.attention import Heads, KeyValues, Mask, attend
from hiertx.model.kernels.operations import Tokens, project, standardise
from hiertx.model.sharding import constrain


@dataclass(frozen=True)
class LayerSpec:
    config: ModelConfig
    blocks: int
    mesh: Mesh | None


class Dense(nn.Module):
    spec: LayerSpec
    features: int
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "groups rows length inputs"]) -> Float[Array, "groups rows length features"]:
        blocks, dtype = self.spec.blocks, matmul_dtype(self.spec.config.dtype)
        init = nn.initializers.xavier_uniform(batch_axis=(0,))
        kernel = self.param("kernel", init, (blocks, x.shape[-1], self.features)).astype(dtype)
        y = project(x.astype(dtype), kernel[:1] if self.is_initializing() else kernel)
        if self.use_bias:
            y += _per_group(self, "bias", nn.initializers.zeros, self.features).astype(dtype)
        return y


class Norm(nn.Module):
    spec: LayerSpec

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        scale = _per_group(self, "scale", nn.initializers.ones, x.shape[-1])
        bias = _per_group(self, "bias", nn.initializers.zeros, x.shape[-1])
        return standardise(x) * scale + bias


def _per_group(
    module: Dense | Norm, name: str, init: nn.initializers.Initializer, size: int
) -> Float[Array, "#groups 1 1 size"]:
    stack = module.param(name, init, (module.spec.blocks, size))
    return (stack[:1] if module.is_initializing() else stack)[:, None, None]


def _attend(spec: LayerSpec, queries: Heads, memory: KeyValues, mask: Mask) -> Tokens:
    mixed = attend(queries, memory, mask, spec.config.fused_attention, spec.mesh).swapaxes(2, 3)
    return mixed.reshape(*mixed.shape[:3], -1)


def _split_heads(projected: Float[Array, "groups rows length fused"], spec: LayerSpec, parts: int) -> list[Heads]:
    """Fused projections are ordered by head first, so that a split over the tensor axis keeps whole heads."""
    projected = constrain(projected, spec.mesh, "hidden")
    split = projected.reshape(*projected.shape[:3], spec.config.heads, parts, -1)
    return [part.swapaxes(2, 3) for part in jnp.unstack(split, axis=4)]


class SelfAttention(nn.Module):
    spec: LayerSpec

    @nn.compact
    def __call__(
        self, x: Tokens, mask: Mask, cache: KeyValues | None = None, offset: Int[Array, " rows"] | None = None
    ) -> tuple[Tokens, KeyValues]:
        """With a cache, writes the keys and values of `x` into it at each row's `offset` and attends to all of it."""
        width = x.shape[-1]
        projected = Dense(self.spec, 3 * width, name="query_key_value")(Norm(self.spec, name="norm")(x))
        queries, *new = _split_heads(projected, self.spec, 3)
        if cache is not None:
            write = jax.vmap(lambda old, new, at: jax.lax.dynamic_update_slice_in_dim(old, new, at, 2), (1, 1, 0), 1)
            new = [write(*pair, offset) for pair in zip(cache, new, strict=True)]
        memory = KeyValues(*new)
        return Dense(self.spec, width, name="output")(_attend(self.spec, queries, memory, mask)), memory


class CrossAttention(nn.Module):
    spec: LayerSpec

    def setup(self) -> None:
        width = self.spec.config.width
        self.norm = Norm(self.spec)
        self.query = Dense(self.spec, width)
        self.key_value = Dense(self.spec, 2 * width)
        self.output = Dense(self.spec, width)

    def remember(self, encoded: Tokens) -> KeyValues:
        return KeyValues(*_split_heads(self.key_value(encoded), self.spec, 2))

    def __call__(self, x: Tokens, memory: KeyValues, mask: Mask) -> Tokens:
        (queries,) = _split_heads(self.query(self.norm(x)), self.spec, 1)
        return self.output(_attend(self.spec, queries, memory, mask))


class FeedForward(nn.Module):
    spec: LayerSpec

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        expand = Dense(self.spec, self.spec.config.ffn_width, use_bias=True, name="expand")
        hidden = constrain(nn.relu(expand(Norm(self.spec, name="norm")(x))), self.spec.mesh, "hidden")
        return Dense(self.spec, x.shape[-1], use_bias=True, name="contract")(hidden)


class EncoderLayer(nn.Module):
    spec: LayerSpec

    @nn.compact
    def __call__(self, x: Tokens, mask: Mask, dropout: Dropout) -> Tokens:
        x += dropout.at(0)(SelfAttention(self.spec, name="self_attention")(x, mask)[0])
        x += dropout.at(1)(FeedForward(self.spec, name="feed_forward")(x))
        return constrain(x, self.spec.mesh, "tokens")


class DecoderLayer(nn.Module):
    spec: LayerSpec

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.spec)
        self.cross_attention = CrossAttention(self.spec)
        self.feed_forward = FeedForward(self.spec)

    def remember(self, encoded: Tokens) -> KeyValues:
        return self.cross_attention.remember(encoded)

    def __call__(
        self,
        x: Tokens,
        mask: Mask,
        source: KeyValues,
        source_mask: Mask,
        dropout: Dropout,
        cache: KeyValues | None = None,
        offset: Int[Array, " rows"] | None = None,
    ) -> tuple[Tokens, KeyValues]:
        attended, cache = self.self_attention(x, mask, cache, offset)
        x += dropout.at(0)(attended)
        x += dropout.at(1)(self.cross_attention(x, source, source_mask))
        x += dropout.at(2)(self.feed_forward(x))
        return constrain(x, self.spec.mesh, "tokens"), cache
