"""Text in, text out: the one path that validation, `evaluate`, `translate` and the Python API all take."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from hiertx.data.special_ids import EOS, table_rows
from hiertx.data.vocabulary import Vocabulary
from hiertx.errors import UserError
from hiertx.inference import long_lines
from hiertx.inference.scheduling import Scheduler
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes
from hiertx.model.blocks import Parameters, for_groups, gather
from hiertx.model.transformer import Transformer

log = logging.getLogger(__name__)

MAX_BEAM = 64


@functools.partial(jax.jit, static_argnums=(0, 1))
def _one_path(model: Transformer, vocab_size: int, parameters: Parameters, route: Int[Array, "1 layers"]) -> Parameters:
    table = parameters["embedding"]["table"][:, : table_rows(vocab_size)]
    return gather(model, parameters, route) | {"embedding": {"table": table}}


@dataclass(frozen=True)
class SearchOptions:
    beam: int = 4
    length_penalty: float = 1.0
    batch_size: int = 64

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise UserError(f"beam must be between 1 and {MAX_BEAM}, not {self.beam}.")
        if self.batch_size < 1:
            raise UserError(f"batch_size must be 1 or more, not {self.batch_size}.")
        if not 0 <= self.length_penalty <= 10:
            raise UserError(f"length_penalty must be between 0 and 10, not {self.length_penalty}.")


class Translation(NamedTuple):
    text: str
    score: float


@dataclass(frozen=True)
class Translator:
    """`row_length` bounds the model's sentences. `longest_sources` has each language's longest in training."""

    model: Transformer
    parameters: Parameters
    vocabulary: Vocabulary
    routes: Routes
    row_length: int
    longest_sources: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def mesh(self) -> Mesh:
        assert self.model.mesh is not None
        return self.model.mesh

    def along(self, direction: Direction) -> tuple[Transformer, Parameters]:
        """One direction as an ordinary float32 Transformer, without the pieces that came after it was frozen."""
        config = dataclasses.replace(
            self.model.config, dtype="float32", remat=False, tree="", source_tree="", target_tree=""
        )
        route = np.array([self.routes.path(direction)], np.int32)
        size = self.vocabulary.of(direction).size
        model = for_groups(self.model, 1).clone(config=config, vocab_size=size)
        return model, _one_path(self.model, size, self.parameters, route)

    def best(self, inputs: Mapping[Direction, Sequence[str]], options: SearchOptions) -> dict[Direction, list[str]]:
        return {
            direction: [each[0].text for each in lines] for direction, lines in self.ranked(inputs, options).items()
        }

    def ranked(
        self, inputs: Mapping[Direction, Sequence[str]], options: SearchOptions
    ) -> dict[Direction, list[list[Translation]]]:
        """`options.beam` translations of each clean line, best first. A line with no text stays empty."""
        parts = {direction: self._parts(lines, direction) for direction, lines in inputs.items()}
        if cut_lines := sum(len(line) > 1 for lines in parts.values() for line in lines):
            log.info(
                "%d line(s) are longer than any that the model was trained on; they are split at sentence ends, or "
                "between words beyond %d tokens, and translated in parts", cut_lines, self.row_length,
            )  # fmt: skip
        # Directions that run the same blocks differ only in their tags, so they share batches.
        sharing: dict[tuple[int, ...], list[Direction]] = {}
        for direction in inputs:
            sharing.setdefault((*self.routes.path(direction), self.vocabulary.of(direction).size), []).append(direction)
        results = {}
        for directions in sharing.values():
            sources = [
                self.vocabulary.source_ids(part.pieces, each.target)
                for each in directions
                for line in parts[each]
                for part in line
            ]
            found = iter(self._search(sources, directions[0], options))
            for each in directions:
                results[each] = [_joined(line, [next(found) for _ in line], options.beam) for line in parts[each]]
        return {direction: results[direction] for direction in inputs}

    def _parts(self, lines: Sequence[str], direction: Direction) -> list[list[long_lines.Part]]:
        longest = self.longest_sources.get(direction.source, self.row_length)
        # The tag and EOS take two places.
        return long_lines.cut(lines, self.vocabulary.of(direction), max(1, self.row_length - 2), longest - 2)

    def _search(
        self, sources: list[list[int]], direction: Direction, options: SearchOptions
    ) -> list[list[Translation]]:
        model, parameters = self.along(direction)
        is_text = self.vocabulary.of(direction).is_text(parameters["embedding"]["table"].shape[1])
        scheduler = Scheduler(model, parameters, is_text, options.beam, options.length_penalty, options.batch_size)
        return [[self._translation(*hypothesis) for hypothesis in ranked] for ranked in scheduler.search(sources)]

    def _translation(self, ids: list[int], score: float) -> Translation:
        return Translation(self.vocabulary.decode(ids[: ids.index(EOS)] if EOS in ids else []), score)


def _joined(parts: list[long_lines.Part], found: list[list[Translation]], beam: int) -> list[Translation]:
    """`found` has each part's ranked translations. Those of one rank make up the line's translation of that rank."""
    joined = []
    for rank in range(beam):
        chosen = [ranked[rank] for ranked in found]
        text = long_lines.joined(parts, [each.text for each in chosen])
        joined.append(Translation(text, sum((each.score for each in chosen), 0.0)))
    return joined
