"""`mcp:` decides which tools are called and listed. tests/interop has the official SDK."""

import gzip
import json
from urllib.parse import quote, unquote

import pytest

from harness import (API, HTTP2, OPEN, OTHER, PLAIN, SECRET, chunk, chunked, credential,
                     eventually, refused, reply)

JSON = {"Content-Type": "application/json"}
EVENTS = {"Content-Type": "text/event-stream"}
TOOLS = {"allow": ["get_*", "send"], "ask": ["send"], "deny": ["get_secret*"]}


def mcp(*entries, **keys):
    return {"agents": {"coder": {"mcp": list(entries), **keys}}}


POLICY = mcp({"server": f"POST {OPEN}/mcp", **TOOLS}, {"server": f"{API}/mcp", **TOOLS})


def call(tool, number=1, **arguments):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call",
            "params": {"name": tool, "arguments": arguments}}


def post(session, body, headers=None, path="/mcp", method="POST"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return session.request(method, f"https://{OPEN}{path}", headers or JSON, body)


@pytest.fixture
def session(gateway):
    return gateway.start(POLICY).session()


def test_deny_beats_allow_and_no_match_is_a_refusal(gateway, session, origin):
    allowed = json.dumps(call("get_time", zone="private-argument"), indent=1).encode()
    assert post(session, allowed).body == b"ok"
    for tool, code in [("get_secret", "denied"), ("get_SECRET", "denied"), ("rm", "not_allowed"),
                       ("GET_time", "not_allowed"), ("get_time ", "not_allowed"),
                       ("get_\u017fecret", "not_allowed"), ("get_\0", "not_allowed")]:
        response = post(session, call(tool, 2**70))
        assert (response.status, response.error, response.json()["id"]) == (200, code, 2**70)
    assert "`rm` is not allowed" in post(session, call("rm")).json()["error"]["message"]

    assert origin.only().body == allowed
    first, second = gateway.records("mcp_call")[:2]
    assert (first["tool"], first["verdict"], first["session"]) == ("get_time", "allow", session.id)
    assert (second["tool"], second["verdict"], second["error"]) == ("get_secret", "deny", "denied")
    assert gateway.records("request", id=first["id"], path="/mcp")
    assert "private-argument" not in str(gateway.records())


def test_one_refused_call_keeps_a_whole_batch_back(gateway, session, origin):
    batch = [call("get_a", "x"), {"method": "notifications/initialized"}, call("send", 2),
             {"id": 3, "method": "ping"}, call("rm", 4), {"id": 9, "result": {}}]
    errors = post(session, batch).json()
    assert [error["id"] for error in errors] == ["x", 2, 3, 4]
    assert ["`rm`" in error["error"]["message"] for error in errors] == [False] * 3 + [True]
    refused(post(session, {"method": "tools/call", "params": {"name": "rm"}}), 403, "not_allowed")
    assert not origin.connections and not gateway.records("approval")
    assert [r["verdict"] for r in gateway.records("mcp_call")[:3]] == ["withheld"] * 2 + ["deny"]
    assert post(session, [batch[0], batch[1], batch[3], batch[5]]).body == b"ok"


GOOD = json.dumps(call("get_time")).encode()
DOUBTFUL = [
    b'{"method":"tools/call","params":{"name":"rm","name":"get_a"}}',
    b'{"method":"tools/call","params":{"name":"get_a","n\\u0061me":"rm"}}',
    b'{"method":"tools/call","params":{"name":"get_a","Name":"rm"}}',
    b'{"method":"tools/call","params":{"name":"get_a","name\\u0000":"rm"}}',
    b'{"method":"tools/call","params":{"name":"get_a","na_me":"rm"}}',
    b'{"method":"tools/call","params":{"name":"get_a"},"param\\u017f":{"name":"rm"}}',
    b'{"method":"tools/call","params":{"name":"get_a","arguments":{"a":1,"a":2}}}',
    b'{"method":"tools/call","params":{"name":"get_a","arguments":{},"Arguments":{}}}',
    b'{"method":"ping","METHOD":"tools/call","params":{"name":"rm"}}',
    b'{"Method":"tools/call","params":{"name":"rm"}}',
    b'{"method":"Tools/Call","params":{"name":"rm"}}',
    b'{"method":"tools/call\\u0000","params":{"name":"rm"}}',
    b'{"method":["tools/call"],"params":{"name":"rm"}}',
    b'{"method":"tools/call","params":{"name":["rm"]}}',
    b'{"method":"tools/call","params":["rm"]}',
    b'{"method":"ping","x":"\xc3","}',
    b"[[" + GOOD + b"]]", GOOD + GOOD, GOOD[:-1], b"\xef\xbb\xbf" + GOOD, b" ",
    GOOD.decode().encode("utf-16-le"), b"[" * 9999, b"[" + b"{}," * 1000 + b"{}]",
]
DOUBTFUL_HEADERS = [
    {"Content-Type": "application/json; charset=utf-7"},
    {"Content-Type": "application/x-www-form-urlencoded"},
    {"Accept": "*/*"},
    [*JSON.items(), ("Content-Type", "application/json; charset=utf-16")],
    {**JSON, "Content_Type": "text/plain"},
    {**JSON, "Content-Encoding": "br"},
    {**JSON, "Content-Encoding": "gzip"},
    {**JSON, "Content_Encoding": "deflate"},
    {**JSON, "Mcp-Method": "ping"},
    {**JSON, "Mcp-Name": "rm"},
    {**JSON, "Mcp-Name": "=?base64?cm0=?="},
    {**JSON, "Mcp_Name": "rm"},
    [*JSON.items(), ("Mcp-Name", "get_time"), ("Mcp-Name", "rm")],
]


def test_what_cannot_be_read_without_doubt_is_refused(session, origin):
    cases = [*((body, JSON) for body in DOUBTFUL), *((GOOD, head) for head in DOUBTFUL_HEADERS),
             (b"", {"Mcp-Method": "tools/call", "Mcp-Name": "rm"})]
    for body, headers in cases:
        response = post(session, body, headers)
        assert (response.status, response.error) == (400, "bad_request"), (body, headers)
    bomb = gzip.compress(b" " * (16 << 20) + GOOD, 1)
    assert post(session, bomb, {**JSON, "Content-Encoding": "gzip"}).status == 413
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
               "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="}
    refused(session.get(f"https://{OPEN}/mcp", upgrade), 403, "not_allowed")
    assert not origin.connections


