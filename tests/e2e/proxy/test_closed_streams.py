"""RFC 9113 5.1: frames on an HTTP/2 stream that is closed."""

import pytest

from harness import HTTP2, OPEN
from harness import http2 as h2
from harness.http2 import frame, word

OK = [(":status", "200")]


@pytest.fixture
def client(session):
    return session.connect(OPEN, HTTP2)


def finished(client):
    h2_stream = client.ask()
    h2_stream.whole()
    return h2_stream


def finished_by_data(client):
    h2_stream = client.ask("POST", "/", body="x")
    h2_stream.whole()
    return h2_stream


def cancelled(client):
    h2_stream = client.begin("POST")
    h2_stream.reset()
    return h2_stream


def skipped(client):
    h2_stream = client.new_h2_stream()
    finished(client)
    return h2_stream


@pytest.mark.parametrize("close", [finished, finished_by_data, cancelled, skipped])
def test_data_on_a_closed_stream_resets_it_and_no_other(client, close):
    h2_stream = close(client)
    client.send(h2.DATA, 0, h2_stream.id, b"late")
    assert h2_stream.wait_for_reset() == h2.STREAM_CLOSED

    h2_stream.reset_code = None
    client.send(h2.DATA, 0, h2_stream.id, b"in flight")
    assert client.get().status == 200 and h2_stream.reset_code is None


@pytest.mark.parametrize("close, code", [
    (finished, h2.STREAM_CLOSED), (cancelled, h2.STREAM_CLOSED), (skipped, h2.PROTOCOL_ERROR)])
def test_headers_on_a_closed_stream_end_the_connection(client, origin, close, code):
    close(client).send_head(client.fields(path="/again"), end=True)
    assert client.wait_for_goaway() == code
    assert "/again" not in origin.targets


def test_a_frame_is_found_however_its_bytes_are_split(client):
    h2_stream = finished(client)
    for byte in frame(h2.PING, 0, 0, bytes(8)) + frame(h2.DATA, 0, h2_stream.id, b"late"):
        client.stream.send(bytes([byte]))
    assert h2_stream.wait_for_reset() == h2.STREAM_CLOSED


def test_frames_that_may_follow_the_end_of_a_stream_are_no_error(client):
    h2_stream = finished(client)
    client.send(h2.WINDOW_UPDATE, 0, h2_stream.id, word(1))
    client.send(h2.PRIORITY, 0, h2_stream.id, word(0) + b"\x10")
    client.send(h2.PRIORITY, 0, 99, word(0) + b"\x10")
    h2_stream.reset()
    assert client.get().status == 200 and h2_stream.reset_code is None


def test_frames_in_flight_after_our_own_reset_are_no_error(client):
    h2_stream = client.begin("POST", "/", {"connection": "close"})
    assert h2_stream.wait_for_reset() == h2.PROTOCOL_ERROR
    client.send(h2.DATA, 0, h2_stream.id, b"in flight")
    h2_stream.send_head([("x-trailer", "1")], end=True)
    assert client.get().status == 200 and h2_stream.reset_code == h2.PROTOCOL_ERROR


def test_a_stream_stays_open_while_hundreds_of_later_ones_close(client):
    old = client.begin("POST")
    for _ in range(300):
        cancelled(client)
        old.send("x")
    assert old.send("", end=True).whole().status == 200


def test_an_upstreams_frames_on_a_closed_stream_reset_it_and_no_other(session, origin):
    origin.speak_http2().hold()
    client = session.connect(OPEN, HTTP2)
    asked = [client.ask() for _ in range(3)]
    link = origin.take_link()
    first, second, third = (link.accept() for _ in asked)
    third.respond().send("late")
    second.respond().send_head([("x-trailer", "late")], end=True)
    assert [third.wait_for_reset(), second.wait_for_reset()] == [h2.STREAM_CLOSED] * 2
    first.respond()
    assert [h2_stream.whole().body for h2_stream in asked] == [b"ok"] * 3


def test_an_upstreams_frames_in_flight_after_our_own_reset_are_no_error(session, origin):
    origin.speak_http2().hold()
    asked = session.connect(OPEN, HTTP2).ask()
    h2_stream = origin.take_link().accept()
    asked.reset()
    assert h2_stream.wait_for_reset() == h2.CANCEL
    h2_stream.send_head(OK).send("in flight", end=True)
    h2_stream.link.sync()
    h2_stream.link.sync()
    assert h2_stream.reset_code == h2.CANCEL and h2_stream.link.goaway is None
