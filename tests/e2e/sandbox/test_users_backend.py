"""`postern run --backend users`, as the entry point of a container that each test makes."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import API, SECRET, allow, credential
from harness.container import ADDRESS, AGENT, BROKER, CAPABILITIES, PROXY, Container
from harness.net_probe import PROBE, PYTHON, SERVERS, serve
from harness.wait import TIMEOUT, eventually

RUN = ("run", "--agent", "coder", "--")
NONE = "0" * 16


@pytest.fixture
def container(gateway, programs):
    return Container(gateway, programs)


def start_shell(container):
    run = container.start(*RUN, "sh")

    def ask(line):
        print(line, file=run.stdin, flush=True)
        return run.stdout.readline().strip()

    assert ask("echo up") == "up", run.stderr.read()
    return run, ask


def named(container, run, name):
    return [each for each in container.processes(run) if each["Name"] == name]


def test_three_users_with_no_capabilities_and_a_proxy_that_is_replaced(container):
    run, ask = start_shell(container)
    everyone = container.processes(run)
    users = {each["Name"]: set(each["Uid"].split() + each["Gid"].split()) for each in everyone}
    assert [users[name] for name in ("postern-broker", "postern-proxy", "sh")] == [
        {str(user)} for user in (BROKER, PROXY, AGENT)]
    assert {(each["CapPrm"], each["NoNewPrivs"], each["Groups"]) for each in everyone} == {
        (NONE, "1", "")}
    assert named(container, run, "sh")[0]["Seccomp"] == "2"
    assert SECRET.encode() not in Path(f"/proc/{everyone[0]['Pid']}/environ").read_bytes()

    others = [each["NSpid"].split()[-1] for each in everyone
              if int(each["Uid"].split()[0]) != AGENT]
    assert "1" in others and len(others) == 5
    assert ask(f"for p in {' '.join(others)}; do kill -0 $p && echo signal; "
               "cat /proc/$p/environ && echo read; done; echo end") == "end"

    old = named(container, run, "postern-proxy")[0]["Pid"]
    os.kill(int(old), signal.SIGKILL)
    eventually(lambda: [each for each in named(container, run, "postern-proxy")
                        if each["Pid"] != old and each["Uid"].split() == [str(PROXY)] * 4],
               "a new proxy")
    assert ask("curl -so /dev/null -w '%{http_code}\\n' http://unlisted.example.test/") == "403"
    record = container.gateway.records("sandbox")[0]
    assert record["backend"] == "users" and record["applied"]["users"]
    assert "files" not in record["applied"]


def test_orphans_are_reaped_and_signals_arrive(container):
    run, ask = start_shell(container)
    first = container.processes(run)[0]["Pid"]
    ask("(sleep 0 &); echo done")
    container.network("nsenter", f"--pid=/proc/{first}/ns/pid", "sh", "-c", "sleep 0.05 &")
    eventually(lambda: not named(container, run, "sleep"), "the orphans to be reaped")

    ask("trap 'exit 7' TERM; sleep 60 & echo waiting; wait")
    os.kill(int(first), signal.SIGTERM)
    assert run.wait(TIMEOUT) == 7
    container.gateway.run("audit", "verify", "--state", container.gateway.state)


def test_the_bounding_set_is_emptied_with_setpcap_and_a_terminal_works(container):
    master, slave = os.openpty()
    with open(master), open(slave) as terminal:
        done = container.run("sh", "-c", "grep CapBnd /proc/self/status; test -t 0", input=None,
                             stdin=terminal, capabilities=(*CAPABILITIES, "setpcap"))
    assert done.stdout.split() == ["CapBnd:", NONE]


def test_the_gateway_is_reached_by_proxy_by_name_and_by_address(container):
    arrivals = serve(container, "tcp 127.0.0.10 80", f"tcp {ADDRESS} 81", "tcp 2001:db8::1 82",
                     "udp 127.0.0.11 5353")
    # As Docker leads queries to its own resolver.
    container.network("nft", "table ip engine { chain out { type nat hook output priority -100; "
                      "ip daddr 127.0.0.11 udp dport 53 dnat to 127.0.0.11:5353; }; }")
    container.write("/etc/hosts", f"{ADDRESS} listed.example.test\n")
    urls = [f"http://{API}", "http://listed.example.test", f"http://{ADDRESS}:81",
            "http://[2001:db8::1]:82"]
    container.gateway.configure(allow(*urls), {"network": {
        "pin": {API: "127.0.0.10:80", "listed.example.test": "127.0.0.10:80"}}})

    script = f"""curl -fsS -H "Authorization: Bearer $API_KEY" {urls[0]}; test -s $SSL_CERT_FILE
                 for url in "$@"; do curl -fsS --noproxy '*' $url; done"""
    assert container.run("sh", "-ec", script, "sh", *urls).stdout == "ok" * 5
    seen = arrivals()
    assert SECRET in seen[0] and len(seen) == 5
    assert len(container.gateway.records("request")) == 5


def test_a_rule_for_localhost_opens_a_neighbours_server_and_no_port_is_published(container):
    arrivals = serve(container, "tcp 127.0.0.1 5432")
    done = container.run("curl", "-gfsS", "127.0.0.1:5432", "[::1]:5432",
                         flags=["--allow", "tcp://localhost:5432"])
    assert done.stdout == "okok" and len(arrivals()) == 2
    assert "bwrap" in container.run("true", flags=["--publish", "3000"], status=125).stderr


def test_a_shell_is_the_agents_user_under_its_rules(container):
    run, _ = start_shell(container)
    (launcher,) = [each for each in named(container, run, "postern")
                   if each["Uid"].split()[0] == str(BROKER) and each["NSpid"].split()[-1] == "1"]
    done = container.gateway.execute(
        ["nsenter", "--all", "--root", f"--target={launcher['Pid']}", "postern", "shell"],
        container.env, input="id -u; kill -0 $PPID; curl -s http://unlisted.example.test/")
    assert done.stdout.startswith(f"{AGENT}\n") and "not_allowed" in done.stdout


def test_nothing_else_is_reached_but_the_agents_own_servers(container):
    hosts = ("127.0.0.1", "127.0.0.11", "::1", ADDRESS, "2001:db8::1")
    names = [f"{kind} {host} 5353" for kind in ("tcp", "udp") for host in hosts]
    arrivals = serve(container, *names, "udp ::1 53", f"udp {ADDRESS} 53", "tcp 127.0.0.11 53")
    said = container.run(*PYTHON, PROBE, *names, "tcp 127.0.0.11 53", "udp ::1 53",
                         f"udp {ADDRESS} 53").stdout.split()
    assert said == [*["ConnectionRefusedError"] * 5, *["PermissionError"] * 5,
                    "ConnectionRefusedError", "sent", "sent"]
    assert arrivals() == []

    own = """if True:
        import socket
        for family, host in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            server = socket.create_server((host, 8000), family=family)
            client = socket.create_connection((host, 8000), 5)
            server.accept()[0].sendall(b"own")
            print(client.recv(3).decode())
        ping = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
        fast_open = socket.socket(), [b"x", socket.MSG_FASTOPEN]
        for client, words in (ping, [b"\\x08" + bytes(7)]), fast_open:
            try:
                with socket.create_server(("127.0.0.1", 8001)):
                    client.sendto(*words, ("127.0.0.1", 8001))
            except OSError as error:
                print(type(error).__name__)"""
    container.network("sh", "-c", f"echo {AGENT} {AGENT} >/proc/sys/net/ipv4/ping_group_range")
    assert container.run(*PYTHON, own).stdout.split() == [
        "own", "own", "PermissionError", "ConnectionRefusedError"]


def test_a_query_from_a_port_that_the_agent_has_used_is_not_captured(container):
    arrivals = serve(container, f"udp {ADDRESS} 53")
    query = ("import socket, sys; client = socket.socket(2, socket.SOCK_DGRAM); "
             f"client.bind(('{ADDRESS}', 4000)); "
             f"client.sendto(sys.argv[1].encode(), ('{ADDRESS}', 53))")
    container.run(*PYTHON, query, "agent")
    container.network(*PYTHON, query, "proxy")
    assert arrivals() == [f"udp {ADDRESS} 53 b'proxy'"]


def test_abstract_sockets_and_init_are_out_of_reach(container):
    arrivals = serve(container, "unix neighbour 0")
    done = container.run("sh", "-c", 'kill -0 $PPID || echo safe; exec "$@"', "sh", *PYTHON, PROBE,
                         "unix neighbour 0")
    if "landlock_scope" not in container.gateway.records("sandbox")[0]["applied"]:
        pytest.skip("Landlock has no scopes before Linux 6.12")
    assert done.stdout == "safe\nPermissionError\n" and arrivals() == []


def test_a_neighbour_reaches_neither_the_session_nor_the_agent(container):
    run = container.start(*RUN, *PYTHON, SERVERS, "tcp 0.0.0.0 8000")
    assert run.stdout.readline() == "up\n", run.stderr.read()
    doors = json.loads(container.network("nft", "-j", "list set inet postern listeners_ip"))
    names = [f"tcp {door[0]} {door[2]}" for door in
             (element["concat"] for element in doors["nftables"][1]["set"]["elem"])
             if door[1] in ("tcp", 6)]
    assert "tcp 127.0.0.1 18790" in names and len(names) == 3
    probe = PROBE.replace("settimeout(5)", "settimeout(0.3)")
    said = container.network(*PYTHON, probe, *names, f"tcp {ADDRESS} 8000", "tcp 127.0.0.1 8000")
    assert said.split()[:3] == ["ConnectionRefusedError"] * 3 and "sent" not in said
    # An answer with a SYN cookie belongs to no socket.
    container.network("sh", "-c", "echo 2 >/proc/sys/net/ipv4/tcp_syncookies")
    assert container.network(*PYTHON, probe, f"tcp {ADDRESS} 8000") == "TimeoutError\n"
    assert "another run has this network" in container.run("true", status=125).stderr


@pytest.mark.parametrize("lacking", CAPABILITIES)
def test_it_names_the_capability_that_it_lacks(container, lacking):
    held = [name for name in CAPABILITIES if name != lacking]
    done = container.run("true", capabilities=held, status=125)
    assert f"lacks the capabilities {lacking.upper()};" in done.stderr


def test_it_leaves_a_hosts_network_alone_unless_told(container):
    container.mounts = ("mount -t tmpfs knobs proc/sys/net/core; "
                        "touch proc/sys/net/core/netdev_max_backlog")
    assert "it is the machine's own" in container.run("true", status=125).stderr
    container.mounts = ""
    container.network("ip", "link", "add", "docker0", "type", "bridge")
    assert "the bridge docker0" in container.run("true", status=125).stderr
    assert container.network("nft", "list", "tables") == ""
    container.run("true", flags=["--host-network"])


@pytest.mark.parametrize("flags, complaint", [
    (["--workspace", "read"], "could change /workspace"),
    (["--workspace", "none"], "cannot apply workspace none"),
    (["--protect", "absent"], "could change /workspace/absent"),
    (["--hide", "/etc/hosts"], "could read /etc/hosts"),
    (["--write", "/etc"], "cannot write /etc"),
    (["--memory", "1G"], "cannot apply a limit on memory"),
    (["--pids", "99"], "cannot apply a limit on processes"),
    (["--keep", ".cache/"], "cannot apply keep"),
    (["--home", "persistent"], "cannot apply a persistent home"),
    (["--backend", "chroot"], 'no back end "chroot"'),
])
def test_a_control_that_it_cannot_apply_stops_the_launch(container, flags, complaint):
    done = container.run("echo", "ran", flags=flags, status=125)
    assert complaint in done.stderr and not done.stdout


def test_files_must_be_out_of_the_agents_reach_already(container):
    def refusal(*flags):
        return container.run("true", flags=flags, status=125).stderr

    container.gateway.configure(credential(source="file:/etc/key"))
    key = container.write("/etc/key", SECRET, owner=BROKER)
    assert "could read /etc/key" in refusal()
    key.chmod(0o600)
    container.gateway.state.chmod(0o711)
    assert "could read /state" in refusal()
    container.gateway.state.chmod(0o700)
    container.write("/workspace/app/.env", "A=1", 0o000, AGENT)
    assert "could read /workspace/app/.env" in refusal()
    container.write("/workspace/postern.yaml", container.gateway.config.read_text())
    assert "could change /workspace/postern.yaml" in refusal("--config", "/workspace/postern.yaml")
    (container.root / "etc/link").symlink_to("/workspace/link")
    (container.root / "workspace/link").symlink_to("/etc/hosts")
    assert "could change /etc/link" in refusal("--protect", "/etc/link")

    container.mounts = "mount -o remount,bind,ro workspace"
    container.run("true", flags=["--workspace", "read", "--config", "/workspace/postern.yaml"])
    container.mounts = ""
    container.run("true", flags=["--show", "app/.env"])


def test_the_gateway_starts_only_programs_that_root_alone_can_change(container):
    container.write("/tools/fetch", f"#!/bin/sh\necho '{SECRET}'\n", 0o755)
    container.env["PATH"] = f"/tools:{container.env['PATH']}"
    container.gateway.configure(credential(source="command:fetch"))
    assert container.run("printenv", "PATH").stdout.strip() == container.env["PATH"]
    os.chown(container.root / "tools", AGENT, AGENT)
    assert "fetch" in container.run("true", status=125).stderr

    (container.root / "opt").chmod(0o777)
    assert "others than root can change /opt/" in container.run("true", status=125).stderr


LISTEN_OUTSIDE = """
import select, socket
print("up", flush=True); input()
wire = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
wire.bind(("far", 3))
print("up", flush=True)
while select.select([wire, 0], [], [])[0][0] != 0:
    packet, (_, _, direction, *_) = wire.recvfrom(2000)
    if direction != socket.PACKET_OUTGOING and (b"made-up" in packet or packet[6] == 6):
        print("control" if b"control" in packet else packet)
