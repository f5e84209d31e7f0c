"""Checks the accelerator paths against the plain ones on one device, and then times them at the papers' sizes.

python -m benchmarks.accelerator            # sized for an 80 GB GPU
python -m benchmarks.accelerator --tiny     # only tries this script; its timings mean nothing
"""

import argparse
import dataclasses
import functools
import os
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import hiertx
from benchmarks import svcca
from benchmarks.synthetic import SyntheticRun
from configs import kudugunta
from hiertx import backend
from hiertx.config import ModelConfig, flatten
from hiertx.data.packing import pack
from hiertx.data.row_lengths import RowLengths
from hiertx.data.tokenizer import EncodedPair, SpecialIds
from hiertx.model.loss import summed_loss
from hiertx.model.sharing import Params, Sharing
from hiertx.model.transformer import Transformer, initial_params

# NVIDIA's figure for dense bfloat16 on the SXM card.
_PEAK_TFLOPS = {"NVIDIA H100 80GB HBM3": 989.0}
_TINY = {"model.width": 32, "model.ffn_width": 64, "model.heads": 2, "model.encoder_layers": 1}
_TINY |= {"model.decoder_layers": 1, "data.vocab_size": 640, "train.batch_tokens": 512}


def _check(name: str, error: float, tolerance: float) -> bool:
    print(f"{'ok' if error <= tolerance else 'FAILED'}: {name} differs by {error:.1e} (allowed: {tolerance:.0e})")
    return bool(error <= tolerance)


def check_gradients() -> bool:
    rng = np.random.default_rng(0)
    special = SpecialIds()
    lengths = rng.integers(1, 30, (40, 2))
    pairs = [EncodedPair(*([*rng.integers(4, 640, n), special.eos] for n in pair)) for pair in lengths]
    packed = pack(pairs, RowLengths(64, 64), special)
    # One group, whose last row is all padding.
    source, target = (np.pad(side, ((0, 1), (0, 0)))[None] for side in (packed.source, packed.target))
    config = ModelConfig(heads=2, encoder_layers=1, decoder_layers=1)
    plain = Transformer(config, 640, Sharing.of(config))
    params = jax.jit(initial_params, static_argnums=0)(plain, 0)

    def gradient(module: Transformer) -> jax.Array:
        def loss(params: Params) -> jax.Array:
            output: Any = module.apply({"params": params}, source, target, method="forward")
            return summed_loss(module, params, output, jnp.asarray(target))

        return ravel_pytree(jax.jit(jax.grad(loss))(params))[0]

    with jax.default_matmul_precision("highest"):
        exact = gradient(plain)
    passed = True
    for fused in (False, True):
        rounded = dataclasses.replace(config, dtype="bfloat16", fused_attention=fused)
        found = gradient(plain.clone(config=rounded, tuned=True))
        name = f"the bfloat16 gradient with {(fused and backend.attention_kernel()) or 'plain'} attention"
        passed &= _check(name, float(jnp.linalg.norm(found - exact) / jnp.linalg.norm(exact)), 0.05)
    return passed


def svcca_of_103_languages(samples: int, width: int) -> bool:
    stack = svcca.languages(103, samples, width, decay=4.15)
    work = functools.partial(hiertx.svcca_matrix, jax.device_put(stack))
    found = float(work()[0, 1])
    seconds = statistics.median(svcca.seconds(work) for _ in range(3))
    print(f"SVCCA, 103 languages, n={samples}, d={width}: {seconds:.1f} s")
    return _check(
        "its score against NumPy's in float64", abs(found - svcca.numpy_svcca(*stack[:2].astype(float))), 1e-4
    )


def time_big(sharing: str, changes: dict[str, int], peak_tflops: float | None) -> None:
    """Twelve languages a side, since the weights of a tree of 100 do not fit one GPU."""
    one_device = {"train.batch_tokens": 2**15, "train.groups": 4, "model.remat": False}
    run = SyntheticRun(flatten(kudugunta.get_config(sharing).to_dict()) | one_device | changes, languages=12)
    run.run(2)
    seconds = sorted(svcca.seconds(lambda: run.run(10)) / 10 for _ in range(5))
    tflops = run.flops / seconds[2] / 1e12
    print(
        f"Transformer-Big, {sharing}: {seconds[2]:.3f} s a step ({seconds[0]:.3f} to {seconds[-1]:.3f}), "
        f"{run.tokens / seconds[2]:,.0f} tokens/s, {tflops:.0f} TFLOP/s"
        + (f", {tflops / peak_tflops:.0%} utilisation" if peak_tflops else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--batch_tokens", type=int, default=2**15, help="lower it if memory runs out")
    parser.add_argument("--peak_tflops", type=float, help="the device's dense bfloat16 peak; known for the H100 SXM")
    given = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.92")
    if backend.is_cpu() and not given.tiny:
        parser.error("JAX found no accelerator. Install the cuda or tpu extra, or pass --tiny.")
    kind = jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {kind}")
    passed = check_gradients() & svcca_of_103_languages(*((200, 16) if given.tiny else (3000, 1024)))
    for sharing in ("full", "tree"):
        changes = _TINY if given.tiny else {"train.batch_tokens": given.batch_tokens}
        time_big(sharing, changes, given.peak_tflops or _PEAK_TFLOPS.get(kind))
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
