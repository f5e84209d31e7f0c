"""Imported models against Transformers, which made them."""

import jax
import numpy as np
import pytest
import tiny_checkpoints
from conftest import built_once
from tiny_checkpoints import KINDS, TEXT, reference

import hiertx
from hiertx.api.importing import import_model

pytestmark = pytest.mark.slow

SOURCES = ["The boy goes.", "Saat kaç?", "What time is it", "a"]


@pytest.fixture(scope="module")
def imported(shared_folder):
    """Gives a kind's checkpoint folder, and its workdir."""

    def build(kind, path):
        import_model(tiny_checkpoints.write(kind, path / "checkpoint"), path / "workdir")

    def of(kind):
        path = built_once(shared_folder / f"imported_{kind}", lambda path: build(kind, path))
        return path / "checkpoint", path / "workdir"

    return of


@pytest.mark.parametrize("kind", KINDS)
def test_logits_scores_and_greedy_output_are_those_of_transformers(imported, kind):
    checkpoint, workdir = imported(kind)
    model, theirs = hiertx.load(workdir), reference(kind, checkpoint)
    source, target = model.tokenizer.encode_pair(TEXT[0], TEXT[2], src="en", tgt="de")
    assert (source, target) == theirs.ids(TEXT[0], TEXT[2])
    expected = theirs.logits(TEXT[0], TEXT[2])
    logits = jax.jit(model.module.apply)(
        {"params": model.params}, np.array(source), np.array(target), model.route("en", "de")
    ).logits
    np.testing.assert_allclose(logits[:, : model.tokenizer.size], expected, atol=1e-4, rtol=0)
    outputs = model.translate(SOURCES, "en", "de", beam=1)
    assert outputs == [theirs.greedy(line) for line in SOURCES]
    assert len(set(outputs)) > 1
