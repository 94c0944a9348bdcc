"""RFC 9113 on malformed frames and messages, from either side. None becomes HTTP/1.1 syntax."""

import contextlib

import pytest

from harness import API, HTTP2, OPEN, TIMEOUT, Cut, refused
from harness import http2 as h2
from harness.http2 import frame, word

METHOD, SCHEME, AUTHORITY, PATH = GET = [
    (":method", "GET"), (":scheme", "https"), (":authority", OPEN), (":path", "/")]
SMUGGLED = f"GET /smuggled HTTP/1.1\r\nHost: {OPEN}\r\n\r\n"

BAD_FIELDS = {
    "a capital in a name": ("X-A", "1"),
    "a space in a name": ("x a", "1"),
    "a colon in a name": ("x:a", "1"),
    "a line in a name": ("x\r\ntransfer-encoding", "chunked"),
    "an empty name": ("", "1"),
    "CRLF in a value": ("x", "1\r\n\r\n" + SMUGGLED),
    "LF in a value": ("x", "1\ny: 2"),
    "NUL in a value": ("x", "1\0"),
    "space before a value": ("x", " 1"),
    "a tab after a value": ("x", "1\t"),
    "connection": ("connection", "close"),
    "keep-alive": ("keep-alive", "1"),
    "transfer-encoding": ("transfer-encoding", "chunked"),
    "upgrade": ("upgrade", "websocket"),
    "te": ("te", "gzip"),
    "a signed length": ("content-length", "+0"),
    "a length with no body": ("content-length", "5"),
    "an unknown pseudo-header": (":other", "1"),
}
BAD_REQUESTS = {
    **{name: [*GET, field] for name, field in BAD_FIELDS.items()},
    **{f"no {field[0]}": [other for other in GET if other != field] for field in GET},
    **{f"two {field[0]}": [*GET, field] for field in GET},
    **{f"the path {path!r}": [METHOD, SCHEME, AUTHORITY, (":path", path)]
       for path in ("", "x", "*", f"https://{API}/", "/ HTTP/1.1\r\nX: y", "/a b", "/?a b", "/\t")},
    "a line as the method": [(":method", "GET /smuggled HTTP/1.1\r\nX:"), *GET[1:]],
    "a space in the method": [(":method", "GET /smuggled"), *GET[1:]],
    "a URL as the scheme": [METHOD, (":scheme", f"https://{API}/#"), AUTHORITY, PATH],
    "a user in the authority": [METHOD, SCHEME, (":authority", f"a@{OPEN}"), PATH],
    "a late pseudo-header": [METHOD, SCHEME, AUTHORITY, ("x", "1"), PATH],
    "a status": [*GET, (":status", "200")],
    "two lengths": [*GET, ("content-length", "0"), ("content-length", "1")],
    "CONNECT": [(":method", "CONNECT"), (":authority", f"{OPEN}:443")],
    "extended CONNECT": [(":method", "CONNECT"), (":protocol", "websocket"), *GET[1:]],
}
BAD_RESPONSES = {
    **{name: [(":status", "200"), field] for name, field in BAD_FIELDS.items()
       if field[1] == field[1].strip(" \t")},
    **{f"the status {status!r}": [(":status", status)]
       for status in ("", "20", "2000", "099", "101", "100", "200 OK")},
    "no status": [("x", "1")],
    "a path": [(":status", "200"), PATH],
}
BAD_FRAMES = {
    "DATA on stream 0": (frame(h2.DATA, 0, 0, b"x"), h2.PROTOCOL_ERROR),
    "DATA on an idle stream": (frame(h2.DATA, 0, 99, b"x"), h2.PROTOCOL_ERROR),
    "HEADERS on stream 0": (frame(h2.HEADERS, 4, 0, b"\x82"), h2.PROTOCOL_ERROR),
    "an even stream": (frame(h2.HEADERS, 4, 2, b"\x82"), h2.PROTOCOL_ERROR),
    "too much padding": (frame(h2.HEADERS, 12, 1, b"\x09\x82"), h2.PROTOCOL_ERROR),
    "a stray CONTINUATION": (frame(h2.CONTINUATION, 4, 1, b"\x82"), h2.PROTOCOL_ERROR),
    "a frame inside a head": (frame(h2.HEADERS, 0, 1) + frame(h2.PING, 0, 0, bytes(8)),
                              h2.PROTOCOL_ERROR),
    "a push": (frame(h2.PUSH_PROMISE, 4, 1, word(2) + b"\x82"), h2.PROTOCOL_ERROR),
    "a reset of an idle stream": (frame(h2.RST_STREAM, 0, 99, word(0)), h2.PROTOCOL_ERROR),
    "SETTINGS on a stream": (frame(h2.SETTINGS, 0, 1), h2.PROTOCOL_ERROR),
    "no increment": (frame(h2.WINDOW_UPDATE, 0, 0, word(0)), h2.PROTOCOL_ERROR),
    "a window past its limit": (frame(h2.WINDOW_UPDATE, 0, 0, word(2**31 - 1)),
                                h2.FLOW_CONTROL_ERROR),
    "a short PING": (frame(h2.PING, 0, 0, bytes(7)), h2.FRAME_SIZE_ERROR),
    "ragged SETTINGS": (frame(h2.SETTINGS, 0, 0, bytes(5)), h2.FRAME_SIZE_ERROR),
    "a frame too large": (frame(h2.HEADERS, 4, 1, bytes(h2.FRAME_SIZE + 1)), h2.FRAME_SIZE_ERROR),
    "an unknown HPACK index": (frame(h2.HEADERS, 5, 1, b"\xff\x7f"), h2.COMPRESSION_ERROR),
}


