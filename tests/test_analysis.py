import csv
import itertools
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import program, refusal, succeeds

import hiertx
from hiertx.analysis.factors import effect
from hiertx.languages import newick
from hiertx.studies import robustness

HOSTILE = "=<img src=x onerror=window.hacked=1><b>$x^$"
PLANTED = {
    "tr": "ab",
    "az": "ab",
    "kk": "ac",
    "tt": "ac",
    "pl": "de",
    "cs": "de",
    "ru": "df",
    "UK": "df",
    HOSTILE: "gh",
}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """`layer10` follows family and branch; `layer2` follows script."""
    folder, rng = tmp_path_factory.mktemp("activations"), np.random.default_rng(0)
    signals = {name: rng.standard_normal((300, 12)) for name in "abcdefghLC"}
    for code, path in PLANTED.items():
        for layer, parts in (("layer10", path), ("layer2", "C" if code in ("kk", "tt", "ru", "UK") else "L")):
            (folder / layer).mkdir(exist_ok=True)
            values = sum(signals[part] for part in parts) + 0.7 * rng.standard_normal((300, 12))
            np.save(folder / layer / f"{code}.npy", values.astype(np.float32))
    return folder


@pytest.fixture(scope="module")
def results(planted, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    assert (
        succeeds("analyze", f"--activations={planted}", f"--out={out}", "--subsamples=5").stdout
        == f"{out}/report.html\n"
    )
    return out


def test_the_planted_tree_comes_from_the_last_layer_in_natural_order(results):
    tree = newick.parse((results / "tree.nwk").read_text())
    planted = ["tr az", "kk tt", "pl cs", "ru UK", "tr az kk tt", "pl cs ru UK"]
    assert sorted(tree.leaves) == sorted(PLANTED) and {frozenset(each.split()) for each in planted} <= tree.clades()
    clades = {row["clade"]: row for row in table(results / "clades.csv")}
    assert clades["az tr"]["support"] == "1" and clades["az tr"]["in_linguistic_tree"] == "True"


def test_the_tests_find_the_planted_factors_and_no_others(results):
    rows = {(row["layer"], row["factor"]): row for row in table(results / "factors.csv")}
    assert float(rows["layer10", "family"]["correlation"]) > 0.7 and float(rows["layer10", "family"]["p"]) < 0.05
    assert float(rows["layer2", "script"]["explained"]) > 0.9 and float(rows["layer2", "family"]["p"]) > 0.2


def test_the_permutation_p_value_matches_exact_enumeration():
    similarity = np.random.default_rng(0).random((6, 6))
    similarity += similarity.T
    groups, pairs = list("aaabbc"), np.triu_indices(6, 1)

    def correlation(labels):
        return np.corrcoef(similarity[pairs], np.equal.outer(*[list(map(ord, labels))] * 2)[pairs])[0, 1]

    exact = np.mean([correlation(each) >= correlation(groups) - 1e-12 for each in itertools.permutations(groups)])
    assert effect(similarity, groups) == (pytest.approx(correlation(groups)), pytest.approx(exact, abs=0.05))
    assert effect(similarity, groups, control=groups) is None


def test_every_score_has_its_rank_and_baseline_and_labels_stay_text(planted, results):
    rows = table(results / "pairs.csv")
    assert len(rows) == 2 * 36 and all(
        0.1 < float(row["shuffled_baseline"]) < 0.25 and row["kept_rank"] == "12" for row in rows
    )
    (row,) = (row for row in rows if (row["layer"], row["language"], row["other"]) == ("layer2", "az", "tr"))
    expected = hiertx.svcca(*(np.load(planted / "layer2" / f"{code}.npy") for code in ("az", "tr")))
    assert float(row["svcca"]) == pytest.approx(float(expected), abs=1e-5)
    assert f"'{HOSTILE}" in {row["language"] for row in rows}
    with np.load(results / "scores.npz") as arrays:
        assert arrays["activations/svcca"].shape == (2, 9, 9) and list(arrays["activations/layers"]) == [
            "layer2",
            "layer10",
        ]
    assert (results / "figures" / "map_activations_script.pdf").read_bytes().startswith(b"%PDF")


def test_the_report_in_a_browser(results):
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=flags).new_page()
        requests, problems = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.goto((results / "report.html").as_uri())
        page.wait_for_selector("#heatmap .hm image")

        def places():
            return page.eval_on_selector_all(
                "#map .scatterlayer .point", "all => all.map(p => p.getAttribute('transform'))"
            )

        def legend():
            return page.locator("#map .legendtext").all_text_contents()

        top = places()
        assert len(top) == 9 and legend() == ["Slavic", "Turkic", "unknown"]
        page.press("#layer", "ArrowLeft")
        assert page.text_content("#layer-name") == "layer2" and places() != top
        page.select_option("#colour", label="script")
        assert legend() == ["Cyrl", "Latn", "unknown"]
        assert HOSTILE in page.locator("#map .textpoint").all_text_contents()
        assert HOSTILE in page.locator(".neighbours th").all_text_contents()
        page.select_option("#subset", label="Turkic")
        assert len(places()) == 4
        assert page.evaluate("window.hacked") is None and not problems
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [page.url]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((299, 12)), "has 299"),
        (np.zeros(300), "[sentences, width]"),
        (np.full((300, 12), np.nan), "NaN"),
        (np.array([{}]), "not a plain array"),
        (None, "is missing"),
    ],
)
def test_bad_activations_are_named(planted, tmp_path, array, message):
    path = shutil.copytree(planted, tmp_path / "copy") / "layer2" / "tr.npy"
    path.unlink()
    if array is not None:
        np.save(path, array)
    refused = refusal("analyze", f"--activations={tmp_path / 'copy'}", f"--out={tmp_path / 'out'}")
    assert message in refused and "tr.npy" in refused


