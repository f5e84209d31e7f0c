"""Recovers the sentences of a packed row. Each ends with EOS, so the ids alone give segments and positions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from hiertx.data.tokenizer import SpecialIds

Ids = Int[Array, "groups rows length"]


class Segments(NamedTuple):
    """Padding forms one more segment, after the last sentence."""

    number: Ids
    position: Ids

    def sees(self, other: "Segments") -> Bool[Array, "groups rows length keys"]:
        return self.number[..., :, None] == other.number[..., None, :]

    def sees_own_past(self) -> Bool[Array, "groups rows length length"]:
        return self.sees(self) & jnp.tri(self.number.shape[-1], dtype=bool)


def _previous(ids: Ids, special: SpecialIds) -> Ids:
    return jnp.pad(ids[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=special.eos)


def segments(ids: Ids, special: SpecialIds) -> Segments:
    starts = _previous(ids, special) == special.eos
    column = jnp.arange(ids.shape[-1])
    return Segments(jnp.cumsum(starts, axis=-1), column - jax.lax.cummax(jnp.where(starts, column, 0), axis=2))


def decoder_inputs(target: Ids, special: SpecialIds) -> Ids:
    """Each sentence moved one place to the right, behind BOS."""
    previous = _previous(target, special)
    return jnp.where(previous == special.eos, special.bos, previous)
