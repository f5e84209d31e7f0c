"""How the blocks of one routing table follow from those of an earlier one."""

import dataclasses
from collections import Counter

from hiertx.languages import codes
from hiertx.languages.routing import Routes, Side


def nearest_relative(language: str, new: Side, old: Side) -> str:
    """The old language that shares the most blocks with `language`, and then the longest lineage."""
    if same := codes.match(language, old.languages):
        return same

    def closeness(other: str) -> tuple[int, float]:
        known = codes.match(other, new.languages)
        paths = zip(new.path(language), new.path(known), strict=True) if known else ()
        return sum(own == theirs for own, theirs in paths), codes.kinship(language, other)

    return max(old.languages, key=closeness)


def old_blocks(new: Routes, old: Routes) -> list[list[list[int]]]:
    """`[layer][new block]` lists the old block of each language that uses it. A new language has its relative's."""
    found = []
    for side, earlier in ((new.encoder, old.encoder), (new.decoder, old.decoder)):
        paths = {code: earlier.path(nearest_relative(code, side, earlier)) for code in side.languages}
        for layer, count in enumerate(side.block_counts):
            found.append([[paths[code][layer] for code in side.members(layer, block)] for block in range(count)])
    return found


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
                blocks.append(old.path(nearest_relative(code, planned, old))[layer])
        table.append(blocks)
    return dataclasses.replace(planned, table=table)
