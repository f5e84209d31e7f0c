import argparse
from pathlib import Path

from hiertx.analysis.analyze import Options, analyze_folder, analyze_workdir
from hiertx.analysis.layer_scores import Measure
from hiertx.cli import runtime
from hiertx.config import MeshConfig
from hiertx.errors import UserError
from hiertx.model.sharding import make_mesh
from hiertx.reports.analysis_folder import analysis_folder, save_findings
from hiertx.store.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    if arguments.subsamples < 0:
        raise UserError(f"--subsamples must be 0 or more, not {arguments.subsamples}.")
    options = Options(
        Measure(arguments.variance, arguments.rank, make_mesh(MeshConfig())),
        [code.strip() for code in arguments.languages.split(",")] if arguments.languages else None,
        arguments.layer,
        arguments.sentences,
        arguments.subsamples,
    )
    if arguments.workdir:
        workdir = Workdir.open(arguments.workdir)
        out = analysis_folder(arguments.out, workdir)
        findings = analyze_workdir(
            workdir, options, arguments.multiway, arguments.pivot, arguments.step, arguments.untrained
        )
    else:
        for flag in ("multiway", "pivot", "step", "untrained"):
            if getattr(arguments, flag):
                raise UserError(f"--{flag} goes with --workdir, not with --activations.")
        if not arguments.out:
            raise UserError("--activations needs --out=DIR for the results.")
        out = analysis_folder(arguments.out, None)
        findings = analyze_folder(Path(arguments.activations).expanduser(), options)
    print(save_findings(findings, out))
