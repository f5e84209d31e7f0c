"""Label-smoothed cross-entropy.

The fast form includes the output projection. Each group's logits are turned into gradients at once and dropped, so the
logits of a whole batch never exist.
"""

import functools

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from hiertx.model.kernels.matmul import Tokens, summed_over_tokens
from hiertx.model.segments import Ids
from hiertx.model.sharding import constrain

# The logit bias of a spare row of the table, which takes it out of the softmax and out of the smoothed label.
NEVER = -1e9

Table = Float[Array, "vocabulary width"]
_Transposed = Float[Array, "width vocabulary"]  # the table's gradient so far
_Weights = Float[Array, "groups rows length"]
_Group = tuple[Float[Array, "rows length width"], Int[Array, "rows length"], Float[Array, "rows length"]]
_GroupResult = tuple[Float[Array, ""], Float[Array, "rows length width"]]  # the loss and its gradient


def plain_cross_entropy(
    logits: Float[Array, "groups rows length vocabulary"], target: Ids, weights: _Weights, smoothing: float
) -> Float[Array, ""]:
    labels = optax.smooth_labels(jax.nn.one_hot(target, logits.shape[-1]), smoothing)
    return (optax.softmax_cross_entropy(logits, labels) * weights).sum()


def _loss_and_gradients(
    hidden: Tokens, table: Table, target: Ids, weights: _Weights, smoothing: float, dtype: str, mesh: Mesh | None
) -> tuple[Float[Array, ""], tuple[Tokens, Table]]:
    rounded_table = table.astype(dtype)

    def one_group(transposed: _Transposed, group: _Group) -> tuple[_Transposed, _GroupResult]:
        x, labels, weight = group[0].astype(dtype), group[1], group[2][..., None]
        logits = constrain(
            jnp.einsum("rlw,vw->rlv", x, rounded_table, preferred_element_type=jnp.float32), mesh, "logits"
        )
        largest = logits.max(-1, keepdims=True)
        exponentials = jnp.exp(logits - largest)
        total = exponentials.sum(-1, keepdims=True)
        # The smoothed label's share of the loss and gradients is linear, so it needs no pass over the logits.
        expected = (1 - smoothing) * table[labels] + smoothing * table.mean(0)
        loss = (weight * (jnp.log(total) + largest - (x * expected).sum(-1, keepdims=True))).sum()
        share = weight / total
        exponentials = exponentials.astype(dtype)
        mixed = jnp.einsum("rlv,vw->rlw", exponentials, rounded_table, preferred_element_type=jnp.float32)
        transposed += summed_over_tokens((x * share).astype(dtype), exponentials)
        return transposed, (loss, mixed * share - expected * weight)

    transposed, results = jax.lax.scan(one_group, jnp.zeros_like(table.T), (hidden, target, weights))
    losses, hidden_gradient = results
    weighted = hidden * weights[..., None]
    table_gradient = transposed.T.at[target].add(-(1 - smoothing) * weighted)
    table_gradient -= smoothing / len(table) * weighted.sum((0, 1, 2))
    return losses.sum(), (hidden_gradient, table_gradient)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5, 6))
def cross_entropy(
    hidden: Tokens, table: Table, target: Ids, weights: _Weights, smoothing: float, dtype: str, mesh: Mesh | None
) -> Float[Array, ""]:
    return _loss_and_gradients(hidden, table, target, weights, smoothing, dtype, mesh)[0]


def _scale_gradients(
    smoothing: float, dtype: str, mesh: Mesh | None, gradients: tuple[Tokens, Table], scale: Float[Array, ""]
) -> tuple[Tokens, Table, None, None]:
    return gradients[0] * scale, gradients[1] * scale, None, None


cross_entropy.defvjp(_loss_and_gradients, _scale_gradients)
