import unicodedata

import ctranslate2
import pytest
import sentencepiece
from support import lines_of, refusal, succeeds

import hiertx


def flags(workdir, out, source="pl"):
    return ["export", f"--workdir={workdir}", f"--src={source}", "--tgt=deu", f"--out={out}"]


# Rounding to int8 changes over half of so narrow a model's outputs; a misplaced weight would change them all.
@pytest.mark.parametrize(("dtype", "agreeing"), [("float32", 194), ("int8", 40)])
def test_the_real_runtime_translates_as_we_do(tmp_path, tree_run, corpus, dtype, agreeing):
    assert "<2de>" in succeeds(*flags(tree_run, tmp_path), f"--dtype={dtype}").stderr
    lines = (lines_of(corpus / "dev.pl") + lines_of(corpus / "train.pl"))[:200]
    # Half of them as raw text may come: with a byte order mark, loose accents and other spaces.
    lines[::2] = ["\ufeff" + unicodedata.normalize("NFD", line).replace(" ", "\xa0\t") + "\r" for line in lines[::2]]
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "sentencepiece.model"))
    runtime = ctranslate2.Translator(str(tmp_path))
    assert runtime.compute_type.startswith(dtype)
    found = runtime.translate_batch([["<2de>", *each] for each in pieces.encode(lines, out_type=str)], beam_size=1)
    ours = hiertx.load(tree_run).translate(lines, "pl", "de", beam=1)
    assert sum(pieces.decode(each.hypotheses[0]) == line for each, line in zip(found, ours, strict=True)) >= agreeing


def test_a_refusal_writes_nothing(tmp_path, tree_run):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in refusal(*flags(tree_run, tmp_path))
    assert "sources are az, tr, pl" in refusal(*flags(tree_run, tmp_path / "new", source="fi"))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
