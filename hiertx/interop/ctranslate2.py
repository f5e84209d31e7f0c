"""Writes one direction of a trained model in CTranslate2's format."""

import importlib.util
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree

from hiertx.config import MAX_ROW_LENGTH
from hiertx.errors import UserError
from hiertx.inference.pathway import Pathway
from hiertx.inference.scheduling import output_limit
from hiertx.interop.cleaning_rules import model_that_cleans
from hiertx.model.embeddings import sinusoids
from hiertx.model.kernels.norm import NORM_EPSILON

# The output bias of a tag or special id, which our own search never emits either.
_NEVER = -1e4


def check_can_export() -> None:
    if importlib.util.find_spec("ctranslate2") is None:
        raise UserError("Exporting needs CTranslate2. Install it with pip install ctranslate2.")


def export(pathway: Pathway, out: Path, dtype: str) -> None:
    """Writes the model's files into the existing folder `out`."""
    spec = _spec(pathway)
    spec.validate()
    spec.optimize(quantization=dtype)
    spec.save(str(out))
    (out / "sentencepiece.model").write_bytes(model_that_cleans(pathway.tokenizer.model))


def _spec(pathway: Pathway) -> Any:
    from ctranslate2.specs import TransformerSpec

    config, tokenizer = pathway.module.config, pathway.tokenizer
    weights = jax.tree.map(lambda stack: np.array(stack)[0], pathway.params)
    table = weights["embedding"]["table"][: tokenizer.size]
    positions = np.asarray(sinusoids(jax.numpy.arange(output_limit(MAX_ROW_LENGTH)), config.width))

    spec = TransformerSpec.from_config((config.encoder_layers, config.decoder_layers), config.heads)
    for name, side in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        side.position_encodings.encodings = positions
        _set_norm(side.layer_norm, weights[f"{name}_norm"])
        for number, layer in enumerate(side.layer, start=1):
            _set_layer(layer, weights[f"{name}_{number}"], config.heads)
    for user in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        user.weight = table.copy()  # Quantising scales each one in place.
    ids = np.arange(tokenizer.size)
    is_output = tokenizer.is_piece(ids) | (ids == tokenizer.special.eos)
    spec.decoder.projection.bias = np.where(is_output, 0, _NEVER).astype(np.float32)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = NORM_EPSILON
    spec.register_source_vocabulary(tokenizer.pieces())
    spec.register_target_vocabulary(tokenizer.pieces())
    return spec


def _set_layer(layer: Any, weights: PyTree, heads: int) -> None:
    own = weights["self_attention"]
    _set_attention(layer.self_attention, own, [_by_part(own["query_key_value"]["kernel"], heads, 3)])
    if cross := weights.get("cross_attention"):
        kernels = [cross["query"]["kernel"], _by_part(cross["key_value"]["kernel"], heads, 2)]
        _set_attention(layer.attention, cross, kernels)
    feed_forward = weights["feed_forward"]
    _set_norm(layer.ffn.layer_norm, feed_forward["norm"])
    for linear, name in ((layer.ffn.linear_0, "expand"), (layer.ffn.linear_1, "contract")):
        linear.weight, linear.bias = feed_forward[name]["kernel"].T.copy(), feed_forward[name]["bias"]


def _set_attention(attention: Any, weights: PyTree, input_kernels: list[Float[np.ndarray, "width _"]]) -> None:
    _set_norm(attention.layer_norm, weights["norm"])
    for linear, kernel in zip(attention.linear, [*input_kernels, weights["output"]["kernel"]], strict=True):
        linear.weight = kernel.T.copy()


def _set_norm(norm: Any, weights: PyTree) -> None:
    norm.gamma, norm.beta = weights["scale"], weights["bias"]


def _by_part(fused: Float[np.ndarray, "width fused"], heads: int, parts: int) -> Float[np.ndarray, "width fused"]:
    """Our fused projections are ordered by head. CTranslate2 wants all queries, then all keys, then all values."""
    return fused.reshape(len(fused), heads, parts, -1).swapaxes(1, 2).reshape(fused.shape)
