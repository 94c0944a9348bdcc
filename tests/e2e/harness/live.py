"""A run that stays while the test acts on the host: a shell that takes one line at a time."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import tempfile

from .wait import TIMEOUT, eventually

SHELL = 'exec 9>&2; echo up; while read -r line; do eval "$line" 2>&1; echo; echo done; done'


class LiveRun:
    def __init__(self, box, *flags, command=("sh", "-c", SHELL)):
        """Another `command` must print "up" first."""
        self.box = box
        self.is_stalled, self.unread = False, 0
        self.errors = box.gateway.cleanup.enter_context(tempfile.TemporaryFile())
        self.process = box.start(*command, flags=flags, stderr=self.errors)
        box.gateway.cleanup.callback(self._end)
        assert self.process.stdout.readline() == "up\n", self.said()
        self.id = self.session()["id"]

    def _end(self):
        """A run that is killed leaves its clearing up to a process that the test does not await."""
        self.process.terminate()
        self.process.wait(TIMEOUT)

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return "".join(itertools.takewhile("done\n".__ne__, self.process.stdout)).strip()

    def sh(self, line):
        if self.is_stalled:
            return self._sh_stalled(line)
        self.send(line)
        for _ in range(self.unread):
            self.answer()
        self.unread = 0
        return self.answer()

    def _sh_stalled(self, line):
        """Pipes lead through the launcher, so the answer comes by the file of standard error."""
        start = len(self.said())
        self.send(f"eval {shlex.quote(line)} >&9 2>&9; echo answered >&9")
        self.unread += 1
        eventually(lambda: self.said()[start:].endswith("answered\n"), "the shell's answer")
        return self.said()[start:].removesuffix("answered\n").strip()

    @contextlib.contextmanager
    def stalled(self):
        """Stops the launcher, so that the agent wins every race."""
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        self.is_stalled = True
        try:
            yield
        finally:
            self.is_stalled = False
            os.kill(self.process.pid, signal.SIGCONT)

    def said(self):
        """The run shares the file's offset, so a seek here would make it overwrite its output."""
        fd = self.errors.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode()

    def postern(self, *words, **options):
        """Not through box.host, whose hand-over would search the workspace."""
        box = self.box
        return box.gateway.execute([*box.as_user, box.postern, *words],
                                   {**box.gateway.env, **box.env}, **options)

    def host(self, script):
        """Runs a script in the workspace, outside the sandbox and as the user."""
        box = self.box
        return box.gateway.execute([*box.as_user, "sh", "-ec", script], box.env,
                                   cwd=box.workspace).stdout

    def session(self):
        (session,) = json.loads(self.postern("session", "list", "--json").stdout)
        return session

    def await_freeze(self):
        eventually(lambda: self.session()["frozen"], "the sandbox to be frozen")

    def resume(self):
        self.postern("session", "resume", self.id)

    def finish(self):
        """Ends the shell, and gives all that Postern said."""
        self.process.communicate(timeout=TIMEOUT)
        return self.said()
