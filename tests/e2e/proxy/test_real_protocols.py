"""Unmodified peers of HTTP/2, gRPC and WebSocket, inside `postern run`."""

import asyncio
import gzip
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import websockets

from harness import API, HTTP2, OPEN, TIMEOUT, SECRET, allow, bearer, reply, stars
from harness.sandbox import Box

PEERS = Path(__file__).parents[1] / "peers"
LOGIN = '-H "authorization: Bearer $API_KEY"'
UNSET_PROXIES = "unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy grpc_proxy"
WEBSOCKET_CLIENT = """
import asyncio, os, sys, websockets

async def main():
    login = {"Authorization": "Bearer " + os.environ["API_KEY"]}
    async with websockets.connect(sys.argv[1], extra_headers=login) as socket:
        print(await socket.recv())
        for message in ("é" * 100_000, os.urandom(500_000), ""):
            await socket.send(message)
            assert await socket.recv() == message
        await (await socket.ping())
    print(socket.close_code)

asyncio.run(main())
"""


@pytest.fixture
def box(gateway, programs):
    return Box(gateway, programs, "user")


def test_curl_nghttp_and_h2load(box, origin):
    origin.speak_http2().answer(reply(f"[{SECRET}]\n"))
    done = box.sh(f"""
        curl -fsS {LOGIN} -w '%{{http_version}}\\n' https://{API}/
        curl -fsS {LOGIN} -w '%{{http_version}}\\n' --noproxy '*' https://{API}/
        nghttp {LOGIN} https://{API}/
        h2load {LOGIN} -n 300 -c 2 -m 20 https://{API}/""")
    hidden = f"[{stars(SECRET).decode()}]"
    assert done.stdout.split()[:5] == [hidden, "2", hidden, "2", hidden]
    assert "Application protocol: h2" in done.stdout and "300 2xx" in done.stdout
    assert {request.header("Authorization") for request in origin.requests} == {f"Bearer {SECRET}"}
    assert len(origin.connections) == 1


@pytest.mark.parametrize("prelude", [":", UNSET_PROXIES], ids=["proxy", "capture"])
def test_grpcio(box, authority, prelude):
    command = [sys.executable, PEERS / "grpc_server.py", authority.issue(API), SECRET]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    box.gateway.cleanup.enter_context(server)
    box.gateway.cleanup.callback(server.kill)
    pins = {host: f"127.0.0.1:{port}"
            for host, port in zip([API, OPEN], server.stdout.readline().split(), strict=True)}
    box.gateway.configure(
        {"network": {"pin": pins}},
        allow(f"POST {API}/a.B/*", f"http://{OPEN}/a.B/Join", deny=[f"{API}/a.B/Delete"]))
    box.write("client.py", (PEERS / "grpc_client.py").read_text())
    done = box.sh(f"{prelude}; python3 client.py {API}:443 {OPEN}:80 '{stars(SECRET).decode()}'")
    assert done.stdout == "done\n"


@pytest.mark.parametrize("asked_as", ["application/grpc", "text/plain"])
def test_a_grpc_message_that_is_compressed_unasked_is_scrubbed(session, key, origin, asked_as):
    def message(flag, payload):
        return bytes([flag]) + len(payload).to_bytes(4, "big") + payload

    origin.speak_http2().answer(reply(
        message(1, gzip.compress(SECRET.encode())),
        {"content-type": "application/grpc", "grpc-encoding": "gzip"}))
    headers = {**bearer(key), "content-type": asked_as, "grpc-accept-encoding": "gzip"}
    response = session.connect(API, HTTP2).request("POST", "/a.B/C", headers, message(0, b""))
    assert (response.body, response.header("grpc-encoding")) == (message(0, stars(SECRET)), None)
    assert origin.only().header("grpc-accept-encoding") in ("identity", None)


@pytest.fixture
def echo_address(authority):
    """A WebSocket server that first says, in fragments of one character, what login it saw."""
    async def echo(socket):
        await socket.send(list(socket.request_headers["Authorization"]))
        async for message in socket:
            await socket.send(message)

    async def listen():
        return await websockets.serve(echo, "127.0.0.1", 0, ssl=authority.server_context(API))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield "%s:%d" % server.sockets[0].getsockname()
    loop.call_soon_threadsafe(server.close)
    asyncio.run_coroutine_threadsafe(server.wait_closed(), loop).result(TIMEOUT)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_python_websockets(box, echo_address):
    box.gateway.configure({"network": {"pin": {API: echo_address}}})
    done = box.python(WEBSOCKET_CLIENT, f"wss://{API}/")
    assert done.stdout == f"Bearer {stars(SECRET).decode()}\n1000\n"
