"""Writes a study's tables as CSV, Markdown and LaTeX, its figures, and one page with them all."""

import base64
import logging
import re
from collections.abc import Sequence
from typing import Any

import jinja2
from etils import epath
from tabulate import tabulate

from hiertx.analysis.tables import Row, to_csv
from hiertx.inference.bootstrap import RESAMPLES
from hiertx.reports import plotting
from hiertx.reports.study_figures import all_figures
from hiertx.store.folders import ResultFolder
from hiertx.studies.comparison import cells_of, difference_rows, score_rows, system_rows
from hiertx.studies.plan import Plan, Run
from hiertx.studies.records import Record

log = logging.getLogger(__name__)

_FORMATS = {"p": ".3f", "off_target": ".4f", "difference": "+.2f", "low": "+.2f", "high": "+.2f", "parameters": ","}


def results_folder(out: str | None, study: epath.Path) -> ResultFolder:
    tables = [f"{name}.{kind}" for name in ("systems", "differences", "scores") for kind in ("csv", "md", "tex")]
    return ResultFolder.named(out, study / "results", "study", ["report.html", *tables])


def write_report(plan: Plan, finished: Sequence[tuple[Run, Record]], out: ResultFolder) -> dict[str, list[Row]]:
    """Returns the tables, with every value as text."""
    if len({record.get("code") for _, record in finished}) > 1:
        log.warning("These scores come from several versions of the code. The report names each run's.")
    with out.writing({"split": plan.split, "beam": plan.beam}) as folder:
        return _write(plan, finished, epath.Path(folder))


def _write(plan: Plan, finished: Sequence[tuple[Run, Record]], out: epath.Path) -> dict[str, list[Row]]:
    cells = cells_of(finished)
    tables = {
        "systems": system_rows(cells),
        "differences": difference_rows(cells, plan.baselines),
        "scores": score_rows(cells),
    }
    shown = {
        name: [{key.replace("_", " "): _shown(key, value) for key, value in row.items()} for row in rows]
        for name, rows in tables.items()
    }
    for name, rows in shown.items():
        escaped = [{key: _in_markdown(text) for key, text in row.items()} for row in rows]
        (out / f"{name}.csv").write_bytes(to_csv(tables[name]))
        (out / f"{name}.md").write_bytes(_table(escaped, "github"))
        (out / f"{name}.tex").write_bytes(_table(rows, "latex_booktabs"))
    with plotting.style():
        images = plotting.save_figures(all_figures(cells, tables["differences"]), out / "figures")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hiertx.reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("study.html").render(
        plan=plan,
        finished=finished,
        tables=shown,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        resamples=RESAMPLES,
        signatures=sorted({cell.scores["signatures"]["bleu"] for cell in cells}),
    )
    (out / "report.html").write_bytes(page.encode())
    return shown


def _shown(key: str, value: Any) -> str:
    if value is None:
        return ""
    return " ".join(
        format(value, _FORMATS.get(key.removeprefix("baseline_"), ".2f" * isinstance(value, float))).split()
    )


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&~$]", r"\\\g<0>", text)


def _table(rows: Sequence[Row], style: str) -> bytes:
    return (tabulate(rows, "keys", style, disable_numparse=True) + "\n").encode()
