"""The mesh, and every rule for placing an array on it.

Rows of a batch split over `data` and `fsdp`. A weight's model-width axis splits over `fsdp`; its heads, feed-forward
units or vocabulary split over `tensor`. The stack axis never splits, so gathering a block needs no communication.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, PyTree, Shaped

from hiertx.config import MeshConfig, ModelConfig
from hiertx.data.tokenizer import VOCABULARY_MULTIPLE
from hiertx.errors import UserError

_ROWS = ("data", "fsdp")
_WEIGHTS = {
    "table": P(None, "tensor", "fsdp"),
    **dict.fromkeys(["query_key_value", "query", "key_value", "expand"], P(None, "fsdp", "tensor")),
    **dict.fromkeys(["output", "contract"], P(None, "tensor", "fsdp")),
}
_ARRAYS = {
    "replicated": P(),
    "rows": P(_ROWS),  # [sentences, ...]
    "tokens": P(None, _ROWS),  # [groups, rows, length, ...]
    "hidden": P(None, _ROWS, None, "tensor"),  # [groups, rows, length, heads or units]
    "logits": P(_ROWS, None, "tensor"),  # [rows, length, vocabulary]
}


def make_mesh(config: MeshConfig, model: ModelConfig | None = None, devices: Sequence[Any] | None = None) -> Mesh:
    devices = devices or jax.devices()
    sizes = dataclasses.asdict(config)
    free = [axis for axis, size in sizes.items() if size == -1]
    if len(free) > 1 or 0 in sizes.values():
        raise UserError(
            "Each mesh axis needs a size of 1 or more, and only one may be -1. (mesh.data is -1 by default.)"
        )
    fixed = math.prod(size for size in sizes.values() if size != -1)
    if free:
        fits = len(devices) % fixed == 0
    else:
        # One process may leave devices idle. With several, some host would have none.
        fits = fixed == len(devices) or (fixed < len(devices) and jax.process_count() == 1)
    if not fits:
        raise UserError(
            f"mesh.data={config.data}, mesh.fsdp={config.fsdp}, mesh.tensor={config.tensor} does not fit "
            f"{len(devices)} device(s). Set mesh.data=-1, and make mesh.fsdp × mesh.tensor one of "
            f"{_divisors(len(devices))}."
        )
    sizes |= dict.fromkeys(free, len(devices) // fixed)
    if model:
        _check_divides("fsdp", sizes["fsdp"], {"model.width": model.width}, len(devices))
        split = {"model.heads": model.heads, "model.ffn_width": model.ffn_width}
        _check_divides(
            "tensor", sizes["tensor"], split | {"the vocabulary's padding": VOCABULARY_MULTIPLE}, len(devices)
        )
    shape = tuple(sizes.values())
    grid = mesh_utils.create_device_mesh(shape, devices[: math.prod(shape)], allow_split_physical_axes=True)
    return Mesh(grid, tuple(sizes))


def _divisors(number: int) -> str:
    return ", ".join(str(divisor) for divisor in range(1, number + 1) if number % divisor == 0)


def _check_divides(axis: str, size: int, dimensions: dict[str, int], device_count: int) -> None:
    for name, dimension in dimensions.items():
        if dimension % size:
            working = _divisors(math.gcd(device_count, *dimensions.values()))
            raise UserError(f"mesh.{axis}={size} does not divide {name} ({dimension}). These values work: {working}.")


def row_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in _ROWS)


def named(mesh: Mesh, kind: str) -> NamedSharding:
    return NamedSharding(mesh, _ARRAYS[kind])


def constrain(arrays: PyTree, mesh: Mesh | None, kind: str) -> PyTree:
    return arrays if mesh is None else jax.lax.with_sharding_constraint(arrays, named(mesh, kind))


def on_each_shard_of_heads(attention: Callable[..., Array], mesh: Mesh | None) -> Callable[..., Array]:
    """Runs `attention(queries, keys, values, mask)` on each device's own rows and heads."""
    if mesh is None or mesh.size == 1:
        return attention
    heads = P(None, _ROWS, "tensor")
    inputs = (heads, heads, heads, _ARRAYS["tokens"])
    return jax.shard_map(attention, mesh=mesh, in_specs=inputs, out_specs=heads, check_vma=False)


def for_weights(tree: PyTree, mesh: Mesh) -> PyTree:
    """Shardings for parameters, their gradients or optimizer state. Vectors and factored moments are replicated."""

    def rule(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
        names = [key.key for key in path if getattr(key, "key", None) in _WEIGHTS]
        return NamedSharding(mesh, _WEIGHTS[names[-1]] if names and leaf.ndim == 3 else P())

    return jax.tree.map_with_path(rule, tree)


def with_shardings(shapes: PyTree, mesh: Mesh) -> PyTree:
    return jax.tree.map(lambda leaf, placed: leaf.update(sharding=placed), shapes, for_weights(shapes, mesh))


def to_devices(array: Shaped[np.ndarray, "..."], mesh: Mesh, kind: str) -> Shaped[Array, "..."]:
    """Places an array that every process holds whole."""
    return jax.make_array_from_callback(array.shape, named(mesh, kind), lambda index: array[index])


def to_host(array: Shaped[Array, "..."]) -> Shaped[np.ndarray, "..."]:
    return np.asarray(array if array.is_fully_addressable else multihost_utils.process_allgather(array, tiled=True))
