"""Puts each step's rows on the devices."""

import collections
import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from hiertx.config import Config
from hiertx.data.packing import Packed
from hiertx.data.recipes import Stream, reserves_groups
from hiertx.data.sampling import Sampler
from hiertx.data.simultaneous import SentenceSampler
from hiertx.data.special_ids import PAD
from hiertx.model import sharding
from hiertx.training.step import Batch

_PREFETCHED = 2
_Read = Callable[[slice], Int[np.ndarray, "2 groups rows length"]]


class BatchShape(NamedTuple):
    """`rows` does not depend on the mesh. Rows of padding make it up to `padded_rows`, which the mesh divides."""

    groups: int
    rows: int
    padded_rows: int
    length: int

    @property
    def padded(self) -> tuple[int, int, int]:
        return self.groups, self.padded_rows, self.length


def _fitted(config: Config, mesh: Mesh, groups: int, rows: int, length: int) -> BatchShape:
    multiple = sharding.row_shards(mesh) * config.train.accumulation
    return BatchShape(groups, rows, -(-rows // multiple) * multiple, length)


def batch_shape(config: Config, mesh: Mesh, length: int) -> BatchShape:
    """That of `train.batch_tokens`."""
    groups = config.train.groups
    return _fitted(config, mesh, groups, max(1, round(config.train.batch_tokens / (groups * length))), length)


class BatchSource:
    """`packed` and `paths` have an entry for each stream."""

    def __init__(
        self,
        config: Config,
        mesh: Mesh,
        streams: Sequence[Stream],
        packed: Sequence[Packed],
        paths: Int[np.ndarray, "streams layers"],
    ) -> None:
        self._config, self._mesh, self._packed, self._paths = config, mesh, packed, paths
        self._weights = np.array([each.weight for each in streams], np.float32)
        shares, length = [each.share for each in streams], packed[0].shape[-1]
        self._sampler: Sampler | SentenceSampler
        if config.train.sentences_per_direction:
            total = config.train.sentences_per_direction * len({each.route for each in streams})
            self._sampler = SentenceSampler(packed, shares, total, config.seed)
            self.shape = _fitted(config, mesh, self._sampler.groups, self._sampler.rows, length)
        else:
            self.shape = batch_shape(config, mesh, length)
            self._sampler = Sampler(
                list(map(len, packed)), shares, *self.shape[:2], config.seed, reserves_groups(config)
            )

    def _draw(self, step: int) -> tuple[Int[np.ndarray, " groups"], BatchShape, _Read]:
        sampler = self._sampler
        if isinstance(sampler, SentenceSampler):
            streams, ids = sampler.draw(step)
            return streams, _fitted(self._config, self._mesh, *ids.shape[1:]), lambda rows: ids[:, :, rows]

        def read(rows: slice) -> Int[np.ndarray, "2 groups rows length"]:
            """A process reads only the rows of its own devices."""
            drawn = zip(*sampler.draw(step, range(self.shape.rows)[rows]), strict=True)
            return np.stack([self._packed[stream][chosen] for stream, chosen in drawn]).transpose(2, 0, 1, 3)

        return sampler.draw(step, range(0))[0], self.shape, read

    def batch(self, step: int) -> Batch:
        streams, shape, read = self._draw(step)

        @functools.cache
        def padded(start: int, stop: int) -> Int[np.ndarray, "2 groups rows length"]:
            ids, real = np.full((2, shape.groups, stop - start, shape.length), PAD, np.int32), read(slice(start, stop))
            ids[:, :, : real.shape[2]] = real
            return ids

        def shard(side: int, index: Any) -> Int[np.ndarray, "groups rows length"]:
            return padded(*index[1].indices(shape.padded_rows)[:2])[side]

        placement = sharding.named(self._mesh, "tokens")
        ids = (jax.make_array_from_callback(shape.padded, placement, functools.partial(shard, side)) for side in (0, 1))
        per_group = (
            sharding.to_devices(each[streams], self._mesh, "replicated") for each in (self._paths, self._weights)
        )
        return Batch(*ids, *per_group)

    def prefetched(self, first_step: int) -> Generator[Batch, None, None]:
        with ThreadPoolExecutor(1) as pool:
            ahead = collections.deque(pool.submit(self.batch, first_step + offset) for offset in range(_PREFETCHED))
            for step in itertools.count(first_step + _PREFETCHED):
                ahead.append(pool.submit(self.batch, step))
                yield ahead.popleft().result()
