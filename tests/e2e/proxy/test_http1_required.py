"""A server that agrees to HTTP/2 and then says HTTP_1_1_REQUIRED, as IIS does for some logins."""

import pytest

from harness import API, HTTP2, OPEN, SECRET, bearer, refused, reply
from harness import http2 as h2
from harness.origin import send_bytes


def by_reset(h2_stream):
    h2_stream.reset(h2.HTTP_1_1_REQUIRED)


def by_goaway(h2_stream):
    h2_stream.link.go_away(0, h2.HTTP_1_1_REQUIRED)


def by_goaway_after_taking_it(h2_stream):
    h2_stream.link.go_away(h2_stream.id, h2.HTTP_1_1_REQUIRED)
    h2_stream.link.stream.shut()


def require_http1(origin, say=by_reset, paths="/"):
    def script(request, to):
        if request.version == "HTTP/2" and request.target.startswith(paths):
            say(to)
        else:
            send_bytes(reply("ok"), request, to)

    origin.speak_http2().answer(script)


def versions(origin):
    return [request.version for request in origin.requests]


@pytest.mark.parametrize("say", [by_reset, by_goaway])
def test_the_request_is_sent_again_over_http1_and_so_are_later_ones(gateway, session, key, origin,
                                                                    say):
    require_http1(origin, say)
    assert session.request("POST", f"https://{API}/", bearer(key), "pay").body == b"ok"
    assert (origin.last.header("Authorization"), origin.last.body) == (f"Bearer {SECRET}", b"pay")
    origin.last.stream.shut()
    assert session.use().body == b"ok"
    assert versions(origin) == ["HTTP/2", "HTTP/1.1", "HTTP/1.1"]
    assert len(gateway.records("request")) == 2


def test_requests_that_were_sent_together_are_all_sent_again(session, origin):
    require_http1(origin, by_goaway)
    client = session.connect(OPEN, HTTP2)
    h2_streams = [client.ask("POST", "/", body="x") for _ in range(10)]
    assert [h2_stream.whole().body for h2_stream in h2_streams] == [b"ok"] * 10
    assert versions(origin).count("HTTP/1.1") == 10


@pytest.mark.parametrize("method, status", [("GET", 200), ("POST", 502)])
def test_what_may_have_run_is_repeated_only_if_idempotent(session, origin, method, status):
    require_http1(origin, by_goaway_after_taking_it)
    assert session.request(method, f"https://{OPEN}/").status == status
    assert session.request(method, f"https://{OPEN}/").status == 200


def test_a_body_too_large_to_repeat_fails_with_the_cause_and_then_passes(session, origin):
    require_http1(origin)
    said = refused(session.request("POST", f"https://{OPEN}/", body="x" * 100_000), 502,
                   "upstream_failed")
    assert "requires HTTP/1.1" in said["message"] and "send it again" in said["message"]
    assert session.request("POST", f"https://{OPEN}/", body="x" * 100_000).status == 200


def test_other_hosts_sessions_and_grpc_keep_http2_and_a_reload_forgets(gateway, session, origin):
    require_http1(origin, paths="/login")
    session.get(f"https://{OPEN}/login")
    assert versions(origin) == ["HTTP/2", "HTTP/1.1"]
    session.get(f"https://{API}/")
    gateway.session().get(f"https://{OPEN}/")
    session.connect(OPEN, HTTP2).request("POST", "/a.B/C", {"content-type": "application/grpc"}, "")
    gateway.reload()
    session.get(f"https://{OPEN}/")
    assert versions(origin)[2:] == ["HTTP/2"] * 4
