"""Orbax checkpoints, one folder per step. A checkpoint holds no mesh, so it loads on any."""

import contextlib
import dataclasses
import glob
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from jaxtyping import Array, PyTree, UInt32

from hiertx import hosts
from hiertx.errors import RunError, UserError
from hiertx.model.sharing import Params
from hiertx.store.progress import Progress
from hiertx.store.workdir import Workdir

log = logging.getLogger(__name__)
Loaded = TypeVar("Loaded")


class _Replaced(Exception):
    """A live run deleted a checkpoint while it was being read, so there is a newer one."""


@jax.jit
def _sum_of_words(array: Array) -> UInt32[Array, ""]:
    words = array if array.dtype.itemsize == 4 else array.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(words, jnp.uint32).sum()


def checksum(tree: PyTree) -> int:
    """A flipped bit inside a data file can load without complaint. An integer sum is the same on every mesh."""
    # Array by array, since few shapes occur, and one program for the whole tree takes seconds to compile.
    return sum(int(_sum_of_words(leaf)) for leaf in jax.tree.leaves(tree)) % 2**32


def _with_arrays(items: Mapping[str, PyTree]) -> dict[str, PyTree]:
    """Plain SGD has no state, and Orbax refuses to save nothing."""
    return {name: tree for name, tree in items.items() if jax.tree.leaves(tree)}


def _root_cause(error: BaseException) -> str:
    """Orbax wraps the failure that matters, and TensorStore appends pages of detail to it."""
    while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
        error = inner
    text = str(error)
    if code := re.search(r"os_error_code='(\d+)'", text):
        return os.strerror(int(code[1]))
    return re.split(r"\n| \[[a-z_ ]+=", text)[0][:300] or type(error).__name__


class Checkpoints:
    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._folder = workdir.checkpoints_folder

    def steps(self) -> list[int]:
        folders = self._folder.iterdir() if self._folder.exists() else []
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def save(self, items: Mapping[str, PyTree], progress: Progress, keep: int) -> None:
        """Older checkpoints go only once the new one is whole. The best one always stays."""
        items = _with_arrays(items)
        record = {
            "progress": dataclasses.asdict(progress),
            "checksums": {k: checksum(v) for k, v in items.items()},
        }
        arrays = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        try:
            with ocp.Checkpointer(self._saving_handler(items)) as checkpointer:
                args = ocp.args.Composite(record=ocp.args.JsonSave(record), **arrays)
                checkpointer.save(self._folder / str(progress.step), args=args, force=True)
        except Exception as error:
            if hosts.is_leader():
                self._remove_unfinished()
            raise RunError(
                f"Could not save step {progress.step} in {self._folder}: {_root_cause(error)}. Earlier checkpoints "
                "are untouched. If the disk is full, free some space; then run train again to resume."
            ) from error
        if hosts.is_leader():
            self._remove_unfinished()
            for step in self.steps()[:-keep]:
                if step != progress.best_step:
                    self._remove(step)

    def _saving_handler(self, names: Iterable[str]) -> ocp.CompositeCheckpointHandler:
        """Orbax finds the parts of its usual format by a pattern that starts with their folder's path.

        Under a name such as `run[1]` it finds none, and silently writes a checkpoint that cannot be read.
        """
        is_plain = glob.escape(str(self._folder)) == str(self._folder)
        registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
        registry.add("record", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        for name in names:
            registry.add(name, ocp.args.StandardSave, ocp.StandardCheckpointHandler(use_ocdbt=is_plain))
        return ocp.CompositeCheckpointHandler(handler_registry=registry)

    def _remove(self, step: int) -> None:
        folder = self._folder / str(step)
        # After the rename, a kill halfway through deleting leaves nothing that looks like a checkpoint.
        (folder if self._workdir.in_bucket else folder.rename(self._folder / f"{step}.deleting")).rmtree()

    def _remove_unfinished(self) -> None:
        for folder in list(self._folder.iterdir()) if self._folder.exists() else []:
            if ".orbax-checkpoint-tmp" in folder.name or folder.name.endswith(".deleting"):
                folder.rmtree(missing_ok=True)

    def _record(self, step: int) -> dict[str, Any]:
        return json.loads((self._folder / str(step) / "record" / "metadata").read_bytes())

    def progress(self, step: int) -> Progress:
        return Progress(**self._record(step)["progress"])

    def _restore(self, step: int, **shapes: PyTree) -> dict[str, PyTree]:
        checksums, wanted, shapes = self._record(step)["checksums"], shapes, _with_arrays(shapes)
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            args = ocp.args.Composite(**{name: ocp.args.StandardRestore(tree) for name, tree in shapes.items()})
            restored = checkpointer.restore(self._folder / str(step), args=args)
        for name in shapes:
            if checksum(restored[name]) != checksums[name]:
                raise ValueError(f"its {name} do not match their checksum")
        return wanted | {name: restored[name] for name in shapes}

    def _first_whole(self, steps: list[int], read: Callable[[int], Loaded]) -> Loaded:
        for step in steps:
            try:
                return read(step)
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                if "out of memory" in str(error).lower():
                    raise
                if step not in self.steps():
                    raise _Replaced from error
                log.warning("The checkpoint of step %d is damaged and was skipped: %s", step, _root_cause(error))
        raise UserError(
            f"No checkpoint in {self._folder} can be read. Restore one from a copy, or delete that folder to train "
            "from the start."
        )

    def resume(self, shapes: Mapping[str, PyTree]) -> tuple[dict[str, PyTree], Progress] | None:
        """The latest checkpoint that is whole. Damaged ones after it are set aside, not deleted."""
        steps = self.steps()
        if not steps:
            return None
        state, progress = self._first_whole(
            steps[::-1], lambda step: (self._restore(step, **shapes), self.progress(step))
        )

        def set_aside() -> None:
            for step in steps:
                if step > progress.step and not self._workdir.in_bucket:
                    (self._folder / f"{step}.damaged").rmtree(missing_ok=True)
                    (self._folder / str(step)).rename(self._folder / f"{step}.damaged")

        hosts.on_leader(set_aside)
        return state, progress

    def parameters(self, shapes: Params, step: int | None = None) -> tuple[Params, int]:
        """Those of `step`, or by default those with the best mean dev score."""
        while True:
            with contextlib.suppress(_Replaced):
                return self._parameters(shapes, step)

    def weights_id(self, step: int | None = None) -> str:
        """Tells the parameters that `parameters` would load from any others, without loading them."""
        step, record = self._first_whole(self._preferred(step), lambda each: (each, self._record(each)))
        return f"{step}:{record['checksums']['parameters']:08x}"

    def _parameters(self, shapes: Params, step: int | None) -> tuple[Params, int]:
        return self._first_whole(
            self._preferred(step), lambda each: (self._restore(each, parameters=shapes)["parameters"], each)
        )

    def _preferred(self, step: int | None) -> list[int]:
        """The steps to try: the one asked for, or else the best and then the latest."""
        steps = self.steps()
        if not steps:
            raise UserError(
                f"{self._workdir.root} has no checkpoint yet. Run hiertx train, or wait for its first save."
            )
        if step is not None and step not in steps:
            raise UserError(f"There is no checkpoint of step {step}. The steps saved are {', '.join(map(str, steps))}.")
        if step is None:
            best = self._first_whole(steps[::-1], self.progress).best_step
            steps.sort(key=lambda each: (each != best, -each))
        return steps if step is None else [step]
