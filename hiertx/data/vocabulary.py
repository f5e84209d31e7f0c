"""One joint SentencePiece vocabulary, with a tag for each language."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sentencepiece
from jaxtyping import Bool
from sentencepiece import sentencepiece_model_pb2

from hiertx.data.special_ids import BOS, EOS, PAD, UNKNOWN, table_rows
from hiertx.data.text import clean
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.codes import Direction

_FEWEST_LEARNED_PIECES = 8
_BYTES = 256
_LONGEST_SAMPLE_CHARACTERS = 2000
# SentencePiece's time and memory grow with the size that it is asked for, even if the text has few pieces to give.
_MOST_PIECES = 1_000_000
# SentencePiece skips a sentence that holds the first of these, and takes the second for a space.
_UNKNOWN_MARK, _SPACE_MARK = "▅", "▁"


def _tag(language: str) -> str:
    return f"<2{language}>"


class Vocabulary:
    """`earlier_sizes` gives the size that the vocabulary had when a language's part of the model was frozen."""

    def __init__(self, model: bytes, earlier_sizes: Mapping[str, int] | None = None) -> None:
        self.model, self.earlier_sizes = model, earlier_sizes or {}
        self._earlier: dict[int, Vocabulary] = {}
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._pieces.get_piece_size()
        controls = [index for index in range(EOS + 1, self.size) if self._pieces.is_control(index)]
        self._tags = {self._pieces.id_to_piece(index)[2:-1]: index for index in controls}
        self._languages = codes.Index(self._tags)
        self._unused = [index for index in range(self.size) if self._pieces.is_unused(index)]

    def of(self, direction: Direction) -> "Vocabulary":
        """Pieces are only ever appended, so an earlier vocabulary is the start of this one."""
        size = max(self.earlier_sizes.get(code, self.size) for code in direction)
        if size < self.size and size not in self._earlier:
            proto = self._proto()
            del proto.pieces[size:]
            self._earlier[size] = Vocabulary(proto.SerializeToString())
        return self._earlier.get(size, self)

    def _proto(self) -> Any:
        return sentencepiece_model_pb2.ModelProto.FromString(self.model)  # type: ignore[attr-defined]

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """`lines` are clean. Tags are control symbols, so no text encodes to one."""
        return self._pieces.encode(list(lines)) if lines else []

    def decode(self, ids: Sequence[int]) -> str:
        # Byte pieces can spell a line break or NUL, which would break one line out per line in.
        return clean(self._pieces.decode([int(index) for index in ids]).replace("\0", " "))

    def tag(self, language: str) -> int:
        return self._tags[self._languages.match(language) or language]

    def source_ids(self, pieces: Sequence[int], target_language: str) -> list[int]:
        return [self.tag(target_language), *pieces, EOS]

    def starts_word(self, index: int) -> bool:
        return self._pieces.id_to_piece(index).startswith(_SPACE_MARK)

    def starts_character(self, index: int) -> bool:
        """False for the later bytes of a character that is spelled in bytes."""
        return not (self._pieces.is_byte(index) and "<0x80>" <= self._pieces.id_to_piece(index) <= "<0xBF>")

    def is_text(self, rows: int) -> Bool[np.ndarray, " rows"]:
        """Which of an embedding table's rows stand for text, and not for a special id, a tag or padding."""
        text = np.arange(rows) < self.size
        text[[PAD, UNKNOWN, BOS, EOS, *self._tags.values(), *self._unused]] = False
        return text

    def is_output(self, rows: int) -> Bool[np.ndarray, " rows"]:
        return self.is_text(rows) | (np.arange(rows) == EOS)

    def pieces(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(self.size)))

    def lacks(self, languages: Sequence[str]) -> list[str]:
        return [code for code in languages if self._languages.match(code) is None]

    def grown(self, languages: Sequence[str], sentences: Sequence[str], most_pieces: int) -> "Vocabulary":
        """Appends the missing tags, and pieces for the characters in `sentences` that would be spelled in bytes.

        Each new piece has a new character, so text without one is split as before. The new ids start after the padding
        of the embedding table, whose rows have been part of the softmax and must keep their values.
        """
        if not self.lacks(languages):
            return self
        proto, known = self._proto(), set(self.pieces())
        for index in range(self.size, table_rows(self.size)):
            proto.pieces.add(piece=f"<unused {index}>", type=proto.SentencePiece.UNUSED)
        for language in self.lacks(languages):
            proto.pieces.add(piece=_tag(language), type=proto.SentencePiece.CONTROL)
        if most_pieces and any(map(_has_text, sentences)):
            kind = proto.trainer_spec.ModelType.Name(proto.trainer_spec.model_type).lower()
            learned = learn_vocabulary(sentences, [], EOS + 1 + _BYTES + max(most_pieces, _FEWEST_LEARNED_PIECES), kind)
            normal = [each for each in learned._proto().pieces if each.type == each.NORMAL]
            proto.pieces.extend([each for each in normal if not known.issuperset(each.piece)][:most_pieces])
        return Vocabulary(proto.SerializeToString())


def _has_text(sentence: str) -> bool:
    """Whether SentencePiece can learn from it."""
    sample = sentence[:_LONGEST_SAMPLE_CHARACTERS]
    return _UNKNOWN_MARK not in sample and bool(sample.replace(_SPACE_MARK, " ").strip())


def learn_vocabulary(sentences: Sequence[str], languages: Sequence[str], size: int, kind: str) -> Vocabulary:
    """`size` is an upper bound."""
    size = min(size, _MOST_PIECES)
    reserved = EOS + 1 + len(languages) + _BYTES
    if size < reserved + _FEWEST_LEARNED_PIECES:
        raise UserError(
            f"data.vocab_size={size} leaves no room beside the 256 bytes, tags and special ids. "
            f"Use {reserved + _FEWEST_LEARNED_PIECES} or more."
        )
    sentences = [sentence[:_LONGEST_SAMPLE_CHARACTERS] for sentence in sentences]
    characters: Counter[str] = Counter()
    for sentence in sentences:
        characters.update(sentence)
    # Characters get at most half of the room, so that there are words too. The rest fall back to bytes.
    rare = {ord(character): " " for character, _ in characters.most_common()[(size - reserved) // 2 :]}

    def sample() -> Iterator[str]:
        return (clean(sentence.translate(rare)) for sentence in sentences)

    if not any(map(_has_text, sample())):
        raise UserError(
            f"The sample of {len(sentences)} training sentence(s) has no text to learn a vocabulary from. "
            "Raise data.vocab_sentences, or add training pairs."
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sample(),
        model_writer=model,
        model_type=kind,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        control_symbols=[_tag(language) for language in languages],
        max_sentence_length=4 * _LONGEST_SAMPLE_CHARACTERS,
        pad_id=PAD,
        unk_id=UNKNOWN,
        bos_id=BOS,
        eos_id=EOS,
        num_threads=4,  # Unigram sums depend on the thread count.
        minloglevel=2,
    )
    return Vocabulary(model.getvalue())
