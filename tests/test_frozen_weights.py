"""A run with `train.freeze_shared` stores its parent's weights once, and needs the parent no more."""

import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from support import SHORT, assert_identical, latest, saved_steps, train

import hiertx
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.workdir import Workdir

TUNING = SHORT | {"train.steps": 10, "train.freeze_shared": True, "model.branch_rank": 2}


def names(folder):
    stored = ocp.StandardCheckpointHandler().metadata(epath.Path(folder)).tree
    return {path[-1].key for path, _ in jax.tree.leaves_with_path(stored)}


@pytest.mark.slow
def test_frozen_weights_are_stored_once_and_serve_resuming_and_every_copy(tmp_path, corpus):
    parent, run = tmp_path / "parent", tmp_path / "run"
    train(parent, corpus, {"train.steps": 0, "model.sharing": "full"})
    # Cyrillic adds pieces, so the table has a frozen part and a trained one.
    train(run, corpus, TUNING | {"train.init_from": str(parent), "data.directions": "tr-en,ru-en"})
    inherited = jax.device_get(hiertx.load(parent).params)
    old_pieces = Workdir(parent).tokenizer().size
    shutil.rmtree(parent)

    unbroken, _ = latest(run)
    table, old_table = (each["embedding"]["table"][0] for each in (unbroken.parameters, inherited))
    assert len(table) > len(old_table) and (table[:old_pieces] == old_table[:old_pieces]).all()
    tuned, before = (each["decoder_1"]["feed_forward"]["expand"] for each in (unbroken.parameters, inherited))
    assert (tuned["kernel"] == before["kernel"]).all() and tuned["up"].any()
    in_each_step, once = (names(run / "checkpoints" / folder) for folder in ("10/parameters", "frozen"))
    assert in_each_step == {"down", "up", "table"} and {"kernel", "table"} <= once and not {"down", "up"} & once

    shutil.rmtree(run / "checkpoints" / "10")
    hiertx.train(None, run)
    assert_identical(latest(run)[0], unbroken)

    hiertx.strip(run, tmp_path / "stripped", step=10)
    assert_identical(hiertx.load(tmp_path / "stripped").params, unbroken.parameters)
    assert Checkpoints(Workdir(tmp_path / "stripped")).weights_id() == Checkpoints(Workdir(run)).weights_id(10)
    hiertx.average(run, tmp_path / "mean", last=2)
    first, second = (hiertx.load(run, step=step).params for step in saved_steps(run)[-2:])
    mean = jax.tree.map(lambda a, b: (np.asarray(a) + b) / 2, first, second)
    assert_identical(hiertx.load(tmp_path / "mean").params, mean)
