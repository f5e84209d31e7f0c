"""Language codes as people type them, and what is known about each language."""

import csv
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import resources
from typing import NamedTuple

import langcodes

from hiertx.errors import UserError

MAX_LANGUAGES = 1000
_CODE = re.compile(r"[A-Za-z0-9]{1,32}([-_][A-Za-z0-9]{1,32}){0,4}")


@dataclass(frozen=True)
class Language:
    iso639_3: str
    name: str
    script: str
    family: str
    branch: str
    lineage: tuple[str, ...]


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


@functools.cache
def _table() -> dict[str, Language]:
    lines = resources.files(__package__).joinpath("table.tsv").read_text(encoding="utf-8").splitlines()
    table: dict[str, Language] = {}
    for row in csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t"):
        lineage = tuple(row["lineage"].split(" > "))
        language = Language(row["code"], row["name"], row["script"], row["family"], row["branch"], lineage)
        table |= dict.fromkeys([row["code"], *row["aliases"].split()], language)
    return table


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.lower())


def _is_script(subtag: str) -> bool:
    return len(subtag) == 4 and subtag.isalpha()


@functools.cache
def lookup(code: str) -> Language | None:
    """What the table knows of `tr`, `tur`, `tur_Latn`, `sr-Cyrl` or `iw`, in any letter case."""
    base, *rest = _subtags(code)
    language = _table().get(base)
    if language is None and re.fullmatch("[a-z]{2,3}", base):
        # Retired and library codes, such as `in` and `ger`.
        language = _table().get(langcodes.get(base).language or "")
    if language is None:
        return None
    script = next((subtag.title() for subtag in rest if _is_script(subtag)), language.script)
    if language.iso639_3 == "cmn" and rest in (["tw"], ["hk"]):
        script = "Hant"
    return replace(language, script=script)


def identity(code: str) -> tuple[str, ...]:
    """Equal for two spellings of one language in one script and region."""
    base, *rest = _subtags(code)
    language = lookup(code)
    if language is None:
        return (base, *rest)
    return (language.iso639_3, language.script, *(subtag for subtag in rest if not _is_script(subtag)))


def match(code: str, known: Iterable[str]) -> str | None:
    """The member of `known` that `code` names: the same spelling, or else the only one for the same language."""
    known = list(known)
    if code in known:
        return code
    for key in (_subtags, identity):
        found = [other for other in known if key(other) == key(code)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def match_direction(text: str, known: Iterable[Direction]) -> Direction | None:
    """The member of `known` that a text such as `tur-de` names."""
    known = list(known)
    found = tuple(match(code, languages_of(known)) for code in text.split("-"))
    return next((direction for direction in known if direction == found), None)


def parse_directions(text: str) -> list[Direction]:
    """Reads `tr-de,az-de`. Each language keeps its first spelling."""
    spellings: dict[tuple[str, ...], str] = {}
    directions: dict[Direction, None] = {}
    for item in filter(None, (item.strip() for item in text.split(","))):
        codes = item.split("-")
        if len(codes) != 2 or not all(_CODE.fullmatch(code) for code in codes):
            raise UserError(
                f"{item[:80]!r} is not a direction. Write source-target, with an underscore before any subtag: "
                "tr-de,sr_Cyrl-en."
            )
        direction = Direction(*(spellings.setdefault(tuple(_subtags(code)), code) for code in codes))
        if direction in directions:
            raise UserError(f"The direction {direction} is listed twice in data.directions. Remove one.")
        directions[direction] = None
        if len(spellings) > MAX_LANGUAGES:
            raise UserError(f"data.directions names more than {MAX_LANGUAGES} languages, which is the limit.")
    if not directions:
        raise UserError("data.directions is empty. Set it, as in --config.data.directions=tr-de,az-de.")
    return list(directions)


def parse_languages(text: str) -> list[str]:
    """Reads `tr,az,pl`."""
    languages = text.replace(",", " ").split()
    if not 0 < len(languages) <= MAX_LANGUAGES:
        raise UserError(f"Name between 1 and {MAX_LANGUAGES} languages.")
    for number, code in enumerate(languages):
        if not _CODE.fullmatch(code):
            raise UserError(f"{code[:80]!r} is not a language code, such as tr, tur or sr_Cyrl.")
        if code in languages[:number]:
            raise UserError(f"The language {code} is repeated. Name each one once.")
    return languages


def distinct(codes: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(codes))


def languages_of(directions: Iterable[Direction]) -> list[str]:
    return distinct(code for direction in directions for code in direction)
