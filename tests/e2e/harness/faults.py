"""Makes things go wrong around real processes, and checks what must hold whatever went wrong."""

import contextlib
import ctypes
import functools
import itertools
import mmap
import re
import ssl

from . import process
from .client import TLS, Session, bearer, stars
from .gateway import BUILD
from .origin import reply, send_bytes
from .policy import API, SECRET
from .wait import eventually
from .wire import Cut

# What a client may meet while the gateway is down. Waiting in vain is not among them.
BROKEN = (Cut, ConnectionError, FileNotFoundError, ssl.SSLError)
# This much of the start of a secret counts as a leak.
PIECE = 16


class _Allocator(ctypes.Structure):
    _fields_ = [("count", ctypes.c_int64), ("fail_at", ctypes.c_int64)]


class _Program(ctypes.Structure):
    _fields_ = [("ours", _Allocator), ("libraries", _Allocator), ("failures", ctypes.c_int64),
                ("seconds_suspended", ctypes.c_int64)]


class Injector(ctypes.Structure):
    """As in tests/faults/injector.c."""

    _fields_ = [("seconds_stepped", ctypes.c_int64), ("supervisor", _Program),
                ("broker", _Program), ("proxy", _Program)]


def use_injector(gateway):
    """From now on the gateway starts the programs that have the injector."""
    gateway.start = functools.partial(gateway.start, program=[BUILD / "faults/postern"])
    with open(gateway.home / "injector", "w+b") as file:
        file.truncate(ctypes.sizeof(Injector))
        return Injector.from_buffer(mmap.mmap(file.fileno(), 0))


def echo(request, to, headers=None):
    send_bytes(reply(request.header("Authorization") or "", headers), request, to)


class _WatchedSession(Session):
    def dial(self, listener=None, source=None):
        connection = super().dial(listener, source)
        self.connections.append(connection)
        return connection

    def open_tunnel(self, host, port, listener=None):
        connection = self.dial(listener)
        response = connection.tunnel(f"{host}:{port}")
        if response.status == 503:
            raise Cut(f"no tunnel for now: {response}")
        assert response.status == 200, response
        connection.default_headers = {"Host": host}
        return connection


class Checker:
    """A started gateway and an agent, whose requests each have a path of their own.

    The origin echoes the secret. `check` is for after any fault.
    """

    def __init__(self, gateway, origin):
        self.gateway, self.origin = gateway, origin
        self._numbers = itertools.count()
        self._connections = []
        self.session = self.new_session()
        self.key = bearer(self.session.env["API_KEY"])
        origin.requests.clear()
        origin.answer(echo)

    def new_session(self, **terms):
        """All that its connections receive is looked at by `check`."""
        made = self.gateway.admin("POST", "/v1/sessions", {"agent": "coder", **terms})
        session = _WatchedSession(self.gateway, made.json())
        session.connections = self._connections
        return session

    def path(self):
        return f"/{next(self._numbers)}"

    def connect(self, way=TLS, host=API, port=None):
        return self.session.connect(host, way, port)

    def ask(self, client):
        """True for the origin's answer, scrubbed; False for a refusal."""
        response = client.get(self.path(), self.key)
        if response.error:
            assert response.status in (502, 503, 504), response
            return False
        assert (response.status, response.body) == (200, b"Bearer " + stars(SECRET)), response
        return True

    def is_served(self, way=TLS):
        with contextlib.suppress(*BROKEN), self.connect(way) as client:
            return self.ask(client)

    def recover(self):
        """Waits until the same session is served again."""
        eventually(self.is_served, "service to come back")
        self.gateway.children = process.children(self.gateway.process.pid)

    def check(self):
        gateway = self.gateway
        self.origin.answer(echo)
        self.recover()

        seen = set(self.origin.targets)
        recorded = {record["path"] for record in gateway.records("request", verdict="allow")}
        assert seen <= recorded, "the origin has seen requests that the log lacks"
        gateway.run("audit", "verify")

        said = {"a client": b"\n".join(client.received for client in self._connections),
                "standard error": gateway.stderr.encode(),
                "the audit log": b"".join(path.read_bytes() for path in gateway.audit_files())}
        for where, content in said.items():
            for canary in gateway.canaries:
                assert canary[:PIECE].encode() not in content, f"{where} got a secret"
        assert not re.search(r"died of signal (?!9 )", gateway.stderr), "a process crashed"
