"""The derived tree beside Glottolog's, on a page of bounded size."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from hiertx.analysis.findings import Measured
from hiertx.languages.tree import Tree
from hiertx.reports import plotting
from hiertx.reports.plotting import ReportFigure

# In inches. Each level needs room for a note: a percentage, or a clade's name.
_ROW, _MARGINS, _NARROWEST_PANEL = 0.19, 1.0, 3.5
_SUPPORT_WIDTH, _NAME_WIDTH = 0.36, 0.7


@dataclass(frozen=True)
class _Panel:
    """Sizes are in inches. A `squeezed` panel is too small to give every clade its note."""

    width: float
    height: float
    note_width: float
    squeezed: bool


class _Note(NamedTuple):
    text: str
    x: float
    y: float
    leaves: int


def tree_figure(measured: Measured) -> ReportFigure:
    view, derived = measured.view, measured.derived
    assert derived is not None
    crowded = len(view.labels) > plotting.MOST_NAMED
    families = view.groups()["family"]
    groups, group_colours = plotting.legend_groups(families) if crowded else (families, plotting.palette(families))
    colours = {label: group_colours[group] for label, group in zip(view.labels, groups, strict=True)}

    left_panel, right_panel = _panels(derived.tree, derived.linguistic or Tree())
    widths = [left_panel.width, right_panel.width]
    figure = ReportFigure(figsize=(sum(widths), left_panel.height))
    left, right = figure.subplots(1, 2, width_ratios=widths)
    support = {clade: f"{share:.0%}" for clade, share in derived.support.items()}
    _draw_tree(left, left_panel, derived.tree, colours, support)
    left.set_title(f"{view.title}, {view.top_layer}" + (" (clade support)" if derived.support else ""))
    right.axis("off")
    if derived.linguistic:
        _draw_tree(right, right_panel, derived.linguistic, colours, {})
        right.set_title("Glottolog")
    if crowded:
        handles = [Patch(color=colour, label=group) for group, colour in group_colours.items()]
        title = f"{len(view.labels):,} languages; only some are named"
        figure.legend(handles=handles, title=title, loc="outside lower center", ncols=5, fontsize=7)
    return figure


def _panels(derived: Tree, linguistic: Tree) -> list[_Panel]:
    crowded = len(derived.leaves) > plotting.MOST_NAMED
    # A tree that names only some leaves gains nothing from the largest page.
    longest_side = plotting.OVERVIEW_SIDE if crowded else plotting.LONGEST_SIDE
    full_height = _ROW * len(derived.leaves) + _MARGINS
    note_widths = (_SUPPORT_WIDTH, _NAME_WIDTH)
    full_widths = [_SUPPORT_WIDTH * derived.height, _NAME_WIDTH * linguistic.height]
    widths = [min(max(width, _NARROWEST_PANEL), longest_side - _NARROWEST_PANEL) for width in full_widths]
    shrink = min(1, longest_side / sum(widths))
    height = min(full_height, longest_side)
    return [
        _Panel(width * shrink, height, note_width, squeezed=height < full_height or width * shrink < full_width)
        for width, full_width, note_width in zip(widths, full_widths, note_widths, strict=True)
    ]


def _draw_tree(
    axes: Axes, panel: _Panel, tree: Tree, colours: Mapping[str, str], support: Mapping[frozenset[str], str]
) -> None:
    """A cladogram. Branch lengths would squeeze the clades together, so they are left to the Newick file."""
    rows = {leaf: -index for index, leaf in enumerate(tree.leaves)}
    branches: list[list[tuple[float, float]]] = []
    notes = []

    def trace(node: Tree) -> tuple[float, float]:
        x = -node.height
        if not node.children:
            return x, rows[node.name]
        ends = [trace(child) for child in node.children]
        branches.extend([(child_x, child_y), (x, child_y), (x, ends[0][1])] for child_x, child_y in ends)
        y = (ends[0][1] + ends[-1][1]) / 2
        text = support.get(frozenset(node.leaves), textwrap.fill(node.name, 11, break_long_words=False))
        notes.append(_Note(text, x, y, len(node.leaves)))
        return x, y

    trace(tree)
    line_width = 0.3 if len(rows) > plotting.MOST_NAMED else 0.8
    axes.add_collection(LineCollection(branches, color="0.35", lw=line_width, capstyle="projecting", joinstyle="round"))
    _draw_leaves(axes, panel, tree, colours)
    left, right = -1.15 * tree.height, 0.2 * tree.height
    if panel.squeezed:
        note_width = panel.note_width * (right - left) / panel.width
        note_height = _ROW * len(rows) / panel.height
        notes = _uncrowded(notes, note_width, note_height)
    for note in notes:
        place = (note.x, note.y)
        axes.annotate(note.text, place, (-1, 1), textcoords="offset points", ha="right", va="bottom", fontsize=5.5)
    axes.set(xlim=(left, right), ylim=(-len(rows), 1))
    axes.axis("off")


def _draw_leaves(axes: Axes, panel: _Panel, tree: Tree, colours: Mapping[str, str]) -> None:
    leaves, named = tree.leaves, plotting.named_rows(len(tree.leaves))
    x = 0.05
    if len(named) < len(leaves):
        # A strip of colour still shows every leaf's family.
        x = 0.04 * tree.height
        strip = [colours[leaf] for leaf in leaves]
        axes.hlines([-row for row in range(len(leaves))], 0, x, colors=strip, lw=72 * panel.height / len(leaves))
    size = plotting.name_size(len(named), panel.height - _MARGINS)
    for row in named:
        axes.text(x, -row, f" {leaves[row]}", va="center", color=colours[leaves[row]], fontsize=size)


def _uncrowded(notes: Sequence[_Note], width: float, height: float) -> list[_Note]:
    """Larger clades come first, and one that is thinner than its note gets none. Sizes are in the axes' units."""
    kept: list[_Note] = []
    for note in sorted(notes, key=lambda note: -note.leaves):
        overlaps = any(abs(note.x - other.x) < width and abs(note.y - other.y) < height for other in kept)
        if note.text and note.leaves >= height and not overlaps:
            kept.append(note)
    return kept
