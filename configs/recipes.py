"""Which recipe serves a small and a large related direction best: az-tr→de on MASSIVE, at the paper's size ratio.

    hiertx study --config=recipes --config.data.dir=data/massive --workdir=runs/recipes

docs/recipes.md says how far it has run. The base is spelled out, so that saved scores outlive a change of default.
"""

from typing import Any

from ml_collections import ConfigDict

_DROPOUT = {"model.dropout": 0.2}
_SMALL_VOCABULARY = _DROPOUT | {"data.vocab_size": 2000}
_LONGER = _SMALL_VOCABULARY | {"train.steps": 3000}
_FOR_ALL: dict[str, dict[str, Any]] = {
    "plain": {},
    "dropout 0.2": _DROPOUT,
    "2,000 pieces": _SMALL_VOCABULARY,
    "1,000 pieces": _DROPOUT | {"data.vocab_size": 1000},
    "rate 0.008": _SMALL_VOCABULARY | {"train.learning_rate": 0.008},
    "smoothing 0.2": _SMALL_VOCABULARY | {"train.label_smoothing": 0.2},
    "longer": _LONGER,
    "longer, dropout 0.3": _LONGER | {"model.dropout": 0.3},
}
_FOR_SHARING: dict[str, dict[str, Any]] = {
    "by size": _SMALL_VOCABULARY | {"data.shares": "size"},
    "down-weighted": _SMALL_VOCABULARY | {"data.shares": "equal", "train.low_resource": "downweight"},
}
_FOR_A_TREE: dict[str, dict[str, Any]] = {
    "shared first": _SMALL_VOCABULARY | {"train.shared_first": 0.6},
    "shared first, pulled": _SMALL_VOCABULARY | {"train.shared_first": 0.3, "train.pull": 2.0},
    "regularised": _SMALL_VOCABULARY | {"train.low_resource": "regularise"},
}


def _trials(family: str, keys: dict[str, Any], levers: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"name": f"{family}: {name}", **keys, **changes} for name, changes in levers.items()]


def get_config() -> ConfigDict:
    systems = [
        *_trials("bilingual", {"bilingual": True}, _FOR_ALL),
        *_trials("full", {"model.sharing": "full"}, _FOR_ALL | _FOR_SHARING),
        *_trials("tree", {}, _FOR_ALL | _FOR_SHARING | _FOR_A_TREE),
    ]
    return ConfigDict(
        {
            "data": {"directions": "tr-de,az-de"},
            "model": {"heads": 4, "dtype": "auto"},
            "train": {"steps": 1500, "learning_rate": 0.004, "validate_every": 300, "patience": 2},
            "study": {
                "rows": {"tr-de": (0, 9438), "az-de": (9438, 11514)},
                "baselines": ("bilingual: plain", "full: plain"),
                "systems": systems,
            },
        }
    )
