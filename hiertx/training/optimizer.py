"""Adafactor per block. Blocks that a step did not touch keep their weights, moments and step count exactly."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from hiertx.config import TrainConfig
from hiertx.model.blocks import Parameters, routed_layers, take
from hiertx.model.transformer import Transformer

Moments = dict[str, optax.OptState]


def _adafactor(config: TrainConfig, learning_rate: Float[Array, ""] | float) -> optax.GradientTransformation:
    return optax.adafactor(
        learning_rate,
        multiply_by_parameter_scale=config.scale_by_parameter,
        clipping_threshold=1.0,
        momentum=config.momentum or None,
    )


def initial_moments(config: TrainConfig, parameters: Parameters) -> Moments:
    return {name: jax.vmap(_adafactor(config, 0.0).init)(stack) for name, stack in parameters.items()}


def apply_gradients(
    model: Transformer,
    config: TrainConfig,
    parameters: Parameters,
    moments: Moments,
    gradients: Parameters,
    routes: Int[Array, "groups layers"],
    learning_rate: Float[Array, ""],
    accept: Bool[Array, ""],
) -> tuple[Parameters, Moments]:
    """`gradients` are those of the gathered blocks. Nothing changes unless `accept`."""

    @jax.vmap
    def update(block: tuple[PyTree, optax.OptState], gradient: PyTree) -> tuple[PyTree, optax.OptState]:
        weights, state = block
        change, state = _adafactor(config, learning_rate).update(gradient, state, weights)
        return optax.apply_updates(weights, change), state

    def update_shared(stack: PyTree, gradient: PyTree) -> PyTree:
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), update(stack, gradient), stack)

    def update_routed(stack: PyTree, gradient: PyTree, route: Int[Array, " groups"], count: int) -> PyTree:
        # Spare slots point past the stack, so the scatter drops them.
        slots = min(len(route), count)
        touched, slot_of_group = jnp.unique(route, return_inverse=True, size=slots, fill_value=count)
        summed = jax.tree.map(lambda each: jax.ops.segment_sum(each, slot_of_group, slots), gradient)
        updated = update(take(stack, touched), summed)
        written = jnp.where(accept, touched, count)
        return jax.tree.map(lambda old, new: old.at[written].set(new, mode="drop"), stack, updated)

    columns = routed_layers(model)
    new_parameters, new_moments = {}, {}
    for name, gradient in gradients.items():
        stack = (parameters[name], moments[name])
        if name in columns:
            stack = update_routed(stack, gradient, routes[:, columns[name]], model.block_counts[columns[name]])
        else:
            stack = update_shared(stack, gradient)
        new_parameters[name], new_moments[name] = stack
    return new_parameters, new_moments
