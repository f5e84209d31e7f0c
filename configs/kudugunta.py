"""Transformer-Big on 101 languages to and from English, as in Kudugunta et al. (2019). It has not been trained.

    hiertx train --config=kudugunta:full --dry_run --target=h100 --devices=64
    hiertx train --config=kudugunta:tree --dry_run --target=h100 --devices=64 --config.model.branch_rank=8

The paper gives the model, vocabulary, temperature and schedule. The batch, row length and step count are our choice.
"""

from ml_collections import ConfigDict

LANGUAGES = """
af sq am ar hy az eu be bn bs bg my ca ceb zh co hr cs da nl eo et tl fi fr fy gl ka de el gu ht ha haw iw hi hmn hu is
ig id ga it ja jw kn kk km ko ku ky lo lv lt lb mk mg ms ml mt mi mr mn ne no ny ps fa pl pt pa ro ru sm gd sr st sn sd
si sk sl so es su sw sv tg ta te th tr uk ur uz vi cy xh yi yo zu
"""
WIDTH, WARMUP_STEPS = 1024, 40_000


def get_config(variant: str = "full") -> ConfigDict:
    if variant not in ("full", "tree"):
        raise ValueError(f"the variants are full and tree, not {variant!r}")
    return ConfigDict(
        {
            "data": {
                "directions": ",".join(f"{code}-en,en-{code}" for code in LANGUAGES.split()),
                "vocab_size": 64_000,
                "vocab_sentences": 10_000_000,
                "max_length": 128,
                "temperature": 5.0,
            },
            "model": {
                "sharing": variant,
                "width": WIDTH,
                "ffn_width": 8192,
                "heads": 16,
                "encoder_layers": 6,
                "decoder_layers": 6,
                "dropout": 0.1,
                "dtype": "bfloat16",
                "remat": True,
            },
            "train": {
                "steps": 500_000,
                "batch_tokens": 2**19,
                "groups": 64,  # one for each of 64 devices
                # The peak of their schedule, 3.0 * width**-0.5 * min(step * warmup**-1.5, step**-0.5).
                "learning_rate": 3.0 * (WIDTH * WARMUP_STEPS) ** -0.5,
                "warmup_steps": WARMUP_STEPS,
                "cooldown": 0.0,
                "patience": 0,
                "validate_every": 10_000,
                "checkpoint_every": 1000,
            },
            "mesh": {"fsdp": -1},
        }
    )
