"""A flipped bit inside a data file can load without complaint, so each saved tree has a checksum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, UInt32

MODULUS = 2**32


@jax.jit
def _sum_of_words(array: Array) -> UInt32[Array, ""]:
    words = array if array.dtype.itemsize == 4 else array.astype(jnp.float32)
    return jax.lax.bitcast_convert_type(words, jnp.uint32).sum()


def checksum(tree: PyTree) -> int:
    """An integer sum is the same on every mesh, and the sums of a tree's parts add up to its own."""
    # Array by array, since few shapes occur, and one program for the whole tree takes seconds to compile.
    return sum(int(_sum_of_words(leaf)) for leaf in jax.tree.leaves(tree)) % MODULUS
