import argparse

from hiertx.cli import runtime
from hiertx.store.folders import NewFolder
from hiertx.training.copies import average
from hiertx.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    average(Workdir.open(arguments.workdir), NewFolder(arguments.out), arguments.last)
