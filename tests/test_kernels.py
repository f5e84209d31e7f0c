"""Each tuned kernel against its plain form, in value and in gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

from hiertx.model.kernels.attention import KeyValues, attend, plain_attend
from hiertx.model.kernels.cross_entropy import NEVER, Settings, cross_entropy, plain_cross_entropy
from hiertx.model.kernels.matmul import plain_project, project
from hiertx.model.kernels.norm import plain_standardise, standardise
from hiertx.model.kernels.top_k import plain_top_k, top_k

RNG = np.random.default_rng(0)
MASK = (RNG.random((2, 3, 2, 9)) < 0.6) | (np.arange(9) == 0)
TARGET, WEIGHTS = RNG.integers(0, 64, (2, 3, 5)), RNG.random((2, 3, 5), np.float32)
BIAS = np.concatenate([RNG.standard_normal(64, np.float32), np.full(6, NEVER, np.float32)])
SETTINGS = Settings(0.1, "float32", None)
KERNELS = {
    "shared matmul": (project, plain_project, [(2, 3, 5, 8), (1, 8, 12)]),
    "narrowing matmul for each group": (project, plain_project, [(2, 3, 5, 12), (2, 12, 8)]),
    "norm": (standardise, plain_standardise, [(2, 3, 5, 8)]),
    "attention": (
        lambda queries, *memory: attend(queries, KeyValues(*memory), MASK, False, None),
        lambda queries, *memory: plain_attend(queries, KeyValues(*memory), MASK)[0],
        [(2, 3, 2, 2, 4), (2, 3, 2, 9, 4), (2, 3, 2, 9, 4)],
    ),
    "cross-entropy": (
        lambda hidden, table: cross_entropy(hidden, table[None], None, TARGET, WEIGHTS, SETTINGS),
        lambda hidden, table: plain_cross_entropy(hidden @ table.T, TARGET, WEIGHTS, 0.1),
        [(2, 3, 5, 8), (64, 8)],
    ),
    "cross-entropy with a bias, spare rows and two shards": (
        lambda hidden, table: cross_entropy(hidden, jnp.stack([table] * 2), BIAS, TARGET, WEIGHTS, SETTINGS),
        lambda hidden, table: plain_cross_entropy(hidden @ table[:64].T + BIAS[:64], TARGET, WEIGHTS, 0.1),
        [(2, 3, 5, 8), (70, 8)],
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_tuned_kernel_gives_its_plain_forms_value_and_gradients(name):
    tuned, plain, shapes = KERNELS[name]
    inputs = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes)]
    cotangent = np.random.default_rng(9).standard_normal(jax.eval_shape(plain, *inputs).shape, np.float32)

    def value_and_gradients(function, inputs):
        value, pull_back = jax.vjp(function, *inputs)
        return value, pull_back(cotangent)

    found, expected = jax.jit(lambda inputs: [value_and_gradients(each, inputs) for each in (tuned, plain)])(inputs)
    assert_close(found, expected, 1e-4)


def test_the_blocked_top_k_is_the_plain_one():
    totals = np.random.default_rng(0).standard_normal((5, 3, 640), np.float32)
    totals[0, 1, :8] += 10  # all the best in one block
    blocked, plain = jax.jit(lambda totals: (top_k(totals, 6), plain_top_k(totals, 6)))(totals)
    np.testing.assert_array_equal(blocked, plain)
    np.testing.assert_array_equal(plain[1], np.argsort(-totals.reshape(5, -1))[:, :6])
