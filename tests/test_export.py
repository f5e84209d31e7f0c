import unicodedata

import ctranslate2
import numpy as np
import sentencepiece
from support import lines_of, refusal, succeeds

import hiertx
from hiertx.interop.ctranslate2 import quantise


def flags(workdir, out, source="pl"):
    return ["export", f"--workdir={workdir}", f"--src={source}", "--tgt=deu", f"--out={out}"]


def test_the_real_runtime_translates_as_we_do(tmp_path, tree_run, corpus):
    assert "<2de>" in succeeds(*flags(tree_run, tmp_path)).stderr
    lines = (lines_of(corpus / "dev.pl") + lines_of(corpus / "train.pl"))[:200]
    # Half of them as raw text may come: with a byte order mark, loose accents and other spaces.
    lines[::2] = ["\ufeff" + unicodedata.normalize("NFD", line).replace(" ", "\xa0\t") + "\r" for line in lines[::2]]
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "sentencepiece.model"))
    runtime = ctranslate2.Translator(str(tmp_path))
    assert runtime.compute_type.startswith("float32")
    found = runtime.translate_batch([["<2de>", *each] for each in pieces.encode(lines, out_type=str)], beam_size=1)
    ours = hiertx.load(tree_run).translate(lines, "pl", "de", beam=1)
    assert sum(pieces.decode(each.hypotheses[0]) == line for each, line in zip(found, ours, strict=True)) >= 194


def test_int8_gives_each_token_nearly_its_float32_probability(tmp_path, tree_run, corpus):
    found = {}
    for dtype in ("float32", "int8"):
        succeeds(*flags(tree_run, tmp_path / dtype), f"--dtype={dtype}")
        pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / dtype / "sentencepiece.model"))
        sources, targets = (pieces.encode(lines_of(corpus / name), out_type=str) for name in ("dev.pl", "dev.de"))
        runtime = ctranslate2.Translator(str(tmp_path / dtype))
        assert runtime.compute_type.startswith(dtype)
        scored = runtime.score_batch([["<2de>", *each] for each in sources], targets)
        found[dtype] = np.concatenate([each.log_probs for each in scored])
    assert np.abs(found["int8"] - found["float32"]).mean() < 0.1 * found["float32"].std()


def test_int8_weights_cannot_overflow_the_16_bit_sums_of_a_cpu_without_vnni():
    matrix = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32) * np.arange(8, dtype=np.float32)[:, None]
    linear = ctranslate2.specs.common_spec.LinearSpec()
    linear.weight = matrix
    quantise(linear)
    assert linear.weight.dtype == np.int8 and 2 * 255 * int(np.abs(linear.weight).max()) <= np.iinfo(np.int16).max
    errors = np.abs(linear.weight / linear.weight_scale[:, None] - matrix)
    assert (errors.max(axis=1) <= 0.01 * np.abs(matrix).max(axis=1)).all()


def test_a_refusal_writes_nothing(tmp_path, tree_run):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in refusal(*flags(tree_run, tmp_path))
    assert "sources are az, tr, pl" in refusal(*flags(tree_run, tmp_path / "new", source="fi"))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
