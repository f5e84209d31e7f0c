import argparse

from hiertx.api.configs import read_request
from hiertx.cli import runtime
from hiertx.cli.study import print_comparison
from hiertx.cli.tree import print_routes
from hiertx.config import Request
from hiertx.inference.translation import SearchOptions
from hiertx.reports.study_page import results_folder, write_report
from hiertx.store.workdir import Workdir
from hiertx.studies.comparison import ALL
from hiertx.studies.tree_loop import loop_study


def run(arguments: argparse.Namespace) -> None:
    request = read_request(arguments.config, arguments.overrides)
    runtime.configure()
    run_loop(Workdir(arguments.workdir), request, arguments.multiway, SearchOptions.beam, arguments.keep_stale)


def run_loop(workdir: Workdir, request: Request, multiway: str | None, beam: int, keep_stale: bool = False) -> None:
    plan, runner = loop_study(request, workdir.root, multiway, beam, keep_stale)
    out = results_folder(None, workdir.root)
    runner.run_all()
    print_routes(workdir.routes(), workdir.config())
    tables = write_report(plan, runner.finished(), out)
    means = {name: [row for row in rows if row["direction"] == ALL] for name, rows in tables.items()}
    print_comparison(means, out.path)
    print(f"What the shared model learned: {workdir.root / 'shared' / 'analysis' / 'report.html'}")
