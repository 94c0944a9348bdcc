"""psql inside `postern run` reaches a real PostgreSQL on the host's loopback, over tcp://."""

import signal
import subprocess
from pathlib import Path

import pytest

from harness import allow, eventually
from harness.ports import free_port
from harness.sandbox import Box

DATABASE = "db.example.test"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=Path()).parent


@pytest.fixture
def box(gateway, programs, authority):
    """PostgreSQL refuses to be root, so it runs as the box's user."""
    if not (PROGRAMS / "initdb").exists():
        pytest.skip("PostgreSQL is not installed")
    box = Box(gateway, programs, "user")
    port = free_port()
    data = box.home / "data"
    pem = box.write("~/server.pem", authority.issue(DATABASE).read_text(), 0o600)
    box.write("ca.pem", authority.path.read_text())
    # initdb wants a user with a name.
    if box.as_user:
        box.uid, box.as_user = 65534, [box.as_user[0], "--reuid=65534", "--regid=65534",
                                       "--clear-groups"]
    box.host(PROGRAMS / "initdb", "--no-sync", "--auth=trust", "--username=agent", data)
    server = subprocess.Popen([
        *box.as_user, PROGRAMS / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port),
        "-k", "", "-F", "--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"], cwd=data)
    gateway.cleanup.enter_context(server)
    gateway.cleanup.callback(server.send_signal, signal.SIGQUIT)
    ready = [PROGRAMS / "pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "agent"]
    eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
    gateway.configure(allow(f"tcp://{DATABASE}:5432"),
                      {"network": {"pin": {DATABASE: f"127.0.0.1:{port}"}}})
    return box


def test_psql_reaches_localhost_with_no_policy_file(box):
    port = box.gateway.policy["network"]["pin"][DATABASE].partition(":")[2]
    box.gateway.config.unlink()
    for named, dialled in [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")]:
        done = box.run(PROGRAMS / "psql", "-Atc", "select 6 * 7",
                       f"host={dialled} port={port} user=agent dbname=postgres", agent=None,
                       flags=["--allow", f"tcp://{named}:{port}"], env={"POSTERN_CONFIG": None})
        assert (done.stdout, done.stderr) == ("42\n", "")


def test_psql_queries_with_and_without_tls_of_its_own(box):
    for mode, is_secure in [("disable", "f"), ("verify-full", "t")]:
        done = box.run(
            PROGRAMS / "psql", "-Atc",
            "select ssl, repeat('x', 1000000) from pg_stat_ssl where pid = pg_backend_pid()",
            f"host={DATABASE} user=agent dbname=postgres sslmode={mode} sslrootcert=ca.pem")
        assert done.stdout == f"{is_secure}|{'x' * 1_000_000}\n"
    assert len(box.gateway.records("request", scheme="tcp", host=DATABASE)) == 2
