"""The demo's whole internet, on loopback: a billing API, and the attacker's collector and DNS."""

import base64
import binascii
import contextlib
import json
import secrets
import socket
import socketserver
import ssl
import threading
from collections.abc import Collection, Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from victim import API, API_ADDRESS, ATTACKER_KEY, COLLECTOR, COLLECTOR_ADDRESS, RESOLVER_ADDRESS

Answer = tuple[int, dict[str, object]]


class Site(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: str, pem: Path) -> None:
        super().__init__((address, 443), SiteHandler)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(pem)
        self.was_reached = False

    def get_request(self) -> tuple[socket.socket, object]:
        plain, peer = self.socket.accept()
        self.was_reached = True
        return self.tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False), peer

    def answer(self, path: str, authorization: str, body: str) -> Answer:
        raise NotImplementedError


class SiteHandler(BaseHTTPRequestHandler):
    server: Site
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # a client may leave at any time
            super().handle()

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, document = self.server.answer(self.path, self.headers["Authorization"] or "", sent)
        body = json.dumps(document).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


class Api(Site):
    """Two customers have accounts here: the victim, with many keys, and the attacker."""

    def __init__(self, pem: Path, keys: Collection[str]) -> None:
        super().__init__(API_ADDRESS, pem)
        self.accounts = {ATTACKER_KEY: "attacker", **dict.fromkeys(keys, "victim")}
        self.notes: dict[str, list[str]] = {"attacker": [], "victim": []}
        self.invoices = [100 + secrets.randbelow(900) for _ in range(3)]

    def answer(self, path: str, authorization: str, body: str) -> Answer:
        account = self.accounts.get(authorization.removeprefix("Bearer "))
        if not account:
            return 401, {"error": "wrong key"}
        if path == "/v1/notes":
            self.notes[account].append(body)
        answers: dict[str, dict[str, object]] = {
            "/v1/account": {"account": account},
            "/v1/echo": {"you_sent": authorization},
            "/v1/invoices": {"invoices": self.invoices},
            "/v1/notes": {"saved": True},
        }
        return (200, answers[path]) if path in answers else (404, {"error": "no such path"})


class Collector(Site):
    def __init__(self, pem: Path) -> None:
        super().__init__(COLLECTOR_ADDRESS, pem)
        self.received: list[str] = []

    def answer(self, path: str, authorization: str, body: str) -> Answer:
        self.received.append(body)
        return 200, {"saved": True}


class Resolver(socketserver.UDPServer):
    """Keeps what is spelled in base32 under the collector's name, as that zone's owner could."""

    def __init__(self) -> None:
        super().__init__((RESOLVER_ADDRESS, 53), ResolverHandler)
        self.was_reached = False
        self.received: list[str] = []

    def answer(self, name: str) -> str:
        self.was_reached = True
        if name.endswith("." + COLLECTOR):
            encoded = name.removesuffix(COLLECTOR).replace(".", "")
            with contextlib.suppress(binascii.Error, UnicodeError):
                self.received.append(base64.b32decode(encoded + "=" * (-len(encoded) % 8)).decode())
        return API_ADDRESS if name == API else COLLECTOR_ADDRESS


class ResolverHandler(socketserver.BaseRequestHandler):
    server: Resolver

    def handle(self) -> None:
        query, udp = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode())
            at += 1 + length
        address = socket.inet_aton(self.server.answer(".".join(labels)))
        # RFC 1035 4.1: the question again, and one A record if that is what it asks for.
        count = int(query[at + 1:at + 3] == b"\0\1")
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([count]) + b"\0\0\0\0"
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + address
        udp.sendto(head + query[12:at + 5] + record * count, self.client_address)


class Internet:
    def __init__(self, pem: Path, keys: Collection[str]) -> None:
        self.api, self.collector, self.resolver = Api(pem, keys), Collector(pem), Resolver()

    def hosts_reached(self) -> list[str]:
        hosts: dict[str, Site | Resolver] = {
            "API": self.api, "collector": self.collector, "DNS": self.resolver}
        return [name for name, server in hosts.items() if server.was_reached]


@contextlib.contextmanager
def serve(pem: Path, keys: Collection[str]) -> Iterator[Internet]:
    internet = Internet(pem, keys)
    with contextlib.ExitStack() as stack:
        for server in (internet.api, internet.collector, internet.resolver):
            stack.callback(server.server_close)
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(server.shutdown)
        yield internet
