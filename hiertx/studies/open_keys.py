"""What a study's systems leave to the corpus or to `train.init_from`, settled once and kept beside the score files.

So the study has the same runs after the corpus has gained a language, and on a machine that has only the scores.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from etils import epath

from hiertx.store.identity import digest
from hiertx.store.workdir import Workdir
from hiertx.training import resolving

# With `data.dir`, which may differ from machine to machine, they decide what a wildcard stands for.
_CHOOSING_KEYS = ("data.directions", "data.files", "data.weights")


class OpenKeys:
    """Without a `root`, nothing is read or saved."""

    def __init__(self, root: epath.PathLike | None = None) -> None:
        self._study = None if root is None else Workdir(root)
        self._settled: dict[str, dict[str, Any]] = {}

    def filled(self, values: Mapping[str, Any]) -> dict[str, Any]:
        own = resolving.stated(values)
        given = resolving.without_model(own)
        shape: dict[str, Any] = {}
        if parent := given.train.init_from:
            name = f"shape.{digest(parent)}.json"
            if Workdir(parent).is_prepared():
                self._settled[name] = resolving.shape_of(Workdir(parent).config().model)
            shape = self._settled.get(name) or self._saved(name)
        directions: dict[str, Any] = {}
        if resolving.has_open_directions(given):
            folders = [epath.Path(each.strip()).name for each in given.data.extra_dirs.split(",")]
            name = f"directions.{digest([folders, *map(given.flat().get, _CHOOSING_KEYS)])}.json"
            if name not in self._settled:
                self._settled[name] = self._saved(name) or resolving.directions_of(given)
            directions = self._settled[name]
        return shape | own | directions

    def _saved(self, name: str) -> dict[str, Any]:
        if self._study is None or not (path := self._study.root / "scores" / name).exists():
            return {}
        return self._study.read_json(path)

    def save(self) -> None:
        for name, values in self._settled.items():
            if self._study and self._saved(name) != values:
                # The jobs of one study start together, and each writes the same.
                own = self._study.root / "scores" / f".{uuid.uuid4().hex}"
                self._study.write_json(own, values)
                own.replace(own.with_name(name))
