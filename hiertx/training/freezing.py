"""`train.freeze`: new languages join a trained model, and all that the old ones use stays exactly as it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hiertx.data.special_ids import table_rows
from hiertx.data.vocabulary import Vocabulary
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes, Side
from hiertx.store.workdir import Workdir
from hiertx.training.optimizer import Frozen
from hiertx.training.transfer import nearest_relative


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


def frozen_routes(planned: Routes, old: Routes, directions: Sequence[Direction]) -> Routes:
    routes = Routes(joined(planned.encoder, old.encoder), joined(planned.decoder, old.decoder))
    for direction in directions:
        has_new_block = any(
            block >= count for block, count in zip(routes.path(direction), old.block_counts, strict=True)
        )
        if not has_new_block and set(direction) <= set(old.languages):
            raise UserError(
                f"With train.freeze, {direction} has nothing to train, since all its blocks and pieces are old. "
                "Leave it out of data.directions: the model will still translate it."
            )
    return routes


def frozen_entry(old: Routes, vocabulary: Vocabulary) -> dict[str, Any]:
    """For `corpus.json`."""
    return {
        "blocks": old.block_counts,
        "rows": table_rows(vocabulary.size),
        "vocabulary_sizes": vocabulary.earlier_sizes,
    }
