"""Beam search in CTranslate2, with an exported hiertx model. Each pass over the text is one window."""

import json
import os
import sys
from pathlib import Path

import ctranslate2
import sentencepiece


def main(folder: Path, model: Path, batch_size: int, report: Path) -> None:
    job, sentences = (json.loads((folder / name).read_bytes()) for name in ("job.json", "sentences.json"))
    pieces = sentencepiece.SentencePieceProcessor(str(model / "sentencepiece.model"))
    # One batch on each core is faster than all cores on one batch.
    translator = ctranslate2.Translator(str(model), inter_threads=os.cpu_count(), intra_threads=1)
    while True:
        sources = [[job["tag"], *pieces.encode(each["text"], out_type=str)] for each in sentences]
        found = translator.translate_batch(sources, beam_size=job["beam"], max_batch_size=batch_size)
        outputs = [pieces.decode(each.hypotheses[0]) for each in found]
        with report.open("a") as file:
            print(json.dumps({"count": len(sentences), "outputs": outputs}), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
