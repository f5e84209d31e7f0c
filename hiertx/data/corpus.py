"""Finds a direction's files in a corpus folder, and reads them as pairs."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from etils import epath

from hiertx.data.text import DECOMPRESSORS, Pair, read_lines
from hiertx.data.tsv import check_plain, tsv_pairs
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction

_SPLIT_NAMES = {"dev": ("dev", "valid")}


@dataclass(frozen=True)
class ParallelFiles:
    """A source file and a target file, or one TSV file, which `flipped` says has the target first."""

    paths: tuple[epath.Path, ...]
    flipped: bool = False

    def rows(self) -> Iterator[Pair]:
        """Every row, cleaned. A side with no text is the empty string."""
        if len(self.paths) == 2:
            return ((source, target) for source, target in aligned_rows(self.paths))
        return ((second, first) if self.flipped else (first, second) for first, second in tsv_pairs(self.paths[0]))


def aligned_rows(paths: Sequence[epath.Path]) -> Iterator[tuple[str, ...]]:
    readers = [read_lines(path) for path in paths]
    for done, row in enumerate(itertools.zip_longest(*readers)):
        if None in row:
            shorter, longer = row.index(None), next(index for index, line in enumerate(row) if line is not None)
            extra = Counter(map(bool, itertools.chain([row[longer]], readers[longer])))
            # In a multi-way file a blank line is a row, so trimming them could hide a line lost further up.
            cause = "" if extra[True] else " The extra lines at its end are blank; if they are strays, remove them."
            raise UserError(
                f"{paths[shorter]} has {done} lines but {paths[longer]} has {done + extra.total()}.{cause} "
                "Parallel files need the same number."
            )
        yield row


class CorpusFolder:
    def __init__(self, folder: epath.PathLike) -> None:
        self.folder = epath.Path(folder).expanduser()
        if not self.folder.is_dir():
            raise UserError(f"The corpus folder {self.folder} does not exist.")
        self._files: dict[str, list[epath.Path]] = {}
        for path in sorted(self.folder.iterdir()):
            self._files.setdefault(path.stem if path.suffix.lower() in DECOMPRESSORS else path.name, []).append(path)

    def find(self, split: str, direction: Direction) -> ParallelFiles | None:
        """Files made for this pair of languages come before multi-way ones."""
        for prefix in _SPLIT_NAMES.get(split, (split,)):
            found = self._pairwise(prefix, direction)
            if found:
                return found
            multiway = self.multiway(prefix, direction)
            if all(code in multiway for code in direction):
                return ParallelFiles((multiway[direction.source], multiway[direction.target]))
        return None

    def require(self, split: str, direction: Direction) -> ParallelFiles:
        found = self.find(split, direction)
        if found:
            return found
        source, target = direction
        present = ", ".join(itertools.islice(self._files, 8)) + (", ..." if len(self._files) > 8 else "")
        raise UserError(
            f"{self.folder} has no {split} files for {direction}. Expected {split}.{source} and {split}.{target}, "
            f"{split}.{direction}.{source} and {split}.{direction}.{target}, or {split}.{direction}.tsv, plain or as "
            f".gz, .bz2 or .xz. It holds: {present or 'nothing'}"
        )

    def multiway(self, prefix: str, languages: Sequence[str]) -> dict[str, epath.Path]:
        """The file `PREFIX.LANGUAGE` of each language that has one."""
        names = self._after(prefix)
        matched = {code: codes.match(code, names) for code in languages}
        return {code: self._only(names[name]) for code, name in matched.items() if name}

    def _after(self, prefix: str) -> dict[str, str]:
        """What follows `PREFIX.` in each file name, with the whole name."""
        return {name[len(prefix) + 1 :]: name for name in self._files if name.startswith(f"{prefix}.")}

    def _only(self, name: str) -> epath.Path:
        paths = self._files[name]
        # A file beside its own compressed copy is common, but two different texts would be a silent guess.
        for other in paths[1:]:
            if any(a != b for a, b in itertools.zip_longest(read_lines(paths[0]), read_lines(other))):
                raise UserError(f"{paths[0]} and {other} both exist, and differ. Remove one.")
        del paths[1:]
        return paths[0]

    def _pairwise(self, prefix: str, direction: Direction) -> ParallelFiles | None:
        names = self._after(prefix)
        labels = codes.distinct(rest.split(".")[0] for rest in names if "." in rest)
        for flipped in (False, True):
            label = _label_for(direction[::-1] if flipped else direction, labels)
            if label is None:
                continue
            sides = self.multiway(f"{prefix}.{label}", direction)
            if all(code in sides for code in direction):
                return ParallelFiles((sides[direction.source], sides[direction.target]))
            if f"{label}.tsv" in names:
                path = self._only(names[f"{label}.tsv"])
                check_plain(path, direction[::-1] if flipped else direction)
                return ParallelFiles((path,), flipped)
            if sides:
                missing = next(code for code in direction if code not in sides)
                raise UserError(f"{next(iter(sides.values()))} has no other half. Add {prefix}.{label}.{missing}.")
        return None


def _label_for(pair: Sequence[str], labels: Sequence[str]) -> str | None:
    """The label that names `pair`. Any hyphen may be the one between the languages, as in `sr-Cyrl-en`."""
    halves: Mapping[tuple[str, str], str] = {
        (label[:at], label[at + 1 :]): label for label in labels for at, sign in enumerate(label) if sign == "-"
    }
    fitting = [both for both in halves if codes.match(pair[0], both[:1]) and codes.match(pair[1], both[1:])]
    first = codes.match(pair[0], codes.distinct(both[0] for both in fitting))
    second = codes.match(pair[1], [both[1] for both in fitting if both[0] == first])
    return halves[first, second] if first and second else None
