"""Adafactor per block. Blocks that a step did not touch keep their weights, moments and step count exactly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from hiertx.config import TrainConfig
from hiertx.model.blocks import Parameters, routed_layers, take
from hiertx.model.transformer import Transformer, layer_names

Moments = dict[str, optax.OptState]


class Frozen(NamedTuple):
    """New blocks and embedding rows come after the old ones, so counts say which are frozen."""

    blocks: tuple[int, ...]
    rows: int


def without_frozen(model: Transformer, gradients: Parameters, frozen: Frozen) -> Parameters:
    """Leaves out the layers with no new block, which saves computing them. A row whose gradient is always zero gets
    an update of exactly zero from Adafactor."""
    layers = zip(layer_names(model.config), model.block_counts, frozen.blocks, strict=True)
    table = gradients["embedding"]["table"].at[:, : frozen.rows].set(0)
    return {name: gradients[name] for name, count, old in layers if count > old} | {"embedding": {"table": table}}


def _adafactor(config: TrainConfig, learning_rate: Float[Array, ""] | float) -> optax.GradientTransformation:
    return optax.adafactor(
        learning_rate,
        multiply_by_parameter_scale=config.scale_by_parameter,
        clipping_threshold=1.0,
        momentum=config.momentum or None,
    )


def initial_moments(config: TrainConfig, parameters: Parameters) -> Moments:
    return {name: jax.vmap(_adafactor(config, 0.0).init)(stack) for name, stack in parameters.items()}


def _parents(model: Transformer, routes: Int[Array, "groups layers"], column: int) -> Int[Array, " groups"]:
    """Each group's block in the next layer toward the root of its side's tree."""
    top = model.config.encoder_layers - 1
    if column in (top, top + 1):
        return jnp.zeros_like(routes[:, 0])
    return routes[:, column + 1 if column < top else column - 1]


def _pulled(blocks: PyTree, parents: Int[Array, " blocks"], share: Float[Array, ""]) -> PyTree:
    """Moves each block `share` of the way to the mean of those with the same parent."""
    siblings = parents[:, None] == parents
    mixing = siblings / siblings.sum(1, keepdims=True)
    return jax.tree.map(
        lambda each: each + share * (jnp.tensordot(mixing, each, 1, precision="highest") - each), blocks
    )


def apply_gradients(
    model: Transformer,
    config: TrainConfig,
    parameters: Parameters,
    moments: Moments,
    gradients: Parameters,
    routes: Int[Array, "groups layers"],
    learning_rate: Float[Array, ""],
    accept: Bool[Array, ""],
    frozen: Frozen | None = None,
) -> tuple[Parameters, Moments]:
    """`gradients` are those of the gathered blocks. Nothing changes unless `accept`."""

    @jax.vmap
    def update(block: tuple[PyTree, optax.OptState], gradient: PyTree) -> tuple[PyTree, optax.OptState]:
        weights, state = block
        change, state = _adafactor(config, learning_rate).update(gradient, state, weights)
        return optax.apply_updates(weights, change), state

    def update_shared(stack: PyTree, gradient: PyTree) -> PyTree:
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), update(stack, gradient), stack)

    def update_routed(stack: PyTree, gradient: PyTree, column: int) -> PyTree:
        route, count = routes[:, column], model.block_counts[column]
        # Spare slots point past the stack, so the scatter drops them.
        slots = min(len(route), count)
        touched, slot_of_group = jnp.unique(route, return_inverse=True, size=slots, fill_value=count)
        summed = jax.tree.map(lambda each: jax.ops.segment_sum(each, slot_of_group, slots), gradient)
        updated = update(take(stack, touched), summed)
        if config.pull:
            parents = jnp.full(slots, -1).at[slot_of_group].set(_parents(model, routes, column))
            updated = (_pulled(updated[0], parents, learning_rate * config.pull), updated[1])
        written = jnp.where(accept & (touched >= (frozen.blocks[column] if frozen else 0)), touched, count)
        return jax.tree.map(lambda old, new: old.at[written].set(new, mode="drop"), stack, updated)

    columns = routed_layers(model)
    new_parameters, new_moments = dict(parameters), dict(moments)
    for name, gradient in gradients.items():
        stack = (parameters[name], moments[name])
        stack = update_routed(stack, gradient, columns[name]) if name in columns else update_shared(stack, gradient)
        new_parameters[name], new_moments[name] = stack
    return new_parameters, new_moments
