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
from hiertx.languages import codes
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


def average_linkage(similarity: Square, labels: Sequence[str]) -> Tree:
    merges = hierarchy.linkage(np.maximum(1 - pairs_of(similarity), 0), "average", optimal_ordering=True)
    nodes = [(Tree(label), 0.0) for label in labels]
    for first, second, height, _ in merges:
        pair = (nodes[int(first)], nodes[int(second)])
        nodes.append(
            (Tree("", tuple(Tree(node.name, node.children, max(height - below, 0.0)) for node, below in pair)), height)
        )
    return nodes[-1][0]


def leaf_order(similarity: Square) -> list[int]:
    return [int(leaf) for leaf in average_linkage(similarity, [str(index) for index in range(len(similarity))]).leaves]


def derive_tree(view: View, scores: LayerScores, measure: Measure, subsamples: int) -> DerivedTree:
    """Support comes from halves of the sentences, drawn without replacement: a repeated row would inflate SVCCA."""
    tree = average_linkage(scores.excess, view.labels)
    found: Counter[frozenset[str]] = Counter()
    if tree.clades() and subsamples:
        stack = view.layers[view.top_layer]()
        rng = np.random.default_rng(0)
        for _ in range(subsamples):
            half = rng.choice(stack.shape[1], stack.shape[1] // 2, replace=False)
            found.update(average_linkage(layer_scores(stack[:, half], measure).excess, view.labels).clades())
    known = [code for code in view.languages if codes.lookup(code)]
    support = {clade: found[clade] / subsamples for clade in tree.clades()} if subsamples else {}
    return DerivedTree(tree, support, linguistic_tree(known) if len(known) > 1 else None)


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
