"""Which parameters follow which column of a route, and which of them train.

Every weight is a stack, with a leading axis of blocks. A route has a column for each layer, which chooses the block of
that layer's routed parts. Everything else is a stack of one.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from hiertx.config import ModelConfig, routed_parts
from hiertx.languages.routing import Routes

# Layer -> part -> weights, as Flax has them.
Params = dict[str, PyTree]
# The same arrays by unit: all that one column chooses, or all that a layer shares. The optimizer works on units.
Units = dict[str, PyTree]
Route = Int[Array, "groups layers"]

_PARTS = {
    "encoder": ("self_attention", "feed_forward"),
    "decoder": ("self_attention", "cross_attention", "feed_forward"),
}
_SHARED = "_shared"
EMBEDDING = "embedding"


def take(stack: PyTree, blocks: Int[Array, " count"]) -> PyTree:
    return jax.tree.map(lambda weights: jnp.asarray(weights).at[blocks].get(mode="clip"), stack)


@dataclass(frozen=True)
class Frozen:
    """New blocks and embedding rows come after the old ones, so counts say which are frozen."""

    blocks: tuple[int, ...]
    rows: int


@dataclass(frozen=True)
class Sharing:
    """`layers` and `block_counts` are in the order of a route's columns."""

    layers: tuple[str, ...]
    block_counts: tuple[int, ...]
    shared_parts: tuple[str, ...] = ()
    frozen: Frozen | None = None

    @classmethod
    def of(cls, config: ModelConfig, routes: Routes | None = None, frozen: Frozen | None = None) -> "Sharing":
        """With no routes, every layer has one block."""
        encoder = [f"encoder_{number + 1}" for number in range(config.encoder_layers)]
        decoder = [f"decoder_{number + 1}" for number in range(config.decoder_layers)]
        layers = (*encoder, *decoder)
        if routes is None:
            return cls(layers, (1,) * len(layers))
        shared = tuple(part for part in _PARTS["decoder"] if part not in routed_parts(config))
        return cls(layers, routes.block_counts, shared, frozen)

    def side(self, name: str) -> list[str]:
        return [layer for layer in self.layers if layer.startswith(name)]

    def blocks(self, layer: str, part: str = "") -> int:
        """The length of that part's stacks. A part that `model.routed_parts` does not know is routed."""
        is_routed = layer in self.layers and part not in self.shared_parts
        return self.block_counts[self.layers.index(layer)] if is_routed else 1

    def column(self, unit: str) -> int | None:
        """That of the route which chooses the unit's block, if it has several."""
        return self.layers.index(unit) if self.blocks(unit) > 1 else None

    def routed_columns(self) -> list[int]:
        return [
            column
            for column, layer in enumerate(self.layers)
            if any(self.blocks(layer, part) > 1 for part in _PARTS[layer.partition("_")[0]])
        ]

    def split(self, params: Params) -> Units:
        units: Units = {}
        for layer, parts in params.items():
            for part, weights in parts.items():
                is_apart = self.blocks(layer, part) < self.blocks(layer)
                units.setdefault(layer + _SHARED if is_apart else layer, {})[part] = weights
        return units

    def join(self, units: Units) -> Params:
        params: Params = {}
        for unit, parts in units.items():
            params.setdefault(unit.removesuffix(_SHARED), {}).update(parts)
        return params

    def gather(self, params: Params, route: Route) -> Params:
        """One block for each group. The route is data, so one compiled program serves every direction."""
        units = self.split(params)
        for unit, stack in units.items():
            if (column := self.column(unit)) is not None:
                units[unit] = take(stack, route[:, column])
        return self.join(units)

    def parents(self, route: Route, column: int) -> Int[Array, " groups"]:
        """Each group's block in the next coarser layer of its side. Blocks with one parent are siblings."""
        side = self.layers[column].partition("_")[0]
        columns = [self.layers.index(layer) for layer in self.side(side)]
        toward_middle = column + 1 if side == "encoder" else column - 1
        if toward_middle in columns and self.block_counts[toward_middle] <= self.block_counts[column]:
            return route[:, toward_middle]
        coarser = [each for each in columns if self.block_counts[each] < self.block_counts[column]]
        return route[:, max(coarser, key=self.block_counts.__getitem__)] if coarser else jnp.zeros_like(route[:, 0])

    def trainable(self, units: Units) -> Units:
        """Leaving the others out saves computing their gradients."""
        if not self.frozen:
            return units
        old = self.frozen.blocks
        has_new = [
            layer for layer, count, before in zip(self.layers, self.block_counts, old, strict=True) if count > before
        ]
        return {unit: stack for unit, stack in units.items() if unit in (*has_new, EMBEDDING)}

    def trains(self, column: int, blocks: Int[Array, " count"]) -> Bool[Array, " count"]:
        return blocks >= (self.frozen.blocks[column] if self.frozen else 0)

    def with_frozen_rows(self, units: Units, of: Units) -> Units:
        """`units`, with the frozen rows of the embedding table taken from `of`."""
        if not self.frozen:
            return units
        table, rows = units[EMBEDDING]["table"], self.frozen.rows
        return units | {EMBEDDING: {"table": table.at[:, :rows].set(of[EMBEDDING]["table"][:, :rows])}}
