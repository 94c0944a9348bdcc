"""What the user writes through a link with a hidden name is hidden, whoever made the link."""

import pytest

from harness.live import LiveRun
from test_attribution import paused
from test_host_races import CANARY, STAND_IN, WRITE, repository, settle

pytestmark = pytest.mark.parametrize("box", ["user"], indirect=True)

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
    settle(run)
    with paused(run):
        run.host(f"echo two | tee notes .vscode/tasks.json; {WRITE} .env.local")
    assert run.sh("cat notes .vscode/tasks.json .idea/vars own").split() == ["two", "one", "A=1"]
    run.sh("rm .env .env.local")
    said = run.finish()
    for name in "notes", ".idea/vars":
        assert f"does not see your change to {box.workspace / name} in this run" in said
    assert box.sh("cat notes").stdout == "two\n"
