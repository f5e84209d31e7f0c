import argparse
import dataclasses
import json

from etils import epath

from hiertx.cli import runtime
from hiertx.languages.codes import parse_directions
from hiertx.reports.robustness import RESULT_FILES, write_results
from hiertx.store.folders import ResultFolder
from hiertx.store.workdir import Workdir
from hiertx.studies.robustness import Settings, Study


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    workdir = Workdir.open(arguments.workdir)
    out = ResultFolder.named(arguments.out, workdir.root / "robustness", "robustness", RESULT_FILES)
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})
    study = Study(workdir, parse_directions(arguments.directions), out.path, settings, arguments.data)
    rows = study.run(arguments.keep_stale)
    with out.writing({"directions": arguments.directions}) as folder:
        summary = write_results(rows, epath.Path(folder))
    print(json.dumps(summary | {"results": str(out.path)}, indent=1))
