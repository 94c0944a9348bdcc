"""`postern serve` and its supervisor: starting, restarting and stopping."""

import fcntl
import os
import select
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import BUILD, OPEN, TIMEOUT, allow, eventually, process

# In place of the broker or the proxy.
STAND_IN = """#!{python}
import os, signal, socket, sys
channel = socket.socket(fileno=3)
def wait():
    while channel.recv(65536):
        pass
def stop_serve():
    os.kill(os.getppid(), signal.SIGTERM)
{body}
"""


def install(gateway, directory="bin", **bodies):
    """A copy of `postern` with the real broker and proxy, or stand-ins that have these bodies."""
    for name in ("bin", directory):
        (gateway.home / name).mkdir(parents=True, exist_ok=True)
    for name in ("broker", "proxy"):
        path = gateway.home / directory / f"postern-{name}"
        if name not in bodies:
            path.symlink_to(BUILD / path.name)
        elif bodies[name]:
            path.write_text(STAND_IN.format(python=sys.executable, body=bodies[name]))
            path.chmod(0o755)
    return shutil.copy(BUILD / "postern", gateway.home / "bin")


def serve(gateway, program=BUILD / "postern", *, status, **options):
    command = [program, "serve", "--listen", "127.0.0.1:0"]
    return gateway.execute(command, gateway.env, status=status, **options).stderr


def test_a_second_serve_is_refused_and_harms_nothing(gateway, session):
    assert f"(instance {gateway.instance})" in serve(gateway, status=1)
    assert [path.name for path in (gateway.state / "instances").iterdir()] == [gateway.instance]
    assert gateway.session().get(f"https://{OPEN}/").status == 200


def test_the_state_directory_is_private(gateway):
    gateway.start().stop()
    assert gateway.state.stat().st_mode & 0o777 == 0o700
    for mode in (0o720, 0o702):
        gateway.state.chmod(mode)
        assert "chmod go-w" in serve(gateway, status=1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_another_users_state_directory_is_refused(gateway):
    gateway.state.mkdir(mode=0o700)
    os.chown(gateway.state, 65534, -1)
    assert "another user" in serve(gateway, status=1)


def test_a_port_in_use_is_status_1(gateway, origin):
    said = gateway.run("serve", "--listen", origin.address, status=1).stderr
    assert "in use" in said and "ready on" not in said


def test_a_bad_policy_or_missing_secret_is_status_2(gateway):
    del gateway.env["API_SECRET"]
    assert "API_SECRET" in serve(gateway, status=2)
    gateway.config.write_text("version: 1\nagnets: {}\n")
    [line] = serve(gateway, status=2).splitlines()
    assert f"{gateway.config}:2:" in line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "term"])
def test_a_signal_stops_it_cleanly(gateway, session, number):
    assert all(os.getsid(pid) == pid for pid in gateway.children.values())
    os.killpg(gateway.process.pid, number)
    assert gateway._reap() == 0
    assert list((gateway.state / "instances").iterdir()) == []
    assert gateway.records()[-1]["event"] == "checkpoint"


def test_sigterm_to_all_three_is_a_clean_stop(gateway, session):
    for pid in (gateway.proxy_pid, gateway.broker_pid, gateway.process.pid):
        os.kill(pid, signal.SIGTERM)
    assert gateway._reap() == 0


def test_children_follow_a_killed_supervisor_and_the_log_is_sealed(gateway, session):
    session.get(f"https://{OPEN}/")
    watched = [os.pidfd_open(pid) for pid in gateway.children.values()]
    for fd in watched:
        gateway.cleanup.callback(os.close, fd)
    os.kill(gateway.proxy_pid, signal.SIGSTOP)
    gateway.process.kill()
    gateway._reap()
    assert all(select.select([fd], [], [], TIMEOUT)[0] for fd in watched)
    assert gateway.records()[-1]["event"] == "checkpoint"

    gateway.start(listen=f"{gateway.host}:{gateway.port}")
    assert [path.name for path in (gateway.state / "instances").iterdir()] == [gateway.instance]
    assert session.get(f"https://{OPEN}/").status == 200


def test_an_orphaned_broker_keeps_the_next_serve_out_until_it_is_done(gateway):
    os.kill(gateway.start().broker_pid, signal.SIGSTOP)
    try:
        eventually(lambda: process.status(gateway.broker_pid)["State"][0] == "T", "the stop")
        gateway.process.kill()
        gateway.process.wait()
        with open(gateway.state / "serve.lock") as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.kill(gateway.broker_pid, signal.SIGCONT)
    gateway._reap()
    gateway.start()


@pytest.mark.parametrize("name", ["proxy", "broker"])
def test_a_dead_child_is_replaced_on_the_same_port(gateway, session, name):
    broker = gateway.broker_pid
    gateway.kill_child(f"postern-{name}")
    gateway.wait_for_log(f"the {name} died of signal 9")
    assert (gateway.broker_pid == broker) == (name == "proxy")
    assert session.id in gateway.run("session", "list").stdout
    assert session.get(f"https://{OPEN}/").status == 200


def test_sighup_reloads(gateway, session):
    gateway.configure(allow())
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: session.get(f"https://{OPEN}/").status == 403, "the new policy")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read a process that cannot be dumped")
def test_no_process_shows_an_environment(gateway):
    for pid in (gateway.start().process.pid, *gateway.children.values()):
        assert not Path(f"/proc/{pid}/environ").read_bytes().strip(b"\0")


def test_the_proxy_inherits_only_its_channel(gateway):
    tell = ("print('OPEN', [fd for fd in range(256) if os.path.exists(f'/proc/self/fd/{fd}')],"
            "os.readlink('/proc/self/fd/0'), os.readlink('/proc/self/fd/1'),"
            "open('/proc/self/environ').read() or 'bare', file=sys.stderr); stop_serve()")
    program = install(gateway, "libexec/postern", broker="wait()", proxy=tell)
    with open(gateway.config) as stray:
        said = serve(gateway, program, status=0, pass_fds=[stray.fileno()])
    assert "OPEN [0, 1, 2, 3] /dev/null /dev/null bare\n" in said


def test_a_missing_or_broken_program_is_named(gateway):
    program = install(gateway, broker="wait()", proxy=None)
    assert "cannot find postern-proxy" in serve(gateway, program, status=1)
    (gateway.home / "bin/postern-proxy").touch(0o755)
    assert "postern-proxy: Exec format error" in serve(gateway, program, status=1)


@pytest.mark.parametrize("bodies, said", [
    ({"broker": "wait()", "proxy": "sys.exit(1)"}, "the proxy exited with status 1"),
    ({"broker": "wait()", "proxy": "pass"}, "8 times in quick succession"),
    ({"broker": "wait()", "proxy": "stop_serve(); wait(); sys.exit(23)"}, "status 23"),
], ids=["cannot-start", "keeps-dying", "fails-at-the-stop"])
def test_a_childs_failure_is_status_1(gateway, bodies, said):
    assert said in serve(gateway, install(gateway, **bodies), status=1)
