"""Upgrades to protocols other than WebSocket, which Postern could not inspect."""

import pytest

from harness import OPEN, both_schemes, refused
from harness.websocket import UPGRADE, switch


def upgrade(protocols):
    return {"Connection": "keep-alive, Upgrade", "Upgrade": protocols}


@both_schemes
def test_p7_an_upgrade_that_cannot_be_inspected_is_refused_with_its_cause(gateway, session, origin,
                                                                          way):
    for method, protocols, body, named in [
        ("POST", "SPDY/3.1", None, "SPDY/3.1"),  # kubectl exec
        ("POST", "tcp", "{}", "tcp"),  # docker attach
        ("GET", "h2c, DERP", None, "DERP"),
        ("POST", "websocket, SPDY/3.1", None, "SPDY/3.1"),  # only a GET opens a WebSocket
    ]:
        response = session.connect(OPEN, way).request(method, "/", upgrade(protocols), body)
        said = refused(response, 400, "bad_request")
        assert f"cannot upgrade the connection to {named}:" in said["message"]
        assert f"tcp://{OPEN}:" in said["hint"]
        assert gateway.records("request", id=said["request_id"], error="bad_request")
    assert not origin.connections


@pytest.mark.parametrize("headers", [
    {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"},
    upgrade("TLS/1.2"), upgrade("TLS/1.2, TLS/1.3, HTTP/1.1"), {"Upgrade": "SPDY/3.1"},
], ids=["h2c", "tls", "a-list", "not-named-in-connection"])
def test_an_upgrade_that_is_only_offered_is_declined(session, origin, headers):
    client = session.connect(OPEN)
    assert [client.get("/", headers).body, client.request("POST", "/", headers, "x").body] == [
        b"ok", b"ok"]
    assert b"upgrade" not in origin.received.lower() and b"HTTP2" not in origin.received


def test_curl_offers_h2c_and_is_served(session):
    done = session.run("curl", "-qsSfv", "--http2", "--proxytunnel", f"http://{OPEN}/")
    assert "Upgrade: h2c" in done.stderr and done.stdout == "ok"


def test_websocket_is_chosen_from_a_list(session, origin):
    origin.answer(switch())
    headers = {**UPGRADE, "Upgrade": "SPDY/3.1, WebSocket"}
    assert session.connect(OPEN).get("/", headers).status == 101
    assert origin.only().header("Upgrade") == "websocket"


def test_a_call_to_the_api_ignores_any_upgrade(session):
    assert session.get("http://postern.internal/v1/session", upgrade("SPDY/3.1")).status == 200
