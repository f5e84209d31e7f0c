"""How a model's weights divide into a checkpoint's items. With `train.freeze_shared`, most are stored only once."""

import jax

from hiertx.languages.routing import Routes
from hiertx.model.sharing import Frozen, Params, Sharing
from hiertx.store.checkpoints import Items
from hiertx.store.saver import FROZEN
from hiertx.store.workdir import Workdir


def trained_sharing(workdir: Workdir, routes: Routes, pieces: int) -> Sharing:
    """With what the run has frozen. `pieces` is the size of its vocabulary."""
    config, corpus, frozen = workdir.config(), workdir.corpus(), None
    if config.train.freeze_shared:
        frozen = Frozen.shared(old_pieces=corpus.parent_pieces, pieces=pieces)
    elif corpus.frozen:
        frozen = Frozen(tuple(corpus.frozen.blocks), corpus.frozen.rows)
    return Sharing.of(config.model, routes, frozen)


def as_items(sharing: Sharing, params: Params) -> Items:
    """The leaves may be arrays or shapes."""
    fixed, trained = sharing.parted(params)
    return {FROZEN: fixed, "parameters": trained}


def from_items(sharing: Sharing, items: Items, shapes: Params) -> Params:
    """Placed as `shapes` are, which a table joined from its two parts may not be."""
    whole = sharing.whole(items[FROZEN], items["parameters"])
    return jax.device_put(whole, jax.tree.map(lambda leaf: leaf.sharding, shapes))
