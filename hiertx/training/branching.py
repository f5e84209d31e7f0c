"""`train.shared_first`: a tree's languages all use each layer's first block, until it is copied to the others."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from hiertx.config import TrainConfig
from hiertx.training.schedule import Progress
from hiertx.training.step import State, shardings_of


def is_due(config: TrainConfig, progress: Progress) -> bool:
    reached = progress.step >= round(config.shared_first * config.steps)
    return progress.sharing and (reached or progress.stalled_at is not None)


def copying_first_blocks(shapes: State) -> Callable[[State], State]:
    """Weights and moments alike, so that neither the model's output nor its step size jumps."""

    def copy_first_blocks(state: State) -> State:
        return jax.tree.map(lambda stack: jnp.broadcast_to(stack[:1], stack.shape), state)

    return jax.jit(copy_first_blocks, donate_argnums=0, out_shardings=shardings_of(shapes))
