"""The whole state directory is on a file system with no block left."""

import functools
import json
import os
import subprocess

import pytest

from harness import BUILD, OPEN, eventually, refused

SIZE = 8 << 20
PAGE = "/" + "x" * 4000
# On ext4 even a directory needs a block. Only root can mount it.
MOUNTS = {
    "tmpfs": (["--map-root-user"], f'mount -t tmpfs -o size={SIZE} none "$0"'),
    "ext4": ([], f'truncate -s {SIZE} "$0.image" && mkfs.ext4 -q -m0 "$0.image" &&'
                 ' mount -o loop "$0.image" "$0"'),
}


class Disk:
    """A small file system for the state directory, in the mount namespace of `serve`."""

    def __init__(self, gateway, kind):
        flags, mount = MOUNTS[kind]
        gateway.state = gateway.home / "disk/state"
        gateway.env["POSTERN_STATE"] = str(gateway.state)
        gateway.state.parent.mkdir()
        script = f'{mount} && mkdir -m 700 "$0/state" && echo mounted && read -r _'
        holder = gateway.cleanup.enter_context(subprocess.Popen(
            ["unshare", *flags, "--mount", "sh", "-c", script, gateway.state.parent],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip(f"the kernel does not let this user mount {kind}")

        # Outside the namespace, the same path leads into it.
        gateway.state.symlink_to(f"/proc/{holder.pid}/root{gateway.state}")
        user = ["--user", "--preserve-credentials"] if flags else []
        self.enter = ["nsenter", f"--target={holder.pid}", *user, "--mount"]
        gateway.start = functools.partial(gateway.start, program=[*self.enter, BUILD / "postern"])
        self.filler = gateway.state / "filler"

    def fill(self):
        """ext4 has blocks to give again after a sync, and after a large write has failed."""
        with open(self.filler, "ab", buffering=0) as file:
            for size in (64 << 10, 1 << 10, 1 << 10):
                with pytest.raises(OSError, match="No space"):
                    while True:
                        file.write(bytes(size))
                os.fsync(file.fileno())


@pytest.fixture(params=MOUNTS)
def disk(request, gateway):
    return Disk(gateway, request.param)


def get(session):
    return session.get(f"https://{OPEN}{PAGE}")


def write_log(gateway, rotate):
    """Starts the gateway, and gives a session that has written some 250 KiB of records."""
    session = gateway.start({"audit": {"rotate": rotate}}).session()
    with session.connect(OPEN) as connection:
        for _ in range(50):
            assert connection.get(PAGE).status == 200
    return session


def start_again(gateway, *changes):
    gateway.start(*changes, listen=f"{gateway.host}:{gateway.port}")


def assert_refused(session):
    eventually(lambda: get(session).status != 200, "the log's last block to fill")
    assert "audit log cannot be written" in refused(get(session), 503, "unavailable")["message"]


def verify(gateway):
    return json.loads(gateway.run("audit", "verify", "--json").stdout)["chains"]


LOWER = {"audit": {"rotate": None, "keep": "128K"}}


@pytest.mark.parametrize("rotate", ["16K", "64M"], ids=["many files", "one file"])
def test_a_reload_with_a_lower_keep_makes_room(gateway, disk, rotate):
    session = write_log(gateway, rotate)
    disk.fill()
    assert_refused(session)
    gateway.reload(LOWER)
    eventually(lambda: get(session).status == 200, "room for a record")
    assert gateway.wait_for_record("prune", first=1)["reason"] == "keep"
    assert gateway.wait_for_record("lost")["records"]
    gateway.stop()
    [chain] = verify(gateway)
    assert chain["pruned"] and chain["state"] == "closed"


@pytest.mark.parametrize("rotate", ["16K", "64M"], ids=["many files", "one file"])
def test_a_restart_with_a_lower_keep_makes_room(gateway, disk, rotate):
    session = write_log(gateway, rotate)
    gateway.stop()
    disk.fill()
    start_again(gateway, LOWER)
    assert get(session).status == 200
    assert gateway.wait_for_record("prune", first=1) and gateway.records("session_restore")
    gateway.stop()
    assert {chain["state"] for chain in verify(gateway)} == {"closed"}


@pytest.mark.parametrize("end", ["stop", "crash"])
def test_p6_serve_starts_and_refuses_until_there_is_room(gateway, origin, disk, end):
    session = write_log(gateway, "16K")
    files = gateway.audit_files()
    for _ in range(2):
        getattr(gateway, end)()
        disk.fill()
        start_again(gateway)
        disk.fill()
        assert_refused(session)
        gateway.wait_for_log("No space left on device; requests are refused.*lower audit.keep")
        assert gateway.admin("GET", "/healthz").status == 503
        verify(gateway)
    assert len(origin.requests) == len(gateway.records("request"))

    disk.filler.unlink()
    eventually(lambda: get(session).status == 200, "room for a record")
    assert gateway.records("lost") and set(files) < set(gateway.audit_files())
    gateway.stop()
    assert verify(gateway)[-1]["state"] == "closed"


def test_a_serve_that_started_without_room_prunes_at_a_reload(gateway, disk):
    session = write_log(gateway, "16K")
    gateway.stop()
    disk.fill()
    start_again(gateway, {"audit": {"stdout": True}})
    disk.fill()
    assert_refused(session)
    gateway.reload(LOWER)
    eventually(lambda: get(session).status == 200, "room for a record")
    gateway.wait_for_log('(?s)"event":"start".*"event":"prune"')
    assert verify(gateway)[0]["pruned"]


@pytest.mark.parametrize("disk", ["tmpfs"], indirect=True)
def test_a_run_starts_its_command_only_if_pruning_makes_room(gateway, disk):
    workspace = gateway.home / "project"
    workspace.mkdir()

    def run(name, status):
        return gateway.execute([*disk.enter, "env", "-C", workspace, BUILD / "postern", "run",
                                "--agent", "coder", "--", "touch", name], gateway.env, status)

    if run("first", None).returncode:
        pytest.skip("cannot make a sandbox inside a user namespace")
    write_log(gateway, "64M")
    gateway.stop()
    disk.fill()
    assert "No space left on device" in run("second", 125).stderr
    gateway.configure(LOWER)
    run("third", 0)
    assert sorted(path.name for path in workspace.iterdir()) == ["first", "third"]
    verify(gateway)
