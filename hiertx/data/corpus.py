"""Finds a direction's files in a corpus folder, and reads them as pairs."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from etils import epath

from hiertx.data.json_lines import has_languages, json_pairs
from hiertx.data.listing import File, list_files, own_name
from hiertx.data.text import DECOMPRESSORS, Pair, read_lines
from hiertx.data.tsv import check_plain, tsv_pairs
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction

# mtdata calls its first test set test1.
_SPLIT_NAMES = {"dev": ("dev", "valid", "validation"), "test": ("test", "test1")}
_NAMED_CORPUS = re.compile(r"(.+)\.[^.]+-[^.]+\.[^.]+")
# Such a name may hide an evaluation set, which must never be trained on unasked.
_EVALUATION_NAME = re.compile(r"(?<!con)(?<!la)test|dev|valid|eval|^tst|flores|ntrex", re.IGNORECASE)


@dataclass(frozen=True)
class ParallelFiles:
    """A source file and a target file, or one file with both, which `flipped` says has the target first."""

    paths: tuple[File, ...]
    flipped: bool = False
    # For JSON Lines: the two languages in the file's order, and whether its name gives them.
    json: tuple[Sequence[str], bool] | None = None

    def rows(self) -> Iterator[Pair]:
        """Every row, cleaned. A side with no text is the empty string."""
        if len(self.paths) == 2:
            return ((source, target) for source, target in aligned_rows(self.paths))
        pairs = json_pairs(self.paths[0], *self.json) if self.json else tsv_pairs(self.paths[0])
        return ((second, first) if self.flipped else (first, second) for first, second in pairs)


def aligned_rows(paths: Sequence[File]) -> Iterator[tuple[str, ...]]:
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
    """A folder, or a zip file."""

    def __init__(self, folder: epath.PathLike) -> None:
        self.folder = epath.Path(folder).expanduser()
        if not self.folder.exists():
            raise UserError(f"The corpus folder {self.folder} does not exist.")
        if not self.folder.is_dir() and self.folder.suffix.lower() != ".zip":
            raise UserError(f"{self.folder} is a file. Name the corpus's folder, or a zip file.")
        self.by_label = dict(list_files(self.folder))
        self._files: dict[str, list[File]] = {}
        for label, path in self.by_label.items():
            name = path.name.removesuffix(path.suffix) if path.suffix.lower() in DECOMPRESSORS else path.name
            self._files.setdefault(own_name(name, epath.Path(label).parent.name), []).append(path)

    def training(self, direction: Direction) -> dict[str, ParallelFiles]:
        """The `train` or `all` files, named after the folder. Failing those, every corpus with a name of its own."""
        if files := self.find("train", direction) or self.find("all", direction):
            return {self.folder.resolve().name: files}
        names = codes.distinct(found[1] for name in self._files if (found := _NAMED_CORPUS.fullmatch(name)))
        named = {name: self._pairwise(name, direction) for name in names if not _EVALUATION_NAME.search(name)}
        return {name: files for name, files in named.items() if files}

    def is_unsplit(self, direction: Direction) -> bool:
        return not self.find("train", direction) and bool(self.find("all", direction))

    def find(self, split: str, direction: Direction) -> ParallelFiles | None:
        """Files made for this pair of languages come before multi-way ones."""
        for prefix in _SPLIT_NAMES.get(split, (split,)):
            found = self._pairwise(prefix, direction)
            if found:
                return found
            multiway = self.multiway(prefix, direction)
            if all(code in multiway for code in direction):
                return ParallelFiles((multiway[direction.source], multiway[direction.target]))
            if f"{prefix}.jsonl" in self._files and has_languages(
                path := self._only(f"{prefix}.jsonl"), direction, False
            ):
                return ParallelFiles((path,), json=(direction, False))
        return None

    def require(self, split: str, direction: Direction) -> ParallelFiles:
        found = self.find(split, direction)
        if found:
            return found
        source, target = direction
        present = ", ".join(itertools.islice(self.by_label, 8)) + (", ..." if len(self.by_label) > 8 else "")
        raise UserError(
            f"{self.folder} has no {split} files for {direction}. Expected {split}.{source} and {split}.{target}, "
            f"{split}.{direction}.{source} and {split}.{direction}.{target}, {split}.{direction}.tsv or .jsonl, or "
            f"another layout in docs/data.md. It holds: {present or 'nothing'}"
        )

    def multiway(self, prefix: str, languages: Sequence[str]) -> dict[str, File]:
        """The file `PREFIX.LANGUAGE` of each language that has one."""
        names = self._after(prefix)
        matched = {code: codes.match(code, names) for code in languages}
        return {code: self._only(names[name]) for code, name in matched.items() if name}

    def _after(self, prefix: str) -> dict[str, str]:
        """What follows `PREFIX.` in each file name, with the whole name."""
        return {name[len(prefix) + 1 :]: name for name in self._files if name.startswith(f"{prefix}.")}

    def _only(self, name: str) -> File:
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
            order = direction[::-1] if flipped else direction
            label = _label_for(order, labels)
            if label is None:
                continue
            sides = self.multiway(f"{prefix}.{label}", direction)
            if all(code in sides for code in direction):
                return ParallelFiles((sides[direction.source], sides[direction.target]))
            if f"{label}.tsv" in names:
                path = self._only(names[f"{label}.tsv"])
                check_plain(path, order)
                return ParallelFiles((path,), flipped)
            if f"{label}.jsonl" in names:
                path = self._only(names[f"{label}.jsonl"])
                if not has_languages(path, order, True):
                    raise UserError(f"{path}, line 1: expected the keys {' and '.join(order)}, or source and target.")
                return ParallelFiles((path,), flipped, (order, True))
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
