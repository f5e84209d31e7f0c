"""Reads the runs, scores and pages of the studies in experiments/."""

import pandas as pd
from support import ROOT

from hiertx.api.configs import read_request
from hiertx.studies.comparison import cells_of, difference_rows
from hiertx.studies.plan import make_plan
from hiertx.studies.runner import Runner

RESULTS = ROOT / "experiments"
SCOPES = ("high-resource", "low-resource", "all")
INTERVAL = "{difference:+.2f} ({low:+.2f} to {high:+.2f})"


def runs_of(name):
    return make_plan(read_request(name, [])).runs


def scored(name):
    return Runner(make_plan(read_request(name, [])), RESULTS / name.partition(":")[0]).finished()


def saved(name):
    finished = scored(name)
    assert len(finished) == len(runs_of(name))
    return finished


def scores_of(finished):
    return pd.DataFrame(
        {"system": run.system, "seed": run.config.seed, "direction": name} | scores
        for run, record in finished
        for name, scores in record["directions"].items()
    )


def gains_of(finished):
    """By system: its number of seeds, and its gains over full sharing as the page writes them."""
    found = {(row["system"], row["direction"]): row for row in difference_rows(cells_of(finished), ["full"])}
    gains = {}
    for system in {system for system, _ in found}:
        large, small, every = (found[system, scope] for scope in SCOPES)
        by_size = [f"{each['difference']:+.2f}" for each in (large, small)]
        gains[system] = [str(every["seeds"]), *by_size, INTERVAL.format(**every)]
    return gains


def table_rows(heading, study):
    section = (RESULTS / study / "README.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    lines = [line.replace("−", "-") for line in section.splitlines() if line.startswith("| ")]
    return [[cell.replace("*", "").strip() for cell in line.split("|")[1:-1]] for line in lines]
