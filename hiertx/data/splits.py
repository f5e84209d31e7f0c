"""A direction's train, dev and test pairs, with dev and test held out where the corpus has none."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from hiertx.data.corpus import CorpusFolder
from hiertx.data.text import Pair
from hiertx.errors import UserError
from hiertx.languages.codes import Direction

HOLDOUT_BLOCK_ROWS = 8


def holdout_plan(rows: int, wanted: int, splits: list[str]) -> dict[int, str]:
    """Row number -> split: short blocks spread evenly, with at most a tenth of the rows in each split.

    Corpora are often sorted by topic, so one long block would be atypical, and single rows would have near-copies as
    neighbours in train. The plan depends on the row count alone, so multi-way files stay aligned.
    """
    if not splits or rows <= len(splits):
        return {}
    size = max(1, min(wanted, rows // 10))
    blocks = np.array_split(np.arange(size), -(-size // HOLDOUT_BLOCK_ROWS))
    stride = rows / (len(blocks) * len(splits))
    plan: dict[int, str] = {}
    for index in range(len(blocks) * len(splits)):
        length = len(blocks[index // len(splits)])
        start = int((index + 0.5) * stride - length / 2)
        plan |= dict.fromkeys(range(start, start + length), splits[index % len(splits)])
    return plan


class DirectionText:
    """Reading every file once on construction finds faults before any time goes into a vocabulary."""

    def __init__(self, corpus: CorpusFolder, direction: Direction, holdout_rows: int) -> None:
        self.direction = direction
        unsplit = None if corpus.find("train", direction) else corpus.find("all", direction)
        self._train = unsplit or corpus.require("train", direction)
        given = {split: files for split in ("dev", "test") if (files := corpus.find(split, direction))}
        self.paths = [path for files in (self._train, *given.values()) for path in files.paths]
        self.held_out = [split for split in (("dev", "test") if unsplit else ("dev",)) if split not in given]
        self.evaluation = {split: [pair for pair in files.rows() if all(pair)] for split, files in given.items()}

        complete = Counter(all(pair) for pair in self._train.rows())
        self.rows, self.complete_rows = complete.total(), complete[True]
        if not self.complete_rows:
            raise UserError(f"{self._train.paths[0]} has no line with text in both languages of {direction}.")
        self._plan = holdout_plan(self.rows, holdout_rows, self.held_out)
        self.evaluation |= {split: [] for split in self.held_out}
        if self._plan:
            for number, pair in enumerate(self._train.rows()):
                if number in self._plan and all(pair):
                    self.evaluation[self._plan[number]].append(pair)
        if not self.evaluation["dev"]:
            raise UserError(f"{direction} has no dev pairs: add some, or more training text to hold them out from.")

    def training_pairs(self, dropped: Counter[str]) -> Iterator[Pair]:
        """Counts the rows that it leaves out in `dropped`, by reason."""
        held_out = {pair for split in self.held_out for pair in self.evaluation[split]}
        for number, pair in enumerate(self._train.rows()):
            if not all(pair):
                dropped["empty side"] += 1
            elif number in self._plan:
                dropped["held out"] += 1
            elif pair in held_out:
                dropped["repeats a held-out pair"] += 1
            else:
                yield pair
