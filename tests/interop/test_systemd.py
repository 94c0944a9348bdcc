"""The unit in deploy/systemd: what systemd's checkers say of it, and its life under systemd."""

import contextlib
import re
import signal
import subprocess

import pytest
import yaml

from harness import API, BUILD, OTHER, OTHER_SECRET, SECRET, eventually, reply, source, stars
from harness.gateway import ROOT
from harness.origin import Origin
from harness.resolver import Resolver
from harness.systemd import ENVIRONMENT, Machine

UNIT = ROOT / "deploy/systemd/postern.service"
DROP_IN = """
[Service]
LoadCredential=api-key:/etc/postern/api-key
LoadCredential=store-key:/etc/postern/store-key
StandardOutput=append:/var/log/postern
RestartSec=0
"""
AGENT_UNIT = """
[Service]
Type=oneshot
User=alice
ExecStart=env
StandardOutput=file:/var/log/agent
"""
SUDO = """
sudo() {
    [ "$1" = -u ] || { "$@"; return; }
    user=$2; shift 2
    setpriv --reuid="$user" --regid="$user" --init-groups --reset-env env PATH="$PATH" "$@"
}
"""


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/bin/postern", str(BUILD / "postern")))
    said = source.run("systemd-analyze", "verify", "--man=no", unit).stderr
    assert "postern" not in said


def test_the_units_exposure_is_the_documented_one_or_less():
    documented = re.search(r"exposure of (\d)\.(\d)",
                           (ROOT / "docs/deployment.md").read_text())
    source.run("systemd-analyze", "security", "--offline=true",
               "--threshold=" + "".join(documented.groups()), UNIT)


@pytest.fixture
def machine(tmp_path, authority, monitor):
    with contextlib.ExitStack() as cleanup:
        machine = Machine(tmp_path / "root", cleanup)
        machine.write("/etc/systemd/system/postern.service.d/test.conf", DROP_IN)
        machine.write("/etc/postern/api-key", SECRET, 0o600)
        machine.write("/etc/postern/store-key", "made-up-key-" * 4, 0o600)
        machine.write("/etc/postern/trust.pem", authority.path.read_text())
        machine.monitor = monitor
        monitor.add_value("systemd:api-key", SECRET)
        monitor.add_value("store:other", OTHER_SECRET)
        monitor.add_state(machine.root / "var/lib/postern/.local/state/postern")
        machine.boot()
        machine.origin = cleanup.enter_context(contextlib.closing(
            machine.in_network(lambda: Origin(authority, port=443))))
        machine.resolver = machine.in_network(Resolver)
        cleanup.callback(machine.resolver.close)
        cleanup.callback(lambda: print((machine.root / "var/log/postern").read_text()))
        yield machine


def configure(machine, **credentials):
    """API is reached by way of DNS, and OTHER by a pin."""
    machine.resolver.point(API, "127.0.0.1")
    credentials["api"] = {"from": "systemd:api-key", "hosts": [API], "env": "API_KEY"}
    machine.write("/etc/postern/postern.yaml", yaml.safe_dump({
        "version": 1, "credentials": credentials, "store": {"key": "systemd:store-key"},
        "agents": {"coder": {"credentials": list(credentials), "allow": [API, OTHER]}},
        "network": {"resolver": machine.resolver.address, "trust": ["trust.pem"],
                    "private": [API], "pin": {OTHER: machine.origin.address}}}))
    machine.monitor.read_policy(machine.root / "etc/postern/postern.yaml")


def hand_over_a_session(machine):
    """By the manual's own commands. Gives the variables that the agent's unit gets."""
    page = (ROOT / "docs/deployment.md").read_text()
    setting, path = re.search(r"`(EnvironmentFile=(\S+))`", page).group(1, 2)
    machine.run("systemd-sysusers", "--inline", "u alice - - /home/alice", "u mallory")
    machine.run("install", "-d", "-o", "alice", "/home/alice")
    machine.run("sh", "-ec", SUDO + re.search(r"```sh\n(sudo install .*?)```", page, re.S)[1])

    # systemd reads that file as root, so a link in its place would bring the agent root's files.
    machine.write("/etc/postern/secrets.env", f"ROOTS_OWN={SECRET}\n", 0o600)
    machine.run("ln", "-sf", "/etc/postern/secrets.env", path, user="alice", status=None)
    machine.run("cat", path, user="mallory", status=1)
    machine.write("/etc/systemd/system/agent.service", AGENT_UNIT + setting)
    machine.run("systemctl", "start", "agent")
    seen = (machine.root / "var/log/agent").read_text()
    assert SECRET not in seen
    return dict(line.split("=", 1) for line in seen.splitlines())


