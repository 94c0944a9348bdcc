"""A container with no engine: new network, pid and mount namespaces, and a small root of its own.

The root has this machine's /usr, read-only, and a made-up /etc; or, if it is `bare`, only Postern's
programs and their libraries. Commands start as a container's entry point does.
"""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from .policy import SECRETS
from .sandbox import PROGRAMS
from .wait import TIMEOUT

BROKER, PROXY, AGENT = 10001, 10002, 10003
CAPABILITIES = ("setuid", "setgid", "net_admin")
PATH = "/opt/postern:/usr/bin:/usr/sbin"
ADDRESS = "192.0.2.1"  # the namespace's own, besides loopback
NETWORK = f"""
    ip link set lo up; ip address add {ADDRESS}/32 dev lo; ip address add 2001:db8::1/128 dev lo
    echo up; read -r _ || true
"""
MOUNTS = """
    root=$1 programs=$2 more=$3; shift 3
    mount --bind "$root" "$root"; cd "$root"
    [ -e usr/bare ] || mount --bind -o ro /usr usr
    mount --bind -o ro "$programs" opt/postern; mount -t proc proc proc
    for directory in workspace state; do mount --bind $directory $directory; done
    mount -t tmpfs -o mode=755 run run; mount -t tmpfs tmp tmp
    for node in $(ls dev | grep -v ^pt); do mount --bind /dev/$node dev/$node; done
    mount -t devpts -o ptmxmode=666 pts dev/pts
    mount -o remount,bind,ro "$root"; eval "$more"
    mount --no-mtab --no-canonicalize --move . /
    exec unshare --root=. --wd=/workspace "$@"
"""


@functools.cache
def _libraries(programs):
    """The paths of all that the programs, setpriv and libnftables load."""
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    roots = [re.search(r"=> (\S+/libnftables.so.1)\n", cache)[1], "/usr/bin/setpriv"]
    listing = subprocess.check_output(["ldd", *roots, *(programs / name for name in PROGRAMS)],
                                      text=True)
    return {*roots, *re.findall(r"(/\S+) \(0x", listing)}


class Container:
    def __init__(self, gateway, programs, bare=False):
        if os.geteuid() != 0:
            pytest.skip("only root can give a container three users")
        self.gateway, self.programs = gateway, programs
        self.root = gateway.home / "root"
        self.mounts = ""  # more commands, in the root, before the entry point starts
        self.env = {"PATH": PATH, "HOME": "/root", "POSTERN_BACKEND": "users",
                    "POSTERN_STATE": "/state", "POSTERN_CONFIG": "/etc/postern.yaml", **SECRETS,
                    # LeakSanitizer cannot trace a process that has changed its user.
                    "ASAN_OPTIONS": "detect_leaks=0"}
        self.as_user = []  # flags for setpriv
        self._build(bare)
        gateway.state = self.root / "state"

        pipe = subprocess.PIPE
        self._holder = gateway.cleanup.enter_context(subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", NETWORK], stdin=pipe, stdout=pipe))
        if not self._holder.stdout.readline():
            pytest.skip("cannot make a network namespace")
        self.in_network = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]

    def _build(self, bare):
        for directory in "usr etc opt/postern proc run tmp dev/pts workspace state".split():
            (self.root / directory).mkdir(parents=True)
        for directory in ("bin", "sbin", "lib", "lib64"):
            (self.root / directory).symlink_to(f"usr/{directory}")
        (self.root / "dev/ptmx").symlink_to("pts/ptmx")
        for node in ("null", "zero", "full", "random", "urandom", "tty"):
            self.write(f"/dev/{node}")
        self.write("/etc/resolv.conf", "nameserver 127.0.0.11\n")
        self.write("/etc/hosts", "127.0.0.1 localhost\n")
        self.write("/etc/trust.pem", Path(self.gateway.policy["network"]["trust"][0]).read_text())
        self.env["SSL_CERT_FILE"] = "/etc/trust.pem"
        self.gateway.configure({"network": {"trust": ["/etc/trust.pem"]}})
        os.chown(self.root / "workspace", AGENT, AGENT)
        os.chown(self.root / "state", BROKER, BROKER)
        (self.root / "state").chmod(0o700)
        for path in _libraries(self.programs) if bare else ():
            copy = self.root / "usr" / path.removeprefix("/usr").lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if bare:
            self.write("/usr/bare")

    def write(self, path, content="", mode=0o644, owner=0):
        path = self.root / path.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        os.chown(path, owner, owner)
        path.chmod(mode)
        return path

    def words(self, *command, capabilities=CAPABILITIES):
        self.write("/etc/postern.yaml", self.gateway.config.read_text())
        bounds = ",".join(["-all", *(f"+{name}" for name in capabilities)])
        return [str(word) for word in (
            *self.in_network, "unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", MOUNTS,
            "sh", self.root, self.programs, self.mounts, "setpriv", f"--bounding-set={bounds}",
            *self.as_user, *command)]

    def postern(self, *arguments, capabilities=CAPABILITIES, **options):
        """Options are Gateway.execute's."""
        words = self.words("postern", *arguments, capabilities=capabilities)
        return self.gateway.execute(words, self.env, **options)

    def run(self, *command, flags=(), **options):
        return self.postern("run", "--agent", "coder", *flags, "--", *command, **options)

    def start(self, *arguments):
        """`postern` in the background, with pipes. It is killed at the end of the test."""
        return self._start(self.words("postern", *arguments), self.env)

    def neighbour(self, *command):
        """The same for a program of this machine's that shares only the network, as root."""
        return self._start([*self.in_network, *command], {"PATH": PATH})

    def _start(self, words, env):
        pipe = subprocess.PIPE
        process = self.gateway.cleanup.enter_context(subprocess.Popen(
            words, env=env, cwd=self.root, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
        self.gateway.cleanup.callback(process.kill)
        return process

    def network(self, *command):
        """Runs a command such as nft in the container's network, and gives its output."""
        return subprocess.check_output([*self.in_network, *command], env={"PATH": PATH}, text=True,
                                       timeout=TIMEOUT)

    @staticmethod
    def processes(process):
        """The /proc status of each process in the container that `start` gave, oldest first."""
        found, queue = [], [process.pid]
        for pid in queue:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                queue += Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
                lines = Path(f"/proc/{pid}/status").read_text().splitlines()
                found.append({key: value.strip() for key, _, value in
                              (line.partition(":") for line in lines)})
        return found[1:]
