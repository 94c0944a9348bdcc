"""A real terminal, for a test to type into and to read."""

import shlex
import subprocess

from .wait import TIMEOUT, eventually


class Terminal:
    """A tmux server of the test's own, with the user's shell in its one window."""

    def __init__(self, box):
        self.box = box
        box.hand_over()
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", *box.as_user, "env", "PS1=outer> ",
                  "bash", "--norc")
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

    def screen(self):
        return self.tmux("capture-pane", "-pJ")

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))
