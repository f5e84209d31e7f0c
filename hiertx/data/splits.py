"""A direction's train, dev and test pairs, with dev and test held out where the corpus has none."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hiertx.data.sources import Sources
from hiertx.data.text import Pair
from hiertx.errors import UserError, suggestion
from hiertx.languages.codes import Direction

log = logging.getLogger(__name__)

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

    def __init__(self, sources: Sources, direction: Direction) -> None:
        self.direction, self.corpora = direction, sources.training(direction)
        self.given = given = {
            split: files for split in ("dev", "test") if (files := sources.evaluation(split, direction))
        }
        self.paths = [path for files in (*self.corpora.values(), *given.values()) for path in files.paths]
        wanted = ("dev", "test") if sources.is_unsplit(direction) else ("dev",)
        self.held_out = [split for split in wanted if split not in given]
        self.evaluation = {split: [pair for pair in files.rows() if all(pair)] for split, files in given.items()}

        self._first_rows: dict[str, int] = {}
        self.rows = self.complete_rows = 0
        for name, files in self.corpora.items():
            complete = Counter(all(pair) for pair in files.rows())
            if not complete[True]:
                raise UserError(f"{files.paths[0]} has no line with text in both languages of {direction}.")
            self._first_rows[name] = self.rows
            self.rows, self.complete_rows = self.rows + complete.total(), self.complete_rows + complete[True]
        self._plan = holdout_plan(self.rows, sources.config.holdout_rows, self.held_out)
        self.evaluation |= {split: [] for split in self.held_out}
        for number, pair in self._numbered(self.corpora) if self._plan else ():
            if number in self._plan and all(pair):
                self.evaluation[self._plan[number]].append(pair)
        if not self.evaluation["dev"]:
            raise UserError(f"{direction} has no dev pairs: add some, or more training text to hold them out from.")

    def _numbered(self, corpora: Iterable[str]) -> Iterator[tuple[int, Pair]]:
        for name in corpora:
            yield from enumerate(self.corpora[name].rows(), start=self._first_rows[name])

    def training_pairs(self, dropped: Counter[str], corpus: str | None = None) -> Iterator[Pair]:
        """Those of one corpus, or of all. Counts the rows that it leaves out in `dropped`, by reason."""
        held_out = {pair for split in self.held_out for pair in self.evaluation[split]}
        for number, pair in self._numbered(self.corpora if corpus is None else [corpus]):
            if not all(pair):
                dropped["empty side"] += 1
            elif number in self._plan:
                dropped["held out"] += 1
            elif pair in held_out:
                dropped["repeats a held-out pair"] += 1
            else:
                yield pair


def read_texts(sources: Sources, directions: Sequence[Direction]) -> list[DirectionText]:
    names = {name for direction in directions for name in sources.corpora(direction)}
    if unknown := sorted(sources.weights.keys() - names):
        hint = suggestion(unknown[0], names)
        raise UserError(f"data.weights names {unknown[0]}, but the corpora are {', '.join(sorted(names))}.{hint}")
    texts = [DirectionText(sources, direction) for direction in directions]
    for text in texts:
        if len(text.corpora) > 1:
            log.info("%s trains on %s", text.direction, ", ".join(text.corpora))
        for split in text.held_out:
            count = len(text.evaluation[split])
            log.info("%s has no %s files: held out %d pairs as %s", text.direction, split, count, split)
    return texts
