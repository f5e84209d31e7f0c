import argparse

from hiertx.cli import runtime
from hiertx.training.copies import strip
from hiertx.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    strip(Workdir.open(arguments.workdir), Workdir(arguments.out), arguments.step)
