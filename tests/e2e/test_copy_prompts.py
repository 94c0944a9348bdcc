"""The questions on a terminal: before `discard`, and about held changes."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios

from harness import PATIENCE
from harness.review import in_copy, listed, workspace

ROWS, COLUMNS = 20, 60
QUESTION = re.compile(rb"(\[y/N(/d)?\]|--) $")


@contextlib.contextmanager
def on_terminal(box, words, status=0):
    """Gives a function that types a line, if any, and returns the output up to the next question."""
    master, terminal = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    box.hand_over()
    run = subprocess.Popen(["timeout", str(PATIENCE), "setsid", "--ctty", "--wait", *box.as_user,
                            *words], env=box.environment(), cwd=box.workspace, stdin=terminal,
                           stdout=terminal, stderr=terminal)
    os.close(terminal)

    def answer(line=None):
        if line is not None:
            os.write(master, f"{line}\n".encode())
        shown = b""
        with contextlib.suppress(OSError):
            while not QUESTION.search(shown):
                shown += os.read(master, 65536)
        return shown.decode()

    with run, open(master, "rb"):
        yield answer
        assert run.wait() == status


def test_p8_discard_asks_on_a_terminal_if_anything_would_be_lost(box):
    discard = [box.postern, "workspace", "discard"]
    in_copy(box, "touch one two")
    with on_terminal(box, discard, status=1) as answer:
        assert "unapplied changes (2 added)" in answer()
        assert "not discarded" in answer("")
    workspace(box, "apply")
    with on_terminal(box, discard) as answer:
        assert "Discard work, with the backups that undo needs?" in answer()
        answer("y")
    in_copy(box, "true")
    with on_terminal(box, discard) as answer:
        assert answer() == "Discarded work.\r\n"
    assert listed(box) == {}
