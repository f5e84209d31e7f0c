"""The same sentences in many languages, and the pivot language that stands for English."""

import logging
from collections import Counter
from collections.abc import Sequence

from etils import epath

from hiertx.data.corpus import CorpusFolder, aligned_rows
from hiertx.errors import UserError
from hiertx.evaluation.scores import evenly_spaced
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)

FEWEST_SENTENCES = 8
Multiway = dict[str, list[str]]


def chosen_languages(available: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    for code in wanted or ():
        if codes.match(code, available) is None:
            raise UserError(f"There is no language {code} to analyse. The languages are {', '.join(available)}.")
    return codes.distinct(codes.match(code, available) or code for code in wanted) if wanted else list(available)


def find_pivot(directions: Sequence[Direction], wanted: str | None = None) -> str:
    counts = Counter(code for direction in directions for code in direction)
    if wanted:
        return chosen_languages(list(counts), [wanted])[0]
    as_target = Counter(direction.target for direction in directions)
    return max(counts, key=lambda code: (counts[code], as_target[code]))


def multiway_sentences(
    workdir: Workdir, directions: Sequence[Direction], pivot: str, prefix: str | None, limit: int
) -> Multiway:
    """Distinct rows that every language has. All of `directions` go to or from `pivot`."""
    if prefix:
        languages, rows = _from_files(epath.Path(prefix), codes.languages_of(directions), pivot)
    else:
        languages, rows = _from_dev_sets(workdir, directions, pivot)
    rows = evenly_spaced(list(dict.fromkeys(row for row in rows if all(row))), limit)
    if len(rows) < FEWEST_SENTENCES:
        raise UserError(
            f"Only {len(rows)} sentences of {f'{prefix}.*' if prefix else 'the dev sets'} exist in every language. "
            "Give aligned files PREFIX.LANGUAGE with --multiway=PREFIX."
        )
    return {code: list(column) for code, column in zip(languages, zip(*rows, strict=True), strict=True)}


def _from_files(prefix: epath.Path, languages: Sequence[str], pivot: str) -> tuple[list[str], list[tuple[str, ...]]]:
    files = CorpusFolder(prefix.parent).multiway(prefix.name, languages)
    if pivot not in files:
        raise UserError(f"{prefix}.{pivot} does not exist. --multiway=PREFIX needs PREFIX.LANGUAGE for the pivot too.")
    if missing := [code for code in languages if code not in files]:
        log.warning("Left out, for lack of a file %s.LANGUAGE: %s", prefix, ", ".join(missing))
    return list(files), list(aligned_rows(list(files.values())))


def _from_dev_sets(
    workdir: Workdir, directions: Sequence[Direction], pivot: str
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Joins the dev sets on the pivot's sentences, so any layout of a multi-way corpus works."""
    translations: dict[str, dict[str, str]] = {}
    for direction in directions:
        side = direction.index(pivot)
        known = translations.setdefault(direction[1 - side], {})
        for pair in workdir.pairs("dev", direction):
            known.setdefault(pair[side], pair[1 - side])
    first = next(iter(translations.values()))
    return [pivot, *translations], [(line, *(known.get(line, "") for known in translations.values())) for line in first]
