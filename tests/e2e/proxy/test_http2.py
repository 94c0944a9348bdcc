"""Whole messages keep their meaning between HTTP/2 and HTTP/1.1, and upstream links are shared."""

import random

import pytest

from harness import (API, HTTP2, OPEN, TIMEOUT, SECRET, TLS, Cut, bearer, chunk, chunked,
                     credential, refused, reply, stars)
from harness import http2 as h2

OK = [(":status", "200")]
either_version = pytest.mark.parametrize("way", [TLS, HTTP2], ids=str)


@pytest.fixture
def held(origin):
    """An upstream of HTTP/2 whose links the test drives."""
    origin.speak_http2().hold()
    return origin


@pytest.mark.parametrize("upstream_http2", [False, True])
@either_version
def test_large_bodies_pass_both_ways_in_every_pairing(session, origin, way, upstream_http2):
    body = random.Random(0).randbytes(3 << 20)
    if upstream_http2:
        origin.speak_http2()
    origin.answer(reply(body[::-1]))
    assert session.connect(API, way).request("PUT", "/", body=body).body == body[::-1]
    assert origin.only().body == body
    assert origin.only().version == ("HTTP/2" if upstream_http2 else "HTTP/1.1")


def test_interim_heads_and_trailers_cross_from_http1(session, key, origin):
    origin.answer(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
                  + chunked({"Connection": "x-hop", "X-Hop": "1", "Keep-Alive": "5"})
                  + chunk("body") + f"0\r\nX-Sum: {SECRET}\r\n\r\n".encode())
    h2_stream = session.connect(API, HTTP2).ask("GET", "/", bearer(key))
    response = h2_stream.whole()
    assert [(head.status, head.header("link")) for head in h2_stream.interim] == [(103, "</a>")]
    assert (response.headers, response.body) == ([], b"body")
    assert response.trailers == [("x-sum", stars(SECRET).decode())]


def test_interim_heads_and_trailers_cross_to_http1(session, held):
    client = session.connect(OPEN)
    client.send(client.format("POST", "/", {"Transfer-Encoding": "chunked", "TE": "trailers",
                                            "Expect": "100-continue"}))
    h2_stream = held.take_link().accept().send_head([(":status", "100")])
    assert client.response().status == 100
    client.send(chunk("up") + b"0\r\nX-Sum: 1\r\n\r\n")
    request = h2_stream.whole()
    assert (request.body, request.trailers) == (b"up", [("x-sum", "1")])
    assert (request.header("te"), request.header("transfer-encoding")) == ("trailers", None)

    h2_stream.send_head(OK).send("down").send_head([("x-sum", "2")], end=True)
    response = client.response()
    assert (response.body, response.trailers) == (b"down", [("x-sum", "2")])


def test_request_trailers_and_cookie_crumbs_cross_to_http1(session, origin):
    client = session.connect(OPEN, HTTP2)
    h2_stream = client.begin("POST", "/", [("cookie", "a=1"), ("cookie", "b=2")])
    assert h2_stream.send("up").send_head([("x-sum", "1")], end=True).whole().status == 200
    request = origin.only()
    assert (request.header("Cookie"), request.trailers) == ("a=1; b=2", [("x-sum", "1")])


@either_version
@pytest.mark.parametrize("method, status", [("HEAD", "200"), ("GET", "304"), ("GET", "204")])
def test_responses_with_no_body_keep_the_connection(session, origin, way, method, status):
    length = [] if status == "204" else [("content-length", "5"), ("content-encoding", "br")]
    origin.speak_http2().answer(
        lambda _, h2_stream: h2_stream.send_head([(":status", status), *length]).send("", end=True))
    client = session.connect(API, way)
    for _ in range(2):
        response = client.request(method, "/")
        assert (response.status, response.body) == (int(status), b"")
        assert response.header("Content-Length") == dict(length).get("content-length")


def test_messages_that_end_at_their_heads_get_a_length_in_http1(session, origin):
    session.connect(API, HTTP2).request("POST", "/")
    assert origin.only().header("Content-Length") == "0"
    origin.speak_http2().answer(lambda _, h2_stream: h2_stream.send_head(OK, end=True))
    assert session.connect(OPEN).get().header("Content-Length") == "0"


def test_an_early_answer_arrives_and_the_upload_can_still_finish(session, held):
    client = session.connect(API, HTTP2)
    upload = client.begin("PUT")
    link = held.take_link()
    h2_stream = link.accept()
    h2_stream.is_stalled = True
    upload.send(bytes(upload.window))
    client.sync()
    h2_stream.respond("too large", status=413)
    assert (upload.whole().status, upload.message.body) == (413, b"too large")
    upload.send(bytes(1 << 20), end=True)


@either_version
@pytest.mark.parametrize("cut", [
    lambda h2_stream: h2_stream.reset(h2.NO_ERROR),
    lambda h2_stream: h2_stream.reset(h2.REFUSED_STREAM),
    lambda h2_stream: h2_stream.link.stream.notify_close(),
    lambda h2_stream: h2_stream.link.stream.reset(),
], ids=["no-error", "refused", "close-notify", "tcp-reset"])
def test_a_response_that_is_cut_never_looks_whole(session, held, way, cut):
    client = session.connect(API, way)
    asked = client.ask("GET", "/")
    h2_stream = held.take_link().accept().send_head(OK).send("part\n")
    response = asked.head() if way.http2 else client.response_head()
    cut(h2_stream)
    with pytest.raises(Cut):
        asked.whole() if way.http2 else client.read_body(response)


