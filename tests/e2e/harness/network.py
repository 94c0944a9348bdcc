"""Network namespaces that a test makes, in which it can open sockets and start programs."""

import contextlib
import ctypes
import os
import subprocess

import pytest

from .wait import TIMEOUT

CLONE_NEWNET = 0x40000000


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot join a network namespace")


class Network:
    """That of the process `pid`."""

    def __init__(self, pid):
        self.pid, self.path = pid, f"/proc/{pid}/ns/net"

    @contextlib.contextmanager
    def inside(self):
        """The sockets and programs that this thread starts meanwhile stay in the namespace."""
        with open("/proc/thread-self/ns/net") as home, open(self.path) as namespace:
            _join(namespace)
            try:
                yield
            finally:
                _join(home)

    def sh(self, script):
        with self.inside():
            subprocess.run(["sh", "-ec", script], env={"PATH": "/usr/bin:/usr/sbin"}, check=True,
                           timeout=TIMEOUT)


def new_network(cleanup):
    """It has only loopback, and lasts until `cleanup`, an ExitStack, is closed."""
    if os.geteuid() != 0:
        pytest.skip("only root can move between network namespaces")
    pipe = subprocess.PIPE
    holder = cleanup.enter_context(subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo up; read -r _"], stdin=pipe, stdout=pipe))
    if not holder.stdout.readline():
        pytest.skip("cannot make a network namespace")
    network = Network(holder.pid)
    network.sh("ip link set lo up")
    return network
