"""A message that two parsers could read differently goes no further."""

import pytest

from harness import API, OPEN, Cut, both_schemes, chunked, refused, reply

AMBIGUOUS_FIELDS = {
    "both-lengths": "Content-Length: 5\r\nTransfer-Encoding: chunked",
    "both-lengths-reversed": "Transfer-Encoding: chunked\r\nContent-Length: 5",
    "two-lengths": "Content-Length: 5\r\nContent-Length: 6",
    "a-list-of-lengths": "Content-Length: 5, 6",
    "a-signed-length": "Content-Length: +5",
    "a-hex-length": "Content-Length: 0x5",
    "an-empty-length": "Content-Length:",
    "a-length-that-overflows": "Content-Length: 18446744073709551621",
    "xchunked": "Transfer-Encoding: xchunked",
    "quoted-chunked": 'Transfer-Encoding: "chunked"',
    "chunked-twice": "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
    "chunked-then-identity": "Transfer-Encoding: chunked, identity",
    "chunked-after-a-vertical-tab": "Transfer-Encoding:\vchunked",
    "a-bare-cr": "X-A: 1\rContent-Length: 5",
    "a-nul": "X-A: 1\0002",
    "a-folded-line": "X-A: 1\r\n Content-Length: 5",
    "a-space-before-the-colon": "Content-Length : 5",
    "no-colon": "Content-Length 5",
}
# In a response these are repaired: see test_odd_responses.py.
MALFORMED_FIELDS = {
    "no-name": ": 5",
    "any-folded-line": "X-A: 1\r\n 2",
    "any-space-before-a-colon": "X-A : 1",
    "a-bare-lf": "X-A: 1\nX-B: 2",
    "a-control-character": "X-A: 1\x012",
    "equal-lengths": "Content-Length: 5\r\nContent-Length: 5",
    "a-list-of-equal-lengths": "Content-Length: 5, 5",
    "identity": "Transfer-Encoding: identity",
}
BAD_HEADS = {
    **{name: f"POST {{}}/ HTTP/1.1\r\nHost: {API}\r\n{fields}"
       for name, fields in {**AMBIGUOUS_FIELDS, **MALFORMED_FIELDS}.items()},
    "chunked-in-1.0": f"POST {{}}/ HTTP/1.0\r\nHost: {API}\r\nTransfer-Encoding: chunked",
    "a-space-in-the-target": f"GET {{}}/a b HTTP/1.1\r\nHost: {API}",
    "a-tab-in-the-first-line": f"GET\t{{}}/ HTTP/1.1\r\nHost: {API}",
}
BAD_CHUNKS = {
    "a-prefix": "0x2\r\nab\r\n",
    "a-sign": "+2\r\nab\r\n",
    "an-overflow": "10000000000000002\r\nab\r\n",
    "a-bare-lf-in-an-extension": "2;x\nab\r\n",
    "an-open-quote-in-an-extension": '2;x="\r\nab\r\n',
    "an-escaped-last-quote": '2;x="\\"\r\nab\r\n',
    "too-much-data": "2\r\nabcd\r\n",
}
BAD_REQUEST_CHUNKS = {
    **BAD_CHUNKS,
    "a-bare-lf": "2\nab\r\n",
    "a-bare-lf-after-data": "2\r\nab\n",
    "an-extension-with-no-name": "2;\r\nab\r\n",
    "an-extension-with-an-empty-value": "2;x=\r\nab\r\n",
    "a-space-in-an-extension": "2;x y\r\nab\r\n",
}


@both_schemes
def test_an_ambiguous_request_gets_400_and_a_close(session, origin, way):
    for name, head in BAD_HEADS.items():
        print(name)
        client = session.connect(API, way)
        login = client.default_headers.get("Proxy-Authorization", "none")
        first_line, fields = head.format(client.prefix).split("\r\n", 1)
        client.send(f"{first_line}\r\nProxy-Authorization: {login}\r\n{fields}\r\n\r\n0\r\n\r\n"
                    .encode() + client.format("GET", "/smuggled"))
        refused(client.response(), 400, "bad_request")
        assert client.read_to_end() == b""
    assert not origin.connections


@both_schemes
@pytest.mark.parametrize("hosts", [[], [API, OPEN]], ids=["none", "two"])
def test_a_request_has_exactly_one_host(session, origin, way, hosts):
    client = session.connect(API, way)
    del client.default_headers["Host"]
    refused(client.get("/", [("Host", host) for host in hosts]), 400, "bad_request")
    assert not origin.connections


@pytest.mark.parametrize("chunks", BAD_REQUEST_CHUNKS.values(), ids=BAD_REQUEST_CHUNKS)
def test_a_bad_chunk_never_completes_a_request(session, origin, chunks):
    client = session.connect(API)
    client.send(client.format("POST", "/", {"Transfer-Encoding": "chunked"})
                + f"{chunks}0\r\n\r\n".encode() + client.format("GET", "/smuggled"))
    refused(client.response(), 400, "bad_request")
    assert client.read_to_end() == b""
    assert not origin.requests


def test_an_ambiguous_response_is_a_502_and_its_connection_is_dropped(session, origin):
    heads = [f"HTTP/1.1 200 OK\r\n{fields}" for fields in AMBIGUOUS_FIELDS.values()]
    heads += ["HTTP/1.1 20 OK", "HTTP/1.1 2000 OK", "SSH-2.0-OpenSSH", "HTTP/1.1 101 Unasked"]
    for head in heads:
        print(repr(head))
        origin.answer(f"{head}\r\n\r\n0\r\n\r\n")
        refused(session.get(f"https://{API}/"), 502, "upstream_failed")
    assert len(origin.connections) == len(heads)


@pytest.mark.parametrize("chunks", BAD_CHUNKS.values(), ids=BAD_CHUNKS)
def test_a_bad_chunk_never_completes_a_response(session, origin, chunks):
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/")
    origin.wait().stream.send(chunked())
    response = client.response_head()
    origin.wait().stream.send(f"{chunks}0\r\n\r\n")
    with pytest.raises(Cut):
        client.read_body(response)


def test_a_response_that_nobody_asked_for_reaches_nobody(session, origin):
    origin.answer(reply("first") + reply("planted"))
    client = session.connect(API)
    assert client.get().body == b"first"
    origin.answer(reply("second"))
    assert client.get().body == b"second"


def test_the_upstream_sees_exactly_the_requests_that_were_logged(gateway, session, origin):
    inner = f"GET /inner HTTP/1.1\r\nHost: {API}\r\n\r\n"
    for path, headers in [("/plain", {}), ("/hop", {"Connection": "Content-Length"})]:
        for method in ("GET", "POST"):
            session.request(method, f"https://{API}{path}", headers, inner)
    logged = [(record["method"], record["path"])
              for record in gateway.records("request", verdict="allow")]
    assert logged == [(request.method, request.target) for request in origin.requests]
    assert len(logged) >= 2 and all(request.body == inner.encode() for request in origin.requests)


def test_an_unreadable_request_is_recorded(gateway, session):
    client = session.connect(API)
    client.ask("POST", "/odd", {"Content-Length": "+5"})
    body = refused(client.response(), 400, "bad_request")
    [record] = gateway.records("request", id=body["request_id"])
    assert record["session"] == session.id and record["verdict"] != "allow"
