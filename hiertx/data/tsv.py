"""Reads a TSV file of sentence pairs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from hiertx.data.listing import File
from hiertx.data.text import Pair, clean, raw_lines
from hiertx.errors import UserError
from hiertx.languages import codes

_COLUMN_NAMES = ("source", "target", "src", "tgt", "trg")
# One quoted pair can be dialogue. This many at the top of a file are a spreadsheet's doing.
_QUOTED_PAIRS = 5


def tsv_pairs(path: File) -> Iterator[Pair]:
    return split_pairs(raw_lines(path), str(path))


def split_pairs(lines: Iterable[str], name: str) -> Iterator[Pair]:
    """Every line, cleaned. A side with no text is the empty string."""
    for number, line in enumerate(lines, start=1):
        columns = [clean(column) for column in line.split("\t")] if line.strip() else ["", ""]
        if len(columns) != 2:
            raise UserError(
                f"{name}, line {number}: {len(columns) - 1} tabs. Each line needs exactly one, "
                "between a sentence and its translation."
            )
        yield columns[0], columns[1]


def check_plain(path: File, languages: Sequence[str]) -> None:
    """Refuses a header row or quoted fields, which would be learned as text. `languages` are those of the columns."""
    top = list(itertools.islice(tsv_pairs(path), _QUOTED_PAIRS))
    if top and (all(map(_is_heading, top[0], languages)) or all(map(_is_heading, top[0], languages[::-1]))):
        raise UserError(
            f"{path}, line 1: a header row. Remove it, and keep the columns in the order {', '.join(languages)}."
        )
    if len(top) == _QUOTED_PAIRS and all(text[:1] == text[-1:] == '"' for pair in top for text in pair):
        raise UserError(f"{path}, line 1: every field is in quotes, as a spreadsheet writes them. Save it without.")


def _is_heading(text: str, code: str) -> bool:
    language = codes.lookup(code)
    names = (*_COLUMN_NAMES, language.name.lower()) if language else _COLUMN_NAMES
    return text.lower() in names or codes.match(text, [code]) is not None
