"""P4: a token is useless outside its session, scope, lifetime and number of uses."""

import re
import time
from datetime import datetime

import pytest

from harness import (API, OPEN, SECRET, Cut, allow, bearer, chunk, chunked, credential, eventually,
                     refused, reply)

URL = f"https://{API}"


def seconds_left(minted):
    return datetime.fromisoformat(minted["expires_at"]).timestamp() - time.time()


def test_a_minted_token_stands_for_the_secret_for_a_minute(gateway, session, origin):
    minted = session.mint()
    assert {"id", "token", "expires_at", "scope", "uses"} <= minted.keys()
    assert re.fullmatch("pst_[A-Za-z0-9]{27,}", minted["token"])
    assert 30 < seconds_left(minted) <= 61
    assert session.get(URL, bearer(minted["token"])).status == 200
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert gateway.records("request")[-1]["token_id"] == minted["id"]


def test_a_mints_record_says_what_its_answer_does(gateway, session):
    rules = [f"GET {API}/v1/**", f"{API}/v2", rf"{API}/a\$(b)"]
    for terms in ({}, {"scope": []}, {"scope": rules, "uses": 3}):
        minted = session.mint(**terms)
        (record,) = gateway.records("mint", token_id=minted["id"])
        assert record["expires_at"] == minted["expires_at"]
        for key in ("scope", "uses"):
            assert record[key] == minted[key] == terms.get(key)


def test_a_credential_with_no_env_is_had_only_by_minting(gateway):
    session = gateway.start(credential(env=None)).session()
    assert "API_KEY" not in session.env
    assert session.get(URL, bearer(session.mint()["token"])).status == 200


def test_p4_a_token_keeps_to_its_scope_and_a_refusal_spends_no_use(session, origin):
    token = bearer(session.mint(scope=[f"GET {API}/v1/**"], uses=1)["token"])
    refused(session.request("POST", f"{URL}/v1/x", token), 403, "token_scope")
    refused(session.get(f"{URL}/v2", token), 403, "token_scope")
    assert session.get(f"{URL}/v1/x", token).status == 200
    assert origin.targets == ["/v1/x"]


def test_p4_an_empty_scope_allows_nothing(session):
    refused(session.get(URL, bearer(session.mint(scope=[])["token"])), 403, "token_scope")


def test_p4_a_scope_cannot_widen_the_rules(gateway):
    session = gateway.start(allow(f"GET {API}", deny=[f"{API}/admin"])).session()
    token = bearer(session.mint(scope=[API])["token"])
    refused(session.request("POST", URL, token), 403, "not_allowed")
    refused(session.get(f"{URL}/admin", token), 403, "denied")


def test_p4_expiry_is_judged_at_the_head_of_a_request(session, origin):
    minted = session.mint(ttl=2)
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/", bearer(minted["token"]))
    upstream = origin.wait().stream

    origin.answer(reply("ok"))
    late = session.connect(API)
    eventually(lambda: late.get("/", bearer(minted["token"])).error == "token_invalid", "expiry")
    assert seconds_left(minted) < 1
    upstream.send(reply("still served"))
    assert client.response().body == b"still served"


@pytest.mark.parametrize("uses", [1, 5])
def test_p4_racing_requests_get_no_more_than_the_uses(session, origin, uses):
    token = bearer(session.mint(uses=uses)["token"])
    clients = [session.connect(API) for _ in range(30)]
    for client in clients:
        client.ask("GET", "/", token)
    errors = [client.response().error for client in clients]
    assert (errors.count(None), errors.count("token_invalid")) == (uses, len(clients) - uses)
    assert len(origin.requests) == uses


def test_p4_a_use_is_not_refunded(session, origin):
    token = bearer(session.mint(uses=1)["token"])
    origin.answer("nonsense\r\n\r\n")
    refused(session.get(URL, token), 502, "upstream_failed")
    refused(session.get(URL, token), 403, "token_invalid")


@pytest.mark.parametrize("by", ["agent", "operator"])
@pytest.mark.parametrize("terms", [{}, {"uses": 1}], ids=["live", "spent"])
def test_p4_revoking_a_token_aborts_its_stream_and_no_other(gateway, session, key, origin, by,
                                                            terms):
    minted = session.mint(**terms)
    origin.hold()
    doomed, spared = session.connect(API), session.connect(API)
    for number, (client, token) in enumerate([(doomed, minted["token"]), (spared, key)], 1):
        client.ask("GET", "/", bearer(token))
        origin.wait(number).stream.send(chunked())
    head = doomed.response_head()

    call = session.call if by == "agent" else gateway.admin
    assert call("DELETE", f"/v1/tokens/{minted['id']}").status == 204
    with pytest.raises(Cut):
        doomed.read_body(head)
    assert origin.wait(1).stream.read_to_end() == b""
    refused(session.get(URL, bearer(minted["token"])), 403, "token_invalid")
    origin.wait(2).stream.send(chunk("whole") + chunk())
    assert spared.response().body == b"whole"


def test_p4_one_session_cannot_revoke_the_token_of_another(gateway, session):
    minted = session.mint()
    assert gateway.session().call("DELETE", f"/v1/tokens/{minted['id']}").status in (403, 404)
    assert session.get(URL, bearer(minted["token"])).status == 200


def test_minting_keeps_to_the_grant(gateway):
    changes = [credential(max_ttl="2m"), {"agents": {"coder": {"credentials": ["api"]}}}]
    session = gateway.start(*changes).session()
    for terms in [{"credential": "other"}, {"credential": "absent"}, {"ttl": 121},
                  {"scope": [OPEN]}, {"scope": [API, "*.example.test"]}, {"scope": ["*"]}]:
        response = session.call("POST", "/v1/tokens", {"credential": "api", **terms})
        assert response.status == 403 and response.json()["message"], terms
    assert seconds_left(session.mint(ttl=120)) > 90


def test_a_malformed_request_to_mint_gets_400(session):
    bodies = ["", "{", "[]", "{}", '{"credential": 1}', '{"credential": "api\\u0000x"}',
              '{"credential": "api", "credential": "other"}']
    bodies += ['{"credential": "api", %s}' % terms for terms in [
        '"ttl": 0', '"ttl": -1', '"ttl": "soon"', '"uses": 0', '"uses": -1', '"uses": 1.5',
        f'"scope": "{API}"', '"scope": [1]', '"scope": ["not a rule!"]', '"scopes": []']]
    for body in bodies:
        response = session.dial("socket").request("POST", "/v1/tokens", body=body)
        assert (response.status, response.json()["error"]) == (400, "bad_request"), body
