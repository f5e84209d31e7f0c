"""What the devices are good at. Every choice between a plain path and an accelerator's starts here."""

import jax


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _is_ampere_or_later() -> bool:
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8


def matmul_dtype(configured: str) -> str:
    """Resolved at each start, so that a run can move between machines."""
    if configured != "auto":
        return configured
    return "bfloat16" if jax.default_backend() == "tpu" or _is_ampere_or_later() else "float32"


def attention_kernel() -> str | None:
    """The `implementation` of `jax.nn.dot_product_attention` that is a fused kernel here, if there is one."""
    return "cudnn" if _is_ampere_or_later() else None