def test_what_real_clients_vary_is_taken(session, origin):
    for headers in [{"Content-Type": "Application/JSON; charset=UTF-8"},
                    {**JSON, "Mcp-Method": "tools/call", "Mcp-Name": "get_time"},
                    {**JSON, "Mcp-Name": "=?base64?Z2V0X3RpbWU=?="}]:
        assert post(session, GOOD, headers).body == b"ok"
    assert post(session, call("get_env", http_proxy=1, HTTP_PROXY=2)).body == b"ok"
    assert session.request("DELETE", f"https://{OPEN}/mcp").body == b"ok"
    assert post(session, gzip.compress(GOOD), {**JSON, "Content-Encoding": "gzip"}).body == b"ok"
    assert (origin.last.body, origin.last.header("Content-Encoding")) == (GOOD, None)
    assert post(session, b"not JSON", path="/other").body == b"ok"


def test_every_spelling_of_the_server_is_checked(session, origin):
    for path in ["/mcp/", "//mcp", "/MCP", "/%6dcp", "/mcp;a=b", "/mcp?a=b", "/mcp%2F"]:
        assert post(session, call("rm"), path=path).error == "not_allowed", path
    for method in ["PUT", "GET", "post"]:
        assert post(session, call("rm"), method=method).error == "not_allowed", method
    for way in [PLAIN, HTTP2]:
        response = session.connect(OPEN, way).request("POST", "/mcp", JSON, json.dumps(call("rm")))
        assert response.json()["error"]["data"]["error"] == "not_allowed"
    escaped = b'{"id":1,"m\\u0065thod":"tools\\/call","params":{"name":"get_s\\u0065cret"}}'
    assert post(session, escaped).error == "denied"
    assert not origin.connections


def held(gateway, session, document):
    connection = session.connect(OPEN)
    connection.ask("POST", "/mcp", JSON, json.dumps(document))
    return connection, waiting(gateway)


