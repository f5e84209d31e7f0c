"""LoRA in Transformers with PEFT, at its best: length buckets that wait on the device, fused attention and AdamW,
no logits for padding, and on a GPU everything in bfloat16, with no casts. `compiled` adds torch.compile."""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from torch import Tensor
from torch.nn import functional

PAD = 1
MATRICES = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
SHARED = "shared"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = torch.bfloat16 if DEVICE.type == "cuda" else torch.float32


class Batch(NamedTuple):
    adapter: str
    inputs: dict[str, Tensor]
    # Where the target's text is among its positions, and its ids there.
    real: Tensor
    labels: Tensor


def buckets(pairs: list[list[int]], tokens: int) -> list[list[list[int]]]:
    """Sorting a whole corpus by length leaves the least padding."""
    pairs = sorted(pairs, key=lambda pair: (max(pair), pair[1], pair[0]))
    ends = itertools.accumulate(target for _, target in pairs)
    groups = itertools.groupby(zip(ends, pairs, strict=True), lambda each: each[0] // tokens)
    return [[pair for _, pair in members] for _, members in groups]


def window_of(job: dict[str, Any], corpora: dict[str, list[list[int]]]) -> list[Batch]:
    """The adapters take turns, and the batches are spread over all lengths."""
    ready = {adapter: buckets(pairs, job["batch_tokens"]) for adapter, pairs in corpora.items()}
    steps, window = job["window_steps"], []
    for number, adapter in zip(range(steps), itertools.cycle(ready)):
        lengths = torch.tensor(ready[adapter][int((number + 0.5) / steps * len(ready[adapter]))], device=DEVICE)
        source, target = (padded(side, job["vocab_size"]) for side in lengths.T)
        inputs = {"input_ids": source, "attention_mask": source != PAD, "decoder_input_ids": target}
        real = (target != PAD).flatten().nonzero()[:, 0]
        window.append(Batch(adapter, inputs, real, target.flatten()[real].roll(1)))
    return window


def padded(lengths: Tensor, vocab_size: int) -> Tensor:
    ids = torch.randint(4, vocab_size, (len(lengths), int(lengths.max())), device=DEVICE)
    return ids.masked_fill(torch.arange(ids.shape[1], device=DEVICE) >= lengths[:, None], PAD)


def adapted_model(job: dict[str, Any], adapters: list[str]) -> Any:
    sizes = {"layers": job["layers"], "attention_heads": job["heads"], "ffn_dim": job["ffn_width"], "layerdrop": 0.0}
    config = transformers.M2M100Config(
        # A multiple of 64, as hiertx's table is, makes the largest matmul much faster.
        vocab_size=job["vocab_size"] + -job["vocab_size"] % 64,
        d_model=job["width"],
        dropout=job["dropout"],
        attention_dropout=0.0,
        use_cache=False,
        **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()},
    )
    with DEVICE:
        base = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="sdpa")
    lora = peft.LoraConfig(r=job["rank"], target_modules=MATRICES)
    model = peft.get_peft_model(base, lora, adapter_name=adapters[0])
    for name in adapters[1:]:
        model.add_adapter(name, lora)
    return model.to(DEVICE, DTYPE).train()


class Run:
    def __init__(self, job: dict[str, Any], windows: dict[str, list[Batch]], is_compiled: bool) -> None:
        adapters = list(dict.fromkeys(batch.adapter for window in windows.values() for batch in window))
        self._model, self._windows, self._active = adapted_model(job, adapters), windows, ""
        self._base, self._smoothing = self._model.get_base_model(), job["label_smoothing"]
        self._optimizers = {}
        for name in adapters:
            own = [value for key, value in self._model.named_parameters() if f".{name}." in key and "lora_" in key]
            self._optimizers[name] = torch.optim.AdamW(own, 1e-4, fused=True)
        self._loss = torch.compile(self._plain_loss, dynamic=True) if is_compiled else self._plain_loss
        # Layer by layer, so that one encoder layer and one decoder layer are all that has to compile.
        for layer in (*self._base.model.encoder.layers, *self._base.model.decoder.layers) if is_compiled else ():
            layer.compile(dynamic=True)

    def _plain_loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self._base.lm_head(hidden), labels, label_smoothing=self._smoothing)

    def window(self, name: str) -> dict[str, Any]:
        start, batches = time.perf_counter(), self._windows[name]
        for batch in batches:
            if batch.adapter != self._active:
                self._model.set_adapter(batch.adapter)
                self._active = batch.adapter
            hidden = self._base.model(**batch.inputs).last_hidden_state
            loss = self._loss(hidden.flatten(0, 1)[batch.real], batch.labels)
            loss.backward()
            self._optimizers[batch.adapter].step()
            self._optimizers[batch.adapter].zero_grad()
        assert loss.isfinite().item()  # It also waits for the device.
        seconds = time.perf_counter() - start
        positions = sum(batch.inputs["decoder_input_ids"].numel() for batch in batches)
        return {"tokens": sum(len(batch.real) for batch in batches), "positions": positions, "seconds": seconds}


def main(job: dict[str, Any], is_compiled: bool) -> None:
    start = time.perf_counter()
    torch.manual_seed(0)
    mixed = window_of(job, {SHARED: [pair for pairs in job["sentences"].values() for pair in pairs]})
    if is_compiled:
        # Each adapter would be compiled anew, and cannot be faster than one that is never switched.
        windows = {"PEFT compiled, one adapter": mixed}
    else:
        windows = {"PEFT, one adapter": mixed, "PEFT, an adapter for each direction": window_of(job, job["sentences"])}
    run = Run(job, windows, is_compiled)
    for name in windows:
        run.window(name)
    versions = ", ".join(f"{each.__name__} {each.__version__}" for each in (torch, transformers, peft))
    setup = f"{versions}, {DTYPE}, {DEVICE.type}, ready in {time.perf_counter() - start:.0f} s"
    print(json.dumps(list(windows)), flush=True)
    for name in sys.stdin:
        print(json.dumps(run.window(name.strip()) | {"setup": setup}), flush=True)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2] == "compiled")
