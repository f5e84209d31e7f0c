"""The PyTorch Transformer of `pytorch_training.py` from raw text to a dev BLEU, with hiertx's own recipe.

It appends a line of JSON to its report after each validation.
"""

import itertools
import json
import random
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import sacrebleu
import sentencepiece
import torch
from pytorch_training import BOS, PAD, Attention, Ids, OneDnnLinear, Tokens, Transformer, padded
from torch import Tensor
from torch.nn import functional

_EOS, _DECODING_BATCH = 3, 256
_Pairs = list[tuple[list[int], list[int]]]


def learned_vocabulary(lines: list[str], size: int) -> Any:
    model, ids = BytesIO(), {"pad_id": PAD, "unk_id": 1, "bos_id": BOS, "eos_id": _EOS}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, model_type="bpe", vocab_size=size, character_coverage=1.0,
        minloglevel=2, **ids,
    )  # fmt: skip
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue(), add_eos=True)


def endless_batches(pairs: _Pairs, tokens: int) -> Iterator[list[Ids]]:
    """Of similar lengths, and drawn anew in each epoch."""
    while True:
        random.shuffle(pairs)
        pairs.sort(key=lambda pair: max(map(len, pair)))
        ends = itertools.accumulate(len(target) for _, target in pairs)
        groups = itertools.groupby(zip(ends, pairs, strict=True), lambda each: each[0] // tokens)
        batches = [[pair for _, pair in members] for _, members in groups]
        for batch in random.sample(batches, len(batches)):
            yield [padded([pair[side] for pair in batch]) for side in (0, 1)]


def _heads(attention: Attention, projected: Tokens, parts: int) -> list[Tensor]:
    return [part.unflatten(-1, (attention.heads, -1)).transpose(1, 2) for part in projected.chunk(parts, -1)]


def _attended(attention: Attention, *arguments: Any) -> Tokens:
    return attention.output(functional.scaled_dot_product_attention(*arguments).transpose(1, 2).flatten(2))


@torch.inference_mode()
def greedy(model: Any, source: Ids) -> list[list[int]]:
    """With a key-value cache."""
    mask, memory = (source != PAD)[:, None, None], model.embed(source)
    for layer in model.encoder:
        memory = layer(memory, mask)
    memory = model.encoder_norm(memory)
    sources = [_heads(layer.cross, layer.cross.other(memory), 2) for layer in model.decoder]
    caches = [[each[:, :, :0] for each in own] for own in sources]
    output = torch.full((len(source), 1), BOS)
    while output.shape[1] < 2 * source.shape[1] + 8 and not (output == _EOS).any(1).all():
        x = model.embed(output)[:, -1:]
        for layer, cache, remembered in zip(model.decoder, caches, sources, strict=True):
            own, cross = layer.attention, layer.cross
            queries, *new = _heads(own, own.own(own.norm(x)), 3)
            cache[:] = (torch.cat(both, 2) for both in zip(cache, new, strict=True))
            x = x + _attended(own, queries, *cache)
            x = x + _attended(cross, *_heads(cross, cross.own(cross.norm(x)), 1), *remembered, mask)
            x = x + layer.feed_forward(x)
        output = torch.cat([output, (model.decoder_norm(x) @ model.table.T).argmax(-1)], 1)
    return [list(itertools.takewhile(_EOS.__ne__, row[1:])) for row in output.tolist()]


def dev_bleu(model: Transformer, pieces: Any, dev: list[list[str]]) -> float:
    sources, references = zip(*sorted(dev, key=lambda pair: len(pair[0])), strict=True)
    ids = pieces.encode(list(sources))
    model.eval()
    parts = (padded(ids[start : start + _DECODING_BATCH]) for start in range(0, len(ids), _DECODING_BATCH))
    outputs = [pieces.decode(each) for part in parts for each in greedy(model, part)]
    model.train()
    return sacrebleu.corpus_bleu(outputs, [references]).score


def optimizers_of(model: Transformer, job: dict[str, Any]) -> list[torch.optim.Optimizer]:
    matrices = [each for each in model.parameters() if each.ndim == 2 and each is not model.table]
    vectors = [each for each in model.parameters() if each.ndim == 1]
    rate, decay = job["learning_rate"], job["weight_decay"]
    others = [{"params": [model.table], "weight_decay": decay}, {"params": vectors, "weight_decay": 0.0}]
    return [
        torch.optim.Muon(matrices, rate, decay, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, betas=(0.9, 0.98), fused=True),
    ]


def share_of_peak_rate(step: int, job: dict[str, Any]) -> float:
    warmup = min(job["warmup_steps"], job["steps"] / 5)
    cooling = min(1.0, (job["steps"] - step + 1) / (job["cooldown"] * job["steps"] + 1))
    return min(step / warmup, 1.0, (job["warmup_steps"] / step) ** 0.5) * cooling


def main(folder: Path, mode: str, report: Path) -> None:
    job, train, dev = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("job", "train", "dev"))
    torch.manual_seed(0)
    random.seed(0)
    torch.set_flush_denormal(True)
    if mode == "onednn":
        functional.linear = OneDnnLinear.apply
    pieces = learned_vocabulary([line for pair in train for line in pair], job["vocab_size"])
    pairs = list(zip(*(pieces.encode(list(side)) for side in zip(*train, strict=True)), strict=True))
    model = Transformer(job)
    optimizers = optimizers_of(model, job)
    batches = endless_batches(pairs, job["batch_tokens"])
    for step, (source, target) in zip(range(1, job["steps"] + 1), batches, strict=False):
        with torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
            loss = model(source, target, target.flatten().nonzero()[:, 0])
        loss.backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = job["learning_rate"] * share_of_peak_rate(step, job)
            optimizer.step()
            optimizer.zero_grad()
        if step % job["validate_every"] == 0 or step == job["steps"]:
            with report.open("a") as file:
                print(json.dumps({"step": step, "dev": {"bleu": dev_bleu(model, pieces, dev)}}), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
