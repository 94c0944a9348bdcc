"""One table of cases, with the same outcome by every way in."""

from dataclasses import dataclass, field, replace

import pytest

from harness import (API, HTTP2, OPEN, OTHER, SECRET, TLS, UNLISTED, WAYS_IN, allow, basic, bearer,
                     refused, reply, stars, websocket)
from harness.capture import CapturedSession
from harness.client import PLAIN_IN_CONNECT, Way
from harness.origin import send_bytes
from harness.sandbox import Box


@dataclass(frozen=True)
class Route:
    way: Way
    upstream_http2: bool = False
    headers: dict = field(default_factory=dict)  # go with every request


ROUTES = {
    **{way.name: Route(way) for way in WAYS_IN},
    **{f"{way}-to-http2": Route(way, upstream_http2=True) for way in (TLS, HTTP2)},
    **{f"captured-{way.name.removesuffix('-in-connect')}": Route(replace(way, listener="captured"))
       for way in (PLAIN_IN_CONNECT, TLS, HTTP2)},
    "websocket": Route(TLS, headers=websocket.UPGRADE),
}
pytestmark = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)

RULES = allow(
    *(f"{methods}{scheme}://{where}" for scheme in ("http", "https") for methods, where in [
        ("GET,POST ", f"{API}/v1/**"),
        ("PUT ", f"{API}/repos/*/pulls"),
        ("GET ", OTHER),
        ("", OPEN),
    ]),
    deny=[f"{API}/v1/admin/**"],
    ask=[f"POST {API}/v1/refunds"],
)
FORGED = "pst_" + "A" * 32


@dataclass
class Case:
    """In `headers`, {key} is the placeholder. `arrives` is what the origin must then see."""

    request: str
    headers: dict = field(default_factory=dict)
    host: str = API
    refusal: tuple = None
    arrives: dict = field(default_factory=dict)


NOT_ALLOWED, DENIED, BAD = (403, "not_allowed"), (403, "denied"), (400, "bad_request")
FOREIGN = (403, "foreign_credential")
KEY = bearer("{key}")

