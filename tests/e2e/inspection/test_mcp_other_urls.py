"""MCP's HTTP+SSE transport, and the other URLs of a server's host. tests/interop has the SDK."""

import gzip
import json
import zlib

import pytest

from harness import (API, HTTP2, OPEN, TIMEOUT, PLAIN, SECRET, TLS, Cut, bearer, chunk, chunked,
                     eventually, refused, reply)
from harness.websocket import UPGRADE, switch

JSON = {"Content-Type": "application/json"}
GZIP = {**JSON, "Content-Encoding": "gzip"}
EVENTS = {"Content-Type": "text/event-stream"}
TOOLS = {"allow": ["get_*"], "ask": ["send"], "deny": ["get_secret"]}
ANNOUNCED = "/messages?sessionId=7"


def mcp(*entries, **keys):
    return {"agents": {"coder": {"mcp": list(entries), **keys}}}


POLICY = mcp({"server": f"{OPEN}/sse", **TOOLS}, {"server": f"{API}/sse", **TOOLS})


@pytest.fixture
def session(gateway):
    return gateway.start(POLICY).session()


def call(tool, number=1):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call",
                       "params": {"name": tool}}).encode()


def post(session, body, path=ANNOUNCED, headers=JSON, way=TLS, host=OPEN):
    return session.connect(host, way).request("POST", path, headers, body)


class Events:
    """Both ends of an event stream. Afterwards the origin answers posts with 202."""

    def __init__(self, session, origin, url=ANNOUNCED, path="/sse", host=OPEN):
        origin.hold()
        self.client, count = session.connect(host), len(origin.requests) + 1
        self.client.ask("GET", path, {"Accept": "text/event-stream"})
        self.server = origin.wait(count).stream
        self.server.send(chunked(EVENTS))
        self._pieces, self._text = self.client.pieces(self.client.response_head()), b""
        origin.answer(reply("from the server", status="202 Accepted"))
        self.send(f"event: endpoint\ndata: {url}\n\n")
        assert self.next() == url.encode()

    def send(self, text):
        self.server.send(chunk(text))

    def next(self):
        """The data of the next event."""
        while b"\n\n" not in self._text:
            self._text += next(self._pieces)
        event, _, self._text = self._text.partition(b"\n\n")
        kind, data = event.split(b"\n")
        assert kind in (b"event: endpoint", b"event: message")
        return data.removeprefix(b"data: ")

    def refusal(self):
        message = json.loads(self.next())
        return message["id"], message["error"]["data"]["error"]


def posted(origin):
    return [request.body for request in origin.requests if request.method == "POST"]


@pytest.mark.parametrize("way", [TLS, HTTP2], ids=str)
def test_a_denied_tool_is_refused_on_the_event_stream(gateway, session, origin, way):
    events = Events(session, origin)
    response = post(session, call("get_secret", "a"), way=way)
    assert (response.status, response.error) == (202, "denied")
    assert events.refusal() == ("a", "denied")
    assert post(session, call("get_time"), way=way).body == b"from the server"
    assert posted(origin) == [call("get_time")]
    assert [(record["tool"], record["verdict"]) for record in gateway.records("mcp_call")] == [
        ("get_secret", "deny"), ("get_time", "allow")]


def test_refusals_go_between_the_servers_events_one_for_each_request(session, origin):
    events = Events(session, origin)
    events.send('event: message\ndata: {"id": 0, ')
    batch = b"[%s, %s]" % (call("get_a", 1), call("rm", [2]).replace(b"[2]", b"[\r2\n]"))
    assert post(session, batch).status == 202
    assert [events.refusal(), events.refusal()] == [(1, "not_allowed"), ([2], "not_allowed")]
    events.send('"result": {"tools": [{"name": "rm"}, {"name": "get_a"}]}}\n\n')
    assert json.loads(events.next())["result"]["tools"] == [{"name": "get_a"}]
    assert post(session, call("rm", "x" * 2**20)).status == 403


