"""P8: curl gets from an odd server through Postern what it gets directly, unless two parsers could
disagree on where the body starts or ends."""

import json

import pytest

from harness import API, OPEN, SECRET, bearer, reply, stars

OK, SIZED = "HTTP/1.1 200 OK\r\n", "Content-Length: 2\r\n"
CHUNKED, CHUNKS = "Transfer-Encoding: chunked\r\n", "2\r\nok\r\n0\r\n\r\n"


def with_line(line):
    return f"{line}\r\n{SIZED}\r\nok"


def with_fields(lines):
    return f"{OK}{lines}\r\n{SIZED}\r\nok"


def with_chunks(chunks):
    return f"{OK}{CHUNKED}\r\n{chunks}"


def after(interim):
    return interim + with_fields("X-A: 1")


# Each with the value of X-A that the agent gets.
ACCEPTED = {
    "a folded header": (with_fields("X-A: 1\r\n 2"), "1 2"),
    "many folds": (with_fields("X-A:\r\n\t1 \r\n   2\r\n \r\n\t3"), "1 2 3"),
    "a fold that looks like a header": (with_fields("X-A: 1\r\n X-A: 2"), "1 X-A: 2"),
    "a fold that names a header": (with_fields("X-A: Date,\r\n Content-Length"),
                                   "Date, Content-Length"),
    "bare LF": ("HTTP/1.1 200 OK\nX-A: 1\nContent-Length: 2\n\nok", "1"),
    "mixed line endings": ("HTTP/1.1 200 OK\r\nX-A: 1\nContent-Length: 2\r\n\nok", "1"),
    "CR CR LF": (with_fields("X-A: 1\r"), "1"),
    "a bare CR": (with_fields("X-A: 1\r2"), "1 2"),
    "control characters": (with_fields("X-A: 1\x012\x7f3"), "1 2 3"),
    "a space before the colon": (with_fields("X-A \t: 1"), "1"),
    "no space after the colon": (with_fields("X-A:1"), "1"),
    "a space in a name": (with_fields("X B: 2\r\nX-A: 1"), "1"),
    "other characters in a name": (with_fields("X-(\xc3\xa9)/b: 2\r\nX-A: 1"), "1"),
    "no name": (with_fields(": 2\r\nX-A: 1"), "1"),
    "a long header": (with_fields("X-A: " + "1" * 50_000), "1" * 50_000),
    "no reason": (with_line("HTTP/1.1 200"), None),
    "an empty reason": (with_line("HTTP/1.1 200 "), None),
    "no space before the reason": (with_line("HTTP/1.1 200OK"), None),
    "a tab before the reason": (with_line("HTTP/1.1 200\tOK"), None),
    "two spaces before the status": (with_line("HTTP/1.1  200  OK"), None),
    "a control character in the reason": (with_line("HTTP/1.1 200 O\x01K"), None),
    "HTTP/2 in the status line": (with_line("HTTP/2 200"), None),
    "status 999": (with_line("HTTP/1.1 999 Request denied"), None),
    "a repeated length": (with_fields("content-length: 2"), None),
    "a list of equal lengths": (f"{OK}Content-Length: 2, 2\r\n\r\nok", None),
    "a length with zeros": (f"{OK}Content-Length: 002 \r\n\r\nok", None),
    "no length": (f"{OK}\r\nok", None),
    "bytes after the body": (with_line("HTTP/1.1 200 OK") + "\r\n", None),
    "identity": (with_fields("Transfer-Encoding: identity"), None),
    "identity, then chunked": (f"{OK}Transfer-Encoding: identity, Chunked\r\n\r\n{CHUNKS}", None),
    "an empty coding": (with_fields("Transfer-Encoding:"), None),
    "chunks in HTTP/1.0": (f"HTTP/1.0 200 OK\r\n{CHUNKED}\r\n{CHUNKS}", None),
    "spaces after a chunk's size": (with_chunks("2   \r\nok\r\n0 \r\n\r\n"), None),
    "chunks with bare LF": (with_chunks("2\nok\n0\n\n"), None),
    "loose chunk extensions": (with_chunks('2;;a b=c/d;e="f"\r\nok\r\n0;\r\n\r\n'), None),
    "a length as a trailer": (with_chunks(f"2\r\nok\r\n0\r\n{SIZED}\r\n"), None),
    "a folded trailer": (with_chunks("2\r\nok\r\n0\r\nX-B: 1\r\n 2\r\n\r\n"), None),
    "an offer to upgrade": (with_fields("Upgrade: h2,h2c\r\nConnection: Upgrade"), None),
    "an unasked 100": (after("HTTP/1.1 100 Continue\r\n\r\n"), "1"),
    "a 100 with a length": (after("HTTP/1.1 100 Continue\r\nContent-Length: 0\r\n\r\n"), "1"),
    "many interim responses": (after("HTTP/1.1 102 Processing\r\n\r\n" * 40), "1"),
    "an unknown 1xx": (after("HTTP/1.1 199\nX-B: 1\n\n"), "1"),
    "a 204 with a length": (f"HTTP/1.1 204 No Content\r\n{SIZED}\r\n", None),
    "a 304 with chunks": (f"HTTP/1.1 304 Not Modified\r\n{CHUNKED}\r\n", None),
}
# curl 7.88 takes these too, in one of the ways that they can be read.
AMBIGUOUS = {
    "two lengths": f"{OK}Content-Length: 1\r\n{SIZED}\r\nok",
    "a list of lengths": f"{OK}Content-Length: 2, 1\r\n\r\nok",
    "a signed length": f"{OK}Content-Length: +2\r\n\r\nok",
    "a length with a unit": f"{OK}Content-Length: 2 bytes\r\n\r\nok",
    "a length and chunks": f"{OK}{SIZED}{CHUNKED}\r\n{CHUNKS}",
    "a space after Content-Length": f"{OK}Content-Length : 1\r\n\r\nok",
    "a space after Transfer-Encoding": f"{OK}Transfer-Encoding : chunked\r\n\r\n{CHUNKS}",
    "a folded coding": f"{OK}Transfer-Encoding:\r\n chunked\r\n\r\n{CHUNKS}",
    "a length in a fold": f"{OK}X-A: 1\r\n Content-Length: 1\r\n\r\nok",
    "a length after a bare CR": f"{OK}X-A: 1\rContent-Length: 1\r\n\r\nok",
    "a fold before a length's colon": f"{OK}Content-Length\r\n : 1\r\n\r\nok",
    "a CR before a coding's colon": f"{OK}Transfer-Encoding\r: chunked\r\n\r\n{CHUNKS}",
    "a line that starts with CR": f"{OK}\rX-A: 1\r\n\r\nok",
    "an open quote in a chunk extension": with_chunks('2;a="\r\nok\r\n0\r\n\r\n'),
    "a head with no end": f"{OK}X-A: 1\r\n",
}
REFUSED_BY_BOTH = {
    "no status line": "ok",
    "a line with no colon": with_fields("X-A"),
    "a NUL": with_fields("X-A: 1\0"),
    "a status of four digits": with_line("HTTP/1.1 2000 OK"),
    "a negative length": f"{OK}Content-Length: -2\r\n\r\nok",
    "a short body": f"{OK}Content-Length: 3\r\n\r\nok",
    "a chunk longer than its size": with_chunks("1\r\nok\r\n0\r\n\r\n"),
    "no last chunk": with_chunks("2\r\nok\r\n"),
}

