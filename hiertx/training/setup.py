"""Turns a request to train into a prepared workdir: a new one, or an existing one whose config may not drift."""

import logging
from typing import Any

from hiertx.config import CHANGEABLE_KEYS, Config, Request
from hiertx.data.fingerprint import check_unchanged
from hiertx.data.recipes import find_partners
from hiertx.data.sources import Sources
from hiertx.data.splits import Selection, read_text
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes
from hiertx.model.sharding import make_mesh
from hiertx.store.start import start_of
from hiertx.store.workdir import Workdir
from hiertx.training.freezing import frozen_entry
from hiertx.training.outline import outline_of, parent_outline
from hiertx.training.prepare import prepare

log = logging.getLogger(__name__)


def directions_of(workdir: Workdir) -> list[Direction]:
    return [Direction(*name.split("-")) for name in workdir.corpus()["directions"]]


def corpus_sizes(workdir: Workdir) -> dict[Direction, int]:
    """The training pairs of each direction, in this run or in those that it started from."""
    corpus = workdir.corpus()
    sizes = corpus["inherited_pairs"] | {name: report["pairs"] for name, report in corpus["directions"].items()}
    return {Direction(*name.split("-")): size for name, size in sizes.items()}


def set_up(
    workdir: Workdir, request: Request, selection: Selection | None = None, routes: Routes | None = None
) -> None:
    """`routes` replace those that the config gives."""
    if not workdir.is_prepared():
        _create(workdir, request, selection, routes)
        return
    saved = workdir.config()
    manifest = workdir.read_json(workdir.manifest_file)
    if workdir.is_inference_only():
        raise UserError(
            f"{workdir.root} holds a model for inference only, with no optimizer state or training text. To train it "
            "further, use a new workdir, with train.init_from set to this one."
        )
    config = resumed_config(saved, manifest["config_file_values"], request)
    make_mesh(config.mesh, config.model)
    check_unchanged(config.data, directions_of(workdir), workdir.corpus()["files"], config.data.dir != saved.data.dir)
    if config != saved:
        workdir.write_config(config)
    if not request.file_values.items() <= manifest["config_file_values"].items():
        workdir.write_json(workdir.manifest_file, manifest | {"config_file_values": request.file_values})


def resumed_config(saved: Config, earlier_file_values: dict[str, Any], request: Request) -> Config:
    """A change is explicit if it is on the command line, or if the config file says something new."""
    edited = {key: value for key, value in request.file_values.items() if earlier_file_values.get(key) != value}
    config = saved.updated(edited | request.overrides)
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
    config = request.config()
    if "data.temperature" in request.overrides and config.data.shares != "temperature":
        log.warning(
            "With data.shares=%s, data.temperature shapes only the vocabulary. For the batches too, "
            "set data.shares=temperature.", config.data.shares,
        )  # fmt: skip
    parent = parent_outline(config)
    routes = routes or outline_of(config, parent).routes
    workdir.check_claimable()
    start = start_of(config)
    text = read_text(Sources(config.data), start.directions, start.ancestry, selection)

    workdir.claim(request.file_values)
    report, piece_counts = prepare(workdir, start.config, text, routes.languages, start.vocabulary)
    sizes = {each: report["directions"][str(each)]["pairs"] for each in start.directions}
    find_partners(sizes, routes, config.data.partners)
    report |= {"frozen": None, "inherited_pairs": {}}
    if parent and start.vocabulary:
        earlier = Workdir(config.train.init_from)
        report["frozen"] = frozen_entry(parent.routes, start.vocabulary) if config.train.freeze else None
        report["inherited_pairs"] = {str(each): size for each, size in corpus_sizes(earlier).items()}
        report["inherited_row_length"] = earlier.longest_row()
        for code, counts in zip(parent.routes.languages, earlier.piece_counts(), strict=True):
            piece_counts[routes.languages.index(code), : len(counts)] += counts
    report["longest_sources"] = _longest_sources(config, report["directions"])
    workdir.write_piece_counts(piece_counts)
    workdir.write_json(workdir.corpus_file, report)
    workdir.write_json(workdir.routes_file, routes.to_json())
    workdir.write_config(config)


def _longest_sources(config: Config, reports: dict[str, Any]) -> dict[str, int]:
    """They decide where a long line is cut, so a frozen language keeps its own."""
    inherited = Workdir(config.train.init_from).longest_sources() if config.train.init_from else {}
    longest = dict(inherited)
    for name, report in reports.items():
        source = name.partition("-")[0]
        longest[source] = max(longest.get(source, 0), report["longest_source"])
    return longest | inherited if config.train.freeze else longest
