"""Adding languages to a model whose old part is frozen."""

import jax
import numpy as np
import pytest
import sacrebleu
from conftest import built_once
from support import assert_identical, latest, lines_of, refusal, succeeds, train, train_flags

import hiertx
from hiertx.config import ModelConfig
from hiertx.interop.cleaning_rules import model_that_cleans
from hiertx.languages.codes import Direction
from hiertx.languages.relatives import grafted
from hiertx.languages.routing import build_routes
from hiertx.store.workdir import Workdir

SHAPE = {"model.width": 32, "model.encoder_layers": 2, "model.decoder_layers": 2, "train.freeze": True}


@pytest.fixture(scope="module")
def added(shared_folder, corpus, tree_run):
    """Cyrillic is new on each side: Russian as a source, and Kazakh as a target."""
    settings = SHAPE | {"train.init_from": str(tree_run), "data.directions": "ru-en,tr-kk", "train.steps": 75}
    settings |= {"model.dropout": 0.0, "train.learning_rate": 0.02}
    return built_once(shared_folder / "added", lambda path: train(path, corpus, settings))


def test_a_new_language_shares_its_relatives_blocks_wherever_the_tree_joins_them():
    def table(old, new, sharing="tree"):
        parent = build_routes(ModelConfig(sharing=sharing), old, ["de"]).encoder
        return grafted(build_routes(ModelConfig(), old + new, ["de"]).encoder, parent).table

    assert table(["pl", "tr"], ["az"]) == [[0, 1, 2], [0, 0, 0], [0, 0, 0]]
    assert table(["pl", "tr", "az"], ["cs"]) == [[0, 1, 2, 3], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert table(["tr", "az"], ["pl", "cs"], "full") == [[0, 0, 1, 2], [0, 0, 1, 1], [0, 0, 0, 0]]


def test_old_directions_translate_exactly_as_before(tmp_path, added, tree_run, corpus):
    lines = [*lines_of(corpus / "test.tr")[:6], "5 часов", "Almanya ve Россия; " * 20]
    expected = hiertx.load(tree_run).n_best(lines, "tr", "de", 4)
    assert hiertx.load(added).n_best(lines, "tr", "de", 4) == expected

    train(tmp_path, corpus, SHAPE | {"train.init_from": str(added), "data.directions": "sv-en", "train.steps": 0})
    again, russian = hiertx.load(tmp_path), ["5 часов; Österrike"]
    assert again.n_best(lines, "tr", "de", 4) == expected
    assert again.n_best(russian, "ru", "en", 1, beam=1) == hiertx.load(added).n_best(russian, "ru", "en", 1, beam=1)
    succeeds("export", f"--workdir={tmp_path}", "--src=tr", "--tgt=de", f"--out={tmp_path / 'out'}")
    assert (tmp_path / "out" / "sentencepiece.model").read_bytes() == model_that_cleans(
        Workdir(tree_run).tokenizer().model
    )


def test_only_new_blocks_and_rows_train(added, tree_run):
    old, new = latest(tree_run)[0].parameters, latest(added)[0].parameters
    assert_identical(jax.tree.map(lambda before, after: after[tuple(map(slice, before.shape))], old, new), old)
    for layer in ("encoder_1", "decoder_2"):
        kernels = new[layer]["feed_forward"]["expand"]["kernel"]
        assert len(kernels) == len(old[layer]["feed_forward"]["expand"]["kernel"]) + 1
        assert (kernels[-1] != kernels[:-1]).any((1, 2)).all()


def test_the_vocabulary_grows_for_the_new_script_and_both_sides_learn_it(added, tree_run, corpus):
    model, vocabulary, before = hiertx.load(added), Workdir(added).tokenizer(), Workdir(tree_run).tokenizer()
    for direction in (Direction("ru", "en"), Direction("tr", "kk")):
        sources, references = (lines_of(corpus / f"test.{code}") for code in direction)
        cyrillic = sources if direction.source == "ru" else references
        grown, in_bytes = (np.concatenate(each.encode(cyrillic)) for each in (vocabulary.of(direction), before))
        assert 2 * len(grown) < len(in_bytes) and list(map(vocabulary.decode, vocabulary.encode(cyrillic))) == [
            " ".join(line.split()) for line in cyrillic
        ]
        outputs = model.translate(sources, *direction, beam=1)
        matched, shifted = (sacrebleu.corpus_chrf(outputs, [each]).score for each in (references, references[::-1]))
        assert matched > shifted + 5


def test_freezing_with_nothing_to_train_is_refused(tmp_path, corpus, tree_run):
    assert "Set that too" in refusal("train", *train_flags(tmp_path, corpus, SHAPE))
    assert "tr-en has nothing to train" in refusal(
        "train", *train_flags(tmp_path, corpus, SHAPE | {"train.init_from": tree_run})
    )
