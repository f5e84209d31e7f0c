import functools
import http.server
import io
import json
import tarfile
import threading

import pytest
from support import cli, refusal, succeeds

from hiertx.data.corpus import CorpusFolder
from hiertx.languages.codes import Direction

RECORDS = {
    "de-DE": [("10", "train", "zehn"), ("2", "train", "zwei\nmal"), ("3", "dev", "drei"), ("4", "test", "vier")],
    "zh-TW": [("4", "test", "四"), ("3", "dev", "三"), ("10", "train", "十")],
    "zh-CN": [("2", "train", "二")],
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves an archive in the layout that the publisher documents."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    members = {"1.1/LICENSE": "text", "../outside": "x", "1.1/data/._de-DE.jsonl": "\0"}
    for locale, records in RECORDS.items():
        rows = [dict(zip(("id", "partition", "utt"), record, strict=True)) for record in records]
        members[f"1.1/data/{locale}.jsonl"] = "\n".join(map(json.dumps, rows))
    with tarfile.open(tmp_path / "whole.tar.gz", "w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "whole.tar.gz").read_bytes()[:-60])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_rows_are_aligned_by_id(server, tmp_path):
    command = ["download", "massive", f"--out={tmp_path / 'out'}", f"--url={server}/whole.tar.gz"]
    result = succeeds(*command)
    assert "de zh-Hans zh-Hant" in result.stdout and "CC BY 4.0" in result.stderr
    files = CorpusFolder(tmp_path / "out").require("train", Direction("de", "zh_Hant"))
    assert list(files.rows()) == [("zwei mal", ""), ("zehn", "十")]
    succeeds(*command)
    (tmp_path / "out" / "dev.de").write_text("mine")
    assert "dev.de exists" in refusal(*command)


@pytest.mark.parametrize("name", ["cut.tar.gz", "missing.tar.gz"])
def test_a_failed_download_leaves_nothing(server, tmp_path, name):
    result = cli("download", "massive", f"--out={tmp_path / 'out'}", f"--url={server}/{name}")
    assert result.returncode == 1 and "Could not fetch MASSIVE" in result.stderr and not (tmp_path / "out").exists()
