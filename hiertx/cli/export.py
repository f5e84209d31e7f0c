import argparse
import logging
from pathlib import Path

from hiertx.cli import runtime
from hiertx.errors import UserError
from hiertx.export import check_can_export, export
from hiertx.trained import known_direction
from hiertx.training.restore import inference_mesh, restore
from hiertx.training.setup import corpus_sizes
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    out = Path(arguments.out).expanduser().resolve()
    check_can_export()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Choose another --out.")
    runtime.configure()
    workdir = Workdir.open(arguments.workdir)
    direction = known_direction(workdir.routes(), corpus_sizes(workdir), arguments.src, arguments.tgt)
    translator, step = restore(workdir, inference_mesh(workdir), arguments.step)
    out.mkdir(parents=True, exist_ok=True)
    export(translator, direction, out, arguments.dtype)
    tag = translator.vocabulary.pieces()[translator.vocabulary.tag(direction.target)]
    log.info("Wrote %s of step %d to %s. Its input is %s and then the pieces.", direction, step, out, tag)
