"""Rebuilds `table.tsv` and `classification.tsv` in `hiertx/languages` from an extract of Glottolog.

    python scripts/build_language_table.py GLOTTOLOG_DIR

GLOTTOLOG_DIR holds `languages.tsv` (iso639_3, iso639_1, name, lineage) for the core languages, `codes.tsv` (source,
code, iso639_3), and `all_languages.tsv.gz` (iso639_3, lineage) for every languoid with an ISO 639-3 code.
"""

import csv
import gzip
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import langcodes
from babel import Locale
from babel.core import get_global
from langcodes.data_dicts import LANGUAGE_REPLACEMENTS, MACROLANGUAGES

from hiertx.languages.glottolog import is_pseudo_family
from hiertx.languages.table import ANY_MEMBER, BRANCHES, FAMILIES, family_and_branch, three_letters

Ancestry = tuple[str, ...]

OUT = Path(__file__).parents[1] / "hiertx" / "languages"
CORE_CREDIT = """\
# Names and lineages: Hammarström, Forkel, Haspelmath and Bank (2024), Glottolog 5.1, Max Planck Institute for
# Evolutionary Anthropology, https://glottolog.org, CC BY 4.0. Groups that separate no two languages here are left out.
# Scripts: the Unicode CLDR's likely subtags and FLORES-200's codes. Built by scripts/build_language_table.py."""
CLASSIFICATION_CREDIT = """\
# Names and classification: Hammarström, Forkel, Haspelmath and Bank (2024), Glottolog 5.1, Max Planck Institute for
# Evolutionary Anthropology, https://glottolog.org, CC BY 4.0. Pseudo-families and some retired codes are left out, and
# macrolanguages and collective codes are added.
# Scripts, and the added codes' names: the Unicode CLDR. Built by scripts/build_language_table.py."""

# Hmong corpora use the Romanized Popular Alphabet, not the script that CLDR thinks likeliest.
SCRIPTS = {"mww": "Latn"}
# Macrolanguage codes, under the member that corpora mean by them.
ALIASES = {"arb": "ara", "kmr": "kur", "nob": "nor", "ydd": "yid", "ory": "or ori", "quy": "qu que", "ayr": "ay aym"}
# Collective codes that corpora use, where Glottolog has the same group.
COLLECTIVES = {
    "nah": "Aztec", "oto": "Otomian", "ber": "Berber", "bih": "Bihari", "smi": "Saami", "wen": "Sorbian",
    "myn": "Mayan", "son": "Songhay", "kar": "Karenic",
}  # fmt: skip
# CLDR replaces these by a core language, though they are not retired.
NOT_RETIRED = {"hbs", "cnr", "swc"}


