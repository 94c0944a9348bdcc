"""How `postern serve` stops: open requests finish, and those that cannot are seen to be cut."""

import contextlib
import os
import signal
import socket
import time

import pytest

from harness import (API, HTTP2, OPEN, PLAIN, SECRET, Cut, allow, bearer, both_schemes, chunk,
                     chunked, eventually, refused, reply, stars)
from harness.approvals import wait_for
from harness.gateway import DRAINING
from harness.http2 import NO_ERROR

SHORT = {"limits": {"drain_timeout": "200ms"}}
LONG = {"limits": {"drain_timeout": "10m"}}


@pytest.fixture
def session(gateway, origin):
    origin.hold()
    return gateway.start(LONG).session()


def drain(gateway):
    gateway.process.terminate()
    gateway.wait_for_log(DRAINING)


def ends_well(gateway):
    assert gateway._reap() == 0, gateway.stderr
    assert gateway.records()[-1]["event"] == "checkpoint"
    gateway.run("audit", "verify")


def is_refused(dial):
    try:
        dial().close()
    except ConnectionRefusedError:
        return True
    except ConnectionResetError:
        pass
    return False


@both_schemes
@pytest.mark.parametrize("whom", ["supervisor", "everyone"])
def test_an_open_request_finishes_and_is_recorded(gateway, session, key, origin, way, whom):
    client = session.connect(API, way)
    client.ask("GET", "/slow", bearer(key))
    upstream = origin.wait().stream
    for pid in gateway.children.values() if whom == "everyone" else []:
        os.kill(pid, signal.SIGTERM)
    drain(gateway)
    eventually(lambda: is_refused(gateway.dial), "the port to close")

    upstream.send(reply(SECRET))
    response = client.response()
    assert (response.status, response.body) == (200, stars(SECRET))
    assert response.header("Connection") == "close"
    ends_well(gateway)
    [record] = gateway.records("response")
    assert (record["status"], record["redactions"], record.get("error")) == (200, 1, None)


def test_nothing_new_is_taken_and_idle_connections_close(gateway, session, origin):
    own = gateway.session("--listen", "127.0.0.1:0")
    idle = [session.connect(OPEN), session.open_tunnel(OPEN, 443)]
    busy = session.connect(OPEN, PLAIN)
    busy.send(busy.format("GET", "/first") + busy.format("GET", "/second"))
    upstream = origin.wait().stream
    drain(gateway)

    assert [client.socket.recv(1) for client in idle] == [b"", b""]
    for dial in (session.dial, own.dial, lambda: session.dial("socket")):
        assert is_refused(dial)
    assert "stopping" in gateway.run("session", "new", "coder", status=1).stderr
    upstream.send(reply("ok"))
    assert busy.response().status == 200
    ends_well(gateway)
    assert origin.targets == ["/first"]


def test_http2_gets_goaway_and_its_open_streams_finish(gateway, session, origin):
    idle, busy = session.connect(OPEN, HTTP2), session.connect(OPEN, HTTP2)
    h2_stream = busy.ask("GET", "/first")
    upstream = origin.wait().stream
    h2_stream.is_stalled = True
    drain(gateway)
    assert idle.wait_for_goaway() == busy.wait_for_goaway() == NO_ERROR

    busy.ask("GET", "/second")
    busy.sync()
    # More than the window, so that the exchange is over while the client still lacks the end.
    upstream.send(reply(b"x" * 70000))
    gateway.wait_for_record("response")
    h2_stream.resume()
    assert len(h2_stream.whole().body) == 70000
    ends_well(gateway)
    assert origin.targets == ["/first"]


def test_a_slow_reader_gets_all_of_its_answer(gateway, session, origin):
    client = session.connect(OPEN, PLAIN)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    client.ask("GET", "/")
    upstream = origin.wait().stream
    drain(gateway)
    upstream.send(reply(b"x" * 500000 + b"end"))
    received = b""
    while not received.endswith(b"end"):
        # A closed socket would answer with a reset, and drop what it has yet to send.
        with contextlib.suppress(OSError):
            client.socket.send(b"\r\n")
        time.sleep(0.04)
        piece = client.socket.recv(16384)
        assert piece
        received += piece
    ends_well(gateway)


@pytest.mark.parametrize("by", ["timeout", "second signal"])
def test_what_is_cut_does_not_look_finished(gateway, origin, by):
    origin.hold()
    rules = allow(API, OPEN, f"http://{OPEN}", ask=[f"POST {API}"])
    session = gateway.start(rules, SHORT if by == "timeout" else LONG).session()
    held, chunks, by_close = session.connect(API), session.connect(OPEN), session.dial()
    held.ask("POST", "/refunds", body="")
    wait_for(gateway)
    chunks.ask("GET", "/")
    by_close.prefix, by_close.default_headers["Host"] = f"http://{OPEN}", OPEN
    by_close.send(by_close.format("GET", "/", version="HTTP/1.0"))
    h2_stream = session.connect(OPEN, HTTP2).ask()
    for number in (1, 2, 3):
        origin.wait(number).stream.send(chunked() + chunk("event\n"))
    heads = [(client, client.response_head()) for client in (chunks, by_close)]
    h2_stream.head()

    drain(gateway)
    if by == "second signal":
        time.sleep(0.2)
        gateway.process.terminate()
    ends_well(gateway)

    assert "stopping" in refused(held.response(), 503, "unavailable")["message"]
    with pytest.raises(Cut):
        chunks.read_body(heads[0][1])
    with pytest.raises(ConnectionResetError):
        while by_close.socket.recv(4096):
            pass
    with pytest.raises((Cut, OSError)):
        h2_stream.whole()
    ends = sorted((record["status"], record["error"]) for record in gateway.records("response"))
    assert ends == [(200, "unavailable")] * 3 + [(503, "unavailable")]


def test_a_request_can_be_approved_in_a_drain(gateway, origin):
    client = gateway.start(allow(ask=[OPEN]), LONG).session().connect(OPEN)
    client.ask("GET", "/")
    approval = wait_for(gateway)
    drain(gateway)
    gateway.run("approve", approval["id"])
    assert client.response().status == 200
    ends_well(gateway)


def test_a_stream_is_reset_when_the_broker_leaves_without_a_word(gateway, session, origin):
    """Only the proxy's own way out is left to tell the client."""
    client = session.connect(OPEN, PLAIN)
    client.send(client.format("GET", "/", version="HTTP/1.0"))
    origin.wait().stream.send(chunked() + chunk("event\n"))
    client.response_head()
    drain(gateway)
    os.kill(gateway.broker_pid, signal.SIGKILL)
    assert gateway._reap() == 1
    with pytest.raises(ConnectionResetError):
        while client.socket.recv(4096):
            pass
