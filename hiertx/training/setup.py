"""Turns a request to train into a prepared workdir: a new one, or an existing one whose config may not drift."""

import dataclasses
import logging
from collections import Counter
from typing import Any

from hiertx.backend import accelerator_count
from hiertx.config import CHANGEABLE_KEYS, Config, Request
from hiertx.data.fingerprint import check_unchanged
from hiertx.data.imported.tokenizer import ImportedTokenizer
from hiertx.data.recipes import find_partners
from hiertx.data.sources import Sources
from hiertx.data.splits import Selection, read_text
from hiertx.data.tokenizer import Tokenizer, table_rows
from hiertx.errors import UserError
from hiertx.languages.routing import Routes
from hiertx.model.sharding import make_mesh
from hiertx.store.records import Corpus, FrozenPart
from hiertx.store.start import start_of
from hiertx.store.workdir import Workdir
from hiertx.training.forecast import describe_choices
from hiertx.training.outline import outline_of, parent_outline
from hiertx.training.prepare import prepare
from hiertx.training.resolving import resolved, resolved_as_saved

log = logging.getLogger(__name__)


def set_up(
    workdir: Workdir, request: Request, selection: Selection | None = None, routes: Routes | None = None
) -> None:
    """`routes` replace those that the config gives."""
    if not workdir.is_prepared():
        _create(workdir, request, selection, routes)
        return
    saved, manifest = workdir.config(), workdir.manifest()
    if manifest.inference_only:
        raise UserError(
            f"{workdir.root} holds a model for inference only, with no optimizer state or training text. To train it "
            "further, use a new workdir, with train.init_from set to this one."
        )
    config, corpus = resumed_config(saved, manifest.config_file_values, request), workdir.corpus()
    make_mesh(config.mesh, config.model)
    check_unchanged(config.data, list(corpus.directions), corpus.files, has_moved=config.data.dir != saved.data.dir)
    if config != saved:
        workdir.write_config(config)
    if not request.file_values.items() <= manifest.config_file_values.items():
        workdir.write_manifest(dataclasses.replace(manifest, config_file_values=request.file_values))


def resumed_config(saved: Config, earlier_file_values: dict[str, Any], request: Request) -> Config:
    """A change is explicit if it is on the command line, or if the config file says something new."""
    earlier = {} if request.is_complete else earlier_file_values
    edited = {key: value for key, value in request.file_values.items() if earlier.get(key) != value}
    config = saved.updated(resolved_as_saved(edited | request.overrides, saved))
    old, new = saved.flat(), config.flat()
    refused = [
        f"{key} (from {old[key]!r} to {new[key]!r})"
        for key in old
        if old[key] != new[key] and key not in CHANGEABLE_KEYS
    ]
    if refused:
        raise UserError(
            f"A resumed run cannot change {', '.join(refused)}. Undo that, or use a new workdir, with train.init_from "
            "set to this one to keep its weights."
        )
    return config


def _create(workdir: Workdir, request: Request, selection: Selection | None, routes: Routes | None) -> None:
    workdir.check_claimable()
    filled = resolved(request, accelerator_count())
    config = filled.config
    if "data.temperature" in request.overrides and config.data.shares != "temperature":
        log.warning(
            "With data.shares=%s, data.temperature shapes only the vocabulary. For the batches too, "
            "set data.shares=temperature.", config.data.shares,
        )  # fmt: skip
    parent = parent_outline(config)
    routes = routes or outline_of(config, parent).routes
    for line in describe_choices(filled):
        log.info("%s", line)
    start = start_of(config)
    text = read_text(Sources(config.data), start.directions, start.ancestry, selection)

    workdir.claim(request.file_values)
    corpus, piece_counts = prepare(workdir, start.config, text, routes.languages, start.tokenizer)
    find_partners(corpus.pairs, routes, config.data.partners)
    if start.tokenizer:
        earlier = Workdir(config.train.init_from)
        corpus = _with_parent(corpus, earlier, start.tokenizer, config.train.freeze)
        for code, counts in zip(earlier.routes().languages, earlier.piece_counts(), strict=True):
            if code in piece_counts and counts.any():
                piece_counts[code][: len(counts)] += counts
        if origin := earlier.origin():
            workdir.write_origin(origin)
    workdir.write_piece_counts([piece_counts[code] for code in routes.languages])
    workdir.write_json(workdir.corpus_file, corpus.to_json())
    workdir.write_json(workdir.routes_file, routes.to_json())
    workdir.write_config(config)


def _with_parent(corpus: Corpus, parent: Workdir, kept: Tokenizer, freeze: bool) -> Corpus:
    earlier = parent.corpus()
    longest_sources = dict(Counter(corpus.longest_sources) | Counter(earlier.longest_sources))
    corpus = dataclasses.replace(
        corpus,
        inherited_pairs=earlier.pairs,
        longest_row=max(corpus.longest_row, earlier.longest_row),
        longest_sources=longest_sources,
        parent_pieces=kept.size,
    )
    if not freeze:
        return corpus
    # An imported table's spare rows are in no softmax, so new ids take them.
    rows = kept.size if isinstance(kept, ImportedTokenizer) else table_rows(kept.size)
    frozen = FrozenPart(list(parent.routes().block_counts), rows, kept.earlier_sizes)
    # They decide where a long line is cut, so a frozen language keeps its own.
    return dataclasses.replace(corpus, frozen=frozen, longest_sources=longest_sources | earlier.longest_sources)
