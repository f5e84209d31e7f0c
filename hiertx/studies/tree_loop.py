"""`hiertx loop` as a study: train shared, derive trees, branch, and compare with sharing continued for as long."""

from typing import Any

from etils import epath

from hiertx.config import Request, TrainConfig
from hiertx.errors import UserError
from hiertx.store.workdir import Workdir
from hiertx.studies.open_keys import OpenKeys
from hiertx.studies.plan import Plan, make_plan
from hiertx.studies.rows import rows_in
from hiertx.training.resolving import without_model

# The systems: the model at the branching, and the two that go on from it.
SHARED, FULL, BRANCHED = "shared", "full", "derived tree"
_SHARED_FIRST = 0.6


def loop_folders(root: epath.Path) -> dict[str, epath.Path]:
    """The branched model is the workdir itself, so that `translate` and the other commands open it."""
    return {SHARED: root / "shared", FULL: root / "full", BRANCHED: root}


def loop_plan(request: Request, multiway: str | None, beam: int, workdir: epath.PathLike | None = None) -> Plan:
    values = request.file_values | request.overrides
    open_keys = OpenKeys(workdir, rows_in(values))
    of_study = {key: value for key, value in values.items() if key.startswith("study.")}
    # The phases divide the steps of the whole run, so those are chosen first.
    own = open_keys.filled({key: value for key, value in values.items() if key not in of_study})
    train = without_model(own).train
    before, after = ({"untuned": True}, {}) if _is_shared_already(train) else _two_phases(train)
    systems = [
        {"name": SHARED, "model.sharing": "full", **before},
        {"name": FULL, "model.sharing": "full", "start_from": SHARED, **after},
        {"name": BRANCHED, "model.sharing": "tree", "start_from": SHARED, "derive_trees": multiway or True, **after},
    ]
    study = {"study.systems": systems, "study.baselines": [FULL], "study.beam": beam, "train.patience": 0}
    return make_plan(Request(own | of_study | study), open_keys=open_keys)


def _is_shared_already(train: TrainConfig) -> bool:
    """An imported model is the shared model that the first phase would make, unless that phase is asked for."""
    if train.shared_first or not train.init_from:
        return False
    parent = Workdir(train.init_from)
    return parent.is_prepared() and not parent.corpus().pairs


def _two_phases(train: TrainConfig) -> tuple[dict[str, Any], dict[str, Any]]:
    if train.steps < 2:
        raise UserError("The loop has two phases, so train.steps must be 2 or more.")
    first = min(max(1, round((train.shared_first or _SHARED_FIRST) * train.steps)), train.steps - 1)
    # The schedule runs through both phases as it would through one. Validating only at the end of the first makes its
    # last step its best, and so the one that the others start from.
    before = {"train.steps": first, "train.validate_every": first, "train.cooldown": 0.0}
    after = {
        "train.steps": train.steps - first,
        "train.cooldown": min(1.0, train.cooldown * train.steps / (train.steps - first)),
        "train.continue_schedule": True,
    }
    return before, after