@pytest.mark.parametrize("url, target", [
    ("m?s=1", "/a/b/m?s=1"), ("./m", "/a/b/m"), ("../m/?s=1#x", "/a/m/?s=1"),
    ("?s=1", "/a/b/sse?s=1"), (f"https://{OPEN}:443/m", "/m"), (f"//{OPEN.upper()}/m", "/m")])
def test_the_announced_url_may_have_any_form(gateway, origin, url, target):
    session = gateway.start(mcp({"server": f"{OPEN}/a/b/sse", **TOOLS})).session()
    events = Events(session, origin, url, "/a/b/sse")
    assert post(session, call("rm"), target).status == 202
    assert events.refusal() == (1, "not_allowed")


def test_a_stream_that_announces_another_origin_is_cut(session, origin):
    for url in [f"https://{API}/m", f"//{OPEN}:8443/m", f"http://{OPEN}/m"]:
        with pytest.raises(Cut):
            Events(session, origin, url)


def test_the_operators_answer_reaches_the_stream_and_the_secret_does_not(gateway, session, origin):
    events = Events(session, origin, host=API)
    for answer, body in [("reject", b"Accepted"), ("approve", b"from the server")]:
        connection = session.connect(API)
        connection.ask("POST", ANNOUNCED, {**JSON, **bearer(session.env["API_KEY"])}, call("send"))
        [approval] = eventually(lambda: gateway.admin("GET", "/v1/approvals").json(), "an approval")
        gateway.run(answer, approval["id"])
        assert connection.response().body == body
    assert events.refusal() == (1, "approval_denied")
    assert posted(origin) == [call("send")]
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"
    events.send(f"event: message\ndata: {SECRET}\n\n")
    assert events.next() == b"*" * len(SECRET)


def test_a_url_that_is_guessed_changed_or_reused_is_checked_too(gateway, session, origin):
    def is_refused(session, path=ANNOUNCED, way=TLS):
        response = post(session, call("get_secret"), path, way=way)
        return (response.status, response.json()["error"]["data"]["error"]) == (403, "denied")

    assert is_refused(session)
    events = Events(session, origin)
    for path in [ANNOUNCED + "&x=1", "/Messages/?sessionId=7", "/mcp", "/sse%0A", "/"]:
        assert is_refused(session, path), path
    assert is_refused(session, way=PLAIN) and is_refused(gateway.session())
    events.server.close()
    eventually(lambda: post(session, call("get_secret")).status == 403, "the end of the stream")
    assert not posted(origin)


def test_servers_on_one_host_keep_their_own_tools(gateway, origin):
    session = gateway.start(mcp({"server": f"{OPEN}/a/sse", "allow": ["a", "both"]},
                                {"server": f"{OPEN}/b/sse", "allow": ["b", "both"]})).session()
    Events(session, origin, "/m?s=a", "/a/sse")
    Events(session, origin, "/m?s=b", "/b/sse")
    allowed = [[tool for tool in ["a", "b", "both"] if not post(session, call(tool), path).error]
               for path in ["/m?s=a", "/m?s=b", "/m?s=a&s=b"]]
    assert allowed == [["a", "both"], ["b", "both"], ["both"]]


def test_an_entry_for_the_whole_host_is_no_way_round_a_narrower_one(gateway, origin):
    session = gateway.start(mcp({"server": OPEN, "allow": "*"}, {"server": f"{OPEN}/sse", **TOOLS},
                                {"server": f"{OPEN}/free", "allow": "*"})).session()
    events = Events(session, origin)
    assert post(session, call("rm")).status == 202 and events.refusal() == (1, "not_allowed")
    assert post(session, call("rm"), ANNOUNCED + "&").error == "not_allowed"
    assert not posted(origin)
    assert post(session, call("rm"), "/free").error is None


def test_other_ports_that_an_entry_leaves_out_are_not_checked(gateway, origin):
    session = gateway.start(mcp({"server": f"{OPEN}:443/sse", **TOOLS})).session()
    assert post(session, call("rm")).error == "not_allowed"
    assert post(session, call("rm"), way=PLAIN).body == b"ok"