def test_two_languages_and_few_sentences_give_a_tree_and_a_warning(planted, tmp_path):
    flags = ["--languages=tur,az", "--sentences=30", "--layer=layer2"]
    assert "too few" in succeeds("analyze", f"--activations={planted}", f"--out={tmp_path}", *flags).stderr
    assert "too few" in (tmp_path / "report.html").read_text()
    assert sorted(newick.parse((tmp_path / "tree.nwk").read_text()).leaves) == ["az", "tr"]


def test_a_shared_model_gets_every_view_and_both_trees(shared_run, tmp_path):
    result = succeeds("analyze", f"--workdir={shared_run}", f"--out={tmp_path}", "--untrained", "--subsamples=0")
    assert "partly recover" not in result.stderr
    layers = {(row["model"], row["view"], row["layer"]): row for row in table(tmp_path / "layers.csv")}
    assert {view for _, view, _ in layers} == {"X-en", "en-X", "en-X, token-level", "X-en and en-X"}
    # Before any layer, En-X directions differ only in their tags, which are left out.
    for view in ("en-X", "en-X, token-level"):
        assert float(layers["trained", view, "encoder_embeddings"]["mean_svcca"]) == pytest.approx(1, abs=1e-4)
    assert (
        layers["trained", "X-en", "encoder_1"]["mean_svcca"] != layers["untrained", "X-en", "encoder_1"]["mean_svcca"]
    )
    for name in ("tree.nwk", "target_tree.nwk"):
        assert sorted(newick.parse((tmp_path / name).read_text()).leaves) == ["az", "pl", "ru", "tr"]


def test_a_tree_model_gets_a_warning_and_any_pivot_serves(tree_run, corpus, tmp_path):
    succeeds(
        "analyze",
        f"--workdir={tree_run}",
        f"--out={tmp_path}",
        f"--multiway={corpus}/test",
        "--subsamples=0",
        "--rank=4",
    )
    assert "partly recover the tree it was given" in (tmp_path / "report.html").read_text()
    assert {(row["view"], row["samples"], row["kept_rank"]) for row in table(tmp_path / "pairs.csv")} == {
        ("X-de", "30", "4")
    }


def test_the_fine_tuning_study_resumes(shared_run, tmp_path, monkeypatch):
    command = ["robustness", f"--workdir={shared_run}", f"--out={tmp_path}", "--directions=tr-en,ru-en"]
    command += ["--steps=8", "--points=2", "--bleu_sentences=4"]
    tuned = []

    def train_until_the_second(workdir, *arguments, train=robustness.train):
        tuned.append(workdir.root.name)
        if len(tuned) == 2:
            raise robustness.UserError("interrupted")
        return train(workdir, *arguments)

    monkeypatch.setattr(robustness, "train", train_until_the_second)
    refusal(*command)
    summary = json.loads(succeeds(*command).stdout)
    assert tuned == ["tr-en", "ru-en", "ru-en"]
    assert summary["layer"] == "encoder_1"
    for drift in map(summary["svcca_by_layer_and_step"].get, ("encoder_1", "decoder_1")):
        assert 1 > drift["4"] > drift["8"] > summary["shuffled_baseline"]
    relations = {(row["tuned_on"], row["direction"]): row["relation"] for row in table(tmp_path / "drift.csv")}
    assert [relations["tr-en", "az-en"], relations["ru-en", "pl-en"], relations["ru-en", "tr-en"]] == list(
        robustness.RELATIONS[1:]
    )
    assert (tmp_path / "figures" / "heatmaps.png").exists()
    assert "another steps" in refusal(*command, "--steps=9")
