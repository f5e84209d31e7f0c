"""Beam search with a key-value cache. A beam of one is greedy search.

The cache is never reordered. Every beam writes to a slot of its own at each position, and a mask records which slots
are its ancestors, so following a beam copies a row of booleans instead of every layer's keys and values.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hiertx.data.special_ids import BOS, EOS, PAD
from hiertx.model.attention import KeyValues
from hiertx.model.blocks import Parameters
from hiertx.model.transformer import Transformer, run


class Hypotheses(NamedTuple):
    """Best first. Tokens end with EOS; a place that no hypothesis filled scores minus infinity."""

    tokens: Int[Array, "rows beams steps"]
    scores: Float[Array, "rows beams"]


class _Search(NamedTuple):
    position: Int[Array, ""]
    previous: Int[Array, "rows beams"]
    alive: Hypotheses  # scored by log-probability
    finished: Hypotheses  # scored with the length penalty
    done: Bool[Array, " rows"]
    ancestors: Bool[Array, "rows beams slots"]
    caches: list[KeyValues]


def length_penalty(length: Int[Array, ""], alpha: Float[Array, ""]) -> Float[Array, ""]:
    """Wu et al. (2016), equation 14."""
    return ((5 + length) / 6) ** alpha


def _rows_of(array: Array, chosen: Int[Array, "rows beams"]) -> Array:
    return jnp.take_along_axis(array, chosen[..., None], axis=1)


@functools.partial(jax.jit, static_argnames=("model", "beams", "steps"))
def beam_search(
    model: Transformer,
    parameters: Parameters,
    source: Int[Array, "rows length"],
    limits: Int[Array, " rows"],
    is_text: Bool[Array, " vocabulary"],
    alpha: Float[Array, ""],
    stragglers: Int[Array, ""],
    beams: int,
    steps: int,
) -> tuple[Hypotheses, Bool[Array, " rows"]]:
    """Searches until at most `stragglers` rows are unfinished, and says which rows are done.

    `model` has one block per layer. Row i yields at most `limits[i] <= steps` tokens, EOS included.
    """
    rows, config = len(source), model.config
    memory = run(model, parameters, source[None], method="remember")
    source_mask = (source != PAD)[None, :, None, :]
    is_eos = jnp.arange(len(is_text)) == EOS

    def advance(search: _Search) -> _Search:
        position, length = search.position, search.position + 1
        ancestors = search.ancestors | (jnp.arange(steps * beams) == position * beams + jnp.arange(beams)[:, None])
        logits, caches = run(
            model, parameters, search.previous[None], position, search.caches, ancestors[None], memory, source_mask,
            method="decode_step",
        )  # fmt: skip
        allowed = jnp.where((length >= limits)[:, None, None], is_eos, is_text | (is_eos & (position > 0)))
        totals = jnp.where(allowed, search.alive.scores[..., None] + jax.nn.log_softmax(logits), -jnp.inf)
        # At most `beams` candidates end here, so twice as many always leave a full beam alive.
        scores, flat = jax.lax.top_k(totals.reshape(rows, -1), 2 * beams)
        parents, tokens = jnp.divmod(flat, len(is_text))
        extended = _rows_of(search.alive.tokens, parents).at[..., position].set(tokens)

        ends = (tokens == EOS) & (jnp.arange(2 * beams) < beams) & ~search.done[:, None]
        ended = jnp.where(ends, scores / length_penalty(length, alpha), -jnp.inf)
        best, kept = jax.lax.top_k(jnp.concatenate([search.finished.scores, ended], axis=1), beams)
        finished = Hypotheses(_rows_of(jnp.concatenate([search.finished.tokens, extended], axis=1), kept), best)

        going, chosen = jax.lax.top_k(jnp.where(tokens == EOS, -jnp.inf, scores), beams)
        return _Search(
            position=length,
            previous=jnp.take_along_axis(tokens, chosen, axis=1),
            alive=Hypotheses(_rows_of(extended, chosen), going),
            finished=finished,
            done=search.done | (length >= limits) | (going[:, 0] / length_penalty(length, alpha) <= best[:, -1]),
            ancestors=_rows_of(ancestors, jnp.take_along_axis(parents, chosen, axis=1)),
            caches=caches,
        )

    nothing = Hypotheses(jnp.zeros((rows, beams, steps), jnp.int32), jnp.full((rows, beams), -jnp.inf))
    empty = jnp.zeros((1, rows, config.heads, steps * beams, config.width // config.heads), config.dtype)
    start = _Search(
        position=jnp.int32(0),
        previous=jnp.full((rows, beams), BOS),
        alive=nothing._replace(scores=nothing.scores.at[:, 0].set(0.0)),
        finished=nothing,
        done=limits == 0,
        ancestors=jnp.zeros((rows, beams, steps * beams), bool),
        caches=[KeyValues(empty, empty)] * config.decoder_layers,
    )
    end = jax.lax.while_loop(lambda search: (~search.done).sum() > stragglers, advance, start)
    return end.finished, end.done
