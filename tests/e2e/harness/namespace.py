"""For tests that need a peer that is not on loopback."""

import os
import subprocess
import sys

import pytest

from .wait import TIMEOUT

INSIDE = "POSTERN_TEST_NAMESPACE"
SET_UP = 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"'


def _mounts():
    return os.readlink("/proc/self/ns/mnt")


def enter_own_network(request, tmp_path):
    """True in a network namespace that has no way out, and where all of 192.0.2.0/24 is local.
    Mounts are the test's own there too.

    Anywhere else it runs the calling test again in such a namespace, and returns False if that
    passed.
    """
    if INSIDE in os.environ:
        assert os.environ[INSIDE] != _mounts(), "these are the machine's own mounts"
        return True
    unshare = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", SET_UP, "sh"]
    env = {**os.environ, INSIDE: _mounts(), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    probe = subprocess.run([*unshare, "true"], env=env, capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"cannot make a network namespace: {probe.stderr}")
    again = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path,
             f"{request.path}::{request.node.name}"]
    subprocess.run([*unshare, *again], env=env, check=True, timeout=3 * TIMEOUT)
    return False
