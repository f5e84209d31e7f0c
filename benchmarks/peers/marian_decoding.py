"""Beam search with Marian in Transformers, which has a key-value cache. Each pass over the text is one window.

The weights are random, so each output is made to end at the length of hiertx's translation of that sentence.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from jaxtyping import Float, Int
from torch import Tensor

PAD, BOS, EOS = 0, 2, 3


class EndAt(transformers.LogitsProcessor):
    def __init__(self, lengths: Int[Tensor, " hypotheses"]) -> None:
        self.lengths = lengths

    def __call__(self, ids: Int[Tensor, "hypotheses so_far"], scores: Float[Tensor, "hypotheses vocabulary"]) -> Tensor:
        scores[:, EOS] = torch.where(self.lengths <= ids.shape[1], 1e4, -torch.inf)
        return scores


def main(folder: Path, batch_size: int, report: Path) -> None:
    job, sentences = (json.loads((folder / name).read_bytes()) for name in ("job.json", "sentences.json"))
    sides = {
        f"{side}_{name}": job[key]
        for side in ("encoder", "decoder")
        for name, key in (("layers", "layers"), ("attention_heads", "heads"), ("ffn_dim", "ffn_width"))
    }
    ids: dict[str, Any] = {
        "pad_token_id": PAD,
        "decoder_start_token_id": BOS,
        "eos_token_id": EOS,
        "forced_eos_token_id": None,
    }
    config = transformers.MarianConfig(
        vocab_size=job["vocab_size"], d_model=job["width"], activation_function="relu", **sides, **ids
    )
    model = transformers.MarianMTModel(config).eval()
    sentences.sort(key=lambda each: len(each["source"]))
    while True:
        for start in range(0, len(sentences), batch_size):
            batch = sentences[start : start + batch_size]
            source = torch.nn.utils.rnn.pad_sequence([torch.tensor(each["source"]) for each in batch], batch_first=True)
            lengths = torch.tensor([each["output_length"] for each in batch])
            with torch.inference_mode():
                output = model.generate(
                    source,
                    attention_mask=source != PAD,
                    num_beams=job["beam"],
                    early_stopping=True,
                    max_new_tokens=int(lengths.max()),
                    logits_processor=[EndAt(lengths.repeat_interleave(job["beam"]))],
                )
            assert ((output == EOS).int().argmax(1) == lengths).all()
        with report.open("a") as file:
            print(json.dumps({"count": len(sentences)}), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
