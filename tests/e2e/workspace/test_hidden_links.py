"""What the user writes through a link with a hidden name is hidden, whoever made the link."""

import pytest

from harness import eventually
from harness.live import LiveRun
from sampling import as_user_only
from test_attribution import paused
from test_host_races import CANARY, STAND_IN, WRITE, repository, await_protection

pytestmark = as_user_only

FAILING = """
import os, time
open("ready", "w").close()
while True:
    for name in "vars", ".env.local":
        try:
            os.symlink("", name)
        except OSError:
            time.sleep(0.0002)
"""


def test_p1_the_targets_of_links_from_before_the_run_are_watched(box):
    box.host("sh", "-ec", "ln -s absent .env; ln -s clean .env.local; ln -s own .env.test")
    repository(box, clean="KEY=1\n")
    run = LiveRun(box)
    run.sh("ln -s absent .env.other; rm .env.other; echo A=1 > .env.test; echo B=2 >> own")
    with paused(run):
        run.host(f"{WRITE} absent; {WRITE} clean")
    assert run.sh("cat .env .env.local .env.test").split() == [STAND_IN, "KEY=1", "A=1", "B=2"]


@pytest.mark.parametrize("change,link", [
    (f"{WRITE} vars", ".env"), (f"{WRITE} other; ln -s other .env.local", ".env.local")],
    ids=["target", "link"])
def test_p7_calls_that_fail_make_no_file_the_agents(box, change, link):
    box.write("failing.py", FAILING)
    run = LiveRun(box)
    run.host("ln -s vars .env")
    run.sh("python3 failing.py > /dev/null 2>&1 & until [ -e ready ]; do sleep 0.01; done")
    run.host(change)
    with paused(run):
        pass
    seen = run.sh(f"cat {link}")
    assert CANARY not in seen and seen == STAND_IN


def test_p8_the_agents_link_hides_a_file_for_one_run_and_says_so(box):
    for name in "notes", ".vscode/tasks.json", ".idea/vars":
        box.write(name, "one\n")
    run = LiveRun(box)
    run.sh("ln -s .vscode/tasks.json .env; sleep 0.1; rm .env; ln -s notes .env; "
           "ln -s .idea/vars .env.local; ln -s own .env.test; echo A=1 > .env.test")
    await_protection(run)
    with paused(run):
        run.host(f"echo two | tee notes .vscode/tasks.json; {WRITE} .env.local")
    assert run.sh("cat notes .vscode/tasks.json .idea/vars own").split() == ["two", "one", "A=1"]
    run.sh("rm .env .env.local")
    said = run.finish()
    for name in "notes", ".idea/vars":
        assert f"does not see your change to {box.workspace / name} in this run" in said
    assert box.sh("cat notes").stdout == "two\n"


def test_p1_a_link_is_followed_through_other_links_as_they_change(box):
    box.host("sh", "-ec", "ln -s current .env; ln -s vars current; ln -s .env.loop .env.loop; "
             "mkdir dev prod; ln -s dev cur; ln -s cur/a .env.a; ln -s cur/b .env.b; "
             f"ln -s middle .env.c; ln -s absent middle; {WRITE} prod/b")
    run = LiveRun(box)
    with paused(run):
        run.host("ln -sfn prod cur")
    with paused(run):
        run.host(f"{WRITE} .env; {WRITE} .env.a; rm middle; {WRITE} .env.c")
    assert run.sh("cat .env .env.a .env.b .env.c").split() == [STAND_IN] * 4


def test_p1_a_conflict_that_another_run_can_have_forged_shows_nothing(box):
    repository(box, clean="KEY=1\n")
    box.write(".env", "PIN=482\n")
    run = LiveRun(box)
    run.sh("b=$(seq -f PIN=%g 999 | git hash-object -w --stdin); "
           "printf '100644 %s 2\\t.env\\n' $b | git update-index --index-info")
    second = box.sh("cat .env", status=None)
    assert second.stdout == "" and "has a merge conflict and must be hidden" in second.stderr


def test_p1_a_read_of_a_links_new_target_freezes_the_run(box):
    box.host("sh", "-ec", "mkdir dev prod; ln -s dev cur; ln -s cur/vars .env")
    run = LiveRun(box)
    run.sh("(until [ -s .env ]; do sleep 0.01; done; cat .env) > /dev/null 2>&1 &")
    with run.stalled():
        box.host("sh", "-ec", f"ln -sfn prod cur; {WRITE} .env; sleep 0.3")
    eventually(lambda: "prod/vars was written from outside" in run.said(), "the alarm")
