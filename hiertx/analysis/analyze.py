"""Measures a model, or activations from any other."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from hiertx.analysis.findings import Findings, Subject, measure_views
from hiertx.analysis.given_activations import GivenActivations, given_view
from hiertx.analysis.layer_scores import Measure
from hiertx.analysis.model_views import model_views
from hiertx.analysis.pretrained import names_in, pretrained_directions, pretrained_pivot
from hiertx.analysis.sentences import GivenSentences, chosen_languages, find_pivot, multiway_sentences
from hiertx.errors import UserError
from hiertx.inference.loading import untrained
from hiertx.inference.model import Model
from hiertx.languages import codes
from hiertx.languages.codes import Direction

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    measure: Measure = Measure()
    languages: list[str] | None = None
    layer: str | None = None
    sentences: int = 3000
    subsamples: int = 20

    def __post_init__(self) -> None:
        if self.sentences < 1:
            raise UserError(f"sentences must be 1 or more, not {self.sentences}.")
        if self.subsamples < 0:
            raise UserError(f"subsamples must be 0 or more, not {self.subsamples}.")


def analyze_activations(given: GivenActivations, options: Options) -> Findings:
    view = given_view(given, options.languages, options.layer, options.sentences)
    views = measure_views([view], options.measure, options.subsamples)
    return _with_warnings_logged(Findings(view.title, Subject.ACTIVATIONS, options.measure, views))


def analyze_model(
    model: Model,
    options: Options,
    multiway: GivenSentences | None = None,
    pivot: str | None = None,
    with_untrained: bool = False,
) -> Findings:
    workdir = model.workdir
    if workdir is None and not multiway:
        raise UserError("This model has no workdir, and so no dev sets. Give the sentences to analyse in multiway.")
    pivot, sizes = _pivot_and_sizes(model, multiway, pivot)
    wanted = {pivot, *chosen_languages(codes.languages_of(sizes), options.languages)}
    sizes = {
        direction: size for direction, size in sizes.items() if pivot in direction and wanted.issuperset(direction)
    }
    text = multiway_sentences(
        lambda each: workdir.pairs("dev", each) if workdir else (), list(sizes), pivot, multiway, options.sentences
    )
    measure = dataclasses.replace(options.measure, mesh=model.mesh)
    trained_views = model_views(model, sizes, text, pivot, options.layer)
    views = measure_views(trained_views, measure, options.subsamples)
    baseline = []
    if with_untrained:
        untrained_views = model_views(untrained(model), sizes, text, pivot, options.layer)
        baseline = measure_views(untrained_views, measure, options.subsamples)
    subject = Subject.TREE_MODEL if model.module.sharing.routed_columns() else Subject.SHARED_MODEL
    name = workdir.root.name if workdir else "model"
    title = f"{name}, changed in memory" if model.step is None else f"{name}, step {model.step}"
    return _with_warnings_logged(Findings(title, subject, measure, views, baseline))


def _pivot_and_sizes(
    model: Model, multiway: GivenSentences | None, pivot: str | None
) -> tuple[str, Mapping[Direction, int | None]]:
    """The directions that could be analysed, each with its training pairs if those are known."""
    if pairs := model.trained_on.pairs:
        return find_pivot(list(pairs), pivot), pairs
    if not multiway:
        raise UserError(
            "An imported model has no dev sets. Give the same sentences in each language, as files PREFIX.LANGUAGE, "
            "with --multiway=PREFIX."
        )
    pivot = pretrained_pivot(model, pivot)
    if not (directions := pretrained_directions(model, names_in(multiway), pivot)):
        raise UserError(f"multiway has no sentences in a language that this model translates into or out of {pivot}.")
    return pivot, dict.fromkeys(directions)


def _with_warnings_logged(findings: Findings) -> Findings:
    for warning in findings.warnings:
        log.warning("%s", warning)
    return findings
