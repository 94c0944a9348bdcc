"""A session's life: how it is known, what bounds it, and what survives a restart."""

import os
import time
from datetime import datetime
from pathlib import Path

import pytest

from harness import (API, OPEN, OTHER, TIMEOUT, PLAIN, SECRET, Cut, basic, bearer, chunked,
                     eventually, refused, reply, stars)
from harness.namespace import enter_own_network

OWN_PORT = ["--listen", "127.0.0.1:0"]
ROLES = {"roles": {"reader": {"allow": ["GET *.example.test"]}, "careful": {"deny": [OPEN]}}}


def described(gateway, session):
    return gateway.admin("GET", f"/v1/sessions/{session.id}").json()


def seconds_left(gateway, session):
    end = datetime.fromisoformat(described(gateway, session)["expires_at"])
    return end.timestamp() - time.time()


def probe(session, **options):
    return session.dial(**options).tunnel(f"{OPEN}:443")


def test_the_environment_serves_common_clients(session):
    env = session.env
    assert env["POSTERN_SOCKET"] == session.socket and env["HTTPS_PROXY"].startswith("http://")
    assert {env[name] for name in ("https_proxy", "HTTP_PROXY", "http_proxy")} == {
        env["HTTPS_PROXY"]}
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"):
        assert "BEGIN CERTIFICATE" in Path(env[name]).read_text()


def test_the_shared_port_needs_the_password_of_a_session(gateway, session, key, origin):
    user, password = session.proxy.username, session.proxy.password
    for login in [None, basic(user, password[:-1]), basic(user, ""), basic(user, key),
                  basic(user, session.id), "Basic !", "Bearer x"]:
        headers = {"Proxy-Authorization": login} if login else {}
        for method, target, host in [("CONNECT", f"{OPEN}:443", f"{OPEN}:443"),
                                     ("GET", f"http://{OPEN}/", OPEN)]:
            response = gateway.dial().request(method, target, {**headers, "Host": host})
            refused(response, 407, "session_required")
            assert response.header("Proxy-Authenticate").startswith("Basic")
    assert not origin.connections


def test_each_plain_request_on_the_shared_port_shows_its_own_password(session):
    client = session.connect(OPEN, PLAIN)
    assert client.get().status == 200
    del client.default_headers["Proxy-Authorization"]
    refused(client.get(), 407, "session_required")


def test_p4_a_socket_is_its_session_whatever_password_comes(gateway, session, key):
    client = gateway.session().dial("socket")
    headers = {**session.dial().default_headers, **bearer(key), "Host": API}
    assert client.get(f"http://{API}/", headers).error in ("token_invalid", "session_required")


def test_scope_narrows_and_never_widens(gateway):
    session = gateway.start().session("--scope", f"GET {API}", "--scope", "*.example.test/x")
    session.use()
    assert session.get(f"https://{OPEN}/x").status == 200
    refused(session.request("POST", f"https://{API}/"), 403, "not_allowed")
    refused(session.get("https://more.example.test/x"), 403, "not_allowed")


def test_a_role_narrows_and_one_without_allow_only_denies(gateway):
    gateway.start(ROLES)
    reader, careful = (gateway.session("--role", role) for role in ("reader", "careful"))
    assert reader.get(f"https://{OPEN}/").status == 200
    refused(reader.request("POST", f"https://{OPEN}/"), 403, "not_allowed")
    assert careful.request("POST", f"https://{API}/").status == 200
    refused(careful.get(f"https://{OPEN}/"), 403, "denied")


def test_the_principal_is_listed_and_recorded(gateway):
    session = gateway.start().session("--principal", 'build "42"')
    assert described(gateway, session)["principal"] == 'build "42"'
    assert gateway.records(session=session.id, principal='build "42"')


def test_dir_holds_the_socket_and_the_bundle_and_mount_at_renames_them(gateway):
    directory = gateway.start().home / "mounted"
    inside = gateway.session("--dir", directory, "--mount-at", "/run/postern").env
    for name in ("POSTERN_SOCKET", "SSL_CERT_FILE"):
        assert os.path.dirname(inside[name]) == "/run/postern"
        assert (directory / os.path.basename(inside[name])).exists()

    session = gateway.session("--dir", "relative")
    assert Path(session.socket).parent == gateway.home / "relative"
    assert session.call("GET", "/v1/session").status == 200


