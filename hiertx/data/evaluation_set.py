"""A direction's dev or test set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hiertx.data.keys import KeyFile, Keys, keys_of
from hiertx.data.text import Pair, clean_written


@dataclass(frozen=True)
class EvaluationSet:
    """Every row of the user's files, blank ones too. Sources are clean, and each of `references` is as written."""

    sources: list[str]
    references: list[list[str]]

    @classmethod
    def of(cls, rows: Iterable[Sequence[str]]) -> "EvaluationSet":
        """Each row is a source and its references."""
        sources, *references = [list(column) for column in zip(*rows, strict=True)] or [[], []]
        return cls(list(map(clean_written, sources)), references)

    def clean_references(self) -> list[list[str]]:
        return [list(map(clean_written, lines)) for lines in self.references]

    def rows(self) -> list[Pair]:
        """Clean, with the first reference."""
        return list(zip(self.sources, map(clean_written, self.references[0]), strict=True))

    def pairs(self) -> list[Pair]:
        """The rows with text on both sides."""
        return [row for row in self.rows() if all(row)]

    def keys(self) -> Keys:
        return keys_of(line for lines in (self.sources, *self.clean_references()) for line in lines if line)

    def overlap(self, trained: KeyFile) -> dict[str, int]:
        """How many rows have a source, or a reference, that was trained on, in any direction and on either side."""
        sources, *references = (trained.contains(keys_of(each)) for each in (self.sources, *self.clean_references()))
        return {"sources_in_train": int(sources.sum()), "references_in_train": int(np.any(references, axis=0).sum())}
