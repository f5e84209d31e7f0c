"""Opening a trained model, and copying it."""

import logging

from etils import epath

from hiertx.errors import UserError
from hiertx.inference import copies
from hiertx.inference.loading import load_model
from hiertx.inference.model import Model
from hiertx.interop import ctranslate2
from hiertx.store.folders import NewFolder
from hiertx.store.workdir import Workdir

log = logging.getLogger(__name__)


def load(workdir: epath.PathLike, *, step: int | None = None) -> Model:
    """Loads the checkpoint with the best mean dev BLEU, or that of `step`."""
    return load_model(Workdir.open(workdir), step)


def average(workdir: epath.PathLike, out: epath.PathLike, last: int | None = None) -> None:
    """Writes a workdir whose model is the mean of the `last` checkpoints, with the dev and test sets."""
    copies.average(Workdir.open(workdir), NewFolder(out), last)


def strip(workdir: epath.PathLike, out: epath.PathLike, step: int | None = None) -> None:
    """Writes a workdir with only what translating needs: one set of weights, and no text."""
    copies.strip(Workdir.open(workdir), NewFolder(out), step)


def export(model: Model, out: epath.PathLike, *, src: str, tgt: str, dtype: str = "float32") -> None:
    """Writes one direction as a CTranslate2 model, with weights in `float32` or `int8`."""
    if dtype not in ("float32", "int8"):
        raise UserError(f"dtype must be float32 or int8, not {dtype!r}.")
    ctranslate2.check_can_export()
    direction, folder = model.direction(src, tgt), NewFolder(out)
    with folder.writing(last="model.bin") as staged:
        ctranslate2.export(model.pathway(direction), staged, dtype)
    tag = model.tokenizer.pieces()[model.tokenizer.tag(direction.target)]
    log.info("Wrote %s of step %s to %s. Its input is %s and then the pieces.", direction, model.step, folder.path, tag)
