"""A run that stays while the test acts on the host: a shell that takes one line at a time."""

import itertools
import json
import tempfile

from .wait import PATIENCE, eventually

SHELL = 'echo up; while read -r line; do eval "$line" 2>&1; echo; echo done; done'


class LiveRun:
    def __init__(self, box, *flags, command=("sh", "-c", SHELL)):
        """Another `command` must print "up" first."""
        self.box = box
        self.errors = box.gateway.cleanup.enter_context(tempfile.TemporaryFile("a+"))
        self.process = box.start(*command, flags=flags, stderr=self.errors)
        box.gateway.cleanup.callback(self._end)
        assert self.process.stdout.readline() == "up\n", self.said()
        self.id = self.session()["id"]

    def _end(self):
        """A run that is killed leaves its clearing up to a process that the test does not await."""
        self.process.terminate()
        self.process.wait(PATIENCE)

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return "".join(itertools.takewhile("done\n".__ne__, self.process.stdout)).strip()

    def sh(self, line):
        self.send(line)
        return self.answer()

    def said(self):
        self.errors.seek(0)
        return self.errors.read()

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
        self.process.communicate(timeout=PATIENCE)
        return self.said()
