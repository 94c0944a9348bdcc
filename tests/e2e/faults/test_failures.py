"""P6 and P7: no request goes unrecorded, and whatever fails, fails closed and says why."""

import contextlib
import os
import resource
import select
import signal
import socket

import pytest

from harness import (API, OPEN, PLAIN, SECRET, Cut, bearer, both_schemes, chunked, eventually,
                     process, refused, reply, stars)


@both_schemes
def test_p6_the_record_is_in_the_log_when_the_request_arrives(gateway, session, key, origin, way):
    def say_whether_recorded(request, stream):
        stream.send(reply(str(len(gateway.records("request", path=request.target)))))

    origin.answer(say_whether_recorded)
    client = session.connect(API, way)
    assert {client.get(f"/{number}", bearer(key)).body for number in range(30)} == {b"1"}


def test_p6_a_log_that_cannot_be_written_stops_requests_until_it_can(gateway, session, key, origin):
    session.use()
    gateway.wait_for_record("response")
    sent = origin.received
    limit = resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, (1, limit[1]))

    for host, headers in [(API, bearer(key)), (OPEN, {})]:
        body = refused(session.get(f"https://{host}/", headers), 503, "unavailable")
        assert "audit" in body["message"]
    assert origin.received == sent and len(origin.connections) == 1
    assert gateway.admin("GET", "/healthz").status == 503
    gateway.wait_for_log("audit")

    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, limit)
    session.use()
    gateway.stop()
    gateway.run("audit", "verify")


def test_p5_p6_the_proxy_sends_nothing_without_the_broker(gateway, session, key, origin):
    client = session.connect(API)
    assert client.get("/", bearer(key)).status == 200
    os.kill(gateway.broker_pid, signal.SIGSTOP)
    try:
        eventually(lambda: process.status(gateway.broker_pid)["State"][0] == "T", "the stop")
        client.ask("GET", "/", bearer(key))
        assert select.select([client.socket], [], [], 0.3)[0] == []
        assert len(origin.requests) == 1
    finally:
        os.kill(gateway.broker_pid, signal.SIGCONT)
    assert client.response().status == 200


def test_p7_an_upstream_that_is_down_is_a_502_that_says_so(gateway):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        pin = {"network": {"pin": {API: "%s:%d" % closed.getsockname()}}}
        body = refused(gateway.start(pin).session().get(f"https://{API}/"), 502, "upstream_failed")
    assert API in body["message"] and "refused" in body["message"].lower()
    assert gateway.wait_for_record("response", id=body["request_id"])["status"] == 502


def test_p7_a_killed_proxy_comes_back_on_the_same_sockets(gateway, session, key, origin):
    own = gateway.session("--listen", "127.0.0.1:0")
    minted = session.mint()
    origin.answer(chunked())
    client = session.connect(API)
    client.ask("GET", "/", bearer(key))
    response = client.response_head()

    gateway.kill_child("postern-proxy")
    with pytest.raises(Cut):
        client.read_body(response)
    assert gateway.wait_for_record("response")["error"] == "unavailable"

    origin.answer(reply(SECRET))
    assert session.get(f"https://{API}/").body == stars(SECRET)
    assert session.get(f"https://{API}/", bearer(minted["token"])).status == 200
    assert session.call("GET", "/v1/session").status == 200
    own.use()


def test_p7_a_killed_proxy_does_not_end_a_response_cleanly(gateway, session, origin):
    origin.answer("HTTP/1.1 200 OK\r\n\r\npart\n")
    client = session.connect(API, PLAIN)
    client.ask("GET", "/")
    response = client.response_head()
    gateway.kill_child("postern-proxy")
    with pytest.raises(Cut):
        client.read_body(response)


def test_p7_a_killed_broker_is_not_taken_for_the_end_of_the_session(gateway, session):
    """The supervisor is held, or it might kill the proxy before that has answered."""
    held = gateway.process.pid, gateway.broker_pid
    for pid in held:
        os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: all(process.status(pid)["State"][0] == "T" for pid in held), "the stop")
        client = session.dial()
        client.send(client.format_connect(f"{API}:443"))
        # The proxy closes this one by itself, and has then read what came before.
        other = session.dial()
        other.shut()
        other.read_to_end()
        os.kill(gateway.broker_pid, signal.SIGKILL)
        assert b" 407 " not in client.read_to_end()
    finally:
        os.kill(gateway.broker_pid, signal.SIGKILL)
        os.kill(gateway.process.pid, signal.SIGCONT)
    gateway.wait_for_log("(?s)died of signal.*ready on")
    gateway.children = process.children(gateway.process.pid)


def test_a_connect_that_makes_way_is_not_told_that_its_session_has_ended(gateway):
    session = gateway.start({"limits": {"connections": 2}}).session()
    os.kill(gateway.broker_pid, signal.SIGSTOP)
    try:
        eventually(lambda: process.status(gateway.broker_pid)["State"][0] == "T", "the stop")
        client, other = session.dial(), session.dial()
        client.send(client.format_connect(f"{API}:443"))
        other.shut()
        other.read_to_end()
        with session.dial(), session.dial():
            refused(client.response("CONNECT"), 429, "rate_limited")
    finally:
        os.kill(gateway.broker_pid, signal.SIGCONT)


def test_p7_a_killed_broker_takes_open_connections_with_it_and_comes_back(gateway, session):
    client = session.connect(API)
    gateway.kill_child("postern-broker")
    assert client.read_to_end() == b""

    def reachable():
        with contextlib.suppress(ConnectionError):
            return session.dial()

    eventually(reachable, "the shared port")
    session.use()
