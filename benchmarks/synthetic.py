"""The real training step on random full rows, with routes drawn anew at every step."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from configs.kudugunta import LANGUAGES
from hiertx.config import Config
from hiertx.data.special_ids import EOS
from hiertx.languages.codes import Direction
from hiertx.languages.routing import build_routes
from hiertx.model import sharding
from hiertx.model.transformer import Transformer
from hiertx.training.batches import batch_shape
from hiertx.training.dry_run import flops_per_token
from hiertx.training.step import Batch, compile_step, initial_state, state_shapes

_SENTENCE_TOKENS = 16


class SyntheticRun:
    """Both sides have the first `languages` of Kudugunta et al., on their linguistic tree."""

    def __init__(self, settings: Mapping[str, Any], languages: int) -> None:
        config = Config().updated({"data.max_length": 64, "mesh.data": 1} | dict(settings))
        self._codes = LANGUAGES.split()[:languages]
        self._routes = build_routes(config.model, self._codes, self._codes)
        self._mesh = sharding.make_mesh(config.mesh, config.model)
        model = Transformer(config.model, config.data.vocab_size, self._routes.block_counts, self._mesh)
        shape, shapes = batch_shape(config, self._mesh, config.data.max_length), state_shapes(model, config)
        start = time.perf_counter()
        self._step = compile_step(model, config, shapes, shape.padded)
        self.compile_seconds, self.block_counts = time.perf_counter() - start, model.block_counts
        self._state = initial_state(model, config, shapes)
        self._rng = np.random.default_rng(0)
        self._ids = self._rng.integers(EOS + 1, model.vocab_size, (2, *shape.padded), np.int32)
        self._ids[..., _SENTENCE_TOKENS - 1 :: _SENTENCE_TOKENS] = EOS
        self.tokens = self._ids[0].size
        self.flops = self.tokens * flops_per_token(config.model, model.vocab_size, shape.length)

    def run(self, steps: int) -> None:
        for number in range(steps):
            pairs = self._rng.choice(self._codes, (self._ids.shape[1], 2)).tolist()
            paths = np.array([self._routes.path(Direction(*pair)) for pair in pairs], np.int32)
            source, target = (sharding.to_devices(side, self._mesh, "tokens") for side in self._ids)
            per_group = (paths, np.ones(len(paths), np.float32))
            batch = Batch(source, target, *(sharding.to_devices(each, self._mesh, "replicated") for each in per_group))
            self._state, outcome = self._step(self._state, batch, np.int32(number), np.float32(1e-4))
        jax.block_until_ready(self._state)
        assert outcome.finite
