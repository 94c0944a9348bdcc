"""Host names and addresses: what is looked up, what is dialled and what never is."""

import contextlib

import pytest

from harness import (API, OPEN, PLAIN, SECRET, TLS, UNLISTED, Origin, allow, bearer, both_schemes,
                     credential, refused, reply)

INNER = "inner.example.test"  # not pinned, so it is looked up


def private(*names):
    return {"network": {"private": list(names)}}


def refusals_of(session, authority):
    """The answers to this authority in CONNECT, in a plain request's target and in Host."""
    yield session.dial().tunnel(authority)
    yield session.dial().get(f"http://{authority}/", {"Host": authority})
    yield session.connect(API).get("/", {"Host": authority})


@both_schemes
@pytest.mark.parametrize("spelling", ["API.Example.TEST", f"{API}.", "API.Example.TEST."])
def test_every_spelling_is_the_one_name(gateway, origin, way, spelling):
    rules = allow(f"{way.scheme}://{API}", deny=[f"{API}/no"])
    session = gateway.start(rules).session()
    assert session.connect(spelling, way).get("/", bearer(session.env["API_KEY"])).status == 200
    refused(session.connect(spelling, way).get("/no"), 403, "denied")
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert origin.only().stream.sni == (API if way is TLS else None)
    assert [record["host"] for record in gateway.records("request")] == [API, API]


def test_the_one_name_is_what_is_looked_up(gateway, origin, resolver):
    resolver.point(INNER, "127.0.0.1")
    session = gateway.start(allow(f"{INNER}:{origin.port}"), private(INNER)).session()
    assert session.connect("Inner.EXAMPLE.test.", port=origin.port).get().status == 200
    assert {name for name, _ in resolver.queries} == {INNER}


def test_odd_names_get_400(gateway, origin, resolver):
    session = gateway.start(allow("*.example.test", "http://*.example.test")).session()
    for name in [f"[{API}]", f"x\0.{API}", f"{API}\0.x.test", f"%61.{API}", f"x@{API}",
                 f"{API}@{OPEN}", f"\xc3\xa9.{API}", f"a..{API}", f".{API}", f"{API}..", f"*.{API}",
                 f"a\\.{API}", "a" * 64 + f".{API}", "a." * 120 + API, f"{API}:1", ""]:
        print(repr(name))
        for response in refusals_of(session, f"{name}:443"):
            refused(response, 400, "bad_request")
    for port in ["0", "65979", "-1", "+443", "https"]:
        print(port)
        for response in refusals_of(session, f"{API}:{port}"):
            refused(response, 400, "bad_request")
    assert not origin.connections and not resolver.queries


@pytest.mark.parametrize("rules", [[], None], ids=["empty", "missing"])
def test_no_allow_list_allows_nothing(gateway, origin, rules):
    session = gateway.start({"agents": {"coder": {"allow": rules}}}).session()
    refused(session.get(f"https://{API}/", bearer(session.env["API_KEY"])), 403, "not_allowed")
    refused(session.get(f"http://{OPEN}/"), 403, "not_allowed")
    assert not origin.connections


def test_numbers_that_are_not_canonical_are_refused(gateway, origin, resolver):
    """Each spells the origin's own address, which a rule allows in its plain form."""
    rules = [f"{scheme}://127.0.0.1:{origin.port}" for scheme in ("http", "https")]
    session = gateway.start(allow(*rules)).session()
    for number in ["0x7f.1", "2130706433", "127.1", "0177.0.0.1", "127.0.0.01", "0x7f000001",
                   "127.0.1", "::ffff:127.0.0.1", "[::ffff:127.1]", "[::ffff:127.0.0.1%lo]"]:
        print(number)
        for response in refusals_of(session, f"{number}:{origin.port}"):
            refused(response, 400, "bad_request")
    assert not origin.connections and not resolver.queries
    assert session.get(f"http://{origin.address}/").status == 200


