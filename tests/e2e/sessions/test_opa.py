"""What Postern asks of OPA, and how it takes each answer. tests/interop has a real server."""

import contextlib
import json

import pytest

from harness import API, HTTP2, OPEN, UNLISTED, Origin, allow, bearer, eventually, refused, reply
from harness.approvals import wait_for

YES = reply('{"result": true}')


@pytest.fixture
def opa(gateway, authority):
    with contextlib.closing(Origin(authority)) as server:
        gateway.configure({"opa": {"url": f"http://{server.address}"}})
        server.answer(YES)
        yield server


def test_the_input_has_the_request_and_no_token(gateway, opa):
    session = gateway.start({"roles": {"dev": {}}}).session("--role=dev", "--principal=al")
    key = session.env["API_KEY"]
    response = session.request("POST", f"https://{API}/%76%31//A%2Fb;x/%2561/{key}?q=1",
                               bearer(key), "body")
    assert response.status == 200
    masked = "pst_" + "*" * 32
    assert (opa.only().method, opa.only().target) == ("POST", "/v1/data/postern/decision")
    assert opa.only().json() == {"input": {
        "agent": "coder", "role": "dev", "principal": "al", "session": session.id,
        "method": "POST", "scheme": "https", "host": API, "port": 443,
        "path": f"/v1//A%2Fb;x/%2561/{masked}", "segments": ["v1", "a", "b", "a", masked],
        "credentials": ["api"]}}
    refused(session.get(f"https://{UNLISTED}/"), 403, "not_allowed")
    assert len(opa.requests) == 1


def test_only_a_plain_yes_allows(gateway, opa, origin):
    session = gateway.start().session()
    for answer, status, code in [
        *((reply(json.dumps({"result": result})), 403, "denied")
          for result in (False, {"allow": False}, {"allow": False, "reason": 7})),
        *((reply(json.dumps({"result": result})), 503, "unavailable")
          for result in (None, 1, "true", [True], {}, {"allow": "true"})),
        *((reply(body), 503, "unavailable")
          for body in ("{}", "", "true", "[]", '{"result": false, "result": true}',
                       '{"result": true}' + " " * (1 << 19))),
        (reply('{"result": true}', status="500 Oops"), 503, "unavailable"),
    ]:
        opa.answer(answer)
        refused(session.get(f"https://{OPEN}/"), status, code)
    opa.answer(reply('{"result": {"allow": false, "reason": "not on Fridays"}}'))
    body = refused(session.get(f"https://{OPEN}/"), 403, "denied")
    assert "not on Fridays" in body["message"] and not origin.connections
    assert gateway.records("request", id=body["request_id"], by="opa")
    gateway.wait_for_log("OPA gives no decision")

    opa.answer(reply('{"result": {"allow": true}}'))
    assert session.get(f"https://{OPEN}/").status == 200
    opa.close()
    assert opa.address not in str(refused(session.get(f"https://{OPEN}/"), 503, "unavailable"))


def test_an_override_is_asked_about_too(gateway, opa):
    opa.answer(lambda request, to: to.send(
        reply(json.dumps({"result": request.json()["input"]["method"] != "DELETE"}))))
    session = gateway.start().session()
    assert session.request("POST", f"https://{OPEN}/?_method=put").status == 200
    refused(session.request("POST", f"https://{OPEN}/?_method=delete"), 403, "denied")


def test_a_slow_server_means_no(gateway, opa):
    opa.hold()
    session = gateway.start({"opa": {"timeout": "50ms"}}).session()
    refused(session.get(f"https://{OPEN}/"), 503, "unavailable")
    gateway.wait_for_log("opa.timeout")


def test_calls_are_bounded_and_sessions_take_turns(gateway, opa):
    opa.hold()
    busy, quiet = gateway.start({"opa": {"timeout": "1m"}}).session(), gateway.session()
    client = busy.connect(OPEN, HTTP2)
    for _ in range(100):
        client.ask()
    opa.wait(32)
    quiet.connect(OPEN).ask("GET", "/")
    eventually(lambda: b"requests_open 101" in gateway.admin("GET", "/metrics").body, "the rest")
    assert len(opa.requests) == 32

    for request in opa.requests[:2]:
        request.stream.send(reply('{"result": false}', {"Connection": "close"}))
    opa.wait(34)
    assert quiet.id in [request.json()["input"]["session"] for request in opa.requests[32:]]


def test_the_operator_is_asked_only_after_a_yes(gateway, opa):
    session = gateway.start(allow(ask=[API])).session()
    opa.answer(reply('{"result": false}'))
    refused(session.get(f"https://{API}/"), 403, "denied")
    assert not gateway.records("approval")
    opa.answer(YES)
    session.connect(API).ask("GET", "/")
    wait_for(gateway)


def test_explain_names_it_and_does_not_call(gateway, opa):
    said = json.loads(gateway.run("explain", "--json", "coder", "GET", OPEN).stdout)
    assert opa.address in said["opa"] and not opa.connections
    assert "opa" not in gateway.run("explain", "coder", "GET", UNLISTED, status=1).stdout


@pytest.mark.parametrize("settings, words", [
    ({}, "url"),
    ({"url": "opa.test:8181"}, "http"),
    ({"url": "http://opa.test", "timeout": "2m"}, "out of range"),
])
def test_bad_settings_do_not_load(gateway, settings, words):
    gateway.configure({"opa": settings})
    assert words in gateway.run("check", status=2).stderr


def test_a_path_with_two_lists_of_segments_is_refused(gateway, opa):
    session = gateway.start().session()
    for path in ("/;a%2Fb/admin", "/v1;a%5cb/admin", "/%3Ba%2fb/admin"):
        refused(session.get(f"https://{OPEN}{path}"), 400, "bad_request")
    assert not opa.requests
    assert session.get(f"https://{OPEN}/a;b/c%2Fd").status == 200
