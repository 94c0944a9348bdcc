"""Whatever the manual points to is there."""

import re

from harness import manual, source
from harness.gateway import ROOT

PAGES = manual.pages()
DIRECTORIES = ("audit|broker|certs|cli|common|config|deploy|docs|ipc|policy|proxy|sandbox|scripts"
               "|tests|\\.ci")


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (page.path.parent / path).resolve() if path else page.path
    if not target.exists():
        return False
    return not anchor or anchor in PAGES[str(target.relative_to(ROOT))].anchors


def test_links_lead_to_files_and_headings():
    links = [(page, link) for page in PAGES.values() for link in page.links if "://" not in link]
    assert len(links) > 100
    assert not [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)]


def test_no_page_has_two_headings_with_one_anchor():
    assert not [f"{page.name}#{anchor}" for page in PAGES.values() for anchor in set(page.anchors)
                if page.anchors.count(anchor) > 1]


def test_each_row_fits_its_table():
    assert not [f"{page.name}: {row[0]}" for page in PAGES.values()
                for titles, rows in page.tables for row in rows if len(row) != len(titles)]


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in PAGES["README.md"].links}
    assert PAGES.keys() - linked == {"README.md"}


def test_the_source_files_that_are_named_exist():
    """A word in capitals, such as the NAME of tests/fuzz/NAME.c, stands for any."""
    named = {(page.name, path.rstrip("./")) for page in PAGES.values()
             for text in (*page.spans, *(block.text for block in page.blocks))
             for path in re.findall(rf"(?:^|\s)((?:{DIRECTORIES})/[\w./*-]*)", text)}
    assert len(named) > 30
    assert not [(page, path) for page, path in named
                if not any(ROOT.glob(re.sub(r"\b[A-Z]{4}\b", "*", path)))]


def test_the_pages_that_the_source_names_exist():
    files = [path for directory in ROOT.iterdir() if re.fullmatch(DIRECTORIES, directory.name)
             for path in directory.rglob("*") if path.is_file()]
    named = {page.decode() for path in files
             for page in re.findall(rb"\bdocs/[\w/-]+\.md", path.read_bytes())}
    assert named and named <= PAGES.keys()


def test_the_make_targets_that_are_named_exist():
    rules = source.run("make", "-C", ROOT, "--print-data-base", "--question", "clean", status=None)
    targets = set(re.findall(r"^([a-z][\w-]*):", rules.stdout, re.M))
    texts = [*(span for page in PAGES.values() for span in page.spans),
             *(block.text for block in manual.blocks("", "sh"))]
    named = {name for text in texts
             for name in re.findall(r"^(?:sudo )?make ([a-z][\w-]*)", text, re.M)}
    assert {"demo", "test"} <= named and not named - targets
