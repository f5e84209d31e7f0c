"""Notices a corpus that changed under a resumed run."""

import hashlib
import logging
from collections.abc import Iterable
from typing import Any

from etils import epath

from hiertx.data.text import read_lines
from hiertx.errors import UserError

log = logging.getLogger(__name__)


def _stamp(path: epath.Path) -> list[int]:
    status = path.stat()
    return [status.length, status.mtime]


def _digest(path: epath.Path) -> str:
    """Of the clean text, so that recompressing a file or changing its line endings is no change."""
    digest = hashlib.sha256()
    for line in read_lines(path):
        digest.update(line.encode() + b"\n")
    return digest.hexdigest()


def fingerprints(paths: Iterable[epath.Path]) -> dict[str, dict[str, Any]]:
    return {path.name: {"stamp": _stamp(path), "sha256": _digest(path)} for path in sorted(paths)}


def check_unchanged(folder: str, saved: dict[str, dict[str, Any]]) -> None:
    paths = [epath.Path(folder).expanduser() / name for name in saved]
    missing = [path for path in paths if not path.exists()]
    if missing:
        log.info("%s is gone; training goes on from the tokenised copy in the workdir", missing[0])
    for path in paths:
        known = saved[path.name]
        if path not in missing and _stamp(path) != known["stamp"] and _digest(path) != known["sha256"]:
            raise UserError(
                f"{path} has changed since this run began. Restore it, or train on the new text in a new workdir, "
                "with train.init_from set to this one."
            )