def test_an_own_port_needs_no_password_and_closes_with_its_session(gateway):
    session = gateway.start().session(*OWN_PORT)
    assert session.proxy.password is None and session.proxy.port != gateway.port
    session.use()
    gateway.run("session", "end", session.id)

    def closed():
        try:
            session.dial().close()
        except ConnectionError:
            return True

    eventually(closed, "the port to close")


def test_a_peer_that_is_not_on_loopback_must_be_within_from(gateway, request, tmp_path):
    if not enter_own_network(request, tmp_path):
        return
    gateway.start(listen="192.0.2.1:0")
    session = gateway.session("--from", "192.0.2.16/28")
    assert probe(session, source="192.0.2.17").status == 200
    assert probe(session, source="127.0.0.1").status == 200
    refused(probe(session, source="192.0.2.33"), 407, "session_required")
    refused(probe(gateway.session(), source="192.0.2.17"), 407, "session_required")

    own = gateway.session("--from", "192.0.2.16/28", "--listen", "192.0.2.1:0")
    assert probe(own, source="192.0.2.17").status == 200
    refused(probe(own, source="192.0.2.33"), 407, "session_required")


def test_p4_a_session_expires_unless_it_is_renewed(gateway):
    renewed = gateway.start().session("--ttl", "3s")
    gateway.run("session", "renew", renewed.id, "--ttl", "1h")
    assert 3500 < seconds_left(gateway, renewed) <= 3601
    brief = gateway.session("--ttl", "3s")
    tunnel = brief.connect(API)

    assert tunnel.read_to_end() == b""
    refused(probe(brief), 407, "session_required")
    gateway.run("session", "renew", brief.id, status=1)
    renewed.use()


@pytest.mark.parametrize("command", [["end"], ["narrow", "--scope", OPEN]], ids=["end", "narrow"])
def test_p4_ending_or_narrowing_aborts_an_open_stream(gateway, session, key, origin, command):
    bystander = gateway.session().connect(API)
    origin.answer(chunked())
    client = session.connect(API)
    client.ask("GET", "/", bearer(key))
    response = client.response_head()
    gateway.run("session", command[0], session.id, *command[1:])
    with pytest.raises(Cut):
        client.read_body(response)
    assert origin.only().stream.ended.wait(TIMEOUT)
    gateway.wait_for_record("response", id=gateway.records("request")[0]["id"])
    origin.answer(reply("ok"))
    assert bystander.get().status == 200


def test_p4_an_ended_session_leaves_nothing(gateway, session):
    idle = session.connect(API)
    gateway.run("session", "end", session.id)
    assert idle.read_to_end() == b""
    refused(probe(session), 407, "session_required")
    assert not os.path.exists(session.socket)
    assert gateway.admin("GET", "/v1/sessions").json() == []


@pytest.mark.parametrize("stop", ["stop", "crash"])
def test_a_restart_keeps_sessions_and_placeholders_but_not_minted_tokens(gateway, origin, stop):
    gateway.start(ROLES)
    session = gateway.session("--scope", API, "--scope", OPEN, "--role", "reader")
    own, ended = gateway.session(*OWN_PORT), gateway.session()
    assert session.call("POST", "/v1/session/narrow", {"scope": [API, OTHER]}).status == 204
    gateway.run("session", "end", ended.id)
    minted, before = session.mint(), described(gateway, session)
    bundle = Path(session.env["SSL_CERT_FILE"]).read_text()
    session.use()

    getattr(gateway, stop)()
    gateway.start(listen=f"{gateway.host}:{gateway.port}")

    origin.answer(reply(SECRET))
    assert session.get(f"https://{API}/stored").body == stars(SECRET)
    session.use()
    own.use()
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"
    assert session.call("GET", "/v1/session").status == 200
    assert described(gateway, session)["expires_at"] == before["expires_at"]
    assert Path(session.env["SSL_CERT_FILE"]).read_text() == bundle
    for method, host in [("GET", OPEN), ("GET", OTHER), ("POST", API)]:
        refused(session.request(method, f"https://{host}/"), 403, "not_allowed")
    refused(session.get(f"https://{API}/", bearer(minted["token"])), 403, "token_invalid")
    refused(probe(ended), 407, "session_required")
