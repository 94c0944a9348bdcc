"""Ports for servers that cannot be handed a socket."""

import contextlib
import os
import random
import socket
from pathlib import Path

FIRST = 10_000
TRIES = 100


def free_port():
    """No parallel test can take it before its server binds it.

    The kernel gives out no port this low by itself, and each pytest worker has ports of its own.
    """
    end = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    # Some machines let the kernel use nearly all ports.
    ports = range(FIRST + worker, max(end, 2 * FIRST), workers)
    for port in random.SystemRandom().sample(ports, TRIES):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"{TRIES} ports were all in use")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
