"""`postern run`, as root and as an ordinary user, in a home that the test has made.

    def test_curl(box, origin):
        box.sh(f'curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/')
        assert origin.only().header("Authorization") == f"Bearer {SECRET}"

`box` runs a test once for each user. Its `gateway` has the default policy, which a run takes its
agent "coder" from; change it with `box.gateway.configure`. Whatever the test puts under `box.home`
is handed to the user before each run.
"""

import contextlib
import functools
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from .gateway import BUILD, IS_SANITIZED

ORDINARY = 54321  # has no entry in /etc/passwd, like a user of a directory service
PROGRAMS = ("postern", "postern-broker", "postern-proxy")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# A probe that reads /proc or searches files sees only its own processes and the test's own home.
ISOLATE = """
    mount --rbind "$1" /mnt && mount --rbind "$2" /media || exit 99
    for directory in /tmp /home /root /run /var/tmp /srv; do
        [ -d $directory ] && { mount -t tmpfs tmpfs $directory || exit 99; }
    done
    mkdir -p "$1" "$2" && mount --rbind /mnt "$1" && mount --rbind /media "$2" || exit 99
    umount -l /mnt /media; cd "$3" && shift 3 && "$@"
"""


@functools.cache
def _namespaces_refused(*as_user):
    probe = [*as_user, "unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
    return subprocess.run([*probe, "true"], capture_output=True, text=True).stderr


def _chown_tree(path, uid, parent=None):
    """By descriptor, as some tests nest deeper than a path can say. A file can go meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(path, dir_fd=parent)
        if status.st_uid != uid:
            os.chown(path, uid, uid, dir_fd=parent, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            directory = os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                for name in os.listdir(directory):
                    _chown_tree(name, uid, directory)
            finally:
                os.close(directory)


class Box:
    def __init__(self, gateway, programs, user):
        self.gateway, self.programs = gateway, programs
        self.home = gateway.home.resolve()
        self.workspace = self.home / "project"
        self.workspace.mkdir()
        self.postern = programs / "postern"
        self.is_root = user == "root"
        self.env = {"PATH": SYSTEM_PATH}
        self.uid, self.as_user = os.geteuid(), []
        if self.is_root and self.uid != 0:
            pytest.skip("only root can run this as root")
        if not self.is_root and self.uid == 0:
            self.uid = ORDINARY
            self.as_user = [shutil.which("setpriv"), f"--reuid={ORDINARY}", f"--regid={ORDINARY}",
                            "--clear-groups"]
        if refusal := _namespaces_refused(*self.as_user):
            pytest.skip(f"cannot make a user namespace: {refusal}")
        # pytest's own directories are closed to other users.
        trusted = [self._copy(path) for path in gateway.policy["network"]["trust"]]
        gateway.configure({"network": {"trust": trusted}})
        gateway.env["SSL_CERT_FILE"] = self._copy(gateway.env["SSL_CERT_FILE"])

    def _copy(self, path):
        return shutil.copy(path, str(self.home / f"{Path(path).parent.name}.pem"))

    def write(self, path, content="", mode=0o644):
        """Makes a file and its directories. `path` starts at the workspace, or with ~/ at home."""
        path = self.home / path[2:] if path.startswith("~/") else self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(mode)
        return path

    def hand_over(self):
        """Leaves alone what is the user's already: a run that is starting watches its policy."""
        if self.as_user:
            _chown_tree(self.home, self.uid)

    def environment(self, env=None):
        return self.gateway._environment({**self.gateway.env, **self.env, **(env or {})})

    def _isolation(self, directory):
        """Goes before `as_user`."""
        own = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        drop = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"] if own else []
        return ["unshare", *own, "--pid", "--kill-child", "--mount-proc", "sh", "-c", ISOLATE, "sh",
                self.home, self.programs, directory, *drop]

    def host(self, *command, env=None, isolated=False, **options):
        """Runs a program outside the sandbox, as the user. Options are Gateway.execute's."""
        self.hand_over()
        options = {"cwd": self.workspace, **options}
        outer = self._isolation(options["cwd"]) if isolated else []
        return self.gateway.execute([*outer, *self.as_user, *command],
                                    {**self.gateway.env, **self.env, **(env or {})}, **options)

    def words(self, *command, flags=(), agent="coder"):
        """The words of a `postern run`. With `agent=None` it names no agent."""
        named = ["--agent", agent] if agent else []
        return [str(word) for word in (self.postern, "run", *named, *flags, "--", *command)]

    def run(self, *command, flags=(), agent="coder", **options):
        """Runs a command in the sandbox. Its status must be `status`: 0 unless given, or None."""
        return self.host(*self.words(*command, flags=flags, agent=agent), **options)

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def python(self, program, *arguments, **options):
        return self.run("/usr/bin/python3", "-c", program, *arguments, **options)

    def start(self, *command, flags=(), **options):
        """A run in the background, with pipes. It is killed at the end of the test."""
        self.hand_over()
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*self.as_user, *self.words(*command, flags=flags)],
                                   env=self.environment(), cwd=self.workspace,
                                   **{**pipes, "text": True, **options})
        self.gateway.cleanup.enter_context(process)
        self.gateway.cleanup.callback(process.kill)
        return process


@pytest.fixture(scope="session")
def programs():
    """A copy of the build that any user can run, wherever the checkout is."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="postern-bin-")))
        directory.chmod(0o755)
        for name in PROGRAMS:
            shutil.copy(BUILD / name, directory)
        yield directory.resolve()


def box_fixture(root_marks=()):
    """A `box` fixture. Slow tests of no guard make their own, and mark root's run `nightly`."""
    # The sanitizers would see nearly the same code twice.
    root = [] if IS_SANITIZED else [pytest.param("root", marks=root_marks)]

    @pytest.fixture(params=[*root, "user"])
    def box(request, gateway, programs):
        return Box(gateway, programs, request.param)

    return box


box = box_fixture()
