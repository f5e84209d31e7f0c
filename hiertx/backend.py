"""What the devices are good at. Every choice between a plain path and an accelerator's starts here."""

import functools
from pathlib import Path

import jax


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _is_ampere_or_later() -> bool:
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8


@functools.cache
def _cpu_gains_from_bfloat16() -> bool:
    """On the same CPU, JAX 0.10 is slower with it than without."""
    description = Path("/proc/cpuinfo")
    return jax.__version_info__ >= (0, 12) and description.exists() and "avx512_bf16" in description.read_text()


def matmul_dtype(configured: str) -> str:
    """Resolved at each start, so that a run can move between machines."""
    if configured != "auto":
        return configured
    gains = _cpu_gains_from_bfloat16() if is_cpu() else jax.default_backend() == "tpu" or _is_ampere_or_later()
    return "bfloat16" if gains else "float32"


def attention_kernel() -> str | None:
    """The `implementation` of `jax.nn.dot_product_attention` that is a fused kernel here, if there is one."""
    return "cudnn" if _is_ampere_or_later() else None