def curl(machine, env, host=API, variable="API_KEY"):
    return machine.words("env", *(f"{name}={value}" for name, value in env.items()), "curl", "-fsS",
                         "-H", f"Authorization: Bearer {env[variable]}", f"https://{host}/",
                         user="alice")


def test_the_service_from_its_start_to_its_stop(machine):
    origin = machine.origin
    configure(machine)
    machine.run("systemctl", "start", "postern")
    assert machine.show("StatusText") == "Serving on 127.0.0.1:8790"

    broker, proxy = (machine.run("id", "-u", user).stdout.strip()
                     for user in ("postern", "postern-proxy"))
    processes = machine.processes()
    assert sorted((status["Name"], *set(status["Uid"].split())) for status in processes) == sorted([
        ("postern", broker), ("postern-broker", broker), ("postern", proxy),
        ("postern-proxy", proxy)])
    for status in processes:
        assert not any(int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb"))
        assert status["Seccomp"] == "2"
    # In a container, systemd may go on without a protection that it cannot apply.
    mounts = machine.run("findmnt", "-N", machine.show("MainPID"), "-no", "OPTIONS", "/").stdout
    assert mounts.startswith("ro,")

    # A secret in the store, whose key is systemd's too; and reloads, bad and good.
    machine.postern("secret", "set", "other", input=OTHER_SECRET)
    machine.write("/etc/postern/postern.yaml", "version: 1\nagnets: {}\n")
    machine.run("systemctl", "reload", "postern", status=1)
    assert machine.show("ActiveState") == "active"
    configure(machine, other={"from": "store:other", "hosts": [OTHER], "env": "OTHER_KEY"})
    machine.run("systemctl", "reload", "postern")

    env = hand_over_a_session(machine)
    source.run(*curl(machine, env, OTHER, "OTHER_KEY"))
    assert origin.last.header("Authorization") == f"Bearer {OTHER_SECRET}"
    call = ["curl", "-fsS", "--unix-socket", env["POSTERN_SOCKET"], "http://localhost/v1/session"]
    machine.run(*call, user="alice")
    machine.run(*call, user="mallory", status=7)
    for user in ("alice", "postern-proxy"):
        machine.run("cat", "/run/credentials/postern.service/api-key", user=user, status=1)
        machine.run("ls", "/var/lib/postern", user=user, status=2)

    # The session outlives a crash, and a request outlives the order to stop.
    first = machine.show("MainPID")
    machine.run("kill", f"-{signal.SIGKILL:d}", first)
    eventually(lambda: machine.show("MainPID") not in (first, "0") and
               machine.show("ActiveState") == "active", "the restart")
    origin.hold()
    with subprocess.Popen(curl(machine, env), env=ENVIRONMENT, stdout=subprocess.PIPE) as client:
        request = origin.wait(2)
        assert request.header("Authorization") == f"Bearer {SECRET}"
        machine.run("systemctl", "stop", "--no-block", "postern")
        eventually(lambda: machine.show("StatusText") == "Waiting for open requests", "the drain")
        request.stream.send(reply(SECRET))
        assert client.stdout.read() == stars(SECRET)
    eventually(lambda: machine.show("ActiveState") == "inactive", "the stop")
    assert machine.show("Result") == "success"
    machine.postern("audit", "verify")

    machine.write("/etc/postern/postern.yaml", "version: 1\nagnets: {}\n")
    machine.run("systemctl", "start", "postern", status=1)
    assert (machine.show("ActiveState"), machine.show("ExecMainStatus")) == ("failed", "2")
