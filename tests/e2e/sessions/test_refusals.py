"""A refusal says what was refused, why, and which rule would allow it."""

import pytest

from harness import API, OPEN, UNLISTED, allow, bearer, refused


def test_a_refusal_names_its_record(gateway, session, key):
    response = session.get(f"https://{UNLISTED}/a/{key}?private=1")
    body = refused(response, 403, "not_allowed")
    assert body.keys() >= {"error", "message", "hint", "request_id"}
    assert response.header("Content-Type").startswith("application/json")
    assert response.header("Proxy-Status").startswith("postern;")
    [record] = gateway.records("request", id=body["request_id"])
    assert (record["session"], record["agent"], record["host"]) == (session.id, "coder", UNLISTED)
    assert record["path"].startswith("/a/") and "private" not in repr(record)


@pytest.mark.parametrize("method, url", [
    ("GET", f"https://{UNLISTED}/"),
    ("POST", f"https://{UNLISTED}/v1/things?page=2"),
    ("DELETE", f"http://{UNLISTED}/a/b/"),
    ("GET", f"http://{UNLISTED}:8080/a"),
    ("GET", f"https://{UNLISTED}/@scope%2fname"),
    ("PROPFIND", f"https://{UNLISTED}/a%20b/%7Ec;v=1"),
    ("GET", f"https://{UNLISTED}/a*b/**/c"),
])
def test_the_hint_is_a_rule_that_allows_the_request_and_not_all(gateway, session, method, url):
    hint = refused(session.request(method, url), 403, "not_allowed")["hint"]
    gateway.reload(allow(hint))
    assert session.request(method, url).status == 200
    refused(session.request("PUT", url), 403, "not_allowed")


def test_the_hint_of_a_refused_connect_opens_the_port(gateway, session):
    hint = refused(session.dial().tunnel(f"{UNLISTED}:8443"), 403, "not_allowed")["hint"]
    gateway.reload(allow(hint))
    assert session.get(f"https://{UNLISTED}:8443/").status == 200


def test_a_denial_records_the_deciding_rule(gateway):
    session = gateway.start(allow(API, deny=[f"{API}/admin/**"])).session()
    body = refused(session.get(f"https://{API}/admin/x"), 403, "denied")
    [record] = gateway.records("request", id=body["request_id"])
    assert record["verdict"] == "deny" and f"{API}/admin/**" in record["rule"]


def test_a_deny_rule_covers_every_scheme_and_port(gateway):
    session = gateway.start(allow(f"http://{API}", f"{API}:8443", deny=[API])).session()
    refused(session.get(f"http://{API}/"), 403, "denied")
    response = session.dial().tunnel(f"{API}:8443")
    if response.status == 200:
        response = session.get(f"https://{API}:8443/")
    refused(response, 403, "denied")


def test_what_the_agent_sent_stays_text_in_a_refusal(session):
    response = session.get(f'https://{UNLISTED}/"%0d%0aX-Evil:1/\xff<script>')
    assert response.json()["error"] == response.error and response.header("X-Evil") is None


def test_a_connection_outlives_a_refusal(session):
    client = session.connect(API)
    refused(client.get("/", bearer("theirs")), 403, "foreign_credential")
    assert client.get().status == 200


def test_trace_is_refused_even_as_an_override(session, origin):
    for method, headers in [("TRACE", {}), ("trace", {}), ("POST", {"X-HTTP-Method": "TRACE"})]:
        response = session.request(method, f"https://{OPEN}/", headers)
        assert response.status in (400, 403) and response.error
    assert not origin.connections
