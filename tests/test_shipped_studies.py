"""The studies in configs/ are the experiments that the docs say they are."""

import pytest
from support import ROOT

from hiertx.cli.config_files import read_request
from hiertx.data.recipes import build_streams
from hiertx.languages.routing import build_routes
from hiertx.study.plan import make_plan
from hiertx.study.runner import Runner


def runs_of(name):
    return make_plan(read_request(name, [])).runs


def routes_of(run):
    return build_routes(run.config.model, *zip(*run.directions, strict=True))


def test_a_study_expands_into_distinct_runs():
    sizes = {"recipes": 34, "recipes:confirm": 15, "recipes:reverse": 8}
    sizes |= {"add_language": 3, "paper_grid": 34, "trees": 11}
    assert {name: len({run.id for run in runs_of(name)}) for name in sizes} == sizes


def test_the_grid_has_sixteen_paths_and_full_sharing_has_a_layer_for_each_block():
    runs = {(run.model, run.system): run for run in runs_of("paper_grid")}
    trees = [run for run in runs.values() if run.system == "tree"]
    assert sum(len(run.directions) for run in trees) == 16
    for tree in trees:
        routes, full = routes_of(tree), runs[tree.model, "full"].config.model
        assert full.encoder_layers == sum(routes.encoder.block_counts)
        assert full.decoder_layers == sum(routes.decoder.block_counts)


@pytest.mark.parametrize(("name", "epochs"), [("paper_grid", 50), ("paper_grid:25", 25)])
def test_an_epoch_of_the_grid_is_one_pass_over_the_largest_direction(name, epochs):
    for run in (run for run in runs_of(name) if run.system != "bilingual"):
        sizes, train = {each: stop - start for each, (start, stop) in run.rows.items()}, run.config.train
        streams = build_streams(run.config, sizes, sizes, routes_of(run))
        largest = max(streams, key=lambda stream: sizes[stream.route])
        seen = largest.share * train.sentences_per_direction * len(sizes) * train.steps
        assert seen / 9438 == pytest.approx(epochs, abs=0.03) and sizes[largest.data] == 9438


def test_the_trees_differ_in_who_shares_and_not_in_size():
    runs = [run for run in runs_of("trees") if "tree" in run.system and not run.derive_trees]
    sides = [routes_of(run).encoder for run in runs]
    groups = [frozenset(" ".join(sorted(side.members(1, block))) for block in range(4)) for side in sides]
    assert groups[0] == {"es fr it pt", "id jv ms tl", "az tr", "fi hu"}
    assert len(set(groups)) == 4
    assert all(sorted(len(each.split()) for each in group) == [2, 2, 4, 4] for group in groups)


def test_the_recipes_page_gives_every_saved_score_and_no_other():
    folder = ROOT / "docs" / "results" / "recipes"
    finished = Runner(make_plan(read_request("recipes", [])), folder).finished()
    assert len(finished) == len(list(folder.glob("scores/*.json")))
    saved = {}
    for run, record in finished:
        saved.setdefault(run.system, []).extend(f"{each['bleu']:.1f}" for each in record["directions"].values())
    page = (ROOT / "docs" / "recipes.md").read_text().partition("## Which recipe is best")[2]
    shown = {}
    for line in page.splitlines():
        if len(cells := [cell.strip(" *") for cell in line.split("|")]) == 8:
            for family, cell in zip(("tree", "full", "bilingual"), cells[4:7], strict=True):
                if cell[:1].isdigit():
                    shown[f"{family}: {cells[1]}"] = cell.split(" / ")
    assert shown == saved
