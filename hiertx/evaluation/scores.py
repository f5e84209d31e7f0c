"""BLEU, chrF, chrF++ and the off-target rate of each direction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from hiertx.data.text import Pair
from hiertx.decoding.translator import SearchOptions, Translator
from hiertx.evaluation.off_target import LanguageGuesser
from hiertx.languages import codes
from hiertx.languages.codes import Direction

# BLEU's default tokenizer splits at spaces, which these scripts do not put between words.
_TOKENIZERS = {"Hans": "zh", "Hant": "zh"} | dict.fromkeys(["Jpan", "Thai", "Khmr", "Laoo", "Mymr", "Tibt"], "char")


def bleu_metric(target: str) -> BLEU:
    language = codes.lookup(target)
    return BLEU(tokenize=_TOKENIZERS.get(language.script if language else "", "13a"), force=True)


def evenly_spaced(items: Sequence[Any], count: int) -> list[Any]:
    """Corpora are often sorted by topic, so the first lines would be atypical."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def translated(
    translator: Translator, sets: Mapping[Direction, Sequence[Pair]], options: SearchOptions
) -> dict[Direction, list[str]]:
    return translator.best({direction: [source for source, _ in pairs] for direction, pairs in sets.items()}, options)


def greedy_bleu(translator: Translator, sets: Mapping[Direction, Sequence[Pair]]) -> dict[Direction, float]:
    return {
        direction: bleu_metric(direction.target).corpus_score(lines, [[target for _, target in sets[direction]]]).score
        for direction, lines in translated(translator, sets, SearchOptions(beam=1)).items()
    }


def score_outputs(
    outputs: Mapping[Direction, Sequence[str]], sets: Mapping[Direction, Sequence[Pair]], guesser: LanguageGuesser
) -> dict[str, Any]:
    directions: dict[str, dict[str, Any]] = {}
    for direction, hypotheses in outputs.items():
        references = [target for _, target in sets[direction]]
        metrics = {"bleu": bleu_metric(direction.target), "chrf": CHRF(), "chrf++": CHRF(word_order=2)}
        directions[str(direction)] = {
            **{name: metric.corpus_score(hypotheses, [references]).score for name, metric in metrics.items()},
            "off_target": guesser.off_target_rate(hypotheses, direction.target),
            "reference_off_target": guesser.off_target_rate(references, direction.target),
            "sentences": len(references),
            "signatures": {name: str(metric.get_signature()) for name, metric in metrics.items()},
        }
    mean = {
        name: float(np.mean([each[name] for each in directions.values()]))
        for name in ("bleu", "chrf", "chrf++", "off_target")
    }
    return {"directions": directions, "mean": mean}