def test_a_reload_governs_a_stream_that_is_open(gateway, session, origin):
    events = Events(session, origin)
    gateway.reload(mcp({"server": f"{OPEN}/sse", "allow": "rm"}))
    assert post(session, call("rm")).error is None
    assert post(session, call("get_a")).status == 202 and events.refusal() == (1, "not_allowed")


RM = call("rm")
TEXT = {"Content-Type": "text/plain"}
DISGUISED = [
    (RM, {}), (b" \n" * 40000 + RM, TEXT), (b"\xef\xbb\xbf" + RM, TEXT), (b"/**/" + RM, JSON),
    (RM, {"Content-Type": "application/grpc"}), (RM + RM, JSON), (b"[[%s]]" % RM, JSON),
    *((RM.decode().encode(name), TEXT) for name in ["utf-16", "utf-16-be", "utf-32", "utf-32-be"]),
    (RM.replace(b"/", b"+AC8-"), {"Content-Type": "application/json; charset=utf-7"}),
    (RM.replace(b"/", rb"\/"), JSON), (RM.replace(b"ls/c", rb"\u006Cs\u002f\u0063"), JSON),
    (RM.replace(b"tools", b"TOOLS"), JSON), (RM.replace(b"tools", "tool\u017f".encode()), JSON),
    (RM.replace(b"method", b"Method"), JSON), (RM.replace(b"{", b'{"method": "ping",', 1), JSON),
    (RM.replace(b'"', b"'"), JSON),
    (b'{"a": "tools/call"}', {"Content-Type": "application/json; charset=shift_jis"}),
    (gzip.compress(RM), GZIP), (gzip.compress(RM), {"Content-Encoding": "gzip"}),
    (gzip.compress(RM[:50]) + gzip.compress(RM[50:]), GZIP), (RM, GZIP),
    (zlib.compress(RM), {**JSON, "Content-Encoding": "deflate"}),
    (gzip.compress(RM), {**JSON, "Content-Encoding": "gzip, aws-chunked"}),
    (gzip.compress(RM), {**JSON, "Content_Encoding": "gzip"}),
    (b"\x0b\x01", {**JSON, "Content-Encoding": "compress"}),
]


def test_a_call_in_disguise_is_refused(session, origin):
    for body, headers in DISGUISED:
        response = post(session, body, headers=headers)
        assert response.error in ("bad_request", "not_allowed"), (body[-80:], headers)
    connection = session.connect(OPEN)
    connection.ask("POST", ANNOUNCED, {**JSON, "Transfer-Encoding": "chunked"})
    for byte in RM.replace(b"/", rb"\u002F"):
        connection.send(chunk(bytes([byte])))
    connection.send(chunk())
    assert connection.response().error == "not_allowed"
    assert not origin.connections


MENTION = json.dumps({"Id": 1, "method": {"a": 1}, "text": RM.decode()}).encode()
ORDINARY = [
    (b"grant_type=refresh_token", {"Content-Type": "application/x-www-form-urlencoded"}),
    (b"", JSON), (b'{"a": 1, "a": 2}\n{"b": NaN}', JSON), (MENTION, JSON), (b'["tools/call"]', {}),
    (b"See " + RM, TEXT), (b"\0\0\0\0{" + RM, {"Content-Type": "application/connect+json"}),
    (gzip.compress(MENTION), GZIP), (gzip.compress(call("get_a")), GZIP),
    (gzip.compress(bytes(range(256)) * 999), {"Content-Encoding": "gzip"}),
    (b"1\r\nx\r\n0\r\n\r\n", {"Content-Encoding": "aws-chunked"}),
]


