"""`postern shell`: a second way into a live sandbox, with the agent's rights and no more."""

import os
import subprocess

import pytest

from harness import API, SECRET, TIMEOUT, UNLISTED, eventually
from harness.live import LiveRun
from harness.sandbox import box_fixture
from harness.terminal import Terminal

box = box_fixture(pytest.mark.nightly)

RIGHTS = ("grep -E '^(Uid|Cap|NoNewPrivs|Seccomp)' /proc/self/status; ls /proc/self/fd; pwd; "
          "readlink /proc/self/ns/*; env | grep -v '^_=' | sort")


def shell(run, script, *words, **options):
    return run.postern("shell", *words, input=script, **options)


def open_shell(run):
    """One that stays, and has started."""
    box = run.box
    process = subprocess.Popen([*box.as_user, box.postern, "shell"], env=box.environment(),
                               text=True, **dict.fromkeys(["stdin", "stdout", "stderr"], -1))
    box.gateway.cleanup.enter_context(process)
    box.gateway.cleanup.callback(process.kill)
    print("echo up", file=process.stdin, flush=True)
    assert process.stdout.readline() == "up\n"
    return process


def test_a_shell_has_the_agents_rights_files_and_network(box, origin):
    box.write(".env", "KEY=made-up-value-1234\n")
    run = LiveRun(box)
    run.sh("echo private >/tmp/note")
    assert shell(run, RIGHTS).stdout.strip() == run.sh(f"sh -c \"{RIGHTS}\" 9>&-")
    done = shell(run, f"""cat /tmp/note .env; curl -s https://{UNLISTED}/; echo oops >&2
        curl -s -H "Authorization: Bearer $API_KEY" https://{API}/; exit 7""", run.id, status=7)
    assert done.stdout.startswith("private\nKEY=") and "made-up" not in done.stdout
    assert "not_allowed" in done.stdout and done.stderr == "oops\n"
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"


def test_a_shells_files_count_as_the_agents_and_it_can_move_a_copys_directories(box):
    box.write("old/file")
    run = LiveRun(box, "--workspace", "copy")
    shell(run, "python3 -c 'import os; os.rename(\"old\", \"new\")'")
    assert run.sh("ls") == "new" and (box.workspace / "old").exists()


def test_a_background_job_outlives_its_shell_and_can_still_write(box):
    run = LiveRun(box)
    shell(run, "(until [ -e go ]; do sleep 0.02; done; echo A=1 >.env; touch written) "
               ">/dev/null 2>&1 &")
    run.sh("touch go")
    eventually((box.workspace / "written").exists, "the job")
    assert run.sh("cat .env") == "A=1" and not run.session()["frozen"]


def test_shells_that_have_ended_leave_nothing_behind(box):
    run = LiveRun(box)
    threads = run.sh("ls /proc/1/task")
    for _ in range(35):
        assert shell(run, "touch file; echo ran").stdout == "ran\n"
    eventually(lambda: run.sh("ls /proc/1/task") == threads, "init's threads to end")


@pytest.mark.nightly
def test_too_many_shells_are_refused(box):
    run = LiveRun(box)
    for _ in range(32):
        open_shell(run)
    assert "32 shells" in shell(run, "true", status=125).stderr
    assert run.sh("echo alive") == "alive"


def test_a_shell_is_hung_up_with_its_client_and_ends_with_the_run(box):
    run = LiveRun(box)
    first, second = open_shell(run), open_shell(run)
    print("echo $$; exec sleep 600", file=first.stdin, flush=True)
    pid = first.stdout.readline().strip()
    first.kill()
    eventually(lambda: run.sh(f"test -e /proc/{pid} || echo gone") == "gone", "the hangup")
    run.finish()
    assert second.wait(TIMEOUT) == 125 and "the sandbox has ended" in second.stderr.read()


