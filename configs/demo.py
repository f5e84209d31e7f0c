"""The model that `hiertx demo` takes through the loop: English into nine languages, and back.

One small decoder layer is too little for ten languages, so a copy of it for each group of languages pays. The gain
comes from the extra weights: groups of unrelated languages gain too.
"""

from ml_collections import ConfigDict

_LANGUAGES = ("de", "nl", "sv", "pl", "cs", "ru", "tr", "az", "kk")


def get_config() -> ConfigDict:
    directions = [f"en-{code}" for code in _LANGUAGES] + [f"{code}-en" for code in _LANGUAGES]
    return ConfigDict(
        {
            "data": {
                "directions": ",".join(directions),
                "vocab_size": 1000,  # so few that the decoder has to spell rare names
                "max_length": 32,
                "shares": "size",  # three quarters of the text is out of English
            },
            "model": {
                "width": 48,  # SVCCA wants five dev sentences for each dimension
                "ffn_width": 128,
                "heads": 2,
                "decoder_layers": 1,
                # Only the decoder branches, since each layer that does takes longer to compile.
                "encoder_blocks": "1,1,1",
                "decoder_blocks": "5",  # English, and four groups that the derived tree chooses
                "dropout": 0.0,
            },
            "train": {
                "steps": 900,
                "batch_tokens": 768,
                "groups": 8,
                "learning_rate": 0.012,
                "warmup_steps": 100,
                "validation_sentences": 15,  # the comparison scores all of dev anyway
            },
        }
    )
