"""Figures 5 and 6 of Khusainova et al. (2021), and the gain over bilingual models against corpus size."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Patch

from hiertx.analysis.tables import Row
from hiertx.reports.plotting import ReportFigure, corpus_size_axis, palette
from hiertx.studies.comparison import ALL, HIGH, LOW, Cell, grouped

_MOST_CURVE_ROWS = 4
_SIDE_BY_SIDE = 0.15  # of the axis


def all_figures(cells: Sequence[Cell], differences: Sequence[Row]) -> dict[str, ReportFigure]:
    colours = palette([cell.run.system for cell in cells])
    figures = {"losses": _losses(cells, colours)}
    if rows := [row for row in differences if row["baseline"] == differences[0]["baseline"]]:
        figures |= {"differences": _differences(rows, colours), "gain_by_size": _gain_by_size(cells, rows, colours)}
    return figures


def _legend(figure: ReportFigure, colours: dict[str, str]) -> None:
    figure.legend([Patch(color=colour) for colour in colours.values()], list(colours), loc="outside right upper")


def _differences(rows: Sequence[Row], colours: dict[str, str]) -> ReportFigure:
    """Of all models together, whose rows come last. The legend marks a mean over fewer paths than the others."""
    rows = [row for row in rows if row["model"] == rows[-1]["model"]]
    present = list(dict.fromkeys(row["direction"] for row in rows))
    scopes = [scope for scope in (ALL, HIGH, LOW) if scope in present] or present
    systems = list(dict.fromkeys(row["system"] for row in rows))
    figure = ReportFigure(figsize=(7, max(3, 0.17 * len(systems))))
    axes, width = figure.subplots(), 0.8 / len(systems)
    for row in (row for row in rows if row["direction"] in scopes):
        x = scopes.index(row["direction"]) - 0.4 + (systems.index(row["system"]) + 0.5) * width
        axes.bar(x, row["difference"], width, color=colours[row["system"]])
        axes.vlines(x, row["low"], row["high"], color="#444444", linewidth=1)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_xticks(range(len(scopes)), scopes)
    axes.set(ylabel=f"BLEU over {rows[0]['baseline']}", title="Mean over directions, with 95% bootstrap intervals")
    paths = {row["system"]: row["paths"] for row in rows if row["direction"] == scopes[0]}
    most = max(paths.values())
    labels = {name: f"{name}\n({count} of {most} paths)" for name, count in paths.items() if count < most}
    _legend(figure, {labels.get(name, name): colours[name] for name in systems})
    return figure


def _gain_by_size(cells: Sequence[Cell], rows: Sequence[Row], colours: dict[str, str]) -> ReportFigure:
    sizes = {(cell.run.model, cell.direction): cell.scores["training_pairs"] for cell in cells}
    points = [(size, row) for row in rows if (size := sizes.get((row["model"], row["direction"])))]
    systems, shown = list(dict.fromkeys(row["system"] for _, row in points)), [size for size, _ in points]
    figure = ReportFigure(figsize=(7, max(3, 0.17 * len(colours))))
    axes = figure.subplots()
    # Systems stand side by side at each size, or the last one drawn would hide the others.
    spread = max(2, max(shown) / min(shown)) ** _SIDE_BY_SIDE
    for size, row in points:
        x, colour = size * spread ** ((systems.index(row["system"]) + 0.5) / len(systems) - 0.5), colours[row["system"]]
        axes.plot(x, row["difference"], "o", color=colour, markersize=4)
        axes.vlines(x, row["low"], row["high"], color=colour, linewidth=1, alpha=0.5)
    axes.axhline(0, color="black", linewidth=0.8)
    corpus_size_axis(axes, shown, most_ticks=8)
    axes.set_ylabel(f"BLEU over {rows[0]['baseline']}")
    _legend(figure, {name: colours[name] for name in systems})
    return figure


def _losses(cells: Sequence[Cell], colours: dict[str, str]) -> ReportFigure:
    """The low-resource directions, where there are any, with each system's first seed."""
    chosen = [cell for cell in cells if cell.resource == LOW] or cells
    paths = list(grouped(chosen, lambda cell: (cell.run.model, cell.direction)).items())[: 2 * _MOST_CURVE_ROWS]
    across = 1 if len(paths) <= _MOST_CURVE_ROWS else 2
    down = math.ceil(len(paths) / across)
    figure = ReportFigure(figsize=(2 + 5 * across, max(0.6 + 2 * down, 0.17 * len(colours))))
    for index, ((model, direction), own) in enumerate(paths):
        panels = [figure.add_subplot(down, 2 * across, 2 * index + side) for side in (1, 2)]
        for column, (axes, name) in enumerate(zip(panels, ("train", "validation"), strict=True), start=1):
            for system, (first, *_) in grouped(own, lambda cell: cell.run.system).items():
                curve = np.reshape(first.scores["curve"], (-1, 3))
                axes.plot(curve[:, 0], curve[:, column], ".-", color=colours[system])
            axes.set(title=f"{direction} in {model}", xlabel="step", ylabel=f"{name} loss")
    _legend(figure, {cell.run.system: colours[cell.run.system] for cell in chosen})
    return figure
