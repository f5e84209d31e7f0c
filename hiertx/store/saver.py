"""Writes checkpoints. Orbax's manager does it in the background, commits each one, and then deletes older ones."""

import contextlib
import dataclasses
import glob
from collections.abc import Iterator, Mapping, Sequence

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from hiertx import hosts
from hiertx.errors import RunError
from hiertx.store.checksums import checksum
from hiertx.store.failures import reason
from hiertx.store.progress import Progress
from hiertx.store.workdir import Workdir

# The item that never changes. It is stored once, beside the steps.
FROZEN = "frozen"


def with_arrays(items: Mapping[str, PyTree]) -> dict[str, PyTree]:
    """Plain SGD has no state, and Orbax refuses to save nothing."""
    return {name: tree for name, tree in items.items() if jax.tree.leaves(tree)}


@dataclasses.dataclass
class _KeepBest(policies.PreservationPolicy):
    """`Progress` decides which is best. Orbax's own ranking needs metrics that older checkpoints lack."""

    step: int | None = None

    def should_preserve(
        self, checkpoints: Sequence[policies.PolicyCheckpointInfo], *, context: policies.PreservationContext
    ) -> list[bool]:
        return [each.step == self.step for each in checkpoints]


class Saver:
    """It keeps the latest `keep` checkpoints and the best. Every process of a run needs one, and must close it."""

    def __init__(self, workdir: Workdir, keep: int) -> None:
        self._folder = workdir.checkpoints_folder
        self._best = _KeepBest()
        self._step = 0
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(keep), self._best]),
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
            # Otherwise a folder that cannot be made leaves threads waiting for it for minutes.
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
        )
        registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
        registry.add(None, ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        registry.add(None, ocp.args.StandardSave, self._array_handler())
        self._manager = ocp.CheckpointManager(self._folder, options=options, handler_registry=registry)

    def _array_handler(self) -> ocp.StandardCheckpointHandler:
        """Orbax finds the parts of its usual format by a pattern that starts with their folder's path.

        Under a name such as `run[1]` it finds none, and silently writes a checkpoint that cannot be read.
        """
        is_plain = glob.escape(str(self._folder)) == str(self._folder)
        return ocp.StandardCheckpointHandler(use_ocdbt=is_plain)

    def save(self, items: Mapping[str, PyTree], progress: Progress) -> None:
        """Returns once the arrays have left the devices, so the next step may donate them."""
        self.wait()
        items, self._step = with_arrays(items), progress.step
        checksums = {name: checksum(tree) for name, tree in items.items()}
        record = ocp.args.JsonSave({"progress": dataclasses.asdict(progress), "checksums": checksums})
        arrays = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        frozen = arrays.pop(FROZEN, None)
        self._best.step = progress.best_step
        with self._explaining_failure():
            if frozen and not self._manager.all_steps():
                with ocp.Checkpointer(self._array_handler()) as checkpointer:
                    checkpointer.save(self._folder / FROZEN, args=frozen, force=True)
            self._manager.save(progress.step, args=ocp.args.Composite(record=record, **arrays), force=True)

    def wait(self) -> None:
        with self._explaining_failure():
            self._manager.wait_until_finished()

    def check(self) -> None:
        """Raises the failure of a save that has ended, without waiting for one that has not."""
        if not self._manager.is_saving_in_progress():
            self.wait()

    def close(self) -> None:
        with contextlib.closing(self._manager):
            self.wait()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            if hosts.is_leader():
                # Orbax would leave it until the next run, and it may hold the disk's last free space.
                with contextlib.suppress(OSError):
                    for unfinished in ocp.step.all_temporary_paths(self._folder):
                        unfinished.get().rmtree()
            raise RunError(
                f"Could not save step {self._step} in {self._folder}: {reason(error)}. Earlier checkpoints are "
                "untouched. If the disk is full, free some space; then run train again to resume."
            ) from error
