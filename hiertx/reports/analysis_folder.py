"""Where the findings of `analyze` go."""

from etils import epath

from hiertx.analysis.analyze import write_findings
from hiertx.analysis.findings import Findings
from hiertx.store.folders import ResultFolder
from hiertx.store.identity import digest
from hiertx.store.workdir import Workdir

_ALWAYS = ["report.html", "tree.nwk", "scores.npz"]
_ALWAYS += [f"{name}.csv" for name in ("pairs", "layers", "neighbours", "factors", "clades")]


def analysis_folder(out: str | None, workdir: Workdir | None) -> ResultFolder:
    default = workdir.root / "analysis" if workdir else epath.Path("analysis")
    return ResultFolder.named(out, default, "analyze", _ALWAYS)


def save_findings(findings: Findings, out: ResultFolder) -> epath.Path:
    """Returns the report's path."""
    compared = [
        [model, each.view.labels, each.view.top_layer, each.top.svcca.round(4).tolist()]
        for model, each in findings.by_model()
    ]
    with out.writing({"title": findings.title, "measure": str(findings.measure), "scores": digest(compared)}) as folder:
        report = write_findings(findings, epath.Path(folder))
    return out.path / report.name
