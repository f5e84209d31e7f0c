"""Reads a corpus once, and leaves a vocabulary, packed rows and the dev and test pairs in the workdir."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from hiertx.config import Config
from hiertx.data.ancestry import Ancestry
from hiertx.data.fingerprint import fingerprints
from hiertx.data.keys import KeyCollector, KeyFile, collecting, keys_of
from hiertx.data.packing import EncodedPair, pack, pair_length
from hiertx.data.sampling import temperature_shares
from hiertx.data.special_ids import EOS, PAD
from hiertx.data.splits import DirectionText, RunText
from hiertx.data.text import Pair, windows
from hiertx.data.unused import describe, unused_files
from hiertx.data.vocabulary import Vocabulary, learn_vocabulary
from hiertx.errors import UserError
from hiertx.languages.codes import Direction
from hiertx.store.ancestry import write_ancestry
from hiertx.store.workdir import Workdir

log = logging.getLogger(__name__)

# Memory is bounded by one window of pairs, which is shuffled and packed together.
WINDOW_PAIRS = 50_000
ROW_LENGTHS = (64, 96, 128, 192, 256)
_LENGTH_SAMPLE_PAIRS = 2000


def prepare(
    workdir: Workdir, config: Config, run_text: RunText, languages: Sequence[str], kept: Vocabulary | None
) -> tuple[dict[str, Any], Int[np.ndarray, "languages vocabulary"]]:
    """Returns a report, and how often each language uses each piece."""
    texts, directions = run_text.directions, [text.direction for text in run_text.directions]
    for line in describe(unused_files(run_text.sources, directions)):
        log.info("%s", line)
    vocabulary = vocabulary_for(texts, config, languages, kept)
    workdir.write(workdir.vocabulary_file, vocabulary.model)
    length = config.data.max_length or fitting_length([encoded_sample(text, vocabulary)[1] for text in texts])
    log.info("%d pieces; rows of %d tokens", vocabulary.size, length)

    piece_counts = np.zeros((len(languages), vocabulary.size), np.int64)
    reports = {}
    with collecting(run_text.ancestry.trained) as collector:
        for number, text in enumerate(texts):
            counts = [piece_counts[languages.index(code)] for code in text.direction]
            rng = np.random.default_rng([config.seed, number])
            reports[str(text.direction)] = _write_rows(workdir, text, vocabulary, length, rng, counts, collector)
        trained = collector.finish()
    for text in texts:
        reports[str(text.direction)] |= _overlaps(text, trained)
    _write_held_out(workdir, run_text, trained)
    return {
        "row_length": length,
        "directions": reports,
        "files": fingerprints(run_text.sources, directions),
    }, piece_counts


def _overlaps(text: DirectionText, trained: KeyFile) -> dict[str, dict[str, int]]:
    found = {split: {"pairs": len(each.sources)} | each.overlap(trained) for split, each in text.evaluation.items()}
    for split, counts in found.items():
        if counts["sources_in_train"] or counts["references_in_train"]:
            log.info(
                "%s: of %d %s rows, %d have a source and %d a reference that occurs in training",
                text.direction, counts["pairs"], split, counts["sources_in_train"], counts["references_in_train"],
            )  # fmt: skip
    return found


def _write_held_out(workdir: Workdir, run_text: RunText, trained: KeyFile) -> None:
    """The sets of the parent's other directions come along, since the model still translates those."""
    earlier = run_text.ancestry
    given: dict[int, str] = {}
    for text in run_text.directions:
        for split, each in text.corpus.given.items():
            given |= dict.fromkeys(each.keys().tolist(), split)
    held_out = earlier.held_out | run_text.held_out.splits
    write_ancestry(workdir, Ancestry([trained], held_out, earlier.given | given, unknown=earlier.unknown))
    for direction, sets in (earlier.sets | {text.direction: text.evaluation for text in run_text.directions}).items():
        for split, each in sets.items():
            workdir.write_set(split, direction, each)


def vocabulary_for(
    texts: Sequence[DirectionText], config: Config, languages: Sequence[str], kept: Vocabulary | None
) -> Vocabulary:
    """A `kept` vocabulary only grows, and only for new languages."""
    if kept is None:
        log.info("Learning the vocabulary")
        sample = list(vocabulary_sample(texts, config))
        return learn_vocabulary(sample, languages, config.data.vocab_size, config.data.vocab_type)
    new = kept.lacks(languages)
    grown = kept.grown(languages, list(vocabulary_sample(texts, config, new)) if new else [], config.data.new_pieces)
    return Vocabulary(grown.model, kept.earlier_sizes)


