"""Every size, count and wait has a limit, which `limits:` sets."""

import re
import socket

import pytest

from harness import (API, HTTP2, OPEN, TIMEOUT, UNLISTED, Cut, chunk, chunked, eventually, refused,
                     reply)
from harness import http2 as h2
from harness.gateway import ROOT


@pytest.fixture
def limited(gateway):
    return lambda **limits: gateway.start({"limits": limits}).session()


def test_a_large_head_passes_and_a_huge_one_is_refused(session, origin):
    large, huge = ({"X-Large": "x" * size} for size in (100_000, 200_000))
    origin.answer(reply("ok", large))
    assert session.get(f"https://{API}/", large).header("X-Large") == large["X-Large"]
    assert origin.only().header("X-Large") == large["X-Large"]

    refused(session.get(f"https://{API}/", huge), 431, "too_large")
    origin.answer(reply("ok", huge))
    refused(session.get(f"https://{API}/"), 502, "upstream_failed")


def test_head_size(limited):
    refused(limited(head_size=2048).get(f"https://{API}/" + "x" * 3000), 431, "too_large")


def test_head_timeout_ends_a_head_or_a_handshake_that_was_begun(limited, origin):
    session = limited(head_timeout="1s")
    in_head, in_hello = session.connect(API), session.dial()
    in_head.send("GET / HTTP/1.1\r\nHos")
    in_hello.tunnel(f"{API}:443")
    in_hello.send(b"\x16\x03\x01")
    assert b" 200 " not in in_head.read_to_end() + in_hello.read_to_end()
    assert not origin.connections


def test_idle_timeout_closes_a_connection_with_no_request(limited):
    session = limited(idle_timeout="1s", head_timeout="1s")
    silent, used = session.dial(), session.connect(API)
    assert used.get().status == 200
    assert silent.read_to_end() == used.read_to_end() == b""


def test_connect_timeout_covers_the_handshake(gateway, limited):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        gateway.configure({"network": {"pin": {API: "%s:%d" % mute.getsockname()}}})
        refused(limited(connect_timeout="1s").get(f"https://{API}/"), 504, "upstream_timeout")


def test_response_timeout(gateway, limited, origin):
    origin.answer(b"")
    refused(limited(response_timeout="1s").get(f"https://{API}/"), 504, "upstream_timeout")
    assert origin.only().stream.ended.wait(TIMEOUT)
    record = gateway.wait_for_record("response")
    assert (record["status"], record["error"]) == (504, "upstream_timeout")


def test_stall_timeout_cuts_a_response(limited, origin):
    origin.answer(chunked() + chunk("part\n"))
    with pytest.raises(Cut):
        limited(stall_timeout="1s").get(f"https://{API}/")


def test_one_session_cannot_use_up_the_connections_of_another(gateway, limited):
    greedy = limited(connections=2)
    held = [greedy.connect(OPEN) for _ in range(2)]
    assert greedy.dial().tunnel(f"{OPEN}:443").status in (429, 503)
    gateway.session().use()
    held[0].close()
    eventually(lambda: greedy.dial().tunnel(f"{OPEN}:443").status == 200, "a free connection")


def test_tokens_counts_the_live_ones(limited):
    session = limited(tokens=2)
    first, _ = session.mint(), session.mint()
    assert session.call("POST", "/v1/tokens", {"credential": "api"}).status == 429
    session.call("DELETE", f"/v1/tokens/{first['id']}")
    session.mint()


def until_refused(ask, most=2000):
    """The first answer that is 429."""
    return next(answer for answer in (ask() for _ in range(most)) if answer.status == 429)


@pytest.mark.parametrize("ask", [
    lambda session: session.get(f"http://{OPEN}/"),
    lambda session: session.get(f"http://{UNLISTED}/"),
    lambda session: session.call("GET", "/v1/session"),
    lambda session: session.dial().tunnel(f"{OPEN}:443"),
], ids=["allowed", "refused", "call", "connect"])
def test_rate_counts_all_that_a_session_asks_and_spares_the_others(gateway, limited, ask):
    session = limited(rate=2)
    assert ask(session).status != 429
    answer = until_refused(lambda: ask(session), 200)
    assert "limits.rate" in refused(answer, 429, "rate_limited")["hint"]
    gateway.session().use()
    eventually(lambda: ask(session).status != 429, "the rate to allow another")


def test_a_flood_past_the_rate_is_counted_and_none_of_it_leaves(gateway, limited, origin):
    client = limited(rate=2).connect(OPEN)
    answers = [client.get() for _ in range(400)]
    throttled = [answer for answer in answers if answer.status == 429]
    gateway.stop()
    recorded = len(gateway.records("request", error="rate_limited"))
    counted = sum(record["errors"]["rate_limited"] for record in gateway.records("refusals"))
    assert 100 <= recorded < 200 and recorded + counted == len(throttled)
    assert len(origin.requests) == len(gateway.records("request", verdict="allow"))
    assert len(origin.requests) == len(answers) - len(throttled)


def test_sessions_counts_the_live_ones(gateway, limited):
    session = limited(sessions=1)
    assert "sessions" in gateway.run("session", "new", "coder", status=1).stderr
    gateway.run("session", "end", session.id)
    gateway.session()


def test_head_timeout_ends_a_call_whose_body_never_comes(limited):
    client = limited(head_timeout="1s").dial("socket")
    client.send(client.format("POST", "/v1/tokens", None, b"{}")[:-1])
    assert "head_timeout" in refused(client.response(), 400, "bad_request")["message"]


def test_a_method_and_its_overrides_are_bounded(session, origin):
    refused(session.connect(OPEN).request("M" * 33, "/"), 400, "bad_request")
    client = session.connect(OPEN)
    client.send(f"GET / HTTP/1.1\r\nHost: {OPEN}\r\n" + "X-HTTP-Method: GET\r\n" * 9 + "\r\n")
    refused(client.response(), 400, "bad_request")
    assert not origin.requests


def test_a_scope_has_at_most_256_rules(session):
    def narrow(count):
        return session.call("POST", "/v1/session/narrow",
                            {"scope": [f"{OPEN}/{number}" for number in range(count)]})

    assert "256" in refused(narrow(257), 400, "bad_request")["message"]
    assert narrow(256).status == 204


def test_empty_continuation_frames_end_the_connection(limited):
    """Some versions of nghttp2 have a lower bound of their own, and then end it first."""
    client = limited(head_size="16K").connect(OPEN, HTTP2)
    client.stream.send(h2.frame(h2.HEADERS, 0, 1) + h2.frame(h2.CONTINUATION, 0, 1) * 34)
    assert client.wait_for_goaway() != h2.NO_ERROR


def test_the_manual_gives_the_range_of_each_limit(gateway):
    manual = (ROOT / "docs/policy.md").read_text()
    rows = re.findall(r"(?m)^\| `(\w+)` \| \S+ \| (\S+ to \S+) \|", manual)
    gateway.configure({"limits": {key: 0 for key, _ in rows}})
    said = gateway.run("check", status=2).stderr
    ranges = re.findall(r"(\w+) is out of range; choose a value from (.*)", said)
    assert len(rows) > 10 and sorted(ranges) == sorted(rows)
