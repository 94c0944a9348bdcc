"""Where secrets come from, and where they must never turn up."""

import os
import re
import signal

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from harness import (API, OPEN, OTHER_SECRET, SECRET, UNLISTED, bearer, credential, eventually,
                     process, reply)

CANARY = "canary-from-a-file-5Tq8"
BOM = b"\xef\xbb\xbf"
BAD_CONTENTS = {
    "empty": b"",
    "blank": BOM + b" \r\n",
    "lf-inside": f"{CANARY}\nX-Evil: 1\n".encode(),
    "cr-inside": f"{CANARY}\rX-Evil: 1".encode(),
    "nul-inside": f"{CANARY}\0more".encode(),
}


def serve_refuses(gateway):
    return gateway.run("serve", "--listen", "127.0.0.1:0", status=2).stderr


@pytest.mark.parametrize("around", [b"%s", b"%s\n", b"%s\r\n", BOM + b"%s\r\n", b"%s\n\n"], ids=str)
def test_a_secret_file_is_trimmed(gateway, origin, around):
    source = gateway.write_secret(CANARY, around % CANARY.encode())
    gateway.start(credential(source=source)).session().use()
    assert origin.only().header("Authorization") == f"Bearer {CANARY}"


@pytest.mark.parametrize("content", BAD_CONTENTS.values(), ids=BAD_CONTENTS)
def test_a_bad_secret_stops_serve_and_is_not_sent_after_a_reload(gateway, origin, content):
    gateway.configure(credential(source=gateway.write_secret(CANARY, content)))
    assert "api" in serve_refuses(gateway)

    gateway.write_secret(CANARY)
    session = gateway.start().session()
    gateway.write_secret(CANARY, content)
    assert "credential api" in gateway.run("reload").stderr
    assert session.get(f"https://{API}/", bearer(session.env["API_KEY"])).status == 503
    assert not origin.requests


@pytest.mark.parametrize("value", [None, "", f"{CANARY}\r\nX-Evil: 1"], ids=["unset", "", "crlf"])
def test_a_bad_variable_stops_serve_and_is_named(gateway, value):
    gateway.canaries.add(CANARY)
    gateway.env["API_SECRET"] = value
    assert "API_SECRET" in serve_refuses(gateway)


def test_a_missing_file_stops_serve_and_is_named(gateway):
    gateway.configure(credential(source="file:absent-key"))
    assert "absent-key" in serve_refuses(gateway)


def test_no_answer_log_or_record_holds_a_secret_or_a_token(gateway, session, key, origin):
    """The gateway's teardown looks for secrets in its output and its files."""
    minted = session.mint()["token"]
    answers = [session.get(f"https://{host}/{key}?t={minted}", bearer(token))
               for host in (API, OPEN, UNLISTED) for token in (key, minted)]
    for malformed in (f"{SECRET}\r\n\r\n", f"HTTP/1.1 200 OK\r\n{SECRET}\r\n\r\n",
                      f"HTTP/1.1 200 OK\r\nContent-Length: {SECRET}\r\n\r\n",
                      f"HTTP/1.1 200 OK\r\nTransfer-Encoding: {SECRET}\r\n\r\n",
                      reply("x", {"Content-Encoding": f"xz, {SECRET}"})):
        origin.answer(malformed)
        answers.append(session.get(f"https://{API}/", bearer(key)))
        assert answers[-1].status == 502
    answers += [session.call("GET", "/v1/session"), gateway.admin("GET", "/v1/instance"),
                gateway.admin("GET", f"/v1/sessions/{session.id}")]
    assert not [answer for answer in answers if b"canary" in answer.everything]

    for command in (["session", "list"], ["check"], ["audit"], ["explain", "coder", "GET", API]):
        gateway.run(*command)
    gateway.stop()
    kept = [path.read_bytes() for path in gateway.state.rglob("*") if path.is_file()]
    for token in (key, minted, session.proxy.password):
        assert token.encode() not in b"".join(kept) and token not in gateway.stderr


@pytest.mark.parametrize("child", ["postern-proxy", "postern-broker"])
def test_a_crash_says_nothing_of_the_secret(gateway, session, child):
    session.use()
    gateway.kill_child(child, signal.SIGABRT)
    gateway.stop()
    assert SECRET not in gateway.stderr and not list(gateway.home.rglob("core*"))


def test_the_proxy_wipes_a_secret_that_no_session_needs(gateway, session, origin):
    process.require_access(gateway.proxy_pid)
    origin.answer(reply(SECRET * 100, {"X-Echo": SECRET}))
    session.use()
    session.get(f"http://{API}/", bearer(session.env["API_KEY"]))
    gateway.run("session", "end", session.id)
    eventually(lambda: SECRET.encode() not in process.memory(gateway.proxy_pid), "the wiping")


def test_p5_the_proxy_is_confined(gateway, session):
    facts = process.status(gateway.proxy_pid)
    assert (facts["NoNewPrivs"], facts["Seccomp"]) == ("1", "2")
    inherited = int(process.status(os.getpid()).get("Seccomp_filters", 0))
    assert int(facts.get("Seccomp_filters", 1)) > inherited


def test_p5_the_proxy_has_no_environment_and_no_files(gateway, session):
    process.require_access(gateway.proxy_pid)
    session.use()
    with open(f"/proc/{gateway.proxy_pid}/environ", "rb") as environment:
        assert environment.read() == b""
    held = process.descriptors(gateway.proxy_pid).values()
    assert {target for target in held if target.startswith("/")} == {"/dev/null"}


def test_p5_the_proxy_knows_no_ca_key_and_no_secret_that_was_not_used(gateway, session):
    process.require_access(gateway.proxy_pid)
    session.use()
    memory = process.memory(gateway.proxy_pid)
    assert API.encode() in memory, "this is not the proxy's memory"
    assert OTHER_SECRET.encode() not in memory

    kept = b"".join(path.read_bytes() for path in gateway.state.rglob("*") if path.is_file())
    keys = re.findall(rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*?END [A-Z ]*KEY-----", kept)
    numbers = [key.private_numbers().private_value
               for key in (load_pem_private_key(pem, None) for pem in keys)
               if hasattr(key, "curve")]
    assert numbers, "the CA's key is not where this test looks"
    forms = [number.to_bytes(32, order) for number in numbers for order in ("big", "little")]
    assert not [form for form in forms + [pem.split(b"\n")[2] for pem in keys] if form in memory]


def test_the_state_directory_is_private(gateway, session):
    assert gateway.state.stat().st_mode & 0o777 == 0o700
    assert gateway.admin_socket.stat().st_mode & 0o777 == 0o600
