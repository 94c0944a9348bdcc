"""Drives the load client (load/), and reads the proxy's clocks around each of its runs."""

import contextlib
import json
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from machine import LOAD_CORE, cpu_seconds, pinned
from origin import HOST
from support import BUILD, Failure


@dataclass(frozen=True)
class Route:
    host: str = HOST
    authority: str = HOST
    token: str = "placeholder"
    connect_head: str = ""


@dataclass(frozen=True)
class Entrance:
    """How the client gets through a running proxy, whose processes are `pid` and those below."""

    pid: int | None
    port: int
    ca: Path
    routes: tuple = (Route(),)
    mint_socket: str = ""


@dataclass(frozen=True)
class Load:
    """Connections take turns, so that `in_flight` requests are open at any time.

    The last `idle` of them are opened, and then never used.
    """

    protocol: str = "http1"
    connections: int = 32
    idle: int = 0
    streams: int = 1
    in_flight: int = 32
    reconnects: bool = False
    mint_body: str = ""


ONE_AT_A_TIME = Load(connections=1, in_flight=1)


@dataclass(frozen=True)
class Run:
    """Times are in microseconds, and the first two are for each request."""

    cpu: float
    elapsed: float
    p50: float
    p99: float


def connect_head(authority, *fields):
    return "\r\n".join([f"CONNECT {authority} HTTP/1.1", f"Host: {authority}", *fields, "", ""])


@contextlib.contextmanager
def client(entrance, load, body):
    """Gives a function that makes a number of requests for the file `body`, and returns a Run."""
    def clocks():
        return cpu_seconds(entrance.pid) if entrance.pid else 0, time.monotonic()

    def run(count):
        before = clocks()
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(b"%d\n" % count)
        delays = process.stdout.readline().split()
        if not delays:
            raise Failure(process.stderr.read().decode().strip() or "the client died")
        return Run(*((now - then) / count * 1e6 for then, now in zip(before, clocks())),
                   *(int(delay) / 1000 for delay in delays))

    with tempfile.NamedTemporaryFile("w", prefix="postern-bench-") as plan:
        json.dump({**asdict(load), "port": entrance.port, "ca": str(entrance.ca),
                   "routes": [asdict(route) for route in entrance.routes], "body": str(body),
                   "path": f"/v1/{body.name}", "mint_socket": entrance.mint_socket}, plan)
        plan.flush()
        with subprocess.Popen([*pinned(LOAD_CORE), BUILD / "bench/load", plan.name], bufsize=0,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE) as process:
            yield run
