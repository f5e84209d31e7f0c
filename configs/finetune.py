"""Low-rank branches along a language tree, on the frozen weights of the model in train.init_from.

    hiertx import --model=facebook/nllb-200-distilled-600M --workdir=models/nllb
    hiertx train --config=finetune --config.train.init_from=models/nllb --config.data.dir=data/mine \
        --config.data.directions='en-*' --workdir=runs/tuned

`finetune:full` trains one adapter that all languages share, and `finetune:none` one for each language.
`hiertx study --config=finetune:study` compares both with the tree and with the untuned model.
experiments/finetune/README.md says what the recipe was tuned on.
"""

from ml_collections import ConfigDict

from hiertx.config import SHAPE_KEYS

_VARIANTS = ("tree", "full", "none", "study")
_STUDY = {
    "systems": [
        {"name": "untuned", "untuned": True},
        {"name": "one adapter", "model.sharing": "full"},
        {"name": "one for each language", "model.sharing": "none"},
        {"name": "tree", "model.sharing": "tree"},
    ],
    "baselines": ("one adapter", "one for each language"),
}


def get_config(variant: str = "tree") -> ConfigDict:
    if variant not in _VARIANTS:
        raise ValueError(f"the variants are {', '.join(_VARIANTS)}, not {variant!r}")
    config = ConfigDict()
    config.seed = 0

    config.data = data = ConfigDict()
    data.dir = ""
    data.directions = ""  # as in "en-az,en-kk", or "en-*" for all that the corpus has
    data.shares = "temperature"
    data.temperature = 2.0

    config.model = model = ConfigDict(dict.fromkeys(SHAPE_KEYS))  # None takes the parent's value
    model.sharing = "tree" if variant == "study" else variant
    model.tree = ""  # a Newick string or file; empty for the linguistic tree
    model.branch_rank = 8
    model.dropout = 0.1
    model.dtype = "auto"  # bfloat16 matmuls where they are faster

    config.train = train = ConfigDict()
    train.init_from = ""
    train.freeze_shared = True
    train.steps = 2000
    train.batch_tokens = 4096
    train.groups = 8
    train.optimizer = "adamw"
    train.learning_rate = 0.002  # for a parent that is 512 to 1,024 wide; a narrow one does better with 0.01
    train.warmup_steps = 100
    train.cooldown = 0.3
    train.label_smoothing = 0.1
    train.validate_every = 250
    train.validation_sentences = 200  # of each direction
    train.patience = 4
    train.checkpoint_every = 250

    if variant == "study":
        config.study = _STUDY
    return config
