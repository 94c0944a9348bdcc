"""What an agent may ask of Postern itself, and what it may not."""

import pytest

from harness import API, OPEN, PLAIN, bearer, chunk, refused
from harness.client import PLAIN_IN_CONNECT
from harness.websocket import UPGRADE

API_HOST = "postern.internal"
ENDPOINTS = {
    "socket": lambda session: session.dial("socket"),
    "by-name": lambda session: session.connect(API_HOST, PLAIN),
    "by-name-in-connect": lambda session: session.connect(API_HOST, PLAIN_IN_CONNECT),
}


@pytest.fixture(params=ENDPOINTS)
def call(request, session):
    return lambda *arguments: ENDPOINTS[request.param](session).call(*arguments)


def test_an_agent_reads_its_session_and_mints_and_revokes(session, call, resolver):
    described = call("GET", "/v1/session")
    assert described.json()["agent"] == "coder" and described.json()["expires_at"]
    assert all(word.encode() in described.body for word in ('"api"', API, OPEN))
    assert b"API_SECRET" not in described.body

    minted = call("POST", "/v1/tokens", {"credential": "api"}).json()
    assert session.get(f"https://{API}/", bearer(minted["token"])).status == 200
    assert call("DELETE", f"/v1/tokens/{minted['id']}").status == 204
    refused(session.get(f"https://{API}/", bearer(minted["token"])), 403, "token_invalid")
    assert not resolver.queries


def test_an_agent_narrows_its_session_for_good(session, call):
    assert call("POST", "/v1/session/narrow", {"scope": [OPEN]}).status == 204
    assert session.get(f"https://{OPEN}/").status == 200
    assert call("POST", "/v1/session/narrow", {"scope": [OPEN, API]}).status == 204
    refused(session.get(f"https://{API}/"), 403, "not_allowed")
    assert call("POST", "/v1/session/narrow", {"scope": []}).status == 204
    refused(session.get(f"https://{OPEN}/"), 403, "not_allowed")


def test_an_agent_cannot_reach_the_admin_api(gateway, session, call):
    own = f"/v1/sessions/{session.id}"
    for request in [("GET", "/v1/sessions"), ("POST", "/v1/sessions", {"agent": "coder"}),
                    ("GET", own), ("DELETE", own), ("POST", f"{own}/renew", {"ttl": 99999}),
                    ("POST", "/v1/reload"), ("GET", "/v1/instance"), ("GET", "/metrics"),
                    ("GET", "/v1/session/../sessions"), ("GET", "/v1/%73essions")]:
        assert call(*request).status in (400, 403, 404), request
    assert [listed["id"] for listed in gateway.admin("GET", "/v1/sessions").json()] == [session.id]


def test_the_api_needs_a_session(gateway, session):
    response = gateway.dial().get(f"http://{API_HOST}/v1/session", {"Host": API_HOST})
    refused(response, 407, "session_required")
    assert gateway.dial().get("/v1/session").status in (400, 407)


def test_calls_share_a_connection_and_may_be_chunked(session):
    client = session.dial("socket")
    assert client.get("/v1/session").status == 200
    client.ask("POST", "/v1/tokens", {"Transfer-Encoding": "chunked"})
    client.send(chunk('{"credential"') + chunk(': "api"}') + chunk())
    assert client.response().status == 201


def test_a_call_that_asks_for_an_upgrade_is_answered_plainly(session):
    client = session.dial("socket")
    assert client.get("/v1/session", UPGRADE).status == 200
    assert client.get("/v1/session").status == 200


def test_a_huge_call_is_too_large(session):
    client = session.dial("socket")
    refused(client.request("POST", "/v1/tokens", body=" " * 300_000), 413, "too_large")
