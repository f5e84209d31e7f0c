"""How the blocks of one routing table follow from those of an earlier one."""

import dataclasses
from collections import Counter

from hiertx.languages import codes
from hiertx.languages.routing import Side


def nearest_relative(language: str, new: Side, old: Side) -> str:
    """The old language that shares the most blocks with `language`, and then the longest lineage."""
    if same := codes.match(language, old.languages):
        return same

    return max(old.languages, key=lambda other: (shared_blocks(language, other, new), codes.kinship(language, other)))


def shared_blocks(language: str, other: str, side: Side) -> int:
    known = codes.match(other, side.languages)
    paths = zip(side.path(language), side.path(known), strict=True) if known else ()
    return sum(own == theirs for own, theirs in paths)


def _old_path(language: str, new: Side, old: Side) -> list[int]:
    """A side that names no languages has one path for all."""
    return old.path(nearest_relative(language, new, old) if old.languages else language)


def commonest(blocks: list[int]) -> int:
    return Counter(blocks).most_common(1)[0][0]


def grafted(planned: Side, old: Side) -> Side:
    """The old languages keep their table, as freezing needs.

    A new one gets a new block where the planned tree parts it from all of them, and elsewhere uses the block of its
    nearest relative.
    """
    new = planned.languages[len(old.languages) :]
    table = []
    for layer, kept in enumerate(old.table):
        added: dict[int, int] = {}
        blocks = list(kept)
        for code in new:
            block = planned.path(code)[layer]
            if set(planned.members(layer, block)) <= set(new):
                blocks.append(added.setdefault(block, old.block_counts[layer] + len(added)))
            else:
                blocks.append(_old_path(code, planned, old)[layer])
        table.append(blocks)
    return dataclasses.replace(planned, table=table)
