"""WebSocket, in raw frames. The rules at the handshake are in test_ways_in.py."""

import pytest

from harness import API, OPEN, SECRET, Cut, bearer, both_schemes, refused, reply, stars
from harness.websocket import (BINARY, CONTINUATION, PING, TEXT, UPGRADE, frame, read_message,
                               switch)

DEFLATE = {"Sec-WebSocket-Extensions": "permessage-deflate"}


def open_socket(session, origin, host=API, headers=None, answer=switch()):
    origin.hold()
    client, count = session.connect(host), len(origin.requests) + 1
    client.ask("GET", "/", {**UPGRADE, **(headers or {})})
    server = origin.wait(count).stream
    server.send(answer)
    return client, server, client.response()


@both_schemes
def test_bytes_beside_the_handshake_are_kept_and_wait_for_the_101(session, origin, way):
    origin.hold()
    client = session.connect(API, way)
    client.send(client.format("GET", "/", UPGRADE) + b"early")
    server = origin.wait().stream
    assert b"early" not in server.received
    server.send(switch() + frame(TEXT, "hello"))
    assert client.response().status == 101
    assert read_message(client) == (TEXT, b"hello")
    assert server.read_exactly(5) == b"early"


def test_after_a_declined_upgrade_the_next_request_is_judged(session, origin):
    origin.answer(reply("no", status="426 Upgrade Required"))
    client = session.connect(API)
    client.send(client.format("GET", "/", UPGRADE) + client.format("GET", "/b", bearer("theirs")))
    assert client.response().status == 426
    refused(client.response(), 403, "foreign_credential")
    assert origin.targets == ["/"]


@pytest.mark.parametrize("change", [{"Sec-WebSocket-Accept": "wrong"}, {"Upgrade": "h2c"}, DEFLATE])
def test_a_bad_101_starts_no_relay(session, origin, change):
    _, server, response = open_socket(session, origin, answer=switch(change) + frame(TEXT, "x"))
    refused(response, 502, "upstream_failed")
    assert server.read_to_end() == b""


def test_an_upgrade_goes_over_http1_although_the_upstream_has_http2(session, origin):
    origin.speak_http2().answer(switch())
    assert session.connect(API).get("/", UPGRADE).status == 101


def test_a_secret_is_scrubbed_wherever_fragments_split_it(gateway, session, key, origin):
    client, server, _ = open_socket(session, origin, headers=bearer(key))
    text, pings = f"<{SECRET}>", []
    for at in range(len(text) + 1):
        server.send(frame(BINARY, text[:at], final=False) + frame(PING, SECRET))
        server.send(frame(CONTINUATION, text[at:]))
        assert read_message(client, pings) == (BINARY, b"<%s>" % stars(SECRET))
    assert pings == [stars(SECRET)] * (len(text) + 1)
    server.notify_close()
    assert gateway.wait_for_record("response", status=101)["redactions"] == 2 * len(pings)


def test_a_message_that_ends_like_a_secret_is_not_held_back(session, key, origin):
    client, server, _ = open_socket(session, origin, headers=bearer(key))
    server.send(frame(TEXT, SECRET[:5]))
    assert read_message(client) == (TEXT, SECRET[:5].encode())


def test_compression_is_offered_only_where_nothing_is_scrubbed(session, origin):
    open_socket(session, origin, API, DEFLATE)
    assert origin.last.header("Sec-WebSocket-Extensions") is None
    client, server, response = open_socket(session, origin, OPEN, DEFLATE, switch(DEFLATE))
    assert origin.last.header("Sec-WebSocket-Extensions") == "permessage-deflate"
    server.send(frame(0x40 | TEXT, "packed"))
    assert read_message(client) == (0x40 | TEXT, b"packed")


def test_a_compressed_frame_that_was_not_agreed_ends_the_socket(session, origin):
    client, server, _ = open_socket(session, origin)
    server.send(frame(0x40 | TEXT, "packed"))
    with pytest.raises(Cut):
        read_message(client)
    assert client.broken


def test_revoking_the_token_closes_both_sides(gateway, session, origin):
    minted = session.mint()
    client, server, _ = open_socket(session, origin, headers=bearer(minted["token"]))
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"
    session.call("DELETE", f"/v1/tokens/{minted['id']}")
    assert client.read_to_end() == server.read_to_end() == b""
    assert gateway.wait_for_record("response", status=101)["error"]
