"""Checks that ordinary traffic never meets, each with the input that it is there for."""

import pytest

from harness import API, HTTP2, SECRET, Cut, bearer, chunk, chunked, refused, reply

OVERRIDE = "X-HTTP-Method-Override"


def test_odd_requests_are_refused_and_recorded(gateway, session, origin):
    cases = [
        ("M" * 33, "/", {}, 400, "method is too long"),
        ("GET", "/?a=#b", {}, 400, "query holds"),
        ("POST", "/", {OVERRIDE: "GET, DELETE"}, 400, "method override"),
        ("POST", "/", {OVERRIDE: "M" * 33}, 400, "method override"),
        ("POST", "/", [(OVERRIDE, f"M{number}") for number in range(40)], 400, "method override"),
        ("GET", "/?" + "&".join(f"p{n}=1" for n in range(5000)), {}, 431, "query parameters"),
    ]
    for method, path, headers, status, cause in cases:
        response = session.connect(API).request(method, path, headers)
        body = refused(response, status, "bad_request" if status == 400 else "too_large")
        assert cause in body["message"]
        assert gateway.wait_for_record("request", id=body["request_id"])["verdict"] == "deny"
    assert not origin.connections


def test_only_http_and_https_urls_are_proxied(session, origin):
    body = refused(session.dial().get(f"ftp://{API}/", {"Host": API}), 400, "bad_request")
    assert "scheme" in body["message"] and not origin.connections


def test_connect_needs_a_port_and_takes_no_body(session):
    for target, body in [(API, None), (f"{API}:443", "data")]:
        response = session.dial().request("CONNECT", target, {"Host": target}, body)
        assert "HOST:PORT" in refused(response, 400, "bad_request")["message"]


def test_an_api_call_has_a_bounded_body(gateway):
    response = gateway.start().admin("POST", "/v1/sessions", {"agent": "x" * (256 << 10)})
    assert response.status == 413


@pytest.mark.parametrize("given", [None, "bytes 9-0/100000", "bytes 50000-50009/50010"],
                         ids=["unstated", "backwards", "without-a-margin"])
def test_p1_a_range_that_is_not_the_one_asked_for_is_withheld(session, origin, given):
    piece = SECRET[:10]
    origin.answer(reply(piece, {"Content-Range": given} if given else {}, "206 Partial Content"))
    response = session.get(f"https://{API}/log", {"Range": "bytes=50000-50009"})
    assert "range" in refused(response, 502, "upstream_failed")["message"]


def test_a_range_that_is_shorter_than_it_says_never_looks_whole(gateway, session, origin):
    head = chunked({"Content-Range": "bytes 0-99/100"}, "206 Partial Content")
    origin.answer(head + chunk("short\n") + chunk())
    with pytest.raises(Cut):
        session.connect(API, HTTP2).get("/log", {"Range": "bytes=0-99"})
    assert gateway.wait_for_record("response")["error"] == "upstream_failed"


def test_a_narrowed_range_loses_the_digests_of_the_wider_one(session, origin):
    digests = dict.fromkeys(["Content-MD5", "Content-Digest", "X-Amz-Checksum-Crc32"], "x")
    origin.answer(reply("0123456789", {"Content-Range": "bytes 0-9/10", **digests}, "206 Part"))
    response = session.get(f"https://{API}/log", {"Range": "bytes=2-3"})
    assert response.body == b"23" and not any(map(response.header, digests))


def test_a_ca_key_that_others_can_read_or_that_is_damaged_is_not_used(gateway):
    gateway.start().stop()
    key = gateway.state / "serve/ca-key.pem"
    serve = ["serve", "--listen", "127.0.0.1:0"]
    key.chmod(0o640)
    assert "chmod 600" in gateway.run(*serve, status=1).stderr
    key.chmod(0o600)
    key.write_text(key.read_text()[:300])
    assert "remove it to have a new one" in gateway.run(*serve, status=1).stderr


def test_a_session_whose_directory_is_gone_is_still_narrowed(gateway, session, key):
    """What cannot be saved takes effect all the same, and the agent is told no path."""
    kept = gateway.state / "serve"
    with session.dial("socket") as api, session.connect(API) as client:
        moved = kept.rename(kept.with_name("moved"))
        kept.touch()
        response = api.call("POST", "/v1/session/narrow", {"scope": [f"{API}/only"]})
        kept.unlink()
        moved.rename(kept)
        assert "has taken effect" in refused(response, 503, "unavailable")["message"]
        assert str(kept).encode() not in response.body
        assert client.get("/else", bearer(key)).status == 403
