"""Files, .env files and commands: rotation, and sources that are slow or down."""

import contextlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import (API, OPEN, OTHER, Origin, basic, bearer, credential, eventually, refused,
                     reply, stars)
from harness.providers import LOGIN, issuer, json_reply  # noqa: F401
from harness.sources import attempt, becomes_unavailable, follows, sent

OLD, NEW = "canary-rotated-old-4Fk", "canary-rotated-new-8Qz2"


@pytest.fixture(autouse=True)
def canaries(gateway):
    gateway.canaries |= {OLD, NEW}


def script(gateway, text, **keys):
    """A change that gives "api" a shell script as its source. `runs` counts how often it starts."""
    path = gateway.home / "fetch"
    path.write_text(f"#!/bin/sh\ncd {gateway.home}\necho $$ >> runs\n{text}\n")
    path.chmod(0o700)
    gateway.configure({"credentials": {"api": {"from": None}}})
    return credential(source={"command": [str(path)], **keys})


def runs(gateway):
    path = gateway.home / "runs"
    return path.read_text().split() if path.exists() else []


def has_ended(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    return True


def test_a_swapped_link_is_followed_and_the_old_value_scrubbed(gateway, origin):
    """As the kubelet updates a mounted secret."""
    for name, value in (("..1", OLD), ("..2", NEW)):
        (gateway.home / name).mkdir()
        (gateway.home / name / "key").write_text(value)
    (gateway.home / "..data").symlink_to("..1")
    (gateway.home / "key").symlink_to("..data/key")
    session = gateway.start(credential(source="file:key")).session()
    assert sent(session, origin) == OLD

    (gateway.home / "..next").symlink_to("..2")
    os.replace(gateway.home / "..next", gateway.home / "..data")
    follows(session, origin, NEW)
    origin.answer(reply(f"{OLD} {NEW}"))
    assert session.use().body == stars(OLD) + b" " + stars(NEW)


def test_p8_a_file_is_not_read_in_the_moment_after_it_was_replaced(gateway, origin):
    """A run would take that read for the agent's, and freeze."""
    session = gateway.start(credential(source=gateway.write_secret(OLD))).session()
    path, new = gateway.home / "secret", gateway.home / "new"
    assert sent(session, origin) == OLD
    end = time.monotonic() + 0.5
    while (start := time.monotonic()) < end:
        new.write_text(NEW)
        new.chmod(0o600)
        os.utime(new, (0, 0))
        new.replace(path)
        sent(session, origin)
        assert path.stat().st_atime == 0 or time.monotonic() > start + 0.1
    follows(session, origin, NEW)


def test_a_missing_or_half_written_file_fails_no_request(gateway, origin):
    session = gateway.start(credential(source=gateway.write_secret(OLD))).session()
    path = gateway.home / "secret"
    path.unlink()
    eventually(lambda: sent(session, origin) and "cannot read" in gateway.stderr, "a complaint")
    with path.open("w") as file:
        file.write(NEW[:12])
        file.flush()
        for _ in range(8):
            assert sent(session, origin) == OLD
            threading.Event().wait(0.1)
        file.write(NEW[12:])
    follows(session, origin, NEW)
    assert {request.header("Authorization")[7:] for request in origin.requests} == {OLD, NEW}
    gateway.wait_for_log("api: it works again")


@contextlib.contextmanager
def rewritten_in_place(path, *steps):
    """Empties the file and writes it again, in steps of a text and a pause, until the end."""
    has_ended = threading.Event()

    def write():
        while not has_ended.is_set():
            with path.open("wb", buffering=0) as file:
                for text, pause in steps:
                    file.write(text.encode())
                    has_ended.wait(pause)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            has_ended.set()
        writer.result()


def test_a_file_that_is_written_without_pause_gives_a_value_that_stays_the_same(gateway, origin):
    session = gateway.start(credential(source=gateway.write_secret(OLD))).session()
    with rewritten_in_place(gateway.home / "secret", (NEW, 0.05)):
        eventually(lambda: sent(session, origin) == NEW, "the new value", timeout=40,
                   longest_pause=0.5)
    assert "keeps changing" not in gateway.stderr


def test_p7_a_file_that_is_mostly_half_written_never_gives_the_half(gateway, origin):
    session = gateway.start(credential(source=gateway.write_secret(OLD))).session()

    def has_given_up():
        assert sent(session, origin) == OLD
        return "keeps changing" in gateway.stderr

    with rewritten_in_place(gateway.home / "secret", (NEW[:-5], 0.5), (NEW[-5:], 0.1)):
        eventually(has_given_up, "the failure", timeout=40, longest_pause=0.5)


def test_a_hundred_rotations_under_load_fail_no_request(gateway, origin):
    values = [f"canary-rotation-{number:03}" for number in range(201)]
    session = gateway.start(credential(source=gateway.write_secret(values[0]))).session()
    origin.answer(lambda request, stream: stream.send(reply(request.header("Authorization"))))
    is_over = threading.Event()

    def is_sent(value):
        return origin.requests and value in origin.last.header("Authorization")

    def load():
        client = session.connect(API)
        for count in range(1_000_000):
            response = client.get("/", bearer(session.env["API_KEY"]))
            assert (response.status, response.body) == (200, b"Bearer " + stars(values[0]))
            if is_over.is_set():
                return count

    with ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load) for _ in range(2)]
        try:
            # A reload makes each of the first hundred count at once. The rest come unannounced.
            for value in values[1:101]:
                gateway.write_secret(value)
                assert gateway.admin("POST", "/v1/reload").status == 204
                eventually(lambda: is_sent(value), value)
            for value in values[101:]:
                gateway.write_secret(value)
                origin.wait(len(origin.requests) + 1)
            eventually(lambda: is_sent(values[-1]), "the last value")
        finally:
            is_over.set()
        assert all(each.result() for each in loads)
    assert {request.header("Authorization")[7:] for request in origin.requests} <= set(values)


