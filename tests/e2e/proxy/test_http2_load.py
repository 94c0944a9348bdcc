"""No client or upstream makes the proxy's memory grow, or holds up streams but its own."""

import contextlib
import fcntl
import sys
import termios

import pytest

from harness import API, HTTP2, OPEN, Cut, chunked, process, refused
from harness import http2 as h2
from harness.http2 import frame, word
from harness.nginx import Nginx
from harness.sandbox import Box

MIB = 1 << 20
OK = [(":status", "200")]


@contextlib.contextmanager
def flat_memory(gateway, most=4 * MIB):
    before = process.peak_memory(gateway.proxy_pid)
    yield
    if not process.is_sanitized(gateway.proxy_pid):
        assert process.peak_memory(gateway.proxy_pid) - before < most


def send_until_stuck(h2_stream, other_side):
    """Sends until no window opens although the proxy has read all. Returns how much."""
    sent = 0
    while sent < 64 * MIB:
        for link in (h2_stream.link, other_side, h2_stream.link):
            link.sync()
        if not h2_stream.window:
            break
        while size := h2_stream.send_some(bytes(h2.FRAME_SIZE)):
            sent += size
    return sent


def test_a_stalled_download_holds_back_its_sender_and_no_other_stream(session, origin):
    origin.speak_http2().hold()
    client = session.connect(API, HTTP2)
    stalled = client.ask()
    stalled.is_stalled = True
    link = origin.take_link()
    source = link.accept().send_head(OK)
    sent = send_until_stuck(source, client)
    assert sent < MIB

    other = client.ask()
    link.accept().respond(bytes(100_000))
    assert len(other.whole().body) == 100_000
    source.send("", end=True)
    stalled.resume()
    assert len(stalled.whole().body) == sent


def test_a_stalled_upload_holds_back_its_sender_and_no_other_stream(session, origin):
    origin.speak_http2().hold()
    client = session.connect(API, HTTP2)
    stalled = client.begin("PUT")
    link = origin.take_link()
    sink = link.accept()
    sink.is_stalled = True
    sent = send_until_stuck(stalled, link)
    assert sent < MIB

    client.ask("PUT", "/", body=bytes(100_000))
    assert len(link.accept().whole().body) == 100_000
    stalled.send("", end=True)
    sink.resume()
    assert len(sink.whole().body) == sent


def test_a_stalled_download_holds_back_a_sender_of_http1(gateway, session, origin):
    origin.hold()
    client = session.connect(API, HTTP2)
    stalled = client.ask()
    stalled.is_stalled = True
    source = origin.wait().stream
    source.send(chunked() + b"7fffffff\r\n")
    source.socket.settimeout(0.3)
    with flat_memory(gateway), pytest.raises(TimeoutError):
        source.send(bytes(64 * MIB))
    stalled.resume()
    stalled.at_least(MIB)


def test_a_client_of_http1_that_does_not_read_holds_back_its_sender(gateway, session, origin):
    origin.speak_http2().hold()
    client = session.connect(API)
    client.ask("GET", "/")
    source = origin.take_link().accept().send_head(OK)
    source.link.stream.socket.settimeout(0.3)
    with flat_memory(gateway, 6 * MIB), pytest.raises(TimeoutError):
        source.send(bytes(64 * MIB))


@pytest.mark.parametrize("streams", [20_000, pytest.param(100_000, marks=pytest.mark.nightly)])
def test_many_streams_on_one_connection(gateway, programs, authority, tmp_path, streams):
    """nginx sends GOAWAY after every thousand, and no request is lost to that."""
    nginx = Nginx(tmp_path, authority, http2=True)
    gateway.cleanup.callback(nginx.close)
    gateway.configure({"network": {"pin": {API: nginx.address}}})
    run = Box(gateway, programs, "user").start("sh", "-c", f"""while read count; do
        h2load -n $count -m 100 -H "authorization: Bearer $API_KEY" https://{API}/v1/echo |
            grep -o '[0-9]* 2xx' || echo none
    done""")

    def load(count):
        print(count, file=run.stdin, flush=True)
        assert run.stdout.readline() == f"{count} 2xx\n"

    load(3000)
    gateway.children = process.children(run.pid)
    with flat_memory(gateway, 2 * MIB):
        load(streams)


def test_a_thousand_cancellations_reach_upstream_and_leave_nothing(gateway, session, origin):
    origin.speak_http2().hold()
    client = session.connect(API, HTTP2)
    first = client.ask()
    link = origin.take_link()
    link.accept().respond()
    first.whole()
    with flat_memory(gateway):
        for _ in range(100):
            asked = [client.ask() for _ in range(10)]
            h2_streams = [link.accept().send_head(OK).send(bytes(16_000)) for _ in asked]
            for h2_stream in asked:
                h2_stream.head()
                h2_stream.reset()
            assert {h2_stream.wait_for_reset() for h2_stream in h2_streams} == {h2.CANCEL}
    client.sync()
    assert len(origin.connections) == 1 and client.goaway is None


