"""Mammoth's own trainer on the same ids, with length buckets and fused attention."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mammoth.bin.train import main
from mammoth.trainer import Trainer

# Mammoth trains in a spawned process, which imports this file again. It takes the command line for itself.
FOLDER, REPORT = map(Path, json.loads(os.environ.setdefault("BENCHMARK_ARGUMENTS", json.dumps(sys.argv[1:]))))
JOB = json.loads((FOLDER / "job.json").read_bytes())
_accumulate = Trainer._gradient_accumulation
_tokens: list[int] = []


def _counting(trainer: Trainer, batches: Iterator[Any], *rest: Any) -> None:
    """Mammoth's own count includes each sentence's BOS, which is never predicted."""
    if len(_tokens) == JOB["window_steps"]:
        with REPORT.open("a") as file:
            print(json.dumps({"count": sum(_tokens)}), file=file)
        _tokens.clear()
    (step,) = batches
    _tokens.append(int(step[0].tgt.mask.sum()) - step[0].batch_size)
    _accumulate(trainer, [step], *rest)


Trainer._gradient_accumulation = _counting


def _write_config() -> Path:
    pairs = json.loads((FOLDER / "ids.json").read_bytes())
    # It adds BOS and EOS itself, so ours and the tag are left out. Its four special ids make up the vocabulary's size.
    for name, sentences in (
        ("source", (pair[0][1:-1] for pair in pairs)),
        ("target", (pair[1][:-1] for pair in pairs)),
    ):
        (FOLDER / name).write_text("".join(" ".join(map(str, ids)) + "\n" for ids in sentences))
    (FOLDER / "vocabulary").write_text("\n".join(map(str, range(4, JOB["vocab_size"]))))
    mean_length = sum(len(pair[1]) for pair in pairs) / len(pairs)
    task = {"src_tgt": "en-de", "path_src": str(FOLDER / "source"), "path_tgt": str(FOLDER / "target")}
    task_options = {"enc_sharing_group": ["en"], "dec_sharing_group": ["de"], "transforms": []}
    config = {
        "tasks": {"en-de": task | task_options},
        "src_vocab": {"en": str(FOLDER / "vocabulary")},
        "tgt_vocab": {"de": str(FOLDER / "vocabulary")},
        "save_model": str(FOLDER / "model"),
        "world_size": 0,
        "node_rank": 0,
        "seed": 1,
        "max_length": 256,
        "model_dim": JOB["width"],
        "enc_layers": [JOB["layers"]],
        "dec_layers": [JOB["layers"]],
        "x_transformers_opts": {
            "heads": JOB["heads"],
            "attn_dim_head": JOB["width"] // JOB["heads"],
            "ff_mult": JOB["ffn_width"] // JOB["width"],
            "attn_flash": True,
            "tie_embedding": True,
            "scaled_sinu_pos_emb": True,
        },
        # A cap on sentences, not tokens, sets the batch, so that a window has as many real tokens as the others'.
        "batch_type": "tokens",
        "batch_size": 10**6,
        "lookahead_minibatches": JOB["window_steps"],
        "max_look_ahead_sentences": round(JOB["window_steps"] * JOB["target_tokens_per_step"] / mean_length),
        "queue_size": 2 * JOB["window_steps"],
        "optim": "adam",
        "learning_rate": 1e-3,
        "max_grad_norm": 0,
        "label_smoothing": 0.1,
        **dict.fromkeys(["train_steps", "valid_steps", "save_checkpoint_steps"], 10**6),
    }
    (FOLDER / "mammoth.yaml").write_text(json.dumps(config))
    return FOLDER / "mammoth.yaml"


if __name__ == "__main__":
    sys.argv[1:] = ["--config", str(_write_config())]
    main()
