"""A plain Transformer that shares no code with hiertx: one sentence at a time, and one object for each block."""

import jax
import jax.numpy as jnp
import numpy as np

BOS = 2


def layer_norm(weights, x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * weights["scale"] + weights[
        "bias"
    ]


def attention(queries, keys, values, causal):
    """Each input is [tokens, heads, head width]."""
    scores = jnp.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(queries.shape[-1])
    if causal:
        scores += np.triu(np.full(scores.shape[1:], -np.inf), 1)
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), values).reshape(len(queries), -1)


class Block:
    def __init__(self, stack, index, heads):
        self.weights = jax.tree.map(lambda array: array[index], stack)
        self.heads = heads

    def project(self, x, dense, parts):
        fused = (x @ dense["kernel"]).reshape(len(x), self.heads, parts, -1)
        return [fused[:, :, part] for part in range(parts)]

    def __call__(self, x, memory=None):
        own = self.weights["self_attention"]
        mixed = attention(
            *self.project(layer_norm(own["norm"], x), own["query_key_value"], 3), causal=memory is not None
        )
        x = x + mixed @ own["output"]["kernel"]
        if memory is not None:
            cross = self.weights["cross_attention"]
            queries = self.project(layer_norm(cross["norm"], x), cross["query"], 1)
            x = x + attention(*queries, *self.project(memory, cross["key_value"], 2), False) @ cross["output"]["kernel"]
        ffn = self.weights["feed_forward"]
        hidden = jnp.maximum(layer_norm(ffn["norm"], x) @ ffn["expand"]["kernel"] + ffn["expand"]["bias"], 0)
        return x + hidden @ ffn["contract"]["kernel"] + ffn["contract"]["bias"]


def embed(table, ids):
    width = table.shape[1]
    angles = np.array(
        [[place / 10000 ** (2 * unit / width) for unit in range(width // 2)] for place in range(len(ids))]
    )
    return table[jnp.asarray(ids)] * np.sqrt(width) + np.hstack([np.sin(angles), np.cos(angles)])


def activations(parameters, config, path, source, target):
    table, found, memory = parameters["embedding"]["table"][0], {}, None
    sides = (
        ("encoder", source, path[: config.encoder_layers]),
        ("decoder", jnp.concatenate([jnp.array([BOS]), jnp.asarray(target)[:-1]]), path[config.encoder_layers :]),
    )
    for side, ids, blocks in sides:
        x = found[f"{side}_embeddings"] = embed(table, ids)
        for number, block in enumerate(blocks, start=1):
            x = found[f"{side}_{number}"] = Block(parameters[f"{side}_{number}"], block, config.heads)(x, memory)
        memory = found[f"{side}_{number}"] = layer_norm(jax.tree.map(lambda a: a[0], parameters[f"{side}_norm"]), x)
    return found


def log_probabilities(parameters, config, path, source, target):
    hidden = activations(parameters, config, path, source, target)[f"decoder_{config.decoder_layers}"]
    return jax.nn.log_softmax(hidden @ parameters["embedding"]["table"][0].T)


def sentence_loss(parameters, config, path, source, target, smoothing):
    logs = log_probabilities(parameters, config, path, source, target)
    wanted = jax.nn.one_hot(jnp.asarray(target), logs.shape[1]) * (1 - smoothing) + smoothing / logs.shape[1]
    return -(wanted * logs).sum()


def random_like(shapes, seed, scale=0.3):
    """No weight is zero or one, so a misplaced bias or scale cannot hide."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: (scale * rng.standard_normal(leaf.shape)).astype(np.float32), shapes)