def test_the_run_is_chosen_by_id_or_by_directory(box):
    assert box.host(box.postern, "shell", status=125).stdout == ""
    first = LiveRun(box)
    here = box.workspace
    box.workspace = box.write("~/other/file").parent
    other = box.start("sh", "-c", "echo up; read line")
    assert other.stdout.readline() == "up\n"
    assert "2 runs" in shell(first, "pwd", status=125).stderr
    assert shell(first, "pwd", cwd=box.workspace).stdout == f"{box.workspace}\n"
    assert shell(first, "pwd", first.id, cwd=box.workspace).stdout == f"{here}\n"
    assert "session list" in shell(first, "pwd", "0123", status=125).stderr


def test_p4_the_agent_cannot_open_one(box):
    assert box.run("postern", "shell", "--state", box.gateway.state, status=125).stdout == ""


def test_a_directory_is_no_input_because_it_would_lead_out(box):
    run = LiveRun(box)
    directory = os.open(box.home, os.O_RDONLY)
    box.gateway.cleanup.callback(os.close, directory)
    assert "is a directory" in shell(run, None, stdin=directory, status=125).stderr


def test_p1_output_after_a_read_of_a_hidden_file_waits_until_the_user_resumes(box):
    run = LiveRun(box)
    process = open_shell(run)
    with run.stalled():
        run.host("echo KEY=made-up-value-1234 >.env")
        print("cat .env; exec sleep 600", file=process.stdin, flush=True)
        eventually(lambda: "sleep" in run.sh("cat /proc/*/comm"), "the read")
    run.await_freeze()
    assert "frozen" in shell(run, "true", status=125).stderr
    os.set_blocking(process.stdout.fileno(), False)
    assert process.stdout.buffer.raw.read() is None
    os.set_blocking(process.stdout.fileno(), True)
    run.resume()
    assert process.stdout.readline() == "KEY=made-up-value-1234\n"


def test_on_a_terminal_it_has_job_control_and_follows_the_size(box):
    box.env["SHELL"] = "/bin/bash"
    LiveRun(box)
    terminal = Terminal(box)
    terminal.type(f"before=$(stty -g); {box.postern} shell")
    terminal.see("@postern")
    terminal.type("sh -c 'echo nap$((1)); exec sleep 600'")
    terminal.see("nap1")
    terminal.press("C-z")
    terminal.see("Stopped")
    terminal.resize(90, 20)
    terminal.type("until [ \"$(stty size)\" = '20 90' ]; do sleep 0.1; done; echo $TERM-$((2))")
    terminal.see(f"{terminal.tmux('show', '-gv', 'default-terminal').strip()}-2")
    terminal.type("kill -9 %1; while kill -0 %1; do sleep 0.1; done; jobs; exit 3")
    eventually(lambda: terminal.screen().rstrip().endswith("outer>"), "the outer prompt")
    terminal.type('echo status $? $(test "$before" = "$(stty -g)" && echo restored)')
    terminal.see("status 3 restored")


def test_p1_a_terminal_too_shows_nothing_of_such_a_file_until_then(box):
    run = LiveRun(box)
    terminal = Terminal(box)
    terminal.type(f"{box.postern} shell")
    terminal.type("echo up$((1))")
    terminal.see("up1")
    # While the launcher is stopped, the first echo holds up all further keys.
    terminal.type("until test -e go; do sleep 0.02; done; cat .env; exec sleep 600")
    eventually(lambda: "sleep" in run.sh("cat /proc/*/comm"), "the loop")
    with run.stalled():
        run.host("echo KEY=made-up-value-1234 >.env; touch go")
        eventually(lambda: "600" in run.sh("cat /proc/*/cmdline | tr -d '\\0'"), "the read")
    run.await_freeze()
    assert "made-up" not in terminal.screen()
    run.resume()
    terminal.see("made-up")


def test_output_to_a_file_can_be_opened_again(box):
    run = LiveRun(box)
    run.host(f"echo 'echo a >/dev/stdout; echo b >&2' | {box.postern} shell "
             f"--state {box.gateway.state} >{box.home}/out 2>&1")
    assert (box.home / "out").read_text() == "a\nb\n"
