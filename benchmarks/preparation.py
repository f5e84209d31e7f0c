"""Time and peak memory of preparing a large corpus."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import DIRECTION, Bench
from benchmarks.turns import spread

_REPEATS = {1_000_000: 2, 10_000_000: 1}


def _write_corpus(bench: Bench, size: int) -> Path:
    """Each pair joins the first half of one Multi30k pair to the second half of another, so few lines repeat."""
    folder, pairs = bench.new_folder(), bench.pairs("train")
    for side, code in enumerate(DIRECTION):
        words = [pair[side].split() for pair in pairs]
        heads, tails = [" ".join(w[: len(w) // 2]) for w in words], [" ".join(w[len(w) // 2 :]) for w in words]
        rng = np.random.default_rng(0)
        with (folder / f"train.{code}").open("w", encoding="utf-8") as file:
            for _ in range(size // 10_000):
                file.writelines(
                    f"{heads[a]} {tails[b]}\n" for a, b in rng.integers(len(pairs), size=(10_000, 2)).tolist()
                )
        (folder / f"dev.{code}").write_text("".join(f"{pair[side]}\n" for pair in pairs[:100]), encoding="utf-8")
    return folder


def _prepare(bench: Bench, corpus: Path) -> tuple[float, float]:
    """The whole of `hiertx train` with no steps: seconds and GiB."""
    workdir, start = bench.new_folder(), time.perf_counter()
    process = subprocess.Popen(bench.train_command(workdir, {"data.dir": corpus, "train.steps": 0}))
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    shutil.rmtree(workdir)
    return seconds, usage.ru_maxrss / 2**20


def preparation(bench: Bench) -> dict[str, Any]:
    results = {}
    for size, repeats in _REPEATS.items():
        corpus = _write_corpus(bench, size)
        seconds, peaks = zip(*(_prepare(bench, corpus) for _ in range(repeats)), strict=True)
        results[str(size)] = {"seconds": spread(seconds), "runs": repeats, "peak_gib": round(max(peaks), 2)}
        shutil.rmtree(corpus)
    return results
