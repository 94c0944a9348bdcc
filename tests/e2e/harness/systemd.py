"""A real systemd, as process 1 of new pid, mount, network, cgroup, IPC and UTS namespaces.

Its root has this machine's /usr, read-only, and an /etc and a /var of its own. It knows no unit but
Postern's and empty targets, and sees /sys and /proc/sys read-only, so it sets nothing up outside.
"""

import concurrent.futures
import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from . import process, source
from .wait import TIMEOUT, eventually

PREFIX = "/opt/postern"
CLONE_NEWNET = 0x40000000
TARGETS = ("default", "sysinit", "basic", "shutdown", "local-fs")
ENVIRONMENT = {"PATH": f"{PREFIX}/bin:/usr/bin:/usr/sbin"}
ENTER = """
    echo $$ >"$1/cgroup.procs"; shift
    exec unshare --mount --pid --net --cgroup --ipc --uts --kill-child sh -ec "$@"
"""
BOOT = """
    mount --bind "$1" "$1"; cd "$1"
    mount --bind -o ro /usr usr; mount -t tmpfs -o mode=755 run run
    mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sys sys; mount -t cgroup2 cgroup sys/fs/cgroup
    mount -t tmpfs -o mode=755 dev dev; mkdir dev/pts dev/shm; ln -s pts/ptmx dev/ptmx
    cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
    mount -t devpts -o ptmxmode=666 pts dev/pts
    ip link set lo up
    pivot_root . mnt; umount -l /mnt; mount --make-rshared /
    export container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:$2/lib/systemd/system
    export SYSTEMD_GENERATOR_PATH=/mnt SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/mnt
    exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog \
        /lib/systemd/systemd --log-target=null
"""


def _own_cgroup():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = next((words[1] for words in mounts if words[2] == "cgroup2"), None)
    if os.geteuid() != 0 or not top or not os.access(top, os.W_OK):
        pytest.skip("systemd needs root, and a cgroup v2 tree to which a group can be added")
    return Path(top + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


class Machine:
    """What `make install` gives, with its users and directories as the package makes them."""

    def __init__(self, root, cleanup):
        self.root, self.cleanup = root, cleanup
        self.cgroup = _own_cgroup() / f"postern-test-{os.getpid()}"
        for directory in "usr etc proc run sys dev mnt tmp var/tmp var/lib var/log".split():
            (root / directory).mkdir(parents=True)
        root.chmod(0o755)
        for directory in ("bin", "sbin", "lib", "lib64"):
            (root / directory).symlink_to(f"usr/{directory}")
        self.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        self.write("/etc/group", "root:x:0:\n")
        self.write("/etc/machine-id", "0123456789abcdef" * 2 + "\n")
        for target in TARGETS:
            self.write(f"/etc/systemd/system/{target}.target", "[Unit]\nDefaultDependencies=no\n")
        source.make("install", f"DESTDIR={root}", f"PREFIX={PREFIX}")

    def write(self, path, content, mode=0o644):
        path = self.root / path.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(mode)

    def boot(self):
        self.cgroup.mkdir()
        self.cleanup.callback(eventually, self._remove_cgroups, "the container's end")
        words = ["sh", "-ec", ENTER, "sh", self.cgroup, BOOT, "sh", self.root, PREFIX]
        holder = self.cleanup.enter_context(
            subprocess.Popen(words, env=ENVIRONMENT, stdin=subprocess.DEVNULL))
        self.cleanup.callback(holder.kill)
        self.pid = eventually(lambda: process.children(holder.pid).get("systemd"), "systemd")
        eventually(lambda: not self.run("systemctl", "is-system-running", status=None).returncode,
                   "the end of the boot")
        self.run("systemd-sysusers", f"{PREFIX}/lib/sysusers.d/postern.conf")
        self.run("systemd-tmpfiles", "--create", f"{PREFIX}/lib/tmpfiles.d/postern.conf")

    def _remove_cgroups(self):
        try:
            for directory, _, _ in os.walk(self.cgroup, topdown=False):
                os.rmdir(directory)
        except OSError:
            return False
        return True

    def words(self, *command, user=None):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        return ["nsenter", f"--target={self.pid}", "--all", *(become if user else []), *command]

    def run(self, *command, user=None, **options):
        return source.run(*self.words(*command, user=user), env=ENVIRONMENT, timeout=3 * TIMEOUT,
                          **options)

    def postern(self, *arguments, **options):
        return self.run(f"{PREFIX}/bin/postern", *arguments, user="postern", **options)

    def show(self, name):
        return self.run("systemctl", "show", "--value", "-p", name, "postern").stdout.strip()

    def processes(self):
        """The /proc status of each process of the service."""
        pids = (self.cgroup / "system.slice/postern.service/cgroup.procs").read_text().split()
        return [process.status(pid) for pid in pids]

    def in_network(self, make):
        """Calls `make` in a thread whose sockets are the container's."""

        def enter():
            with open(f"/proc/{self.pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), CLONE_NEWNET) == 0
            return make()

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(enter).result()