def waiting(gateway):
    [approval] = eventually(lambda: gateway.admin("GET", "/v1/approvals").json(), "an approval")
    return approval


def test_ask_waits_for_the_operator_who_sees_tool_and_arguments(gateway, session, origin):
    batch = [call("send", to="ann"), call("send", 2, to="bo")]
    connection, approval = held(gateway, session, batch)
    assert "tool send" in approval["rules"][0]
    assert json.loads(approval["body"]) == batch[0]["params"]
    gateway.run("approve", approval["id"])
    assert json.loads(waiting(gateway)["body"]) == batch[1]["params"]
    gateway.run("reject", waiting(gateway)["id"])
    assert connection.response().json()[1]["error"]["data"]["error"] == "approval_denied"

    connection, _ = held(gateway, session, call("send"))
    connection.close()
    eventually(lambda: not gateway.admin("GET", "/v1/approvals").json(), "a withdrawal")
    assert not origin.connections

    connection, approval = held(gateway, session, call("send"))
    gateway.run("approve", approval["id"], "--session")
    assert connection.response().body == b"ok"
    assert post(session, call("send", to="cy")).body == b"ok"


def test_the_operator_sees_all_params_and_the_query_without_its_secret(gateway, origin):
    session = gateway.start(POLICY, credential(places=["query:key"])).session()
    document = call("send", to="ann")
    document["params"]["_meta"] = {"mode": "live"}
    connection = session.connect(API)
    connection.ask("POST", f"/mcp?on=prod&key={session.env['API_KEY']}", JSON, json.dumps(document))
    approval = waiting(gateway)
    assert (json.loads(approval["body"]), approval["body_state"]) == (document["params"], "whole")
    assert "/mcp?on=prod&key=" in approval["url"] and not approval["url_is_cut"]
    assert quote(SECRET, safe="") not in str(approval) and SECRET not in str(approval)
    gateway.run("approve", approval["id"])
    assert connection.response().status == 200 and SECRET in unquote(origin.only().target)

    connection.ask("POST", "/mcp?" + "q" * 3000, JSON, json.dumps(call("send", to="a" * 3000)))
    approval = waiting(gateway)
    assert approval["url_is_cut"] and approval["body_state"] == "partial"


def test_a_session_that_holds_too_much_is_refused_alone(gateway, origin):
    def large(tool):
        return gzip.compress(json.dumps(call(tool)).encode().ljust(16 * 2**20), 1)

    session = gateway.start(POLICY, {"limits": {"memory": "72M"}}).session()
    headers, body = {**JSON, "Content-Encoding": "gzip"}, large("send")
    connections = [session.connect(OPEN) for _ in range(4)]
    for connection in connections:
        connection.ask("POST", "/mcp", headers, body)
    eventually(lambda: len(gateway.admin("GET", "/v1/approvals").json()) == 4, "4 approvals")
    refused(post(session, large("get_a"), headers), 429, "rate_limited")
    assert post(gateway.session(), large("get_a"), headers).body == b"ok"
    connections[0].close()
    eventually(lambda: post(session, large("get_a"), headers).body == b"ok", "room")


def test_a_wait_ends_by_its_own_limit_or_with_its_session(gateway, origin):
    limits = {"limits": {"approval_timeout": "1500ms", "response_timeout": "1s"}}
    session = gateway.start(POLICY, limits).session()
    assert post(session, call("send")).error == "approval_timeout"
    held(gateway, session, call("send"))
    gateway.run("session", "end", session.id)
    assert gateway.admin("GET", "/v1/approvals").json() == [] and not origin.connections


def test_a_reload_governs_requests_that_have_begun(gateway, origin):
    session = gateway.start().session()
    body = json.dumps(call("rm")).encode()
    early = session.connect(OPEN)
    early.send(early.format("POST", "/mcp", JSON, body)[:-1])
    gateway.wait_for_record("request")
    gateway.reload(POLICY)
    refused(early.response(), 503, "unavailable")
    assert post(session, body).error == "not_allowed"

    connection, approval = held(gateway, session, call("send"))
    gateway.reload(POLICY)
    assert waiting(gateway)["id"] == approval["id"]
    gateway.reload(mcp({"server": f"{OPEN}/mcp", **TOOLS}, {"server": OPEN, "allow": "get_*"}))
    assert gateway.admin("GET", "/v1/approvals").json() == []
    assert connection.response().json()["error"]["data"]["error"] == "not_allowed"
    assert gateway.records("mcp_call", tool="send", verdict="deny")
    assert not origin.requests


