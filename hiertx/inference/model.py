"""`hiertx.load`, and the model that it returns."""

import logging
from collections.abc import Iterable

import jax.numpy as jnp
from etils import epath
from jaxtyping import Array, Float

from hiertx.data.text import clean
from hiertx.errors import UserError
from hiertx.inference.activations import sentence_activations
from hiertx.inference.likelihood import log_probabilities
from hiertx.inference.loading import inference_mesh, restore
from hiertx.inference.translation import SearchOptions, Translation
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes
from hiertx.store.workdir import Workdir
from hiertx.training.setup import corpus_sizes

log = logging.getLogger(__name__)


def load(workdir: epath.PathLike, *, step: int | None = None) -> "Model":
    """Loads the checkpoint with the best mean dev BLEU, or that of `step`."""
    return Model(Workdir.open(workdir), step)


class Model:
    def __init__(self, workdir: Workdir, step: int | None) -> None:
        self.workdir: epath.Path | None = workdir.root
        self._translator, self.step = restore(workdir, inference_mesh(workdir), step)
        self._trained = list(corpus_sizes(workdir))
        self._noted: set[Direction] = set()

    @property
    def directions(self) -> list[str]:
        """The directions that the model was trained on, such as `"tr-de"`."""
        return [str(direction) for direction in self._trained]

    def translate(
        self,
        lines: Iterable[str],
        src: str,
        tgt: str,
        *,
        beam: int = SearchOptions.beam,
        length_penalty: float = SearchOptions.length_penalty,
        batch_size: int = SearchOptions.batch_size,
        pivot: str | None = None,
    ) -> list[str]:
        """One translation for each line. With a `pivot`, it is that of the best translation into the pivot."""
        found = self.n_best(
            lines, src, tgt, 1, beam=beam, length_penalty=length_penalty, batch_size=batch_size, pivot=pivot
        )
        return [ranked[0].text for ranked in found]

    def n_best(
        self,
        lines: Iterable[str],
        src: str,
        tgt: str,
        n: int,
        *,
        beam: int | None = None,
        length_penalty: float = SearchOptions.length_penalty,
        batch_size: int = SearchOptions.batch_size,
        pivot: str | None = None,
    ) -> list[list[Translation]]:
        """The `n` best `(text, score)` pairs for each line. The beam is 4, or `n` if that is larger."""
        options = SearchOptions(max(n, SearchOptions.beam) if beam is None else beam, length_penalty, batch_size)
        if not 1 <= n <= options.beam:
            raise UserError(f"n_best must be between 1 and the beam ({options.beam}), not {n}.")
        direction, sources = self._direction(pivot or src, tgt), _cleaned(lines)
        if pivot:
            first = self._direction(src, pivot)
            sources = self._translator.best({first: sources}, options)[first]
        return [ranked[:n] for ranked in self._translator.ranked({direction: sources}, options)[direction]]

    def score(
        self,
        lines: Iterable[str],
        src: str,
        tgt: str,
        references: Iterable[str],
        *,
        batch_size: int = SearchOptions.batch_size,
    ) -> list[tuple[float, int]]:
        """Each reference's natural log-probability given its line, and its number of tokens. Both include EOS."""
        sources, batch_size = _cleaned(lines), SearchOptions(batch_size=batch_size).batch_size
        targets = _one_for_each(references, sources)
        return log_probabilities(self._translator, sources, targets, self._direction(src, tgt), batch_size)

    def activations(
        self,
        lines: Iterable[str],
        src: str,
        tgt: str,
        references: Iterable[str] | None = None,
        *,
        batch_size: int = SearchOptions.batch_size,
    ) -> dict[str, Float[Array, "sentences width"]]:
        """Each layer's output, averaged over a sentence's pieces. With `references`, the decoder's layers too."""
        sources = _cleaned(lines)
        targets = None if references is None else _one_for_each(references, sources)
        batch_size = SearchOptions(batch_size=batch_size).batch_size
        means = sentence_activations(self._translator, sources, self._direction(src, tgt), targets, batch_size)
        return {name: jnp.asarray(array) for name, array in means.items()}

    def _direction(self, src: str, tgt: str) -> Direction:
        direction = known_direction(self._translator.routes, self._trained, src, tgt)
        if direction not in self._trained and direction not in self._noted:
            self._noted.add(direction)
            log.warning("%s is zero-shot: the model knows both languages, but was not trained on this pair", direction)
        return direction


def known_direction(routes: Routes, trained: Iterable[Direction], src: str, tgt: str) -> Direction:
    """The two languages as the model spells them."""
    source, target = codes.match(src, routes.encoder.languages), codes.match(tgt, routes.decoder.languages)
    if source is None or target is None:
        raise UserError(
            f"This model cannot translate {f'from {src}' if source is None else f'into {tgt}'}. Its sources are "
            f"{', '.join(routes.encoder.languages)} and its targets are {', '.join(routes.decoder.languages)}; "
            f"it was trained on {', '.join(map(str, trained))}."
        )
    return Direction(source, target)


def _one_for_each(references: Iterable[str], sources: list[str]) -> list[str]:
    targets = _cleaned(references)
    if len(targets) != len(sources):
        raise UserError(f"There are {len(sources)} lines but {len(targets)} references. Give one for each line.")
    return targets


def _cleaned(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise UserError("Give a list of sentences, not one string.")
    return [clean(line.removeprefix("\ufeff")) for line in lines]
