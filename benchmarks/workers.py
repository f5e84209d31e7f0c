"""hiertx's side of the benchmarks that are not a whole command. Each repeats its window until it is killed."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import hiertx
from benchmarks.bench import DIRECTION
from benchmarks.synthetic import SyntheticRun
from benchmarks.turns import report
from hiertx.cli import runtime

_MATMUL_SIZE = 4096


def step(path: Path, settings: str, languages: str, steps: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    run = SyntheticRun(json.loads(settings), int(languages))
    facts = {"compile_seconds": round(run.compile_seconds, 1), "blocks": run.block_counts}
    while True:
        run.run(int(steps))
        report(path, count=run.tokens * int(steps), gflop=run.flops * int(steps) / 1e9, **facts)


def matmul(path: Path, library: str) -> None:
    matrix = np.random.default_rng(0).standard_normal((_MATMUL_SIZE, _MATMUL_SIZE), np.float32)
    operand = jax.device_put(matrix) if library == "JAX" else matrix
    while True:
        for _ in range(2):
            jax.block_until_ready(operand @ operand)
        report(path, gflop=4 * _MATMUL_SIZE**3 / 1e9)


def decode(path: Path, workdir: str, job: str, batch_size: str) -> None:
    model = hiertx.load(workdir)
    lines = [each["text"] for each in json.loads((Path(job) / "sentences.json").read_bytes())]
    while True:
        report(path, count=len(lines), outputs=model.translate(lines, *DIRECTION, batch_size=int(batch_size)))


if __name__ == "__main__":
    runtime.configure()
    workers: dict[str, Callable[..., None]] = {"step": step, "matmul": matmul, "decode": decode}
    workers[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
