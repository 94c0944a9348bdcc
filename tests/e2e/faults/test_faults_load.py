"""P6 and P7: a process is killed, or the audit disk fills, while agents are busy."""

import contextlib
import os
import select
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import API, HTTP2, TIMEOUT, PLAIN, SECRET, TLS, eventually, refused, reply, stars
from harness.faults import BROKEN, Checker

REQUESTS_PER_CONNECTION = 20


class Load:
    """Three clients that ask without pause, and come back if they are cut off."""

    def __init__(self, checker):
        self.checker, self.served, self.refused = checker, 0, 0
        self._stop = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(3)
        self._clients = [self._pool.submit(self._work, way) for way in (PLAIN, TLS, HTTP2)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def _work(self, way):
        while not self._stop.wait(0.005):
            with contextlib.suppress(*BROKEN), self.checker.connect(way) as client:
                for _ in range(REQUESTS_PER_CONNECTION):
                    if self.checker.ask(client):
                        self.served += 1
                    else:
                        self.refused += 1

    def wait_for(self, outcome):
        goal = getattr(self, outcome) + 30
        eventually(lambda: getattr(self, outcome) >= goal, f"requests to be {outcome}")


@pytest.mark.parametrize("name", ["postern-proxy", "postern-broker"])
def test_a_child_is_killed_under_load(gateway, origin, name):
    checker = Checker(gateway.start(), origin)
    with Load(checker) as load:
        for _ in range(3):
            load.wait_for("served")
            gateway.kill_child(name)
        load.wait_for("served")
    checker.check()


@pytest.mark.parametrize("name", ["postern-proxy", "postern-broker"])
def test_p1_the_first_answer_after_a_kill_is_scrubbed(gateway, origin, name):
    """Though its request has no token, and so no lease brings the secret along."""
    checker = Checker(gateway.start(), origin)
    assert checker.is_served()
    gateway.kill_child(name)
    origin.answer(reply(SECRET))

    def answer():
        with contextlib.suppress(*BROKEN):
            return checker.session.get(f"https://{API}/stored")

    assert eventually(answer, "an answer").body == stars(SECRET)
    checker.check()


@pytest.mark.parametrize("with_children", [False, True], ids=["alone", "with-its-children"])
def test_the_supervisor_is_killed_under_load(gateway, origin, with_children):
    checker = Checker(gateway.start(), origin)
    children = [os.pidfd_open(pid) for pid in gateway.children.values()]
    for fd in children:
        gateway.cleanup.callback(os.close, fd)

    with Load(checker) as load:
        load.wait_for("served")
        if with_children:
            gateway.crash()
        else:
            gateway.process.kill()
            gateway._reap()
        assert all(select.select([fd], [], [], TIMEOUT)[0] for fd in children)
    gateway.start(listen=f"{gateway.host}:{gateway.port}")
    checker.check()


@pytest.fixture
def filler(gateway):
    """Puts the audit log on a small disk, and gives a file with which to fill that."""
    enter = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*enter, "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    mount = gateway.home / "disk"
    mount.mkdir()
    script = 'mount -t tmpfs -o size=16m,mode=700 none "$0" && echo mounted && read -r _'
    holder = gateway.cleanup.enter_context(subprocess.Popen(
        [*enter, "sh", "-c", script, mount], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    assert holder.stdout.readline() == b"mounted\n"

    # The mount exists only in its holder's namespace, and this is the way in.
    disk = Path(f"/proc/{holder.pid}/root{mount}")
    gateway.state.mkdir(0o700)
    for name in ("audit", "seals"):
        (disk / name).mkdir(0o700)
        (gateway.state / name).symlink_to(disk / name)
    return disk / "filler"


def fill(filler):
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(17 << 20))


def test_the_audit_disk_fills_under_load_and_is_freed(gateway, origin, filler):
    checker = Checker(gateway.start(), origin)
    with Load(checker) as load:
        for _ in range(2):
            load.wait_for("served")
            fill(filler)
            load.wait_for("refused")
            gateway.run("audit", "verify")
            filler.unlink()
        load.wait_for("served")
    gateway.wait_for_log("No space left on device; requests are refused")
    assert sum(record["records"] for record in gateway.records("lost")) >= load.refused
    checker.check()


def test_a_proxy_is_killed_while_the_audit_disk_is_full(gateway, origin, filler):
    checker = Checker(gateway.start(), origin)
    fill(filler)
    eventually(lambda: not checker.is_served(PLAIN), "the last page of the log to fill")
    gateway.kill_child("postern-proxy")
    refused(checker.session.get(f"https://{API}/" + "x" * 4096, checker.key), 503, "unavailable")
    filler.unlink()
    checker.check()


def test_a_broker_is_killed_while_the_audit_disk_is_full(gateway, origin, filler):
    checker = Checker(gateway.start(), origin)
    assert checker.is_served()
    fill(filler)
    gateway.kill_child("postern-broker")
    gateway.wait_for_log("(?s)ready on.*No space left on device; requests are refused.*ready on")
    refused(checker.session.get(f"https://{API}/", checker.key), 503, "unavailable")
    filler.unlink()
    checker.check()


def test_a_broker_that_died_before_it_wrote_its_seal_leaves_no_fault(gateway, origin):
    checker = Checker(gateway.start(), origin)
    [seal] = (gateway.state / "seals").iterdir()
    seal.with_name("20200102T030405678Z-0123456789ab.seal").touch()
    checker.check()

    gateway.stop()
    seal.write_bytes(b"")
    assert "seal" in gateway.run("audit", "verify", status=1).stdout
