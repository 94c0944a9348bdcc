"""No value in the store is replaced by accident, and no change of it goes unrecorded."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import OPEN, eventually
from harness.providers import LOGIN, canary, issuer, json_reply  # noqa: F401
from harness.sources import attempt, names, put
from test_oauth import REFRESHING, oauth2, server  # noqa: F401
from test_store import FIRST, SECOND, decrypt, store_file, tampered


@pytest.fixture(autouse=True)
def canaries(gateway):
    gateway.canaries |= {FIRST, SECOND}


def load(gateway, text, *flags, status=0):
    return gateway.run("secret", "import", *flags, "-", input=text, status=status).stderr


def changes(gateway):
    return [(record["action"], record["name"], record["change"])
            for record in gateway.records("store_change")]


@contextlib.contextmanager
def log_unwritable(gateway):
    log, away = gateway.state / "audit", gateway.state / "away"
    log.rename(away)
    log.touch()
    try:
        yield
    finally:
        log.unlink()
        away.rename(log)


def test_import_replaces_a_different_value_only_with_force(gateway):
    load(gateway, f"A={FIRST}\nB={FIRST}\nC={FIRST}\n")
    before, text = decrypt(gateway), f"A={SECOND}\nB={FIRST}\nC={SECOND}\nD={SECOND}\n"
    said = load(gateway, text, status=1)
    assert "different value for A" in said and "different value for C" in said
    assert "for B" not in said and "--force" in said and "--prefix" in said
    assert decrypt(gateway) == before and len(changes(gateway)) == 3

    said = load(gateway, text, "--force")
    assert all(each in said for each in ("replaced A", "unchanged B", "replaced C", "stored D"))
    assert decrypt(gateway) == {"A": SECOND, "B": FIRST, "C": SECOND, "D": SECOND}


def test_an_equal_or_empty_value_is_no_conflict(gateway):
    load(gateway, f"A={FIRST}\nB={FIRST}\n")
    assert "unchanged A" in load(gateway, f'A="{FIRST}"\nB=\nC={SECOND}\n')
    load(gateway, "B=\nC=\n", "--force")
    assert decrypt(gateway) == {"A": FIRST, "B": FIRST, "C": SECOND}
    assert [name for _, name, _ in changes(gateway)] == ["A", "B", "C"]


def test_a_prefix_keeps_two_projects_apart(gateway):
    load(gateway, f"KEY={FIRST}")
    assert "stored shop/KEY" in load(gateway, f"KEY={SECOND}", "--prefix", "shop/")
    assert "for shop/KEY" in load(gateway, f"KEY={FIRST}", "--prefix", "shop/", status=1)
    assert "--prefix" in load(gateway, f"KEY={FIRST}", "--prefix", 'a"b', status=2)
    assert "-:1:" in load(gateway, f"KEY={FIRST}", "--prefix", "x" * 199, status=1)
    assert decrypt(gateway) == {"KEY": FIRST, "shop/KEY": SECOND}


def test_of_imports_that_race_for_a_name_one_wins(gateway):
    def race(number):
        return gateway.run("secret", "import", "-", input=f"KEY=value-{number}", status=None)

    with ThreadPoolExecutor(6) as pool:
        statuses = [done.returncode for done in pool.map(race, range(6))]
    assert sorted(statuses) == [0, 1, 1, 1, 1, 1]
    assert decrypt(gateway) == {"KEY": f"value-{statuses.index(0)}"}
    assert changes(gateway) == [("import", "KEY", "added")]


def test_each_command_records_its_changes_in_a_chain_that_verifies(gateway):
    put(gateway, "a", FIRST)
    put(gateway, "a", SECOND)
    load(gateway, f"a={FIRST}\nb={FIRST}", "--force")
    gateway.run("secret", "rm", "b")
    gateway.run("secret", "rekey")
    assert names(gateway) == ["a"]
    assert changes(gateway) == [
        ("set", "a", "added"), ("set", "a", "replaced"), ("import", "a", "replaced"),
        ("import", "b", "added"), ("remove", "b", "removed"), ("rekey", None, None)]
    assert gateway.run("audit").stdout.count("store_change") == 6
    chains = json.loads(gateway.run("audit", "verify", "--json").stdout)["chains"]
    assert [chain["state"] for chain in chains] == ["closed"] * 5

    path = gateway.audit_files()[1]
    path.write_text(path.read_text().replace("replaced", "added"))
    assert f"{path.name}:2:" in gateway.run("audit", "verify", status=1).stdout


@pytest.mark.parametrize("words", [["set", "a"], ["import", "-"], ["rm", "a"], ["rekey"]], ids=str)
def test_a_change_that_cannot_be_recorded_is_not_made(gateway, words):
    put(gateway, "a", FIRST)
    before = store_file(gateway).read_bytes()
    with log_unwritable(gateway):
        said = gateway.run("secret", *words, input=f"b={SECOND}", status=1).stderr
        assert names(gateway) == ["a"]
    assert "as it was, since the audit log cannot be written" in said
    assert [path.read_bytes() for path in store_file(gateway).parent.iterdir()] == [before]
    gateway.run("audit", "verify")


def test_a_recorded_change_that_then_fails_is_recorded_as_failed(gateway):
    put(gateway, "a", FIRST)
    assert tampered(gateway, "/^rename", "error=EIO", 1, "set", "a").returncode == 1
    [failure] = gateway.records("store_failure")
    assert failure["action"] == "set" and "Input/output error" in failure["error"]


def test_requests_neither_push_out_nor_hide_behind_the_records_of_commands(gateway):
    put(gateway, "a", FIRST)
    session = gateway.start({"audit": {"keep": "1K"}}).session()
    for _ in range(5):
        session.get(f"https://{OPEN}/page")
    gateway.wait_for_record("prune")
    gateway.reload({"audit": None})
    session.get(f"https://{OPEN}/page")
    put(gateway, "b", FIRST)
    assert changes(gateway) == [("set", "a", "added"), ("set", "b", "added")]
    assert f"{OPEN}/page" in gateway.run("audit", "suggest").stdout


def test_a_login_and_each_rotated_token_are_recorded(gateway, server):  # noqa: F811
    server.origin.answer(lambda request, stream: stream.send(json_reply(
        {"device_code": "d", "user_code": "U", "verification_uri": "https://x.test", "interval": 1}
        if request.target == "/device" else
        {"access_token": canary(gateway, "access"), "refresh_token": server.current})))
    gateway.configure(oauth2(device_url=f"https://{LOGIN}/device"))
    gateway.run("login", "api")
    server.origin.answer(server.script)
    gateway.start().session().use()

    [name] = names(gateway)
    assert changes(gateway) == [("login", name, "added"), ("refresh", name, "replaced")]
    assert '"refresh"' in gateway.run("audit", "--json", "--instance", gateway.instance).stdout
    gateway.run("audit", "verify")


def test_no_refresh_token_is_spent_while_the_log_cannot_be_written(gateway, server):  # noqa: F811
    session = gateway.start(REFRESHING).session()
    with log_unwritable(gateway):
        gateway.wait_for_log("requests are refused")
        assert attempt(session).status == 503
        gateway.wait_for_log("the refresh token is not used")
    assert not server.origin.requests
    eventually(lambda: attempt(session).status == 200, "the credential to recover")


def test_a_rotated_token_waits_for_its_record(gateway, server, origin):  # noqa: F811
    server.go.clear()
    session = gateway.start(REFRESHING).session()
    with ThreadPoolExecutor() as pool:
        request = pool.submit(attempt, session)
        eventually(lambda: server.issued, "the exchange")
        with log_unwritable(gateway):
            gateway.wait_for_log("requests are refused")
            server.go.set()
            assert request.result().status == 503 and not origin.requests
            assert names(gateway) == []
    gateway.wait_for_record("store_change", action="refresh", change="added")
    eventually(lambda: list(decrypt(gateway).values()) == [server.current], "the token's saving")