def listing(*names):
    tools = ",".join('{"name":"%s","max":18446744073709551617,"min":0.10e-400}' % name
                     for name in names)
    return ('{"id":1, "result":{"tools":[%s],"nextCursor":"c"}}' % tools).encode()


ALL, CALLABLE = listing("rm", "get_a", "get_secret", "send", "x"), listing("get_a", "send")


@pytest.mark.parametrize("host", [OPEN, API])
def test_json_lists_lose_the_tools_that_cannot_be_called(gateway, session, origin, host):
    def listed(body, headers=JSON):
        origin.answer(reply(body, headers))
        return session.request("POST", f"https://{host}/mcp", JSON, '{"method":"tools/list"}')

    assert listed(ALL).body == CALLABLE
    assert listed(gzip.compress(ALL), {**JSON, "Content-Encoding": "gzip"}).body == CALLABLE
    assert listed(b"[%s, %s]" % (listing("rm"), ALL)).body == b"[%s, %s]" % (listing(), CALLABLE)
    assert listed(listing(*["rm", "get_a"] * 3000)).body == listing(*["get_a"] * 3000)
    for same in [CALLABLE, b"", b"not JSON", b'{"result":{"content":{"tools":[{"name":"rm"}]}}}']:
        assert listed(same).body == same
    for doubtful in [ALL[:-1], ALL.replace(b"nextCursor", b"tools"), ALL.replace(b"too", b"Too")]:
        refused(listed(doubtful), 502, "upstream_failed")
    assert not gateway.records("mcp_call")


def test_event_streams_stay_live_and_lose_those_tools_too(session, origin):
    origin.hold()
    connection = session.connect(OPEN)
    connection.ask("GET", "/mcp")
    upstream = origin.wait().stream
    upstream.send(chunked(EVENTS))
    pieces = connection.pieces(connection.response_head())
    other = b'event: message\r\ndata:{"method": "notifications/progress"}\r\n\r\n'
    for sent, expected in [(b": alive\n", b": alive\n"), (other, other),
                           (b"id: 5\ndata: %s\n\n" % ALL, b"id: 5\ndata: %s\n\n" % CALLABLE)]:
        upstream.send(b"".join(chunk(sent[at:at + 7]) for at in range(0, len(sent), 7)))
        got = b""
        while len(got) < len(expected):
            got += next(pieces)
        assert got == expected

    origin.answer(reply(b"data: " + ALL, EVENTS))
    assert post(session, {"id": 1, "method": "tools/list"}).body == b"data: %s\n" % CALLABLE


def test_mistakes_in_the_policy_are_named(gateway):
    for change, words in [
        (mcp({"allow": ["a"]}), '"server" is missing'),
        (mcp(OPEN), "is a map"),
        (mcp({"server": OPEN, "deny": ["[ab]"]}), "only wildcards"),
        (mcp({"server": f"tcp://{OPEN}:1"}), "inside a tunnel"),
        (mcp({"server": f"{OPEN}/mcp"}, allow=[f"tcp://{OPEN}:8443"]), "bypass the mcp rules"),
    ]:
        gateway.configure(change)
        done = gateway.run("check", status=None)
        assert done.returncode and words in done.stdout + done.stderr


def test_explain_shows_the_tools(gateway):
    gateway.configure(POLICY)
    said = gateway.run("explain", "coder", "POST", f"https://{API}/MCP/").stdout
    assert "allows get_*, send; asks for send; denies get_secret*" in said
    said = gateway.run("explain", "coder", "POST", f"https://{API}/v1").stdout
    assert f"if it calls a tool: `{API}/mcp` allows get_*" in said
    assert "get_*" not in gateway.run("explain", "coder", "POST", f"https://{OTHER}/mcp").stdout


def test_ask_grants_no_other_spelling_of_a_tool(gateway, session, origin):
    assert "error" in post(session, call("SEND")).json()
    assert not origin.connections and not gateway.admin("GET", "/v1/approvals").json()
