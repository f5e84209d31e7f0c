"""Lays a step's groups across the devices, and brings each device the weights of its own groups.

The gradients take the same way back. So a device receives and returns one block of each layer for each of its groups,
which with one group is what it would move for a shared layer.
"""

import math

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, PyTree, Shaped

from hiertx.model import sharding


def devices_per_group(groups: int, mesh: Mesh | None) -> int:
    """Where the devices do not divide the groups, each group's rows are split into this many groups."""
    shards = sharding.row_shards(mesh)
    return shards // math.gcd(groups, shards)


def spread(array: Shaped[Array, "groups rows length"], mesh: Mesh | None) -> Shaped[Array, "more fewer length"]:
    groups = len(array) * devices_per_group(len(array), mesh)
    return sharding.constrain(array.reshape(groups, -1, array.shape[-1]), mesh, "tokens")


def unspread(array: Shaped[Array, "more fewer ..."], groups: int) -> Shaped[Array, "groups rows ..."]:
    return array.reshape(groups, -1, *array.shape[2:])


def blocks_by_group(gathered: PyTree, mesh: Mesh | None, dtype: str) -> PyTree:
    """Gathered blocks lie split by width, like their stacks. Placing them by group is one all-to-all."""
    if mesh is None or mesh.size == 1:
        return gathered

    def repeated(path: tuple[jax.tree_util.DictKey, ...], blocks: Array) -> Array:
        rounded = blocks.astype(dtype) if sharding.is_matrix(path, blocks) else blocks
        return jnp.repeat(rounded, devices_per_group(len(blocks), mesh), axis=0)

    blocks = jax.tree.map_with_path(repeated, gathered)
    by_width = jax.lax.with_sharding_constraint(blocks, sharding.for_weights(blocks, mesh))
    return jax.lax.with_sharding_constraint(by_width, sharding.by_group(blocks, mesh))


def table_for_each_shard(table: Float[Array, "#shards rows width"], mesh: Mesh | None) -> Float[Array, "shards _ _"]:
    """Both embeddings and the loss then add to a device's own gradient, and the devices' are summed once."""
    copies = jnp.broadcast_to(table, (sharding.row_shards(mesh), *table.shape[1:]))
    return sharding.constrain(copies, mesh, "tables")
