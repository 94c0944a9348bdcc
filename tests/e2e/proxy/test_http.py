"""HTTP/1.1 as real clients and servers speak it."""

import ssl
import threading
import time

import pytest

from harness import (API, OPEN, TIMEOUT, PLAIN, SECRET, TLS, Cut, bearer, both_schemes, chunk,
                     chunked, refused, reply)

CONTINUE = "HTTP/1.1 100 Continue\r\n\r\n"


def echo_target(request, stream):
    stream.send(reply(request.target))


@pytest.mark.parametrize("head, frame", [
    (chunked({"Content-Type": "text/event-stream"}), chunk),
    (chunked(), chunk),
    ("HTTP/1.1 200 OK\r\n\r\n", bytes),
    ("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", bytes),
], ids=["event-stream", "no-type", "until-close", "sized"])
def test_each_event_arrives_before_the_next_is_sent(session, key, origin, head, frame):
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/events", bearer(key))
    upstream = origin.wait().stream
    upstream.send(head)
    pieces = client.pieces(client.response_head())
    for event in [b"data: one\n\n", b'{"two":2}\n', b"data: %s\r\n\r\n" % SECRET.encode()]:
        upstream.send(frame(event))
        seen = b""
        while len(seen) < len(event):
            seen += next(pieces)
        assert seen == event.replace(SECRET.encode(), b"*" * len(SECRET))


def test_a_silent_model_outlasts_the_limits_that_are_not_meant_for_it(gateway, origin):
    short = dict.fromkeys(["head_timeout", "idle_timeout", "connect_timeout"], "1s")
    session = gateway.start({"limits": short}).session()
    origin.hold()
    before_head, in_body = session.connect(API), session.connect(API)
    before_head.ask("GET", "/")
    origin.wait(1)
    in_body.ask("GET", "/")
    origin.wait(2).stream.send(chunked())
    time.sleep(2.5)  # the silence is the input
    origin.wait(1).stream.send(reply("late"))
    origin.wait(2).stream.send(chunk("late") + chunk())
    assert before_head.response().body == in_body.response().body == b"late"


@both_schemes
def test_continue_is_relayed_and_then_the_answer(session, origin, way):
    def script(request, stream):
        assert request.header("Expect").lower() == "100-continue"
        stream.send(CONTINUE)
        stream.send(reply(stream.read_body(request).body.upper()))

    origin.answer(script, read_body=False)
    client = session.connect(API, way)
    client.ask("PUT", "/", {"Expect": "100-Continue", "Content-Length": 4})
    assert client.response().status == 100
    client.send("body")
    assert client.response().body == b"BODY"


def test_early_hints_are_relayed_and_then_the_answer(session, origin):
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/")
    origin.wait().stream.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
    hints = client.response()
    assert (hints.status, hints.header("Link")) == (103, "</a.css>")
    origin.wait().stream.send(reply("final"))
    assert client.response().body == b"final"


@both_schemes
def test_an_early_401_reaches_a_client_that_is_still_uploading(session, origin, way):
    origin.answer(reply("no", status="401 Unauthorized"), read_body=False)
    client = session.connect(API, way)
    client.ask("PUT", "/", {"Content-Length": 1 << 30})
    client.send("x" * 1000)
    response = client.response()
    assert (response.status, response.body) == (401, b"no")

    # The upstream connection still waits for that body, so it must not be used again.
    origin.answer(reply("ok"))
    assert session.connect(API, way).get().body == b"ok"
    assert origin.last.stream is not origin.requests[0].stream


@both_schemes
def test_an_early_401_reaches_curl_though_the_upstream_hangs_up(session, origin, way):
    def script(_, stream):
        stream.read_some()
        stream.send(reply("no", {"Connection": "close"}, "401 Unauthorized"))
        stream.close()

    origin.answer(script, read_body=False)
    with open(session.gateway.home / "upload", "wb") as upload:
        upload.truncate(1 << 28)
    for _ in range(5):
        done = session.run("curl", "-sS", "-H", "Expect:", "-T", "upload", f"{way.scheme}://{API}/")
        assert done.stdout == "no"


@pytest.mark.parametrize("expect", [{"Expect": "100-continue"}, {}], ids=["expect", "no-expect"])
def test_a_refusal_comes_before_the_body_is_sent(session, origin, expect):
    client = session.connect(API)
    client.ask("PUT", "/", {**expect, **bearer("theirs"), "Content-Length": 1 << 30})
    refused(client.response(), 403, "foreign_credential")
    assert not origin.connections


