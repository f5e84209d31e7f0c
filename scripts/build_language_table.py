"""Rebuilds `hiertx/languages/table.tsv` from an extract of Glottolog.

    python scripts/build_language_table.py GLOTTOLOG_DIR > hiertx/languages/table.tsv

GLOTTOLOG_DIR holds `languages.tsv` (iso639_3, iso639_1, name, lineage) and `codes.tsv` (source, code, iso639_3).
"""

import csv
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import langcodes

CREDIT = """\
# Names and lineages: Hammarström, Forkel, Haspelmath and Bank (2024), Glottolog 5.1, Max Planck Institute for
# Evolutionary Anthropology, https://glottolog.org, CC BY 4.0. Groups that separate no two languages here are left out.
# Scripts: the Unicode CLDR's likely subtags and FLORES-200's codes. Built by scripts/build_language_table.py."""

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
COMMON_NAMES = {"Eastern Baltic": "Baltic", "Graeco-Phrygian": "Hellenic", "Turkestan": "Karluk"}
# Hmong corpora use the Romanized Popular Alphabet, not the script that CLDR thinks likeliest.
SCRIPTS = {"mww": "Latn"}
# Macrolanguage codes, under the member that corpora mean by them.
ALIASES = {
    "arb": "ara", "kmr": "kur", "nob": "nor", "ydd": "yid", "ory": "or ori", "quy": "qu que", "ayr": "ay aym",
    "twi": "ak",
}  # fmt: skip


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def group(lineage: list[str], candidates: list[str], default: str) -> str:
    name = next((name for name in candidates if name in lineage), default)
    return COMMON_NAMES.get(name, name)


def main(folder: Path) -> None:
    languages = read(folder / "languages.tsv")
    lineages = {row["iso639_3"]: [name for name in row["lineage"].split(" > ") if name] for row in languages}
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

    print(CREDIT)
    print("code", "aliases", "name", "script", "family", "branch", "lineage", sep="\t")
    for row in languages:
        code, lineage = row["iso639_3"], lineages[row["iso639_3"]]
        script = langcodes.get(row["iso639_1"] or code).maximize().script
        script = SCRIPTS.get(code, script)
        if scripts[code] and script not in scripts[code]:
            script = scripts[code][0]
        top = lineage[0] if lineage else row["name"]
        family = group(lineage, FAMILIES, top)
        kept = [top]
        for depth, name in enumerate(lineage[1:], start=2):
            size = sizes[tuple(lineage[:depth])]
            if name in FAMILIES + BRANCHES or 1 < size < sizes[tuple(lineage[: depth - 1])]:
                kept.append(name)
        names = " ".join(filter(None, [row["iso639_1"], *sorted(aliases[code]), ALIASES.get(code)]))
        print(code, names, row["name"], script, family, group(lineage, BRANCHES, family), " > ".join(kept), sep="\t")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
