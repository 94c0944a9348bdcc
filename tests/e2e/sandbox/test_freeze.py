"""`session pause --freeze` stops every process of a run's sandbox, whatever those do."""

import fcntl
import json
import os
import signal
import termios
import time

import pytest

from harness import OPEN, TIMEOUT, eventually
from harness.live import LiveRun

TICK = """
import ctypes, os, signal, struct, subprocess, threading, time
libc = ctypes.CDLL(None)
def tick():
    with open("ticks", "ab", buffering=0) as ticks:
        ticks.write(b".")
def forever():
    while True:
        tick()
        time.sleep(0.002)
print("up", flush=True)
"""
AGENTS = {
    "threads": "[threading.Thread(target=forever).start() for _ in range(4)]",
    "each wakes the others": """
os.fork(); os.fork()
while True:
    os.kill(0, signal.SIGCONT); tick(); time.sleep(0.001)""",
    "a timer sends SIGCONT": """
timer = ctypes.c_void_p()
assert libc.timer_create(1, struct.pack("qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack("4q", 0, 10**7, 0, 10**7), None) == 0
forever()""",
    "forks and exits": """
if os.fork():
    signal.pause()
for _ in range(50000):
    tick()
    if os.fork():
        os._exit(0)""",
    "starts programs": "while True: subprocess.run('true'); tick()",
    "is not dumpable": "libc.prctl(4, 0); forever()",
    "is being debugged": """
if not (child := os.fork()):
    assert libc.ptrace(0, 0, None, None) == 0
    forever()
while os.waitpid(child, 0):
    libc.ptrace(7, child, None, None)""",
}


def ticking(box, agent="threads"):
    ticks = box.write("ticks")
    run = LiveRun(box, command=("/usr/bin/python3", "-c", TICK + AGENTS[agent]))
    eventually(lambda: ticks.stat().st_size > 3, "the first ticks")
    return run, lambda: ticks.stat().st_size


def freeze(run):
    run.postern("session", "pause", "--freeze", run.id)


@pytest.mark.parametrize("agent", AGENTS)
def test_nothing_runs_until_the_session_is_resumed(box, agent):
    run, count = ticking(box, agent)
    freeze(run)
    before = count()
    assert " frozen " in run.postern("session", "list").stdout
    time.sleep(0.1)
    assert count() == before
    run.resume()
    eventually(lambda: count() > before + 3, "more ticks")
    assert not run.session()["frozen"]


def test_a_plain_pause_leaves_the_processes_running(box):
    run, count = ticking(box)
    run.postern("session", "pause", run.id)
    before = count()
    eventually(lambda: count() > before + 3, "more ticks")
    assert not run.session()["frozen"]


def test_p8_a_parent_does_not_see_its_child_stop(box, origin):
    run = LiveRun(box)
    run.send("""python3 -c 'import os
child = os.fork()
child or (print("forked", flush=True), open("gate").read(), os._exit(7))
print(os.waitstatus_to_exitcode(os.waitpid(child, os.WUNTRACED)[1]))'""".replace("\n", "; ")
             .replace("python3", "mkfifo gate; python3", 1))
    assert run.process.stdout.readline() == "forked\n"
    freeze(run)
    run.resume()
    run.host(": > gate")
    assert run.answer() == "7"
    assert run.sh(f"curl -so /dev/null -w %{{http_code}} https://{OPEN}/") == "200"
    assert f"postern session resume {run.id}" in run.finish()
    assert box.gateway.records("session_freeze", reason="the operator asked for it")


@pytest.mark.parametrize("ending, status", [("interrupt", 130), ("kill", -9), ("end", 125)])
def test_a_frozen_sandbox_is_ended_without_running_again(box, ending, status):
    run, count = ticking(box)
    freeze(run)
    before = count()
    if ending == "end":
        run.postern("session", "end", run.id)
    else:
        run.process.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    run.process.communicate(timeout=TIMEOUT)
    assert run.process.returncode == status
    assert count() == before


def test_the_user_has_the_terminal_back_while_the_sandbox_is_frozen(box):
    master, slave = os.openpty()
    for fd in (master, slave):
        box.gateway.cleanup.callback(os.close, fd)
    run = box.start("sleep", "60", stdin=slave, stdout=slave, stderr=slave, start_new_session=True,
                    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

    def is_raw():
        return not termios.tcgetattr(slave)[3] & termios.ISIG

    eventually(is_raw, "the sandbox to have the keys")
    (session,) = json.loads(box.host(box.postern, "session", "list", "--json").stdout)
    box.host(box.postern, "session", "pause", "--freeze", session["id"])
    assert not is_raw()
    box.host(box.postern, "session", "resume", session["id"])
    eventually(is_raw, "the sandbox to have the keys again")
    box.host(box.postern, "session", "pause", "--freeze", session["id"])
    os.write(master, b"\x03")
    assert run.wait(TIMEOUT) == 130


def test_a_session_without_a_sandbox_cannot_be_frozen(gateway, session):
    said = gateway.run("session", "pause", "--freeze", session.id, status=1).stderr
    assert "without --freeze" in said
