"""The command's output waits for the launcher, and is withheld after a hidden file was read."""

import os
import pty
import select
import signal
import socket
import subprocess
import time

import pytest

from harness import TIMEOUT, eventually
from harness.live import LiveRun
from sampling import as_user_only

CANARY = "canary-host-4Tq9ZxW2"
WRITE = f"echo KEY={CANARY} >"
pytestmark = as_user_only


def available(fd):
    text = b""
    while select.select([fd], [], [], 0)[0] and (more := os.read(fd, 65536)):
        text += more
    return text.decode()


def win_the_race(run, line):
    """The agent prints the secret before the launcher has seen the file."""
    with run.stalled():
        run.host(f"{WRITE} .env")
        run.send(f"{line}; touch printed")
        eventually((run.box.workspace / "printed").exists, "the agent's output")


def test_p1_output_after_a_read_waits_until_the_user_resumes(box):
    run = LiveRun(box)
    win_the_race(run, "cat .env")
    run.await_freeze()
    assert available(run.process.stdout.fileno()) == ""
    run.resume()
    assert run.answer() == f"KEY={CANARY}"


def test_p1_output_after_a_read_is_dropped_if_the_user_ends_the_run(box):
    run = LiveRun(box)
    win_the_race(run, "cat .env")
    run.await_freeze()
    run.process.terminate()
    assert run.process.stdout.read() == ""
    run.process.wait(TIMEOUT)
    assert "files that it wrote may hold what it read" in run.said()


@pytest.mark.parametrize("kind", ["pipe", "socket", "terminal"])
def test_p1_an_agent_that_prints_and_exits_gets_nothing_out(box, kind):
    ours, theirs = {"pipe": os.pipe, "terminal": pty.openpty,
                    "socket": lambda: [end.detach() for end in socket.socketpair()]}[kind]()
    box.gateway.cleanup.callback(os.close, ours)
    box.gateway.cleanup.callback(os.close, theirs)
    script = "echo up; read go; cat .env; cat .env >&2; touch printed"
    process = box.start("sh", "-c", script, stdout=theirs, stderr=theirs)
    eventually(lambda: "up" in available(ours), "the start")

    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    (init,) = find_init(process.pid)
    (box.workspace / ".env").write_text(f"KEY={CANARY}\n")
    print(file=process.stdin, flush=True)
    assert select.select([init], [], [], TIMEOUT)[0]
    os.close(init)
    process.send_signal(signal.SIGCONT)
    assert process.wait(TIMEOUT) == 125
    shown = available(ours)
    assert CANARY not in shown
    assert ".env was written from outside" in shown and "output was withheld" in shown


def find_init(pid):
    """A pidfd of each descendant that is the first process of a namespace."""
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        for child in map(int, children.read().split()):
            with open(f"/proc/{child}/status") as status:
                ids = next(line for line in status if line.startswith("NSpid")).split()[1:]
            yield from [os.pidfd_open(child)] if ids[-1] == "1" else find_init(child)


POLL = """
last = None
print("up", flush=True)
while True:
    text = open(".env").read()
    if text != last:
        print(last := text, flush=True)
"""


def test_p1_an_agent_that_polls_prints_nothing_of_100_replacements(box):
    box.write(".env", "KEY=old\n")
    run = LiveRun(box, command=("python3", "-c", POLL))
    for number in range(100):
        box.write("~/new", f"KEY={CANARY}-{number}\n").rename(box.workspace / ".env")

    def lets_the_agent_win():
        with run.stalled():
            box.write("~/new", f"KEY={CANARY}\n").rename(box.workspace / ".env")
            time.sleep(0.05)
        time.sleep(0.05)
        return "may have been read" in run.said()

    eventually(lets_the_agent_win, "a freeze")
    run.process.terminate()
    assert CANARY not in run.process.stdout.read()


def test_p8_relayed_output_is_whole_in_order_and_ends_as_a_pipe_does(box):
    script = "for i in $(seq 300); do echo $i; echo e$i >&2; done; seq 200000"
    merged = box.start("sh", "-c", script, stderr=subprocess.STDOUT, flags=["--quiet"])
    outside = box.host("sh", "-c", f"({script}) 2>&1").stdout
    assert merged.communicate(timeout=TIMEOUT)[0].split() == outside.split()

    # The reader leaves while the command is silent.
    broken = box.start("sh", "-c", "echo up; read go; sleep 0.1; echo x")
    assert broken.stdout.readline() == "up\n"
    broken.stdout.close()
    broken.stdin.close()
    assert broken.wait(TIMEOUT) == 141

    # Nobody reads, and a signal still ends the run.
    stuck = box.start("sh", "-c", "echo up >&2; exec yes")
    assert stuck.stderr.readline() == "up\n"
    assert select.select([stuck.stdout], [], [], TIMEOUT)[0]
    stuck.terminate()
    assert stuck.wait(TIMEOUT) == 143


def test_p8_a_late_reader_gets_all_and_does_not_delay_the_review(box):
    """The command's own pipe is larger than the caller's socket, as Node's often is."""
    program = ("import fcntl, os; open('.mcp.json', 'w').write('{}');"
               "fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(1, b'x' * 900000)")

    def start():
        ours, theirs = socket.socketpair()
        with theirs:
            process = box.start("python3", "-c", program, stdout=theirs, flags=["--quiet"])
        assert "held: .mcp.json" in process.stderr.readline()
        return process, box.gateway.cleanup.enter_context(ours)

    process, output = start()
    process.send_signal(signal.SIGWINCH)
    assert len(output.makefile("rb").read()) == 900000
    assert process.wait(TIMEOUT) == 0

    process, _ = start()
    process.terminate()
    assert process.wait(TIMEOUT) == 125
    assert "the rest is dropped" in process.stderr.read()
