"""Tells which of a model's own languages a sentence is in, by naive Bayes on the pieces of its training text."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from hiertx.data.tokenizer import Tokenizer


class LanguageGuesser:
    def __init__(self, tokenizer: Tokenizer, piece_counts: Mapping[str, Int[np.ndarray, " vocabulary"]]) -> None:
        self._tokenizer, self._languages = tokenizer, list(piece_counts)
        counts = np.stack(list(piece_counts.values())) * tokenizer.is_piece(np.arange(tokenizer.size))
        frequencies = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        # The same floor for all, since add-one smoothing would hand every rare piece to the smallest corpus.
        self._log_likelihoods = np.log(0.99 * frequencies + 0.01 / tokenizer.size)

    def off_target_rate(self, lines: Sequence[str], target: str) -> float:
        """The share of lines that are likelier in another language than in `target`."""
        wanted = self._languages.index(target)
        totals = [self._log_likelihoods[:, pieces].sum(1) for pieces in self._tokenizer.encode(lines)]
        return float(np.mean([total.max() > total[wanted] for total in totals]))
