"""Scores runs as the published results on Multi30k are scored: beam 5, and BLEU on the tokens as they stand.

python experiments/multi30k/score.py data/multi30k-tok test runs/multi30k-0 runs/multi30k-1 runs/multi30k-2
"""

import argparse
import json
from pathlib import Path

import sacrebleu

import hiertx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="as prepare.py wrote it")
    parser.add_argument("split", choices=("dev", "test"))
    parser.add_argument("workdirs", type=Path, nargs="+")
    parser.add_argument("--length_penalty", type=float, default=1.0)
    parser.add_argument("--step", type=int, default=7500, help="the end of the cool-down")
    given = parser.parse_args()
    sources, references = (
        (given.corpus / f"{given.split}.{code}").read_text(encoding="utf-8").splitlines() for code in ("en", "de")
    )
    for workdir in given.workdirs:
        model = hiertx.load(workdir, step=given.step)
        outputs = model.translate(sources, "en", "de", beam=5, length_penalty=given.length_penalty)
        bleu = sacrebleu.corpus_bleu(outputs, [references], tokenize="none", force=True)
        row = {"run": workdir.name, "split": given.split, "bleu": round(bleu.score, 2)}
        print(json.dumps(row | {"length_ratio": round(bleu.sys_len / bleu.ref_len, 3)}), flush=True)


if __name__ == "__main__":
    main()
