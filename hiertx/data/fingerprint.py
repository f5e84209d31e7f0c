"""Notices a corpus that changed under a resumed run."""

import hashlib
import logging
from collections.abc import Collection
from typing import Any

from etils import epath

from hiertx.config import DataConfig
from hiertx.data.listing import File, list_files
from hiertx.data.sources import Sources, locations
from hiertx.data.text import read_lines
from hiertx.errors import UserError

log = logging.getLogger(__name__)


def _stamp(path: File) -> list[int]:
    status = path.stat()
    return [status.length, status.mtime]


def _digest(path: File) -> str:
    """Of the clean text, so that recompressing a file or changing its line endings is no change."""
    digest = hashlib.sha256()
    for line in read_lines(path):
        digest.update(line.encode() + b"\n")
    return digest.hexdigest()


def fingerprints(sources: Sources, used: Collection[File]) -> dict[str, dict[str, Any]]:
    files = sorted((label, path) for label, path in sources.files().items() if path in used)
    return {label: {"stamp": _stamp(path), "sha256": _digest(path)} for label, path in files}


def check_unchanged(config: DataConfig, saved: dict[str, dict[str, Any]]) -> None:
    folders = {prefix: epath.Path(path).expanduser() for prefix, path in locations(config).items()}
    present = {
        prefix + label: path
        for prefix, folder in folders.items()
        if folder.exists()
        for label, path in list_files(folder)
    }
    if missing := [label for label in saved if label not in present]:
        log.info("%s is gone; training goes on from the tokenised copy in the workdir", missing[0])
    for label, known in saved.items():
        if (path := present.get(label)) and _stamp(path) != known["stamp"] and _digest(path) != known["sha256"]:
            raise UserError(
                f"{path} has changed since this run began. Restore it, or train on the new text in a new workdir, "
                "with train.init_from set to this one."
            )
