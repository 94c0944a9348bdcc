"""P1 where an upstream has kept a secret, and serves it again to a request that has no token."""

import pytest

from harness import API, OPEN, SECRET, basic, bearer, refused, reply, stars


def test_p1_a_later_session_sees_stars(gateway, session, origin):
    session.use()
    gateway.run("session", "end", session.id)
    origin.answer(reply(SECRET))
    assert gateway.session().get(f"https://{API}/log").body == stars(SECRET)


def test_p1_a_host_stays_scrubbed_when_its_credential_is_removed(gateway, session, origin):
    session.use()
    gateway.reload({"credentials": {"api": None}, "agents": {"coder": {"credentials": ["other"]}}})
    origin.answer(reply(SECRET))
    assert session.get(f"https://{API}/log").body == stars(SECRET)


def test_p1_an_unscrubbed_request_ends_when_its_host_gets_a_credential(gateway, session, origin):
    origin.hold()
    client = session.connect(OPEN)
    client.ask("GET", "/tail")
    origin.wait()
    gateway.reload({"credentials": {"api": {"hosts": [API, OPEN]}}})
    refused(client.response(), 503, "unavailable")


@pytest.mark.parametrize("user, is_name", [
    ("3f2b8c1e-9d4a-4b7e-8a21-5c6d7e8f9a0b", False),
    ("key_abcdefghijklmnopqrstuvwx", False),
    ("my-organisation-release-bot-2", True),
    ("first.last1990@department.example", True),
])
def test_a_key_is_no_user_name(session, key, user, is_name):
    response = session.get(f"https://{API}/", {"Authorization": basic(user, key)})
    assert (response.status, response.error) == (
        (200, None) if is_name else (403, "foreign_credential"))
    assert session.get(f"https://{API}/", bearer(key)).status == 200


STORED = b"".join(b"%05d\n" % i for i in range(3000)) + SECRET.encode() + b"." * 9000
AT = STORED.index(SECRET.encode())


def serve_ranges(request, stream, most=None):
    if not request.header("Range"):
        return stream.send(reply(STORED))
    first, last = request.header("Range").removeprefix("bytes=").split("-")
    first, last = (int(first), int(last or 10**9)) if first else (len(STORED) - int(last), 10**9)
    first = max(first, 0)
    last = min(last, len(STORED) - 1, first + (most or 10**9) - 1)
    headers = {"Content-Range": f"bytes {first}-{last}/{len(STORED)}"}
    stream.send(reply(STORED[first:last + 1], headers, "206 Partial Content"))


@pytest.mark.parametrize("asked, first, last", [
    (f"0-{AT + 9}", 0, AT + 9),
    (f"{AT + 10}-", AT + 10, len(STORED) - 1),
    (f"{AT + 3}-{AT + 3}", AT + 3, AT + 3),
    ("-9010", len(STORED) - 9010, len(STORED) - 1),
    ("5-99999999", 5, len(STORED) - 1),
])
def test_p1_a_range_that_cuts_a_secret_has_stars(session, origin, asked, first, last):
    origin.answer(serve_ranges)
    response = session.get(f"https://{API}/log", {"Range": f"bytes={asked}"})
    assert response.status == 206
    assert response.header("Content-Range") == f"bytes {first}-{last}/{len(STORED)}"
    assert response.body == STORED.replace(SECRET.encode(), stars(SECRET))[first:last + 1]


def test_odd_ranges_are_safe(session, origin):
    origin.answer(serve_ranges)
    beyond = session.get(f"https://{API}/log", {"Range": f"bytes={len(STORED)}-"})
    assert (beyond.status, beyond.body) == (416, b"")
    several = session.get(f"https://{API}/log", {"Range": f"bytes=0-{AT + 9},{AT + 10}-"})
    assert (several.status, len(several.body)) == (200, len(STORED))

    origin.answer(lambda request, stream: serve_ranges(request, stream, most=AT + 9))
    short = session.get(f"https://{API}/log", {"Range": "bytes=0-"})
    assert short.status == 206 and 0 < len(short.body) <= AT and STORED.startswith(short.body)


def test_other_names_for_a_range_are_widened_or_dropped(session, origin):
    session.get(f"https://{API}/log", {"x-ms-range": "bytes=0-9", "Request-Range": "bytes=0-9"})
    assert int(origin.only().header("x-ms-range").removeprefix("bytes=0-")) > 4000
    assert origin.only().header("Request-Range") is None


def test_p1_a_false_end_of_a_grpc_message_releases_nothing(session, origin):
    body = (len(SECRET) - 1).to_bytes(5, "big") + SECRET.encode()
    origin.answer(reply(body, {"Content-Type": "application/grpc"}))
    client = session.connect(API)
    client.ask("GET", "/log")
    assert SECRET[:8].encode() not in client.read_to_end()


def test_a_range_goes_unchanged_to_a_host_with_no_credential(session, origin):
    origin.answer(serve_ranges)
    assert session.get(f"https://{OPEN}/log", {"Range": "bytes=6-11"}).body == b"00001\n"
    assert origin.requests[0].header("Range") == "bytes=6-11"
