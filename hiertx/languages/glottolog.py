"""Glottolog's own Newick, whose labels read `German [stan1295][deu]-l-` and whose languages may be inner nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hiertx.languages import codes
from hiertx.languages.table import ANY_MEMBER
from hiertx.languages.tree import Tree

_LABEL = re.compile(r"(?P<name>.*) \[(?P<glottocode>[a-z0-9]{4}\d{4})\](\[(?P<iso639_3>[^\[\]]+)\])?(-l-)?")
_PSEUDO_FAMILY = re.compile(
    r"Bookkeeping|Pending Report Release|Unclassifiable|Unattested|.* [({]Unattested[)}]|Artificial Language"
    r"|Mixed Language|Pidgin|.*-based pidgin|(.* )?Speech Register|(L1 |Pidgin )?Sign Language|Auxiliary Sign Systems"
)


def is_label(text: str) -> bool:
    return _LABEL.fullmatch(text) is not None


def is_pseudo_family(name: str) -> bool:
    """Glottolog files some languages by what kind they are, which says nothing of their kinship."""
    return _PSEUDO_FAMILY.fullmatch(name) is not None


def with_leaves(tree: Tree, languages: Sequence[str]) -> Tree:
    """`tree` with a leaf for each of `languages`, under the node that has its label. Any other tree stays as it is."""
    labels = {
        key: found.string
        for found in map(_LABEL.fullmatch, _names(tree))
        if found
        for key in found.group("name", "glottocode", "iso639_3")
    }
    if not labels:
        return tree
    own_leaves = codes.Index(leaf for leaf in tree.leaves if not is_label(leaf))
    new_leaves = defaultdict(list)
    for code in languages:
        label = next((labels[key] for key in _keys(code) if key in labels), None)
        if label and own_leaves.match(code) is None:
            new_leaves[label].append(Tree(code))

    def grown(node: Tree) -> Tree:
        children = list(new_leaves[node.name])
        for child in map(grown, node.children):
            children += _related_groups(child)
        found = _LABEL.fullmatch(node.name)
        # A leaf keeps its whole label, since a bare name such as Fon could be taken for a code.
        return Tree(found["name"] if found and children else node.name, tuple(children), node.length)

    return grown(tree)


def _related_groups(node: Tree) -> Sequence[Tree]:
    return node.children if is_pseudo_family(node.name) else [node]


def _names(tree: Tree) -> Iterator[str]:
    yield tree.name
    for child in tree.children:
        yield from _names(child)


def _keys(code: str) -> list[str]:
    """What a label may call the language, best first. A tree without dialects has only Norwegian for Bokmål."""
    known = codes.lookup(code)
    if known is None:
        return [code]
    name = known.ancestry[-2] if known.name.endswith(ANY_MEMBER) else known.ancestry[-1]
    return [known.iso639_3, name, codes.macrolanguage(known.iso639_3)]
