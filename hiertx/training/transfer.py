"""`train.init_from`: copies blocks from one routing table into another.

That one mechanism fine-tunes a model, branches a shared model into a tree, and starts a new language from a relative.
"""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np

from hiertx.config import ModelConfig
from hiertx.data.vocabulary import Vocabulary
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.routing import Routes, Side
from hiertx.model.blocks import Parameters, take
from hiertx.model.transformer import layer_names

_SHAPE_KEYS = ("width", "ffn_width", "heads", "encoder_layers", "decoder_layers")


def check_same_shape(new: ModelConfig, parent: ModelConfig) -> None:
    for key in _SHAPE_KEYS:
        if getattr(new, key) != getattr(parent, key):
            raise UserError(
                f"model.{key} is {getattr(new, key)}, but the run in train.init_from has {getattr(parent, key)}. "
                "Use the same value."
            )


def nearest_relative(language: str, new: Side, parent: Side) -> str:
    """The parent's language that shares the most blocks with `language`, and then the longest lineage."""
    if same := codes.match(language, parent.languages):
        return same

    def closeness(other: str) -> tuple[int, float]:
        blocks = np.equal(new.path(language), new.path(codes.match(other, new.languages) or other)).sum()
        return int(blocks), codes.kinship(language, other)

    return max(parent.languages, key=closeness)


def parent_blocks(new: Side, parent: Side) -> list[list[int]]:
    """`[layer][new block] -> parent block`: the one that most of the block's languages used."""
    paths = {code: parent.path(nearest_relative(code, new, parent)) for code in new.languages}
    return [
        [
            Counter(paths[code][layer] for code in new.members(layer, block)).most_common(1)[0][0]
            for block in range(count)
        ]
        for layer, count in enumerate(new.block_counts)
    ]


def new_tags(targets: Side, parent: Side, vocabulary: Vocabulary, parent_vocabulary: Vocabulary) -> dict[int, int]:
    """The id of each new target's tag, with that of its nearest relative's, which it starts from."""
    new = parent_vocabulary.lacks(targets.languages)
    return {vocabulary.tag(code): vocabulary.tag(nearest_relative(code, targets, parent)) for code in new}


def transferred(
    fresh: Parameters,
    parent: Parameters,
    config: ModelConfig,
    routes: Routes,
    parent_routes: Routes,
    tags: dict[int, int],
) -> Parameters:
    """`fresh` supplies the embedding rows that the parent lacks."""
    sources = parent_blocks(routes.encoder, parent_routes.encoder) + parent_blocks(
        routes.decoder, parent_routes.decoder
    )
    layers = {
        name: take(parent[name], jnp.array(blocks)) for name, blocks in zip(layer_names(config), sources, strict=True)
    }
    table = jax.lax.dynamic_update_slice(fresh["embedding"]["table"], parent["embedding"]["table"], (0, 0, 0))
    for tag, relative in tags.items():
        table = table.at[0, tag].set(table[0, relative])
    return parent | layers | {"embedding": {"table": table}}
