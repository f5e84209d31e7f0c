"""Reads a corpus once, and leaves a vocabulary, packed rows and the dev and test pairs in the workdir."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from hiertx.config import Config
from hiertx.data.corpus import CorpusFolder
from hiertx.data.fingerprint import fingerprints
from hiertx.data.packing import EncodedPair, pack, pair_length
from hiertx.data.sampling import temperature_shares
from hiertx.data.special_ids import EOS, PAD
from hiertx.data.splits import DirectionText
from hiertx.data.text import Pair
from hiertx.data.vocabulary import Vocabulary, learn_vocabulary
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.workdir import Workdir

log = logging.getLogger(__name__)

# Memory is bounded by one window of pairs, which is shuffled and packed together.
WINDOW_PAIRS = 50_000
ROW_LENGTHS = (64, 96, 128, 192, 256)
_LENGTH_SAMPLE_PAIRS = 2000


def prepare(
    workdir: Workdir, config: Config, directions: Sequence[Direction], languages: Sequence[str], kept: Vocabulary | None
) -> tuple[dict[str, Any], Int[np.ndarray, "languages vocabulary"]]:
    """Returns a report, and how often each language uses each piece. A `kept` vocabulary is not learned anew."""
    if not config.data.dir:
        raise UserError("data.dir is empty. Set it, as in --config.data.dir=path/to/corpus.")
    corpus = CorpusFolder(config.data.dir)
    texts = [DirectionText(corpus, direction, config.data.holdout_rows) for direction in directions]
    for text in texts:
        for split in text.held_out:
            log.info(
                "%s has no %s files: held out %d pairs as %s", text.direction, split, len(text.evaluation[split]), split
            )
    if kept:
        vocabulary = kept.with_tags(languages)
    else:
        log.info("Learning the vocabulary")
        sample = list(vocabulary_sample(texts, config))
        vocabulary = learn_vocabulary(sample, languages, config.data.vocab_size, config.data.vocab_type)
        del sample
    workdir.write(workdir.vocabulary_file, vocabulary.model)
    length = config.data.max_length or _fitting_length(texts, vocabulary)
    log.info("%d pieces; rows of %d tokens", vocabulary.size, length)

    piece_counts = np.zeros((len(languages), vocabulary.size), np.int64)
    reports = {}
    for number, text in enumerate(texts):
        counts = [piece_counts[languages.index(code)] for code in text.direction]
        rng = np.random.default_rng([config.seed, number])
        reports[str(text.direction)] = _write_rows(workdir, text, vocabulary, length, rng, counts)
        for split, pairs in text.evaluation.items():
            workdir.write_pairs(split, text.direction, pairs)
    files = fingerprints({path for text in texts for path in text.paths})
    return {"row_length": length, "directions": reports, "files": files}, piece_counts


def vocabulary_sample(texts: Sequence[DirectionText], config: Config) -> Iterator[str]:
    """Training sentences, repeated or thinned so that each language has its temperature share."""
    sizes: Counter[str] = Counter()
    for text in texts:
        for code in text.direction:
            sizes[code] += text.complete_rows
    shares = temperature_shares(list(sizes.values()), config.data.temperature)
    total = min(config.data.vocab_sentences, sizes.total())
    rates = {code: share * total / size for (code, size), share in zip(sizes.items(), shares, strict=True)}
    rng = np.random.default_rng(config.seed)
    for text in texts:
        for window in _windows(text.training_pairs(Counter())):
            for side, code in enumerate(text.direction):
                copies = np.diff(np.floor(np.arange(len(window) + 1) * rates[code] + rng.random())).astype(int)
                yield from (window[index][side] for index in np.repeat(rng.permutation(len(window)), copies))


def encode_pairs(pairs: Sequence[Pair], vocabulary: Vocabulary, target_language: str) -> list[EncodedPair]:
    sources, targets = (vocabulary.encode([pair[side] for pair in pairs]) for side in (0, 1))
    tag = vocabulary.tag(target_language)
    return [([tag, *source, EOS], [*target, EOS]) for source, target in zip(sources, targets, strict=True)]


def _windows(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    remaining = iter(pairs)
    return iter(lambda: list(itertools.islice(remaining, WINDOW_PAIRS)), [])


def _fitting_length(texts: Sequence[DirectionText], vocabulary: Vocabulary) -> int:
    """The shortest row that holds 99% of all pairs and 90% of each direction's. Attention costs less in short rows."""
    lengths = []
    for text in texts:
        stride = max(1, text.complete_rows // _LENGTH_SAMPLE_PAIRS)
        sample = list(itertools.islice(text.training_pairs(Counter()), 0, None, stride))
        lengths.append([pair_length(pair) for pair in encode_pairs(sample, vocabulary, text.direction.target)] or [0])
    needed = max(np.quantile(np.concatenate(lengths), 0.99), *(np.quantile(each, 0.9) for each in lengths))
    return next((length for length in ROW_LENGTHS if length >= needed), ROW_LENGTHS[-1])


def _write_rows(
    workdir: Workdir,
    text: DirectionText,
    vocabulary: Vocabulary,
    length: int,
    rng: np.random.Generator,
    piece_counts: Sequence[Int[np.ndarray, " vocabulary"]],
) -> dict[str, Any]:
    dropped: Counter[str] = Counter()
    kept = rows = 0
    tokens = np.zeros(2, np.int64)
    with workdir.writing(workdir.rows_file(text.direction)) as file:
        for window in _windows(text.training_pairs(dropped)):
            encoded = encode_pairs(
                [window[index] for index in rng.permutation(len(window))], vocabulary, text.direction.target
            )
            fitting = [pair for pair in encoded if pair_length(pair) <= length]
            dropped[f"over {length} tokens"] += len(encoded) - len(fitting)
            packed = pack(fitting, length)
            file.write(packed.astype("<i4").tobytes())
            kept, rows, tokens = kept + len(fitting), rows + len(packed), tokens + (packed != PAD).sum((0, 2))
            for side, counts in enumerate(piece_counts):
                counts += np.bincount(packed[:, side].ravel(), minlength=vocabulary.size)
    reasons = "".join(f"; {count:,} dropped ({reason})" for reason, count in (+dropped).items())
    log.info("%s: read %s rows, kept %s pairs%s", text.direction, f"{text.rows:,}", f"{kept:,}", reasons)
    if not kept:
        raise UserError(f"{text.direction} has no training pairs left{reasons}. Add text, or raise data.max_length.")
    return {
        "read": text.rows,
        "pairs": kept,
        "dropped": dict(+dropped),
        "rows": rows,
        "source_tokens": int(tokens[0]),
        "target_tokens": int(tokens[1]),
    }
