"""What `serve` has for a service manager: notices, users of its own, and systemd: sources."""

import os
import signal
import socket

import pytest

from harness import TIMEOUT, SECRET, credential, process
from harness.container import BROKER, PROXY

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
CAPABILITIES = ("CapInh", "CapPrm", "CapEff", "CapAmb")
NET_BIND_SERVICE = 1 << 10


def manager_of(gateway, name):
    manager = gateway.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(name.replace("@", "\0"))
    manager.settimeout(TIMEOUT)
    gateway.env["NOTIFY_SOCKET"] = name
    return lambda: dict(line.split("=", 1) for line in manager.recv(4096).decode().split("\n"))


@pytest.mark.parametrize("mark", ["", "@"], ids=["path", "abstract"])
def test_the_manager_hears_of_the_start_each_reload_and_the_stop(gateway, mark):
    hear = manager_of(gateway, f"{mark}{gateway.home}/notify")
    gateway.start()
    serving = {"READY": "1", "STATUS": f"Serving on {gateway.host}:{gateway.port}"}
    assert hear() == serving

    gateway.process.send_signal(signal.SIGHUP)
    assert hear().keys() == {"RELOADING", "MONOTONIC_USEC"}
    assert hear() == serving and gateway.wait_for_record("reload", ok=True)
    gateway.config.write_text("agnets:")
    gateway.process.send_signal(signal.SIGHUP)
    assert "RELOADING" in hear()
    assert "a reload has failed" in hear()["STATUS"]
    gateway.stop()
    assert hear()["STOPPING"] == "1"


def test_the_watchdog_is_fed_and_no_command_can_speak_for_serve(gateway, origin):
    hear = manager_of(gateway, f"{gateway.home}/notify")
    gateway.env["WATCHDOG_USEC"] = "600000"
    tell = "command:sh -c 'echo seen-${NOTIFY_SOCKET-none}-${WATCHDOG_USEC-none}'"
    gateway.start(credential(source=tell)).session().use()
    assert origin.only().header("Authorization") == "Bearer seen-none-none"
    assert [hear() for _ in range(3)].count({"WATCHDOG": "1"}) >= 2


def test_a_bad_notify_socket_is_named(gateway):
    done = gateway.run("serve", "--listen", "127.0.0.1:0", env={"NOTIFY_SOCKET": "x"}, status=1)
    assert "NOTIFY_SOCKET" in done.stderr


def test_a_systemd_source_is_a_file_among_the_units_credentials(gateway, origin):
    (gateway.home / "billing-key-2024").write_text(SECRET + "\n")
    gateway.env["CREDENTIALS_DIRECTORY"] = str(gateway.home)
    gateway.start(credential(source="systemd:billing-key-2024")).session().use()
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"

    for name in ("", "..", "../billing-key-2024", "a/b", "x" * 256):
        gateway.configure(credential(source=f"systemd:{name}"))
        assert "LoadCredential=" in gateway.run("check", status=2).stderr


def lend_to_broker(gateway):
    """Gives the change of policy that goes with it."""
    for path in (gateway.home, gateway.config):
        os.chown(path, BROKER, BROKER)
    for name, path in (("trust.pem", gateway.policy["network"]["trust"][0]),
                       ("roots.pem", gateway.env["SSL_CERT_FILE"])):
        with open(path) as original:
            (gateway.home / name).write_text(original.read())
    # LeakSanitizer cannot trace a process that has changed its user.
    gateway.env.update(SSL_CERT_FILE=str(gateway.home / "roots.pem"), ASAN_OPTIONS="detect_leaks=0")
    return {"network": {"trust": ["trust.pem"]}}


def as_broker_with(capabilities):
    return ["setpriv", f"--reuid={BROKER}", f"--regid={BROKER}", "--clear-groups",
            f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"]


@as_root
@pytest.mark.parametrize("way", ["root", "capabilities"])
def test_the_broker_and_each_proxy_have_their_own_users_and_no_privilege(gateway, programs, way):
    program, flags = [programs / "postern"], ["--proxy-user", str(PROXY)]
    if way == "root":
        flags += ["--broker-user", str(BROKER)]
    else:
        program[:0] = as_broker_with("+setuid,+setgid")
    session = gateway.start(lend_to_broker(gateway), flags=flags, program=program).session()
    os.kill(gateway.children["postern"], signal.SIGTERM)
    os.kill(gateway.proxy_pid, signal.SIGKILL)
    gateway.wait_for_log("the proxy died")
    session.use()

    gateway.children = process.children(gateway.process.pid)
    for pid, user in ((gateway.process.pid, BROKER), (gateway.broker_pid, BROKER),
                      (gateway.children["postern"], PROXY), (gateway.proxy_pid, PROXY)):
        status = process.status(pid)
        assert set(f"{status['Uid']} {status['Gid']} {status['Groups']}".split()) == {str(user)}
        assert not any(int(status[name], 16) for name in CAPABILITIES)
        assert status["NoNewPrivs"] == "1"


@as_root
def test_without_the_flags_it_keeps_no_way_to_become_root(gateway, programs):
    """As under the unit, with an ExecStart= that lacks --proxy-user. Other capabilities stay."""
    program = [*as_broker_with("+setuid,+setgid,+net_bind_service"), programs / "postern"]
    gateway.start(lend_to_broker(gateway), program=program)
    for pid in gateway.process.pid, gateway.broker_pid:
        status = process.status(pid)
        assert {int(status[name], 16) for name in CAPABILITIES} == {NET_BIND_SERVICE}


@pytest.mark.parametrize("flags, said", [
    (["--broker-user", "no-such-user"], "there is no user"),
    (["--broker-user", "root"], "is root"),
    (["--broker-user", "10001", "--proxy-user", "0"], "is root"),
    (["--broker-user", "10001", "--proxy-user", "10001"], "one of its own"),
    pytest.param(["--proxy-user", "10002"], "add --broker-user", marks=as_root),
])
def test_users_that_would_separate_nothing_are_refused(gateway, flags, said):
    assert said in gateway.run("serve", "--listen", "127.0.0.1:0", *flags, status=2).stderr


@pytest.mark.parametrize("flag", ["--broker-user", "--proxy-user"])
def test_serve_does_not_start_if_it_cannot_change_user(gateway, programs, flag):
    plain = ["setpriv", "--reuid=10003", "--regid=10003", "--clear-groups"] * (os.geteuid() == 0)
    command = [*plain, programs / "postern", "serve", "--listen", "127.0.0.1:0", flag, "10002"]
    said = gateway.execute(command, {**gateway.env, "ASAN_OPTIONS": "detect_leaks=0"}, status=1)
    assert f"{flag}: cannot become user 10002" in said.stderr
