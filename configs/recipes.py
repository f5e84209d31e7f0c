"""Which recipe serves a small and a large related direction best: az-tr→de on MASSIVE, at the paper's size ratio.

    hiertx study --config=recipes --config.data.dir=data/massive --workdir=docs/results/recipes

docs/recipes.md has the results. The base is spelled out, so that saved scores outlive a change of default, and it is
in float32, so that trials from different machines compare.
"""

from typing import Any

from ml_collections import ConfigDict

Keys = dict[str, Any]

_BASE: Keys = {"train.steps": 1500, "train.validate_every": 300, "train.learning_rate": 0.004, "train.patience": 2}
# Each of these three adds to the one before it.
_SMALL_VOCABULARY = {"model.dropout": 0.2, "data.vocab_size": 2000}
_HIGH_RATE = _SMALL_VOCABULARY | {"train.learning_rate": 0.008}
_BY_SIZE: Keys = _HIGH_RATE | {"data.shares": "size"}
_DOWN_WEIGHTED: Keys = _HIGH_RATE | {"data.shares": "equal", "train.low_resource": "downweight"}
_SHARED_FIRST: Keys = _BY_SIZE | {"train.shared_first": 0.6}
_LONGER: Keys = {"train.steps": 3000, "train.validate_every": 600}

_FOR_ALL: dict[str, Keys] = {
    "plain": {},
    "half batches": {"train.batch_tokens": 1024, "train.steps": 2400, "train.validate_every": 480},
    "dropout 0.2, 2,000 pieces": _SMALL_VOCABULARY,
    "rate 0.008": _HIGH_RATE,
}
_FOR_SHARING: dict[str, Keys] = {"down-weighted": _DOWN_WEIGHTED, "by size": _BY_SIZE}
_FOR_A_TREE: dict[str, Keys] = {
    "pulled": _HIGH_RATE | {"train.pull": 1.0},
    "down-weighted, longer": _DOWN_WEIGHTED | _LONGER,
    "shared first": _SHARED_FIRST,
}
# The second round: each of these changes a family's best trial of the first.
_SECOND_ROUND: dict[str, Keys] = {
    "dropout 0.3": {"model.dropout": 0.3},
    "1,000 pieces": {"data.vocab_size": 1000},
    "smoothing 0.2": {"train.label_smoothing": 0.2},
    "longer": _LONGER,
}


def _trials(family: str, keys: Keys, first_round: dict[str, Keys], best: Keys) -> list[Keys]:
    levers = first_round | {name: best | changes for name, changes in _SECOND_ROUND.items()}
    return [{"name": f"{family}: {name}"} | _BASE | keys | changes for name, changes in levers.items()]


def _halved(trial: Keys) -> Keys:
    """Alone, az-de still gets over twice the epochs of tr-de."""
    return trial | {key: trial[key] // 2 for key in ("train.steps", "train.validate_every")}


def get_config() -> ConfigDict:
    systems = [
        *_trials("tree", {}, _FOR_ALL | _FOR_SHARING | _FOR_A_TREE, _SHARED_FIRST),
        *_trials("full", {"model.sharing": "full"}, _FOR_ALL | _FOR_SHARING, _BY_SIZE),
        *_trials("bilingual", {"bilingual": "tr-de"}, _FOR_ALL, _HIGH_RATE),
        *map(_halved, _trials("bilingual", {"bilingual": "az-de"}, _FOR_ALL, _HIGH_RATE)),
    ]
    return ConfigDict(
        {
            "data": {"directions": "tr-de,az-de"},
            "model": {"heads": 4},
            "study": {
                "rows": {"tr-de": (0, 9438), "az-de": (9438, 11514)},
                "baselines": ("bilingual: rate 0.008", "full: by size"),
                "systems": systems,
            },
        }
    )
