import argparse
import logging
from collections.abc import Sequence

from etils import epath

from hiertx.analysis.tables import Row
from hiertx.api.configs import read_request
from hiertx.cli import runtime
from hiertx.errors import UserError
from hiertx.reports.study_page import results_folder, write_report
from hiertx.store.workdir import Workdir
from hiertx.studies.plan import ALL_MODELS, OPTIONS, make_plan, shard
from hiertx.studies.runner import Runner
from hiertx.terminal import print_table

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    plan = make_plan(read_request(arguments.config, arguments.overrides, OPTIONS))
    runtime.configure()
    plan = shard(plan, *arguments.job) if arguments.job else plan
    runner = Runner(plan, arguments.workdir, keep_stale=arguments.keep_stale)
    if arguments.dry_run:
        print_table(["run", "state"], [[each.name, runner.state(each)] for each in plan.runs])
        return
    out = results_folder(arguments.out, Workdir(arguments.workdir).root)
    if not arguments.report_only:
        runner.run_all()
    if arguments.job:
        log.info("This job's runs are scored. Once all jobs are, run the command without --job for the report.")
        return
    if not (finished := runner.finished()):
        raise UserError(f"{arguments.workdir} holds no scores of this study yet. Run it without --report_only.")
    tables = write_report(plan, finished, out)
    if len(models := {each.model for each, _ in finished}) > 1:
        print(f"Means over {len(models)} models. The report has each model and direction.\n")
        tables = {name: [row for row in rows if row["model"] == ALL_MODELS] for name, rows in tables.items()}
    print_comparison(tables, out.path)


def print_comparison(tables: dict[str, list[Row]], out: epath.Path) -> None:
    _print(tables["systems"], ("paths", "bleu", "seed sd", "bleu unseen", "parameters", "minutes", "status"))
    _print(tables["differences"], ("baseline", "paths", "difference", "seed sd", "low", "high", "p"))
    print(f"The comparison: {out / 'report.html'}")


def _print(rows: Sequence[Row], measures: Sequence[str]) -> None:
    columns = ("model", "direction", "system", *measures)
    if rows:
        print_table(columns, [[row[name] for name in columns] for row in rows])
        print()
