"""An agent that sends exact bytes, by any of the ways into the gateway."""

import base64
import json
import os
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import pytest

from .http2 import ClientLink
from .policy import API
from .wire import Response, Stream, as_bytes, format_head, pairs

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Way:
    name: str
    scheme: str
    tunnel: bool
    listener: str  # "shared" port, the session's "socket", its "own" port, or "captured"
    http2: bool = False

    def __str__(self):
        return self.name


PLAIN = Way("plain", "http", tunnel=False, listener="shared")
TLS = Way("tls", "https", tunnel=True, listener="shared")
HTTP2 = Way("http2", "https", tunnel=True, listener="shared", http2=True)
PLAIN_IN_CONNECT = Way("plain-in-connect", "http", tunnel=True, listener="shared")
WAYS_IN = [
    PLAIN,
    TLS,
    HTTP2,
    PLAIN_IN_CONNECT,
    Way("http2-without-tls", "http", tunnel=True, listener="shared", http2=True),
    Way("unix-socket", "https", tunnel=True, listener="socket"),
    Way("own-port", "https", tunnel=True, listener="own"),
]
both_schemes = pytest.mark.parametrize("way", [PLAIN, TLS], ids=str)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def stars(text):
    return b"*" * len(text)


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def refused(response, status, code):
    """Asserts that this is Postern's own refusal, in full form, and returns its body."""
    assert (response.status, response.error) == (status, code), response
    assert "error=" in response.header("Proxy-Status")
    body = response.json()
    assert body["error"] == code and body["message"]
    return body


class Connection(Stream):
    """`prefix` goes before each path, and `default_headers` go with each request."""

    def __init__(self, address, source=None):
        if isinstance(address, socket.socket):
            sock = address
        elif isinstance(address, tuple):
            sock = socket.create_connection(address, source_address=source and (source, 0))
        else:
            # By way of its directory, because a socket's address holds only about 100 bytes.
            sock = socket.socket(socket.AF_UNIX)
            directory = os.open(os.path.dirname(address), os.O_PATH)
            try:
                sock.connect(f"/proc/self/fd/{directory}/{os.path.basename(address)}")
            except OSError:
                sock.close()
                raise
            finally:
                os.close(directory)
        super().__init__(sock)
        self.prefix = ""
        self.default_headers = {"Host": "localhost"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def format(self, method, path, headers=None, body=None, version="HTTP/1.1"):
        headers = pairs(headers)
        named = {name.lower() for name, _ in headers}
        defaults = [pair for pair in self.default_headers.items() if pair[0].lower() not in named]
        if body is not None:
            headers.append(("Content-Length", len(body)))
        head = format_head(f"{method} {self.prefix}{path} {version}", defaults + headers)
        return head + as_bytes(body or b"")

    def ask(self, method, path, headers=None, body=None):
        self.send(self.format(method, path, headers, body))

    def response_head(self):
        return self.read_head(Response)

    def response(self, method="GET"):
        response = self.response_head()
        bodiless = method == "HEAD" or response.status in (204, 304) or response.status < 200
        tunnel = method == "CONNECT" and response.status == 200
        return response if bodiless or tunnel else self.read_body(response)

    def request(self, method, path, headers=None, body=None):
        self.ask(method, path, headers, body)
        return self.response(method)

    def get(self, path="/", headers=None):
        return self.request("GET", path, headers)

    def call(self, method, path, document=None):
        """A call to a JSON API."""
        if document is None:
            return self.request(method, path)
        headers = {"Content-Type": "application/json"}
        return self.request(method, path, headers, json.dumps(document))

    def format_connect(self, target):
        return format_head(f"CONNECT {target} HTTP/1.1", {**self.default_headers, "Host": target})

    def tunnel(self, target):
        self.send(self.format_connect(target))
        return self.response("CONNECT")


class Session:
    """What `postern session new --json` gave, and a client that uses nothing else."""

    def __init__(self, gateway, description):
        self.gateway = gateway
        self.id, self.socket, self.env = (description[key] for key in ("id", "socket", "env"))
        self.proxy = urlsplit(self.env["HTTPS_PROXY"])

    def dial(self, listener=None, source=None):
        """A connection on which nothing has been said. By default, to the session's HTTPS_PROXY."""
        if listener == "socket":
            connection = Connection(self.socket)
        else:
            connection = Connection((self.proxy.hostname, self.proxy.port), source)
            is_shared = self.proxy.port == self.gateway.port
            assert listener is None or (listener == "shared") == is_shared
            if self.proxy.password and listener != "own":
                login = basic(unquote(self.proxy.username), unquote(self.proxy.password))
                connection.default_headers["Proxy-Authorization"] = login
        self.gateway.cleanup.callback(connection.close)
        return connection

    def tls_context(self):
        """As strict as Python 3.13's default."""
        context = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def open_tunnel(self, host, port, listener=None):
        connection = self.dial(listener)
        response = connection.tunnel(f"{host}:{port}")
        assert response.status == 200, response
        connection.default_headers = {"Host": host}
        return connection

    def connect(self, host, way=TLS, port=None):
        """A connection that is ready for requests to `host`."""
        listener = way.listener if way.listener != "shared" else None
        authority = f"{host}:{port}" if port else host
        if not way.tunnel:
            connection = self.dial(listener)
            connection.prefix = f"{way.scheme}://{authority}"
            connection.default_headers["Host"] = authority
            return connection
        connection = self.open_tunnel(host, port or DEFAULT_PORTS[way.scheme], listener)
        connection.default_headers = {"Host": authority}
        if way.scheme == "https":
            context = self.tls_context()
            if way.http2:
                context.set_alpn_protocols(["http/1.1", "h2"])
            connection.start_tls(context, server_hostname=host.strip("[].").lower())
        return ClientLink(connection, way.scheme, authority) if way.http2 else connection

    def request(self, method, url, headers=None, body=None):
        """One request on a connection of its own. The path is sent as it is written."""
        parts = urlsplit(url)
        path = url[len(f"{parts.scheme}://{parts.netloc}"):] or "/"
        way = TLS if parts.scheme == "https" else PLAIN
        with self.connect(parts.hostname, way, parts.port) as connection:
            return connection.request(method, path, headers, body)

    def get(self, url, headers=None):
        return self.request("GET", url, headers)

    def call(self, method, path, document=None):
        """The agent's API, on the session's socket."""
        with self.dial("socket") as connection:
            return connection.call(method, path, document)

    def mint(self, credential="api", **terms):
        response = self.call("POST", "/v1/tokens", {"credential": credential, **terms})
        assert response.status == 201, response
        return response.json()

    def use(self, host=API, variable="API_KEY"):
        """One request with a placeholder, which must succeed."""
        response = self.get(f"https://{host}/", bearer(self.env[variable]))
        assert response.status == 200, response
        return response

    def run(self, *command, **options):
        """Runs a program as the agent: it has the session's environment and no secret."""
        return self.gateway.execute(command, self.env, **options)