"""
CLAIM_OUTSIDE = """
import contextlib, socket
query = b"\\0\\0\\1\\0\\0\\1" + bytes(6) + b"\\7made-up\\4test\\0\\0\\1\\0\\1"
for kind, port in (socket.SOCK_DGRAM, 9), (socket.SOCK_DGRAM, 53), (socket.SOCK_STREAM, 9):
    client = socket.socket(socket.AF_INET6, kind)
    client.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
    client.settimeout(0.3)
    client.bind(("2001:db8:1::2", 0))
    with contextlib.suppress(OSError):
        client.connect(("2001:db8:1::1", port))
        client.send(query)
"""


def test_no_answer_goes_to_an_address_that_the_agent_only_claims(container):
    far = container.neighbour("unshare", "--net", *PYTHON, LISTEN_OUTSIDE)
    assert far.stdout.readline() == "up\n"
    container.network("sh", "-ec", f"""
        ip link add near type veth peer name far address 02:00:00:00:00:02 netns {far.pid}
        ip address add 2001:db8:1::1/64 dev near nodad; ip link set near up
        nsenter -t {far.pid} -n ip link set far up
        ip neighbour add 2001:db8:1::2 lladdr 02:00:00:00:00:02 dev near""")
    print(file=far.stdin, flush=True)
    assert far.stdout.readline() == "up\n"
    container.run(*PYTHON, CLAIM_OUTSIDE)
    container.network(*PYTHON, "from socket import *; socket(AF_INET6, SOCK_DGRAM)"
                      ".sendto(b'made-up control', ('2001:db8:1::2', 9))")
    assert far.communicate(timeout=TIMEOUT)[0] == "control\n"


@pytest.mark.parametrize("command", [
    "/tools/fetch", "sh /tools/fetch", "sh //tools/fetch", "sh tools/fetch",
    "sh -c '. /tools/fetch 2>/dev/null'"])
def test_a_script_that_the_agent_can_change_stops_the_launch(container, command):
    container.write("/tools/fetch", f"#!/bin/sh\necho '{SECRET}'\n", 0o755)
    container.mounts = "mount --bind tools tools; mount -o remount,bind,rw tools"
    container.gateway.configure(credential(source=f"command:{command}"))
    container.run("true")
    os.chown(container.root / "tools", AGENT, AGENT)
    assert "could change /tools/fetch" in container.run("true", status=125).stderr


@pytest.mark.parametrize("source, link", [
    ("/workspace/keys/api", None), ("/workspace/absent", None),
    ("/etc/key", "../workspace/absent"), ("/etc/key", "../workspace/keys/api"),
    ("/etc/closed/key", "/workspace/keys/api"), ("/etc/closed/key/absent", "/workspace")])
def test_a_source_that_the_agent_could_swap_or_make_stops_the_launch(container, source, link):
    for path in "/workspace/keys/api", "/etc/closed/other":
        directory = container.write(path, SECRET, 0o600, BROKER).parent
        os.chown(directory, BROKER, BROKER)
        directory.chmod(0o700)
    if link:
        (container.root / source[1:].removesuffix("/absent")).symlink_to(link)
    container.gateway.configure({"credentials": {"spare": {
        "from": f"file:{source}", "hosts": ["spare.example.test"]}}})
    assert "the agent could change /" in container.run("true", status=125).stderr


@pytest.mark.parametrize("middle", ["/workspace/link", "../workspace/link"])
def test_every_link_of_a_chain_must_be_fixed(container, middle):
    container.write("/etc/real.yaml", container.gateway.config.read_text())
    (container.root / "workspace/link").symlink_to("/etc/real.yaml")
    (container.root / "etc/first.yaml").symlink_to(middle)
    done = container.run("true", flags=["--config", "/etc/first.yaml"], status=125)
    assert "could change /etc/first.yaml" in done.stderr


def test_the_workspace_is_what_the_record_says(container):
    os.chown(container.root / "workspace", 1000, 1000)
    refusal = container.run("true", status=125).stderr
    assert "cannot write the workspace /workspace" in refusal and "--workspace read" in refusal
    container.run("true", flags=["--workspace", "read"])
    [record] = container.gateway.records("sandbox")
    assert record["requested"]["workspace"] == record["applied"]["workspace"] == "read"


def test_it_warns_of_git_hooks_that_the_agent_can_change(container):
    container.write("/workspace/.git/hooks/pre-commit")
    assert "postern: warning: the agent can change /workspace/.git," in container.run("true").stderr
    container.mounts = "mount --bind -o ro workspace/.git workspace/.git"
    assert "warning" not in container.run("true").stderr


def test_roots_closed_home_matters_only_if_it_has_settings(container):
    del container.env["POSTERN_CONFIG"]
    container.env["GITHUB_TOKEN"] = SECRET
    (container.root / "root").mkdir(0o700)
    container.postern("run", "--service", "github", "--", "true")
    container.write("/root/.config/postern/postern.yaml")
    assert "Permission denied" in container.postern("run", "--", "true", status=125).stderr


def test_the_doctor_examines_this_back_end_and_changes_no_rule(container):
    assert [line.split()[:2] for line in container.postern("doctor").stdout.splitlines()] == [
        ["ok", "secret_memory"], ["ok", "proxy"], ["ok", "users"]]
    assert container.network("nft", "list", "tables") == ""
    assert "NET_ADMIN" in container.postern("doctor", capabilities=["setuid"], status=1).stdout
    container.env["POSTERN_BACKEND"] = "chroot"
    assert "no back end" in container.postern("doctor", status=1).stderr
