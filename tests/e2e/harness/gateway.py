"""The real programs, in a home of their own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import yaml

from . import monitor, process
from .client import Connection, Session
from .policy import SECRETS, merge
from .ports import free_port
from .wait import TIMEOUT, eventually

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("POSTERN_BUILD", ROOT / "build")).resolve()
READY = r"ready on (\S+):(\d+) \(instance (\S+)\)"
IS_SANITIZED = (BUILD / "postern").exists() and b"__asan_init" in (BUILD / "postern").read_bytes()
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
DEATH = re.compile(r"died of signal|exited with status")
DRAINING = "stopping: open requests"
SHORT_DRAIN = 0.05
INHERITED = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS")


def _read_files(top):
    """A run that was killed may still be cleaning up, so a file can go meanwhile."""
    for directory, _, names in os.walk(top):
        for path in (Path(directory, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file():
                    yield path, path.read_bytes()


def _kill_at_once(serve):
    """The supervisor is stopped first, or it would start its children again."""
    serve.send_signal(signal.SIGSTOP)
    for child in process.children(serve.pid).values():
        os.kill(child, signal.SIGKILL)
    serve.kill()


class Gateway:
    """A policy file and a state directory, and from `start` on a `postern serve` that uses them.

    `close` fails the test if a process died unasked, a sanitizer spoke, `serve` did not exit
    with 0, or one of `canaries` is in any output or in the state directory.
    """

    def __init__(self, policy, resolver, roots):
        # Not under pytest's directory, whose path leaves no room for a socket's name.
        self.home = Path(tempfile.mkdtemp(prefix="postern-"))
        self.config = self.home / "postern.yaml"
        self.state = self.home / "state"
        self.resolver = resolver
        self.env = {
            "POSTERN_CONFIG": str(self.config),
            "POSTERN_STATE": str(self.state),
            "SSL_CERT_FILE": str(roots),
            **SECRETS,
        }
        self.canaries = set(SECRETS.values())
        self.cleanup = contextlib.ExitStack()
        self.process = None
        self.stderr = ""  # of the latest `serve`
        self._output = []
        self._spoke = threading.Condition()
        self._monitor = monitor.current
        self._monitor.gateways.append(self)
        self.policy = policy
        self.configure()

    def configure(self, *changes):
        """Writes the policy with these changes (see policy.merge), always with our resolver."""
        for change in (*changes, {"network": {"resolver": self.resolver.address}}):
            self.policy = merge(self.policy, change)
        self.config.write_text(yaml.dump(self.policy, Dumper=yaml.CSafeDumper, sort_keys=False))
        if self.process:  # a signal or --watch may load it, with no command
            self._monitor.read_policy(self.config)

    def reload(self, *changes):
        self.configure(*changes)
        self.run("reload")
        self._monitor.note_reload(self.config)

    def _environment(self, env):
        inherited = {key: os.environ[key] for key in INHERITED if key in os.environ}
        merged = {**inherited, "HOME": str(self.home), "LANG": "C.UTF-8", **env}
        return {key: value for key, value in merged.items() if value is not None}

    def execute(self, command, env, status=0, **options):
        """Runs a program with little but `env`. Its exit status must be `status`, unless None."""
        options = {"cwd": self.home, "timeout": 3 * TIMEOUT, "input": "", **options}
        done = subprocess.run([str(word) for word in command], env=self._environment(env),
                              capture_output=True, text=True, errors="replace", **options)
        self._output += [done.stdout, done.stderr]
        assert status in (None, done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def run(self, *arguments, env=None, **options):
        """Runs `postern` as the operator. None in `env` unsets a variable."""
        if arguments[:2] == ("secret", "set") and arguments[2:] and options.get("input"):
            self._monitor.add_value(f"store:{arguments[2]}", options["input"])
        return self.execute([BUILD / "postern", *arguments], {**self.env, **(env or {})}, **options)

    def start(self, *changes, listen=None, flags=(), program=(BUILD / "postern",)):
        if changes:
            self.configure(*changes)
        assert self.resolver.address in self.config.read_text(), "name the test's own resolver"
        listen = listen or f"127.0.0.1:{free_port()}"  # so it stays free during a restart
        self.stderr, self._silent = "", False
        self.process = subprocess.Popen(
            [*program, "serve", "--listen", listen, *flags],
            env=self._environment(self.env), cwd=self.home, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
            start_new_session=True)
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()
        self.children = {}
        self.host, port, self.instance = self.wait_for_log(READY).groups()
        self.port = int(port)
        self.children = process.children(self.process.pid)
        return self

    def _read(self, pipe):
        with pipe:
            for line in pipe:
                with self._spoke:
                    self.stderr += line
                    self._spoke.notify_all()
        with self._spoke:
            self._silent = True
            self._spoke.notify_all()

    def wait_for_log(self, pattern):
        with self._spoke:
            self._spoke.wait_for(lambda: self._silent or re.search(pattern, self.stderr), TIMEOUT)
        match = re.search(pattern, self.stderr)
        assert match, f"serve did not say {pattern!r}, but:\n{self.stderr}"
        return match

    @property
    def proxy_pid(self):
        return self.children["postern-proxy"]

    @property
    def broker_pid(self):
        return self.children["postern-broker"]

    def kill_child(self, name, signal_number=signal.SIGKILL):
        """Kills "postern-proxy" or "postern-broker", and waits for its successor."""
        dead = {self.children[name], self.proxy_pid}
        os.kill(self.children[name], signal_number)
        self.wait_for_log(f"{name.removeprefix('postern-')} died of signal {signal_number:d}")

        def successors():
            now = process.children(self.process.pid)
            return now.keys() == self.children.keys() and not dead & set(now.values()) and now

        self.children = eventually(successors, f"a new {name}")

    def _reap(self):
        serve, self.process = self.process, None
        try:
            return serve.wait(TIMEOUT)
        finally:
            if serve.returncode is None:
                _kill_at_once(serve)
                serve.wait()
            self._reader.join(TIMEOUT)
            self._output.append(self.stderr)

    def stop(self):
        """A clean stop, which seals the audit log. It cuts the requests that are left open."""
        alive = self.process.poll() is None
        children = process.children(self.process.pid) if alive else None
        said = len(self.stderr)
        self.process.terminate()
        with self._spoke:
            self._spoke.wait_for(lambda: self._silent or DRAINING in self.stderr, SHORT_DRAIN)
        self.process.send_signal(signal.SIGINT)
        assert self._reap() == 0, self.stderr
        died = children != self.children or DEATH.search(self.stderr, said)
        assert not died, f"a process died:\n{self.stderr}"

    def crash(self):
        """Kills the whole instance at once."""
        _kill_at_once(self.process)
        self._reap()

    def restart(self):
        self.stop()
        self.start(listen=f"{self.host}:{self.port}")

    def close(self):
        try:
            with self.cleanup:
                self._monitor.note_end(self)
                if self.process:
                    self.stop()
            output = "\n".join(self._output)
            assert not SANITIZER_REPORT.search(output), output
            files = dict(_read_files(self.state))
            for where, content in {"the output": output.encode(), **files}.items():
                leaked = [canary for canary in self.canaries if canary.encode() in content]
                assert not leaked, f"{where} holds a secret"
        finally:
            print(self.stderr)
            shutil.rmtree(self.home, ignore_errors=True)

    def write_secret(self, value, content=None):
        """Puts a new canary in a file, and returns the file as a credential's source."""
        self.canaries.add(value)
        path = self.home / "secret"
        path.touch(0o600)
        path.write_bytes(value.encode() if content is None else content)
        self._monitor.add_value(f"file:{path}", value)
        return f"file:{path}"

    def session(self, *flags, agent="coder"):
        made = self.run("session", "new", agent, "--json", *flags)
        return Session(self, json.loads(made.stdout))

    def session_for(self, way, *flags):
        """A session that has this way in."""
        return self.session(*flags, *(["--listen", "127.0.0.1:0"] if way.listener == "own" else []))

    def dial(self):
        """A connection to the shared port, with no password."""
        return self.cleanup.enter_context(Connection((self.host, self.port)))

    @property
    def admin_socket(self):
        return self.state / "instances" / self.instance / "admin.sock"

    def admin(self, method, path, document=None):
        with Connection(self.admin_socket) as connection:
            return connection.call(method, path, document)

    def audit_files(self):
        return sorted((self.state / "audit").rglob("*.jsonl"))

    def records(self, event=None, **fields):
        """The audit records so far that have these values."""
        wanted = {**fields, **({"event": event} if event else {})}
        files = []
        for path in self.audit_files():
            with contextlib.suppress(FileNotFoundError):  # it has just been pruned
                files.append(path.read_bytes())
        lines = [line for content in files for line in content.split(b"\n")[:-1]]
        return [record for record in map(json.loads, lines)
                if all(record.get(key) == value for key, value in wanted.items())]

    def wait_for_record(self, event, **fields):
        return eventually(lambda: self.records(event, **fields), f"a {event} record: {fields}")[-1]
