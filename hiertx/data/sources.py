"""All the folders that a config takes text from, and the weights of their corpora."""

import math

from hiertx.config import DataConfig
from hiertx.data.corpus import CorpusFolder, ParallelFiles
from hiertx.data.listing import File
from hiertx.errors import UserError
from hiertx.languages.codes import Direction


def locations(config: DataConfig) -> dict[str, str]:
    """Each folder, by a prefix that tells its files from those of the others."""
    extras = filter(None, map(str.strip, config.extra_dirs.split(",")))
    found = {"": config.dir, "dev_dir:": config.dev_dir, "test_dir:": config.test_dir}
    return {prefix: path for prefix, path in found.items() if path} | {f"{n}:": path for n, path in enumerate(extras)}


def parse_weights(text: str) -> dict[str, float]:
    """Reads `Europarl=1,Tatoeba=3`."""
    weights = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, number = map(str.strip, item.rpartition("="))
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not name or name in weights or not 0 <= weight <= 1e6:
            raise UserError(
                f"data.weights has {item[:80]!r}. Give each corpus one weight from 0 to 1,000,000, as in "
                "Europarl=0.5,Tatoeba=3."
            )
        weights[name] = weight
    return weights


class Sources:
    def __init__(self, config: DataConfig) -> None:
        if not config.dir:
            raise UserError("data.dir is empty. Set it, as in --config.data.dir=path/to/corpus.")
        self.config, self.weights = config, parse_weights(config.weights)
        self._folders = {prefix: CorpusFolder(path) for prefix, path in locations(config).items()}
        self._training = [folder for prefix, folder in self._folders.items() if not prefix.endswith("_dir:")]

    def corpora(self, direction: Direction) -> dict[str, ParallelFiles]:
        """The training corpora by name, whatever their weight."""
        found: dict[str, ParallelFiles] = {}
        for folder in self._training:
            for name, files in folder.training(direction).items():
                if found.setdefault(name, files) is not files:
                    raise UserError(f"Two corpora of {direction} are named {name}. Rename a folder, or list it once.")
        if not found:
            self._training[0].require("train", direction)
        return found

    def training(self, direction: Direction) -> dict[str, ParallelFiles]:
        used = {name: files for name, files in self.corpora(direction).items() if self.weights.get(name, 1)}
        if not used:
            raise UserError(f"data.weights gives every corpus of {direction} a weight of 0. Raise one.")
        return used

    def is_unsplit(self, direction: Direction) -> bool:
        return any(folder.is_unsplit(direction) for folder in self._training)

    def evaluation(self, split: str, direction: Direction) -> ParallelFiles | None:
        """A folder that is named for the split must have it. One with only a test set, as NTREX is, can be dev."""
        named = self._folders.get(f"{split}_dir:")
        if named is None:
            return next((files for folder in self._training if (files := folder.find(split, direction))), None)
        if split == "dev" and not named.find("dev", direction) and (files := named.find("test", direction)):
            if files == self.evaluation("test", direction):
                raise UserError(f"{files.paths[0]} would be both dev and test. Give data.dev_dir another folder.")
            return files
        return named.require(split, direction)

    def files(self) -> dict[str, File]:
        folders = self._folders.items()
        return {prefix + label: file for prefix, folder in folders for label, file in folder.by_label.items()}
