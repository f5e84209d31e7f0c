"""What all figures have in common: style, colours and files."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from etils import epath
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under colour blindness, and then more for long legends.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_COLOURS += [to_hex(matplotlib.colormaps["tab20b"](index)) for start in (0, 2) for index in range(start, 20, 4)]
_FONT_SIZE = 8
_SCREEN_DPI = 120
_STYLE: Any = {
    "font.size": _FONT_SIZE,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A dollar sign in a label stays a dollar sign.
}

LONGEST_SIDE = 20.0  # inches, or 4,000 pixels
# This many names fit along the longest side in 5-point type. With more languages, a figure is a smaller overview.
MOST_NAMED = 240
OVERVIEW_SIDE = 12.0
_NAMED_IN_AN_OVERVIEW = 60
_MOST_IN_A_LEGEND = 22
OTHER_GROUPS = "other"


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


class ReportFigure(Figure):
    """A matplotlib figure that shows in a notebook without pyplot, and that `savefig` writes in hiertx's style."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        # Ticks are made, and fonts embedded, only when a figure is drawn.
        with style():
            super().savefig(*arguments, **options)

    def as_bytes(self, extension: str, **options: Any) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format=extension, **options)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png", dpi=_SCREEN_DPI)


def palette(groups: Sequence[str]) -> dict[str, str]:
    return {group: _COLOURS[index % len(_COLOURS)] for index, group in enumerate(sorted(set(groups)))}


def legend_groups(groups: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Each entry's group, and each group's colour. If a legend cannot list them all, the small ones become one."""
    sizes = Counter(groups)
    if len(sizes) <= _MOST_IN_A_LEGEND:
        return list(groups), palette(groups)
    colours = palette([group for group, _ in sizes.most_common(len(_COLOURS))])
    merged = [group if group in colours else OTHER_GROUPS for group in groups]
    return merged, colours | {OTHER_GROUPS: "#b0b0b0"}


def named_rows(count: int) -> range:
    """The rows of a heatmap or tree that show their language's name."""
    step = 1 if count <= MOST_NAMED else -(-count // _NAMED_IN_AN_OVERVIEW)
    return range(0, count, step)


def name_size(count: int, inches: float) -> float:
    """The font size at which `count` names fit above one another."""
    return min(_FONT_SIZE, 0.95 * 72 * inches / count)


def short_layer(name: str) -> str:
    side, _, rest = name.partition("_")
    return f"{side[:3]} {rest[:3]}" if side in ("encoder", "decoder") and rest else name


def corpus_size_axis(axes: Axes, sizes: Iterable[int], most_ticks: int) -> None:
    """Logarithmic, with ticks at the sizes: the usual labels need the math text that the style turns off."""
    ordered = sorted(set(sizes))
    gap = (ordered[-1] / ordered[0]) ** (1 / (most_ticks - 1))
    ticks = ordered[:1]
    for size in ordered[1:]:
        if size >= gap * ticks[-1]:
            ticks.append(size)
    axes.set(xscale="log", xlabel="training pairs")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()


def as_pngs(figures: Mapping[str, ReportFigure]) -> dict[str, bytes]:
    return {name: figure.as_bytes("png") for name, figure in figures.items()}


def save_figures(figures: Mapping[str, ReportFigure], folder: epath.Path) -> dict[str, bytes]:
    """Writes each as PDF and PNG, and returns the PNGs."""
    folder.mkdir(parents=True, exist_ok=True)
    images = as_pngs(figures)
    for name, figure in figures.items():
        (folder / f"{name}.png").write_bytes(images[name])
        # The PNG's layout serves the PDF too. Laying a figure out takes as long as drawing it.
        engine = figure.get_layout_engine()
        figure.set_layout_engine("none")
        (folder / f"{name}.pdf").write_bytes(figure.as_bytes("pdf"))
        figure.set_layout_engine(engine)
    return images
