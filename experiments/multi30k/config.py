"""Transformer-Tiny (Wu et al. 2021) on Multi30k en-de. experiments/multi30k/README.md has the commands and scores."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    shape = {"width": 128, "ffn_width": 256, "heads": 4, "encoder_layers": 4, "decoder_layers": 4}
    return ConfigDict(
        {
            "seed": 0,
            "data": {"dir": "", "directions": "en-de", "vocab_size": 6000},
            "model": shape | {"sharing": "full", "dropout": 0.2, "token_dropout": 0.15, "dtype": "auto"},
            "train": {
                "steps": 5000,
                "batch_tokens": 4096,
                "groups": 1,
                "optimizer": "muon",
                "learning_rate": 0.012,
                "weight_decay": 0.1,
                "warmup_steps": 400,
                "cooldown": 0.8,
                "validate_every": 1000,
                "patience": 0,
            },
        }
    )
