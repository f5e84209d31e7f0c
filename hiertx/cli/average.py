import argparse

import hiertx


def run(arguments: argparse.Namespace) -> None:
    hiertx.average(arguments.workdir, arguments.out, arguments.last)
