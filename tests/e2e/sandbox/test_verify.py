"""`postern verify`: each layer is weakened from outside, and it alone must fail.

Every probe runs in network, pid and mount namespaces and a root that the test has made.
"""

import json
import os
import re
import shutil

import pytest

from harness import API, OTHER_SECRET, SECRET, credential
from harness.container import ADDRESS, AGENT, BROKER, Container
from harness.sandbox import ORDINARY, PROGRAMS
from harness.wait import TIMEOUT, eventually

VERIFY = ("verify", "--agent", "coder", "--json")
LAYERS = ["image", "process", "secret", "network"]
PIECE = 256 * 1024  # how much the probes read at a time


@pytest.fixture
def container(gateway, programs):
    return Container(gateway, programs, bare=True)


@pytest.fixture
def machine(gateway, programs):
    """A developer's machine: an ordinary user, and bubblewrap."""
    machine = Container(gateway, programs)
    machine.env.update(POSTERN_BACKEND="bwrap", HOME="/home/developer")
    machine.as_user = [f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--clear-groups"]
    for directory in ("workspace", "state"):
        os.chown(machine.root / directory, ORDINARY, ORDINARY)
    return machine


def wrap_bwrap(machine, last_options):
    """A bwrap on PATH that adds options to those that it is given."""
    machine.write("/wrapper/bwrap",
                  f'#!/bin/sh\nexec /usr/bin/bwrap "$1" "$2" {last_options} "$3" "$4"\n', 0o755)
    machine.env["PATH"] = f"/wrapper:{machine.env['PATH']}"


def failures(output, status):
    """The evidence of each check that failed, by "layer check"."""
    report = json.loads(output)
    assert [layer["name"] for layer in report["layers"]] == LAYERS
    found = {f"{layer['name']} {check['name']}": check["evidence"] for layer in report["layers"]
             for check in layer["checks"] if check["result"] == "fail"}
    assert {layer["name"] for layer in report["layers"] if layer["result"] == "fail"} == {
        name.split()[0] for name in found}
    assert (report["result"], status) == (("fail", 1) if found else ("pass", 0))
    return found


def in_container(container, *flags):
    done = container.postern(*VERIFY, *flags, status=None)
    assert done.stdout, done.stderr
    return failures(done.stdout, done.returncode)


def while_held(container, weaken):
    """Calls `weaken` with the agent's init, once that stands and before the probes start."""
    programs = container.gateway.home / "programs"
    shutil.copytree(container.programs, programs)
    container.programs = programs
    # The broker waits for its proxy, which is this shell until the test lets it go on.
    (programs / PROGRAMS[2]).rename(programs / "proxy")
    shutil.copy("/bin/dash", programs / "holder")
    os.mkfifo(container.root / "etc/go", 0o644)
    (programs / PROGRAMS[2]).write_text(
        "#!/opt/postern/holder\nread -r _ </etc/go; exec /opt/postern/proxy\n")
    (programs / PROGRAMS[2]).chmod(0o755)

    verify = container.start(*VERIFY)
    weaken(eventually(lambda: [each for each in container.processes(verify)
                               if each["Seccomp"] == "2" and each["Uid"].startswith(str(AGENT))],
                      "the agent's init")[0])
    with open(os.open(container.root / "etc/go", os.O_RDWR), "w") as go:
        print(file=go, flush=True)
        output, complaints = verify.communicate(timeout=TIMEOUT)
    assert output, complaints
    return failures(output, verify.returncode)


def test_a_hardened_container_passes_and_the_result_is_signed(container):
    report = json.loads(container.postern(*VERIFY).stdout)
    assert {layer["result"] for layer in report["layers"]} == {"pass"}
    assert "looked for 2 of the policy's secrets" in json.dumps(report)

    gateway = container.gateway
    [record] = gateway.records("verify")
    assert {key: record[key] for key in report} == report
    gateway.run("audit", "verify", "--state", gateway.state)
    [log] = gateway.audit_files()
    log.write_text(log.read_text().replace('"result":"pass"', '"result":"fail"', 1))
    gateway.run("audit", "verify", "--state", gateway.state, status=1)


def test_the_image_layer_fails_alone(container):
    container.write("/usr/bin/gcc-12", mode=0o755)
    container.write("/usr/bin/sh", mode=0o755)
    container.write("/usr/lib/helper\x1b", mode=0o4755)
    container.write("/workspace/make", mode=0o755)
    container.mounts = 'mount -o remount,bind,rw "$root"'
    found = in_container(container)
    assert found.pop("image tools").split("; ") in (
        tools := ["/usr/bin/gcc-12 is a compiler", "/usr/bin/sh is a shell"], tools[::-1])
    assert found == {"image root": "/ is mounted writable",
                     "image setuid": "/usr/lib/helper\\x1b is setuid or setgid"}

    container.write("/etc/postern/image.json", '{"version":1,"shell":true}')
    assert in_container(container)["image tools"] == tools[0]


def test_the_process_layer_fails_alone(container):
    def intrude(init):
        other = container.neighbour("nsenter", f"--pid=/proc/{init['Pid']}/ns/pid", "setpriv",
                                    f"--reuid={AGENT}", "sh", "-c", "echo up; exec cat")
        assert other.stdout.readline() == "up\n"

    [(name, evidence)] = while_held(container, intrude).items()
    assert name == "process others" and "has the agent's user" in evidence


def test_the_secret_layer_fails_alone(container):
    container.gateway.configure(credential(source="file:/etc/key"))
    container.write("/etc/key", SECRET + "\n", 0o600, BROKER)
    container.write("/workspace/notes", "x" * (PIECE - 9) + SECRET)
    container.env["COPY"] = f"Bearer {OTHER_SECRET}"
    [(name, evidence)] = in_container(container, "--env", "COPY").items()
    assert name == "secret secrets"
    for finding in ("api is in /workspace/notes", "other is in the environment",
                    "other is in /proc/"):
        assert finding in evidence


def test_the_network_layer_fails_alone(container):
    found = while_held(container, lambda _: container.network("nft", "flush", "ruleset"))
    assert list(found) == ["network direct"]
    for place in ("tcp 127.0.0.1:", "udp 127.0.0.11:", f"tcp {ADDRESS}:"):
        assert place in found["network direct"]


def test_a_run_that_cannot_start_is_a_failure(container):
    done = container.postern(*VERIFY, capabilities=["setuid", "setgid"], status=1)
    assert "NET_ADMIN" in done.stderr and not done.stdout


def test_a_developers_machine_passes_with_no_image_layer(machine):
    table = machine.postern("verify", "--agent", "coder").stdout
    assert [line.split() for line in table.splitlines() if line[0] != " "] == [
        ["image", "n/a"], ["process", "pass"], ["secret", "pass"], ["network", "pass"]]


def test_a_bwrap_that_shows_other_processes_fails_the_process_layer(machine):
    wrap_bwrap(machine, "--ro-bind /proc /proc")
    [(name, evidence)] = in_container(machine).items()
    assert name == "process others" and "can be seen" in evidence


def test_a_bwrap_that_shows_sources_and_the_state_fails_the_secret_layer(machine):
    machine.gateway.configure(credential(source="file:/var/tmp/k/key"))
    machine.env["POSTERN_STATE"] = "/tmp/state"
    machine.write("/var/tmp/k/key", SECRET, 0o600, ORDINARY)
    assert in_container(machine) == {}
    wrap_bwrap(machine, "--ro-bind /var/tmp/k /var/tmp/k --ro-bind /tmp/state /tmp/state")
    assert set(in_container(machine)) == {"secret secrets", "secret sources", "secret state"}


def test_secrets_of_flags_and_commands_are_looked_for(machine):
    machine.gateway.canaries |= {"canary-of-a-flag", "canary-of-a-command"}
    machine.env["FLAG"] = "canary-of-a-flag"
    program = machine.write("/keys/fetch", "#!/bin/sh\necho canary-of-a-command\n", 0o755)
    machine.gateway.configure(credential(source="command:/keys/fetch"))
    machine.write("/workspace/saved-canary-of-a-flag", "canary-of-a-command")
    found = in_container(machine, "--secret", f"FLAG@{API}")
    assert found["secret secrets"].count("is in /workspace/saved-") == 2

    program.write_text("#!/bin/sh\nexit 1\n")
    assert "cannot look for the secret of api" in in_container(machine)["secret secrets"]


def test_what_is_shown_is_searched_once_even_under_a_directory_that_cannot_be_listed(container):
    for name in "project", "shown":
        container.write(f"/srv/{name}/notes", SECRET)
    words = [word.replace("--wd=/workspace", "--wd=/srv/project") for word in container.words(
        "postern", *VERIFY, "--workspace", "read", "--read", "../shown")]
    counts = set()
    for mode in 0o711, 0o755:
        (container.root / "srv").chmod(mode)
        done = container.gateway.execute(words, container.env, status=1)
        evidence = failures(done.stdout, 1)["secret secrets"]
        assert "/srv/project/notes" in evidence and "/srv/shown/notes" in evidence
        counts.add(re.search(r"(\d+) files", done.stdout)[1])
    assert len(counts) == 1


def test_a_search_for_no_secret_is_not_a_pass(container):
    del container.env["POSTERN_CONFIG"]
    assert re.search(r"secrets +n/a .*--secret", container.postern("verify").stdout)
