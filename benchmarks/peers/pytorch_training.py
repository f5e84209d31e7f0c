"""A tuned PyTorch Transformer of hiertx's shape: length buckets, fused projections, attention and Adam, and no logits
for padding."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

PAD, BOS = 0, 2
Ids = Int[Tensor, "sentences length"]
Tokens = Float[Tensor, "sentences length width"]
Mask = Bool[Tensor, "sentences 1 1 keys"]


class OneDnnLinear(torch.autograd.Function):
    """PyTorch sends float32 matmuls to MKL, which on an AMD CPU can have less than half the speed of oneDNN."""

    @staticmethod
    def times_transposed(x: Float[Tensor, "*a b"], y: Float[Tensor, "c b"], bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, y, bias, "none", [], "")

    @staticmethod
    def forward(saved: Any, x: Tokens, weight: Float[Tensor, "out width"], bias: Tensor | None = None) -> Tensor:
        saved.save_for_backward(x, weight)
        saved.has_bias = bias is not None
        # The result is a view, which autograd would not let the ReLU overwrite.
        return OneDnnLinear.times_transposed(x, weight, bias).detach()

    @staticmethod
    def backward(saved: Any, gradient: Float[Tensor, "*tokens out"]) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), times = saved.saved_tensors, OneDnnLinear.times_transposed
        x, flat = x.flatten(0, -2), gradient.flatten(0, -2)
        of_weight = times(x.T, flat.T).T if x.shape[1] < flat.shape[1] else times(flat.T, x.T)
        return times(gradient, weight.T), of_weight, flat.sum(0) if saved.has_bias else None


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, cross: bool) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.own = nn.Linear(width, width if cross else 3 * width, bias=False)
        self.other = nn.Linear(width, 2 * width, bias=False) if cross else None
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, x: Tokens, mask: Mask | None, memory: Tokens | None = None, causal: bool = False) -> Tokens:
        own = self.own(self.norm(x))
        parts = (own, *self.other(memory).chunk(2, -1)) if self.other else own.chunk(3, -1)
        queries, keys, values = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, job: dict[str, Any], decoder: bool) -> None:
        super().__init__()
        width, hidden = job["width"], job["ffn_width"]
        self.attention = Attention(width, job["heads"], cross=False)
        self.cross = Attention(width, job["heads"], cross=True) if decoder else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width)
        )
        self.dropout = nn.Dropout(job["dropout"])

    def forward(self, x: Tokens, source_mask: Mask | None, memory: Tokens | None = None) -> Tokens:
        x = x + self.dropout(self.attention(x, None if self.cross else source_mask, causal=bool(self.cross)))
        if self.cross:
            x = x + self.dropout(self.cross(x, source_mask, memory))
        return x + self.dropout(self.feed_forward(x))


class Transformer(nn.Module):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        width = job["width"]
        self.table = nn.Parameter(torch.randn(job["vocab_size"], width) * width**-0.5)
        angles = torch.arange(1024)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
        self.positions = torch.cat([angles.sin(), angles.cos()], -1)
        self.encoder = nn.ModuleList(Layer(job, decoder=False) for _ in range(job["layers"]))
        self.decoder = nn.ModuleList(Layer(job, decoder=True) for _ in range(job["layers"]))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(job["dropout"])

    def embed(self, ids: Ids) -> Tokens:
        scale = self.table.shape[1] ** 0.5
        return self.dropout(functional.embedding(ids, self.table) * scale + self.positions[: ids.shape[1]])

    def forward(self, source: Ids, target: Ids, real: Int[Tensor, " tokens"]) -> Float[Tensor, ""]:
        mask = (source != PAD)[:, None, None]
        memory = self.embed(source)
        for layer in self.encoder:
            memory = layer(memory, mask)
        memory = self.encoder_norm(memory)
        x = self.embed(functional.pad(target[:, :-1], (1, 0), value=BOS))
        for layer in self.decoder:
            x = layer(x, mask, memory)
        logits = functional.linear(self.decoder_norm(x).flatten(0, 1)[real], self.table, None)
        return functional.cross_entropy(logits.float(), target.flatten()[real], label_smoothing=0.1)


def batches(pairs: list[list[list[int]]], tokens: int, count: int) -> list[list[Ids]]:
    """PyTorch's best case. Sorting the whole corpus by length leaves the least padding, and every window repeats the
    same batches, spread over all lengths, so that oneDNN builds no kernel for a new shape."""
    pairs = sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]), len(pair[0])))
    ends = itertools.accumulate(len(target) for _, target in pairs)
    groups = itertools.groupby(zip(ends, pairs, strict=True), lambda each: each[0] // tokens)
    ready = [[pair for _, pair in members] for _, members in groups]
    chosen = (ready[int((number + 0.5) * len(ready) / count)] for number in range(count))
    return [[padded([pair[side] for pair in batch]) for side in (0, 1)] for batch in chosen]


def padded(sentences: list[list[int]]) -> Ids:
    return nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in sentences], batch_first=True)


def main(folder: Path, dtype: str, mode: str, report: Path) -> None:
    job, pairs = (json.loads((folder / name).read_bytes()) for name in ("job.json", "ids.json"))
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    if mode == "onednn":
        functional.linear = OneDnnLinear.apply
    model = Transformer(job)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    loss_of = torch.compile(model, dynamic=True) if mode == "compile" else model
    window = batches(pairs, job["target_tokens_per_step"], job["window_steps"])
    while True:
        tokens = 0
        for source, target in window:
            real = target.flatten().nonzero()[:, 0]
            with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = loss_of(source, target, real)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            tokens += len(real)
        with report.open("a") as file:
            print(json.dumps({"count": tokens, "loss": loss.item()}), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
