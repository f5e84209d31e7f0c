"""Low-rank branches: a routed matrix is `kernel + down @ up`, summed over a language's ancestors in the tree."""

import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float

from hiertx.model.sharing import FACTORS, Params

Down = Float[Array, "#groups *cuts inputs rank"]
Up = Float[Array, "#groups *cuts rank features"]


def side_by_side(down: Down, up: Up) -> tuple[Float[Array, "#groups inputs ranks"], Float[Array, "#groups ranks _"]]:
    """The sum of the ancestors' products is one product, of their factors laid side by side."""
    groups, inputs, features = len(down), down.shape[-2], up.shape[-1]
    return jnp.moveaxis(down, -2, 1).reshape(groups, inputs, -1), up.reshape(groups, -1, features)


def difference(down: Down, up: Up) -> Float[Array, "#groups inputs features"]:
    return jnp.matmul(*side_by_side(down, up), precision="highest")


def merged(gathered: Params) -> Params:
    """Gathered parameters as those of a model without branches, which then costs nothing more to run."""
    flat = traverse_util.flatten_dict(gathered)
    for dense in [path[:-1] for path in flat if path[-1] == "down"]:
        flat[*dense, "kernel"] += difference(*(flat.pop((*dense, factor)) for factor in FACTORS))
    return traverse_util.unflatten_dict(flat)
