"""docs/secret-path.md stays a true guide to the source."""

import re

from harness import manual
from harness.gateway import ROOT

PAGE = manual.pages()["docs/secret-path.md"]
PROGRAMS = ("cli", "sandbox", "broker", "proxy", "audit", "ipc", "policy", "certs", "common")


def rows_under(title):
    """The rows of the table whose first column has this title, without its subheadings."""
    (rows,) = [rows for titles, rows in PAGE.tables if titles[0] == title]
    return [row for row in rows if row[0].startswith("`")]


def test_p1_every_file_that_handles_a_secrets_bytes_is_listed():
    call = re.compile(r"\bsecret_(reveal|new|new_unlocked)\(")
    callers = {str(path.relative_to(ROOT)) for directory in PROGRAMS
               for path in (ROOT / directory).rglob("*.[ch]") if call.search(path.read_text())}
    listed = {row[0].strip("`") for row in rows_under("File that handles a secret's bytes")}
    assert listed == callers - {"common/secret.h"}


def test_p1_every_file_that_passes_the_environment_to_a_program_is_listed():
    """sandbox/ builds each environment from nothing, and the sandbox's tests check the result."""
    use = re.compile(r"\benviron\b")
    users = {str(path.relative_to(ROOT)) for directory in ("cli", "broker", "policy", "proxy")
             for path in (ROOT / directory).rglob("*.c")
             if use.search(re.sub(r'".*"', "", path.read_text()))}
    (rows,) = [rows for titles, rows in PAGE.tables if titles[0] == "Program"]
    assert users == {path for row in rows for path in re.findall(r"`(.*?)`", row[1])}


def test_each_starting_point_is_in_its_file():
    starts = [(row[0].strip("`"), name) for row in rows_under("File")
              for name in re.findall(r"`(\w+)`", row[2])]
    assert len(starts) > 15
    assert not [(path, name) for path, name in starts
                if not re.search(rf"\b{name}\b", (ROOT / path).read_text())]
