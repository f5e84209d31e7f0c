"""A tree model at the size of Khusainova et al. (2021). docs/reference/config.md explains each key.

    hiertx train --config=configs/default.py --config.data.dir=data/massive \
        --config.data.directions=tr-de,az-de --workdir=runs/turkic

The recipe is the best tree of experiments/recipes. `configs/default.py:full` shares every layer.
"""

from ml_collections import ConfigDict


def get_config(variant: str = "tree") -> ConfigDict:
    if variant not in ("tree", "full"):
        raise ValueError(f"the variants are tree and full, not {variant!r}")
    config = ConfigDict()
    config.seed = 0

    config.data = data = ConfigDict()
    data.dir = ""
    data.directions = ""  # as in "tr-de,az-de"
    data.vocab_size = 2000  # an upper bound; raise it for more languages or more text
    data.max_length = 0  # tokens in a packed row; 0 chooses it from the corpus
    data.shares = "size"  # no oversampling; "temperature" and "equal" favour small directions
    data.temperature = 5.0  # of the vocabulary's sample, and of the batches if shares is "temperature"

    config.model = model = ConfigDict()
    model.sharing = variant
    model.tree = ""  # a Newick string or file; empty for the linguistic tree
    model.source_tree = ""
    model.target_tree = ""
    model.width = 128
    model.ffn_width = 512
    model.heads = 4
    model.encoder_layers = 3
    model.decoder_layers = 3
    model.dropout = 0.2
    model.dtype = "auto"  # bfloat16 matmuls where they are faster

    config.train = train = ConfigDict()
    train.steps = 3000
    train.shared_first = 0.6  # the share of the steps before the tree branches
    train.batch_tokens = 2048
    train.groups = 4
    train.learning_rate = 0.008
    train.warmup_steps = 400
    train.cooldown = 0.3
    train.label_smoothing = 0.1
    train.validate_every = 500
    train.patience = 4
    train.checkpoint_every = 500
    train.init_from = ""

    config.mesh = mesh = ConfigDict()
    mesh.data = -1
    mesh.fsdp = 1
    mesh.tensor = 1
    return config
