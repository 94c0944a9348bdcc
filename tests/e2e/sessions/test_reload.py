"""A reload while tunnels are open."""

import contextlib
import signal

import pytest

from harness import (API, OPEN, Cut, Origin, allow, bearer, chunk, chunked, credential, refused,
                     reply, stars)


def test_the_next_request_on_an_open_tunnel_obeys_the_new_rules(gateway, session):
    client = session.connect(API)
    assert client.get().status == 200
    gateway.reload(allow(f"{API}/new"))
    assert client.get("/new").status == 200
    refused(client.get(), 403, "not_allowed")


def test_reload_says_what_takes_a_restart(gateway, session):
    gateway.configure(allow(OPEN), {"listen": {"console": "127.0.0.1:0"}})
    assert "listen.console has changed, which takes a restart" in gateway.run("reload").stderr
    refused(session.get(f"https://{API}/"), 403, "not_allowed")
    gateway.configure({"listen": None})
    assert "restart" not in gateway.run("reload").stderr


def test_sighup_reloads(gateway, session):
    gateway.configure(allow(OPEN))
    gateway.process.send_signal(signal.SIGHUP)
    gateway.wait_for_record("reload")
    refused(session.get(f"https://{API}/"), 403, "not_allowed")


@pytest.mark.parametrize("by", ["command", "signal"])
def test_a_bad_file_changes_nothing_and_is_reported(gateway, session, key, by):
    client = session.connect(API)
    gateway.configure(allow(OPEN, alow=[OPEN]))
    if by == "command":
        assert "alow" in gateway.run("reload", status=2).stderr
    else:
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log(r"postern\.yaml:\d+:\d+: .*alow")
    assert client.get("/", bearer(key)).status == 200


def test_a_reload_aborts_the_streams_that_it_forbids_and_no_others(gateway, session, origin):
    origin.answer(chunked())
    clients = [session.connect(host) for host in (API, OPEN)]
    responses = []
    for client in clients:
        client.ask("GET", "/")
        responses.append(client.response_head())
    gateway.reload(allow(OPEN))
    with pytest.raises(Cut):
        clients[0].read_body(responses[0])
    origin.last.stream.send(chunk("whole") + chunk())
    assert clients[1].read_body(responses[1]).body == b"whole"


@pytest.mark.parametrize("change", [
    {"agents": {"coder": {"credentials": ["other"]}}},
    credential(hosts=[f"{API}/elsewhere"]),
    {"agents": {"coder": None, "another": {"allow": [API]}}},
], ids=["grant", "hosts", "agent"])
def test_p4_tokens_lose_what_the_new_policy_takes_away(gateway, session, key, origin, change):
    minted = session.mint()["token"]
    gateway.reload(change)
    for token in (key, minted):
        response = session.dial().get(f"http://{API}/", {**bearer(token), "Host": API})
        assert response.status in (403, 407)
    assert not origin.connections


def test_a_placeholder_follows_a_rotation_and_both_values_are_scrubbed(gateway, origin):
    old, new = "canary-old-7Hs2", "canary-new-Kp93x"
    session = gateway.start(credential(source=gateway.write_secret(old))).session()
    session.use()
    gateway.write_secret(new)
    gateway.reload()
    origin.answer(reply(f"{old} {new}"))
    assert session.use().body == stars(old) + b" " + stars(new)
    assert origin.last.header("Authorization") == f"Bearer {new}"


def test_a_new_pin_and_new_trust_govern_pooled_connections(gateway, session, key, authority):
    session.use()
    with contextlib.closing(Origin(authority)) as moved:
        gateway.reload({"network": {"pin": {API: moved.address}}})
        session.use()
        assert moved.requests
        gateway.reload({"network": {"trust": None}})
        refused(session.get(f"https://{API}/", bearer(key)), 502, "upstream_tls")
