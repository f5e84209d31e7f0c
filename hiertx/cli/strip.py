import argparse

import hiertx


def run(arguments: argparse.Namespace) -> None:
    hiertx.strip(arguments.workdir, arguments.out, arguments.step)
