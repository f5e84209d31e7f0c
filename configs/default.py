"""A model whose size, sharing and recipe are fitted to the corpus and the device.

    hiertx train --config=configs/default.py --config.data.dir=data/massive \
        --config.data.directions=tr-de,az-de --workdir=runs/turkic

A key that is None is chosen when the run starts, and saved with it. Any value that you set wins.
docs/reference/config.md explains each key. `configs/default.py:full` shares every layer, and
`configs/default.py:tree` follows the linguistic tree whatever the corpus.
"""

from ml_collections import ConfigDict


def get_config(variant: str | None = None) -> ConfigDict:
    if variant not in (None, "tree", "full"):
        raise ValueError(f"the variants are tree and full, not {variant!r}")
    config = ConfigDict()
    config.seed = 0

    config.data = data = ConfigDict()
    data.dir = ""
    data.directions = ""  # as in "tr-de,az-de"
    data.vocab_size = None
    data.max_length = 0  # tokens in a packed row; 0 chooses it from the corpus
    data.shares = None  # "size" does not oversample; "temperature" and "equal" favour small directions
    data.temperature = None  # of the vocabulary's sample, and of the batches if shares is "temperature"

    config.model = model = ConfigDict()
    model.sharing = variant
    model.tree = ""  # a Newick string or file; empty for the linguistic tree
    model.source_tree = None
    model.target_tree = None
    model.encoder_blocks = None
    model.decoder_blocks = None
    model.width = None
    model.ffn_width = None
    model.heads = None
    model.encoder_layers = None
    model.decoder_layers = None
    model.dropout = None
    model.token_dropout = None
    model.dtype = "auto"  # bfloat16 matmuls where they are faster

    config.train = train = ConfigDict()
    train.steps = None
    train.shared_first = 0.6  # the share of the steps before the tree branches
    train.batch_tokens = None
    train.groups = None
    train.optimizer = None
    train.learning_rate = None
    train.weight_decay = None
    train.warmup_steps = None
    train.cooldown = None
    train.label_smoothing = 0.1
    train.validate_every = None
    train.patience = 4
    train.checkpoint_every = 500
    train.init_from = ""

    config.mesh = mesh = ConfigDict()
    mesh.data = -1
    mesh.fsdp = 1
    mesh.tensor = 1
    return config
