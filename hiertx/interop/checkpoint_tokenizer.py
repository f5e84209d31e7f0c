"""A checkpoint's tokenizer: its class, its special ids and its languages."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tokenizers

from hiertx.data.imported.splitters import unmatchable
from hiertx.data.imported.tokenizer import JSON_SPLITTER, ImportedTokenizer
from hiertx.data.imported.vocabulary import Scheme, Vocabulary
from hiertx.data.tokenizer import TEXT_SIDES, SpecialIds
from hiertx.errors import UserError
from hiertx.interop import checkpoint_languages as languages
from hiertx.interop import checkpoint_splitters as splitters
from hiertx.interop.checkpoint_files import CheckpointFiles, damaged
from hiertx.interop.checkpoint_splitters import Json, Tokens
from hiertx.languages import codes


class _Class(NamedTuple):
    tokens: Callable[[CheckpointFiles, Json], Tokens]
    scheme: Scheme
    opens_with_bos: bool = False
    # The only tags that it serves, where its source always has the same one.
    only_tags: tuple[str, ...] | None = None


_CLASSES = {
    "NllbTokenizer": _Class(splitters.nllb, Scheme.FIRST),
    "M2M100Tokenizer": _Class(splitters.m2m_100, Scheme.FIRST),
    "MBartTokenizer": _Class(splitters.mbart_25, Scheme.LAST),
    "MBart50Tokenizer": _Class(splitters.mbart_50, Scheme.FIRST),
    "MarianTokenizer": _Class(splitters.marian, Scheme.IN_SOURCE),
    "BartTokenizer": _Class(splitters.bart, Scheme.IN_SOURCE, opens_with_bos=True),
    "RobertaTokenizer": _Class(splitters.bart, Scheme.IN_SOURCE, opens_with_bos=True),
}
# These take all from tokenizer.json. hiertx's own exports have them.
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_USUAL_CLASSES = {
    "m2m_100": "M2M100Tokenizer",
    "mbart": "MBartTokenizer",
    "marian": "MarianTokenizer",
    "bart": "BartTokenizer",
    "pegasus": "PegasusTokenizer",
}
_USUAL_SPECIAL = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}


def tokenizer_class(files: CheckpointFiles, settings: Mapping[str, Any]) -> str:
    named = files.json("tokenizer_config.json").get("tokenizer_class") or settings.get("tokenizer_class")
    return str(named or _USUAL_CLASSES[settings["model_type"]]).removesuffix("Fast")


def read_tokenizer(files: CheckpointFiles, settings: Mapping[str, Any]) -> ImportedTokenizer:
    """`settings` are those of config.json."""
    name = tokenizer_class(files, settings)
    if name not in (*_CLASSES, *_PLAIN_CLASSES):
        raise UserError(f"Its tokenizer is a {name}. hiertx reads {', '.join(_CLASSES)}.")
    generation = {key: value for key, value in files.json("generation_config.json").items() if value is not None}
    try:
        settings = {**settings, **generation}
        tokenizer = _read(files, _CLASSES.get(name) or _plain_class(files, settings), settings)
        for side in TEXT_SIDES:
            tokenizer.encode(["a"], side)
    except (UserError, OSError):
        raise
    except Exception as error:  # The tokenizers library raises plain Exceptions.
        raise damaged("A file of its tokenizer", error) from error
    return tokenizer


def _plain_class(files: CheckpointFiles, settings: Json) -> _Class:
    """By the tokens that tokenizer.json puts around a text."""
    framed = tokenizers.Tokenizer.from_buffer(files.required("tokenizer.json")).encode("a")
    is_frame = framed.special_tokens_mask
    before, after = framed.tokens[: is_frame.index(0)], framed.tokens[len(is_frame) - is_frame[::-1].index(0) :]
    opens_with_bos = before[:1] == ["<s>"]
    match before[opens_with_bos:], after:
        case ([tag], [_]) if not _is_tag(tag, Scheme.IN_SOURCE) and _is_tag(tag, Scheme.FIRST):
            return _Class(splitters.as_saved, Scheme.FIRST)
        case ([], [_, tag]) if _is_tag(tag, Scheme.LAST):
            return _Class(splitters.as_saved, Scheme.LAST)
        case (tags, [_]) if len(tags) <= 1 and all(_is_tag(tag, Scheme.IN_SOURCE) for tag in tags):
            if framed.ids[-1] == settings["eos_token_id"]:
                return _Class(splitters.as_saved, Scheme.IN_SOURCE, opens_with_bos, tuple(tags))
    raise UserError(f"Its tokenizer frames a text as {' '.join([*before, 'TEXT', *after])}, which hiertx cannot do.")


def _read(files: CheckpointFiles, kind: _Class, settings: Json) -> ImportedTokenizer:
    own = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
    tokens = kind.tokens(files, own)
    for index, each in (own.get("added_tokens_decoder") or {}).items():
        tokens.add(each["content"], int(index), each)
    for token, index in files.json("added_tokens.json").items():
        tokens.add(token, index, {})

    named = {role: _content(own.get(f"{role}_token") or usual) for role, usual in _USUAL_SPECIAL.items()}
    tags = [token for token in tokens.ids if _is_tag(token, kind.scheme)]
    if not tags and kind.scheme != Scheme.IN_SOURCE:
        raise UserError("Its tokenizer's files name no languages. Save it again with Transformers.")
    listed = [*(own.get("additional_special_tokens") or ()), *(own.get("extra_special_tokens") or ())]
    marked = [token for token, each in tokens.added.items() if each.get("special")]
    not_text = {*named.values(), *map(_content, listed), *marked}.difference(tags)
    names = _names_by_id(tokens.ids, settings["vocab_size"], may_lack=not_text)
    not_text.update(tags)

    special = _special_ids(tokens.ids, named, settings, kind.scheme)
    is_text = [name is not None and name not in not_text for name in names]
    pieces = [f"<unused {index}>" if name is None else name for index, name in enumerate(names)]
    matchable = [piece if text else unmatchable(piece) for piece, text in zip(pieces, is_text, strict=True)]
    splitter_files = tokens.files(matchable, special.unknown)
    if JSON_SPLITTER not in splitter_files and (words := tokens.added.keys() - not_text):
        raise UserError(f"Words such as {min(words)!r} were added to its tokenizer, which hiertx does not support.")

    opening = (tokens.ids[named["bos"]],) if kind.opens_with_bos else ()
    forced = settings.get("forced_bos_token_id")
    if kind.scheme == Scheme.IN_SOURCE and forced not in (None, *opening):
        raise UserError(f"It forces the token {forced} on its decoder, which hiertx does not support.")
    served = tags if kind.only_tags is None else kind.only_tags
    vocabulary = Vocabulary(
        scheme=kind.scheme,
        special=special,
        pieces=pieces,
        not_text=[index for index, text in enumerate(is_text) if not text],
        opening=opening,
        forces_opening=forced in opening,
        **_languages({tag: tokens.ids[tag] for tag in served}, kind.scheme, own),
    )
    return ImportedTokenizer(vocabulary, splitter_files)


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def _is_tag(token: str, scheme: Scheme) -> bool:
    if scheme == Scheme.IN_SOURCE:
        return languages.is_wrapped_tag(token) and not token.startswith("__")
    return languages.is_wrapped_tag(token) or languages.is_bare_tag(token)


def _names_by_id(ids: Mapping[str, int], size: int, may_lack: set[str]) -> list[str | None]:
    """A table may have rows that no token has, and may lack that of a token such as <mask>."""
    names: list[str | None] = [None] * size
    for token, index in ids.items():
        if 0 <= index < size:
            names[index] = token
        elif token not in may_lack:
            raise UserError(f"Its tokenizer gives {token!r} the id {index}, but config.json has vocab_size={size}.")
    return names


def _special_ids(ids: Mapping[str, int], named: Mapping[str, str], settings: Json, scheme: Scheme) -> SpecialIds:
    for role in ("pad", "eos"):
        index, in_config = ids.get(named[role]), settings[f"{role}_token_id"]
        if in_config not in (index, [index]):
            raise UserError(f"Its config has {role}_token_id={in_config}, but its tokenizer's is {index}.")
    start, eos = settings["decoder_start_token_id"], ids[named["eos"]]
    if type(start) is not int or not 0 <= start < settings["vocab_size"]:
        raise UserError(f"Its config has decoder_start_token_id={start}, which is not in its vocabulary.")
    is_last = scheme == Scheme.LAST
    return SpecialIds(ids[named["pad"]], ids[named["unk"]], eos if is_last else start, eos, after_eos=int(is_last))


def _languages(tag_ids: Mapping[str, int], scheme: Scheme, own: Json) -> dict[str, Any]:
    """The fields of a `Vocabulary` that say what its languages are."""
    names = languages.hiertx_codes(tag_ids)
    tags: dict[str, int | None] = {code: tag_ids[tag] for tag, code in names.items()}
    aliases = {alias: code for tag, code in names.items() for alias in (tag, languages.own_code(tag))}
    if scheme != Scheme.IN_SOURCE:
        return {"tags": tags, "aliases": aliases, "sources": list(tags), "targets": list(tags)}
    source, target = (languages.one_language(own.get(f"{side}_lang")) for side in TEXT_SIDES)
    if target and not tags:
        tags[_short(target)] = None
    sources = [codes.match(source, tags) or _short(source)] if source else None
    return {"tags": tags, "aliases": aliases, "sources": sources, "targets": list(tags) or None}


def _short(code: str) -> str:
    return languages.hiertx_codes([tag := f">>{code}<<"])[tag]
