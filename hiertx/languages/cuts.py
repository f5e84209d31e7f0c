"""Cuts a tree into the blocks of each layer. Tables are `[layer][language] -> block`, from fine to coarse."""

from collections.abc import Sequence

from hiertx.errors import UserError
from hiertx.languages.tree import Tree


def routing_table(tree: Tree, languages: Sequence[str], layers: int) -> list[list[int]]:
    """From one block per language to one block for all."""
    table = []
    clades = [tree]
    for layer in reversed(range(layers)):
        if layer == 0 or tree.height < layers:
            clades = _cut_at_height(clades, layer)
        else:
            clades = _cut_to_size(clades, len(languages) ** (layer / (layers - 1)))
        table.append(_numbered(clades, languages))
    return table[::-1]


def counted_table(tree: Tree, languages: Sequence[str], counts: Sequence[int]) -> list[list[int]]:
    """With exactly `counts` blocks. The clade nearest the root splits first, by branch lengths, or else the largest."""
    cuts = {1: [tree]}
    depths = [(0.0, tree)]
    while inner := [each for each in depths if each[1].children]:
        depth, clade = min(inner, key=lambda each: (each[0], -len(each[1].leaves)))
        depths.remove((depth, clade))
        depths += [(depth + (child.length or 0), child) for child in clade.children]
        cuts[len(depths)] = [clade for _, clade in depths]
    if missing := [count for count in counts if count not in cuts]:
        raise UserError(f"the tree has no cut into {missing[0]} blocks. Choose from {', '.join(map(str, cuts))}.")
    return [_numbered(cuts[count], languages) for count in counts]


def _numbered(clades: Sequence[Tree], languages: Sequence[str]) -> list[int]:
    clade_of = {leaf: index for index, clade in enumerate(clades) for leaf in clade.leaves}
    numbers: dict[int, int] = {}
    return [numbers.setdefault(clade_of[code], len(numbers)) for code in languages]


def _cut_at_height(clades: Sequence[Tree], height: int) -> list[Tree]:
    cut = []
    for clade in clades:
        cut += [clade] if clade.height <= height else _cut_at_height(clade.children, height)
    return cut


def _cut_to_size(clades: list[Tree], ideal_size: float) -> list[Tree]:
    """Splits the largest clade until the mean size is at most ideal, and none is over twice that.

    The second condition matters where many small families stand beside one large one, such as Indo-European.
    """
    clades = list(clades)
    total = sum(len(clade.leaves) for clade in clades)
    while True:
        largest = max(clades, key=lambda clade: len(clade.leaves))
        if total / len(clades) <= ideal_size + 1e-9 and len(largest.leaves) <= 2 * ideal_size:
            return clades
        clades.remove(largest)
        clades += largest.children
