"""Trees and maps from a similarity matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.cluster import hierarchy
from scipy.linalg import orthogonal_procrustes
from sklearn.manifold import spectral_embedding

from hiertx.analysis.layer_scores import LayerScores, Measure, layer_scores, pairs_of
from hiertx.analysis.views import View
from hiertx.languages import codes
from hiertx.languages.grouping import Square
from hiertx.languages.linkage import Merges, members_of, tree_of
from hiertx.languages.tree import Tree, linguistic_tree

FEWEST_FOR_A_MAP = 4
Points = Float[np.ndarray, "languages 2"]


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


def average_linkage(similarity: Square, labels: Sequence[str]) -> Tree:
    return tree_of(_merges(similarity), labels)


def leaf_order(similarity: Square) -> list[int]:
    return hierarchy.leaves_list(_merges(similarity)).tolist()


def _clades(similarity: Square, labels: Sequence[str]) -> set[frozenset[str]]:
    inner_nodes = members_of(_merges(similarity, ordered=False))[len(labels) : -1]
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
