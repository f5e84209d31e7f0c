"""Chooses each group's blocks from the stacks. Routes are data, so one compiled program serves every direction."""

import math
from typing import Any

import jax
from jaxtyping import Array, Int, PyTree

from hiertx.model.transformer import Transformer, initial_parameters, layer_names

# Stack name -> weights with a leading block axis. The embedding and the two final norms are stacks of one.
Parameters = dict[str, PyTree]


def take(stack: PyTree, blocks: Int[Array, " count"]) -> PyTree:
    return jax.tree.map(lambda weights: weights.at[blocks].get(mode="clip"), stack)


def routed_layers(model: Transformer) -> dict[str, int]:
    """Each layer that has several blocks, with its column in a route."""
    names = layer_names(model.config)
    return {name: column for column, name in enumerate(names) if model.block_counts[column] > 1}


def gather(model: Transformer, parameters: Parameters, routes: Int[Array, "groups layers"]) -> Parameters:
    return parameters | {name: take(parameters[name], routes[:, at]) for name, at in routed_layers(model).items()}


def for_groups(model: Transformer, groups: int) -> Transformer:
    """The module that runs gathered parameters."""
    return model.clone(block_counts=tuple(1 if count == 1 else groups for count in model.block_counts))


def parameter_shapes(model: Transformer) -> Parameters:
    return jax.eval_shape(lambda: initial_parameters(model, jax.random.key(0)))


def count_parameters(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))
