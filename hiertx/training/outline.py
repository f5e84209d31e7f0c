"""A run's directions and routes, with every check that needs neither its text nor its parent's weights."""

from dataclasses import dataclass

from hiertx.config import Config
from hiertx.data.recipes import named_partners
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes, build_routes
from hiertx.model.sharding import make_mesh
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.start import spelled_as
from hiertx.store.workdir import Workdir
from hiertx.training.freezing import frozen_routes
from hiertx.training.transfer import check_same_shape


@dataclass(frozen=True)
class Outline:
    """A `row_length` of 0 is yet to be chosen from the text."""

    config: Config
    directions: list[Direction]
    routes: Routes
    row_length: int


def parent_outline(config: Config) -> Outline | None:
    """That of the run in `train.init_from`."""
    if not config.train.init_from:
        return None
    parent = Workdir.open(config.train.init_from)
    if not Checkpoints(parent).steps():
        raise UserError(f"train.init_from names {parent.root}, which has no checkpoint yet.")
    corpus = parent.corpus()
    directions = [Direction(*name.split("-")) for name in corpus["inherited_pairs"] | corpus["directions"]]
    return Outline(parent.config(), directions, parent.routes(), corpus["row_length"])


def outline_of(config: Config, parent: Outline | None) -> Outline:
    make_mesh(config.mesh, config.model)
    directions = codes.parse_directions(config.data.directions)
    sources, targets, row_length = [], [], config.data.max_length
    if parent:
        check_same_shape(config.model, parent.config.model)
        # The parent's languages stay, so that a fine-tuned model still translates them all.
        sources, targets = parent.routes.encoder.languages, parent.routes.decoder.languages
        directions = spelled_as(parent.routes.languages, directions)
    sources, targets = sources + [each.source for each in directions], targets + [each.target for each in directions]
    routes = build_routes(config.model, sources, targets)
    if config.train.freeze:
        if parent is None:
            raise UserError("train.freeze freezes the model in train.init_from. Set that too.")
        routes = frozen_routes(routes, parent.routes, directions)
        # The row length decides where a long line is split.
        if row_length and parent.row_length not in (0, row_length):
            raise UserError(
                f"With train.freeze, data.max_length must stay {parent.row_length}. Set it to that, or to 0."
            )
        row_length = parent.row_length
    named_partners(config.data.partners, directions)
    return Outline(config, directions, routes, row_length)
