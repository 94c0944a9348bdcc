"""What release 0.1.0 stored opens whole. See releases/README.md."""

import json
from pathlib import Path

import pytest
import yaml

from harness import API, OTHER, bearer, credential, refused
from harness.client import Session
from harness.sources import names, put, sent
from test_store import DEFAULT_KEY, decrypt, lock_with, store_file

RELEASE = Path(__file__).parents[1] / "releases/0.1.0"
STORED = {"api": "canary-stored-by-0.1.0", "OTHER_KEY": "canary-imported-by-0.1.0",
          "LINES": "first\nsecond"}
SIGNED = ("audit", "seals")


@pytest.fixture(autouse=True)
def earlier(gateway):
    """Puts the files in the gateway's home, with the modes that git does not keep."""
    for source in filter(Path.is_file, RELEASE.rglob("*")):
        name = source.relative_to(RELEASE)
        target = gateway.home / (DEFAULT_KEY if name.name == "store.key" else name)
        for directory in reversed(target.relative_to(gateway.home).parents):
            (gateway.home / directory).mkdir(0o700, exist_ok=True)
        content = source.read_bytes()
        if source.parent.name not in SIGNED:
            content = content.replace(b"/home/alice", bytes(gateway.home))
        target.touch(0o600)
        target.write_bytes(content)
    gateway.canaries |= {STORED["api"], STORED["OTHER_KEY"]}
    gateway.run("check")
    policy = yaml.safe_load(gateway.config.read_text())
    gateway.policy = {**policy, "network": gateway.policy["network"]}
    gateway.configure()


def saved_session(gateway, name):
    """A client with what the release told the agent. Only the port is another."""
    text = (gateway.home / name).read_text().replace(":8790", f":{gateway.port}")
    description = json.loads(text)
    return Session(gateway, {"socket": description["env"]["POSTERN_SOCKET"], **description})


def verify(gateway):
    return json.loads(gateway.run("audit", "verify", "--json").stdout)["chains"]


def test_the_store_gives_every_secret_and_takes_more(gateway):
    assert names(gateway) == sorted(STORED)
    put(gateway, "new", "canary-stored-later")
    gateway.run("secret", "rekey")
    assert decrypt(gateway) == {**STORED, "new": "canary-stored-later"}


def test_a_store_opens_with_the_mistyped_passphrase_that_locked_it(gateway):
    (gateway.home / "mistyped-passphrase.store").replace(store_file(gateway))
    lock_with(gateway, "passphrase", "\u201ca made-up\u00a0passphrase\u201d")
    assert names(gateway) == ["api"]


def test_the_log_verifies_and_goes_on_under_the_same_key(gateway):
    before = verify(gateway)
    assert [(chain["state"], chain["pruned"] > 0) for chain in before] == [
        ("closed", True), ("closed", False)]
    assert "/20 " in gateway.run("audit").stdout

    gateway.start({"audit": None}).session().use()
    gateway.stop()
    *earlier, latest = verify(gateway)
    assert earlier == before and latest["state"] == "closed"
    assert gateway.records("request", host=API, verdict="allow")
    gateway.run("audit", "verify", gateway.state / "audit", "--key", RELEASE / "state/audit.pub")


def test_saved_sessions_keep_their_tokens_their_limits_and_the_ca(gateway, origin):
    gateway.start({"audit": None})
    reader, paused = saved_session(gateway, "reader.json"), saved_session(gateway, "paused.json")
    certificate = (RELEASE / "state/serve/ca-key.pem").read_text().split("-----BEGIN PRIVATE")[0]
    Path(reader.env["SSL_CERT_FILE"]).write_text(certificate)  # so that no other CA is trusted

    key = bearer(reader.env["API_KEY"])
    assert reader.get(f"https://{API}/v1/items", key).status == 200
    assert origin.last.header("Authorization") == f"Bearer {STORED['api']}"
    assert gateway.records("request", session=reader.id, verdict="allow", principal="alice")
    assert reader.get(f"https://{API}/v2/items", key).status == 403
    assert reader.request("POST", f"https://{API}/v1/items", key).status == 403
    assert [record["by"] for record in gateway.records("request", host=API, verdict="deny")] == [
        "scope", "role"]

    refused(paused.get(f"http://{API}/"), 403, "session_paused")
    gateway.run("session", "resume", paused.id)
    paused.use(OTHER, "OTHER_KEY")
    assert origin.last.header("Authorization") == f"Bearer {STORED['OTHER_KEY']}"
    refused(paused.get(f"https://{API}/admin/users"), 403, "denied")


def test_a_declared_session_goes_on_with_its_file(gateway, origin):
    note = gateway.home / "session/postern-session.json"
    before = note.read_bytes()
    gateway.start({"audit": None}, flags=["--session", "coder", "--session-dir", note.parent])
    assert note.read_bytes() == before
    assert sent(saved_session(gateway, note), origin) == STORED["api"]


def test_what_an_earlier_run_could_write_is_still_distrusted(gateway):
    for directory, was_writable in (("elsewhere", False), ("project", True)):
        program = gateway.home / directory / "fetch"
        program.parent.mkdir()
        program.write_text("#!/bin/sh\necho made-up\n")
        program.chmod(0o700)
        gateway.configure(credential(source=f"command:{program}"))
        assert ("could in an earlier run" in gateway.run("check").stderr) == was_writable
