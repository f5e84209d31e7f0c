"""What is known about each language, from the two tables that scripts/build_language_table.py writes.

`table.tsv` holds the core languages, those of the common benchmarks. Saved scores depend on their lineages, so these
stay as they are. `classification.tsv` places every ISO 639-3 code in Glottolog's whole tree.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import langcodes
from langcodes.data_dicts import LANGUAGE_ALPHA3

UNKNOWN_SCRIPT = "unknown"
# Ends the name of a macrolanguage or collective code that Glottolog lacks, and that is placed just under its group.
ANY_MEMBER = " (any)"

# The groups that Kudugunta et al. call families, where they lie below Glottolog's top level.
FAMILIES = [
    "Germanic", "Romance", "Slavic", "Eastern Baltic", "Celtic", "Indo-Aryan", "Iranian", "Albanian",
    "Graeco-Phrygian", "Armenic", "Semitic", "Cushitic", "Chadic", "Berber", "Benue-Congo",
]  # fmt: skip
BRANCHES = [
    "West Germanic", "North Germanic", "East Slavic", "West Slavic", "South Slavic", "Oghuz", "Kipchak", "Turkestan",
    "West Ibero-Romance", "Southwestern Shifted Romance", "Northwestern Shifted Romance", "Italo-Dalmatian",
    "Eastern Romance", "Southern Romance", "Indo-Aryan Eastern zone", "Midlands Indo-Aryan",
    "Indo-Aryan Northwestern zone", "Dhivehi-Sinhala", "Southwestern Iranian", "Northwestern Iranian", "Pashto",
    "South Dravidian I", "South Dravidian II", "Arabic", "Northwest Semitic", "Ethiosemitic", "Finnic", "Sinitic",
    "Malayo-Chamic", "Greater Central Philippine", "Oceanic", "Narrow Bantu",
]  # fmt: skip
_COMMON_NAMES = {"Eastern Baltic": "Baltic", "Graeco-Phrygian": "Hellenic", "Turkestan": "Karluk"}


@dataclass(frozen=True)
class Language:
    """`lineage` runs down from the top-level family, without the groups that separate no two core languages."""

    iso639_3: str
    name: str
    script: str
    family: str
    branch: str
    lineage: tuple[str, ...]
    is_core: bool

    @property
    def ancestry(self) -> tuple[str, ...]:
        """Every one of Glottolog's groups, from the top-level family down to the language itself."""
        return _classification()[self.iso639_3].ancestry


class _Place(NamedTuple):
    ancestry: tuple[str, ...]
    script: str


def three_letters(code: str) -> str:
    return LANGUAGE_ALPHA3.get(code, code) if len(code) == 2 else code


def family_and_branch(ancestry: Sequence[str]) -> tuple[str, str]:
    family = next((name for name in FAMILIES if name in ancestry), ancestry[0])
    branch = next((name for name in BRANCHES if name in ancestry), family)
    return _COMMON_NAMES.get(family, family), _COMMON_NAMES.get(branch, branch)


def language(code: str) -> Language | None:
    """`code` is two or three small letters."""
    # langcodes knows the successors of retired and library codes, such as `mo` and `ger`.
    return _listed(code) or _listed(langcodes.get(code).language or "")


def _listed(code: str) -> Language | None:
    iso639_3 = three_letters(code)
    if core := _core().get(code) or _core().get(iso639_3):
        return core
    if iso639_3 not in _classification():
        return None
    ancestry, script = _classification()[iso639_3]
    family, branch = family_and_branch(ancestry)
    return Language(iso639_3, ancestry[-1], script or UNKNOWN_SCRIPT, family, branch, _lineage(ancestry), is_core=False)


def _lineage(ancestry: tuple[str, ...]) -> tuple[str, ...]:
    """Starts as the core relatives' lineages do, so that prefixes compare, and goes on with every group below."""
    shared = [name for name in ancestry if name in _core_groups()]
    below = ancestry.index(shared[-1]) + 1 if shared else 0
    return (*shared, *ancestry[below:])


def _rows(file: str) -> Iterator[list[str]]:
    lines = resources.files(__package__).joinpath(file).read_text(encoding="utf-8").splitlines()
    _header, *rows = (line for line in lines if not line.startswith("#"))
    return (row.split("\t") for row in rows)


@functools.cache
def _core() -> dict[str, Language]:
    table: dict[str, Language] = {}
    for code, aliases, name, script, family, branch, lineage in _rows("table.tsv"):
        known = Language(code, name, script, family, branch, tuple(lineage.split(" > ")), is_core=True)
        table |= dict.fromkeys([code, *aliases.split()], known)
    return table


@functools.cache
def _core_groups() -> frozenset[str]:
    return frozenset(name for known in _core().values() for name in known.lineage)


@functools.cache
def _classification() -> dict[str, _Place]:
    """The file is an outline: each row's parent is the last row above it that is one level less deep."""
    places = {}
    ancestry: tuple[str, ...] = ()
    for depth, name, *code_and_script in _rows("classification.tsv"):
        ancestry = (*ancestry[: int(depth)], name)
        if code_and_script:
            code, *script = code_and_script
            places[code] = _Place(ancestry, "".join(script))
    return places
