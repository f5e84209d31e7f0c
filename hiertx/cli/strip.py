import argparse

from hiertx.cli import runtime
from hiertx.store.folders import NewFolder
from hiertx.store.workdir import Workdir
from hiertx.training.copies import strip


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    strip(Workdir.open(arguments.workdir), NewFolder(arguments.out), arguments.step)
