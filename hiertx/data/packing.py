"""Packs sentence pairs into rows of fixed length."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hiertx.data.special_ids import PAD

EncodedPair = tuple[Sequence[int], Sequence[int]]


def pair_length(pair: EncodedPair) -> int:
    return max(len(pair[0]), len(pair[1]))


def pack(pairs: Sequence[EncodedPair], length: int) -> Int[np.ndarray, "rows 2 length"]:
    """Takes pairs in order while they fit, then tops the row up with the longest one that still does."""
    by_length: list[list[int]] = [[] for _ in range(length + 1)]
    for index, pair in enumerate(pairs):
        by_length[pair_length(pair)].append(index)
    placed = [False] * len(pairs)

    def longest_within(room: int) -> int | None:
        for waiting in by_length[room:0:-1]:
            while waiting:
                if not placed[index := waiting.pop()]:
                    return index
        return None

    rows = []
    source: list[int] = []
    target: list[int] = []
    upcoming = 0
    while upcoming < len(pairs):
        if placed[upcoming]:
            upcoming += 1
            continue
        fits = len(source) + len(pairs[upcoming][0]) <= length and len(target) + len(pairs[upcoming][1]) <= length
        chosen = upcoming if fits else longest_within(length - pair_length((source, target)))
        if chosen is None:
            rows.append(padded([source, target], length))
            source, target = [], []
        else:
            placed[chosen] = True
            source += pairs[chosen][0]
            target += pairs[chosen][1]
    if source:
        rows.append(padded([source, target], length))
    return np.array(rows, np.int32).reshape(-1, 2, length)


def padded(sentences: Sequence[Sequence[int]], length: int, rows: int | None = None) -> Int[np.ndarray, "rows length"]:
    """One sentence on each row."""
    array = np.full((rows or len(sentences), length), PAD, np.int32)
    for row, ids in zip(array, sentences, strict=False):
        row[: len(ids)] = ids
    return array
