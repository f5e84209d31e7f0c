"""Splits text into an imported model's pieces, with the library that Transformers uses for its class."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import sentencepiece
import tokenizers

from hiertx.data.imported.vocabulary import Addition
from hiertx.data.own_tokenizer import is_later_byte, parsed_proto
from hiertx.data.tokenizer import SPACE_MARK

# Byte-level BPE writes each byte as one printable character. These stand for a space, and for 0x80 to 0xBF.
_BYTE_LEVEL_SPACE = "Ġ"
_BYTE_LEVEL_LATER_BYTES = frozenset(map(chr, [*range(0xA1, 0xC0), *range(0x122, 0x144)]))


def unmatchable(token: str) -> str:
    """A name for a special token that no text can spell, since text has no spaces left when it is split."""
    return f" {token}"


class JsonSplitter:
    """A `tokenizer.json` whose model has every id, and which adds none around a sentence."""

    def __init__(self, saved: bytes, added: Sequence[Addition], ids: Mapping[str, int]) -> None:
        described = json.loads(saved)
        model = described["model"]
        self.kind: str = model["type"].lower()
        self._is_byte_level = (described["decoder"] or {}).get("type") == "ByteLevel"
        if added:
            if self.kind == "unigram":
                _extend_unigram(model, added, ids)
            else:
                _extend_bpe(model, added)
            saved = json.dumps(described).encode()
        self._tokenizer = tokenizers.Tokenizer.from_buffer(saved)

    def serialized(self) -> bytes:
        return self._tokenizer.to_str().encode()

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        # One at a time: a batch starts a pool of threads, which warns in every process that is forked later.
        return [self._tokenizer.encode(line, add_special_tokens=False).ids for line in lines]

    def decode(self, pieces: list[str]) -> str:
        decoder = self._tokenizer.decoder
        return decoder.decode(pieces) if decoder else " ".join(pieces)

    def normalised(self, line: str) -> str:
        normalizer = self._tokenizer.normalizer
        return normalizer.normalize_str(line) if normalizer else line

    def starts_word(self, piece: str) -> bool:
        return piece.startswith(_BYTE_LEVEL_SPACE if self._is_byte_level else SPACE_MARK)

    def starts_character(self, piece: str) -> bool:
        return piece[0] not in _BYTE_LEVEL_LATER_BYTES if self._is_byte_level else not is_later_byte(piece)


def _extend_unigram(model: dict[str, Any], added: Sequence[Addition], ids: Mapping[str, int]) -> None:
    # The score of an unknown character follows the lowest one, which must therefore stay.
    vocabulary = model["vocab"]
    lowest = min(score for _, score in vocabulary)
    for each in added:
        if each.score is None:
            vocabulary.append([unmatchable(each.piece), 0.0])
        elif ids[each.piece] == len(vocabulary):
            vocabulary.append([each.piece, max(each.score, lowest)])


def _extend_bpe(model: dict[str, Any], added: Sequence[Addition]) -> None:
    vocabulary = model["vocab"]
    for each in added:
        vocabulary.setdefault(unmatchable(each.piece) if each.score is None else each.piece, len(vocabulary))
    model["merges"] += merges_of([each.piece for each in added if each.score is not None], vocabulary)


def merges_of(pieces: Sequence[str], vocabulary: Mapping[str, int]) -> list[tuple[str, str]]:
    """Every way to join each piece from two others. SentencePiece's BPE keeps only its pieces, best first."""
    merges = []
    for piece in pieces:
        halves = [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
        merges += [(left, right) for left, right in halves if left in vocabulary and right in vocabulary]
    return merges


class SentencePieceSplitter:
    """A SentencePiece model whose own ids count for nothing: its pieces are looked up in the vocabulary."""

    def __init__(self, saved: bytes, added: Sequence[Addition], ids: Mapping[str, int], unknown: int) -> None:
        proto, self._ids, self._unknown = parsed_proto(saved), ids, unknown
        self.kind = "bpe" if proto.trainer_spec.model_type == proto.trainer_spec.BPE else "unigram"
        known, lowest = {each.piece for each in proto.pieces}, min(each.score for each in proto.pieces)
        for rank, each in enumerate(added, start=1):
            if each.score is not None and each.piece not in known:
                proto.pieces.add(
                    piece=each.piece, score=lowest - rank if self.kind == "bpe" else max(each.score, lowest)
                )
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())

    def serialized(self) -> bytes:
        return self._pieces.serialized_model_proto()

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        split = self._pieces.encode(list(lines), out_type=str) if lines else []
        return [[self._ids.get(piece, self._unknown) for piece in pieces] for pieces in split]

    def decode(self, pieces: list[str]) -> str:
        # A piece of the other side's model comes back as it is.
        return self._pieces.decode_pieces(pieces).replace(SPACE_MARK, " ") if pieces else ""

    def normalised(self, line: str) -> str:
        return self._pieces.normalize(line)

    def starts_word(self, piece: str) -> bool:
        return piece.startswith(SPACE_MARK)

    def starts_character(self, piece: str) -> bool:
        return not is_later_byte(piece)


Splitter = JsonSplitter | SentencePieceSplitter
