"""The page of experiments/finetune gives what its score files hold."""

import contextlib

import numpy as np
from support import ROOT

from hiertx.api.configs import read_request
from hiertx.studies.comparison import ALL, cells_of, difference_rows, system_rows
from hiertx.studies.plan import make_plan
from hiertx.studies.runner import Runner

FOLDER = ROOT / "experiments" / "finetune"


def test_the_page_has_a_true_row_for_each_trial(tmp_path):
    with contextlib.chdir(tmp_path):  # where there is no parent to read the shape from
        plan = make_plan(read_request(str(FOLDER / "trials.py"), []), FOLDER)
        finished = Runner(plan, FOLDER).finished()
    cells, page = cells_of(finished), (FOLDER / "README.md").read_text(encoding="utf-8")
    means = {row["system"]: row["bleu"] for row in system_rows(cells) if row["direction"] == ALL}
    differences = {row["system"]: row for row in difference_rows(cells, plan.baselines) if row["direction"] == ALL}
    assert len(finished) == len(plan.runs) == 6
    for run, record in finished:
        loss = np.mean([each["curve"][-1][-1] for each in record["directions"].values()])
        against = differences.get(run.system)
        interval = "{difference:+.2f} ({low:+.2f} to {high:+.2f}) ".format(**against) if against else ""
        assert f"| {run.system} | {loss:.2f} | {means[run.system]:.2f} | {interval}|" in page
