"""Times processes in turn, by one clock.

A shared machine's speed drifts from minute to minute. So all contenders start once and are frozen, and each is thawed
for one short window per round. A contender ends a window by appending a line of JSON to its report file.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOR_PEERS = {
    # Keeps freed pages, as hiertx's commands do for themselves.
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**64 - 1}",
    # Room for oneDNN's kernels of every shape.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "16384",
    "LRU_CACHE_CAPACITY": "16384",
}


@dataclass
class Contender:
    command: Sequence[object]
    report: Path
    counted: str = "count"
    is_peer: bool = False
    rows: list[dict[str, Any]] = field(default_factory=list)

    def start(self) -> None:
        self.report.unlink(missing_ok=True)
        self._log = self.report.parent.parent / f"{self.report.parent.name}-{self.report.stem}.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, self.command)),
                stdout=log,
                stderr=log,
                env=os.environ | (FOR_PEERS if self.is_peer else {}),
                start_new_session=True,
            )

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def window(self) -> float:
        """What it counted, per second."""
        start = time.perf_counter()
        self.send(signal.SIGCONT)
        while len(lines := self._lines()) <= len(self.rows):
            if self._process.poll() is not None:
                raise RuntimeError(f"A contender ended early:\n{self._log.read_text()[-3000:]}")
            time.sleep(0.01)
        self.send(signal.SIGSTOP)
        seconds = time.perf_counter() - start
        new = list(map(json.loads, lines[len(self.rows) :]))
        self.rows += new
        return sum(row[self.counted] for row in new) / seconds

    def _lines(self) -> list[bytes]:
        return self.report.read_bytes().split(b"\n")[:-1] if self.report.exists() else []

    def peak_gib(self) -> float:
        """Of its largest process."""
        tasks = Path(f"/proc/{self._process.pid}/task").glob("*/children")
        processes = [self._process.pid, *(child for path in tasks for child in path.read_text().split())]
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in processes)
        return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses if "VmHWM" in status) / 2**20


def spread(values: Sequence[float]) -> dict[str, float]:
    found = {"median": statistics.median(values), "low": min(values), "high": max(values)}
    return {name: float(f"{value:.4g}") for name, value in found.items()}


def in_turn(contenders: Mapping[str, Contender], rounds: int) -> dict[str, dict[str, Any]]:
    """Each one's rate, and the first one's rate over it within a round. The first window only warms up."""
    with contextlib.ExitStack() as stack:
        for name, each in contenders.items():
            print(f"Starting {name}", file=sys.stderr)
            each.start()
            stack.callback(each.send, signal.SIGKILL)
            each.window()
        rates = [{name: each.window() for name, each in contenders.items()} for _ in range(rounds)]
        first = next(iter(contenders))
        return {
            name: {
                "per_second": spread([found[name] for found in rates]),
                "first_over_this": spread([found[first] / found[name] for found in rates]),
                "per_window": round(statistics.mean(row[each.counted] for row in each.rows)),
                "peak_gib": round(each.peak_gib(), 2),
            }
            for name, each in contenders.items()
        }


def report(path: Path, **row: Any) -> None:
    with path.open("a") as file:
        print(json.dumps(row), file=file)
