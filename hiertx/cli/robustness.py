import argparse
import dataclasses
import json

from hiertx.analysis.robustness import Settings, Study
from hiertx.analysis.robustness_results import write_results
from hiertx.cli import runtime
from hiertx.languages.codes import parse_directions
from hiertx.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    workdir = Workdir.open(arguments.workdir)
    out = Workdir(arguments.out or workdir.root / "robustness").root
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})
    rows = Study(workdir, parse_directions(arguments.directions), out, settings).run(arguments.data)
    print(json.dumps(write_results(rows, out) | {"results": str(out)}, indent=1))
