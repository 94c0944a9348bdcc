"""A secret that cannot be read fails the requests that need it, and nothing else."""

import json
import re
import signal

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from harness import API, OPEN, OTHER, SECRET, bearer, credential, eventually, refused
from harness.providers import issuer  # noqa: F401
from harness.sources import attempt, put, sent
from test_aws import send, sign
from test_oauth import CLIENT_SECRET, oauth2, server  # noqa: F401
from test_probes import Probes
from test_signed_kinds import github, pem_of, rsa_key  # noqa: F401

VALUE, NEXT = "canary-first-7Hq2LmX9", "canary-second-3Rk8BnY2"
DENY = {"agents": {"coder": {"deny": [f"{OPEN}/secret"]}}}


def failing(gateway):
    health = gateway.admin("GET", "/healthz")
    assert health.status == 200
    return {each["name"]: each["error"] for each in health.json().get("failing_credentials", [])}


def reload_and_expect_only_api_to_fail(gateway, session, origin, cause):
    gateway.configure(DENY)
    said = gateway.run("reload").stderr
    assert "has reloaded" in said and re.search(f"credential api .*{cause}", said)
    gateway.wait_for_log(f"credential api get 503 .*{cause}")
    assert list(failing(gateway)) == ["api"] and re.search(cause, failing(gateway)["api"])

    before = len(origin.requests)
    refused(session.get(f"https://{OPEN}/secret"), 403, "denied")
    assert "credential api " in refused(attempt(session), 503, "unavailable")["message"]
    assert len(origin.requests) == before
    assert session.get(f"https://{OTHER}/", bearer(session.env["OTHER_KEY"])).status == 200


def recovers_with_no_request(gateway):
    eventually(lambda: not failing(gateway), "the recovery")
    gateway.wait_for_log("credential api: it works again")


@pytest.mark.parametrize("source, form, damage, cause", [
    ("file:{}", "{}", None, "No such file"),
    ("file:{}", "{}", "", "empty"),
    ("dotenv:{}#KEY", "KEY={}\n", None, "No such file"),
    ("dotenv:{}#KEY", "KEY={}\n", "OTHER=1\n", "does not set KEY"),
], ids=["no file", "an empty file", "no .env file", "no key"])
def test_p7_rules_apply_while_a_file_is_broken(gateway, origin, source, form, damage, cause):
    gateway.canaries |= {VALUE, NEXT}
    path = gateway.home / "secret"
    path.write_text(form.format(VALUE))
    session = gateway.start(credential(source=source.format(path))).session()
    assert sent(session, origin) == VALUE

    path.unlink() if damage is None else path.write_text(damage)
    reload_and_expect_only_api_to_fail(gateway, session, origin, cause)
    path.write_text(form.format(NEXT))
    recovers_with_no_request(gateway)
    assert sent(session, origin) == NEXT


def test_p7_rules_apply_while_a_store_entry_is_missing(gateway, session, origin):
    session.use()
    gateway.configure(credential(source="store:api"))
    reload_and_expect_only_api_to_fail(gateway, session, origin, "postern secret set api")
    put(gateway, "api", NEXT)
    recovers_with_no_request(gateway)
    assert sent(session, origin) == NEXT


def test_p7_rules_apply_while_a_variable_is_unset(gateway, session, origin):
    session.use()
    gateway.configure(credential(source="env:NOT_SET"))
    reload_and_expect_only_api_to_fail(gateway, session, origin, "NOT_SET is not set")
    gateway.reload(credential(source="env:API_SECRET"))
    assert not failing(gateway) and sent(session, origin) == SECRET


def test_p7_rules_apply_while_a_program_is_missing(gateway, session, origin):
    program = gateway.home / "print-key"
    gateway.canaries.add(NEXT)
    gateway.configure(credential(source=f"command:{program}"))
    reload_and_expect_only_api_to_fail(gateway, session, origin, "print-key")
    program.write_text(f"#!/bin/sh\necho {NEXT}\n")
    program.chmod(0o755)
    eventually(lambda: attempt(session).status == 200, "the recovery")
    assert not failing(gateway) and sent(session, origin) == NEXT


def test_p7_a_token_does_not_outlast_its_client_secret(gateway, server, origin):  # noqa: F811
    source = gateway.write_secret(CLIENT_SECRET)
    session = gateway.start(oauth2(client_secret=source)).session()
    session.use()
    (gateway.home / "secret").unlink()
    reload_and_expect_only_api_to_fail(gateway, session, origin, "No such file")
    gateway.write_secret(CLIENT_SECRET)
    recovers_with_no_request(gateway)
    assert sent(session, origin) == server.issued[1]


