"""The findings of `analyze` as sentences, tables, figures and a page, and the folder that holds them."""

import functools
import io
import logging
from typing import Any

import numpy as np
from etils import epath

from hiertx.analysis.findings import Findings
from hiertx.analysis.tables import Row, pair_rows, summary_tables
from hiertx.languages import newick
from hiertx.reports import plotting
from hiertx.reports.analysis_answer import analysis_answer
from hiertx.reports.analysis_figures import all_figures
from hiertx.reports.analysis_page import analysis_page
from hiertx.reports.answer import Answer
from hiertx.reports.csv_files import stream_csv, to_csv
from hiertx.store.folders import ResultFolder
from hiertx.store.identity import digest
from hiertx.store.workdir import Workdir

log = logging.getLogger(__name__)

_ALWAYS = ["report.html", "tree.nwk", "scores.npz"]
_ALWAYS += [f"{name}.csv" for name in ("pairs", "layers", "neighbours", "factors", "clades")]


def named_folder(out: epath.PathLike) -> ResultFolder:
    return ResultFolder(out, "analyze", _ALWAYS)


def workdir_folder(workdir: Workdir) -> ResultFolder:
    """Here an earlier result is not replaced, but moved aside."""
    return ResultFolder(workdir.root / "analysis", "analyze", _ALWAYS, is_default=True)


class AnalysisReport:
    """Each part is made when it is first asked for: the figures take longer than a small analysis does."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    @functools.cached_property
    def tables(self) -> dict[str, list[Row]]:
        return summary_tables(self.findings)

    @functools.cached_property
    def answer(self) -> Answer:
        return analysis_answer(self.findings, self.tables["factors"])

    @functools.cached_property
    def trees(self) -> dict[str, str]:
        """Newick text, by the stem of its file."""
        derived = [(each.view.trees, each.derived.tree) for each in self.findings.views if each.derived]
        return {name: newick.write(tree) for names, tree in derived for name in names}

    @functools.cached_property
    def figures(self) -> dict[str, plotting.ReportFigure]:
        with plotting.style():
            return all_figures(self.findings, self.tables["factors"])

    def page(self) -> str:
        return analysis_page(self.findings, self.answer, self.tables, plotting.as_pngs(self.figures))

    def save(self, out: ResultFolder) -> epath.Path:
        """Returns the page's path."""
        findings = self.findings
        compared = [
            [model, each.view.labels, each.view.top_layer, each.top.svcca.round(4).tolist()]
            for model, each in findings.by_model()
        ]
        made_from = {"title": findings.title, "measure": str(findings.measure), "scores": digest(compared)}
        with out.writing(made_from) as folder:
            self.write(epath.Path(folder))
        return out.path / "report.html"

    def write(self, folder: epath.Path) -> None:
        log.info("Writing tables, figures and the report")
        views = [measured.view for measured in self.findings.views]
        names = [name for view in views for name in (view.title, *view.labels, *view.layers)]
        stream_csv(pair_rows(self.findings), folder / "pairs.csv", names)
        for name, rows in self.tables.items():
            (folder / f"{name}.csv").write_bytes(to_csv(rows))
        (folder / "scores.npz").write_bytes(_arrays(self.findings))
        for name, tree in self.trees.items():
            (folder / f"{name}.nwk").write_bytes(f"{tree}\n".encode())
        images = plotting.save_figures(self.figures, folder / "figures")
        (folder / "report.html").write_bytes(analysis_page(self.findings, self.answer, self.tables, images).encode())


def _arrays(findings: Findings) -> bytes:
    """`VIEW/languages`, `VIEW/layers`, and `VIEW/svcca` and its like, with layers on the first axis."""
    arrays: dict[str, Any] = {}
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
