"""The language codes of public checkpoints, and hiertx's for them."""

import re
from collections.abc import Iterable

from langcodes.data_dicts import LANGUAGE_ALPHA3

from hiertx.languages import codes
from hiertx.languages.table import ANY_MEMBER

# In the order of their ids. These tokenizers' files need not list them.
MBART_25 = (
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP "
    "nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"
)
MBART_50 = (
    f"{MBART_25} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX "
    "sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"
)
M2M_100 = {
    "m2m100": (
        "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu "
        "hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt "
        "ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"
    ),
    "wmt21": "en ha is ja cs ru zh de",
}

_CODE = "([A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*)"
_WRAPPED = re.compile(f"__{_CODE}__|>>{_CODE}<<|<2{_CODE}>")
_NLLB = re.compile("[a-z]{3}_[A-Z][a-z]{3}")
_MBART = re.compile("([a-z]{2,3})_[A-Z]{2}")
# M2M-100's code for Northern Sotho is in no standard.
_CORRECTED = {"__ns__": "nso"}
_RETIRED = ("bh", "in", "iw", "ji", "jw", "mo", "sh")


def is_wrapped_tag(piece: str) -> bool:
    return _WRAPPED.fullmatch(piece) is not None


def is_bare_tag(piece: str) -> bool:
    return bool(_NLLB.fullmatch(piece) or _MBART.fullmatch(piece))


def own_code(tag: str) -> str:
    """`deu` for `>>deu<<`."""
    wrapped = _WRAPPED.fullmatch(tag)
    return "".join(filter(None, wrapped.groups())).replace("-", "_") if wrapped else tag


def hiertx_codes(tags: Iterable[str]) -> dict[str, str]:
    """The shortest code that names each tag's language and no other tag's: `de`, `ace`, `ace_Arab`, `zho_Hant`."""
    by_code: dict[str, str] = {}
    for tag in tags:
        # Where two tags would share a code, such as pt_XX and pt_BR, the later one keeps its own.
        code = _standard_code(tag)
        by_code.setdefault(own_code(tag) if code in by_code else code, tag)
    index, shortest = codes.Index(by_code), dict[str, str]()
    two_letters = [code for code in LANGUAGE_ALPHA3 if len(code) == 2 and code not in _RETIRED]
    for short in (*two_letters, *(code.partition("_")[0] for code in by_code)):
        if found := index.find(short):
            shortest.setdefault(found, short if len(short) < len(found) else found)
    return {tag: shortest.get(code, code) for code, tag in by_code.items()}


def _standard_code(tag: str) -> str:
    """mBART's regions mean nothing: it has `ar_AR` and `en_XX`."""
    mbart = _MBART.fullmatch(tag)
    return _CORRECTED.get(tag) or (mbart[1] if mbart else own_code(tag))


def one_language(name: object) -> str | None:
    """OPUS-MT also names a side by a group, such as `gem`, `ROMANCE`, `mul` or `da+no`."""
    if not isinstance(name, str) or not re.fullmatch("[a-z]{2,3}(_[A-Za-z]{2,4})?", name):
        return None
    known = codes.lookup(name)
    return name if known and not known.name.endswith(ANY_MEMBER) else None
