"""A run's text: the rows that `study.rows` chooses, and a digest that ties saved scores to it."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath

from hiertx.data.corpus import CorpusFolder, ParallelFiles
from hiertx.data.sampling import permuted
from hiertx.data.text import Pair
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.study.plan import Run

_SPLITS = ("train", "dev", "test")


@functools.cache
def text_digest(folder: str, direction: Direction) -> str:
    """Of the clean pairs, so that the files' names and layout do not matter."""
    corpus, digest = CorpusFolder(folder), hashlib.sha256()
    if not corpus.find("all", direction):
        corpus.require("train", direction)
    for split in (*_SPLITS, "all"):
        if files := corpus.find(split, direction):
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


def write_subset(run: Run, out: epath.Path) -> None:
    corpus = CorpusFolder(run.config.data.dir)
    out.mkdir(parents=True, exist_ok=True)
    for direction, split in itertools.product(run.directions, _SPLITS):
        if files := corpus.require(split, direction) if split == "train" else corpus.find(split, direction):
            span = run.rows.get(direction) if split == "train" else None
            _write(chosen_rows(files, *span) if span else files.rows(), out / f"{split}.{direction}", direction)


def _write(pairs: Iterable[Pair], prefix: epath.Path, direction: Direction) -> None:
    paths = [prefix.with_name(f"{prefix.name}.{code}") for code in direction]
    with paths[0].open("wb") as sources, paths[1].open("wb") as targets:
        for source, target in pairs:
            sources.write(f"{source}\n".encode())
            targets.write(f"{target}\n".encode())