def vocabulary_sample(texts: Sequence[DirectionText], config: Config, only: Sequence[str] = ()) -> Iterator[str]:
    """Training sentences, repeated or thinned so that each language has its temperature share."""
    sizes: Counter[str] = Counter()
    for text in texts:
        for code in text.direction:
            if not only or code in only:
                sizes[code] += text.sound_rows
    shares = temperature_shares(list(sizes.values()), config.data.temperature)
    total = min(config.data.vocab_sentences, sizes.total())
    rates = {code: share * total / size for (code, size), share in zip(sizes.items(), shares, strict=True)}
    rng = np.random.default_rng(config.seed)
    for text in texts:
        for window in windows(text.training_pairs(Counter()), WINDOW_PAIRS):
            for side, code in enumerate(text.direction):
                copies = np.diff(np.floor(np.arange(len(window) + 1) * rates.get(code, 0) + rng.random())).astype(int)
                yield from (window[index][side] for index in np.repeat(rng.permutation(len(window)), copies))


def encode_pairs(pairs: Sequence[Pair], vocabulary: Vocabulary, direction: Direction) -> list[EncodedPair]:
    vocabulary = vocabulary.of(direction)
    sources, targets = (vocabulary.encode([pair[side] for pair in pairs]) for side in (0, 1))
    tag = vocabulary.tag(direction.target)
    return [([tag, *source, EOS], [*target, EOS]) for source, target in zip(sources, targets, strict=True)]


def fitting_pairs(
    pairs: Sequence[Pair], vocabulary: Vocabulary, direction: Direction, length: int
) -> tuple[list[Pair], list[EncodedPair]]:
    """Those that fit a row, as text and as ids."""
    encoded = encode_pairs(pairs, vocabulary, direction)
    fits = [pair_length(pair) <= length for pair in encoded]
    return list(itertools.compress(pairs, fits)), list(itertools.compress(encoded, fits))


def encoded_sample(text: DirectionText, vocabulary: Vocabulary) -> tuple[list[Pair], list[EncodedPair]]:
    """A few thousand training pairs, evenly spaced."""
    stride = max(1, text.sound_rows // _LENGTH_SAMPLE_PAIRS)
    sample = list(itertools.islice(text.training_pairs(Counter()), 0, None, stride))
    return sample, encode_pairs(sample, vocabulary, text.direction)


def fitting_length(samples: Sequence[Sequence[EncodedPair]]) -> int:
    """The shortest row that holds 99% of all pairs and 90% of each direction's. Attention costs less in short rows."""
    lengths = [list(map(pair_length, sample)) or [0] for sample in samples]
    needed = max(np.quantile(np.concatenate(lengths), 0.99), *(np.quantile(each, 0.9) for each in lengths))
    return next((length for length in ROW_LENGTHS if length >= needed), ROW_LENGTHS[-1])


def _write_rows(
    workdir: Workdir,
    text: DirectionText,
    vocabulary: Vocabulary,
    length: int,
    rng: np.random.Generator,
    piece_counts: Sequence[Int[np.ndarray, " vocabulary"]],
    trained: KeyCollector,
) -> dict[str, Any]:
    dropped: Counter[str] = Counter()
    corpora = {name: {"pairs": 0, "rows": 0} for name in text.corpus.corpora}
    tokens, longest_source = np.zeros(2, np.int64), 0
    with workdir.writing(workdir.rows_file(text.direction)) as file:
        for name, sizes in corpora.items():
            for window in windows(text.training_pairs(dropped, name), WINDOW_PAIRS):
                shuffled = [window[index] for index in rng.permutation(len(window))]
                pairs, fitting = fitting_pairs(shuffled, vocabulary, text.direction, length)
                dropped[f"over {length} tokens"] += len(window) - len(fitting)
                trained.add(keys_of(side for pair in pairs for side in pair))
                longest_source = max([longest_source, *(len(source) for source, _ in fitting)])
                packed = pack(fitting, length)
                file.write(packed.astype("<i4").tobytes())
                sizes["pairs"] += len(fitting)
                sizes["rows"] += len(packed)
                tokens += (packed != PAD).sum((0, 2))
                for side, counts in enumerate(piece_counts):
                    counts += np.bincount(packed[:, side].ravel(), minlength=vocabulary.size)
    kept, rows = (sum(sizes[unit] for sizes in corpora.values()) for unit in ("pairs", "rows"))
    reasons = "".join(f"; {count:,} dropped ({reason})" for reason, count in (+dropped).items())
    log.info("%s: read %s rows, kept %s pairs%s", text.direction, f"{text.rows:,}", f"{kept:,}", reasons)
    if not kept:
        raise UserError(f"{text.direction} has no training pairs left{reasons}. Add text, or raise data.max_length.")
    return {
        "read": text.rows,
        "span": text.span,
        "pairs": kept,
        "dropped": dict(+dropped),
        "rows": rows,
        "corpora": corpora,
        "longest_source": longest_source,
        "source_tokens": int(tokens[0]),
        "target_tokens": int(tokens[1]),
    }