def test_a_dotenv_file_is_read_and_followed(gateway, origin):
    path = gateway.home / ".env"
    path.write_text("OTHER=1\n")
    gateway.configure(credential(source="dotenv:.env#KEY"))
    assert ".env does not set KEY" in gateway.run("serve", status=2).stderr

    path.write_bytes(f'\ufeffBAD="open\r\nKEY=early\r\nexport KEY=\'{OLD}\' # ours\r\n'.encode())
    session = gateway.start().session()
    assert sent(session, origin) == OLD
    path.write_text(f"KEY={NEW}")
    follows(session, origin, NEW)


@pytest.mark.parametrize("source", [
    "command:printf '%s-%s' \"a $b\" c\\ d", 'command:["printf", "%s-%s", "a $b", "c d"]',
    "command: [printf, '%s-%s', a $b, c d]", {"command": ["printf", "%s-%s", "a $b", "c d"]},
], ids=["words", "json", "yaml", "map"])
def test_a_command_is_a_list_of_words(gateway, origin, source):
    gateway.configure({"credentials": {"api": {"from": None}}})
    assert sent(gateway.start(credential(source=source)).session(), origin) == "a $b-c d"


VAULT = {"address": "https://vault.example.test", "token": "env:TOKEN"}


@pytest.mark.parametrize("change, cause", [
    (credential(source=f"command:echo {OLD} | cat"), "no shell"),
    (credential(source=f"command:echo '{OLD}"), "not closed"),
    (credential(source=f"command:[echo, {OLD}"), "not well formed"),
    (credential(source="command:"), "empty"),
    (credential(source="command:no-such-program"), "not on PATH"),
    (credential(source="dotenv:.env"), "a file and a key"),
    (credential(source="store:a b"), "name is not valid"),
    ({"vault": VAULT, **credential(source="vault:secret/../x#y")}, "no . or .."),
    ({"vault": {**VAULT, "token": OLD}}, "never hold the secret"),
    ({"vault": {**VAULT, "token": "vault:a/b#c"}}, "cannot be kept in Vault"),
    ({"vault": {**VAULT, "kubernetes": {"role": "r"}}}, "one way"),
    ({"vault": {**VAULT, "token": "store:t"}, "store": {"transit": "k"}}, "keep one elsewhere"),
    ({"store": {"key": "store:k"}}, "cannot be kept in the store"),
    ({"store": {"key": "env:A", "passphrase": "env:B"}}, "one lock"),
    ({"vault": VAULT, "agents": {"coder": {"sandbox": {"env": "TOKEN"}}}}, "cannot pass"),
])
def test_a_mistake_stops_serve(gateway, change, cause):
    gateway.configure(change)
    assert cause in gateway.run("serve", "--listen", "127.0.0.1:0", status=2).stderr


