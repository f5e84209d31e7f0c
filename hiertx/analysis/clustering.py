"""Trees and maps from a similarity matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.cluster import hierarchy
from scipy.linalg import orthogonal_procrustes
from sklearn.manifold import spectral_embedding

from hiertx.analysis.layer_scores import LayerScores, Measure, Square, layer_scores, pairs_of
from hiertx.analysis.views import View
from hiertx.languages import codes, newick
from hiertx.languages.tree import Tree, linguistic_tree

FEWEST_FOR_A_MAP = 4
# One under what a Newick file may have, because languages that were not compared join a tree at a new root.
MOST_LEVELS = newick.MAX_NESTING - 1
Points = Float[np.ndarray, "languages 2"]
# SciPy's linkage matrix. Row i joins two nodes at some height into node `languages + i`; the leaves come first.
Merges = Float[np.ndarray, "languages-1 4"]


@dataclass(frozen=True)
class DerivedTree:
    tree: Tree
    # The share of subsamples whose tree has each clade; empty if there were no subsamples.
    support: dict[frozenset[str], float]
    # Of the languages whose lineage is known.
    linguistic: Tree | None
    subsamples: int

    @property
    def dissolved(self) -> int:
        """How many clades it lacks, of those that a binary tree has."""
        return len(self.tree.leaves) - 2 - len(self.tree.clades())


def _merges(similarity: Square, ordered: bool = True) -> Merges:
    """Ordering puts similar leaves side by side. It is slow, and changes no clade."""
    return hierarchy.linkage(np.maximum(1 - pairs_of(similarity), 0), "average", optimal_ordering=ordered)


def _members(merges: Merges) -> list[list[int]]:
    """The leaves of every node."""
    members = [[leaf] for leaf in range(len(merges) + 1)]
    for first, second in merges[:, :2].astype(int):
        members.append(members[first] + members[second])
    return members


def _too_deep(merges: Merges) -> set[int]:
    """The nodes to dissolve so that no leaf lies below `MOST_LEVELS`. Those on the shortest branches go first."""
    count, members = len(merges) + 1, _members(merges)
    depths = np.zeros(count, int)
    branches = {}
    for node, (first, second, height, _) in enumerate(merges, start=count):
        depths[members[node]] += 1
        for child in (int(first), int(second)):
            if child >= count:
                branches[child] = height - merges[child - count, 2]
    dissolved = set()
    for node in sorted(branches, key=branches.__getitem__):
        if depths[members[node]].max() > MOST_LEVELS:
            depths[members[node]] -= 1
            dissolved.add(node)
    return dissolved


def average_linkage(similarity: Square, labels: Sequence[str]) -> Tree:
    """A binary tree, unless that would have more than `MOST_LEVELS` levels."""
    merges = _merges(similarity)
    dissolved = _too_deep(merges)
    # What each node hands to its parent, with the heights: itself, or its children if it is dissolved.
    handed_up = [[(Tree(label), 0.0)] for label in labels]
    for node, (first, second, height, _) in enumerate(merges, start=len(labels)):
        parts = handed_up[int(first)] + handed_up[int(second)]
        if node not in dissolved:
            children = tuple(Tree(part.name, part.children, max(height - below, 0.0)) for part, below in parts)
            parts = [(Tree("", children), height)]
        handed_up.append(parts)
    [(root, _)] = handed_up[-1]
    return root


def leaf_order(similarity: Square) -> list[int]:
    return hierarchy.leaves_list(_merges(similarity)).tolist()


def _clades(similarity: Square, labels: Sequence[str]) -> set[frozenset[str]]:
    inner_nodes = _members(_merges(similarity, ordered=False))[len(labels) : -1]
    return {frozenset(labels[leaf] for leaf in leaves) for leaves in inner_nodes}


def derive_tree(view: View, scores: LayerScores, measure: Measure, subsamples: int) -> DerivedTree:
    """Support comes from halves of the sentences, drawn without replacement: a repeated row would inflate SVCCA."""
    tree = average_linkage(scores.excess, view.labels)
    clades = tree.clades()
    found: Counter[frozenset[str]] = Counter()
    if clades and subsamples:
        stack = view.layers[view.top_layer]()
        rng = np.random.default_rng(0)
        for _ in range(subsamples):
            half = rng.choice(stack.shape[1], stack.shape[1] // 2, replace=False)
            found.update(clades & _clades(layer_scores(stack[:, half], measure).excess, view.labels))
    known = [code for code in view.languages if codes.lookup(code)]
    support = {clade: found[clade] / subsamples for clade in clades} if subsamples else {}
    linguistic = linguistic_tree(known) if len(known) > 1 else None
    return DerivedTree(tree, support, linguistic, subsamples)


def spectral_maps(layers: dict[str, LayerScores], members: Sequence[int]) -> dict[str, Points]:
    """Laplacian eigenmaps of the raw scores, as in the paper. Each is rotated to face the way the one below does."""
    maps: dict[str, Points] = {}
    below = None
    for name, scores in layers.items():
        affinity = scores.svcca[np.ix_(members, members)]
        if pairs_of(affinity).std() < 1e-5:
            maps[name] = np.zeros((len(members), 2))
            continue
        points = spectral_embedding(affinity + 1e-9, n_components=2, random_state=0)
        points /= np.abs(points).max()
        maps[name] = below = points if below is None else points @ orthogonal_procrustes(points, below)[0]
    return maps
