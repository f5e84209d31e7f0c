"""Gives an imported vocabulary the tags and pieces of the languages that it lacks."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from hiertx.data.imported.splitters import Splitter
from hiertx.data.imported.tokenizer import ImportedTokenizer
from hiertx.data.imported.vocabulary import Addition, Scheme
from hiertx.data.tokenizer import SPACE_MARK, TEXT_SIDES, TextSide
from hiertx.data.vocabulary import learned_pieces
from hiertx.languages import codes


def new_languages(tokenizer: ImportedTokenizer, side: TextSide, languages: Sequence[str]) -> list[str]:
    vocabulary = tokenizer.vocabulary
    has_tags = side == "target" or vocabulary.scheme != Scheme.IN_SOURCE
    known = vocabulary.tags if has_tags else vocabulary.sources or ()
    return [code for code in codes.distinct(languages) if tokenizer.spelling(code) not in known]


def with_tags(old: ImportedTokenizer, sources: Sequence[str], targets: Sequence[str]) -> ImportedTokenizer:
    """A model with no tags, and no target that it names, needs none for its first target."""
    vocabulary = old.vocabulary
    new = new_languages(old, "target", targets if vocabulary.scheme == Scheme.IN_SOURCE else [*sources, *targets])
    tags, added = dict(vocabulary.tags), list[Addition]()
    for code in map(old.spelling, new):
        if tags:
            tags[code] = old.size + len(added)
            added.append(Addition(_tag_piece(old, code), None, (), old.size))
        else:
            tags[code] = None
    grown = dataclasses.replace(
        vocabulary,
        pieces=vocabulary.pieces + [each.piece for each in added],
        not_text=vocabulary.not_text + list(range(old.size, old.size + len(added))),
        tags=tags,
        added=vocabulary.added + added,
    )
    return ImportedTokenizer(grown, old.splitter_files, old.earlier_sizes) if new else old


def _tag_piece(tokenizer: ImportedTokenizer, language: str) -> str:
    """Never the bare code, which is often a piece of text too."""
    return f">>{language}<<" if tokenizer.vocabulary.scheme == Scheme.IN_SOURCE else f"__{language}__"


def with_pieces(old: ImportedTokenizer, samples: Mapping[TextSide, Sequence[str]], most: int) -> ImportedTokenizer:
    """Each new piece has a character that was unknown, so text without one is split as before."""
    is_shared = old.splitters["source"] is old.splitters["target"]
    groups = [TEXT_SIDES] if is_shared else [(side,) for side in TEXT_SIDES]
    found: list[tuple[str, float, tuple[TextSide, ...]]] = []
    for sides in groups:
        sentences = [sentence for side in sides for sentence in samples[side]]
        pieces = _needed_pieces(old.splitters[sides[0]], old.special.unknown, sentences, most)
        found += [(piece, score, sides) for piece, score in pieces.items()]
    # No bytes stand in for a character that is left out, so the characters come first.
    kept = sorted(found, key=lambda each: len(each[0]) > 1)[:most]
    if not kept:
        return old
    known = old.vocabulary.text_ids()
    grown = dataclasses.replace(
        old.vocabulary,
        pieces=old.vocabulary.pieces + codes.distinct(piece for piece, _, _ in kept if piece not in known),
        added=old.vocabulary.added + [Addition(piece, score, sides, old.size) for piece, score, sides in kept],
    )
    return ImportedTokenizer(grown, old.splitter_files, old.earlier_sizes)


def _needed_pieces(splitter: Splitter, unknown_id: int, sentences: Sequence[str], most: int) -> dict[str, float]:
    """With their scores, and the commonest first."""
    normalised = [splitter.normalised(sentence).replace(SPACE_MARK, " ") for sentence in sentences]
    counts = Counter(character for sentence in normalised for character in sentence if not character.isspace())
    characters = [character for character, _ in counts.most_common()]
    encoded = splitter.encode(characters)
    unknown = dict.fromkeys(each for each, ids in zip(characters, encoded, strict=True) if unknown_id in ids)
    if not unknown:
        return {}
    scores = {each.piece: each.score for each in learned_pieces(normalised, most, splitter.kind)}
    rarest = min(scores.values(), default=0.0)
    longer = {
        piece: score for piece, score in scores.items() if len(piece) > 1 and not unknown.keys().isdisjoint(piece)
    }
    return {character: scores.get(character, rarest) for character in unknown} | longer
