"""A run's text: the rows that `study.rows` chooses, and a digest that ties saved scores to it."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath

from hiertx.config import DataConfig
from hiertx.data.corpus import ParallelFiles
from hiertx.data.sampling import permuted
from hiertx.data.sources import Sources
from hiertx.data.text import Pair
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.study.plan import FOLDER_KEYS, Run


def _splits(data: DataConfig, direction: Direction) -> Iterator[tuple[str, ParallelFiles]]:
    sources = Sources(data)
    yield from (("train", files) for files in sources.training(direction).values())
    yield from ((split, files) for split in ("dev", "test") if (files := sources.evaluation(split, direction)))


def text_digest(data: DataConfig, direction: Direction) -> str:
    """Of the clean pairs, so that the files' names and layout do not matter."""
    return _digest(DataConfig(data.dir, data.extra_dirs, data.dev_dir, data.test_dir, data.weights), direction)


@functools.cache
def _digest(data: DataConfig, direction: Direction) -> str:
    digest = hashlib.sha256()
    for split, files in _splits(data, direction):
        digest.update(split.encode())
        for source, target in files.rows():
            digest.update(f"{source}\t{target}\n".encode())
    return digest.hexdigest()[:16]


def chosen_rows(files: ParallelFiles, start: int, stop: int) -> Iterator[Pair]:
    """Those at places `start` to `stop` of a shuffle that depends on the row count alone, as multi-way files need."""
    count = sum(1 for _ in files.rows())
    if stop > count:
        raise UserError(f"study.rows asks for rows up to {stop:,}, but {files.paths[0]} has {count:,}.")
    wanted = np.zeros(count, bool)
    wanted[permuted(np.arange(start, stop), count, (0,))] = True
    return itertools.compress(files.rows(), wanted)


def write_subset(run: Run, out: epath.Path) -> dict[str, str]:
    """Returns the config keys that read it."""
    out.mkdir(parents=True, exist_ok=True)
    for direction in run.directions:
        splits = list(_splits(run.config.data, direction))
        if len(dict(splits)) < len(splits):
            raise UserError(f"study.rows needs one training corpus for each direction, but {direction} has several.")
        for split, files in splits:
            span = run.rows.get(direction) if split == "train" else None
            _write(chosen_rows(files, *span) if span else files.rows(), out / f"{split}.{direction}", direction)
    return {"data.dir": str(out)} | dict.fromkeys([*FOLDER_KEYS, "data.weights"], "")


def _write(pairs: Iterable[Pair], prefix: epath.Path, direction: Direction) -> None:
    paths = [prefix.with_name(f"{prefix.name}.{code}") for code in direction]
    with paths[0].open("wb") as sources, paths[1].open("wb") as targets:
        for source, target in pairs:
            sources.write(f"{source}\n".encode())
            targets.write(f"{target}\n".encode())
