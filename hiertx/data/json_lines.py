"""Reads pairs from JSON Lines: keyed by language, flat or under "translation", or by source and target."""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from hiertx.data.listing import File
from hiertx.data.text import Pair, clean, raw_lines
from hiertx.errors import UserError
from hiertx.languages import codes

_SIDE_KEYS = (("source", "src"), ("target", "tgt", "trg"))
_LINES_SEARCHED = 1000


def _records(path: File) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(raw_lines(path), start=1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not JSON ({error}). Put one whole object on each line.") from error
        record = record.get("translation", record) if isinstance(record, dict) else record
        if not isinstance(record, dict):
            raise UserError(f'{path}, line {number}: expected an object, such as {{"tr": "evet", "de": "ja"}}.')
        yield number, record


@functools.lru_cache(maxsize=1024)
def _key(keys: tuple[str, ...], language: str, side: int | None) -> str | None:
    # "id" names a record far more often than it names Indonesian, so only the same spelling picks it.
    by_language = codes.match(language, [key for key in keys if key != "id" or language == "id"])
    return by_language or next((key for key in keys if side is not None and key.lower() in _SIDE_KEYS[side]), None)


def json_pairs(path: File, languages: Sequence[str], named_for_them: bool) -> Iterator[Pair]:
    """A key that is missing or null means no translation. Only a file's name can say what "source" is."""
    for number, record in _records(path):
        keys = [_key(tuple(record), code, side if named_for_them else None) for side, code in enumerate(languages)]
        texts = ["" if key is None or record[key] is None else record[key] for key in keys]
        for key, text in zip(keys, texts, strict=True):
            if not isinstance(text, str) or "\0" in text or text.encode(errors="replace").decode() != text:
                raise UserError(
                    f"{path}, line {number}: the value of {key!r} is not text, or holds a broken character."
                )
        yield clean(texts[0]), clean(texts[1])


def has_languages(path: File, languages: Sequence[str], named_for_them: bool) -> bool:
    return any(map(all, itertools.islice(json_pairs(path, languages, named_for_them), _LINES_SEARCHED)))
