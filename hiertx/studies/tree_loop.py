"""`hiertx loop` as a study: train shared, derive trees, branch, and compare with sharing continued for as long."""

from etils import epath

from hiertx.config import Request
from hiertx.errors import UserError
from hiertx.studies.plan import Plan, make_plan
from hiertx.studies.runner import Runner

_SHARED_FIRST = 0.6


def loop_study(
    request: Request, root: epath.Path, multiway: str | None, beam: int, keep_stale: bool
) -> tuple[Plan, Runner]:
    """The branched model is the workdir itself, so that `translate` and the other commands open it."""
    config = request.config()
    train = config.train
    if train.steps < 2:
        raise UserError("The loop has two phases, so train.steps must be 2 or more.")
    first = min(max(1, round((train.shared_first or _SHARED_FIRST) * train.steps)), train.steps - 1)
    # The schedule runs through both phases as it would through one. Validating only at the end of the first makes its
    # last step its best, and so the one that the others start from.
    before = {"train.steps": first, "train.validate_every": first, "train.cooldown": 0.0}
    after = {
        "start_from": "shared",
        "train.steps": train.steps - first,
        "train.cooldown": min(1.0, train.cooldown * train.steps / (train.steps - first)),
        "train.continue_schedule": True,
    }
    systems = [
        {"name": "shared", "model.sharing": "full", **before},
        {"name": "full", "model.sharing": "full", **after},
        {"name": "derived tree", "model.sharing": "tree", "derive_trees": multiway or True, **after},
    ]
    study = {"study.systems": systems, "study.baselines": ["full"], "study.beam": beam, "train.patience": 0}
    plan = make_plan(Request(config.flat() | study))
    folders = {"shared": root / "shared", "full": root / "full", "derived tree": root}
    return plan, Runner(plan, root, folders, keep_stale)