STATUS = (":status", "200")
# Each is the heads that come before the body, and the trailers.
ACCEPTED_HTTP2 = {
    "a space after a value": ([[STATUS, ("x-a", "1 ")]], None, "1"),
    "white space around a value": ([[STATUS, ("x-a", "\t 1 2 \t")]], None, "1 2"),
    "only a space": ([[STATUS, ("x-b", " "), ("x-a", "1")]], None, "1"),
    "a space in a trailer": ([[STATUS]], [("x-b", "1 ")], None),
    "a space in an interim head": ([[(":status", "103"), ("link", " </a>")], [STATUS]], None, None),
    "many interim heads": ([[(":status", "102")]] * 40 + [[STATUS, ("x-a", "1")]], None, "1"),
    "te": ([[STATUS, ("te", "trailers")]], None, None),
    "status 999": ([[(":status", "999")]], None, None),
}
REFUSED_BY_BOTH_HTTP2 = {
    "connection": ("connection", "keep-alive"),
    "keep-alive": ("keep-alive", "timeout=5"),
    "transfer-encoding": ("transfer-encoding", "chunked"),
    "upgrade": ("upgrade", "h2"),
    "a capital in a name": ("X-A", "1"),
    "a space in a name": ("x a", "1"),
    "a fold": ("x-a", "1\r\n 2"),
    "a control character": ("x-a", "1\x012"),
    "a space after a length": ("content-length", "2 "),
}


def sending(data):
    def script(_, stream):
        stream.send(data)
        stream.notify_close()
        stream.shut()

    return script


def sending_http2(heads, trailers=None):
    def script(_, h2_stream):
        link = h2_stream.link
        link.stream.send(b"".join(link.format_head(h2_stream.id, head, False) for head in heads))
        h2_stream.send("ok", end=not trailers)
        if trailers:
            h2_stream.send_head(trailers, end=True)

    return script


