"""Findings as rows. Every SVCCA score stands beside its shuffled baseline and kept rank."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.stats import spearmanr

from hiertx.analysis.factors import CONTROLS, effect
from hiertx.analysis.findings import Findings, Measured
from hiertx.analysis.layer_scores import pairs_of

Row = dict[str, Any]
NEIGHBOURS = 3


def summary_tables(findings: Findings) -> dict[str, list[Row]]:
    """Every table but that of the pairs."""
    makers = {"layers": _layers, "neighbours": _neighbours, "factors": _factors, "clades": _clades}
    return {name: list(_rows(findings, make)) for name, make in makers.items()}


def pair_rows(findings: Findings) -> Iterator[Row]:
    """One at a time, because 1,000 languages make half a million pairs at each layer."""
    return _rows(findings, _pairs)


def _rows(findings: Findings, make: Callable[[Measured], Iterator[Row]]) -> Iterator[Row]:
    for model, measured in findings.by_model():
        for row in make(measured):
            yield {"model": model, "view": measured.view.title} | row


def _pair(measured: Measured, layer: str, first: int, second: int) -> Row:
    scores, labels = measured.layers[layer], measured.view.labels
    return {
        "layer": layer,
        "language": labels[first],
        "other": labels[second],
        "svcca": scores.svcca[first, second],
        "shuffled_baseline": scores.chance[first, second],
        "excess": scores.excess[first, second],
        "kept_rank": int(scores.ranks[first]),
        "other_kept_rank": int(scores.ranks[second]),
    }


def _pairs(measured: Measured) -> Iterator[Row]:
    for layer, scores in measured.layers.items():
        for pair in itertools.combinations(range(len(scores.ranks)), 2):
            checks = {
                name: None if matrix is None else matrix[pair]
                for name, matrix in (("cka", scores.cka), ("pwcca", scores.pwcca))
            }
            yield _pair(measured, layer, *pair) | checks | {"samples": scores.samples}


def rank_correlation(first: Float[np.ndarray, " n"], second: Float[np.ndarray, " n"]) -> float | None:
    varied = len(first) > 2 and min(first.std(), second.std()) > 1e-5
    return float(spearmanr(first, second).statistic) if varied else None


def _layers(measured: Measured) -> Iterator[Row]:
    for layer, scores in measured.layers.items():
        raw, excess = pairs_of(scores.svcca), pairs_of(scores.excess)
        yield {
            "layer": layer,
            "mean_svcca": raw.mean(),
            "lower_quartile": np.quantile(raw, 0.25),
            "upper_quartile": np.quantile(raw, 0.75),
            "shuffled_baseline": pairs_of(scores.chance).mean(),
            "mean_excess": excess.mean(),
            "median_kept_rank": int(np.median(scores.ranks)),
            "samples": scores.samples,
            **{
                f"agreement_with_{name}": None if matrix is None else rank_correlation(excess, pairs_of(matrix))
                for name, matrix in (("cka", scores.cka), ("pwcca", scores.pwcca))
            },
        }


def _neighbours(measured: Measured) -> Iterator[Row]:
    view = measured.view
    for layer in dict.fromkeys([view.first_layer, view.top_layer]) if view.is_main else ():
        for first, row in enumerate(measured.layers[layer].excess):
            nearest = np.argsort(-row, kind="stable")[: NEIGHBOURS + 1]
            others = [int(other) for other in nearest if other != first]
            for place, other in enumerate(others[:NEIGHBOURS], start=1):
                yield _pair(measured, layer, first, other) | {"place": place}


def _factors(measured: Measured) -> Iterator[Row]:
    groups = measured.view.groups()
    for (layer, scores), factor in itertools.product(measured.layers.items(), measured.view.extra_groups or CONTROLS):
        alone = effect(scores.excess, groups[factor])
        if alone:
            control = CONTROLS.get(factor, "family")
            partial = effect(scores.excess, groups[factor], groups[control])
            yield {
                "layer": layer,
                "factor": factor,
                "correlation": alone.correlation,
                "explained": alone.correlation**2,
                "p": alone.p,
                "held_fixed": control,
                "partial_correlation": partial and partial.correlation,
                "partial_p": partial and partial.p,
            }


def _clades(measured: Measured) -> Iterator[Row]:
    if derived := measured.derived:
        linguistic = derived.linguistic.clades() if derived.linguistic else set()
        for clade in sorted(derived.tree.clades(), key=lambda clade: (len(clade), sorted(clade))):
            yield {
                "layer": measured.view.top_layer,
                "clade": " ".join(sorted(clade)),
                "support": derived.support.get(clade),
                "in_linguistic_tree": clade in linguistic,
            }
