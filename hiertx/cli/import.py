import argparse

from hiertx.api.importing import write_imported


def run(arguments: argparse.Namespace) -> None:
    write_imported(arguments.model, arguments.workdir)
