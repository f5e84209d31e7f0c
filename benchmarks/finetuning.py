"""Rank-8 tuning in hiertx beside Transformers with PEFT: the same shape, matrices and sentences, on one device.

python -m benchmarks.finetuning            # NLLB-600M's shape with random weights, sized for an 80 GB GPU
python -m benchmarks.finetuning --small    # half the width, 3+3 layers and 32,000 pieces, for a CPU
python -m benchmarks.finetuning --tiny     # only tries this script; its timings mean nothing

Every system gets ready at once, in a process of its own. They then take turns at a window of steps.
"""

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

_NLLB_600M = {"width": 1024, "ffn_width": 4096, "heads": 16, "layers": 12, "vocab_size": 256_206}
_SMALL = {"width": 512, "ffn_width": 2048, "heads": 8, "layers": 3, "vocab_size": 32_000}
_TINY = {"width": 32, "ffn_width": 64, "heads": 2, "layers": 1, "vocab_size": 640}
_TARGETS = ("es", "pt", "sv", "da", "id", "ms", "tr", "az")
_ROW_LENGTH = 128
# About those of news sentences in NLLB's pieces.
_MEDIAN_TOKENS, _SPREAD, _SPREAD_OF_RATIO = 28, 0.5, 0.15
_BATCHES_PER_DIRECTION = 30
_PEER = Path(__file__).parent / "peers" / "peft_training.py"


def sentence_lengths(count: int, seed: int) -> list[list[int]]:
    rng = np.random.default_rng(seed)
    sources = rng.lognormal(np.log(_MEDIAN_TOKENS), _SPREAD, count)
    targets = sources * rng.lognormal(0, _SPREAD_OF_RATIO, count)
    return np.stack([sources, targets], axis=1).clip(4, _ROW_LENGTH).astype(int).tolist()


def job_of(given: argparse.Namespace) -> dict[str, Any]:
    """Ids make no difference to speed, so a sentence pair is its two lengths."""
    tokens = given.batch_tokens or (8192 if given.shape is _NLLB_600M else 1024)
    count = _BATCHES_PER_DIRECTION * tokens // _MEDIAN_TOKENS
    sentences = {code: sentence_lengths(count, seed) for seed, code in enumerate(_TARGETS)}
    recipe = {"rank": 8, "dropout": 0.1, "label_smoothing": 0.1, "batch_tokens": tokens, "row_length": _ROW_LENGTH}
    return given.shape | recipe | {"window_steps": given.window_steps, "sentences": sentences}


class Worker:
    """It prints the names of its systems once they are ready, and answers each name with the figures of a window."""

    def __init__(self, label: str, command: list[Any]) -> None:
        self.label = label
        # JAX would otherwise take most of the card for itself.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, **pipes, text=True, bufsize=1, env=environment)

    def systems(self, deadline: float | None) -> list[str]:
        """None, if it has failed or is not ready by then."""
        assert self._process.stdout
        patience = None if deadline is None else max(0, deadline - time.monotonic())
        is_ready = select.select([self._process.stdout], [], [], patience)[0]
        if line := is_ready and self._process.stdout.readline():
            return json.loads(line)
        print(f"{self.label}: left out, since it {'failed' if is_ready else 'was not ready within --patience'}")
        self.stop()
        return []

    def window(self, system: str) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        print(system, file=self._process.stdin)
        return json.loads(self._process.stdout.readline())

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


def measure(job: Path, given: argparse.Namespace) -> dict[str, list[dict[str, Any]]]:
    deadline = time.monotonic() + given.patience
    workers = [
        Worker("hiertx", [sys.executable, "-m", "benchmarks.finetuning_worker", job]),
        Worker("PEFT", [given.peers_python, _PEER, job, "eager"]),
    ]
    optional = [] if given.no_compile else [Worker("compiled PEFT", [given.peers_python, _PEER, job, "compiled"])]
    try:
        ready = {name: each for each in workers for name in each.systems(None)}
        ready |= {name: each for each in optional for name in each.systems(deadline)}
        windows: dict[str, list[dict[str, Any]]] = {name: [] for name in ready}
        for _ in range(given.rounds):
            for name, worker in ready.items():
                windows[name].append(worker.window(name))
        return windows
    finally:
        for worker in (*workers, *optional):
            worker.stop()


def report(windows: dict[str, list[dict[str, Any]]]) -> None:
    rates = {name: sorted(each["tokens"] / each["seconds"] for each in own) for name, own in windows.items()}
    medians = {name: statistics.median(own) for name, own in rates.items()}
    best_peer = max((name for name in medians if name.startswith("PEFT")), key=medians.__getitem__, default=None)
    for name, (first, *_) in windows.items():
        ratio = f", {medians[name] / medians[best_peer]:.2f}× the best PEFT" if best_peer else ""
        print(
            f"{name}: {medians[name]:,.0f} target tokens/s ({rates[name][0]:,.0f} to {rates[name][-1]:,.0f}){ratio}; "
            f"{first['tokens'] / first['positions']:.0%} of target positions are text; {first['setup']}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", dest="shape", action="store_const", const=_SMALL, default=_NLLB_600M)
    parser.add_argument("--tiny", dest="shape", action="store_const", const=_TINY)
    parser.add_argument("--batch_tokens", type=int, help="on the target side of a step: 8,192, or 1,024 if smaller")
    parser.add_argument("--window_steps", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no_compile", action="store_true", help="leave out PEFT under torch.compile")
    parser.add_argument("--patience", type=float, default=115, help="seconds that torch.compile may take")
    parser.add_argument("--peers_python", default=sys.executable, help="a Python that has transformers and peft")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.json"
        job.write_text(json.dumps(job_of(given)))
        windows = measure(job, given)
    report(windows)
    raise SystemExit(0 if all(any(name.startswith(side) for name in windows) for side in ("hiertx", "PEFT")) else 1)


if __name__ == "__main__":
    main()
