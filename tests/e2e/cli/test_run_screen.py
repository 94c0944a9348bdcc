"""What Postern says during and after a run, beside a full-screen program and other runs."""

import shlex

import pytest

from harness import API, SECRET, UNLISTED, credential, eventually
from harness.live import LiveRun
from harness.sandbox import box_fixture
from harness.terminal import Terminal

box = box_fixture(pytest.mark.nightly)

CALLS = f'while curl -so /dev/null -H "X-Api-Key: $API_KEY" https://{API}/; do sleep 0.1; done'


@pytest.mark.parametrize("mode", ["raw", "cooked"])
def test_the_brokers_lines_wait_until_a_full_screen_program_has_ended(box, mode):
    key = box.write("~/key", SECRET, 0o600)
    box.gateway.configure(credential(source=f"file:{key}"))
    terminal = Terminal(box)
    terminal.run("sh", "-c", f"stty {mode}; echo up$((1)); ({CALLS}) & read line")
    terminal.see("up1")
    key.unlink()
    if mode == "raw":
        eventually(lambda: terminal.tmux("display", "-p", "#{window_bell_flag}") == "1\n", "a bell")
        assert "credential api" not in terminal.screen()
        terminal.press("C-j")
    terminal.see("postern: credential api: ")


def test_a_run_that_waits_at_its_last_question_holds_up_no_other(box):
    box.write(".vscode/tasks.json", "{}")
    run = LiveRun(box)
    box.workspace = box.write("~/other/.vscode/tasks.json", "{}").parents[1]
    terminal = Terminal(box)
    terminal.type(shlex.join(box.words("sh", "-c", "echo [] >.vscode/tasks.json")))
    terminal.see("Apply the changes?")
    assert run.postern("allow", UNLISTED).stderr == ""


def test_git_shows_why_it_was_refused(box):
    done = box.run("git", "ls-remote", f"https://{UNLISTED}/a.git", flags=["--quiet"], status=128)
    assert "remote: postern: not_allowed" in done.stderr and "postern allow" in done.stderr
