"""`hiertx analyze`: measures a workdir's model or a folder of activations, and writes what it found."""

import dataclasses
import io
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from etils import epath

from hiertx.analysis.findings import Findings, measure_views, sample_warnings, tree_warnings
from hiertx.analysis.folder_views import folder_view
from hiertx.analysis.layer_scores import Measure
from hiertx.analysis.model_views import model_views
from hiertx.analysis.sentences import chosen_languages, find_pivot, multiway_sentences
from hiertx.analysis.tables import summary_tables, to_csv, write_pairs
from hiertx.inference.loading import inference_mesh, restore, untrained
from hiertx.languages import codes, newick
from hiertx.reports import plotting
from hiertx.reports.analysis_figures import all_figures
from hiertx.reports.analysis_page import render_report
from hiertx.store.workdir import Workdir
from hiertx.training.setup import corpus_sizes

log = logging.getLogger(__name__)

TREE_MODEL_WARNING = (
    "This model's layers are shared along a tree, so these results partly recover the tree it was given. "
    "To learn which languages belong together, analyse a model trained with model.sharing=full."
)


@dataclass(frozen=True)
class Options:
    measure: Measure = Measure()
    languages: list[str] | None = None
    layer: str | None = None
    sentences: int = 3000
    subsamples: int = 20


def analyze_folder(folder: Path, options: Options) -> Findings:
    view = folder_view(folder, options.languages, options.layer, options.sentences)
    views = measure_views([view], options.measure, options.subsamples)
    return Findings(view.title, options.measure, views, [], sample_warnings(views) + tree_warnings(views))


def analyze_workdir(
    workdir: Workdir,
    options: Options,
    multiway: str | None = None,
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
    translators = [translator, untrained(workdir, translator.mesh)] if with_untrained else [translator]
    views, *baseline = (
        measure_views(model_views(each, sizes, text, pivot, options.layer), measure, options.subsamples)
        for each in translators
    )
    warnings = [TREE_MODEL_WARNING] * (max(translator.routes.block_counts) > 1) + sample_warnings(views)
    warnings += tree_warnings(views)
    return Findings(f"{workdir.root.name}, step {step}", measure, views, baseline[0] if baseline else [], warnings)


def write_findings(findings: Findings, out: epath.Path) -> epath.Path:
    """Returns the report's path."""
    for warning in findings.warnings:
        log.warning("%s", warning)
    log.info("Writing tables, figures and the report")
    out.mkdir(parents=True, exist_ok=True)
    write_pairs(findings, out / "pairs.csv")
    tables = summary_tables(findings)
    for name, rows in tables.items():
        (out / f"{name}.csv").write_bytes(to_csv(rows))
    (out / "scores.npz").write_bytes(_arrays(findings))
    for measured in findings.views:
        for name in measured.view.trees if measured.derived else ():
            assert measured.derived is not None
            (out / f"{name}.nwk").write_bytes(f"{newick.write(measured.derived.tree)}\n".encode())
    with plotting.style():
        images = plotting.save_figures(all_figures(findings, tables["factors"]), out / "figures")
    report = out / "report.html"
    report.write_bytes(render_report(findings, tables, images).encode())
    return report


def _arrays(findings: Findings) -> bytes:
    """`VIEW/languages`, `VIEW/layers`, and `VIEW/svcca` and its like, with layers on the first axis."""
    arrays: dict = {}
    for model, measured in findings.by_model():
        prefix = measured.view.key if model == "trained" else f"{model}_{measured.view.key}"
        arrays |= {f"{prefix}/languages": measured.view.labels, f"{prefix}/layers": list(measured.layers)}
        fields = {"svcca": "svcca", "shuffled_baseline": "chance", "kept_rank": "ranks", "cka": "cka", "pwcca": "pwcca"}
        for name, field in fields.items():
            if getattr(measured.top, field) is not None:
                arrays[f"{prefix}/{name}"] = np.stack([getattr(scores, field) for scores in measured.layers.values()])
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()
