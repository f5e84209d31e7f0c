"""Trains and scores the runs of a plan that have no score file yet."""

import logging
from collections.abc import Mapping

import jax
from etils import epath

from hiertx.config import Request
from hiertx.decoding.translator import SearchOptions
from hiertx.errors import UserError
from hiertx.study.derived import check_derivable, derive_trees
from hiertx.study.plan import LOCAL_KEYS, Plan, Run
from hiertx.study.records import RECORD_VERSION, Record, make_record
from hiertx.study.text import text_digest, write_subset
from hiertx.training.loop import train
from hiertx.training.schedule import Progress
from hiertx.training.setup import directions_of
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)


class Runner:
    """`folders` gives some systems a workdir outside `runs/`."""

    def __init__(self, plan: Plan, root: epath.PathLike, folders: Mapping[str, epath.Path] | None = None) -> None:
        self._plan, self._study, self._folders = plan, Workdir(root), folders or {}
        self._suffix = f".{plan.split}.beam{SearchOptions(plan.beam).beam}.json"

    def _found(self, folder: str, run: Run, suffix: str = "") -> epath.Path:
        parent = self._study.root / folder
        return min(parent.glob(f"*-{run.id}{suffix}"), default=parent / f"{run.name}{suffix}")

    def _workdir(self, run: Run) -> Workdir:
        return Workdir(self._folders.get(run.system) or self._found("runs", run))

    def record(self, run: Run) -> Record | None:
        """Without the corpus at hand, the scores are taken on trust."""
        path = self._found("scores", run, self._suffix)
        if not path.exists():
            return None
        record = self._study.read_json(path)
        if not isinstance(record, dict) or record.get("version") != RECORD_VERSION:
            raise UserError(f"{path} is not a score file that this hiertx reads. Upgrade hiertx, or delete the file.")
        if record["settings"] != run.settings:
            return None
        folder = run.config.data.dir
        if folder and epath.Path(folder).expanduser().exists() and record["text"] != _digests(run):
            raise UserError(f"{path} was scored on other text than that in {folder}. Use a new --workdir.")
        return record

    def finished(self) -> list[tuple[Run, Record]]:
        return [(run, record) for run in self._plan.runs if (record := self.record(run))]

    def run_all(self) -> None:
        pending = list({run.id: run for run in self._plan.runs if not self.record(run)}.values())
        for run in pending:
            _digests(run)  # A missing or misaligned file shows now, and not after hours.
        for number, run in enumerate(pending, start=1):
            log.info("Run %d of %d: %s", number, len(pending), run.name)
            workdir, progress = self._trained(run)
            parent = self.record(run.parent) if run.parent else None
            record = make_record(workdir, progress, self._plan.split, self._plan.beam, parent)
            self._study.write_json(
                self._found("scores", run, self._suffix), {"settings": run.settings, "text": _digests(run)} | record
            )
            log.info("BLEU: %s", ", ".join(f"{name} {each['bleu']:.2f}" for name, each in record["directions"].items()))
            jax.clear_caches()

    def _trained(self, run: Run) -> tuple[Workdir, Progress]:
        workdir, values = self._workdir(run), run.config.flat()
        marker, is_new = workdir.root / "study_run.json", not workdir.is_prepared()
        if not is_new and (not marker.exists() or workdir.read_json(marker) != run.settings):
            raise UserError(f"{workdir.root} holds a run with other settings. Use a new --workdir.")
        workdir.write_json(marker, run.settings)
        if run.rows:
            values |= write_subset(run, workdir.root / "corpus")
        if run.parent and is_new:
            parent, _ = self._trained(run.parent)
            values["train.init_from"] = str(parent.root)
            values |= derive_trees(parent, _multiway(run)) if run.derive_trees else {}
        request = Request(values) if is_new else Request({}, {key: values[key] for key in LOCAL_KEYS})
        return workdir, train(workdir, request, once_prepared=lambda: self._check_prepared(run, workdir))

    def _check_prepared(self, run: Run, workdir: Workdir) -> None:
        for direction in directions_of(workdir):
            if not workdir.pairs(self._plan.split, direction):
                raise UserError(f"{direction} has no {self._plan.split} split. Add one, or set study.split=dev.")
        for child in self._plan.runs:
            if child.derive_trees and child.parent and child.parent.id == run.id:
                check_derivable(workdir, _multiway(child))


def _multiway(run: Run) -> str | None:
    return run.derive_trees if isinstance(run.derive_trees, str) else None


def _digests(run: Run) -> dict[str, str]:
    return {str(each): text_digest(run.config.data, each) for each in run.directions}
