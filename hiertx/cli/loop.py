import argparse

from hiertx.api.configs import read_request
from hiertx.api.studies import loop
from hiertx.api.study_results import LoopResult
from hiertx.cli.study import print_comparison
from hiertx.cli.tree import print_layout
from hiertx.inference.translation import SearchOptions
from hiertx.studies.comparison import ALL
from hiertx.terminal import print_result


def run(arguments: argparse.Namespace) -> None:
    request = read_request(arguments.config, arguments.overrides)
    result = loop(
        request,
        arguments.workdir,
        multiway=arguments.multiway,
        beam=SearchOptions.beam,
        keep_stale=arguments.keep_stale,
    )
    print_loop(result)


def print_loop(result: LoopResult) -> None:
    """The answer, then the trees, the means, and the pages to open."""
    print_result(f"{result.summary}\n")
    print_layout(result.layout)
    print_comparison(result, is_shown=lambda row: row["direction"] == ALL)
    print(f"What the shared model learned: {result.analysis_report}")
