"""`metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Any

from hiertx.config import flatten
from hiertx.store.workdir import Workdir
from hiertx.training.events import Event, EventsWriter, Summary


def read_rows(workdir: Workdir) -> list[dict[str, Any]]:
    """Whatever follows the last line break was torn by a kill."""
    content = workdir.metrics_file.read_bytes() if workdir.metrics_file.exists() else b""
    return [json.loads(line) for line in content.split(b"\n")[:-1] if b"\0" not in line]


class MetricsLog:
    """Starts from the rows up to the resumed step, so steps that are taken again are not logged twice."""

    def __init__(self, workdir: Workdir, resumed_step: int) -> None:
        self._workdir = workdir
        rows = [row for row in read_rows(workdir) if row["step"] <= resumed_step]
        content = b"".join(map(_line, rows))
        workdir.write(workdir.metrics_file, content)
        self._local = workdir.local_path(workdir.metrics_file)
        if workdir.in_bucket:
            self._local.write_bytes(content)
        self._events_folder = workdir.local_path(workdir.events_folder)
        self._events_folder.mkdir(exist_ok=True)
        for stale in self._events_folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._events = EventsWriter(str(self._events_folder / "events"))
        for row in rows:
            self._write_event(row)

    def write(self, row: dict[str, Any]) -> None:
        row = row | {"time": round(time.time(), 1)}
        with self._local.open("ab") as file:
            file.write(_line(row))
        self._write_event(row)
        self._events.flush()

    def _write_event(self, row: dict[str, Any]) -> None:
        numbers = {
            key: value for key, value in flatten(row).items() if key not in ("step", "time") and value is not None
        }
        values = [Summary.Value(tag=key.replace(".", "/"), simple_value=value) for key, value in numbers.items()]
        self._events.write_event(Event(wall_time=row["time"], step=row["step"], summary=Summary(value=values)))

    def publish(self) -> None:
        """Copies the local files to a bucket. Call it before each save, so that no checkpoint is ahead of its rows."""
        if self._workdir.in_bucket:
            self._workdir.write(self._workdir.metrics_file, self._local.read_bytes())
            events: Path = next(self._events_folder.glob("events.out.tfevents.*"))
            self._workdir.write(self._workdir.events_folder / "events.out.tfevents.hiertx", events.read_bytes())

    def close(self) -> None:
        self._events.close()


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"