def outcome(h2_stream):
    try:
        return h2_stream.whole().status
    except Cut:
        return "reset" if h2_stream.reset_code is not None else "closed"


def test_a_malformed_request_is_recorded_and_costs_only_its_stream(gateway, session, origin):
    client = session.connect(OPEN, HTTP2)
    for name, fields in BAD_REQUESTS.items():
        assert outcome(client.new_h2_stream().send_head(fields, end=True)) in (400, "reset"), name
    assert client.get("/good").status == 200
    assert origin.targets == ["/good"]
    assert len(gateway.records("request", error="bad_request")) == len(BAD_REQUESTS)


def test_every_name_in_a_request_must_be_the_connections(session, origin):
    client = session.connect(OPEN, HTTP2)
    for fields in ([METHOD, SCHEME, (":authority", API), PATH], [*GET, ("host", API)],
                   [METHOD, (":scheme", "http"), AUTHORITY, PATH]):
        assert client.new_h2_stream().send_head(fields, end=True).whole().error == "host_mismatch"
    assert not origin.connections


@pytest.mark.parametrize("length, trailers", [
    (0, None), (4, None), (500, None), (500, [("x", "1")]),
    (None, [PATH]), (None, [("x", "1\r\n\r\n" + SMUGGLED)]), (None, [("transfer-encoding", "x")]),
])
def test_a_body_at_odds_with_its_head_smuggles_nothing(gateway, session, origin, length, trailers):
    origin.hold()
    client = session.connect(OPEN, HTTP2)
    h2_stream = client.begin("POST", "/", {} if length is None else {"content-length": length})
    gateway.wait_for_record("request")
    h2_stream.send(SMUGGLED, end=not trailers)
    if trailers:
        h2_stream.send_head(trailers, end=True)
    assert outcome(h2_stream) in (400, "reset")
    assert gateway.wait_for_record("response")["error"] == "bad_request"
    assert origin.targets in ([], ["/"] if length == 0 else [])


def test_a_get_with_a_body_is_the_last_on_its_http1_connection(session, origin):
    assert session.connect(OPEN, HTTP2).request("GET", "/", body=SMUGGLED).status == 200
    assert (origin.only().body, origin.last.header("Connection")) == (SMUGGLED.encode(), "close")


def test_a_malformed_frame_ends_the_connection_with_its_code(session, origin):
    for name, (data, code) in BAD_FRAMES.items():
        client = session.connect(OPEN, HTTP2)
        client.stream.send(data)
        assert client.wait_for_goaway() == code, name
        assert client.stream.read_to_end() == b"", name
    assert not origin.connections


def test_unknown_frames_and_settings_are_ignored(session):
    client = session.connect(OPEN, HTTP2)
    client.stream.send(frame(0x42, 0xff, 0, b"x") + frame(h2.SETTINGS, 0, 0, b"\x42\x42" + word(1)))
    assert client.get().status == 200


def test_a_head_that_is_too_large_costs_only_its_stream(gateway):
    client = gateway.start({"limits": {"head_size": 2048}}).session().connect(OPEN, HTTP2)
    refused(client.get("/", {"x": "x" * 3000}), 431, "too_large")
    assert client.get().status == 200


def test_a_malformed_response_is_a_502(session, origin):
    origin.speak_http2()
    for name, fields in BAD_RESPONSES.items():
        origin.answer(lambda _, h2_stream, fields=fields: h2_stream.send_head(fields, end=True))
        assert session.get(f"https://{OPEN}/").error == "upstream_failed", name


@pytest.mark.parametrize("length", [4, 500])
def test_a_response_at_odds_with_its_length_is_an_error(session, origin, length):
    origin.speak_http2().answer(
        lambda _, h2_stream: h2_stream.respond("bodyHTTP/1.1 200 OK\r\n\r\n",
                                               {"content-length": length}))
    with contextlib.suppress(Cut):
        assert session.get(f"https://{OPEN}/").status == 502


def test_a_malformed_frame_from_upstream_is_a_502_and_ends_its_link(session, origin):
    origin.speak_http2()
    for name, (data, _) in BAD_FRAMES.items():
        origin.answer(lambda _, h2_stream, data=data: h2_stream.link.stream.send(data))
        assert session.get(f"https://{OPEN}/").error == "upstream_failed", name
        assert origin.last.stream.ended.wait(TIMEOUT), name