POLICY = {
    "allowed": Case("GET /v1/things?page=2"),
    "the root of a double star": Case("GET /v1"),
    "a longer segment": Case("GET /v1x", refusal=NOT_ALLOWED),
    "another method": Case("DELETE /v1/things", refusal=NOT_ALLOWED),
    "an unlisted host": Case("GET /", host=UNLISTED, refusal=NOT_ALLOWED),
    "one segment for a star": Case("PUT /repos/a/pulls"),
    "two segments for a star": Case("PUT /repos/a/b/pulls", refusal=NOT_ALLOWED),
    "an escaped slash for a star": Case("PUT /repos/a%2Fb/pulls", refusal=NOT_ALLOWED),
    "an unreserved escape": Case("GET /%761/things"),
    "an allowed path in the query": Case("GET /x?/v1/things", refusal=NOT_ALLOWED),
    "a denied path in the query": Case("GET /v1/x?/v1/admin/../"),
    "deny": Case("GET /v1/admin/users", KEY, refusal=DENIED),
    "deny in capitals": Case("GET /v1/ADMIN", refusal=DENIED),
    "deny with escapes": Case("GET /v1/%61dmin%2fusers", refusal=DENIED),
    "deny with doubled slashes": Case("GET /v1//admin/", refusal=DENIED),
    "deny with a parameter": Case("GET /v1/admin;x=1/users", refusal=DENIED),
    "ask": Case("POST /v1/refunds", refusal=(403, "approval_timeout")),
    "an allowed override": Case("POST /v1/x", {"X-HTTP-Method-Override": "GET"}),
    **{name: Case("POST /v1/x", {name: "delete"}, refusal=NOT_ALLOWED)
       for name in ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")},
    **{f"the override {query}": Case(f"POST /v1/x?{query}", refusal=NOT_ALLOWED)
       for query in ("_method=DELETE", "%5Fmethod=%44ELETE", "a=1;_method=DELETE")},
    "an escaped override that is allowed": Case("POST /v1/x?_method=%47ET"),
    "an override that hides the method": Case(
        "DELETE /v1/x", {"X-HTTP-Method-Override": "GET"}, refusal=NOT_ALLOWED),
    **{f"the dot segment {dots}": Case(f"GET /v1/x{dots}admin", refusal=BAD)
       for dots in ("/../", "/./", "/%2e%2E/", "/.%2e/", "/..;x/", "%2F..%2f", "\\..\\",
                    "%5c..%5C")},
    "dots that are no segment": Case("GET /v1/a..b/.well-known/..."),
}
INJECTION = {
    "a bearer token": Case("GET /v1/x", KEY, arrives=bearer(SECRET)),
    "another scheme": Case("GET /v1/x", {"authorization": "token {key}"},
                           arrives={"Authorization": f"token {SECRET}"}),
    **{name: Case("GET /v1/x", {name: "{key}"}, arrives={name: SECRET})
       for name in ("X-Api-Key", "api-key", "X-Goog-Api-Key", "PRIVATE-TOKEN")},
    "two places": Case("GET /v1/x", {**KEY, "X-Api-Key": "{key}"},
                       arrives={**bearer(SECRET), "X-Api-Key": SECRET}),
    "no token": Case("GET /v1/x", arrives={"Authorization": None}),
    "a token in no place": Case("GET /v1/x", {"User-Agent": "{key}"},
                                arrives={"User-Agent": "{key}"}),
    "a forged token": Case("GET /v1/x", bearer(FORGED), refusal=(403, "token_invalid")),
    "another credential's host": Case("GET /", KEY, OTHER, refusal=(403, "token_scope")),
    "a host with no credential": Case("GET /", KEY, OPEN, refusal=(403, "token_scope")),
    "a foreign key": Case("GET /v1/x", bearer("sk-theirs"), refusal=FOREIGN),
    "a foreign login": Case("GET /v1/x", {"Authorization": basic("a", "b")}, refusal=FOREIGN),
    "a foreign key beside a token": Case("GET /v1/x", {**KEY, "X-Api-Key": "sk-theirs"},
                                         refusal=FOREIGN),
    "an own key elsewhere": Case("GET /", bearer("mine"), OPEN, arrives=bearer("mine")),
    "a cookie": Case("GET /v1/x", {**KEY, "Cookie": "id=theirs"}, arrives={"Cookie": None}),
}


def fill(headers, key):
    return {name: value and value.replace("{key}", key) for name, value in headers.items()}


def answer(origin, body, headers=None):
    """A request for a WebSocket gets the body as a message."""
    origin.answer(lambda request, to: send_bytes(
        websocket.switch(headers) + websocket.frame(websocket.TEXT, body)
        if request.header("Upgrade") else reply(body, headers), request, to))


def fetch(session, route, host, method, target, headers=None):
    with session.connect(host, route.way) as connection:
        response = connection.request(method, target, {**route.headers, **(headers or {})})
        if response.status == 101:
            response.body = websocket.read_message(connection)[1]
    return response


def check(case, session, origin, route):
    key = session.env["API_KEY"]
    method, target = case.request.split()
    before = len(origin.requests)
    response = fetch(session, route, case.host, method, target, fill(case.headers, key))
    if case.refusal:
        refused(response, *case.refusal)
        assert len(origin.requests) == before
        return
    status = 101 if route.headers and method == "GET" else 200
    assert (response.status, response.body) == (status, b"ok"), response
    [request] = origin.requests[before:]
    assert (request.method, request.target, request.header("Host")) == (method, target, case.host)
    assert request.stream.tls == (route.way.scheme == "https")
    assert (request.version == "HTTP/2") == route.upstream_http2
    assert {name: request.header(name) for name in case.arrives} == fill(case.arrives, key)


@pytest.fixture
def session(gateway, origin, route, programs):
    answer(origin, "ok")
    if route.upstream_http2:
        origin.speak_http2()
    gateway.configure(RULES, {"limits": {"approval_timeout": "20ms"}})
    if route.way.listener == "captured":
        return CapturedSession(Box(gateway, programs, "user"))
    return gateway.start().session_for(route.way)


@pytest.mark.parametrize("table", [POLICY, INJECTION], ids=["policy", "injection"])
def test_every_way_in_gives_the_same_verdict(session, origin, route, table):
    failures = []
    for name, case in table.items():
        try:
            check(case, session, origin, route)
        except AssertionError as failure:
            failures.append(f"{name}: {failure}")
    assert not failures, "\n".join(failures)


def test_every_way_in_is_scrubbed(session, key, origin, route):
    answer(origin, f"[{SECRET}]", {"X-Echo": SECRET})
    response = fetch(session, route, API, "GET", "/v1/echo", bearer(key))
    assert response.body == b"[%s]" % stars(SECRET)
    assert response.header("X-Echo").encode() == stars(SECRET)


def test_every_way_in_is_recorded_and_refuses_trace(gateway, session, key, origin, route):
    assert fetch(session, route, API, "GET", "/v1/x?q=1", bearer(key)).body == b"ok"
    [record] = gateway.records("request", session=session.id, method="GET")
    assert (record["host"], record["path"], record["credential"]) == (API, "/v1/x", "api")

    response = fetch(session, route, OPEN, "TRACE", "/")
    assert response.status in (400, 403) and response.error
    assert origin.targets == ["/v1/x?q=1"]