def test_a_command_inherits_nothing_and_its_errors_are_not_shown(gateway, origin):
    probe = ("import json, os, sys; print(sys.argv[1], file=sys.stderr); print(json.dumps(["
             "sorted(os.listdir('/proc/self/fd')), os.getcwd(), sys.stdin.read()]))")
    gateway.configure({"credentials": {"api": {"from": None}}})
    gateway.start(credential(source={"command": ["/usr/bin/python3", "-c", probe, OLD]}))
    assert json.loads(sent(gateway.session(), origin)) == [["0", "1", "2", "3"], "/", ""]


def test_a_slow_command_serves_a_burst_and_delays_no_other_request(gateway, origin):
    os.mkfifo(gateway.home / "pipe")
    session = gateway.start(script(gateway, "cat pipe")).session()
    assert not runs(gateway)
    clients = [session.connect(API) for _ in range(10)]
    for client in clients:
        client.ask("GET", "/", bearer(session.env["API_KEY"]))
    eventually(lambda: runs(gateway), "the command")
    session.use(OTHER, "OTHER_KEY")
    (gateway.home / "pipe").write_text(OLD)
    assert [client.response().status for client in clients] == [200] * 10
    assert sent(session, origin) == OLD and len(runs(gateway)) == 1


def test_a_command_runs_again_before_its_cache_time_is_over(gateway, origin):
    gateway.write_secret(OLD)
    session = gateway.start(script(gateway, "cat secret", cache="1s")).session()
    assert sent(session, origin) == OLD
    gateway.write_secret(NEW)
    eventually(lambda: len(runs(gateway)) == 2, "a run that no request has asked for")
    follows(session, origin, NEW)
    (gateway.home / "secret").unlink()
    becomes_unavailable(session)


def test_a_leased_value_is_scrubbed_however_often_the_agent_rotates_it(gateway, origin):
    session = gateway.start(script(gateway, "echo made-up-token-$$", cache="0")).session()
    go = threading.Event()

    def echo(request, stream):
        assert request.target != "/slow" or go.wait(30)
        stream.send(reply(request.header("Authorization")))

    origin.answer(echo)
    client = session.connect(API)
    client.ask("GET", "/slow", bearer(session.env["API_KEY"]))
    origin.wait()
    while len(runs(gateway)) < 12:
        threading.Event().wait(0.3)
        session.use()
    go.set()
    assert client.response().body == b"Bearer " + stars(f"made-up-token-{runs(gateway)[0]}")


def test_a_command_that_hangs_is_killed_with_its_children(gateway):
    change = script(gateway, "sleep 60 & echo $! >> runs; wait", timeout="500ms")
    becomes_unavailable(gateway.start(change).session())
    gateway.wait_for_log("did not end in time")
    eventually(lambda: all(map(has_ended, runs(gateway)[:2])), "their end")


@pytest.mark.parametrize("text, cause", [
    (f"echo {OLD}; echo {OLD} >&2; exit 3", "status 3"), ("true", "empty"), ("yes", "prints over")])
def test_a_command_that_fails_is_not_run_for_every_request(gateway, text, cause):
    session = gateway.start(script(gateway, text)).session()
    for _ in range(10):
        refused(attempt(session), 503, "unavailable")
    gateway.wait_for_log(cause)
    assert len(runs(gateway)) < 5


def test_no_request_waits_without_end(gateway):
    session = gateway.start(script(gateway, "sleep 60")).session()
    assert "api has not come" in refused(attempt(session), 503, "unavailable")["message"]
    gateway.wait_for_log("waited too long for command:")


def uncached(gateway, name, pause, value):
    path = gateway.home / name
    path.write_text(f"#!/bin/sh\necho {name} >> {gateway.home}/runs; sleep {pause}; echo {value}\n")
    path.chmod(0o700)
    return {"command": [str(path)], "cache": "0"}


