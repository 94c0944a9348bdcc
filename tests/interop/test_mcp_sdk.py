"""The official MCP client and example server, with the gateway between them."""

import json
import subprocess

import pytest

from harness import OPEN, TIMEOUT, PLAIN

# The example's own main listens on every address, so its server is given a loopback one here.
SERVER = """
    import http from "node:http";
    import {StreamableHTTPServerTransport}
        from "@modelcontextprotocol/sdk/server/streamableHttp.js";
    import {SSEServerTransport} from "@modelcontextprotocol/sdk/server/sse.js";
    import {createServer} from "@modelcontextprotocol/server-everything/dist/server/index.js";
    const transport = new StreamableHTTPServerTransport(
        {sessionIdGenerator: () => "one", enableJsonResponse: process.argv[1] == "json"});
    await createServer().server.connect(transport);
    let older;
    const server = http.createServer((request, response) => {
        const path = new URL(request.url, "http://server").pathname;
        if (path == "/sse")
            createServer().server.connect(older = new SSEServerTransport("/messages", response));
        else if (path == "/messages")
            older.handlePostMessage(request, response);
        else
            transport.handleRequest(request, response);
    });
    server.listen(0, "127.0.0.1", () => console.log(server.address().port));
"""
CLIENT = """
    import {EnvHttpProxyAgent, fetch} from "undici";
    import {Client} from "@modelcontextprotocol/sdk/client/index.js";
    import {StreamableHTTPClientTransport}
        from "@modelcontextprotocol/sdk/client/streamableHttp.js";
    import {SSEClientTransport} from "@modelcontextprotocol/sdk/client/sse.js";
    const Transport =
        process.argv[1].endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
    const dispatcher = new EnvHttpProxyAgent();
    const client = new Client({name: "test", version: "1"});
    await client.connect(new Transport(
        new URL(process.argv[1]), {fetch: (url, init) => fetch(url, {...init, dispatcher})}));
    const call = (name, input) => client.callTool({name, arguments: input}).then(
        result => result.content[0].text, error => error.message);
    console.log(JSON.stringify({
        listed: (await client.listTools()).tools.map(tool => tool.name),
        refused: await call("get-env", {}),
        allowed: await call("echo", {message: "probe"}),
    }));
    await client.close();
    await dispatcher.destroy();
"""
NODE = ["node", "--input-type=module", "--eval"]


def start(gateway, peers, path, answers="events"):
    """Starts the server, and a gateway whose entry names `path`. Gives where node must run."""
    directory = peers / "mcp.npm"
    assert directory.is_dir(), f"{directory} is missing: run `make interop`"
    server = gateway.cleanup.enter_context(
        subprocess.Popen([*NODE, SERVER, answers], cwd=directory, stdout=subprocess.PIPE,
                         text=True))
    gateway.cleanup.callback(server.kill)
    port = int(server.stdout.readline())
    tools = {"server": OPEN + path, "allow": ["echo", "get-sum", "get-e*"], "deny": ["get-env"]}
    gateway.start({"network": {"pin": {OPEN: f"127.0.0.1:{port}"}},
                   "agents": {"coder": {"mcp": [tools]}}})
    return directory


@pytest.mark.parametrize("answers, named, used", [
    ("events", "/mcp", "/mcp"), ("json", "/mcp", "/mcp"),
    ("events", "/sse", "/sse"), ("events", "/mcp", "/sse"), ("events", "", "/sse")])
def test_the_sdk_sees_and_calls_only_allowed_tools(gateway, peers, answers, named, used):
    directory = start(gateway, peers, named, answers)
    done = gateway.session().run(*NODE, CLIENT, f"http://{OPEN}{used}", cwd=directory,
                                 timeout=6 * TIMEOUT)
    seen = json.loads(done.stdout)
    assert sorted(seen["listed"]) == ["echo", "get-sum"]
    assert seen["refused"].startswith(
        "MCP error -32010: Postern refused this request: the tool `get-env` is denied")
    assert seen["allowed"] == "Echo: probe"
    calls = [(record["tool"], record["verdict"]) for record in gateway.records("mcp_call")]
    assert calls == [("get-env", "deny"), ("echo", "allow")]


@pytest.mark.parametrize("charset", ["utf-8", "utf-16le", "utf-7"])
def test_the_sdks_server_runs_no_denied_tool_for_a_client_that_makes_up_its_url(
        gateway, peers, charset):
    start(gateway, peers, "/sse")
    session = gateway.session()
    stream = session.connect(OPEN, PLAIN)
    stream.ask("GET", "/sse")
    pieces = stream.pieces(stream.response_head())

    def call(number, tool, charset, **arguments):
        body = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call",
                           "params": {"name": tool, "arguments": arguments}}).encode(charset)
        body = body.replace(b"/", b"+AC8-") if charset == "utf-7" else body
        return session.request("POST", f"http://{OPEN}/messages?made=up",
                               {"Content-Type": f"application/json; charset={charset}"}, body)

    assert call(1, "get-env", charset).status in (400, 403)
    assert call(2, "echo", "utf-8", message="probe").status == 202
    seen = b""
    while b"Echo: probe" not in seen:
        seen += next(pieces)
    assert b'"id":1' not in seen
