"""Rows as CSV that a spreadsheet opens safely."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath

from hiertx.analysis.tables import Row


def stream_csv(rows: Iterable[Row], path: epath.Path, names: Iterable[str]) -> None:
    """For more rows than fit in memory. `names` is all the text in them, which decides the encoding beforehand."""
    with path.open("wb") as file:
        text = codecs.getwriter(_encoding("".join(names)))(file)
        csv.writer(text).writerows(_lines(rows))


def to_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(_lines(rows))
    return text.getvalue().encode(_encoding(text.getvalue()))


def _encoding(text: str) -> str:
    """Text beyond ASCII gets a BOM, without which Excel misreads it."""
    return "utf-8" if text.isascii() else "utf-8-sig"


def _lines(rows: Iterable[Row]) -> Iterator[list[Any]]:
    """The header, and then the cells of each row."""
    for number, row in enumerate(rows):
        if number == 0:
            yield list(row)
        yield [_cell(value) for value in row.values()]


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return f"{value:.6g}" if isinstance(value, float) else value
