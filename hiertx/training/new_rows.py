"""Where the rows of new tags and pieces start in the embedding table."""

import jax
import jax.numpy as jnp
import numpy as np

from hiertx.data.imported.tokenizer import ImportedTokenizer
from hiertx.data.own_tokenizer import OwnTokenizer
from hiertx.data.tokenizer import table_rows
from hiertx.inference.model import Model
from hiertx.languages import codes
from hiertx.languages.relatives import nearest_relative, shared_blocks
from hiertx.model.kernels.cross_entropy import NEVER
from hiertx.model.sharing import EMBEDDING, Params
from hiertx.model.transformer import initial_params

# Of the table's own spread. It only has to set the new rows apart.
_NOISE = 0.1


def grown_embedding(embedding: Params, old: Model, new: Model) -> Params:
    """A new tag starts as its nearest relative's."""
    if new.tokenizer.size == old.tokenizer.size:
        return embedding
    if isinstance(old.tokenizer, OwnTokenizer) and isinstance(new.tokenizer, OwnTokenizer):
        fresh = initial_params(new.module, new.config.seed)[EMBEDDING]
        grown = {name: fresh[name].at[:, : rows.shape[1]].set(rows) for name, rows in embedding.items()}
        starts = {
            new.tokenizer.tag(code): new.tokenizer.tag(nearest_relative(code, new.routes.decoder, old.routes.decoder))
            for code in old.tokenizer.lacks(new.routes.decoder.languages)
        }
    else:
        grown, starts = _with_mean_rows(embedding, old, new), _imported_relatives(old, new)
    tags, relatives = np.array(list(starts), int), np.array(list(starts.values()), int)
    return {name: rows.at[:, tags].set(rows[:, relatives]) for name, rows in grown.items()}


def _with_mean_rows(embedding: Params, old: Model, new: Model) -> Params:
    """A row near the mean has a middling logit, so that it takes little from the outputs that the model has learned."""
    size, added = old.tokenizer.size, new.tokenizer.size - old.tokenizer.size
    spare = table_rows(size + added) - size - added
    table, bias = embedding["table"][0, :size], embedding["logit_bias"][0, :size]
    noise = jax.random.normal(jax.random.key(new.config.seed), (added, table.shape[1])) * _NOISE * table.std(0)
    return {
        "table": jnp.concatenate([table, table.mean(0) + noise, jnp.zeros((spare, table.shape[1]))])[None],
        "logit_bias": jnp.concatenate([bias, jnp.full(added, jnp.median(bias)), jnp.full(spare, NEVER)])[None],
    }


def _imported_relatives(old: Model, new: Model) -> dict[int, int]:
    """The id of each new tag that has a relative among all of the checkpoint's languages, with that of the relative."""
    assert isinstance(old.tokenizer, ImportedTokenizer) and isinstance(new.tokenizer, ImportedTokenizer)
    known = {code: tag for code, tag in old.tokenizer.vocabulary.tags.items() if tag is not None}
    starts = {}
    for code, tag in new.tokenizer.vocabulary.tags.items():
        if tag is not None and code not in known and known:
            closeness = {other: _closeness(code, other, new) for other in known}
            relative = max(known, key=closeness.__getitem__)
            if closeness[relative] > min(closeness.values()) or closeness[relative][0]:
                starts[tag] = known[relative]
    return starts


def _closeness(language: str, other: str, model: Model) -> tuple[float, int, bool]:
    """By lineage, then by the user's tree, which can place a language of no known lineage, and then by script."""
    sides = [side for side in (model.routes.encoder, model.routes.decoder) if side.tree and language in side.languages]
    ours, theirs = codes.lookup(language), codes.lookup(other)
    same_script = ours is not None and theirs is not None and ours.script == theirs.script
    return codes.kinship(language, other), sum(shared_blocks(language, other, side) for side in sides), same_script
