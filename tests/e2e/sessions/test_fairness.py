"""What one session, or a caller with none, cannot do to the others."""

import resource

import pytest

from harness import OPEN, allow, refused
from harness.client import PLAIN
from harness.wait import eventually


def narrow(session, rules):
    return session.call("POST", "/v1/session/narrow", {"scope": rules}).status


def test_scopes_are_bounded_in_bytes_and_the_session_can_still_be_read(session):
    statuses = [narrow(session, [f"{OPEN}/{step}/{i}/{'a' * 4000}" for i in range(8)])
                for step in range(32)]
    assert statuses[0] == 204 and statuses[-1] == 409
    assert session.call("GET", "/v1/session").status == 200


def test_an_answer_too_large_for_the_channel_is_refused_and_the_proxy_lives(gateway):
    rules = [f"{OPEN}/{i}/{'a' * 4000}" for i in range(600)]
    session = gateway.start(allow(OPEN, *rules)).session()
    refused(session.call("GET", "/v1/session"), 503, "unavailable")
    assert session.get(f"https://{OPEN}/").status == 200


def test_rules_that_are_slow_together_fail_closed(gateway, session):
    path = "/" + "a" * 8000
    slow = [f"{OPEN}/a*{'a' * 20}b{i}*a" for i in range(255)]
    assert narrow(session, slow + [f"{OPEN}/a*"]) == 204
    refused(session.get(f"https://{OPEN}{path}"), 403, "not_allowed")
    assert session.get(f"https://{OPEN}/abc").status == 200
    assert gateway.session().get(f"https://{OPEN}{path}").status == 200


@pytest.mark.nightly
def test_a_burst_larger_than_the_channel_holds_is_served(gateway):
    session = gateway.start({"limits": {"rate": 10000000}}).session()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    clients = [session.dial("socket") for _ in range(1100)]
    body = b"{" + b" " * (256 * 1024 - 2) + b"}"
    for client in clients:
        client.send(client.format("GET", "/v1/session", None, body)[:-1])
    for client in clients:
        client.send(b"}")
    assert {client.response().status for client in clients} == {200}


def test_closing_the_network_again_costs_nothing(gateway, session):
    assert [narrow(session, rules) for rules in ([], [], [OPEN])] == [204] * 3
    assert len(gateway.records("session_narrow")) == 1
    refused(session.get(f"https://{OPEN}/"), 403, "not_allowed")


def test_callers_with_no_session_cannot_fill_the_disk(gateway):
    client = gateway.start().dial()
    client.prefix, client.default_headers["Host"] = f"http://{OPEN}", OPEN
    for _ in range(400):
        refused(client.get("/" + "x" * 8000), 407, "session_required")
    recorded = gateway.records("request")
    assert 100 <= len(recorded) < 200 and all(len(record["path"]) <= 256 for record in recorded)
    eventually(lambda: sum(record["refused"] for record in gateway.records("strangers"))
               == 400 - len(recorded), "a count of the rest")


def test_nobody_can_fill_the_shared_port(gateway):
    gateway.start({"limits": {"connections": 8}})
    noisy, quiet = gateway.session(), gateway.session()
    kept = quiet.connect(OPEN, PLAIN)
    assert kept.get("/").status == 200
    for _ in range(20):
        assert noisy.connect(OPEN, PLAIN).get("/").status == 200
    silent = [gateway.dial() for _ in range(20)]
    assert quiet.get(f"https://{OPEN}/").status == 200
    assert kept.get("/").status == 200 and silent[0].read_to_end() == b""
    refused(noisy.dial().tunnel(f"{OPEN}:443"), 429, "rate_limited")
