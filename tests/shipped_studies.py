"""Reads the runs, scores and pages of the studies in experiments/."""

from support import ROOT

from hiertx.api.configs import read_request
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


def table_rows(heading, study):
    section = (RESULTS / study / "README.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    lines = [line.replace("−", "-") for line in section.splitlines() if line.startswith("| ")]
    return [[cell.replace("*", "").strip() for cell in line.split("|")[1:-1]] for line in lines]
