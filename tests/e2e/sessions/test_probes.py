"""`serve --probes`, and what becomes of a broker or a proxy that hangs."""

import json
import os
import resource
import signal
import socket

import pytest

from harness import OPEN, eventually, process, reply
from harness.client import Connection
from harness.gateway import DRAINING


class Probes:
    def __init__(self, gateway, *flags):
        gateway.start(flags=["--probes", "127.0.0.1:0", *flags])
        self.address = ("127.0.0.1", int(gateway.wait_for_log(r"probes on \S+:(\d+)").group(1)))
        self.wait_for("/readyz", 200)

    def ask(self, path, method="GET"):
        with Connection(self.address) as connection:
            return connection.request(method, path)

    def wait_for(self, path, status):
        def look():
            response = self.ask(path)
            return response.status == status and response.body.decode()

        return eventually(look, f"{path} to be {status}")


def test_the_port_has_three_paths_and_no_more(gateway, origin):
    probes = Probes(gateway)
    assert probes.ask("/healthz").body == probes.ask("/readyz?verbose").body == b"ok\n"
    assert probes.ask("/healthz", "HEAD").status == 200
    assert probes.ask("/healthz", "POST").status == 405
    for path in ("/", "/v1/sessions", "/v1/session", "/metrics/x", f"http://{OPEN}/"):
        assert probes.ask(path).status == 404
    with Connection(probes.address) as connection:
        assert connection.tunnel(f"{OPEN}:443").status == 404
    with Connection(probes.address) as connection:
        connection.send(b"\x16\x03\x01 nonsense\r\n\r\n")
        assert connection.response().status == 400
    assert not origin.connections and not gateway.records("request")

    gateway.session().use()
    series = b'postern_requests_total{verdict="allow",code="none"} 1\n'
    eventually(lambda: series in probes.ask("/metrics").body, "the count")
    assert "version=0.0.4" in probes.ask("/metrics").header("Content-Type")


@pytest.mark.parametrize("flags, status, said", [
    (["--probes", "9090"], 2, "--probes"),
    (["--probes", "{taken}"], 1, "give --probes another"),
    (["--hang-timeout", "1s"], 2, "2s or more"),
])
def test_a_bad_flag_is_named(gateway, origin, flags, status, said):
    flags = [flag.format(taken=origin.address) for flag in flags]
    assert said in gateway.run("serve", "--listen", "127.0.0.1:0", *flags, status=status).stderr


def test_ready_needs_the_declared_session(gateway):
    directory = gateway.home / "session"
    probes = Probes(gateway, "--session", "coder", "--session-dir", directory)
    [session] = json.loads(gateway.run("session", "list", "--json").stdout)
    assert gateway.admin("GET", "/readyz").status == 200
    gateway.run("session", "end", session["id"])
    assert gateway.admin("GET", "/readyz").status == 503
    assert "has ended" in probes.wait_for("/readyz", 503)
    assert probes.ask("/healthz").status == 200


def test_a_log_that_cannot_be_written_fails_both_and_names_no_file(gateway):
    probes = Probes(gateway)
    session = gateway.session()
    limit = resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, (1, limit[1]))
    assert session.get(f"https://{OPEN}/").status == 503
    for path in ("/healthz", "/readyz"):
        assert probes.wait_for(path, 503) == "the audit log cannot be written\n"
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, limit)
    probes.wait_for("/readyz", 200)


def test_a_drain_is_healthy_but_not_ready(gateway, origin):
    origin.hold()
    probes = Probes(gateway)
    gateway.session().connect(OPEN).ask("GET", "/")
    upstream = origin.wait().stream
    gateway.process.terminate()
    gateway.wait_for_log(DRAINING)
    assert "stopping" in probes.wait_for("/readyz", 503)
    assert probes.ask("/healthz").status == 200
    upstream.send(reply("ok"))
    assert gateway._reap() == 0


def test_a_crowd_shuts_out_no_probe_and_takes_nothing_from_a_session(gateway):
    gateway.configure({"limits": {"connections": 16}})
    probes = Probes(gateway)
    crowd = [gateway.cleanup.enter_context(Connection(probes.address)) for _ in range(100)]
    for connection in crowd:
        connection.send(b"GET /he")
    assert probes.ask("/healthz").status == 200
    gateway.session().use()
    with pytest.raises((BlockingIOError, socket.timeout)):
        crowd[-1].socket.settimeout(0)
        crowd[-1].socket.recv(1)
    crowd[0].socket.settimeout(1)
    try:
        assert crowd[0].socket.recv(1) == b""
    except ConnectionResetError:
        pass


@pytest.mark.parametrize("name", ["proxy", pytest.param("broker", marks=pytest.mark.nightly)])
def test_a_hung_child_is_reported_and_replaced(gateway, name):
    probes = Probes(gateway, "--hang-timeout", "5s")
    session = gateway.session()
    hung = gateway.children[f"postern-{name}"]
    os.kill(hung, signal.SIGSTOP)
    if name == "proxy":
        eventually(lambda: b"does not answer" in gateway.admin("GET", "/healthz").body, "a 503")
    else:
        assert "broker does not answer" in probes.wait_for("/healthz", 503)
    gateway.wait_for_log(f"the {name} has not answered" + r"(?s:.*)ready on" * (name == "broker"))
    probes.wait_for("/readyz", 200)
    session.use()
    gateway.children = process.children(gateway.process.pid)
    assert hung not in gateway.children.values()
