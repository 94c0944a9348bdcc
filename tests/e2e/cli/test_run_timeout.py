"""`run --timeout`, and telling runs apart in `session list`."""

import shlex

import pytest

from harness import TIMEOUT
from harness.live import SHELL, LiveRun
from harness.sandbox import box_fixture
from harness.terminal import Terminal

box = box_fixture(pytest.mark.nightly)


def test_a_command_that_ends_in_time_keeps_its_status(box):
    assert box.sh("exit 7", flags=["--timeout", "1h"], status=7).stderr == ""


def test_a_late_command_can_save_its_work(box):
    script = "trap 'echo saved >work; exit 0' TERM; while :; do sleep 0.05; done"
    done = box.run("sh", "-c", script, flags=["--timeout", "2s"], status=124)
    assert "ran longer than --timeout 2s" in done.stderr
    assert (box.workspace / "work").read_text() == "saved\n"
    box.host(box.postern, "audit", "verify")


@pytest.mark.nightly
def test_a_command_that_ignores_the_signal_is_killed(box):
    box.run("sh", "-c", "trap '' TERM; sleep 600", flags=["--timeout", "1s"], status=124)


def test_p7_a_command_that_suspends_the_run_does_not_outlast_its_time(box):
    box.write("agent", "exec 3>held; flock 3; sleep 600 & kill -STOP $$")
    terminal = Terminal(box)
    terminal.type(shlex.join(box.words("sh", "agent", flags=["--timeout", "2s"])))
    terminal.see("Stopped")
    box.gateway.execute(["flock", box.workspace / "held", "true"], box.env)
    terminal.type("fg; echo status $?")
    terminal.see("status 124")


def test_a_frozen_run_times_out_and_keeps_its_copy(box):
    run = LiveRun(box, "--timeout", "5s", "--workspace", "copy", "--copy", "late")
    run.sh("echo half >work")
    run.postern("session", "pause", "--freeze", run.id)
    assert run.process.wait(TIMEOUT) == 124
    assert "+half" in box.host(box.postern, "workspace", "diff", "late").stdout
    assert box.gateway.records("sandbox")[0]["copy"] == "late"


@pytest.mark.parametrize("given", ["0", "soon", "-1", ""])
def test_a_bad_timeout_runs_nothing(box, given):
    done = box.sh("touch ran", flags=[f"--timeout={given}"], status=125)
    assert "--timeout" in done.stderr and not (box.workspace / "ran").exists()


def test_the_list_shows_a_runs_directory_and_command(box):
    box.workspace = box.workspace.rename(box.home / "my \x1b[2J project")
    run = LiveRun(box, command=["sh", "-c", SHELL, "a private prompt", "x" * 100000, "unseen"])
    session = run.session()
    assert session["directory"] == str(box.workspace)
    assert session["command"][:4] == ["sh", "-c", SHELL, "a private prompt"]
    assert session["command"][4].endswith("x...") and len(session["command"]) == 5

    table = run.postern("session", "list").stdout
    assert "my \\x1b[2J project  sh -c 'exec" in table and "\x1b" not in table
    (record,) = box.gateway.records("sandbox")
    assert (record["directory"], record["program"]) == (str(box.workspace), "sh")
    assert "private prompt" not in run.postern("audit", "--json").stdout
