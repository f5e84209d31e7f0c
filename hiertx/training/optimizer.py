"""An Optax optimizer for each block. Blocks that a step did not touch keep their weights, moments and step count."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from hiertx.config import TrainConfig
from hiertx.model.sharing import EMBEDDING, Params, Route, Sharing, Units, take
from hiertx.training.muon import scale_by_muon

Moments = dict[str, optax.OptState]
Rate = Float[Array, ""] | float
MakeOptimizer = Callable[[Rate], optax.GradientTransformation]
_Blocks = tuple[PyTree, optax.OptState]

# The usual second-moment decay for translation, since Vaswani et al. (2017).
_ADAM_B2 = 0.98


def _matrices(weights: PyTree) -> PyTree:
    return jax.tree.map(lambda each: each.ndim >= 2, weights)


def _kinds(weights: PyTree) -> PyTree:
    return jax.tree.map(lambda is_matrix: "matrix" if is_matrix else "vector", _matrices(weights))


@dataclass(frozen=True)
class Optimizer:
    """The keys of `train` that decide an update. `custom` replaces all of them but `pull` and `branch_rate`."""

    name: str = "adafactor"
    momentum: float = 0.9
    scale_by_parameter: bool = False
    weight_decay: float = 0.0
    pull: float = 0.0
    branch_rate: float = 1.0
    custom: MakeOptimizer | None = None
    dtype: str = "float32"  # of Muon's matmuls
    one_route: bool = False  # whether all of a batch's groups are known to take the same blocks

    @classmethod
    def of(cls, config: TrainConfig, custom: MakeOptimizer | None, dtype: str) -> "Optimizer":
        return cls(
            name=config.optimizer,
            momentum=config.momentum,
            scale_by_parameter=config.scale_by_parameter,
            weight_decay=config.weight_decay,
            pull=config.pull,
            branch_rate=config.branch_rate,
            custom=custom,
            dtype=dtype,
        )

    def for_block(self, unit: str, rate: Rate) -> optax.GradientTransformation:
        if self.custom:
            return self.custom(rate)
        if self.name == "adafactor":
            return optax.adafactor(
                rate,
                multiply_by_parameter_scale=self.scale_by_parameter,
                clipping_threshold=1.0,
                momentum=self.momentum or None,
                weight_decay_rate=self.weight_decay * rate if self.weight_decay else None,  # type: ignore[arg-type]
                weight_decay_mask=_matrices,
            )
        # An embedding table is a list of vectors and not a linear map, so Muon leaves it to AdamW.
        if self.name == "adamw" or unit == EMBEDDING:
            return optax.adamw(rate, self.momentum, _ADAM_B2, weight_decay=self.weight_decay, mask=_matrices)
        for_matrices = optax.chain(
            scale_by_muon(self.momentum, self.dtype),
            optax.add_decayed_weights(self.weight_decay),
            optax.scale_by_learning_rate(rate),
        )
        for_vectors = optax.adam(rate, self.momentum, _ADAM_B2, nesterov=True)
        return optax.partition({"matrix": for_matrices, "vector": for_vectors}, _kinds)

    def initial_moments(self, sharing: Sharing, params: Params) -> Moments:
        units = sharing.split(params)
        units = sharing.trainable(units) if sharing.freezes_shared else units
        return {unit: jax.vmap(self.for_block(unit, 0.0).init)(stack) for unit, stack in units.items()}


def apply_gradients(
    optimizer: Optimizer,
    sharing: Sharing,
    params: Params,
    moments: Moments,
    gradients: Units,
    routes: Route,
    rate: Float[Array, ""],
    accept: Bool[Array, ""],
) -> tuple[Params, Moments]:
    """`gradients` are those of the gathered blocks, for the units that train. Nothing changes unless `accept`."""

    def update(unit: str, blocks: _Blocks, gradients: PyTree, rate: Rate) -> _Blocks:
        def one_block(weights: PyTree, state: optax.OptState, gradient: PyTree) -> _Blocks:
            change, state = optimizer.for_block(unit, rate).update(gradient, state, weights)
            return optax.apply_updates(weights, change), state

        return jax.vmap(one_block)(*blocks, gradients)

    def update_shared(unit: str, stack: _Blocks, gradient: PyTree) -> _Blocks:
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), update(unit, stack, gradient, rate), stack)

    def update_routed(unit: str, stack: _Blocks, gradient: PyTree) -> _Blocks:
        route, count = sharing.chosen(unit, routes).ravel(), sharing.unit_blocks(unit)
        gradient = jax.tree.map(lambda each, like: each.reshape(len(route), *like.shape[1:]), gradient, stack[0])
        # Spare slots point past the stack, so the scatter drops them.
        different_routes = 1 if optimizer.one_route else len(routes)
        slots = sum(min(different_routes, sharing.block_counts[column]) for column in sharing.cuts(unit))
        touched, slot_of_group = jnp.unique(route, return_inverse=True, size=slots, fill_value=count)
        summed = jax.tree.map(lambda each: jax.ops.segment_sum(each, slot_of_group, slots), gradient)
        weights, state = update(unit, take(stack, touched), summed, rate * optimizer.branch_rate)
        if optimizer.pull:
            parents = jnp.full(slots, -1).at[slot_of_group].set(sharing.parents(unit, routes).ravel())
            weights = _pulled(weights, parents, rate * optimizer.pull)
        written = jnp.where(accept & sharing.trains(unit, touched), touched, count)
        return jax.tree.map(lambda old, new: old.at[written].set(new, mode="drop"), stack, (weights, state))

    before = sharing.split(params)
    units, moments = dict(before), dict(moments)
    for unit, gradient in gradients.items():
        update_unit = update_routed if sharing.unit_blocks(unit) > 1 else update_shared
        units[unit], moments[unit] = update_unit(unit, (units[unit], moments[unit]), gradient)
    return sharing.join(sharing.with_frozen_rows(units, of=before)), moments


def _pulled(blocks: PyTree, parents: Int[Array, " blocks"], share: Float[Array, ""]) -> PyTree:
    """Moves each block `share` of the way to the mean of those with the same parent."""
    siblings = parents[:, None] == parents
    mixing = siblings / siblings.sum(1, keepdims=True)
    return jax.tree.map(
        lambda each: each + share * (jnp.tensordot(mixing, each, 1, precision="highest") - each), blocks
    )
