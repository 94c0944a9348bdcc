"""Each kind of the soak's traffic. A kind makes `count` requests, and asserts every answer.

The frequent kinds have many requests open at once, so that a busy machine's delays do not add up.
"""

import functools
import json
import random

from harness import API, HTTP2, OTHER, TLS, bearer, stars
from harness.client import Session
from harness.http2 import END_HEADERS, END_STREAM, HEADERS, WINDOW_UPDATE, frame, word

CANARY = "canary-soak-"
AT_ONCE = 25
STREAMS = 50
LARGE = random.Random(0).randbytes(2 << 20)
EVENTS = 200
EVENT = b'data: <!--# echo var="http_authorization" -->\n\n'
# API's upstream speaks HTTP/1.1, and OTHER's HTTP/2.
HOSTS = (API, OTHER)


def secret(generation):
    return f"{CANARY}{generation:06}-Lm3T7vXw9Zq"


ECHO = b"Bearer " + stars(secret(0))


def key(session):
    return bearer(session.env["API_KEY"])


def require_echo(response):
    assert (response.status, response.body) == (200, ECHO), response


@functools.cache
def crew(session, host, kind):
    """Connections that one kind keeps from round to round. No host means the agent's API."""
    return [session.connect(host) if host else session.dial("socket") for _ in range(AT_ONCE)]


def side_by_side(clients, requests):
    for at in range(0, len(requests), AT_ONCE):
        batch = list(zip(clients, requests[at:at + AT_ONCE]))
        for client, request in batch:
            client.send(request)
        yield from (client.response() for client, _ in batch)


def every_way(session, count):
    """A new connection each time, with each protocol on either leg in turn."""
    for number in range(count):
        with session.connect(HOSTS[number // 2 % 2], (TLS, HTTP2)[number % 2]) as client:
            yield client


def read_echoes(stream, count):
    """Parsing so many answers would cost Python far more than they cost Postern.

    Only the origin's 200 has this text. Any other answer leaves the count short, and so times out.
    """
    received = b""
    while received.count(ECHO) < count:
        try:
            data = stream.read_some()
        except TimeoutError:
            data = b""
        assert data, f"an answer is missing among {received[-2000:]!r}"
        received += data
    assert received.count(ECHO) == count and CANARY.encode() not in received


def http1(session, count):
    clients = [client for host in HOSTS for client in crew(session, host, http1)]
    each = count // len(clients)
    for client in clients:
        client.send(client.format("GET", "/echo", key(session)) * each)
    for client in clients:
        read_echoes(client, each)


def http2(session, count):
    for host in HOSTS:
        with session.connect(host, HTTP2) as link:
            # Fields that are never indexed make the same bytes each time.
            block = link.encoder.encode(
                [(*field, True) for field in link.fields("GET", "/echo", key(session))])
            link.send(WINDOW_UPDATE, 0, 0, word(count * len(ECHO)))
            ids = range(1, 2 * count // len(HOSTS), 2)
            for at in range(0, len(ids), STREAMS):
                link.stream.send(b"".join(frame(HEADERS, END_HEADERS | END_STREAM, number, block)
                                          for number in ids[at:at + STREAMS]))
                read_echoes(link.stream, len(ids[at:at + STREAMS]))


def new_connections(session, count):
    for client in every_way(session, count):
        require_echo(client.get("/echo", key(session)))


def refusals(session, count):
    cases = [("/denied", key(session), "denied"),
             ("/echo", bearer("pst_" + "x" * 32), "token_invalid"),
             ("/echo", bearer("sk-the-agents-own"), "foreign_credential")]
    cases = [cases[number % len(cases)] for number in range(count)]
    clients = crew(session, API, refusals)
    requests = [clients[0].format("GET", path, headers) for path, headers, _ in cases]
    for response, (_, _, code) in zip(side_by_side(clients, requests), cases, strict=True):
        assert response.error == code, response


def mints_and_uses(session, count):
    terms = json.dumps({"credential": "api", "scope": [f"GET {API}/echo"], "uses": 1})
    callers, clients = (crew(session, host, mints_and_uses) for host in (None, API))
    mints = [callers[0].format("POST", "/v1/tokens", body=terms)] * (count // 2)
    tokens = [response.json()["token"] for response in side_by_side(callers, mints)]
    uses = [clients[0].format("GET", "/echo", bearer(token)) for token in tokens]
    for response in side_by_side(clients, uses):
        require_echo(response)


def downloads(session, count):
    for client in every_way(session, count):
        assert client.get("/large", key(session)).body == LARGE


def uploads(session, count):
    """nginx answers before it has read the body."""
    for client in every_way(session, count):
        require_echo(client.request("POST", "/echo", key(session), LARGE[:48 << 10]))


def streams(session, count):
    for client in every_way(session, count):
        assert client.get("/stream", key(session)).body == b"data: %s\n\n" % ECHO * EVENTS


def aborts(session, count):
    """The client leaves at once, or in the middle of the answer."""
    for number, client in enumerate(every_way(session, count)):
        h2_stream = client.ask("GET", "/large", key(session))
        if number // 4 % 2:
            assert (h2_stream.head() if h2_stream else client.response_head()).status == 200
        (h2_stream or client).reset()


def sessions(session, count):
    """Each ends with a connection open and a token unused."""
    gateway = session.gateway
    for _ in range(count // 2):
        made = Session(gateway, gateway.admin("POST", "/v1/sessions", {"agent": "coder"}).json())
        made.mint()
        with made.connect(API) as client:
            require_echo(client.get("/echo", key(made)))
            assert gateway.admin("DELETE", f"/v1/sessions/{made.id}").status == 204
            assert client.read_to_end() == b""


MIX = {http1: 10000, http2: 9000, refusals: 430, mints_and_uses: 500, new_connections: 32,
       downloads: 4, uploads: 8, streams: 8, aborts: 8, sessions: 10}
