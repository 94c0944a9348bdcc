"""An upstream hangs, resets or trickles, at each stage of an exchange that carries a secret."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (API, HTTP2, OTHER, TIMEOUT, PLAIN, SECRET, TLS, Cut, bearer, chunk, chunked,
                     eventually, reply, stars)
from harness.faults import Checker, echo
from harness.http2 import DATA, END_STREAM, frame
from harness.wire import Stream

BODY = f"you sent {SECRET}.".encode()
WHOLE = BODY.replace(SECRET.encode(), stars(SECRET))
BEFORE_THE_HEAD_ENDS = ["before-the-answer", "in-the-head"]
AFTER_THE_HEAD = ["before-the-body", "in-the-secret", "before-the-end"]


def hang(stream, _):
    stream.read_to_end()


def reset(stream, _):
    stream.reset()


def trickle(stream, rest):
    for at in range(len(rest)):
        stream.send(rest[at:at + 1])
        time.sleep(0.001)


ERROR_OF = {hang: "upstream_timeout", reset: "upstream_failed", trickle: None}
each_fault = pytest.mark.parametrize("fault", ERROR_OF)


def impatient(fault, *limits):
    return {"limits": dict.fromkeys(limits if fault is hang else [], "1s")}


def answer_of(request, to):
    """The connection, the bytes of the answer, and where each stage lies in them."""
    if request.version == "HTTP/2":
        stream = to.link.stream
        head = to.link.format_head(to.id, [(":status", "200"), ("x-echo", SECRET)], end=False)
        data, end = frame(DATA, 0, to.id, BODY), frame(DATA, END_STREAM, to.id)
    else:
        stream, head, data, end = to, chunked({"X-Echo": SECRET}), chunk(BODY), chunk()
    whole, last = head + data + end, len(SECRET) - 1
    places = [0, whole.index(SECRET.encode()) + last, len(head),
              whole.rindex(SECRET.encode()) + last, len(head + data)]
    return stream, whole, dict(zip(BEFORE_THE_HEAD_ENDS + AFTER_THE_HEAD, places))


def error_in_log(gateway, path):
    [request] = gateway.records("request", path=path)
    return gateway.wait_for_record("response", id=request["id"])["error"]


@each_fault
@pytest.mark.parametrize("speaks_http2", [False, True], ids=["http1", "http2"])
def test_a_fault_in_the_answer(gateway, origin, speaks_http2, fault):
    def misbehave(request, to):
        stream, whole, places = answer_of(request, to)
        at = places[request.target.split("/")[-1]]
        stream.send(whole[:at])
        fault(stream, whole[at:])

    def ask(session, way, stage):
        path = f"{checker.path()}/{stage}"
        try:
            response = session.connect(API, way).get(path, bearer(session.env["API_KEY"]))
        except Cut:
            assert ERROR_OF[fault] and stage in AFTER_THE_HEAD, (way, stage)
        else:
            assert response.error == ERROR_OF[fault], (way, stage)
            assert response.error or response.body == WHOLE
        assert error_in_log(gateway, path) == ERROR_OF[fault], (way, stage)

    gateway.start(impatient(fault, "response_timeout", "stall_timeout"))
    checker = Checker(gateway, origin.speak_http2() if speaks_http2 else origin)
    origin.answer(misbehave)
    # Sessions share no upstream connection, so one case's fault is not another's.
    cases = [(checker.new_session(), way, stage) for way in (TLS, HTTP2)
             for stage in BEFORE_THE_HEAD_ENDS + AFTER_THE_HEAD]
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(ask, *zip(*cases)))
    if fault is hang and not speaks_http2:
        assert all(stream.ended.wait(TIMEOUT) for stream in origin.connections)
    checker.check()


def test_a_connection_is_never_answered(gateway, origin):
    """The kernel ignores callers while the listener's queue is full."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        gateway.cleanup.enter_context(socket.create_connection(listener.getsockname()))
        pin = {"network": {"pin": {OTHER: "%s:%d" % listener.getsockname()}}}
        checker = Checker(gateway.start(pin, impatient(hang, "connect_timeout")), origin)
        response = checker.session.get(f"https://{OTHER}/",
                                       bearer(checker.session.env["OTHER_KEY"]))
    assert response.error == error_in_log(gateway, "/") == "upstream_timeout"
    checker.check()


@each_fault
@pytest.mark.parametrize("at", [0, 50], ids=["before-the-hello", "in-the-hello"])
def test_a_fault_in_the_handshake(gateway, origin, fault, at):
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.read_some():
                sink.send(data)
        sink.shut()

    def stand_between():
        near = Stream(listener.accept()[0])
        far = Stream(socket.create_connection((origin.host, origin.port)))
        with contextlib.closing(near), contextlib.closing(far):
            far.send(near.read_some())
            hello = far.read_exactly(100)
            near.send(hello[:at])
            fault(near, hello[at:])
            if fault is trickle:
                pool.submit(copy, far, near)
                copy(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2) as pool:
        listener.settimeout(TIMEOUT)
        pin = {"network": {"pin": {OTHER: "%s:%d" % listener.getsockname()}}}
        checker = Checker(gateway.start(pin, impatient(fault, "connect_timeout")), origin)
        origin.answer(lambda request, to: echo(request, to, {"Connection": "close"}))
        between = pool.submit(stand_between)
        response = checker.session.get(f"https://{OTHER}/",
                                       bearer(checker.session.env["OTHER_KEY"]))
        between.result()
    error = "upstream_tls" if fault is reset else ERROR_OF[fault]
    assert response.error == error_in_log(gateway, "/") == error
    assert len(origin.requests) == (fault is trickle)
    checker.check()


@each_fault
def test_a_fault_in_an_upload(gateway, origin, fault):
    """The body is larger than all the buffers on its way."""
    size = 32 << 20

    def misbehave(request, stream):
        if fault is hang:
            eventually(lambda: gateway.records("response"), "the proxy to give up")
        if fault is not trickle:
            return fault(stream, b"")
        for _ in range(100):
            stream.read_exactly(1 << 14)
            time.sleep(0.002)
        stream.read_exactly(size - (100 << 14))
        stream.send(reply(BODY))

    def upload():
        with contextlib.suppress(OSError):
            client.ask("POST", "/", checker.key, bytes(size))

    checker = Checker(gateway.start(impatient(fault, "response_timeout")), origin)
    origin.answer(misbehave, read_body=False)
    with ThreadPoolExecutor(1) as pool, checker.connect(PLAIN) as client:
        pool.submit(upload)
        response = client.response()
        client.shut(socket.SHUT_RDWR)
    assert response.error == error_in_log(gateway, "/") == ERROR_OF[fault]
    assert len(origin.requests) == 1
    checker.check()
