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


def step(path: Path, settings: str, languages: str, steps: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    run = SyntheticRun(json.loads(settings), int(languages))
    facts = {"compile_seconds": round(run.compile_seconds, 1), "blocks": run.block_counts}
    while True:
        run.run(int(steps))
        report(path, count=run.tokens * int(steps), gflop=run.flops * int(steps) / 1e9, **facts)


def matmul(path: Path, library: str, size: str) -> None:
    rows = int(size)
    repeats = round(3e11 / rows**3)
    matrix = np.random.default_rng(0).standard_normal((rows, rows), np.float32)
    operand = jax.device_put(matrix) if library == "JAX" else matrix
    while True:
        for _ in range(repeats):
            jax.block_until_ready(operand @ operand)
        report(path, gflop=2 * repeats * rows**3 / 1e9)


def decode(path: Path, workdir: str, job: str, batch_size: str) -> None:
    model = hiertx.load(workdir)
    lines = [each["text"] for each in json.loads((Path(job) / "sentences.json").read_bytes())]
    while True:
        report(path, count=len(lines), outputs=model.translate(lines, *DIRECTION, batch_size=int(batch_size)))


if __name__ == "__main__":
    hiertx.set_up_process()
    workers: dict[str, Callable[..., None]] = {"step": step, "matmul": matmul, "decode": decode}
    workers[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
