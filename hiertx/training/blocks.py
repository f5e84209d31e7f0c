"""Copies the blocks of the layers: from one routing table into another, and from the shared route into a tree."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from hiertx.inference.model import Model
from hiertx.languages.relatives import commonest, old_blocks
from hiertx.model.sharing import Params, take
from hiertx.training.step import Recipe, State, shardings_of, state_shapes


def copied_layers(params: Params, old: Model, new: Model) -> Params:
    """`params` are laid out for `old`, and the result for `new`. What is not a layer stays as it is."""
    sharing, copied = new.module.sharing, dict(params)
    for layer, by_block in zip(sharing.layers, old_blocks(new.routes, old.routes), strict=True):
        each_own = [commonest(blocks) for blocks in by_block]
        one_for_all = [commonest([block for blocks in by_block for block in blocks])]
        # Taking from a part that was shared gives its one block, whatever the number.
        copied[layer] = {
            part: take(stack, jnp.array(each_own if sharing.blocks(layer, part) > 1 else one_for_all))
            for part, stack in params[layer].items()
        }
    return copied


@functools.lru_cache(maxsize=4)
def branching(recipe: Recipe) -> Callable[[State], State]:
    """For `train.shared_first`, in which all languages use each stack's first block: copies that to the others.

    Moments are copied too, so that neither the model's output nor its step size jumps.
    """

    def copy_first_blocks(state: State) -> State:
        return jax.tree.map(lambda stack: jnp.broadcast_to(stack[:1], stack.shape), state)

    return jax.jit(copy_first_blocks, donate_argnums=0, out_shardings=shardings_of(state_shapes(recipe)))