@both_schemes
@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_p3_a_name_that_resolves_to_loopback_is_blocked(gateway, origin, resolver, way, address):
    resolver.point(INNER, address)
    session = gateway.start(allow(f"{way.scheme}://{INNER}:{origin.port}")).session()
    refused(session.connect(INNER, way, origin.port).get(), 403, "address_blocked")
    assert resolver.queries and not origin.connections
    assert gateway.wait_for_record("response")["error"] == "address_blocked"


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "localhost"])
def test_a_star_does_not_reach_loopback(gateway, origin, resolver, host):
    resolver.point("localhost", "127.0.0.1")
    session = gateway.start(allow(f"http://*:{origin.port}")).session()
    response = session.connect(host, PLAIN, origin.port).get()
    assert response.error in ("address_blocked", "not_allowed")
    assert not origin.connections


def test_the_address_that_was_checked_is_the_one_dialled(gateway, origin, resolver, authority):
    resolver.point(INNER, "127.0.0.1", "127.0.0.2")
    session = gateway.start(allow(f"{INNER}:{origin.port}"), private(INNER)).session()
    with contextlib.closing(Origin(authority, "127.0.0.2", origin.port)) as second:
        assert session.get(f"https://{INNER}:{origin.port}/").status == 200
        assert origin.requests and not second.connections
    assert resolver.queries.count((INNER, 1)) == 1


def test_a_pooled_connection_does_not_get_round_the_guard(gateway, origin, resolver):
    resolver.point(INNER, "127.0.0.1")
    url = f"https://{INNER}:{origin.port}/"
    session = gateway.start(allow(url), private("*.example.test")).session()
    assert session.get(url).status == 200
    gateway.reload({"network": {"private": None}})
    refused(session.get(url), 403, "address_blocked")


def test_p2_no_secret_goes_over_plain_http_to_a_name_that_is_not_pinned(gateway, origin, resolver):
    resolver.point(INNER, "127.0.0.1")
    plain, secure = (f"{scheme}://{INNER}:{origin.port}" for scheme in ("http", "https"))
    gateway.configure(allow(plain, secure), private(INNER), credential(hosts=[plain]))
    assert "in the clear" in gateway.run("check", status=2).stderr

    session = gateway.start(credential(hosts=[secure])).session()
    refused(session.get(plain, bearer(session.env["API_KEY"])), 403, "token_scope")
    assert not origin.connections


def test_p3_what_is_refused_causes_no_query_and_no_packet(gateway, origin, resolver, way):
    rules = allow(f"GET {way.scheme}://*.example.test/ok", deny=["*.denied.example.test"],
                  ask=["*.asked.example.test"])
    session = gateway.start(rules, {"limits": {"approval_timeout": "20ms"}}).session_for(way)
    for host, path in [("c2VjcmV0.elsewhere.test", "/ok"), ("c2VjcmV0.denied.example.test", "/ok"),
                       ("c2VjcmV0.asked.example.test", "/ok"), ("c2VjcmV0.example.test", "/no"),
                       ("example.test", "/ok"), ("badexample.test", "/ok"), (UNLISTED, "/no")]:
        assert session.connect(host, way).get(path).status == 403
    refused(session.dial().tunnel("c2VjcmV0.elsewhere.test:22"), 403, "not_allowed")
    assert not resolver.queries and not origin.connections

    # The resolver does hear of a name that is allowed.
    refused(session.connect("absent.example.test", way).get("/ok"), 502, "upstream_failed")
    assert {name for name, _ in resolver.queries} == {"absent.example.test"}


def test_p3_connect_is_judged_on_host_and_port_and_dials_nothing(gateway, origin):
    session = gateway.start(allow(f"POST {API}:8443/only/this")).session()
    client = session.connect(API, port=8443)
    refused(session.dial().tunnel(f"{API}:8444"), 403, "not_allowed")
    assert gateway.records("request", method="CONNECT", port=8444)
    assert not origin.connections
    origin.answer(reply("pinned"))
    assert client.request("POST", "/only/this").body == b"pinned"
