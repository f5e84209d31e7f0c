"""The page of experiments/plan_check gives what its score files hold, and its languages are new to the plan's rules."""

from shipped_studies import INTERVAL, RESULTS, gains_of, runs_of, saved, table_rows

from hiertx.studies.comparison import cells_of, difference_rows


def test_the_page_gives_each_trees_gains_and_the_plans_gap():
    finished = [(run, record) for run, record in saved("plan_check") if run.system != "shared"]
    assert {system: cells for system, *cells in table_rows("Results", "plan_check")[1:]} == gains_of(finished)
    rows = difference_rows(cells_of(finished), ["linguistic"])
    gaps = {row["direction"]: INTERVAL.format(**row) for row in rows if row["system"] == "plan"}
    page = (RESULTS / "plan_check" / "README.md").read_text().replace("−", "-")
    assert f"{gaps['all']} on all languages, and {gaps['low-resource']} on the small ones" in page


def test_no_direction_is_one_that_the_rules_were_set_on():
    checked, tuned_on = (
        set(runs_of(name)[0].config.data.directions.split(",")) for name in ("plan_check", "sharing:final")
    )
    assert len(checked) == 8 and not checked & tuned_on
