"""/etc/resolv.conf and /etc/hosts change while Postern runs. Each test has its own /etc and /run,
in a network with no way out."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import API, Origin, allow, eventually, refused, reply
from harness.namespace import enter_own_network
from harness.resolver import Resolver

NAME = "inner.example.test"
RESOLV_CONF, HOSTS, NSSWITCH = FILES = [
    Path("/etc", name) for name in ("resolv.conf", "hosts", "nsswitch.conf")]


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def by_link(path, text):
    """As when systemd-resolved takes the file over, or a VPN takes it from systemd-resolved."""
    target = Path("/run", os.urandom(4).hex(), path.name)
    target.parent.mkdir()
    target.write_text(text)
    path.unlink()
    path.symlink_to(f"..{target}")


def behind_the_link(path, text):
    by_rename(path.resolve(), text)


def by_mount(path, text):
    """As in a container, whose engine then edits the file in place."""
    source = Path("/run", os.urandom(4).hex())
    source.write_text(text)
    mount("--bind", source, path)


CHANGES = [in_place, by_rename, by_link, behind_the_link, by_mount, in_place]


class Machine:
    """Two DNS servers, each of which points NAME at an origin that answers with its number."""

    def __init__(self, gateway, authority, directory):
        real, own = directory / "real", directory / "etc"
        real.mkdir()
        own.mkdir()
        mount("--rbind", "/etc", real)
        for name in set(os.listdir("/etc")) - {path.name for path in FILES}:
            (own / name).symlink_to(real / name)
        mount("--bind", own, "/etc")
        mount("-t", "tmpfs", "run", "/run")
        assert not RESOLV_CONF.exists()

        self.gateway, self.origins, self.servers = gateway, [], []
        for number, server in enumerate(["127.0.1.1", "::1"]):
            self.origins.append(self._keep(Origin(authority, f"127.0.2.{number + 1}", 443)))
            self.origins[-1].answer(reply(str(number)))
            self.servers.append(self._keep(Resolver(server, 53)))
            self.servers[-1].point(NAME, self.origins[-1].host)

    def _keep(self, server):
        return self.gateway.cleanup.enter_context(contextlib.closing(server))

    def resolv_conf(self, number):
        return f"nameserver {self.servers[number].address.removesuffix(':53')}\n"

    def hosts(self, number):
        return f"{self.origins[number].host} {NAME}\n"

    def start(self, *changes):
        gateway = self.gateway
        gateway.configure(allow(NAME, API, "localhost"),
                          {"network": {"private": [NAME, "localhost"]}}, *changes)
        del gateway.policy["network"]["resolver"]
        gateway.config.write_text(f"# resolv.conf names servers in place of "
                                  f"{gateway.resolver.address}\n{yaml.safe_dump(gateway.policy)}")
        self.session = gateway.start().session()

    def reached(self):
        response = self.session.get(f"https://{NAME}/")
        return int(response.body) if response.status == 200 else response.error


@pytest.fixture
def machine(request, tmp_path):
    """None outside the namespaces, once the test has passed inside them."""
    if not enter_own_network(request, tmp_path):
        return None
    return Machine(*map(request.getfixturevalue, ["gateway", "authority", "tmp_path"]))


def test_the_next_request_follows_resolv_conf_and_hosts(machine):
    if not machine:
        return
    RESOLV_CONF.write_text(machine.resolv_conf(0))
    machine.start()
    assert machine.reached() == 0
    for count, change in enumerate(CHANGES, 1):
        change(RESOLV_CONF, machine.resolv_conf(count % 2))
        assert machine.reached() == count % 2, change

    asked = [len(server.queries) for server in machine.servers]
    for count, change in enumerate(CHANGES, 1):
        change(HOSTS, machine.hosts(count % 2))
        assert machine.reached() == count % 2, change
    assert [len(server.queries) for server in machine.servers] == asked

    HOSTS.write_text(machine.hosts(1))
    machine.gateway.kill_child("postern-proxy")
    assert machine.reached() == 1


def test_a_change_loses_no_open_request(machine):
    if not machine:
        return
    RESOLV_CONF.write_text(machine.resolv_conf(0))
    machine.start()
    machine.origins[0].hold()
    download = machine.session.connect(NAME)
    download.ask("GET", "/")
    source = machine.origins[0].wait().stream

    machine.servers[0].is_silent = True
    machine.servers[0].queries.clear()
    waiting = machine.session.connect(NAME)
    waiting.ask("GET", "/")
    eventually(lambda: machine.servers[0].queries, "a query to the old server")
    by_rename(RESOLV_CONF, machine.resolv_conf(1))
    assert machine.reached() == 1
    assert waiting.response().body == b"1"
    source.send(reply("whole"))
    assert download.response().body == b"whole"


def test_the_order_of_sources_and_the_syntax_of_hosts_are_the_systems(machine, authority):
    if not machine:
        return
    RESOLV_CONF.write_text(machine.resolv_conf(0))
    HOSTS.write_text(f"# 127.0.2.1 {NAME}\n127.0.2.1 x{NAME} # {NAME}\nnonsense {NAME}\n\n"
                     f"::1 {NAME}\n127.0.2.9 {NAME}\n \t127.0.2.2\talias  {NAME.upper()}\r\n")
    machine.start()
    assert machine.reached() == 1
    by_rename(NSSWITCH, "hosts: dns files\n")
    assert machine.reached() == 0
    machine.servers[0].point(NAME)
    by_rename(NSSWITCH, "hosts: dns [NOTFOUND=continue] files\n")
    assert machine.reached() == 1
    HOSTS.unlink()
    assert machine.reached() == "upstream_failed"

    with contextlib.closing(Origin(authority, "127.0.0.1", 443)):
        assert machine.session.get("https://localhost/").body == b"ok"
    assert {name for name, _ in machine.servers[0].queries} == {NAME}

    with HOSTS.open("w") as huge:
        huge.truncate(65 << 20)
    said = refused(machine.session.get(f"https://{NAME}/"), 502, "upstream_failed")
    assert "/etc/hosts cannot be read, or is larger than 64 MiB" in said["message"]


def test_the_brokers_own_calls_follow_them_too(machine):
    if not machine:
        return
    for origin in machine.origins:
        origin.answer(reply(json.dumps({"result": {"allow": True}})))
    RESOLV_CONF.write_text(machine.resolv_conf(0))
    machine.start({"opa": {"url": f"https://{NAME}"}})

    def asked():
        for origin in machine.origins:
            origin.requests.clear()
        machine.session.use()
        return [number for number, origin in enumerate(machine.origins) if origin.requests]

    assert asked() == [0]
    by_rename(RESOLV_CONF, machine.resolv_conf(1))
    assert asked() == [1]
    by_rename(HOSTS, machine.hosts(0))
    assert asked() == [0]
