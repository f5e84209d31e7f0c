"""Scores a workdir's model on a split."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU

from hiertx.data.evaluation_set import EvaluationSet
from hiertx.data.keys import KeyFile
from hiertx.inference.loading import inference_mesh, restore
from hiertx.inference.metrics import warning_once
from hiertx.inference.model import known_direction
from hiertx.inference.off_target import LanguageGuesser
from hiertx.inference.other_systems import Hypotheses, differences
from hiertx.inference.scores import score_outputs
from hiertx.inference.sets import find_sets
from hiertx.inference.translation import SearchOptions
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.store.ancestry import trained_keys
from hiertx.store.workdir import Workdir
from hiertx.training.setup import corpus_sizes, directions_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    sets: Mapping[Direction, EvaluationSet]
    hypotheses: Hypotheses
    guesser: LanguageGuesser
    trained: KeyFile | None
    split: str
    step: int
    options: SearchOptions

    def scores(self, spbleu: BLEU | None = None, others: Mapping[str, Hypotheses] | None = None) -> dict[str, Any]:
        with warning_once():
            found = score_outputs(self.hypotheses, self.sets, self.guesser, spbleu)
            compared = {
                name: score_outputs(theirs, self.sets, self.guesser, spbleu)
                | {"bleu_difference": differences(self.hypotheses, theirs, self.sets)}
                for name, theirs in (others or {}).items()
            }
        for direction, lines in self.sets.items():
            found["directions"][str(direction)] |= lines.overlap(self.trained) if self.trained else {}
        search = {"beam": self.options.beam, "length_penalty": self.options.length_penalty}
        return found | {"split": self.split, "step": self.step} | search | ({"others": compared} if compared else {})

    def save(self, folder: Path) -> None:
        """Plain parallel files, as COMET and sacreBLEU read them."""
        for direction, lines in self.sets.items():
            references = {"ref" if n == 1 else f"ref{n}": each for n, each in enumerate(lines.references, start=1)}
            for kind, column in ({"src": lines.sources, "hyp": self.hypotheses[direction]} | references).items():
                content = "".join(f"{line}\n" for line in column).encode()
                (folder / f"{self.split}.{direction}.{kind}").write_bytes(content)


def sets_to_score(
    workdir: Workdir, split: str, data: str | None = None, directions: str | None = None
) -> dict[Direction, EvaluationSet]:
    """`directions` may name any that the model can translate. By default they are those that it trained on."""
    trained = list(corpus_sizes(workdir))
    chosen: Sequence[Direction] = trained if data else directions_of(workdir)
    if directions is not None:
        routes = workdir.routes()
        chosen = [known_direction(routes, trained, *each) for each in codes.parse_directions(directions)]
    return find_sets(workdir, "dev" if split == "valid" else split, chosen, data, needs_all=directions is not None)


def translate_sets(
    workdir: Workdir,
    sets: Mapping[Direction, EvaluationSet],
    split: str,
    options: SearchOptions,
    step: int | None = None,
) -> Outputs:
    translator, step = restore(workdir, inference_mesh(workdir), step)
    guesser = LanguageGuesser(translator.vocabulary, translator.routes.languages, workdir.piece_counts())
    log.info("Translating %s sentences", f"{sum(len(each.sources) for each in sets.values()):,}")
    hypotheses = translator.best({direction: each.sources for direction, each in sets.items()}, options)
    return Outputs(sets, hypotheses, guesser, trained_keys(workdir), split, step, options)
