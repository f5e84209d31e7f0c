"""Measures a workdir's model, or activations from any other."""

import dataclasses
import logging
from dataclasses import dataclass

from hiertx.analysis.findings import Findings, Subject, measure_views
from hiertx.analysis.given_activations import GivenActivations, given_view
from hiertx.analysis.layer_scores import Measure
from hiertx.analysis.model_views import model_views
from hiertx.analysis.sentences import GivenSentences, chosen_languages, find_pivot, multiway_sentences
from hiertx.errors import UserError
from hiertx.inference.loading import inference_mesh, restore, untrained
from hiertx.languages import codes
from hiertx.store.workdir import Workdir
from hiertx.training.setup import corpus_sizes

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


def analyze_workdir(
    workdir: Workdir,
    options: Options,
    multiway: GivenSentences | None = None,
    pivot: str | None = None,
    step: int | None = None,
    with_untrained: bool = False,
) -> Findings:
    sizes = corpus_sizes(workdir)
    pivot = find_pivot(list(sizes), pivot)
    wanted = {pivot, *chosen_languages(codes.languages_of(sizes), options.languages)}
    sizes = {
        direction: size for direction, size in sizes.items() if pivot in direction and wanted.issuperset(direction)
    }
    text = multiway_sentences(lambda each: workdir.pairs("dev", each), list(sizes), pivot, multiway, options.sentences)
    translator, step = restore(workdir, inference_mesh(workdir), step)
    measure = dataclasses.replace(options.measure, mesh=translator.mesh)
    trained_views = model_views(translator, sizes, text, pivot, options.layer)
    views = measure_views(trained_views, measure, options.subsamples)
    baseline = []
    if with_untrained:
        untrained_views = model_views(untrained(workdir, translator.mesh), sizes, text, pivot, options.layer)
        baseline = measure_views(untrained_views, measure, options.subsamples)
    subject = Subject.TREE_MODEL if max(translator.routes.block_counts) > 1 else Subject.SHARED_MODEL
    return _with_warnings_logged(Findings(f"{workdir.root.name}, step {step}", subject, measure, views, baseline))


def _with_warnings_logged(findings: Findings) -> Findings:
    for warning in findings.warnings:
        log.warning("%s", warning)
    return findings