def test_p8_the_hosts_other_requests_and_responses_pass_unchanged(session, origin):
    stored = gzip.compress(b'{"result": {"tools": [{"name": "rm"}]}}')
    origin.answer(reply(stored, GZIP))
    for body, headers in ORDINARY:
        response = post(session, body, "/api", {**headers, "Accept-Encoding": "gzip"})
        assert (response.body, origin.last.body) == (stored, body), headers
        assert origin.last.header("Content-Encoding") == headers.get("Content-Encoding")
        assert origin.last.header("Accept-Encoding") == "gzip"


def test_p8_an_upload_that_is_not_json_is_not_held(session, origin):
    origin.answer(reply("early"), read_body=False)
    connection = session.connect(OPEN)
    connection.ask("PUT", "/file", {"Transfer-Encoding": "chunked"})
    connection.send(chunk("PK"))
    assert connection.response().body == b"early"


def test_json_too_large_to_hold_passes_unless_it_names_a_call(session, origin):
    start = gzip.compress(b'{"padding": "%s", ' % (b"x" * (17 << 20)), 1)
    harmless = start + gzip.compress(b'"method": "ping"}')
    assert post(session, harmless, headers=GZIP).body == b"ok"
    assert origin.only().body == harmless

    # The call comes only once the request is well on its way.
    arrived = []
    origin.answer(lambda request, stream: arrived.extend(stream.pieces(request)), read_body=False)
    connection = session.connect(OPEN)
    connection.ask("POST", ANNOUNCED, {**GZIP, "Transfer-Encoding": "chunked"})
    connection.send(chunk(start))
    server = origin.wait(2).stream
    connection.send(chunk(gzip.compress(RM[1:], 0)) + chunk())
    assert connection.response().error == "too_large"
    assert server.ended.wait(TIMEOUT) and start.startswith(b"".join(arrived))


def test_a_websocket_passes_unless_it_is_for_mcp(session, origin):
    protocol = {"Sec-WebSocket-Protocol": "mcp"}
    refused(session.connect(OPEN).get("/ws", {**UPGRADE, **protocol}), 403, "not_allowed")
    assert not origin.connections
    origin.answer(switch(protocol))
    refused(session.connect(OPEN).get("/ws", UPGRADE), 403, "not_allowed")
    origin.answer(switch())
    assert session.connect(OPEN).get("/ws", UPGRADE).status == 101


def test_scanning_and_git_rules_still_read_a_compressed_body_there(gateway, origin):
    scan = {"requests": "block", "responses": "log", "patterns": {"mark": "MARK-[0-9]{4}"}}
    git = [{"repo": f"{OPEN}/r", "push": "refs/tags/*"}]
    session = gateway.start(mcp({"server": f"{OPEN}/sse", **TOOLS}, scan=scan, git=git)).session()
    events = Events(session, origin)
    assert post(session, gzip.compress(RM), headers=GZIP).status == 202
    assert events.refusal() == (1, "not_allowed")
    assert post(session, gzip.compress(call("get_a")), headers=GZIP).error is None
    marked = gzip.compress(call("get_MARK-1234"))
    assert post(session, marked, headers=GZIP).error == "content_blocked"
    for ref, error in [(b"refs/tags/v1", None), (b"refs/heads/x", "not_allowed")]:
        push = gzip.compress(b"0062%s %s %s0000" % (b"1" * 40, b"2" * 40, ref))
        response = post(session, push, "/r/git-receive-pack", {"Content-Encoding": "gzip"})
        assert response.error == error


def test_p8_a_range_is_not_cut_from_a_body_that_has_been_inflated(session, origin):
    body = gzip.compress(b"a stored file\n" * 99)
    origin.answer(reply(body, {"Content-Encoding": "gzip",
                               "Content-Range": f"bytes 0-{len(body) - 1}/{len(body)}"},
                        "206 Partial Content"))
    url = f"https://{API}/file"
    assert session.get(url, {"Range": "bytes=0-9"}).body == body[:10]
    response = session.get(url, {"Range": "bytes=0-9", "Accept": "text/event-stream"})
    assert "without Range" in refused(response, 502, "upstream_failed")["message"]