def rapid_resets(client):
    return b"".join(client.format_head(number, client.fields(), end=True)
                    + frame(h2.RST_STREAM, 0, number, word(h2.CANCEL))
                    for number in range(1, 4000, 2))


def endless_continuation(_):
    return frame(h2.HEADERS, 0, 1) + frame(h2.CONTINUATION, 0, 1) * 1000


def compression_bomb(client):
    return client.format_head(1, client.fields(headers=[("x", "x" * 4000)] * 5000), end=True)


def huge_field(client):
    return client.format_head(1, client.fields(headers={"x": "x" * 66_000}), end=True)


def too_many_streams(client):
    return b"".join(client.format_head(number, client.fields("PUT"), end=False)
                    for number in range(1, 600, 2))


@pytest.mark.parametrize("flood", [rapid_resets, endless_continuation, compression_bomb, huge_field,
                                   too_many_streams])
def test_a_flood_closes_its_connection_and_others_are_served(gateway, session, origin, flood):
    origin.speak_http2()
    client, other = session.connect(OPEN, HTTP2), session.connect(API, HTTP2)
    assert other.get().status == 200
    with flat_memory(gateway, 8 * MIB):
        client.stream.send(flood(client))
        assert client.wait_for_goaway() != h2.NO_ERROR
        client.stream.read_to_end()
    assert other.get().status == 200


def test_resets_that_a_client_provokes_count_like_its_own(session):
    client = session.connect(OPEN, HTTP2)
    with contextlib.suppress(Cut):
        for _ in range(40):
            for _ in range(50):
                client.ask(headers={"connection": "close"})
            client.sync()
    assert client.goaway == h2.ENHANCE_YOUR_CALM


def test_a_client_that_reads_nothing_cannot_pile_up_heads(gateway, origin):
    session = gateway.start({"limits": {"streams": 8}}).session()
    origin.speak_http2().answer(lambda request, h2_stream: h2_stream.send_head(
        [*OK, ("x", "\xff" * int(request.target[1:]))], end=True))
    client, other = session.connect(OPEN, HTTP2), session.connect(OPEN)
    other.get("/0")
    with flat_memory(gateway):
        for _ in range(300):
            h2_stream = client.ask("GET", "/60000")
            other.get("/0")
            h2_stream.reset()


def test_an_upstream_cannot_pile_up_interim_heads(gateway, session, origin):
    origin.speak_http2().hold()
    asked = session.connect(OPEN, HTTP2).ask()
    h2_stream = origin.take_link().accept()
    with flat_memory(gateway):
        for _ in range(300):
            h2_stream.send_head([(":status", "103"), ("link", "\xff" * 60_000)]).link.sync()
    h2_stream.respond()
    assert asked.whole().body == b"ok"


def test_streams_count_as_connections(gateway, origin):
    origin.hold()
    client = gateway.start({"limits": {"connections": 3}}).session().connect(OPEN, HTTP2)
    h2_streams = [client.ask() for _ in range(3)]
    origin.wait(3)
    refused(client.get(), 429, "rate_limited")
    assert len(gateway.records("request", error="rate_limited")) == 1
    h2_streams[0].reset()
    gateway.wait_for_record("response", error="client_closed")
    client.ask()
    origin.wait(4)


@pytest.mark.parametrize("host", [b"", b"\x01\x01a"], ids=["malformed", "whole"])
def test_heads_do_not_pile_up_behind_a_client_that_reads_nothing(gateway, session, host):
    client = session.dial("socket")
    assert client.tunnel(f"{OPEN}:80").status == 200
    client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(h2.SETTINGS, 0, 0))
    pinged = 0
    while pinged - unread(client) < 70_000:
        client.send(frame(h2.PING, 0, 0, bytes(8)) * 400)
        pinged += 400 * 17
        assert session.call("GET", "/v1/session").status == 200  # the proxy has had a turn
    # One large field goes into the table, and each head then names it 31 times in 31 bytes.
    large = b"\x40\x01x\x7f\xbd\x1d" + b"a" * 3900
    heads = [b"\x82\x86\x84" + host + (b"" if i else large) + b"\xbe" * 31 for i in range(80)]
    with flat_memory(gateway, 8 * MIB):
        for i, head in enumerate(heads):
            client.send(frame(h2.HEADERS, 5, 2 * i + 1, head))
            assert session.call("GET", "/v1/session").status == 200
    assert client.read_to_end()


def unread(client):
    return int.from_bytes(fcntl.ioctl(client.socket, termios.FIONREAD, bytes(4)), sys.byteorder)
