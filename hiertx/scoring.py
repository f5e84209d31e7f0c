"""Scores a workdir's model on a split."""

import logging
from dataclasses import dataclass
from typing import Any

from hiertx.data.corpus import CorpusFolder
from hiertx.data.text import Pair
from hiertx.decoding.translator import SearchOptions
from hiertx.errors import UserError
from hiertx.evaluation.off_target import LanguageGuesser
from hiertx.evaluation.scores import score_outputs, translated
from hiertx.languages.codes import Direction
from hiertx.training.restore import inference_mesh, restore
from hiertx.training.setup import corpus_sizes, directions_of
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    sets: dict[Direction, list[Pair]]
    hypotheses: dict[Direction, list[str]]
    guesser: LanguageGuesser
    split: str
    step: int
    options: SearchOptions

    def scores(self) -> dict[str, Any]:
        search = {"beam": self.options.beam, "length_penalty": self.options.length_penalty}
        return (
            score_outputs(self.hypotheses, self.sets, self.guesser) | {"split": self.split, "step": self.step} | search
        )

    def save(self, out: Workdir) -> None:
        """Plain parallel files, as COMET and sacreBLEU read them."""
        for direction, hypotheses in self.hypotheses.items():
            sources, references = zip(*self.sets[direction], strict=True)
            for kind, lines in (("src", sources), ("hyp", hypotheses), ("ref", references)):
                out.write(
                    out.root / f"{self.split}.{direction}.{kind}", "".join(f"{line}\n" for line in lines).encode()
                )


def translate_split(
    workdir: Workdir, split: str, options: SearchOptions, step: int | None = None, data: str | None = None
) -> Outputs:
    sets = _sets(workdir, "dev" if split == "valid" else split, data)
    translator, step = restore(workdir, inference_mesh(workdir), step)
    guesser = LanguageGuesser(translator.vocabulary, translator.routes.languages, workdir.piece_counts())
    log.info("Translating %s sentences", f"{sum(map(len, sets.values())):,}")
    return Outputs(sets, translated(translator, sets, options), guesser, split, step, options)


def _sets(workdir: Workdir, split: str, data: str | None) -> dict[Direction, list[Pair]]:
    if data:
        corpus = CorpusFolder(data)
        files = {direction: corpus.find(split, direction) for direction in corpus_sizes(workdir)}
        sets = {each: [pair for pair in found.rows() if all(pair)] if found else [] for each, found in files.items()}
    else:
        sets = {direction: workdir.pairs(split, direction) for direction in directions_of(workdir)}
    if not any(sets.values()):
        raise UserError(
            f"{data or workdir.root} has no {split} split for its directions. "
            f"Give a folder with {split} files in --data, or choose another --split."
        )
    if missing := [str(direction) for direction, pairs in sets.items() if not pairs]:
        log.warning("Left out, for lack of a %s split: %s", split, ", ".join(missing))
    return {direction: pairs for direction, pairs in sets.items() if pairs}
