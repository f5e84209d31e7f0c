"""Fills in what a config leaves open: the model's shape from `train.init_from`, and `*-en` from the corpus."""

from collections.abc import Mapping
from typing import Any

from hiertx.config import SHAPE_KEYS, Config, ModelConfig, Request
from hiertx.data import wildcards
from hiertx.store.workdir import Workdir

SHAPE = tuple(f"model.{key}" for key in SHAPE_KEYS)
_DIRECTIONS = "data.directions"


def resolved_config(request: Request) -> Config:
    values = stated(request.file_values | request.overrides)
    parent = without_model(values).train.init_from
    return _filled(values, Workdir.open(parent) if parent else None)


def planned_config(request: Request) -> Config:
    """For sizing a run without preparing it. Its `data.vocab_size` is that of the vocabulary that it takes over."""
    values = stated(request.file_values | request.overrides)
    name = without_model(values).train.init_from
    # A config that has a shape of its own can be sized before its parent has been trained.
    if not name or ("model.width" in values and not Workdir(name).is_prepared()):
        return _filled(values, None)
    parent = Workdir.open(name)
    return _filled(values | {"data.vocab_size": parent.tokenizer().size}, parent)


def resolved_as_saved(values: Mapping[str, Any], saved: Config) -> dict[str, Any]:
    """`values` for a run that resumes: what they leave open was settled when it started."""
    own = stated(values)
    asked = own.get(_DIRECTIONS)
    if isinstance(asked, str) and wildcards.ANY in asked and wildcards.could_expand_to(asked, saved.data.directions):
        del own[_DIRECTIONS]
    return own


def _filled(values: dict[str, Any], parent: Workdir | None) -> Config:
    config = Config().updated((shape_of(parent.config().model) if parent else {}) | values)
    return config.updated(directions_of(config)) if has_open_directions(config) else config


def stated(values: Mapping[str, Any]) -> dict[str, Any]:
    """A shape key of `None` counts as left out."""
    return {key: value for key, value in values.items() if not (key in SHAPE and value is None)}


def without_model(values: Mapping[str, Any]) -> Config:
    """The model's keys can be checked against each other only once they are all there."""
    return Config().updated({key: value for key, value in values.items() if not key.startswith("model.")})


def shape_of(model: ModelConfig) -> dict[str, Any]:
    return {f"model.{key}": getattr(model, key) for key in SHAPE_KEYS}


def has_open_directions(config: Config) -> bool:
    return wildcards.ANY in config.data.directions


def directions_of(config: Config) -> dict[str, Any]:
    return {_DIRECTIONS: wildcards.expanded(config.data)}
