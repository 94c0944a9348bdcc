"""A real terminal, for a test to type into and to read."""

import contextlib
import shlex
import subprocess

from .wait import TIMEOUT, eventually

PATIENCE = 2  # seconds, before a key is pressed again


class Terminal:
    """A tmux server of the test's own, with the user's shell in its one window."""

    def __init__(self, box, columns=100, rows=30):
        self.box = box
        box.hand_over()
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), *box.as_user, "env",
                  "PS1=outer> ", "bash", "--norc")
        box.gateway.cleanup.callback(self.tmux, "kill-server")
        self.see("outer>")

    def tmux(self, *words):
        return subprocess.run(["tmux", "-f", "/dev/null", "-S", self.box.home / "tmux", *words],
                              env=self.box.environment(), cwd=self.box.workspace, check=True,
                              capture_output=True, text=True, timeout=TIMEOUT).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line):
        self.press("-l", line)
        self.press("Enter")

    def run(self, *command, after=""):
        self.box.hand_over()
        self.type(f"clear; {shlex.join(self.box.words(*command))}{after}")

    def see(self, text):
        try:
            eventually(lambda: text in self.screen(), repr(text))
        except AssertionError:
            print(self.screen())
            raise

    def press_until(self, is_done, what, key="Enter"):
        """For programs that ignore a key that comes right after a dialog, or after other keys."""
        for _ in range(TIMEOUT // PATIENCE):
            self.press(key)
            with contextlib.suppress(AssertionError):
                return eventually(is_done, what, PATIENCE)
        raise AssertionError(f"waited in vain for {what}:\n{self.screen()}")

    def screen(self):
        return self.tmux("capture-pane", "-pJ")

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))
