import json
import re
import subprocess
import sys

import pytest
from support import ROOT

from hiertx.cli.parser import parse
from hiertx.config import Config, check_key
from hiertx.training.setup import CHANGEABLE_KEYS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_config_page_matches_the_code():
    rows = re.findall(r"^\| `([a-z_.]+)`( •)? \| `(.*?)` \|", (ROOT / "docs" / "config.md").read_text(), re.MULTILINE)
    assert {key: json.loads(value) for key, _, value in rows} == Config().flat()
    assert {key for key, changeable, _ in rows if changeable} == set(CHANGEABLE_KEYS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    text = page.read_text().replace("\\\n", " ")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for command in re.findall(r"^\$ (?:.* && )?hiertx ([^<#\n]*)", text, re.MULTILINE):
        for override in parse(command.split()).overrides:
            check_key(override.removeprefix("--config.").partition("=")[0])


def test_help_and_the_data_packages_do_not_import_jax():
    modules = "hiertx.cli.main, hiertx.data.prepare, hiertx.languages.routing"
    assert (
        subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('jax' in sys.modules)"]).returncode == 0
    )
