import argparse
import logging
import math

import hiertx
from hiertx import hosts
from hiertx.api.configs import read_request
from hiertx.api.training import train_only
from hiertx.errors import UserError
from hiertx.terminal import show_logs
from hiertx.training.dry_run import DryRun


def run(arguments: argparse.Namespace) -> None:
    request = read_request(arguments.config, arguments.overrides)
    if arguments.devices and not arguments.dry_run:
        raise UserError("--devices goes with --dry_run. To train on fewer devices, set mesh.data.")
    if not arguments.dry_run and not arguments.workdir:
        raise UserError("--workdir is missing. Name a folder for this run.")
    _connect(arguments)
    if arguments.dry_run:
        _print_dry_run(hiertx.dry_run(request, arguments.devices))
    else:
        train_only(request, arguments.workdir)


def _print_dry_run(found: DryRun) -> None:
    batch, routes = found.batch, found.routes
    state, scratch = found.state_bytes / 2**30, found.temporary_bytes / 2**30
    axes = ", ".join(f"{axis}={size}" for axis, size in found.mesh.items())
    print(f"backend: {found.backend} (compiled, not run)")
    print(f"mesh: {math.prod(found.mesh.values())} devices: {axes}")
    print(f"directions: {found.directions}")
    print(f"blocks per layer: encoder {list(routes.encoder.block_counts)}, decoder {list(routes.decoder.block_counts)}")
    print(f"parameters: {found.parameters:,} ({found.parameters_on_a_path:,} on each path)")
    print(f"batch: {batch.groups} groups × {batch.rows} rows × {batch.lengths} = {batch.tokens:,} tokens")
    print(f"FLOPs per step: {found.flops:.3g}")
    print(
        f"memory per device: {state + scratch:.2f} GiB ({state:.2f} of state and batch, {scratch:.2f} of temporaries)"
    )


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
