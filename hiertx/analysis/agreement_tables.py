"""Gradient agreement as rows, beside the SVCCA of the same languages where that was measured."""

import itertools
from collections.abc import Iterator

import numpy as np

from hiertx.analysis.agreement import Agreement
from hiertx.analysis.findings import Findings
from hiertx.analysis.layer_scores import pairs_of
from hiertx.analysis.tables import Row, rank_correlation
from hiertx.languages.grouping import Square


def gradient_rows(findings: Findings) -> Iterator[Row]:
    """Each pair of languages in each part."""
    for model, agreement in findings.agreements_by_model():
        languages, reliability = agreement.languages, agreement.reliability
        for place, part in enumerate(agreement.parts):
            for first, second in itertools.combinations(range(len(languages)), 2):
                yield {
                    "model": model,
                    "view": agreement.title,
                    "layer": part.layer,
                    "part": part.name,
                    "language": languages[first],
                    "other": languages[second],
                    "agreement": agreement.scores[place, first, second],
                    "cosine": agreement.cosines[place, first, second],
                    "reliability": reliability[place, first],
                    "other_reliability": reliability[place, second],
                }


def part_rows(findings: Findings) -> Iterator[Row]:
    for model, agreement in findings.agreements_by_model():
        for place, part in enumerate(agreement.parts):
            scores, excess = pairs_of(agreement.scores[place]), _excess(findings, model, agreement, part.layer)
            yield {
                "model": model,
                "view": agreement.title,
                "layer": part.layer,
                "part": part.name,
                "mean_agreement": scores.mean(),
                "lowest": scores.min(),
                "highest": scores.max(),
                "mean_reliability": agreement.reliability[place].mean(),
                "correlation_with_svcca": None if excess is None else rank_correlation(scores, pairs_of(excess)),
            }


def _excess(findings: Findings, model: str, agreement: Agreement, layer: str) -> Square | None:
    for name, measured in findings.by_model():
        labels = measured.view.labels
        is_same_view = (name, measured.view.key) == (model, agreement.key)
        if is_same_view and layer in measured.layers and set(agreement.languages) <= set(labels):
            places = [labels.index(code) for code in agreement.languages]
            return measured.layers[layer].excess[np.ix_(places, places)]
    return None
