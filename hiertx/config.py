"""The resolved config as frozen dataclasses.

The defaults here fill the keys that a config file or an older workdir leaves out, so they never change.
The best known recipe is in `configs/default.py`, and `docs/config.md` explains each key.
"""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hiertx.errors import UserError, suggestion

MAX_ROW_LENGTH = 1024


@dataclass(frozen=True)
class DataConfig:
    dir: str = ""
    files: str = ""
    extra_dirs: str = ""
    dev_dir: str = ""
    test_dir: str = ""
    weights: str = ""
    directions: str = ""
    vocab_size: int = 4000
    vocab_type: str = "bpe"
    vocab_sentences: int = 1_000_000
    new_pieces: int = 500
    max_length: int = 0
    shares: str = "temperature"
    temperature: float = 5.0
    partners: str = ""
    holdout_rows: int = 1000


@dataclass(frozen=True)
class ModelConfig:
    sharing: str = "tree"
    tree: str = ""
    source_tree: str = ""
    target_tree: str = ""
    width: int = 128
    ffn_width: int = 512
    heads: int = 8
    encoder_layers: int = 3
    decoder_layers: int = 3
    encoder_blocks: str = ""
    decoder_blocks: str = ""
    dropout: float = 0.1
    dtype: str = "float32"
    fused_attention: bool = True
    remat: bool = False


@dataclass(frozen=True)
class TrainConfig:
    steps: int = 4000
    batch_tokens: int = 2048
    groups: int = 4
    sentences_per_direction: int = 0
    low_resource: str = "none"
    shared_first: float = 0.0
    pull: float = 0.0
    accumulation: int = 1
    learning_rate: float = 0.003
    warmup_steps: int = 400
    cooldown: float = 0.3
    momentum: float = 0.9
    scale_by_parameter: bool = False
    label_smoothing: float = 0.1
    validate_every: int = 500
    validation_sentences: int = 500
    patience: int = 4
    checkpoint_every: int = 500
    keep_checkpoints: int = 2
    log_every: int = 25
    max_skipped_steps: int = 20
    init_from: str = ""
    continue_schedule: bool = False
    freeze: bool = False


@dataclass(frozen=True)
class MeshConfig:
    data: int = -1
    fsdp: int = 1
    tensor: int = 1


@dataclass(frozen=True)
class Config:
    seed: int = 0
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    mesh: MeshConfig = MeshConfig()

    def flat(self) -> dict[str, Any]:
        return flatten(dataclasses.asdict(self))

    def updated(self, values: Mapping[str, Any]) -> "Config":
        """A copy with the given dotted keys replaced, each one checked."""
        flat = self.flat()
        for key, value in values.items():
            check_key(key)
            flat[key] = _checked(key, value, type(flat[key]))
        sections = {
            name: type(section)(**{field: flat[f"{name}.{field}"] for field in vars(section)})
            for name, section in vars(self).items()
            if name != "seed"
        }
        config = Config(seed=flat["seed"], **sections)
        if config.model.width % config.model.heads or config.model.width % 2:
            raise UserError(
                f"model.width ({config.model.width}) must be even and a multiple of model.heads ({config.model.heads})."
            )
        if config.train.pull * config.train.learning_rate > 1:
            raise UserError("train.pull × train.learning_rate must be at most 1, or a block overshoots its siblings.")
        if config.model.sharing == "tree":
            block_counts(config.model, "encoder")
            block_counts(config.model, "decoder")
        return config


def block_counts(config: ModelConfig, side: str) -> list[int]:
    """Those in `model.encoder_blocks` or `model.decoder_blocks`, from fine to coarse. Empty if none are set."""
    text, layers = getattr(config, f"{side}_blocks"), getattr(config, f"{side}_layers")
    counts = [int(each) if re.fullmatch(r"\s*[0-9]{1,6}\s*", each) else 0 for each in text.split(",") if text]
    counts = counts if side == "encoder" else counts[::-1]
    if counts and (len(counts) != layers or 0 in counts or counts != sorted(counts, reverse=True)):
        order, example = ("rise", "12,4,1") if side == "encoder" else ("fall", "1,4,12")
        raise UserError(
            f"model.{side}_blocks is {text[:80]!r}. Give a count of 1 or more for each of the {layers} layers, "
            f"as in {example}. The counts may not {order}."
        )
    return counts


@dataclass(frozen=True)
class Request:
    """Dotted keys from the config file, and from the command line."""

    file_values: dict[str, Any]
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)

    def config(self) -> Config:
        return Config().updated(self.file_values | self.overrides)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def check_key(key: str, extra: Iterable[str] = ()) -> None:
    known = [*Config().flat(), *extra]
    if key.startswith("study.") and not extra:
        raise UserError(f"The config has {key}, so it describes a study. Run it with hiertx study.")
    if key not in known:
        raise UserError(f"There is no config key {key}.{suggestion(key, known)}")


_CHOICES = {
    "data.vocab_type": ("bpe", "unigram"),
    "data.shares": ("temperature", "equal", "size"),
    "train.low_resource": ("none", "downweight", "regularise"),
    "model.sharing": ("tree", "full"),
    "model.dtype": ("float32", "bfloat16", "auto"),
}
# Inclusive. A whole number that is not listed counts something, so it must be 1 or more.
_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**31 - 1),
    "data.vocab_size": (1, 1_000_000),
    "data.new_pieces": (0, 1_000_000),
    "data.max_length": (0, MAX_ROW_LENGTH),
    "data.temperature": (0.1, math.inf),
    "model.dropout": (0, 0.99),
    "train.steps": (0, 2**31 - 1),
    "train.learning_rate": (0, math.inf),
    "train.sentences_per_direction": (0, 100_000),
    "train.shared_first": (0, 1),
    "train.pull": (0, math.inf),
    "train.cooldown": (0, 1),
    "train.momentum": (0, 0.9999),
    "train.label_smoothing": (0, 0.99),
    "train.patience": (0, math.inf),
    "train.keep_checkpoints": (2, math.inf),
    "mesh.data": (-1, math.inf),
    "mesh.fsdp": (-1, math.inf),
    "mesh.tensor": (-1, math.inf),
}


def _checked(key: str, value: Any, kind: type) -> Any:
    if key == "data.files" and isinstance(value, list | tuple):
        value = _as_json(value) if value else ""
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise UserError(f"{key} must be of type {kind.__name__}, not {value!r}.")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise UserError(f"{key} must be {' or '.join(_CHOICES[key])}, not {value!r}.")
    if isinstance(value, int | float) and kind is not bool:
        low, high = _RANGES.get(key, (1, math.inf))
        if not low <= value <= high:
            allowed = f"{low} or more" if high == math.inf else f"between {low} and {high}"
            raise UserError(f"{key} must be {allowed}, not {value}.")
    return value


def _as_json(entries: Iterable[Any]) -> str:
    """Entries may be `ConfigDict`s, and paths may be `Path`s."""
    return json.dumps(list(entries), default=lambda each: dict(each) if hasattr(each, "items") else str(each))
