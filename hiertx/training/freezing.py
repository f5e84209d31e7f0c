"""`train.freeze`: new languages join a trained model, and all that the old ones use stays exactly as it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hiertx.config import Config
from hiertx.data.special_ids import table_rows
from hiertx.data.vocabulary import Vocabulary
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes, Side
from hiertx.training.optimizer import Frozen
from hiertx.training.transfer import nearest_relative
from hiertx.workdir import Workdir


def frozen_part(workdir: Workdir) -> Frozen | None:
    saved = workdir.corpus().get("frozen")
    return Frozen(tuple(saved["blocks"]), saved["rows"]) if saved else None


def joined(planned: Side, parent: Side) -> Side:
    """The old languages keep their table. A new one gets a new block where the planned tree parts it from all of them,
    and elsewhere uses the block of its nearest relative."""
    new = planned.languages[len(parent.languages) :]
    table = []
    for layer, old_blocks in enumerate(parent.table):
        added: dict[int, int] = {}
        blocks = list(old_blocks)
        for code in new:
            block = planned.path(code)[layer]
            if set(planned.members(layer, block)) <= set(new):
                blocks.append(added.setdefault(block, parent.block_counts[layer] + len(added)))
            else:
                blocks.append(parent.path(nearest_relative(code, planned, parent))[layer])
        table.append(blocks)
    return dataclasses.replace(planned, table=table)


def freeze(
    config: Config, planned: Routes, directions: Sequence[Direction], parent: Workdir
) -> tuple[Config, Routes, Vocabulary, dict[str, Any]]:
    """The config, routes and vocabulary to prepare with, and the entry for `corpus.json`."""
    old, vocabulary, length = parent.routes(), parent.vocabulary(), parent.corpus()["row_length"]
    routes = Routes(joined(planned.encoder, old.encoder), joined(planned.decoder, old.decoder))
    for direction in directions:
        has_new_block = any(
            block >= count for block, count in zip(routes.path(direction), old.block_counts, strict=True)
        )
        if not (has_new_block or vocabulary.lacks(direction)):
            raise UserError(
                f"With train.freeze, {direction} has nothing to train, since all its blocks and pieces are old. "
                "Leave it out of data.directions: the model will still translate it."
            )
    # The row length decides where a long line is split.
    if config.data.max_length not in (0, length):
        raise UserError(f"With train.freeze, data.max_length must stay {length}. Set it to that, or to 0.")
    sizes = dict.fromkeys(old.languages, vocabulary.size) | dict(vocabulary.earlier_sizes)
    entry = {"blocks": old.block_counts, "rows": table_rows(vocabulary.size), "vocabulary_sizes": sizes}
    return config.updated({"data.max_length": length}), routes, Vocabulary(vocabulary.model, sizes), entry
