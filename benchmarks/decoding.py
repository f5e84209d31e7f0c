"""Beam search against the peers, and how soon `hiertx translate` answers."""

import subprocess
import sys
import time
from typing import Any

import sacrebleu

import hiertx
from benchmarks.bench import DIRECTION, Bench
from benchmarks.turns import in_turn, spread

_BATCH_SIZE = 128


def _flags(bench: Bench) -> list[str]:
    return [f"--workdir={bench.trained.root}", f"--src={DIRECTION.source}", f"--tgt={DIRECTION.target}"]


def beam_search(bench: Bench) -> dict[str, Any]:
    lines, references = map(list, zip(*bench.pairs("test"), strict=True))
    tokenizer = bench.trained.tokenizer()
    outputs = hiertx.load(bench.trained.root).translate(lines, *DIRECTION, batch_size=_BATCH_SIZE)
    encoded = tokenizer.encode_pairs(list(zip(lines, outputs, strict=True)), DIRECTION)
    sentences = [
        {"text": line, "source": pair.source, "output_length": len(pair.target)}
        for line, pair in zip(lines, encoded, strict=True)
    ]
    job = bench.job_for_peers({"beam": 4, "tag": f"<2{DIRECTION.target}>"}, {"sentences.json": sentences})
    contenders = {
        name: bench.worker("decode", bench.trained.root, job, _BATCH_SIZE, python=python)
        for name, python in bench.pythons.items()
    }
    contenders["Marian"] = bench.peer("marian_decoding.py", job, _BATCH_SIZE)
    for dtype in ("float32", "int8"):
        export = [sys.executable, "-m", "hiertx", "export", *_flags(bench), f"--out={job / dtype}", f"--dtype={dtype}"]
        subprocess.run(export, check=True)
        contenders[f"CTranslate2, {dtype}"] = bench.peer("ctranslate2_decoding.py", job, job / dtype, 64)
    results = in_turn(contenders, min(3, bench.rounds))
    for name, each in contenders.items():
        if "outputs" in each.rows[0]:
            results[name]["bleu"] = round(sacrebleu.corpus_bleu(each.rows[0]["outputs"], [references]).score, 2)
    return results


def first_line(bench: Bench) -> dict[str, Any]:
    """Seconds from starting the command to its first line, once an earlier start has filled the cache."""

    def seconds(python: str) -> float:
        start, command = time.perf_counter(), [python, "-m", "hiertx", "translate", *_flags(bench)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            process.stdin.write(b"A man is riding a bike.\n")
            process.stdin.close()
            assert process.stdout.readline().strip()
            return time.perf_counter() - start

    return {name: spread([seconds(python) for _ in range(4)][1:]) for name, python in bench.pythons.items()}
