"""An interactive shell and a full-screen editor, in a real terminal."""

import pytest

from harness.terminal import Terminal


@pytest.fixture
def terminal(box):
    return Terminal(box)


def test_a_shell_has_job_control_and_follows_the_size(terminal):
    terminal.type("before=$(stty -g)")
    terminal.run("env", "PS1=inner> ", "bash", "--norc")
    terminal.see("inner>")
    terminal.type("sh -c 'echo nap$((1)); exec sleep 600'")
    terminal.see("nap1")
    terminal.press("C-z")
    terminal.see("Stopped")
    terminal.type("kill -9 %1; sh -c 'echo nap$((2)); exec sleep 600'")
    terminal.see("nap2")
    terminal.press("C-c")
    terminal.type("echo status $?")
    terminal.see("status 130")
    terminal.resize(90, 25)
    terminal.type("until stty size | grep '25 9[0]'; do sleep 0.05; done; exit 3")
    terminal.see("25 90")
    terminal.see("outer>")
    terminal.type('echo "ended $? $(test "$before" = "$(stty -g)" && echo restored)"')
    terminal.see("ended 3 restored")


def test_an_editor_is_suspended_resumed_and_resized(box, terminal):
    box.write("file", "first line\n")
    terminal.run("vim", "-u", "NONE", "-N", "--cmd", "set noek ls=2 stl=%{&columns}-wide", "file")
    terminal.see("first line")
    terminal.press("C-z")
    terminal.see("Stopped")
    terminal.type("fg")
    terminal.see("first line")
    terminal.resize(77, 20)
    terminal.see("77-wide")
    terminal.press("o", "second")
    terminal.see("second")
    terminal.press("Escape")
    terminal.type(":wq")
    terminal.see("outer>")
    assert (box.workspace / "file").read_text() == "first line\nsecond\n"


def test_a_plain_command_is_stopped_and_interrupted(terminal):
    terminal.run("sh", "-c", "echo up$((1)); exec sed s/^/got-/")
    terminal.see("up1")
    terminal.press("C-z")
    terminal.see("Stopped")
    terminal.type("clear; fg")
    terminal.see("exec sed")
    terminal.type("line")
    terminal.see("got-line")
    terminal.press("C-c")
    terminal.see("outer>")
    terminal.type("echo status $?")
    terminal.see("status 130")


@pytest.mark.parametrize("read", ["read", "read -t 60"], ids=["reads", "polls"])
def test_a_pipeline_keeps_its_bytes_and_can_still_ask(box, terminal, read):
    script = f'echo ask$((1)) >&2; {read} answer; echo "$answer"; test -t 0 -a ! -t 1 -a -t 2'
    terminal.run("bash", "-c", script, after=" | cat >out; echo status ${PIPESTATUS[0]}")
    terminal.see("ask1")
    terminal.type("yes")
    terminal.see("status 0")
    assert (box.workspace / "out").read_bytes() == b"yes\n"


def test_a_run_in_the_background_leaves_the_keys_alone(terminal):
    terminal.run("sh", "-c", "echo back$((1))", after=" & wait $!; echo status $?")
    terminal.see("back1")
    terminal.see("status 0")


def test_the_callers_terminal_is_not_inside_and_nothing_can_be_typed(box, terminal):
    box.write("probe.py", """if True:
        import fcntl, os, sys, termios
        assert str(os.fstat(0).st_dev) != sys.argv[1]
        assert len({os.fstat(fd).st_dev for fd in (0, 1, 2)}) == 1
        try:
            fcntl.ioctl(0, termios.TIOCSTI, b"#")
        except PermissionError:
            print("refused on", os.ttyname(0))""")
    terminal.run("/usr/bin/python3", "probe.py", after=' "$(stat -c %d /dev/pts)"')
    terminal.see("refused on /dev/pts/0")