def read(path: Path) -> list[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def write(path: Path, credit: str, rows: Iterable[Sequence[str]]) -> None:
    lines = [credit, *("\t".join(row).rstrip("\t") for row in rows)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def core_rows(folder: Path) -> Iterator[list[str]]:
    languages = read(folder / "languages.tsv")
    lineages = {row["iso639_3"]: row["lineage"].split(" > ") for row in languages}
    sizes = Counter(tuple(lineage[:depth]) for lineage in lineages.values() for depth in range(1, len(lineage) + 1))
    taken = set(lineages) | {row["iso639_1"] for row in languages}
    aliases = defaultdict(set)
    scripts: dict[str, list[str]] = defaultdict(list)
    for row in read(folder / "codes.tsv"):
        base, *subtags = re.split("[-_]", row["code"])
        if base not in taken:
            aliases[row["iso639_3"]].add(base)
        if row["source"] == "flores200":
            scripts[row["iso639_3"]] += subtags

    for row in languages:
        code, lineage = row["iso639_3"], lineages[row["iso639_3"]]
        script = SCRIPTS.get(code) or langcodes.get(row["iso639_1"] or code).maximize().script or ""
        if scripts[code] and script not in scripts[code]:
            script = scripts[code][0]
        kept = lineage[:1]
        for depth, name in enumerate(lineage[1:], start=2):
            size = sizes[tuple(lineage[:depth])]
            if name in FAMILIES + BRANCHES or 1 < size < sizes[tuple(lineage[: depth - 1])]:
                kept.append(name)
        names = " ".join(filter(None, [row["iso639_1"], *sorted(aliases[code]), ALIASES.get(code)]))
        yield [code, names, row["name"], script, *family_and_branch(lineage), " > ".join(kept)]


def glottolog_ancestries(folder: Path, core: set[str]) -> dict[str, Ancestry]:
    """Without the retired codes that are better served by their successors, which a lookup then falls back on."""
    lineages = {row["iso639_3"]: row["lineage"].split(" > ") for row in read(folder / "all_languages.tsv.gz")}
    ancestries = {}
    for code, (*groups, name) in lineages.items():
        successor = three_letters(langcodes.get(code).language or code)
        is_replaced = code in LANGUAGE_REPLACEMENTS and code not in core | NOT_RETIRED and successor != code
        is_unplaced = groups[:1] == ["Bookkeeping"]
        if not (is_replaced and (successor in core or (is_unplaced and successor in lineages))):
            ancestries[code] = (*(group for group in groups if not is_pseudo_family(group)), name)
    return ancestries


def wider_ancestries(ancestries: dict[str, Ancestry], core: set[str]) -> dict[str, Ancestry]:
    """A macrolanguage that Glottolog lacks goes into the smallest group that holds all its classified members."""
    members = defaultdict(list)
    for member, whole in MACROLANGUAGES.items():
        if len(ancestry := ancestries.get(three_letters(member), ())) > 1:
            members[three_letters(whole)].append(ancestry)
    lacking = members.keys() - ancestries.keys() - core
    groups = {code: tuple(os.path.commonprefix(members[code])) for code in lacking}
    for code, group in COLLECTIVES.items():
        inside = next(ancestry for ancestry in ancestries.values() if group in ancestry)
        groups[code] = inside[: inside.index(group) + 1]
    names = Locale("en").languages
    return {code: (*group, f"{names.get(shortest(code), group[-1])}{ANY_MEMBER}") for code, group in groups.items()}


def shortest(code: str) -> str:
    return langcodes.get(code).language or code


def likely_script(code: str) -> str:
    """Empty where CLDR names none. Its own fallback, Latin, would be a guess."""
    likely = get_global("likely_subtags")
    alias = get_global("language_aliases").get(code, code)
    tags = [likely.get(code), likely.get(alias), alias, likely.get(alias.split("_")[0])]
    script = next(filter(None, (langcodes.get(tag, normalize=False).script for tag in tags if tag)), "")
    return "" if script.startswith("Z") else script


def outline_rows(ancestries: dict[str, Ancestry], core: set[str]) -> Iterator[list[str]]:
    """Each group once, above its members. The core languages' scripts are in the other table."""
    codes = {ancestry: code for code, ancestry in ancestries.items()}
    nodes = {ancestry[:depth] for ancestry in codes for depth in range(1, len(ancestry) + 1)}
    for node in sorted(nodes):
        code = codes.get(node, "")
        yield [str(len(node) - 1), node[-1], code, likely_script(code) if code and code not in core else ""]


def main(folder: Path) -> None:
    rows = list(core_rows(folder))
    write(OUT / "table.tsv", CORE_CREDIT, [["code", "aliases", "name", "script", "family", "branch", "lineage"], *rows])
    core = {name for code, aliases, *_ in rows for name in [code, *aliases.split()]}
    ancestries = glottolog_ancestries(folder, core)
    ancestries |= wider_ancestries(ancestries, core)
    outline = outline_rows(ancestries, core)
    write(OUT / "classification.tsv", CLASSIFICATION_CREDIT, [["depth", "name", "code", "script"], *outline])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
