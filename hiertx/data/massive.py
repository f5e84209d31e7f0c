"""Fetches MASSIVE from its publisher, and writes it in the multi-way layout."""

import json
import logging
import re
import tarfile
import tempfile
import zlib
from pathlib import Path

import pooch
from etils import epath

from hiertx.data.text import clean
from hiertx.errors import RunError, UserError

log = logging.getLogger(__name__)

# The address and layout are those in the README of https://github.com/alexa/massive, which gives no checksum.
URL = "https://amazon-massive-nlu-dataset.s3.amazonaws.com/amazon-massive-dataset-1.1.tar.gz"
CREDIT = (
    "MASSIVE 1.1, copyright Amazon.com, Inc. or its affiliates, CC BY 4.0. "
    "Cite FitzGerald et al. (2022) and, for its English text, Bastianelli et al. (2020)."
)
_MEMBER = re.compile(r"(?:.*/)?data/([a-z]{2})-([A-Z]{2})\.jsonl")
_CHINESE = {"CN": "zh-Hans", "TW": "zh-Hant"}
_SPLITS = ("train", "dev", "test")

# Language -> (split, utterance id) -> text.
Utterances = dict[str, dict[tuple[str, int], str]]


def download_massive(out: epath.Path, url: str = URL) -> list[str]:
    """Returns the languages. Nothing is written until the whole archive has been read."""
    log.info("%s\nDownloading %s", CREDIT, url)
    pooch.get_logger().setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            utterances = _read(Path(pooch.retrieve(url, known_hash=None, fname="massive.tar.gz", path=scratch)))
        except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, zlib.error) as error:
            raise RunError(
                f"Could not fetch MASSIVE from {url}: {error}. Check the connection and try again."
            ) from error
    rows = sorted({key for texts in utterances.values() for key in texts})
    contents = {
        out / f"{split}.{language}": "".join(f"{texts.get(key, '')}\n" for key in rows if key[0] == split).encode()
        for language, texts in utterances.items()
        for split in _SPLITS
    } | {out / "CREDIT.txt": f"{CREDIT}\n".encode()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} exists and holds other text. Choose an empty folder for --out.")
    out.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content)
        partial.replace(path)
    return sorted(utterances)


def _read(archive: Path) -> Utterances:
    """Members are read, never extracted, so no name in the archive can become a path."""
    utterances: Utterances = {}
    with tarfile.open(archive, "r:gz") as members:
        for member in members:
            if (found := _MEMBER.fullmatch(member.name)) and member.isfile():
                records = (json.loads(line) for line in members.extractfile(member) or () if line.strip())
                language = _CHINESE[found[2]] if found[1] == "zh" else found[1]
                utterances[language] = {(each["partition"], int(each["id"])): clean(each["utt"]) for each in records}
    if not utterances:
        raise ValueError("the archive holds no data/xx-YY.jsonl files")
    return utterances
