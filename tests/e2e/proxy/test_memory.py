"""One session cannot take the proxy's memory or descriptors from another."""

import contextlib
import resource
import select
import socket

from harness import API, HTTP2, OPEN, TIMEOUT, Cut, allow, eventually, refused
from harness import http2 as h2

LARGE = {"X-Large": "x" * 100_000}


def test_open_requests_past_the_share_are_refused_until_some_finish(gateway, origin):
    greedy = gateway.start({"limits": {"memory": "2M"}}).session()
    origin.hold()
    held = []
    while not gateway.records("response"):
        assert len(held) < 25, "each holds a head of 100 kB"
        held.append(greedy.connect(OPEN))
        held[-1].ask("GET", "/", LARGE)
        eventually(lambda: len(origin.requests) == len(held) or gateway.records("response"),
                   "the request to leave or fail")
    assert len(held) > 2
    assert gateway.records("response")[0]["error"] == "rate_limited"

    origin.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    assert gateway.session().get(f"https://{OPEN}/", LARGE).status == 200
    for stream in origin.connections:
        stream.shut(socket.SHUT_RDWR)
    eventually(lambda: greedy.get(f"https://{OPEN}/", LARGE).status == 200, "memory to be free")


def test_downloads_that_nobody_reads_are_cut_at_the_share(gateway, origin):
    session = gateway.start({"limits": {"memory": "1M"}}).session()
    origin.speak_http2().hold()
    client = session.connect(OPEN, HTTP2)
    for _ in range(12):
        client.ask().is_stalled = True
    link = origin.take_link()
    for h2_stream in [link.accept().send_head([(":status", "200")]) for _ in range(12)]:
        for _ in range(15):
            h2_stream.send_some(bytes(h2.FRAME_SIZE))
    gateway.wait_for_record("response", error="rate_limited")


def test_a_download_that_pauses_is_not_cut_for_the_window_that_it_was_given(gateway, origin):
    session = gateway.start({"limits": {"memory": "2M"}}).session()
    origin.speak_http2().hold()
    download = session.connect(OPEN, HTTP2).ask()
    link = origin.take_link()
    h2_stream = link.accept().send_head([(":status", "200")])
    sent, piece = 0, bytes(128 * 1024)
    while sent < 32 << 20:
        h2_stream.send(piece)
        sent += len(piece)
        download.at_least(sent)
    link.sync()
    while count := h2_stream.send_some(piece):
        sent += count
    link.sync()
    h2_stream.send(b"", end=True)
    assert len(download.whole().body) == sent


def test_heads_that_never_end_are_cut_and_the_operator_is_told(gateway):
    greedy = gateway.start({"limits": {"memory": "1M"}}).session()
    clients = [greedy.dial("socket") for _ in range(30)]
    for client in clients:
        with contextlib.suppress(Cut, ConnectionError):
            client.send(f"GET http://{OPEN}/ HTTP/1.1\r\nX-Large: {'x' * 100_000}")
    gateway.wait_for_log("limits.memory")
    assert gateway.session().get(f"https://{OPEN}/", LARGE).status == 200


def test_bodies_of_calls_that_never_end_are_refused(gateway):
    greedy = gateway.start({"limits": {"memory": "1M"}}).session()
    clients = [greedy.dial("socket") for _ in range(5)]
    for client in clients:
        with contextlib.suppress(Cut, ConnectionError):
            client.send(client.format("GET", "/v1/session", None, b" " * 250_000)[:-1])
    answered = select.select([client.socket for client in clients], [], [], TIMEOUT)[0]
    first = next(client for client in clients if client.socket in answered)
    assert "limits.memory" in refused(first.response(), 429, "rate_limited")["message"]


def start_with_few_descriptors(gateway, *changes):
    gateway.start(*changes)
    resource.prlimit(gateway.proxy_pid, resource.RLIMIT_NOFILE, (100, 100))
    return gateway.session(), gateway.session()


def test_idle_upstream_connections_leave_descriptors_for_others(gateway, origin):
    hosts = [f"h{number}.example.test" for number in range(100)]
    greedy, other = start_with_few_descriptors(
        gateway, allow(OPEN, "http://*.example.test"),
        {"network": {"pin": dict.fromkeys(hosts, origin.address)}})
    client = greedy.dial("socket")
    for host in hosts:
        client.prefix, client.default_headers["Host"] = f"http://{host}", host
        assert client.get("/").status == 200
    assert [other.connect(OPEN).get().status for _ in range(8)] == [200] * 8


def test_open_requests_leave_descriptors_for_others(gateway, origin):
    greedy, other = start_with_few_descriptors(gateway)
    origin.hold()
    clients = [greedy.connect(OPEN) for _ in range(30)]
    for client in clients:
        client.ask("GET", "/")
    gateway.wait_for_record("response", error="rate_limited")
    eventually(lambda: len(origin.requests) + len(gateway.records("response")) == 30, "the rest")
    origin.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    assert [other.connect(API).get().status for _ in range(4)] == [200] * 4
