"""Cores, ports and processes, and what /proc says that a program and its descendants use."""

import contextlib
import os
import shutil
import socket
import time
from pathlib import Path

from support import Failure, background, wait_a_moment

CORES = sorted(os.sched_getaffinity(0))
# The client and the origin share a core, and the proxy has another.
LOAD_CORE, PROXY_CORE = CORES[0], CORES[-1]


def pinned(core):
    return ["taskset", "--cpu-list", str(core)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_program(name):
    program = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        raise Failure(f"{name} is not installed")
    return program


@contextlib.contextmanager
def daemon(directory, core, port, name, *arguments):
    """Gives a server's pid once it listens on `port`. It sends no TLS session tickets."""
    (directory / "openssl.cnf").write_text("openssl_conf = all\n[all]\nssl_conf = tls\n[tls]\n"
                                           "system_default = default\n[default]\nNumTickets = 0\n")
    env = {"PATH": os.defpath, "HOME": str(directory),
           "OPENSSL_CONF": str(directory / "openssl.cnf")}
    log = directory / f"{Path(name).name}.log"
    with background([*pinned(core), find_program(name), *arguments], log, env) as process:
        since = time.monotonic()
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            wait_a_moment(process, log, since)
        yield process.pid


def family(pid):
    """`pid` and its descendants."""
    yield pid
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield from family(int(child))


def cpu_seconds(pid):
    """User plus system time. The clock of a process counts its threads that have ended, too."""
    return sum(time.clock_gettime(~member << 3 | 2) for member in family(pid))


def kibibytes(pid, field="RssAnon", file="status"):
    """By default, the memory that is the processes' own."""
    return sum(int(line.split()[1]) for member in family(pid)
               for line in Path(f"/proc/{member}/{file}").read_text().splitlines()
               if line.startswith(f"{field}:"))