def test_a_refusal_survives_a_body_that_is_sent_regardless(session, origin):
    body = f"GET /smuggled HTTP/1.1\r\nHost: {API}\r\n\r\n" * 20000
    response = session.request("POST", f"https://{API}/", bearer("theirs"), body)
    refused(response, 403, "foreign_credential")
    session.use()
    assert origin.targets == ["/"]


@both_schemes
def test_upstream_connections_are_pooled_by_name(session, origin, way):
    for host in (API, API, OPEN, API, OPEN):
        assert session.connect(host, way).get().status == 200
    assert len(origin.connections) == 2
    if way is TLS:
        assert all(request.stream.sni == request.header("Host") for request in origin.requests)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("close", ["notify_close", "shut"])
def test_an_idle_connection_that_the_upstream_closed_is_no_error(session, origin, method, close):
    def answer_and_close(_, stream):
        stream.send(reply("ok"))
        getattr(stream, close)()
        stream.shut()
        closed.set()

    closed = threading.Event()
    origin.answer(answer_and_close)
    client = session.connect(API)
    assert client.get("/first").status == 200
    assert closed.wait(TIMEOUT)
    assert client.request(method, "/second", body="x").status == 200
    assert origin.targets == ["/first", "/second"]


def drop_requests(count):
    """Closes the connection in place of the next `count` answers."""
    left = iter(range(count, 0, -1))
    return lambda _, stream: stream.close() if next(left, 0) else stream.send(reply("ok"))


def test_a_get_that_meets_the_close_is_tried_again(session, key, origin):
    session.use()
    origin.answer(drop_requests(1))
    assert session.get(f"https://{API}/again", bearer(key)).status == 200
    assert origin.targets == ["/", "/again", "/again"]
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"


@pytest.mark.parametrize("method, body, arrivals", [
    ("GET", None, 2), ("POST", "pay", 1), ("POST", "", 1), ("PATCH", "x", 1)])
def test_a_get_is_tried_twice_at_most_and_a_post_once(session, origin, method, body, arrivals):
    session.use()
    origin.answer(drop_requests(5))
    refused(session.request(method, f"https://{API}/x", body=body), 502, "upstream_failed")
    assert origin.targets.count("/x") == arrivals


def test_a_put_is_tried_again_whole_or_not_at_all(session, origin):
    session.use()
    origin.answer(drop_requests(1))
    response = session.request("PUT", f"https://{API}/x", body="x" * 300_000)
    assert response.status == (200 if origin.targets.count("/x") == 2 else 502)
    assert {len(request.body) for request in origin.requests[1:]} == {300_000}


