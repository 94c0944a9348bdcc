"""The manual pages, as man and mandoc show them."""

import re

import pytest

from harness import manual
from harness.source import make, run

WIDE = {"MANWIDTH": "2000", "LC_ALL": "C.UTF-8"}
each_page = pytest.mark.parametrize("name, source", [("postern", "docs/commands.md"),
                                                     ("postern.yaml", "docs/policy.md")])


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={prefix}")
    return prefix / "share/man"


def squeezed(text):
    return " ".join(text.split())


@each_page
def test_formatters_accept_the_page(pages, name, source):
    (path,) = pages.glob(f"man?/{name}.?")
    run("mandoc", "-T", "lint", "-W", "warning", path)
    assert not run("man", "--warnings=w", "-l", path, env={**WIDE, "MANWIDTH": "80"}).stderr
    assert f'"{name} - ' in run("lexgrog", path).stdout


@each_page
def test_the_page_has_all_code_exactly_as_the_reference_has_it(pages, name, source):
    """That covers every command, flag and key, and backslashes and dots, which roff interprets."""
    shown = squeezed(run("man", "-M", pages, name, env=WIDE).stdout)
    reference = manual.pages()[source]
    code = [*(block.text for block in reference.blocks),
            *(span.replace("\\|", "|") for span in reference.spans)]
    assert reference.blocks and len(reference.spans) > 100
    assert not [text for text in code if squeezed(text) not in shown]
    assert not re.findall(r"\]\(|\|---|```", shown)
