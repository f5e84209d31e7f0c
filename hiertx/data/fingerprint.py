"""Notices a corpus that changed under a resumed run."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

from hiertx.config import DataConfig
from hiertx.data.listing import File
from hiertx.data.sources import Sources
from hiertx.data.text import read_lines
from hiertx.data.unused import used_files
from hiertx.errors import UserError
from hiertx.languages.codes import Direction

log = logging.getLogger(__name__)

_ADVICE = "train on the new text in a new workdir, with train.init_from set to this one."


def _stamp(path: File) -> list[int]:
    status = path.stat()
    return [status.length, status.mtime]


def text_digest(path: File) -> str:
    """Of the clean text, so that recompressing a file or changing its line endings is no change."""
    digest = hashlib.sha256()
    if path.suffix.lower() == ".parquet":
        with path.open("rb") as file:
            while content := file.read(2**20):
                digest.update(content)
    else:
        for line in read_lines(path):
            digest.update(line.encode() + b"\n")
    return digest.hexdigest()


def fingerprints(sources: Sources, directions: Sequence[Direction]) -> dict[str, dict[str, Any]]:
    used = used_files(sources, directions)
    files = sorted((label, path) for label, path in sources.files().items() if path in used)
    return {label: {"stamp": _stamp(path), "sha256": text_digest(path)} for label, path in files}


def check_unchanged(
    config: DataConfig, directions: Sequence[Direction], saved: dict[str, dict[str, Any]], has_moved: bool
) -> None:
    """`has_moved` says that `data.dir` was just changed. A corpus that is simply gone is no obstacle."""
    try:
        sources = Sources(config)
        present = {label: path for label, path in sources.files().items() if label in saved}
    except UserError as error:
        log.info("%s Training goes on from the tokenised copy in the workdir.", error)
        return
    for label, path in present.items():
        if _stamp(path) != saved[label]["stamp"] and text_digest(path) != saved[label]["sha256"]:
            raise UserError(f"{path} has changed since this run began. Restore it, or {_ADVICE}")
    if not (missing := [label for label in saved if label not in present]):
        return
    try:
        now = {text_digest(path) for path in used_files(sources, directions)}
    except UserError:
        if has_moved:
            raise
        log.info("%s is gone; training goes on from the tokenised copy in the workdir", missing[0])
        return
    if not now <= {each["sha256"] for each in saved.values()}:
        raise UserError(
            f"{config.dir} has other files than this run began with, such as {missing[0]}, and they hold other text. "
            f"Name the old folder, or {_ADVICE}"
        )
