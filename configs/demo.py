"""The model that `hiertx demo` takes through the loop: nine languages into English."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "data": {
                "directions": "de-en,nl-en,sv-en,pl-en,cs-en,ru-en,tr-en,az-en,kk-en",
                "vocab_size": 2000,
                "max_length": 32,
            },
            "model": {"width": 64, "ffn_width": 256, "heads": 4, "decoder_layers": 1, "dropout": 0.0},
            "train": {
                "steps": 1000,
                "batch_tokens": 1152,
                "groups": 9,
                "learning_rate": 0.006,
                "warmup_steps": 300,
                "validate_every": 500,
                "validation_sentences": 50,
            },
        }
    )
