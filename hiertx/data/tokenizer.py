"""Text to ids and back: which ids are special, and how a source and a target are framed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sentencepiece
from jaxtyping import Bool, Int
from sentencepiece import sentencepiece_model_pb2

from hiertx.data.text import Pair, clean, clean_written
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction

SPACE_MARK = "▁"
# The embedding table has a multiple of this many rows whatever the mesh, so a checkpoint fits any tensor axis
# that divides it.
VOCABULARY_MULTIPLE = 64


class SpecialIds(NamedTuple):
    """The defaults are those of every vocabulary that hiertx learns."""

    pad: int = 0
    unknown: int = 1
    bos: int = 2
    eos: int = 3


class EncodedPair(NamedTuple):
    source: list[int]
    target: list[int]


def table_rows(vocab_size: int) -> int:
    return vocab_size + -vocab_size % VOCABULARY_MULTIPLE


def tag_piece(language: str) -> str:
    return f"<2{language}>"


class Tokenizer:
    """One SentencePiece vocabulary for all languages.

    A source is its target language's tag, its pieces and EOS. A target is its pieces and EOS: these are the labels,
    which the model shifts behind BOS itself.
    """

    # The ids that framing adds.
    source_overhead, target_overhead = 2, 1

    def __init__(self, model: bytes, earlier_sizes: Mapping[str, int] | None = None) -> None:
        """`earlier_sizes` gives the size that the vocabulary had when a language's part of the model was frozen."""
        self.model, self.earlier_sizes = model, dict(earlier_sizes or {})
        self._earlier: dict[int, Tokenizer] = {}
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = pieces.get_piece_size()
        self.special = SpecialIds(pieces.pad_id(), pieces.unk_id(), pieces.bos_id(), pieces.eos_id())
        tags = [index for index in range(self.size) if pieces.is_control(index) and index not in self.special]
        self._tags = {pieces.id_to_piece(index).removeprefix("<2").removesuffix(">"): index for index in tags}
        self._languages = codes.Index(self._tags)
        self._unused = [index for index in range(self.size) if pieces.is_unused(index)]

    def encode_pair(self, source: str, target: str, src: str, tgt: str) -> EncodedPair:
        """The ids of a sentence and of its translation, framed as in training. The text is cleaned first."""
        direction = Direction(self._spelling(src), self._spelling(tgt))
        return self.encode_pairs([(clean_written(source), clean_written(target))], direction)[0]

    def pad(self, sentences: Sequence[Sequence[int]], length: int = 0) -> Int[np.ndarray, "sentences length"]:
        """Ids as one array, padded to `length`, or to the longest sentence."""
        array = np.full((len(sentences), length or max(map(len, sentences), default=0)), self.special.pad, np.int32)
        for row, ids in zip(array, sentences, strict=True):
            row[: len(ids)] = ids
        return array

    def decode(self, ids: Sequence[int] | Int[np.ndarray, " length"]) -> str:
        """The text of `ids`. Tags, padding and EOS give none."""
        # Byte pieces can spell a line break or NUL, which would break one line out per line in.
        return clean(self._pieces.decode([int(index) for index in ids]).replace("\0", " "))

    def pieces(self) -> list[str]:
        """The piece that each id stands for."""
        return self._pieces.id_to_piece(list(range(self.size)))

    def is_piece(self, ids: Int[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        """Which ids stand for text, and not for a tag, a special id or a spare row of the embedding table."""
        return (ids < self.size) & ~np.isin(ids, [*self.special, *self._tags.values(), *self._unused])

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """The pieces of clean lines, without any framing. No text encodes to a tag."""
        return self._pieces.encode(list(lines)) if lines else []

    def encode_pairs(self, pairs: Sequence[Pair], direction: Direction) -> list[EncodedPair]:
        own = self.of(direction)
        sources, targets = own.encode([source for source, _ in pairs]), own.encode([target for _, target in pairs])
        return list(map(EncodedPair, self.as_sources(sources, direction), self.as_targets(targets)))

    def as_sources(self, sentences: Sequence[Sequence[int]], direction: Direction) -> list[list[int]]:
        tag = self.tag(direction.target)
        return [[tag, *pieces, self.special.eos] for pieces in sentences]

    def as_targets(self, sentences: Sequence[Sequence[int]]) -> list[list[int]]:
        return [[*pieces, self.special.eos] for pieces in sentences]

    def of(self, direction: Direction) -> "Tokenizer":
        # Pieces are only ever appended, so a frozen direction's vocabulary is the start of this one.
        size = max(self.earlier_sizes.get(code, self.size) for code in direction)
        if size < self.size and size not in self._earlier:
            proto = self.proto()
            del proto.pieces[size:]
            self._earlier[size] = Tokenizer(proto.SerializeToString())
        return self._earlier.get(size, self)

    def proto(self) -> Any:
        return sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]

    def _spelling(self, language: str) -> str:
        if found := self._languages.match(language):
            return found
        raise UserError(f"The tokenizer has no language {language}. It has {', '.join(self._tags)}.")

    def tag(self, language: str) -> int:
        return self._tags[self._spelling(language)]

    def lacks(self, languages: Sequence[str]) -> list[str]:
        return [code for code in languages if self._languages.match(code) is None]

    def starts_word(self, index: int) -> bool:
        return self._pieces.id_to_piece(index).startswith(SPACE_MARK)

    def starts_character(self, index: int) -> bool:
        # The later bytes of a character that is spelled in bytes do not.
        return not (self._pieces.is_byte(index) and "<0x80>" <= self._pieces.id_to_piece(index) <= "<0xBF>")
