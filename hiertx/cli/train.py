import argparse
import logging

from hiertx import hosts
from hiertx.api.configs import read_request
from hiertx.cli import runtime
from hiertx.errors import UserError
from hiertx.store.workdir import Workdir
from hiertx.terminal import show_logs
from hiertx.training.dry_run import dry_run
from hiertx.training.loop import train


def run(arguments: argparse.Namespace) -> None:
    request = read_request(arguments.config, arguments.overrides)
    runtime.configure()
    if arguments.devices and not arguments.dry_run:
        raise UserError("--devices goes with --dry_run. To train on fewer devices, set mesh.data.")
    if not arguments.dry_run and not arguments.workdir:
        raise UserError("--workdir is missing. Name a folder for this run.")
    _connect(arguments)
    if arguments.dry_run:
        for name, value in dry_run(request.config(), arguments.devices).items():
            print(f"{name}: {value}")
        return
    workdir = Workdir(arguments.workdir)
    if not arguments.config and not workdir.is_prepared():
        raise UserError(f"{workdir.root} holds no run to resume. Start one with --config=default, or your own file.")
    train(workdir, request)


def _connect(arguments: argparse.Namespace) -> None:
    explicit = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if any(value is not None for value in explicit):
        if None in explicit or not 0 <= arguments.process_id < arguments.num_processes:
            raise UserError(
                "Give --coordinator=HOST:PORT, --num_processes=N and a --process_id from 0 to N-1 together."
            )
    elif not arguments.distributed:
        return
    hosts.connect(*explicit)
    if not hosts.is_leader():
        show_logs(logging.ERROR)
