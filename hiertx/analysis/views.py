"""A view is a set of languages whose activations line up sentence by sentence, at each of several layers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from hiertx.languages import codes

Stack = Float[np.ndarray, "languages samples width"]
FACTORS = ("family", "branch", "script")
UNKNOWN = "unknown"


@dataclass(frozen=True)
class View:
    """`key` names the view in files. `labels` differ from `languages` only where a language appears twice."""

    key: str
    title: str
    languages: list[str]
    labels: list[str]
    # Layers load on demand, so that a folder of activations never has to fit in memory.
    layers: Mapping[str, Callable[[], Stack]]
    top_layer: str
    corpus_sizes: list[int] | None = None
    # The stem of each tree file to derive from `top_layer`.
    trees: tuple[str, ...] = ()
    extra_groups: Mapping[str, list[str]] = field(default_factory=dict)
    unit: str = "sentences"

    @property
    def is_main(self) -> bool:
        """Whether it has one entry for each language, from sentence means."""
        return self.labels == self.languages and self.unit == "sentences"

    @property
    def first_layer(self) -> str:
        """The bottom of the stack that `top_layer` belongs to."""
        bottom = f"{self.top_layer.split('_')[0]}_embeddings"
        return bottom if bottom in self.layers else next(iter(self.layers))

    def groups(self) -> dict[str, list[str]]:
        """Each entry's family, branch and script."""
        known = [codes.lookup(code) for code in self.languages]
        return {**self.extra_groups} | {name: [getattr(each, name, UNKNOWN) for each in known] for name in FACTORS}
