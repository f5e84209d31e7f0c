import json
import re
import subprocess
import sys

import pytest
from support import ROOT

from hiertx.cli.parser import build_parsers, parse
from hiertx.config import Config, check_key
from hiertx.studies.plan import OPTIONS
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
    for command in re.findall(r"^\$ (?:.* && )?hiertx ([^<>#\n]*)", text, re.MULTILINE):
        for override in parse(command.split()).overrides:
            check_key(override.removeprefix("--config.").partition("=")[0], [f"study.{key}" for key in OPTIONS])


def test_help_and_the_data_packages_do_not_import_jax():
    modules = "hiertx.cli.main, hiertx.training.prepare, hiertx.languages.routing"
    assert (
        subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('jax' in sys.modules)"]).returncode == 0
    )


def test_the_commands_page_matches_the_code():
    rows = re.findall(r"^\| \[?`(\w+)[^|]*\| (.*?) \|", (ROOT / "docs" / "commands.md").read_text(), re.MULTILINE)
    flags = {name: set(parser._option_string_actions) - {"-h", "--help"} for name, parser in build_parsers()[1].items()}
    assert {name: set(re.findall(r"--\w+", listed)) for name, listed in rows} == flags


def test_the_files_that_the_papers_page_names_exist():
    paths = re.findall(r"`(\w+/\w+\.py)`", (ROOT / "docs" / "papers.md").read_text())
    assert len(paths) > 15 and [path for path in paths if not any(ROOT.glob(f"**/{path}"))] == []
