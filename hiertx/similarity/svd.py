"""An SVD that cannot deadlock on a CPU.

jaxlib's batched LAPACK kernels occupy a thread of XLA's pool while they wait for work that they gave to that same pool.
As many of them at once as there are threads wait forever, as on a mesh with more virtual devices than cores.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, Float

AnyMesh = Mesh | AbstractMesh | None


def may_batch(array: Array, mesh: AnyMesh) -> bool:
    """On a CPU, only in a program of our own on one device, where the SVDs are known to follow one another."""
    alone = not isinstance(array, jax.core.Tracer) and (mesh is None or mesh.size == 1)
    return alone or jax.default_backend() != "cpu"


def thin_svd(matrix: Float[Array, "m n"], batched: bool, compute_uv: bool = True) -> Any:
    """Unless `batched`, `vmap` turns it into a loop."""
    svd = functools.partial(jnp.linalg.svd, full_matrices=False, compute_uv=compute_uv)
    if batched:
        return svd(matrix)
    looped = jax.custom_jvp(jax.custom_batching.sequential_vmap(lambda each: svd(each)))
    # By itself, `sequential_vmap` has no reverse-mode derivative.
    looped.defjvp(functools.partial(jax.jvp, svd))
    return looped(matrix)
