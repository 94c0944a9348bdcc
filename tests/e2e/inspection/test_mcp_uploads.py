"""Files that speak of tool calls, uploaded to an MCP server's host."""

import gzip

from test_mcp_other_urls import JSON, RM, TEXT, post, session  # noqa: F401

NDJSON = {"Content-Type": "application/x-ndjson"}
LOG = b'{"index":{}}\r\n\r\n{"method":"POST","msg":"tools/call took 3ms"}\r\n'


def test_p8_text_that_no_server_takes_for_a_call_passes(session, origin):  # noqa: F811
    for body, headers in [
            (LOG, NDJSON), (LOG, JSON), (gzip.compress(LOG), {"Content-Encoding": "gzip"}),
            (b"[MCP spec](https://x) says to use tools/call.\n", TEXT),
            (b"[![build](b.svg)](x)\n```json\n%s\n```\n" % RM, TEXT),
            (b"[section]\nmethod = tools/call\n", {"Content-Type": "text/plain; charset=us-ascii"}),
            (b"{{ title }}\nSee tools/call.\n", TEXT), (b"abc", {"Content-Encoding": "UTF-8"}),
            (b'{"msg":"tools/call"}\n' * 900000, NDJSON)]:
        assert post(session, body, "/files/x", headers).error is None, body[:80]
        assert origin.last.body == body


def test_a_call_among_such_text_is_refused_with_cause_and_fix(session, origin):  # noqa: F811
    for body in [LOG + RM, RM + b"\n" + LOG, b"[1]\n" + RM, b"[a]\n" + RM, b"[/*](*/%s]" % RM,
                 b'["](",%s,]' % RM, b"[%s,]" % RM, LOG + RM.replace(b",", b",\n"),
                 RM.replace(b'"method":', b"M_eth-od /* x */ :"),
                 RM.replace(b"method", rb"\u006d\x65thod") + b",",
                 ("[\u285d,%s]" % RM.decode()).encode("utf-16-le")]:
        for headers in (TEXT, JSON):
            response = post(session, body, "/files/x", headers)
            assert response.error == "bad_request", body
            assert b"could be read as one" in response.body and b"archive" in response.body
    assert post(session, RM, headers={**JSON, "Content-Encoding": "UTF-8"}).error == "not_allowed"
    assert b"Content-Encoding" in post(session, b"x", headers={"Content-Encoding": "snappy"}).body
    assert not origin.connections


def test_a_link_does_not_excuse_a_body_that_is_declared_as_json(session, origin):  # noqa: F811
    for start in (b"[](\n", b"[a](b)\n", b"[[a](b)\n"):
        assert post(session, start + RM + b"\n]", "/files/x", JSON).error == "bad_request", start
    assert not origin.connections
