import argparse
import logging

from hiertx.cli import runtime
from hiertx.inference.loading import inference_mesh, restore
from hiertx.inference.model import known_direction
from hiertx.interop.ctranslate2 import check_can_export, export
from hiertx.store.folders import NewFolder
from hiertx.store.workdir import Workdir
from hiertx.training.setup import corpus_sizes

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    check_can_export()
    out = NewFolder(arguments.out)
    runtime.configure()
    workdir = Workdir.open(arguments.workdir)
    direction = known_direction(workdir.routes(), corpus_sizes(workdir), arguments.src, arguments.tgt)
    translator, step = restore(workdir, inference_mesh(workdir), arguments.step)
    with out.writing(last="model.bin") as folder:
        export(translator, direction, folder, arguments.dtype)
    tag = translator.vocabulary.pieces()[translator.vocabulary.tag(direction.target)]
    log.info("Wrote %s of step %d to %s. Its input is %s and then the pieces.", direction, step, out.path, tag)