def test_a_response_that_is_cut_in_http1_resets_only_its_stream(session, origin):
    origin.answer(lambda _, stream: (stream.send(chunked() + chunk("part\n")), stream.shut()))
    client = session.connect(API, HTTP2)
    assert client.ask().wait_for_reset() == h2.INTERNAL_ERROR
    origin.answer(reply("ok"))
    assert client.get().body == b"ok"


@pytest.mark.parametrize("leave", [lambda h2_stream: h2_stream.reset(),
                                   lambda h2_stream: h2_stream.link.stream.shut()],
                         ids=["reset", "close"])
def test_a_client_that_leaves_cancels_upstream(gateway, session, held, leave):
    asked = session.connect(API, HTTP2).ask()
    h2_stream = held.take_link().accept()
    leave(asked)
    assert h2_stream.wait_for_reset() == h2.CANCEL
    assert gateway.wait_for_record("response")["error"] == "client_closed"


def test_a_burst_shares_one_link_and_sessions_share_none(gateway, session, origin):
    origin.speak_http2()
    client = session.connect(API, HTTP2)
    h2_streams = [client.ask("GET", f"/{number}") for number in range(50)]
    assert {h2_stream.whole().status for h2_stream in h2_streams} == {200}
    assert session.get(f"https://{API}/").status == 200
    assert len(origin.connections) == 1
    gateway.session().use()
    assert len(origin.connections) == 2


def test_an_upstream_at_its_limit_of_streams_gets_another_link(session, held):
    client = session.connect(API, HTTP2)
    first = client.ask()
    link = held.take_link({h2.MAX_CONCURRENT_STREAMS: 1})
    waiting = link.accept()
    link.sync()
    second = client.ask()
    held.take_link().accept().respond("second")
    assert second.whole().body == b"second"
    waiting.respond("first")
    assert first.whole().body == b"first"


def test_goaway_lets_earlier_streams_end_and_moves_later_ones(session, held):
    client = session.connect(API, HTTP2)
    first = client.ask("POST", "/first", body="1")
    old = held.take_link()
    running = old.accept()
    second = client.ask("POST", "/second", body="2")
    old.accept().whole()
    old.go_away(running.id)

    moved = held.take_link().accept()
    assert (moved.whole().target, moved.message.body) == ("/second", b"2")
    moved.respond("two")
    running.respond("one")
    assert (first.whole().body, second.whole().body) == (b"one", b"two")


def test_a_refused_stream_is_sent_again_but_not_for_ever(session, origin):
    origin.speak_http2().answer(lambda _, h2_stream: h2_stream.reset(h2.REFUSED_STREAM))
    refused(session.request("POST", f"https://{API}/", body="pay"), 502, "upstream_failed")
    assert [request.body for request in origin.requests] == [b"pay"] * 4


@pytest.mark.parametrize("lose", [
    lambda h2_stream: h2_stream.reset(h2.INTERNAL_ERROR),
    lambda h2_stream: h2_stream.link.stream.shut(),
    lambda h2_stream: (h2_stream.link.go_away(h2_stream.id), h2_stream.link.stream.shut()),
], ids=["reset", "close", "goaway"])
def test_a_post_that_may_have_run_is_never_sent_twice(session, origin, lose):
    origin.speak_http2()
    session.use()
    origin.answer(lambda _, h2_stream: lose(h2_stream))
    refused(session.request("POST", f"https://{API}/pay", body="1"), 502, "upstream_failed")
    assert origin.targets == ["/", "/pay"]


def test_a_get_on_a_link_that_closes_is_sent_again(session, origin):
    origin.speak_http2().answer(
        lambda _, reply_to: reply_to.link.stream.shut() if reply_to.id > 1 else reply_to.respond())
    session.use()
    session.use()
    assert len(origin.connections) == 2


def test_secrets_are_never_indexed(gateway, origin):
    origin.speak_http2()
    session = gateway.start(credential(places=["header:x-api-key", "query:key"])).session()
    key = session.env["API_KEY"]
    session.get(f"https://{API}/", {"X-Api-Key": key, "X-Plain": "no secret is in here"})
    assert origin.last.header("x-api-key") == SECRET
    assert origin.last.h2_stream.never_indexed == {"x-api-key"}
    session.get(f"https://{API}/?key={key}")
    assert key not in origin.last.target and origin.last.h2_stream.never_indexed == {":path"}


def test_revoking_a_token_resets_its_stream_and_no_other(session, held):
    minted, client = session.mint(), session.connect(API, HTTP2)
    doomed = client.ask("GET", "/", bearer(minted["token"]))
    link = held.take_link()
    upstream = link.accept().send_head(OK)
    doomed.head()
    spared = client.ask()
    answering = link.accept()
    session.call("DELETE", f"/v1/tokens/{minted['id']}")
    assert (doomed.wait_for_reset(), upstream.wait_for_reset()) == (h2.INTERNAL_ERROR, h2.CANCEL)
    answering.respond()
    assert spared.whole().body == b"ok"


def test_the_end_of_a_session_closes_both_links(gateway, session, origin):
    origin.speak_http2()
    client = session.connect(API, HTTP2)
    client.get()
    gateway.run("session", "end", session.id)
    with pytest.raises(Cut):
        client.until(lambda: False)
    assert origin.only().stream.ended.wait(TIMEOUT)


def test_an_idle_link_is_told_to_go_away(gateway):
    client = gateway.start({"limits": {"idle_timeout": "1s"}}).session().connect(API, HTTP2)
    assert client.get().status == 200
    assert client.wait_for_goaway() == h2.NO_ERROR


def test_the_agents_api_works_over_http2(session):
    client = session.connect("postern.internal", HTTP2)
    assert client.request("POST", "/v1/tokens", body='{"credential": "api"}').status == 201
