"""The figures of `analyze`, sized for a paper."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from hiertx.analysis.clustering import FEWEST_FOR_A_MAP, Points, leaf_order, spectral_maps
from hiertx.analysis.findings import Findings, Measured
from hiertx.analysis.layer_scores import LayerScores, pairs_of
from hiertx.analysis.tables import Row
from hiertx.analysis.views import FACTORS
from hiertx.languages.grouping import Square
from hiertx.reports.agreement import parts_figure
from hiertx.reports.plotting import (
    LONGEST_SIDE,
    MOST_NAMED,
    OTHER_GROUPS,
    ReportFigure,
    legend_groups,
    name_size,
    named_rows,
    palette,
    short_layer,
)
from hiertx.reports.tree_figure import tree_figure

_WIDTH = 7.0
_MAP_MARGIN = 0.14
_MOST_LABELS_IN_A_PILE = 8
_MOST_ON_A_ROOMY_MAP = 120


def all_figures(findings: Findings, factor_rows: Sequence[Row]) -> dict[str, ReportFigure]:
    figures = {"distribution": _distributions(findings)} if findings.views else {}
    for agreement in findings.agreements:
        title = f"{agreement.title}, the whole {agreement.side}"
        scores, order = agreement.overall, leaf_order(agreement.overall)
        figures[f"gradients_{agreement.key}"] = _heatmap(
            scores, agreement.languages, order, title, "gradient agreement"
        )
        figures[f"gradient_parts_{agreement.key}"] = parts_figure(agreement)
    for measured in findings.views:
        view = measured.view
        if len(view.labels) >= FEWEST_FOR_A_MAP:
            maps = spectral_maps(measured.layers, range(len(view.labels)))
            sizes = ["size"] if len(set(view.corpus_sizes or ())) > 1 else []
            for colouring in [*FACTORS, *sizes] if view.is_main else list(view.groups())[:1]:
                figures[f"map_{view.key}_{colouring}"] = _map(measured, maps, colouring)
        if view.is_main:
            figures[f"heatmap_{view.key}"] = _svcca_heatmap(measured)
            figures[f"tree_{view.key}"] = tree_figure(measured)
            if rows := [row for row in factor_rows if row["view"] == view.title]:
                figures[f"factors_{view.key}"] = _factors(measured, rows)
    return figures


def _caption(scores: LayerScores) -> str:
    ranks = scores.rank_range(range(len(scores.ranks)))
    return f"kept rank {ranks}, shuffled {pairs_of(scores.chance).mean():.2f}"


def _map(measured: Measured, maps: Mapping[str, Points], colouring: str) -> ReportFigure:
    view = measured.view
    layers = [name for name in dict.fromkeys([view.first_layer, view.top_layer]) if maps[name].any()] or [
        view.top_layer
    ]
    figure = ReportFigure(figsize=(_WIDTH if len(layers) > 1 else 4.8, 3.4))
    panels = figure.subplots(1, len(layers), squeeze=False)[0]
    dot_size = 24 if len(view.labels) <= _MOST_ON_A_ROOMY_MAP else 6
    for axes, layer in zip(panels, layers, strict=True):
        points = maps[layer]
        if colouring == "size":
            dots = axes.scatter(*points.T, c=view.corpus_sizes, norm=LogNorm(), s=dot_size)
        else:
            groups, colours = legend_groups(view.groups()[colouring])
            for group, colour in colours.items():
                depth = 0 if group == OTHER_GROUPS else 1
                axes.scatter(*points[np.array(groups) == group].T, color=colour, label=group, s=dot_size, zorder=depth)
        axes.set(xticks=[], yticks=[], title=f"{view.title}, {layer}", xlabel=_caption(measured.layers[layer]))
        axes.margins(_MAP_MARGIN)
        _label_points(axes, points, view.labels)
    if colouring == "size":
        bar = figure.colorbar(dots, ax=list(panels), label="training pairs", format=StrMethodFormatter("{x:,.0f}"))
        bar.set_ticks(sorted({int(size) for size in np.quantile(view.corpus_sizes or [], [0, 0.5, 1], method="lower")}))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", fontsize=7, handletextpad=0)
    return figure


def _label_points(axes: Axes, points: Points, labels: Sequence[str]) -> None:
    """Puts each label at the nearest free spot, since related languages land almost on top of each other.

    The points of a pile stay unlabelled. On a crowded map, so does any point with no free spot right beside it.
    """
    span = np.maximum(np.ptp(points, axis=0), 1e-9)
    places = (points - points.min(0)) / span * 150  # roughly in typographic points
    boxes = [(place, np.array([2.5, 2.5])) for place in places]
    angles = np.array([0, 4, 2, 6, 1, 3, 5, 7]) * np.pi / 4
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    for point, place, label in zip(points, places, labels, strict=True):
        if (np.abs(places - place).max(1) < 6).sum() > _MOST_LABELS_IN_A_PILE:
            continue
        half = np.array([1.9 * len(label) + 0.5, 3.5])
        offsets = np.concatenate([ring * (half + gap) for gap in (3.5, 9, 16, 24, 33)])
        centres, halves = (np.array(each) for each in zip(*boxes, strict=True))
        clashes = (np.abs(place + offsets[:, None] - centres) < half + halves).all(-1).sum(-1)
        clashes += (np.abs(place + offsets - 75) + half > 75 + 150 * _MAP_MARGIN).any(-1)
        best = int(clashes.argmin())
        free_and_near = clashes[best] == 0 and best < len(ring)
        if len(points) > _MOST_ON_A_ROOMY_MAP and not free_and_near:
            continue
        boxes.append((place + offsets[best], half))
        line = {"arrowstyle": "-", "color": "0.7", "lw": 0.4, "shrinkA": 0} if best >= len(ring) else None
        axes.annotate(
            label, point, tuple(offsets[best]), textcoords="offset points", ha="center", va="center", fontsize=6.5,
            arrowprops=line, in_layout=False,
        )  # fmt: skip


def _svcca_heatmap(measured: Measured) -> ReportFigure:
    view, top = measured.view, measured.top
    title = f"{view.title}, {view.top_layer}"
    return _heatmap(top.svcca, view.labels, leaf_order(top.excess), title, "SVCCA", _caption(top))


def _heatmap(
    scores: Square, languages: Sequence[str], order: Sequence[int], title: str, measure: str, caption: str = ""
) -> ReportFigure:
    named = named_rows(len(order))
    labels = [languages[order[row]] for row in named]
    margins, colour_bar = 1.4, 0.9
    side = min(max(3.2, 0.13 * len(named) + margins), LONGEST_SIDE - colour_bar)
    figure = ReportFigure(figsize=(side + colour_bar, side))
    axes = figure.subplots()
    image = axes.imshow(np.ma.masked_where(np.eye(len(order), dtype=bool), scores[np.ix_(order, order)]))
    size = name_size(len(named), side - margins)
    axes.set_xticks(named, labels, rotation=90, fontsize=size)
    axes.set_yticks(named, labels, fontsize=size)
    sampling = f"{len(order):,} languages, of which one in {named.step} is named" if named.step > 1 else ""
    axes.set(title=title, xlabel="; ".join(filter(None, [caption, sampling])))
    figure.colorbar(image, label=measure, shrink=0.8)
    return figure


def _distributions(findings: Findings) -> ReportFigure:
    """The paper's Figure 3, with token-level scores beside the pooled ones as in its appendix."""
    shown = [each for each in findings.views if each.view.labels == each.view.languages]
    widths = [len(each.layers) + 1 for each in shown]
    figure = ReportFigure(figsize=(max(4, min(_WIDTH + 2, 0.42 * sum(widths) + 1)), 3.2))
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, measured in zip(panels, shown, strict=True):
        layers = measured.layers
        places = np.arange(len(layers))
        # As vectors, the outliers among so many pairs would swell the PDF.
        outliers = {"markersize": 2, "rasterized": len(measured.view.labels) > MOST_NAMED}
        axes.boxplot(
            [pairs_of(scores.svcca) for scores in layers.values()], positions=places, widths=0.55, patch_artist=True,
            boxprops={"facecolor": "#56B4E9"}, medianprops={"color": "black"}, flierprops=outliers,
        )  # fmt: skip
        chance = [pairs_of(scores.chance).mean() for scores in layers.values()]
        axes.plot(places, chance, "_", color="#D55E00", markersize=12, label="shuffled")
        for untrained in (each for each in findings.untrained if each.view.key == measured.view.key):
            medians = [np.median(pairs_of(scores.svcca)) for scores in untrained.layers.values()]
            axes.plot(places, medians, "x", color="0.4", label="untrained (median)", zorder=3)
        names = [f"{short_layer(name)} ({np.median(scores.ranks):.0f})" for name, scores in layers.items()]
        axes.set_xticks(places, names, rotation=60, ha="right", rotation_mode="anchor")
        axes.set(title=measured.view.title, ylim=(0, 1.03), xlabel="layer (median kept rank)")
    panels[0].set_ylabel("SVCCA between languages")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _factors(measured: Measured, rows: Sequence[Row]) -> ReportFigure:
    layers = list(measured.layers)
    figure = ReportFigure(figsize=(_WIDTH, 3.0))
    panels = figure.subplots(1, 2, sharey=True)
    kinds = (("correlation", "p", "alone"), ("partial_correlation", "partial_p", "with another factor held fixed"))
    for axes, (value, p, title) in zip(panels, kinds, strict=True):
        for factor, colour in palette(FACTORS).items():
            for model, line in (("trained", "-"), ("untrained", ":")):
                found = {
                    row["layer"]: row for row in rows if (row["factor"], row["model"]) == (factor, model) and row[p]
                }
                if found:
                    values = [found[name][value] if name in found else np.nan for name in layers]
                    label = factor if model == "trained" else f"{factor}, untrained"
                    axes.plot(
                        values, line, color=colour, label=label, marker="o", markersize=4, markerfacecolor="white"
                    )
                    significant = [
                        index for index, name in enumerate(layers) if name in found and found[name][p] < 0.05
                    ]
                    axes.plot(significant, [values[index] for index in significant], "o", color=colour, markersize=4)
        axes.axhline(0, color="0.8", lw=0.8, zorder=0)
        axes.set_xticks(range(len(layers)), map(short_layer, layers), rotation=60, ha="right", rotation_mode="anchor")
        axes.set(title=f"{measured.view.title}: {title}", xlim=(-0.4, len(layers) - 0.6))
    panels[0].set_ylabel("correlation with similarity\n(filled: p < 0.05)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", fontsize=7)
    return figure
