"""Puts each step's rows on the devices. A process reads only the rows of its own devices."""

import collections
import functools
import itertools
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from hiertx.config import Config
from hiertx.data.sampling import Sampler
from hiertx.data.special_ids import PAD
from hiertx.model import sharding
from hiertx.training.step import Batch

_PREFETCHED = 2


class GroupShape(NamedTuple):
    """`rows` depends on the config alone. Rows of padding make it up to `padded_rows`, which the mesh divides."""

    rows: int
    padded_rows: int
    length: int


def group_shape(config: Config, mesh: Mesh, length: int) -> GroupShape:
    rows = max(1, round(config.train.batch_tokens / (config.train.groups * length)))
    multiple = sharding.row_shards(mesh) * config.train.accumulation
    return GroupShape(rows, -(-rows // multiple) * multiple, length)


class BatchSource:
    def __init__(
        self,
        config: Config,
        mesh: Mesh,
        shape: GroupShape,
        packed: Sequence[Int[np.ndarray, "rows 2 length"]],
        paths: Int[np.ndarray, "directions layers"],
    ) -> None:
        self._mesh, self.shape, self._packed, self._paths = mesh, shape, packed, paths
        self._groups = config.train.groups
        self.sampler = Sampler(
            [len(rows) for rows in packed], config.data.temperature, self._groups, shape.rows, config.seed
        )

    def batch(self, step: int) -> Batch:
        shape = (self._groups, self.shape.padded_rows, self.shape.length)
        placement = sharding.named(self._mesh, "tokens")
        read = functools.cache(functools.partial(self._read, step))

        def shard(side: int, index: Any) -> Int[np.ndarray, "groups rows length"]:
            return read(range(*index[1].indices(shape[1])))[side]

        source, target = (
            jax.make_array_from_callback(shape, placement, functools.partial(shard, side)) for side in (0, 1)
        )
        directions, _ = self.sampler.draw(step, range(0))
        return Batch(source, target, sharding.to_devices(self._paths[directions], self._mesh, "replicated"))

    def _read(self, step: int, rows: range) -> Int[np.ndarray, "2 groups rows length"]:
        real = range(rows.start, min(rows.stop, self.shape.rows))
        ids = np.full((2, self._groups, len(rows), self.shape.length), PAD, np.int32)
        for group, (direction, chosen) in enumerate(zip(*self.sampler.draw(step, real), strict=True)):
            ids[:, group, : len(real)] = self._packed[direction][chosen].swapaxes(0, 1)
        return ids

    def prefetched(self, first_step: int) -> Generator[Batch, None, None]:
        with ThreadPoolExecutor(1) as pool:
            ahead = collections.deque(pool.submit(self.batch, first_step + offset) for offset in range(_PREFETCHED))
            for step in itertools.count(first_step + _PREFETCHED):
                ahead.append(pool.submit(self.batch, step))
                yield ahead.popleft().result()
