"""`postern check` finds the secrets that a start would refuse."""

import json

import pytest

from harness import API, credential
from harness.sources import put
from test_store import LOCK, DEFAULT_KEY, decrypt
from test_store_passphrase_correction import write_store

KEY = "canary-checked-5Tz8pQ1"


@pytest.fixture(autouse=True)
def canaries(gateway):
    gateway.canaries.add(KEY)


def check(gateway, source, status):
    gateway.configure(credential(source=source))
    done = gateway.run("check", "--json", status=status)
    assert KEY not in done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("source, text, cause", [
    ("file:k", f'"{KEY}"', "quotes around it"), ("env:TYPED", "$OTHER", "not expanded"),
    ("dotenv:k#K", f"A=1\nK={KEY}\u200b", "k:2: K: the secret has a zero-width space"),
    ("dotenv:k#K", "A=1\nK=$OTHER", "k:2: K: Postern expands no variables"),
    ("dotenv:k#K", "A=1\nK\0=\0", "not text from line 2")], ids=ascii)
def test_a_mistyped_secret_is_an_error(gateway, source, text, cause):
    (gateway.home / "k").write_text(text)
    gateway.env["TYPED"] = text.replace("\0", "")
    report = check(gateway, source, 2)
    [error] = report["errors"]
    assert not report["ok"] and error.startswith('credential "api": ') and cause in error
    assert gateway.run("check", status=2).stdout == ""


def test_a_mistyped_entry_of_an_old_store_is_an_error(gateway):
    write_store(gateway, LOCK, {"api": KEY + "\u200b"})
    assert "zero-width space" in check(gateway, "store:api", 2)["errors"][0]


def test_a_missing_secret_is_a_warning_and_nothing_is_made(gateway):
    (gateway.home / "k").write_text("OTHER=1\nEMPTY=\n")
    for source, cause in [("dotenv:k#K", "does not set K"), ("dotenv:k#EMPTY", "empty"),
                          ("store:api", "no entry api")]:
        [warning] = check(gateway, source, 0)["warnings"]
        assert cause in warning
    assert not (gateway.home / DEFAULT_KEY).exists() and not (gateway.state / "store").exists()
    put(gateway, "api", KEY)
    assert check(gateway, "store:api", 0)["warnings"] == []


def test_it_runs_no_command(gateway):
    put(gateway, "api", KEY)
    command = f"command:touch {gateway.home}/ran"
    gateway.configure({"store": {"key": command},
                       "credentials": {"other": {"from": command, "hosts": API}}})
    assert check(gateway, "store:api", 0)["warnings"] == []
    assert not (gateway.home / "ran").exists()


def test_single_quotes_import_a_character_that_is_meant_but_no_credential_sends_it(gateway):
    for line in ("A=Bonjour\u00a0!", 'A="Bonjour\u00a0!"'):
        assert "single quotes" in gateway.run("secret", "import", "-", input=line, status=1).stderr
    gateway.run("secret", "import", "-", input="A='Bonjour\u00a0!'\nB=`\u00abl'an\u202f2\u00bb`")
    assert decrypt(gateway) == {"A": "Bonjour\u00a0!", "B": "\u00abl'an\u202f2\u00bb"}
    assert "no-break space" in check(gateway, "store:A", 2)["errors"][0]
