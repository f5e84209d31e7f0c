"""The PyTorch Transformer of `pytorch_training.py` on a GPU, compiled, in bfloat16, with fused Adam.

This is its best case: all sentences have one length, so there is no padding, no mask, and FlashAttention applies.
It prints a line once it is ready, and answers each line on stdin with the seconds that a step took in one window.
"""

import json
import sys
import time
from typing import Any

import torch
from jaxtyping import Float
from pytorch_training import Ids, Tokens, Transformer
from torch import Tensor
from torch.nn import functional

_WARM_UP_STEPS = 3


def main(job: dict[str, Any]) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    with device:
        model = Transformer(job)
        source, target = torch.randint(4, job["vocab_size"], (2, job["sentences"], job["sentence_tokens"]))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def loss_of(x: Tokens, target: Ids) -> Float[Tensor, ""]:
        logits = functional.linear(model.decoder_norm(x).flatten(0, 1), model.table)
        return functional.cross_entropy(logits.float(), target.flatten(), label_smoothing=0.1)

    # Layers of one kind share their code, so this compiles in a fraction of the whole model's time.
    compiled = torch.compile if job["compile"] else lambda function: function
    encoder, decoder = ([compiled(layer) for layer in side] for side in (model.encoder, model.decoder))
    embed, encoder_norm, loss_of = compiled(model.embed), compiled(model.encoder_norm), compiled(loss_of)

    def run(steps: int) -> None:
        for _ in range(steps):
            with torch.autocast(device.type, torch.bfloat16):
                memory, x = embed(source), embed(target.roll(1, -1))
                for layer in encoder:
                    memory = layer(memory, None)
                memory = encoder_norm(memory)
                for layer in decoder:
                    x = layer(x, None, memory)
                loss = loss_of(x, target)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert loss.isfinite().item()

    run(_WARM_UP_STEPS)
    torch.cuda.empty_cache()
    print(f"PyTorch {torch.__version__}", flush=True)
    for _ in sys.stdin:
        run(1)
        start = time.perf_counter()
        run(job["window_steps"])
        print((time.perf_counter() - start) / job["window_steps"], flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