@pytest.mark.parametrize("framing", ["Transfer-Encoding: chunked", "Content-Length: 1234"])
@pytest.mark.parametrize("method, status", [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_a_response_with_no_body_ends_at_its_head(session, key, origin, method, status, framing):
    origin.answer(f"HTTP/1.1 {status} Whatever\r\n{framing}\r\n\r\n")
    client = session.connect(API)
    response = client.request(method, "/", bearer(key))
    assert response.status == status
    if method == "HEAD" and "1234" in framing:
        assert response.header("Content-Length") == "1234"
    origin.answer(reply("next"))
    assert client.get().body == b"next"


def test_the_refusal_of_a_head_has_no_body(session):
    client = session.connect(API)
    client.send(client.format("HEAD", "/", {**bearer("theirs"), "Connection": "close"}))
    assert client.response("HEAD").error == "foreign_credential"
    assert client.read_to_end() == b""


@both_schemes
def test_targets_are_forwarded_as_they_came(session, origin, way):
    targets = [
        "/@scope%2fname",
        "/a%20b/%7Ec//d;v=1/",
        "/bucket/k%2By?X-Amz-Credential=AKIA%2F20250101%2fs3&X-Amz-Signature=a+b%3D&empty=&flag",
        "/?",
        "/search?q=[a]|{b}&r=100%",
    ]
    client = session.connect(API, way)
    assert [client.get(target).status for target in targets] == [200] * len(targets)
    assert origin.targets == targets


@pytest.mark.parametrize("host", [OPEN, f"{OPEN}:443"])
def test_host_is_forwarded_as_it_came(session, origin, host):
    session.connect(OPEN).get("/", {"Host": host})
    assert origin.only().header("Host") == host


def test_headers_keep_their_order_case_and_repeats(session, origin):
    sent = [("x-b", "1"), ("X-A", "caf\xe9"), ("x-b", "2"), ("X-Empty", ""), ("Cookie", "a=1")]
    cookies = [("Set-Cookie", "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"), ("Set-Cookie", "b=2")]
    origin.answer(reply("ok", cookies, "299 Fine By Me"))
    response = session.get(f"https://{OPEN}/", sent)
    assert [header for header in origin.only().headers if header in sent] == sent
    assert response.all("Set-Cookie") == [value for _, value in cookies]
    assert (response.status, response.reason) == (299, "Fine By Me")


@both_schemes
def test_hop_by_hop_headers_are_dropped(session, origin, way):
    hop = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5",
           "Proxy-Connection": "keep-alive"}
    origin.answer(reply("ok", {**hop, "Alt-Svc": 'h3=":443"'}))
    client = session.connect(OPEN, way)
    client.default_headers.setdefault("Proxy-Authorization", "Basic eDp5")
    response = client.get("/", hop)
    assert response.status == 200
    for message in (origin.only(), response):
        for name in (b"x-hop", b"keep-alive:", b"proxy-connection", b"proxy-auth", b"alt-svc"):
            assert name not in message.head.lower()


def test_chunked_bodies_and_trailers_pass_both_ways(session, origin):
    origin.answer(chunked() + b"2;ext=1\r\nok\r\n0\r\nX-Sum: down\r\n\r\n")
    client = session.connect(OPEN)
    client.ask("POST", "/", {"Transfer-Encoding": "chunked"})
    client.send(b"A\r\n0123456789\r\n1;x\r\n!\r\n0\r\n\r\n")
    response = client.response()
    assert origin.only().body == b"0123456789!"
    assert (response.body, response.trailers) == (b"ok", [("X-Sum", "down")])


def test_a_declined_upgrade_is_a_plain_exchange(session, origin):
    client = session.connect(OPEN)
    assert client.get("/", {"Connection": "Upgrade", "Upgrade": "websocket"}).body == b"ok"
    refused(client.get("/", {"Host": API}), 421, "host_mismatch")


def test_p2_a_redirect_is_not_followed(session, key, origin):
    origin.answer(reply("", {"Location": f"https://{OPEN}/next"}, "307 Temporary Redirect"))
    response = session.get(f"https://{API}/", bearer(key))
    assert (response.status, response.header("Location")) == (307, f"https://{OPEN}/next")
    assert origin.targets == ["/"]


def answer_and_end(data, ending):
    def script(_, stream):
        stream.send(data)
        getattr(stream, ending)()

    return script


@both_schemes
@pytest.mark.parametrize("data", [
    reply("whole"), chunked() + chunk("whole") + chunk(), "HTTP/1.0 200 OK\r\n\r\nwhole",
], ids=["sized", "chunked", "until-close"])
def test_a_complete_response_needs_no_close_notify(session, key, origin, way, data):
    origin.answer(answer_and_end(data, "shut"))
    assert session.connect(API, way).get("/", bearer(key)).body == b"whole"


@both_schemes
@pytest.mark.parametrize("data, ending", [
    (reply("part\nmore")[:-4], "shut"),
    (chunked() + chunk("part\n"), "shut"),
    (chunked() + b"9\r\npart\n", "shut"),
    (chunked() + chunk("part\n") + b"0\r\n", "shut"),
    (chunked() + chunk("part\n"), "reset"),
    ("HTTP/1.1 200 OK\r\n\r\npart\n", "reset"),
], ids=["sized", "between-chunks", "in-a-chunk", "in-trailers", "chunked-reset", "until-reset"])
def test_a_cut_response_never_looks_whole(gateway, session, origin, way, data, ending):
    origin.hold()
    client = session.connect(API, way)
    client.ask("GET", "/")
    origin.wait().stream.send(data)
    response = client.response_head()
    getattr(origin.wait().stream, ending)()
    with pytest.raises(Cut):
        client.read_body(response)
    assert gateway.wait_for_record("response")["error"] == "upstream_failed"


@both_schemes
def test_a_cut_response_never_looks_whole_to_an_http_1_0_client(session, origin, way):
    origin.hold()
    client = session.connect(API, way)
    client.send(client.format("GET", "/", version="HTTP/1.0"))
    origin.wait().stream.send(chunked() + chunk("part\n"))
    response = client.response_head()
    origin.wait().stream.shut()
    with pytest.raises(Cut):
        client.read_body(response)


def test_a_cut_head_is_a_502(session, origin):
    origin.answer(answer_and_end("HTTP/1.1 200 OK\r\nContent-Le", "shut"))
    refused(session.get(f"https://{API}/"), 502, "upstream_failed")


def test_a_cut_upload_never_looks_whole_to_the_upstream(session, origin):
    origin.answer(lambda request, stream: stream.read_body(request), read_body=False)
    client = session.connect(API)
    client.ask("POST", "/", {"Transfer-Encoding": "chunked"})
    client.send(chunk("part"))
    upstream = origin.wait().stream
    client.close()
    assert upstream.ended.wait(TIMEOUT)
    assert not upstream.received.endswith(b"\r\n" + chunk())


def test_a_client_that_leaves_frees_its_upstream(session, origin):
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/")
    origin.wait().stream.send(chunked())
    client.response_head()
    client.reset()
    assert origin.wait().stream.read_to_end() == b""


@pytest.mark.parametrize("cut", [0, 3, 5, 20])
def test_a_hello_may_share_a_packet_with_connect_and_a_record_may_pause(session, cut):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = session.tls_context().wrap_bio(incoming, outgoing, server_hostname=API)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    client = session.dial()
    client.send(client.format_connect(f"{API}:443") + outgoing.read())
    assert client.response("CONNECT").status == 200

    def drive(step, *arguments):
        while True:
            try:
                return step(*arguments)
            except ssl.SSLWantReadError:
                client.send(outgoing.read())
                data = client.read_some()
                assert data
                incoming.write(data)

    drive(tls.do_handshake)
    client.send(outgoing.read())
    tls.write(f"GET / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
    client.send(outgoing.read(cut))
    time.sleep(0.3)  # a connection that is quiet for so long gives up its buffers
    assert drive(tls.read).startswith(b"HTTP/1.1 200 ")


def test_a_plain_request_may_share_a_packet_with_connect(session):
    client = session.dial()
    request = f"GET / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode()
    client.send(client.format_connect(f"{API}:80") + request)
    assert client.response("CONNECT").status == 200
    assert client.response().body == b"ok"


@both_schemes
def test_pipelined_requests_are_answered_in_order(session, origin, way):
    origin.answer(echo_target)
    client = session.connect(API, way)
    targets = [f"/{number}" for number in range(200)]
    client.send(b"".join(client.format("POST", target, body="x" * 100) for target in targets))
    assert [client.response().body.decode() for _ in targets] == targets == origin.targets


def test_a_request_may_come_a_byte_at_a_time(session, key, origin):
    client = session.connect(API)
    for byte in client.format("POST", "/", bearer(key), "body"):
        client.send(bytes([byte]))
    assert client.response().status == 200
    assert origin.only().body == b"body"


@both_schemes
def test_http_1_0_gets_no_chunks_and_a_clean_close(session, origin, way):
    origin.answer(CONTINUE.encode() + chunked() + chunk("old") + chunk())
    client = session.connect(API, way)
    del client.default_headers["Host"]
    client.send(client.format("GET", "/", version="HTTP/1.0"))
    response = client.response()
    assert (response.body, response.header("Transfer-Encoding")) == (b"old", None)
    assert client.read_to_end() == b""
    assert origin.only().header("Host") == API


def test_many_exchanges_at_once_keep_to_their_own_answers(session, key, origin):
    origin.hold()
    clients = {f"/{number}": session.connect(API, PLAIN) for number in range(200)}
    for target, client in clients.items():
        client.ask("GET", target, bearer(key))
    origin.wait(len(clients))
    for request in reversed(origin.requests):
        echo_target(request, request.stream)
    assert [client.response().body.decode() for client in clients.values()] == list(clients)


@both_schemes
def test_a_half_closed_client_gets_its_answers(session, origin, way):
    origin.answer(echo_target)
    client = session.connect(API, way)
    client.send(client.format("POST", "/1", body="x") + client.format("GET", "/2"))
    client.shut()
    assert [client.response().body, client.response().body] == [b"/1", b"/2"]
    assert client.read_to_end() == b""


def test_p7_a_killed_proxy_resets_a_body_that_ends_at_the_close(gateway, session, origin):
    origin.answer(chunked() + chunk("part\n"))
    client = session.connect(API, PLAIN)
    client.send(client.format("GET", "/", version="HTTP/1.0"))
    response = client.response_head()
    gateway.kill_child("postern-proxy")
    with pytest.raises(Cut):
        client.read_body(response)
