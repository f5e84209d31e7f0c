"""The summary and figures of a fine-tuning study."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from hiertx.analysis.tables import Row, rank_correlation
from hiertx.languages.codes import distinct
from hiertx.reports import plotting
from hiertx.reports.answer import Answer
from hiertx.reports.csv_files import to_csv
from hiertx.reports.pages import render
from hiertx.reports.plotting import ReportFigure
from hiertx.store.folders import ResultFolder
from hiertx.studies.robustness import RELATIONS

_RESULT_FILES = ["drift.csv", "summary.json"]
_RESULT_FILES += [f"figures/{name}.{kind}" for name in ("heatmaps", "layers", "drift") for kind in ("pdf", "png")]


def robustness_folder(out: epath.PathLike | None, workdir: epath.Path) -> ResultFolder:
    return ResultFolder.named(str(out) if out else None, workdir / "robustness", "robustness", _RESULT_FILES)


class RobustnessReport:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = [row | {"relative_bleu_change": _relative_change(row)} for row in rows]
        top = [row["layer"] for row in rows if row["layer"].startswith("encoder")][-1]
        self._final = [row for row in self.rows if (row["step"], row["layer"]) == (rows[-1]["step"], top)]
        self.statistics = summarise(self.rows, self._final)
        self.answer = _answer(self._final)

    @functools.cached_property
    def figures(self) -> dict[str, ReportFigure]:
        with plotting.style():
            return {
                "heatmaps": _heatmaps(self._final, self.statistics),
                "layers": _layers(self.rows),
                "drift": _drift(self._final),
            }

    def page(self) -> str:
        return render("robustness.html", self.answer, plotting.as_pngs(self.figures))

    def save(self, out: ResultFolder, directions: str) -> None:
        with out.writing({"directions": directions}) as folder:
            (folder / "drift.csv").write_bytes(to_csv(self.rows))
            (folder / "summary.json").write_text(json.dumps(self.statistics, indent=1) + "\n")
            plotting.save_figures(self.figures, epath.Path(folder) / "figures")


def _answer(final: Sequence[Row]) -> Answer:
    certainty = ["Each direction was fine-tuned once, and these means have no error bars."]
    others = _others(final)
    if not others:
        found = "No direction but the fine-tuned one could be measured."
        return Answer([found], certainty, "Give sentences in more of the model's languages with --multiway.")
    found = (
        f"After {final[0]['step']:,} steps of fine-tuning on one direction, the others score "
        f"{_mean(others, 'bleu_after'):.1f} BLEU on average, against {_mean(others, 'bleu_before'):.1f} before. "
        f"At {final[0]['layer']}, their activations have a similarity of {_mean(others, 'svcca'):.2f} with what they "
        f"were, where 1 is unchanged and {_mean(others, 'shuffled_baseline'):.2f} is chance."
    )
    return Answer([found], certainty, "See in the heatmaps which directions moved most.")


def _relative_change(row: Row) -> float | None:
    return row["bleu_after"] / row["bleu_before"] - 1 if row["bleu_after"] is not None and row["bleu_before"] else None


def _others(rows: Sequence[Row]) -> list[Row]:
    """The tuned direction is left out of every statistic: it changes because it is trained, and may gain by that."""
    return [row for row in rows if row["relation"] != RELATIONS[0]]


def _mean(rows: Sequence[Row], column: str, **wanted: Any) -> float | None:
    values = [row[column] for row in rows if wanted.items() <= row.items() and row[column] is not None]
    return float(np.mean(values)) if values else None


def _correlation(rows: Sequence[Row], first: str, second: str) -> float | None:
    both = np.array([[row[first], row[second]] for row in rows if row[second] is not None]).reshape(-1, 2)
    return rank_correlation(*both.T)


def summarise(rows: Sequence[Row], final: Sequence[Row]) -> dict[str, Any]:
    """`final` holds the rows of the top of the encoder at the last step."""
    others = _others(final)
    steps, layers = (distinct(row[column] for row in rows) for column in ("step", "layer"))
    return {
        "layer": final[0]["layer"],
        "step": steps[-1],
        "shuffled_baseline": _mean(final, "shuffled_baseline"),
        "median_kept_rank": float(np.median([row["kept_rank"] for row in final])),
        "spearman_svcca_with_relative_bleu_change": _correlation(others, "svcca", "relative_bleu_change"),
        "spearman_svcca_with_training_pairs": _correlation(others, "svcca", "training_pairs"),
        "svcca_by_relation": {name: _mean(final, "svcca", relation=name) for name in RELATIONS},
        "relative_bleu_change_by_relation": {
            name: _mean(final, "relative_bleu_change", relation=name) for name in RELATIONS
        },
        "svcca_by_layer_and_step": {
            layer: {step: _mean(_others(rows), "svcca", layer=layer, step=step) for step in steps} for layer in layers
        },
    }


def _heatmaps(final: Sequence[Row], summary: dict[str, Any]) -> ReportFigure:
    tuned = distinct(row["tuned_on"] for row in final)
    measured = distinct(row["direction"] for row in sorted(final, key=lambda row: -(row["training_pairs"] or 0)))
    figure = ReportFigure(figsize=(max(5.5, 0.24 * len(measured) + 2.2), 0.45 * len(tuned) + 2.4))
    top, bottom = figure.subplots(2, 1, sharex=True)
    measure = f"kept rank {summary['median_kept_rank']:.0f}, shuffled {summary['shuffled_baseline']:.2f}"
    correlation = summary["spearman_svcca_with_relative_bleu_change"]
    agreement = "" if correlation is None else f" (Spearman with SVCCA: {correlation:.2f})"
    panels: list[tuple[Any, str, str, dict[str, Any]]] = [
        (top, "svcca", f"SVCCA before against after, {summary['layer']} ({measure})", {}),
        (bottom, "relative_bleu_change", f"Relative BLEU change{agreement}", {"cmap": "RdBu", "vmin": -1, "vmax": 1}),
    ]
    for axes, column, title, colours in panels:
        cells = [[_mean(final, column, tuned_on=row, direction=each) for each in measured] for row in tuned]
        figure.colorbar(axes.imshow(np.array(cells, float), aspect="auto", **colours), ax=axes, aspect=10)
        axes.set_yticks(range(len(tuned)), tuned)
        axes.set(title=title, ylabel="tuned on")
    bottom.set_xticks(range(len(measured)), measured, rotation=90)
    bottom.set_xlabel("measured direction, from the largest corpus to the smallest")
    return figure


def _layers(rows: Sequence[Row]) -> ReportFigure:
    others = _others(rows) or rows
    figure = ReportFigure(figsize=(7.0, 2.9))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, side in zip(panels, ("encoder", "decoder"), strict=True):
        layers = distinct(row["layer"] for row in rows if row["layer"].startswith(side))
        for step in distinct(row["step"] for row in rows):
            scores = [_mean(others, "svcca", layer=layer, step=step) for layer in layers]
            axes.plot(np.array(scores), "o-", label=f"step {step}")
        names = [
            f"{plotting.short_layer(layer)}\n{_mean(others, 'kept_rank', layer=layer):.0f}\n"
            f"{_mean(others, 'shuffled_baseline', layer=layer):.2f}"
            for layer in layers
        ]
        axes.set_xticks(range(len(layers)), names)
        axes.set_xlabel("layer, kept rank and shuffled baseline")
    panels[0].set_ylabel("SVCCA before against after")
    panels[0].legend()
    return figure


def _drift(final: Sequence[Row]) -> ReportFigure:
    figure = ReportFigure(figsize=(7.0, 2.7))
    by_size, by_relation, by_bleu = figure.subplots(1, 3, sharey=True)
    rng = np.random.default_rng(0)
    for place, (name, colour) in enumerate(zip(RELATIONS, ("0.6", "#D55E00", "#E69F00", "#0072B2"), strict=True)):
        columns = [
            [row["svcca"], row["training_pairs"], row["relative_bleu_change"]]
            for row in final
            if row["relation"] == name
        ]
        scores, sizes, changes = np.array(columns, float).reshape(-1, 3).T
        jitter = rng.uniform(-1, 1, len(scores))
        for axes, x in ((by_size, sizes * 1.08**jitter), (by_relation, place + jitter / 5), (by_bleu, changes)):
            axes.scatter(x, scores, s=10, color=colour, alpha=0.75, linewidths=0)
    if known := [row["training_pairs"] for row in final if row["training_pairs"]]:
        plotting.corpus_size_axis(by_size, known, most_ticks=4)
    else:
        by_size.set(xticks=[], xlabel="training pairs: not known")
    by_size.set_ylabel(f"SVCCA before against after,\n{final[0]['layer']}")
    by_relation.set_xticks(range(len(RELATIONS)), [name.replace(" ", "\n") for name in RELATIONS])
    by_relation.set_xlabel("relation to the tuned language")
    by_bleu.set_xlabel("relative BLEU change")
    return figure
