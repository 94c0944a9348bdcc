"""The questions on a terminal: before `discard`, and about held changes."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios

from harness import TIMEOUT
from harness.review import in_copy, listed, workspace

ROWS, COLUMNS = 20, 60
QUESTION = re.compile(rb"(\[y/N(/d)?\]|(stop|on) --) $")


@contextlib.contextmanager
def on_terminal(box, words, status=0):
    """Gives a function that types a line, if any, and reads the output up to the next question."""
    master, terminal = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    box.hand_over()
    run = subprocess.Popen(["timeout", str(TIMEOUT), "setsid", "--ctty", "--wait", *box.as_user,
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


def height(page):
    lines = page.split("\033]111\033\\")[-1].expandtabs().splitlines()
    return sum(max(1, -(-len(line) // COLUMNS)) for line in lines)


def test_p7_no_held_change_scrolls_away_before_the_question(box):
    box.write(".claude/settings.json", "mine\n")
    script = """cd .claude; echo evil >a-hook; printf %03000d 0 >b-wide; seq 30 >c-long
        for n in $(seq 20); do echo >padding-$n; done"""
    with on_terminal(box, box.words("sh", "-c", script)) as answer:
        pages = [answer()]
        assert "a-hook" in pages[0] and "[y/N" not in pages[0]
        for key in ("", "d"):
            pages.append(answer(key))
            assert ("+evil" in pages[-1]) == (key == "d")
            while "[y/N/d]" not in pages[-1]:
                pages.append(answer(""))
        # Each but the first starts with the echo of the answer, on the last page's last line.
        assert max(map(height, pages)) <= ROWS + 1 and "".join(pages).count("0") > 3000
        assert "Applied" in answer("y")

    with on_terminal(box, box.words("sh", "-c", "rm .claude/*")) as answer:
        answer()
        assert "Applied" not in answer("y")
    assert (box.workspace / ".claude/a-hook").exists()


def test_the_question_names_no_flag_and_a_new_directory_takes_one_line(box):
    box.write("sub/file")
    box.host("git", "init", "-q")
    box.workspace /= "sub"
    script = "mkdir ../new; cd ../new; for n in $(seq 40); do echo >$n; done; echo >.mcp.json"
    with on_terminal(box, box.words("sh", "-c", script)) as answer:
        page = answer()
        assert "../new/  40 files" in page and "../new/.mcp.json  +1 -0  (guarded)" in page
        assert "--guarded" not in page and "[y/N/d]" in page
        assert "41 added" in answer("y")
