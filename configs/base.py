"""Transformer-Base (Vaswani et al., 2017) for millions of pairs on one GPU.

    hiertx train --config=base --config.data.dir=data/opus-100 --config.data.directions='*-en' --workdir=runs/base

The shape, dropout, label smoothing, warm-up and step count are the paper's, and the vocabulary and batch are near its
sizes. The recipe has not been trained to the end, so it has no score.
`base` shares every layer, and `base:tree` branches along the family tree after 60% of the steps.
"""

from ml_collections import ConfigDict


def get_config(variant: str = "full") -> ConfigDict:
    if variant not in ("full", "tree"):
        raise ValueError(f"the variants are full and tree, not {variant!r}")
    config = ConfigDict()
    config.seed = 0

    config.data = data = ConfigDict()
    data.dir = ""
    data.directions = ""  # as in "de-en,fr-en", or "*-en,en-*" for all that the corpus has
    data.vocab_size = 32_000
    data.vocab_sentences = 2_000_000
    data.max_length = 128  # sentences are packed into rows of this many tokens; longer ones are left out
    data.shares = "temperature"
    data.temperature = 5.0

    config.model = model = ConfigDict()
    model.sharing = variant
    model.width = 512
    model.ffn_width = 2048
    model.heads = 8
    model.encoder_layers = 6
    model.decoder_layers = 6
    model.dropout = 0.1
    model.dtype = "auto"  # bfloat16 matmuls where they are faster

    config.train = train = ConfigDict()
    train.steps = 100_000
    train.shared_first = 0.6
    train.batch_tokens = 32_768
    train.accumulation = 1  # 2 or 4 gives the same result on a card with less memory
    train.groups = 16  # directions in a step
    train.optimizer = "adamw"
    train.learning_rate = 0.001
    train.warmup_steps = 4000
    train.cooldown = 0.2
    train.weight_decay = 0.01
    train.label_smoothing = 0.1
    train.validate_every = 5000
    train.validation_sentences = 200  # of each direction
    train.patience = 4
    train.checkpoint_every = 2500
    train.log_every = 100
    return config
