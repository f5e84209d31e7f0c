import hashlib
import itertools
import json
import os
import string

import pytest

from hiertx.analysis.views import UNKNOWN
from hiertx.config import ModelConfig
from hiertx.languages import codes
from hiertx.languages.routing import build_routes
from hiertx.languages.tree import linguistic_tree

OPUS_100 = (
    "af am an ar as az be bg bn br bs ca cs cy da de dz el en eo es et eu fa fi fr fy ga gd gl gu ha he hi hr hu hy id "
    "ig is it ja ka kk km kn ko ku ky li lt lv mg mk ml mn mr ms mt my nb ne nl nn no oc or pa pl ps pt ro ru rw se sh "
    "si sk sl sq sr sv ta te tg th tk tr tt ug uk ur uz vi wa xh yi yo zh zu"
)
AMERICAS_NLP = "aym bzd cni ctp czn gn guc hch nah oto quy shp tar"


@pytest.fixture(scope="module")
def everyone():
    spellings = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
    return {code: language for code in spellings if (language := codes.lookup(code))}


def clades(languages):
    return {" ".join(sorted(clade)) for clade in linguistic_tree(languages.split()).clades()}


def test_every_language_has_a_lineage_and_no_other_text_does(everyone):
    assert len({language.iso639_3 for language in everyone.values()}) > 8000
    assert all(language.lineage and language.ancestry and language.family for language in everyone.values())
    assert not any(map(codes.lookup, ["qaa", "xx", "und", "mul", "x0", "german", ""]))


@pytest.mark.parametrize("languages", [OPUS_100, AMERICAS_NLP, "pcm brx hsb kr iu oj bh ff kv"], ids=lambda x: x[:3])
def test_public_corpora_work_with_the_default_config(languages):
    side = build_routes(ModelConfig(), languages.split(), ["en"]).encoder
    assert side.block_counts[0] == len(languages.split()) > side.block_counts[1]


@pytest.mark.parametrize(
    ("spellings", "facts"),
    [
        ("br bre BR_Latn", ("bre", "Latn", "Celtic", "Celtic")),
        ("wa wln", ("wln", "Latn", "Romance", "Northwestern Shifted Romance")),
        ("hsb", ("hsb", "Latn", "Slavic", "West Slavic")),
        ("brx", ("brx", "Deva", "Sino-Tibetan", "Sino-Tibetan")),
        ("sh hbs", ("hbs", "Latn", "Slavic", "South Slavic")),
        ("mo mol", ("ron", "Latn", "Romance", "Eastern Romance")),
        ("nah", ("nah", UNKNOWN, "Uto-Aztecan", "Uto-Aztecan")),
        ("nah_Latn", ("nah", "Latn", "Uto-Aztecan", "Uto-Aztecan")),
    ],
)
def test_languages_beyond_the_core(spellings, facts):
    for language in map(codes.lookup, spellings.split()):
        assert (language.iso639_3, language.script, language.family, language.branch) == facts


def test_trees_use_the_groups_that_only_further_languages_need():
    assert clades("br cy ga de") == {"br cy", "br cy ga"}
    assert clades("got de sv fr") == {"de sv", "de got sv"}
    assert clades("nah nci hch oto") == {"nah nci", "hch nah nci"}
    assert clades("sh hr sl pl") == {"hr sh", "hr sh sl"}


def test_kinship_orders_relatives_within_and_beyond_the_core():
    for language, *relatives in map(str.split, ["br kw cy ga de tr", "pcm en nl sv fr", "hsb dsb pl ru lt"]):
        kinships = [codes.kinship(language, other) for other in relatives]
        assert kinships == sorted(set(kinships), reverse=True)
    for pair in itertools.product(["cy", "ga", "zh", "zh_TW", "yue", "tr"], repeat=2):
        assert codes.kinship(*pair) == len(os.path.commonprefix([codes.lookup(code).lineage for code in pair]))
    assert codes.kinship("tr", "qqq") == 0


@pytest.mark.parametrize("pair", ["vo ia", "eo vo", "ase bfi", "ho fng", "otk prd"])
def test_a_pseudo_family_is_not_kinship(pair):
    first, second = pair.split()
    assert clades(f"{pair} de nl") == {"de nl"} and codes.kinship(first, second) == 0
    assert codes.lookup(first).family != codes.lookup(second).family


def test_the_core_languages_keep_what_saved_scores_depend_on(everyone):
    core = sorted({language.iso639_3 for language in everyone.values() if language.is_core})
    facts = [(each.name, each.script, each.family, each.branch, each.lineage) for each in map(codes.lookup, core)]
    routes = build_routes(ModelConfig(encoder_layers=6), core, core[::7])
    # The digest is from the code that trained the shipped studies.
    assert hashlib.sha256(json.dumps([facts, routes.to_json()]).encode()).hexdigest()[:16] == "a5ab766e8f1a78ce"
    # A further language, here an isolate, must not regroup the others, or adding one to a model would.
    assert linguistic_tree([*core, "bsk"]).clades() == linguistic_tree(core).clades()