class Curl:
    def __init__(self, session, origin, authority):
        self._session = session
        self._direct_flags = ["--noproxy", "*", "--connect-to", f"::{origin.address}",
                              "--cacert", authority.path]

    def _get(self, path, flags):
        done = self._session.run("curl", "-qs", "-w", "%{stderr}%{http_code}\n%{header_json}",
                                 *flags, f"https://{OPEN}{path}", status=None)
        status, _, headers = done.stderr.partition("\n")
        return None if done.returncode else (int(status), done.stdout, headers)

    def through(self, *flags):
        """The status, the body and the value of X-A; or None if it failed."""
        if not (result := self._get("/", flags)):
            return None
        headers = json.loads(result[2])
        return None if "postern-error" in headers else (*result[:2], *headers.get("x-a", [None]))

    def directly(self):
        """The status and the body, or None."""
        result = self._get("/direct", self._direct_flags)
        return result and result[:2]


@pytest.fixture
def curl(session, origin, authority):
    return Curl(session, origin, authority)


def differences(curl, value):
    direct = curl.directly()
    assert direct, "curl itself refuses this"
    results = {version: curl.through(version) for version in ("--http1.1", "--http2")}
    return {version: got for version, got in results.items() if got != (*direct, value)}


def test_p8_what_curl_accepts_over_http1_passes_normalized(curl, origin, monitor):
    monitor.expect_unrecorded("GET", "/direct", len(ACCEPTED))
    wrong = {}
    for name, (data, value) in ACCEPTED.items():
        print(name)
        origin.answer(sending(data))
        wrong[name] = differences(curl, value)
    assert not {name: got for name, got in wrong.items() if got}


def test_p8_what_curl_accepts_over_http2_passes_normalized(curl, origin, monitor):
    monitor.expect_unrecorded("GET", "/direct", len(ACCEPTED_HTTP2))
    wrong = {}
    for name, (heads, trailers, value) in ACCEPTED_HTTP2.items():
        print(name)
        origin.speak_http2().answer(sending_http2(heads, trailers))
        wrong[name] = differences(curl, value)
    assert not {name: got for name, got in wrong.items() if got}


def test_ambiguous_framing_is_refused_although_curl_guesses(curl, origin):
    for name, data in AMBIGUOUS.items():
        origin.answer(sending(data))
        assert curl.through() is None, name


def test_what_curl_refuses_is_not_made_to_look_good(curl, origin, monitor):
    monitor.expect_unrecorded("GET", "/direct", len(REFUSED_BY_BOTH) + len(REFUSED_BY_BOTH_HTTP2))
    for name, data in REFUSED_BY_BOTH.items():
        origin.answer(sending(data))
        assert (curl.directly(), curl.through()) == (None, None), name
    for name, field in REFUSED_BY_BOTH_HTTP2.items():
        origin.speak_http2().answer(sending_http2([[STATUS, field]]))
        assert (curl.directly(), curl.through()) == (None, None), name


def test_a_repaired_response_is_well_formed(session, origin):
    """The harness's own parser is strict."""
    for name, (data, value) in ACCEPTED.items():
        origin.answer(sending(data))
        with session.connect(OPEN) as client:
            response = client.get()
            while response.status < 200:
                response = client.response()
        assert (response.error, response.header("X-A")) == (None, value), name


def test_a_spare_line_after_a_body_does_not_spoil_the_next_response(session, origin):
    client = session.connect(OPEN)
    client.get()
    origin.answer(b"\r\n" + reply("next"))
    assert client.request("POST", "/").body == b"next"


@pytest.mark.parametrize("data", [
    with_fields("Transfer-Encoding: identity"),
    f"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n{CHUNKED}\r\n{CHUNKS}",
], ids=["identity", "chunks-in-1.0"])
def test_a_connection_is_not_reused_after_a_misused_transfer_encoding(session, origin, data):
    origin.answer(data)
    client = session.connect(OPEN)
    assert [client.get().body, client.get().body] == [b"ok", b"ok"]
    assert len(origin.connections) == 2


def test_p1_a_secret_in_a_repaired_header_is_scrubbed(session, key, origin):
    origin.answer(with_fields(f"X-A: key\r\n\t{SECRET}\r\nX-B : {SECRET}\x01\r\n{SECRET} c: 1"))
    response = session.get(f"https://{API}/", bearer(key))
    hidden = stars(SECRET).decode()
    assert (response.header("X-A"), response.header("X-B")) == (f"key {hidden}", hidden)
    assert SECRET.encode() not in response.everything
