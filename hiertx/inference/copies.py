"""Copies of a workdir for inference: with averaged checkpoints, or stripped to one set of weights."""

import dataclasses
import functools
import logging
import uuid

import jax
import jax.numpy as jnp

from hiertx.errors import UserError
from hiertx.inference.loading import load_model
from hiertx.model.sharing import Params
from hiertx.store.ancestry import read_ancestry, write_ancestry
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.folders import NewFolder
from hiertx.store.progress import Progress
from hiertx.store.workdir import FORMAT_VERSION, Workdir

log = logging.getLogger(__name__)


def average(workdir: Workdir, out: NewFolder, last: int | None) -> None:
    """The dev and test pairs come along, so that `evaluate` can say whether averaging helped."""
    saved = Checkpoints(workdir).steps()
    last = last or max(2, min(len(saved), workdir.config().train.keep_checkpoints))
    if last > len(saved):
        raise UserError(
            f"{workdir.root} has {len(saved)} checkpoint(s), too few to average {last}. Train with a higher "
            "train.keep_checkpoints, or a lower train.checkpoint_every."
        )
    steps = saved[-last:]
    loaded = (load_model(workdir, step).params for step in steps)
    total = functools.reduce(lambda first, second: jax.tree.map(jnp.add, first, second), loaded)
    _write(workdir, out, jax.tree.map(lambda each: each / last, total), steps[-1], with_pairs=True)
    log.info("Wrote the mean of steps %s to %s", ", ".join(map(str, steps)), out.path)


def strip(workdir: Workdir, out: NewFolder, step: int | None) -> None:
    model = load_model(workdir, step)
    assert model.step is not None
    _write(workdir, out, model.params, model.step, with_pairs=False)
    log.info("Wrote step %d to %s", model.step, out.path)


def _write(workdir: Workdir, out: NewFolder, params: Params, step: int, with_pairs: bool) -> None:
    offset = Checkpoints(workdir).progress(step).schedule_offset
    manifest = dataclasses.replace(
        workdir.manifest(), format_version=FORMAT_VERSION, id=uuid.uuid4().hex, inference_only=True
    )
    ancestry = read_ancestry(workdir)
    files = [workdir.routes_file, workdir.corpus_file, workdir.vocabulary_file, workdir.piece_counts_file]
    if with_pairs and workdir.prepared_folder.exists():
        files += [path for path in workdir.prepared_folder.iterdir() if path.suffix in (".tsv", ".json")]
    with out.writing(last=workdir.config_file.name) as folder:
        copy = Workdir(folder)
        copy.write_manifest(manifest)
        Checkpoints(copy).save({"parameters": params}, Progress(step, offset, best_step=step), keep=1)
        write_ancestry(copy, ancestry)
        for path in (*files, workdir.config_file):
            copy.write(copy.root / path.relative_to(workdir.root), path.read_bytes())
