"""Turns a request to train into a prepared workdir: a new one, or an existing one whose config may not drift."""

import logging
from typing import Any

from hiertx.config import Config, Request
from hiertx.data.fingerprint import check_unchanged
from hiertx.data.prepare import prepare
from hiertx.data.recipes import find_partners, named_partners
from hiertx.data.vocabulary import Vocabulary
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.languages.routing import build_routes
from hiertx.model.sharding import make_mesh
from hiertx.training.checkpoints import Checkpoints
from hiertx.training.freezing import freeze
from hiertx.training.transfer import check_same_shape
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)

# These change where, how long or how visibly a run goes on, but not what a step computes.
CHANGEABLE_KEYS = (
    "mesh.data", "mesh.fsdp", "mesh.tensor", "train.steps", "data.dir", "model.fused_attention",
    "train.log_every", "train.checkpoint_every", "train.keep_checkpoints",
)  # fmt: skip


def directions_of(workdir: Workdir) -> list[Direction]:
    return [Direction(*name.split("-")) for name in workdir.corpus()["directions"]]


def corpus_sizes(workdir: Workdir) -> dict[Direction, int]:
    """The training pairs of each direction, in this run or in those that it started from."""
    corpus = workdir.corpus()
    sizes = corpus["inherited_pairs"] | {name: report["pairs"] for name, report in corpus["directions"].items()}
    return {Direction(*name.split("-")): size for name, size in sizes.items()}


def set_up(workdir: Workdir, request: Request) -> None:
    if not workdir.is_prepared():
        _create(workdir, request)
        return
    saved = workdir.config()
    manifest = workdir.read_json(workdir.manifest_file)
    if manifest.get("inference_only"):
        raise UserError(
            f"{workdir.root} holds a model for inference only, with no optimizer state or training text. To train it "
            "further, use a new workdir, with train.init_from set to this one."
        )
    config = resumed_config(saved, manifest["config_file_values"], request)
    make_mesh(config.mesh, config.model)
    check_unchanged(config.data, workdir.corpus()["files"])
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


def _create(workdir: Workdir, request: Request) -> None:
    config = request.config()
    if "data.temperature" in request.overrides and config.data.shares != "temperature":
        log.warning(
            "With data.shares=%s, data.temperature shapes only the vocabulary. For the batches too, "
            "set data.shares=temperature.", config.data.shares,
        )  # fmt: skip
    make_mesh(config.mesh, config.model)
    directions = codes.parse_directions(config.data.directions)
    parent = Workdir.open(config.train.init_from) if config.train.init_from else None
    sources, targets, known = [], [], []
    if parent:
        check_same_shape(config.model, parent.config().model)
        if not Checkpoints(parent).steps():
            raise UserError(f"train.init_from names {parent.root}, which has no checkpoint yet.")
        # The parent's languages stay, so that a fine-tuned model still translates them all.
        inherited = parent.routes()
        sources, targets, known = inherited.encoder.languages, inherited.decoder.languages, inherited.languages
        directions = [Direction(*(codes.match(code, known) or code for code in each)) for each in directions]
    routes = build_routes(
        config.model, sources + [each.source for each in directions], targets + [each.target for each in directions]
    )
    vocabulary, prepared_as, frozen = Vocabulary(parent.vocabulary().model) if parent else None, config, None
    if config.train.freeze:
        if parent is None:
            raise UserError("train.freeze freezes the model in train.init_from. Set that too.")
        prepared_as, routes, vocabulary, frozen = freeze(config, routes, directions, parent)
    named_partners(config.data.partners, directions)
    workdir.claim(request.file_values)
    report, piece_counts = prepare(workdir, prepared_as, directions, routes.languages, vocabulary)
    report["frozen"] = frozen
    find_partners({each: report["directions"][str(each)]["pairs"] for each in directions}, routes, config.data.partners)
    report["inherited_pairs"] = {str(each): size for each, size in corpus_sizes(parent).items()} if parent else {}
    if parent:
        for code, counts in zip(known, parent.piece_counts(), strict=True):
            piece_counts[routes.languages.index(code), : len(counts)] += counts
    workdir.write_piece_counts(piece_counts)
    workdir.write_json(workdir.corpus_file, report)
    workdir.write_json(workdir.routes_file, routes.to_json())
    workdir.write_config(config)