def test_uncached_commands_of_two_credentials_run_once_for_a_request(gateway):
    gateway.configure({"credentials": {name: {"from": None} for name in ("api", "other")}})
    session = gateway.start(
        credential(source=uncached(gateway, "quick", 0.4, OLD)),
        credential("other", source=uncached(gateway, "slow", 0.9, NEW), hosts=[API])).session()
    headers = {**bearer(session.env["API_KEY"]), "X-Api-Key": session.env["OTHER_KEY"]}
    assert session.get(f"https://{API}/", headers).status == 200
    assert sorted(runs(gateway)) == ["quick", "slow"]


def test_uncached_commands_of_one_credential_run_once_for_a_request(gateway, issuer):  # noqa: F811
    issuer.answer(json_reply({"access_token": "made-up-access-token"}))
    oauth2 = {"token_url": f"https://{LOGIN}/token", "client_id": "app",
              "client_secret": uncached(gateway, "quick", 0, OLD),
              "refresh_token": uncached(gateway, "slow", 0.6, NEW)}
    gateway.start({"network": {"pin": {LOGIN: issuer.address}}},
                  credential(**{"from": None, "oauth2": oauth2})).session().use()
    assert sorted(runs(gateway)) == ["quick", "slow"]


def test_a_reload_and_a_stop_during_a_fetch_are_safe(gateway, origin):
    session = gateway.start(script(gateway, "sleep 60")).session()
    client = session.connect(API)
    client.ask("GET", "/", bearer(session.env["API_KEY"]))
    eventually(lambda: runs(gateway), "the command")
    gateway.reload(credential(source=gateway.write_secret(NEW)))
    assert client.response().status == 200 and NEW in origin.last.header("Authorization")

    gateway.reload(script(gateway, "sleep 60"))
    client.ask("GET", "/", bearer(session.env["API_KEY"]))
    eventually(lambda: len(runs(gateway)) == 2, "the second command")
    gateway.stop()
    eventually(lambda: all(map(has_ended, runs(gateway))), "their end")


def test_a_request_waits_for_the_password_of_a_company_proxy(gateway, origin):
    via = {"url": f"http://{origin.address}", "user": "build",
           "password": f"command:sh -c 'sleep 0.5; cat {gateway.home}/secret'"}
    gateway.write_secret(OLD)
    session = gateway.start({"network": {"via": via, "pin": {OPEN: None}}}).session()
    origin.answer(reply(status="403 Forbidden"))
    session.get(f"https://{OPEN}/")
    assert origin.requests[0].header("Proxy-Authorization") == basic("build", OLD)


def test_vault_is_reached_by_pin_and_a_value_outlasts_an_outage(gateway, origin, authority):
    vault = gateway.cleanup.enter_context(contextlib.closing(Origin(authority)))
    vault.answer(reply(json.dumps({"data": {"data": {"key": OLD}}})))
    gateway.env["TOKEN"] = "canary-vault-token"
    session = gateway.start({
        "vault": {**VAULT, "namespace": "team", "refresh": "1s"},
        "network": {"pin": {"vault.example.test": vault.address}},
    }, credential(source="vault:secret/my app#key")).session()
    assert sent(session, origin) == OLD
    asked = next(each for each in vault.requests if each.target == "/v1/secret/data/my%20app")
    assert asked.header("X-Vault-Token") == "canary-vault-token"
    assert asked.header("X-Vault-Namespace") == "team"

    vault.answer(reply(NEW, status="503 Sealed"))
    eventually(lambda: gateway.stderr.count("sealed") and len(vault.requests) > 4, "three looks")
    assert sent(session, origin) == OLD
    vault.answer(reply(NEW, status="403 Forbidden"))
    gateway.reload()
    becomes_unavailable(session)


def test_a_run_neither_shows_sources_nor_runs_the_agents_programs(box, origin):
    secrets = [box.write("keys.txt", f"KEY={OLD}"), box.write("lock", NEW * 2)]
    box.gateway.configure({"store": {"key": f"file:{secrets[1]}"}},
                          credential(source=f"dotenv:{secrets[0]}#KEY"))
    box.sh(f'test "$(cat {secrets[0]} {secrets[1]})" = "KEY=$API_KEY"')

    program = box.write("bin/fetch", f"#!/bin/sh\necho {NEW}", 0o755)
    for words in (program, "fetch", f"sh {program}"):
        box.gateway.configure(credential(source=f"command:{words}"))
        done = box.run("true", env={"PATH": f"{program.parent}:{box.env['PATH']}"}, status=None)
        assert done.returncode and "workspace" in done.stderr
