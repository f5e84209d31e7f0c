"""Copies of a workdir for inference: with averaged checkpoints, or stripped to one set of weights."""

import functools
import logging
import uuid

import jax
import jax.numpy as jnp

from hiertx.errors import UserError
from hiertx.model.blocks import Parameters
from hiertx.training.checkpoints import Checkpoints
from hiertx.training.restore import inference_mesh, restore
from hiertx.training.schedule import Progress
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)


def average(workdir: Workdir, out: Workdir, last: int | None) -> None:
    """The dev and test pairs come along, so that `evaluate` can say whether averaging helped."""
    _check_empty(out)
    saved = Checkpoints(workdir).steps()
    last = last or max(2, min(len(saved), workdir.config().train.keep_checkpoints))
    if last > len(saved):
        raise UserError(
            f"{workdir.root} has {len(saved)} checkpoint(s), too few to average {last}. Train with a higher "
            "train.keep_checkpoints, or a lower train.checkpoint_every."
        )
    steps, mesh = saved[-last:], inference_mesh(workdir)
    loaded = (restore(workdir, mesh, step)[0].parameters for step in steps)
    total = functools.reduce(lambda first, second: jax.tree.map(jnp.add, first, second), loaded)
    _write(workdir, out, jax.tree.map(lambda each: each / last, total), steps[-1], with_pairs=True)
    log.info("Wrote the mean of steps %s to %s", ", ".join(map(str, steps)), out.root)


def strip(workdir: Workdir, out: Workdir, step: int | None) -> None:
    _check_empty(out)
    translator, step = restore(workdir, inference_mesh(workdir), step)
    _write(workdir, out, translator.parameters, step, with_pairs=False)
    log.info("Wrote step %d to %s", step, out.root)


def _check_empty(out: Workdir) -> None:
    if out.root.exists() and (not out.root.is_dir() or any(out.root.iterdir())):
        raise UserError(f"{out.root} exists and is not an empty folder. Choose another --out.")


def _write(workdir: Workdir, out: Workdir, parameters: Parameters, step: int, with_pairs: bool) -> None:
    """`config.json` comes last, so a copy that was cut short never opens."""
    offset = Checkpoints(workdir).progress(step).schedule_offset
    manifest = workdir.read_json(workdir.manifest_file)
    out.write_json(out.manifest_file, manifest | {"id": uuid.uuid4().hex, "inference_only": True})
    Checkpoints(out).save({"parameters": parameters}, Progress(step, offset, best_step=step), keep=1)
    pairs = list((workdir.root / "prepared").glob("*.tsv")) if with_pairs else []
    described = [workdir.routes_file, workdir.corpus_file, workdir.vocabulary_file, workdir.piece_counts_file]
    for path in (*pairs, *described, workdir.config_file):
        out.write(out.root / path.relative_to(workdir.root), path.read_bytes())
