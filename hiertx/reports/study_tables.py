"""A study's rows as text, and as Markdown and LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from hiertx.analysis.tables import Row

TextRow = dict[str, str]
_FORMATS = {"p": ".3f", "off_target": ".4f", "difference": "+.2f", "low": "+.2f", "high": "+.2f", "parameters": ","}


def as_text(rows: Sequence[Row], columns: Sequence[str] | None = None) -> list[TextRow]:
    """Rounded for reading, and with spaces in the columns' names."""
    return [{column.replace("_", " "): _cell(column, row[column]) for column in columns or row} for row in rows]


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return " ".join(value.split())  # A line break would end the row.
    default = ".2f" if isinstance(value, float) else ""
    return format(value, _FORMATS.get(column.removeprefix("baseline_"), default))


def to_markdown(rows: Sequence[Row]) -> bytes:
    escaped = [{column: _in_markdown(text) for column, text in row.items()} for row in as_text(rows)]
    return _table(escaped, "github")


def to_latex(rows: Sequence[Row]) -> bytes:
    return _table(as_text(rows), "latex_booktabs")


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&~$]", r"\\\g<0>", text)


def _table(rows: Sequence[TextRow], style: str) -> bytes:
    return (tabulate(rows, "keys", style, disable_numparse=True) + "\n").encode()
