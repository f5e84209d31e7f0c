"""Tells which of a model's own languages a sentence is in, by naive Bayes on the pieces of its training text."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hiertx.data.vocabulary import Vocabulary


class LanguageGuesser:
    def __init__(
        self, vocabulary: Vocabulary, languages: Sequence[str], piece_counts: Int[np.ndarray, "languages vocabulary"]
    ) -> None:
        self._vocabulary, self._languages = vocabulary, list(languages)
        counts = piece_counts * vocabulary.is_text(vocabulary.size)
        frequencies = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        # The same floor for all, since add-one smoothing would hand every rare piece to the smallest corpus.
        self._log_likelihoods = np.log(0.99 * frequencies + 0.01 / vocabulary.size)

    def off_target_rate(self, lines: Sequence[str], target: str) -> float:
        """The share of lines that are likelier in another language than in `target`."""
        wanted = self._languages.index(target)
        totals = [self._log_likelihoods[:, pieces].sum(1) for pieces in self._vocabulary.encode(lines)]
        return float(np.mean([total.max() > total[wanted] for total in totals]))