def test_p7_rules_apply_while_a_private_key_is_unfit(gateway, github, origin):  # noqa: F811
    session = gateway.start().session()
    session.use()
    good = github.file.read_text()
    github.file.write_text(pem_of(ec.generate_private_key(ec.SECP256R1())))
    reload_and_expect_only_api_to_fail(gateway, session, origin, "not an RSA private key")
    github.file.write_text(good)
    eventually(lambda: attempt(session).status == 200, "the recovery")
    assert not failing(gateway)


def test_p7_half_of_an_aws_key_signs_nothing(gateway, session, origin):
    gateway.reload({
        "credentials": {"cloud": {"hosts": [OPEN], "aws": {
            "access_key_id": gateway.write_secret("AKIAMADEUP0000000001"),
            "secret_access_key": "env:NOT_SET"}}},
        "agents": {"coder": {"credentials": ["cloud"]}}})
    assert "NOT_SET" in failing(gateway)["cloud"]
    later = gateway.session()
    assert send(later, sign(later, "GET", "/")).status == 503
    assert not origin.requests


def test_p7_a_request_never_leaves_without_its_added_header(gateway, session, origin):
    gateway.reload(credential(source="file:/nonexistent/key", add="X-Key: {secret}"))
    refused(session.get(f"https://{API}/"), 503, "unavailable")
    assert not origin.requests


def test_of_several_sources_the_last_one_used_is_awaited(gateway, origin):
    sources = [f"file:{gateway.home}/never", gateway.write_secret(VALUE)]
    session = gateway.start(credential(source=sources)).session()
    (gateway.home / "secret").unlink()
    reload_and_expect_only_api_to_fail(gateway, session, origin, "/secret: No such file")
    gateway.write_secret(NEXT)
    recovers_with_no_request(gateway)
    assert sent(session, origin) == NEXT


def test_the_api_and_sighup_say_which_credential_fails(gateway, session):
    gateway.configure(DENY, credential(source="env:NOT_SET"))
    gateway.process.send_signal(signal.SIGHUP)
    record = gateway.wait_for_record("reload")
    assert record["ok"] and record["failing_credentials"] == ["api"]
    gateway.wait_for_log("credential api get 503 .*NOT_SET")
    answer = gateway.admin("POST", "/v1/reload")
    assert answer.status == 200
    assert [each["name"] for each in answer.json()["failing_credentials"]] == ["api"]

    gateway.configure({"credentials": {"api": None}, "agents": {"coder": {"credentials": []}}})
    assert gateway.admin("POST", "/v1/reload").status == 204
    assert gateway.admin("GET", "/healthz").json() == {"status": "ok"}


def test_the_instance_stays_ready(gateway):
    probes = Probes(gateway)
    gateway.reload(credential(source="file:/nonexistent/key"))
    eventually(lambda: b"postern_credentials_failing 1\n" in probes.ask("/metrics").body, "a count")
    for path in ("/healthz", "/readyz"):
        assert probes.ask(path).status == gateway.admin("GET", path).status == 200
        # With no cause, since agents can reach this port.
        assert probes.ask(path).body == b"ok\nfailing credentials (the log says why): api\n"


def sidecar(gateway):
    return ["--session", "coder", "--session-dir", str(gateway.home / "session")]


@pytest.mark.parametrize("theirs", [
    credential("other", source="file:/nonexistent/key"),
    credential("other", source="command:/nonexistent/program"),
    {**credential("other", source="store:other"), "store": {"passphrase": "env:NOT_SET"}},
], ids=["a file", "a command", "the store"])
def test_a_declared_session_needs_no_other_agents_secret(gateway, theirs):
    gateway.start(theirs, {"agents": {"coder": {"credentials": ["api"]},
                                      "tester": {"credentials": ["other"], "allow": [OTHER]}}},
                  flags=sidecar(gateway))
    gateway.session().use()
    assert "credential other" not in gateway.run("reload").stderr + gateway.stderr
    assert not failing(gateway)

    if "store" not in theirs:
        tester = gateway.session(agent="tester")
        refused(tester.get(f"https://{OTHER}/", bearer(tester.env["OTHER_KEY"])), 503,
                "unavailable")
        assert list(failing(gateway)) == ["other"]


def test_a_sidecar_needs_its_secrets_to_start_but_not_to_start_again(gateway):
    gateway.configure(credential(source=f"file:{gateway.home}/secret"))
    said = gateway.run("serve", "--listen=127.0.0.1:0", *sidecar(gateway), status=2).stderr
    assert "credential api" in said

    gateway.write_secret(VALUE)
    gateway.start(flags=sidecar(gateway))
    note = gateway.home / "session" / "postern-session.json"
    session = json.loads(note.read_text())["id"]
    gateway.crash()
    (gateway.home / "secret").unlink()
    Probes(gateway, *sidecar(gateway))
    assert json.loads(note.read_text())["id"] == session and list(failing(gateway)) == ["api"]
