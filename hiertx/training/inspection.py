"""What a config would train on. It splits and tokenises the text as training does, and needs no workdir."""

import array
import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiertx.config import Config
from hiertx.data import alignment
from hiertx.data.keys import KeyCollector, collecting, keys_of
from hiertx.data.packing import EncodedPair, pack, pair_length
from hiertx.data.parallel import ParallelFiles
from hiertx.data.recipes import reserves_groups, streams_of
from hiertx.data.sampling import Sampler
from hiertx.data.sources import Sources
from hiertx.data.splits import DirectionText, read_text
from hiertx.data.text import Pair, windows
from hiertx.data.tsv import pair_lines
from hiertx.data.unused import unused_files
from hiertx.data.vocabulary import Vocabulary
from hiertx.languages import codes
from hiertx.languages.codes import Direction
from hiertx.languages.routing import build_routes
from hiertx.store.start import start_of
from hiertx.training.prepare import WINDOW_PAIRS, encoded_sample, fitting_length, fitting_pairs, vocabulary_for


def inspect_corpus(config: Config, out: Path | None = None) -> dict[str, Any]:
    """Writes the pairs into `out`, if there is one."""
    start, sources = start_of(config), Sources(config.data)
    config, texts = start.config, read_text(sources, start.directions, start.ancestry).directions
    vocabulary = vocabulary_for(texts, config, codes.languages_of(start.directions), start.vocabulary)
    samples = [encoded_sample(text, vocabulary) for text in texts]
    length = config.data.max_length or fitting_length([encoded for _, encoded in samples])
    with collecting(start.ancestry.trained) as collector:
        found = {
            text.direction: _counts(text, collector) | _lengths(*sample, length)
            for text, sample in zip(texts, samples, strict=True)
        }
        trained = collector.finish()
    for text in texts:
        for split, lines in text.evaluation.items():
            found[text.direction][split] = {"pairs": len(lines.sources)} | lines.overlap(trained)
        if out:
            _write_pairs(text, vocabulary, length, out)
    shares = _shares(config, found)
    signs = [
        f"{' and '.join(map(str, files.paths))}: {sign}"
        for text in texts
        for files in (*text.corpus.corpora.values(), *text.corpus.given_files.values())
        for sign in _misalignment(files)
    ]
    return {
        "vocabulary": vocabulary.size,
        "row_length": length,
        "directions": {str(each): facts | {"share": shares[each]} for each, facts in found.items()},
        "unused": unused_files(sources, start.directions),
        "warnings": signs,
    }


def _counts(text: DirectionText, trained: KeyCollector) -> dict[str, Any]:
    """Over all training pairs. Finding duplicates takes 8 bytes for each."""
    dropped: Counter[str] = Counter()
    hashes, corpora = array.array("q"), {}
    for name in text.corpus.corpora:
        before = len(hashes)
        for window in windows(text.training_pairs(dropped, name), WINDOW_PAIRS):
            hashes.extend(map(hash, window))
            trained.add(keys_of(side for pair in window for side in pair))
        corpora[name] = len(hashes) - before
    duplicates = len(hashes) - len(np.unique(hashes))
    return {"pairs": len(hashes), "corpora": corpora, "dropped": dict(dropped), "duplicates": duplicates}


def _write_pairs(text: DirectionText, vocabulary: Vocabulary, length: int, out: Path) -> None:
    """Dev and test keep every row, so that another system's output lines up with the references."""
    with (out / f"train.{text.direction}.tsv").open("wb") as file:
        for window in windows(text.training_pairs(Counter()), WINDOW_PAIRS):
            pairs, _ = fitting_pairs(window, vocabulary, text.direction, length)
            file.write(pair_lines(pairs))
    for split, lines in text.evaluation.items():
        (out / f"{split}.{text.direction}.tsv").write_bytes(pair_lines(lines.rows()))


def _lengths(pairs: Sequence[Pair], encoded: Sequence[EncodedPair], length: int) -> dict[str, Any]:
    """From a sample. Pieces are counted without the tag and EOS."""
    facts: dict[str, Any] = {}
    for side, (name, extra) in enumerate((("source", 2), ("target", 1))):
        pieces = [len(pair[side]) - extra for pair in encoded] or [0]
        words = sum(len(pair[side].split()) for pair in pairs)
        facts[name] = {
            "mean_pieces": float(np.mean(pieces)),
            "pieces_at_95_percent": int(np.quantile(pieces, 0.95)),
            "pieces_per_word": sum(pieces) / max(words, 1),
        }
    fitting = [pair for pair in encoded if pair_length(pair) <= length]
    sampled = max(len(encoded), 1)
    return facts | {"too_long": 1 - len(fitting) / sampled, "rows_per_pair": len(pack(fitting, length)) / sampled}


def _shares(config: Config, found: dict[Direction, dict[str, Any]]) -> Counter[Direction]:
    """Of the rows or sentences in the batches that come from each direction's text."""

    def sizes(facts: dict[str, Any], pairs: int) -> dict[str, int]:
        rates = {"pairs": 1 - facts["too_long"], "rows": facts["rows_per_pair"]}
        return {unit: max(1, round(pairs * rate)) for unit, rate in rates.items()}

    reports = {
        each: sizes(facts, facts["pairs"])
        | {"corpora": {name: sizes(facts, n) for name, n in facts["corpora"].items()}}
        for each, facts in found.items()
    }
    # Only a low-resource recipe needs the tree, and an unknown lineage should not stand in the way of the rest.
    model = dataclasses.replace(config.model, sharing="full") if config.train.low_resource == "none" else config.model
    streams = streams_of(config, reports, build_routes(model, *zip(*found, strict=True)))
    shares = [each.share for each in streams]
    if not config.train.sentences_per_direction:
        shares = Sampler([1] * len(shares), shares, config.train.groups, 1, 0, reserves_groups(config)).shares.tolist()
    totals: Any = Counter()
    for stream, share in zip(streams, shares, strict=True):
        totals[stream.data] += float(share)
    return totals


def _misalignment(files: ParallelFiles) -> list[str]:
    lengths, identical = array.array("f"), 0
    for source, target in files.rows():
        lengths.extend((len(source), len(target)))
        identical += source == target != ""
    return alignment.warnings(np.asarray(lengths).reshape(-1, 2), identical)
