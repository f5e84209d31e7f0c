"""What `analyze` says about made-up scores. No time goes into SVCCA."""

import dataclasses

import numpy as np
import pytest

from hiertx.analysis.clustering import derive_tree
from hiertx.analysis.findings import Findings, Measured, Subject
from hiertx.analysis.layer_scores import LayerScores, Measure
from hiertx.analysis.views import View
from hiertx.api.analysis import Analysis

# Turkic and Slavic, each in two scripts.
LANGUAGES = ["tr", "az", "kk", "tt", "pl", "cs", "ru", "uk"]
FAMILY, SCRIPT = [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 0, 0, 1, 1]


def grouped_by(groups, closest=0.9):
    """The first two languages are the closest."""
    noise = np.random.default_rng(0).uniform(0, 0.02, (len(groups), len(groups)))
    excess = 0.3 + 0.3 * np.equal.outer(groups, groups) + noise + noise.T
    excess[0, 1] = excess[1, 0] = closest
    return excess


def measured(excess, languages=LANGUAGES, sentences=500, support=1.0, subsamples=20, key="into_pivot"):
    scores = LayerScores(0.2 + 0.8 * excess, np.full(excess.shape, 0.2), np.full(len(excess), 10), sentences)
    view = View(key, "X-en", languages, languages, {"top": None}, "top", trees=("tree",))
    derived = derive_tree(view, scores, Measure(), subsamples=0)
    if subsamples:
        shares = dict.fromkeys(derived.tree.clades(), support)
        derived = dataclasses.replace(derived, support=shares, subsamples=subsamples)
    return Measured(view, {"top": scores}, derived)


def says(trained, untrained=None, subject=Subject.SHARED_MODEL):
    findings = Findings("made up", subject, Measure(), [trained], [untrained] if untrained else [])
    return dict(line.split(": ", 1) for line in Analysis(findings).summary.splitlines())


def test_families_are_found_but_not_credited_to_training_without_the_untrained_model():
    said = says(measured(grouped_by(FAMILY)))
    assert (
        "500 sentences in 8 source languages" in said["Found"] and "tr and az are the most alike (0.90" in said["Found"]
    )
    assert "Languages of one family are more alike" in said["Found"] and "Sharing a script" not in said["Found"]
    assert "20 trials on half the sentences: 6 of 6" in said["How sure"] and "one model" in said["How sure"]
    assert "no untrained model was measured" in said["How sure"] and "--untrained" in said["Next"]


def test_what_the_untrained_model_already_has_is_not_credited_to_training():
    trained = measured(grouped_by(FAMILY))
    certainty = says(trained, untrained=trained)["How sure"]
    assert "already has 6 of the tree's 6 groups" in certainty and "not from training" in certainty
    said = says(trained, untrained=measured(grouped_by([0, 1, 2, 3] * 2, closest=0.3)))
    assert "already has 0 of" in said["How sure"] and "not from training" not in said["How sure"]
    assert "model.source_tree" in said["Next"]


def test_a_grouping_by_script_is_not_called_one_by_family():
    found = says(measured(grouped_by(SCRIPT)))["Found"]
    assert "do not show that languages of one family" in found and "Sharing a script explains" in found


def test_families_that_each_have_their_own_script_cannot_be_told_from_it():
    languages = ["es", "fr", "it", "pt", "ru", "uk", "bg", "mk"]
    assert "cannot be told apart from their script" in says(measured(grouped_by(FAMILY), languages))["Found"]


@pytest.mark.parametrize(
    ("languages", "caveat"),
    [(["tr", "az", "pl", "cs"], "so few languages"), (["x1", "x2", "x3", "x4"], "cannot be tested")],
)
def test_few_or_unknown_languages_prove_nothing_about_families(languages, caveat):
    found = says(measured(grouped_by([0, 0, 1, 1]), languages))["Found"]
    assert caveat in found and "Languages of one family are" not in found


def test_a_tie_for_the_closest_pair_is_named():
    excess = grouped_by(FAMILY)
    excess[4, 5] = excess[5, 4] = 0.897
    assert "tr and az tie with 1 other pair" in says(measured(excess))["Found"]


@pytest.mark.parametrize(
    ("excess", "finding", "advice"),
    [
        (grouped_by(FAMILY) / 20, "No pair is far above chance", "same order"),
        (np.ones((8, 8)), "All pairs are equally alike (1.00)", "--layer"),
        (np.full((2, 2), 0.5), "tr and az score 0.50", "three languages"),
    ],
)
def test_scores_without_structure_give_no_groups(excess, finding, advice):
    said = says(measured(excess, LANGUAGES[: len(excess)]))
    assert finding in said["Found"] and advice in said["Next"]
    assert "most alike" not in said["Found"] and "came back" not in said["How sure"]


def test_too_few_sentences_come_before_all_else():
    said = says(measured(grouped_by(FAMILY), sentences=30), subject=Subject.TREE_MODEL)
    assert said["How sure"].startswith("30 sentences are too few") and said["Next"].startswith("Analyse 50 sentences")


def test_a_tree_model_is_no_evidence_for_its_tree():
    said = says(measured(grouped_by(FAMILY)), subject=Subject.TREE_MODEL)
    assert "repeat the ones it was given" in said["How sure"] and "model.sharing=full" in said["Next"]


@pytest.mark.parametrize(
    ("options", "certainty", "advice"),
    [
        ({"support": 0.5}, "0 of 6", "unstable"),
        ({"subsamples": 0}, "was not measured", "--subsamples"),
        ({"key": "from_pivot"}, "6 of 6", "model.target_tree"),
    ],
)
def test_only_a_stable_tree_is_worth_training_with(options, certainty, advice):
    said = says(measured(grouped_by(FAMILY), **options), subject=Subject.ACTIVATIONS)
    assert certainty in said["How sure"] and advice in said["Next"]
