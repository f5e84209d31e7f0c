"""One training step: gather the groups' blocks, differentiate with respect to them, update the blocks touched."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hiertx.config import Config
from hiertx.data.special_ids import PAD
from hiertx.model import sharding
from hiertx.model.blocks import Parameters, gather
from hiertx.model.dropout import Dropout
from hiertx.model.loss import summed_loss
from hiertx.model.segments import Ids
from hiertx.model.transformer import Transformer, initial_parameters
from hiertx.training.optimizer import Frozen, Moments, apply_gradients, initial_moments, without_frozen


class State(NamedTuple):
    parameters: Parameters
    moments: Moments


class Batch(NamedTuple):
    source: Ids
    target: Ids
    routes: Int[Array, "groups layers"]
    weights: Float[Array, " groups"]


class Outcome(NamedTuple):
    loss: Float[Array, ""]  # weighted, over the unweighted count of target tokens
    tokens: Int[Array, ""]
    finite: Bool[Array, ""]


def train_step(
    model: Transformer,
    config: Config,
    state: State,
    batch: Batch,
    step: Int[Array, ""],
    rate: Float[Array, ""],
    frozen: Frozen | None = None,
) -> tuple[State, Outcome]:
    groups, rows, length = batch.source.shape
    key = jax.random.fold_in(jax.random.key(config.seed), step)
    # Rows come first, so that rows added as padding leave the bits of the others alone.
    bits = jax.random.bits(key, (rows, groups, length)).swapaxes(0, 1)
    tokens = (batch.target != PAD).sum()
    gathered = gather(model, state.parameters, batch.routes)

    def mean_loss(blocks: Parameters, source: Ids, target: Ids, bits: Ids) -> Float[Array, ""]:
        dropout = Dropout(bits, config.model.dropout)
        summed = summed_loss(model, blocks, source, target, config.train.label_smoothing, dropout, batch.weights)
        return summed / jnp.maximum(tokens, 1)

    differentiate = functools.partial(jax.value_and_grad(mean_loss), gathered)
    loss, gradients = _accumulated(differentiate, config.train.accumulation, batch.source, batch.target, bits)
    if frozen:
        gradients = without_frozen(model, gradients, frozen)
    if model.mesh is not None:
        gradients = jax.lax.with_sharding_constraint(gradients, sharding.for_weights(gradients, model.mesh))
    # Adafactor squares gradients, so one whose square overflows would spoil the moments too.
    finite = jnp.isfinite(loss + sum(jnp.square(gradient).sum() for gradient in jax.tree.leaves(gradients)))
    updated = apply_gradients(model, config.train, *state, gradients, batch.routes, rate, finite, frozen)
    return State(*updated), Outcome(loss, tokens, finite)


def _accumulated(function: Any, parts: int, *arrays: Ids) -> Any:
    """The sum of `function` over `parts` interleaved sets of rows. Interleaving keeps each row on its device."""
    if parts == 1:
        return function(*arrays)
    split = [jnp.moveaxis(array.reshape(len(array), -1, parts, array.shape[-1]), 2, 0) for array in arrays]
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *(array[0] for array in split)))
    return jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, function(*part)), None), zeros, split)[0]


def _fresh_state(model: Transformer, config: Config) -> State:
    parameters = initial_parameters(model, jax.random.fold_in(jax.random.key(config.seed), 0))
    return State(parameters, initial_moments(config.train, parameters))


def state_shapes(model: Transformer, config: Config) -> State:
    """The shape, type and sharding of every array in the state."""
    assert model.mesh is not None
    return sharding.with_shardings(jax.eval_shape(lambda: _fresh_state(model, config)), model.mesh)


def shardings_of(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, shapes)


def initial_state(model: Transformer, config: Config, shapes: State) -> State:
    return jax.jit(lambda: _fresh_state(model, config), out_shardings=shardings_of(shapes))()


def compile_step(
    model: Transformer, config: Config, shapes: State, shape: tuple[int, ...], frozen: Frozen | None = None
) -> jax.stages.Compiled:
    """Compiles from shapes alone. The result cannot compile again: it refuses any other shape."""
    assert model.mesh is not None
    everywhere = sharding.named(model.mesh, "replicated")
    groups = shape[0]
    ids: Any = jax.ShapeDtypeStruct(shape, jnp.int32, sharding=sharding.named(model.mesh, "tokens"))
    routes: Any = jax.ShapeDtypeStruct((groups, len(model.block_counts)), jnp.int32, sharding=everywhere)
    weights: Any = jax.ShapeDtypeStruct((groups,), jnp.float32, sharding=everywhere)
    step, rate = (jax.ShapeDtypeStruct((), dtype, sharding=everywhere) for dtype in (jnp.int32, jnp.float32))
    jitted = jax.jit(
        train_step, static_argnums=(0, 1, 6), donate_argnums=2, out_shardings=(shardings_of(shapes), everywhere)
    )
    return jitted.lower(model, config, shapes, Batch(ids, ids, routes, weights), step, rate, frozen).compile()
