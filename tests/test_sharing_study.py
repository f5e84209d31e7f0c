"""The page of experiments/sharing gives what its score files hold, and its controls are what it says."""

import re
import runpy

import pandas as pd
import pytest
from shipped_studies import RESULTS, gains_of, runs_of, saved, scored, scores_of, table_rows

FOLDER = RESULTS / "sharing"


def test_the_page_gives_every_finalists_gains_on_test():
    shown = {row[0]: row[-4:] for row in table_rows("On test", "sharing")[1:]}
    assert shown == gains_of([(run, record) for run, record in saved("sharing:final") if run.system != "shared"])


def test_the_page_gives_the_main_gains_seed_by_seed():
    bleu = scores_of(saved("sharing:final")).pivot_table("bleu", ["training_pairs", "direction", "seed"], "system")
    small = bleu.query("training_pairs <= 1000")
    over_strangers = small.tapered - small.strangers
    gains = [bleu.tapered - bleu.full, bleu.plan - bleu.tapered, over_strangers]
    shown = [row[1:] for row in table_rows("Seed by seed", "sharing")[1:]]
    assert shown == [[f"{mean:+.2f}" for mean in gain.groupby("seed").mean()] for gain in gains]
    assert f"{(over_strangers > 0).sum()} of the {len(over_strangers)} cases" in (FOLDER / "README.md").read_text()


def test_the_page_gives_the_default_config_and_the_bilingual_models():
    finished = scored("sharing:checks")
    bleu = scores_of(finished).pivot_table("bleu", ["system", "seed"], "direction")
    (_, *directions), *rows, (_, *seeds) = table_rows("The default config, and bilingual models", "sharing")
    assert set(directions) == set(bleu.loc["bilingual"].dropna(axis="columns", how="all"))
    assert list(map(int, seeds)) == bleu.loc["bilingual", directions].count().tolist()
    for system, *cells in rows:
        assert cells == [f"{bleu.loc[system, name].mean():.1f}" for name in directions]
        assert len(bleu.loc[system]) == 3
    gains = gains_of([(run, record) for run, record in finished if run.system in ("default", "full")])
    gain, low, high = re.findall(r"[\d.]+", gains["default"][-1])
    assert f"gains {gain} over full sharing** ({low} to {high})" in (FOLDER / "README.md").read_text()


def test_the_wide_control_has_the_trees_parameters_and_beats_it_in_every_seed():
    finished, tree, wide = saved("sharing:size"), "tapered", "wide, dropout 0.15"
    parameters = {run.system: record["parameters"] for run, record in finished}
    assert parameters[wide] == pytest.approx(parameters[tree], rel=0.01)
    bleu = scores_of(finished).pivot_table("bleu", "seed", "system")
    assert len(bleu) == 3 and (bleu[wide] > bleu[tree]).all()


@pytest.mark.parametrize(
    ("variant", "headings"),
    [
        ("search", ["What to share", "How to train"]),
        ("long", ["Longer runs"]),
        ("wide", ["Wider models"]),
        ("size", ["As many parameters, all shared"]),
    ],
)
def test_the_page_gives_each_systems_gains_over_full_sharing(variant, headings):
    shown = {row[0]: row[-3:] for heading in headings for row in table_rows(heading, "sharing")[1:]}
    gains = gains_of([(run, record) for run, record in saved(f"sharing:{variant}") if run.system in {*shown, "full"}])
    assert shown == {system: row[-3:] for system, row in gains.items()}


def test_the_page_gives_every_pairing_and_how_well_each_signal_predicts_it():
    script = runpy.run_path(str(FOLDER / "signals.py"))
    pairings = script["with_signals"](script["scores_by_partner"](), pd.read_csv(FOLDER / "signals.csv"))
    (_, *large), *rows = table_rows("Which partner helps", "sharing")
    shown = {(small, code): cell for small, *cells in rows for code, cell in zip(large, cells, strict=True)}
    assert shown == {(each.small, each.large): f"{each.bleu:.1f}" for each in pairings.itertuples()}
    shown = {
        signal: list(map(float, cells)) for signal, *cells in table_rows("Which signal predicts that", "sharing")[1:]
    }
    assert shown == {signal: row.tolist() for signal, row in script["predictions"](pairings).round(2).iterrows()}


def test_the_strangers_have_the_tapered_trees_shape_and_none_of_its_pairs():
    decoders = {run.system: run.stated_routes().decoder for run in runs_of("sharing:final") if not run.derive_trees}
    relatives, strangers = (
        {frozenset(decoders[system].members(1, block)) for block in range(6)} for system in ("tapered", "strangers")
    )
    assert decoders["strangers"].block_counts == decoders["tapered"].block_counts == (1, 6, 6, 12)
    assert {len(pair) for pair in relatives | strangers} == {2} and not relatives & strangers
