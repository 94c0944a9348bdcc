"""P8: `apply` and `undo` are killed, or fail, at each system call that changes a file."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.review import contents, in_copy, listed, workspace
from sampling import as_user_only, sample

pytestmark = as_user_only  # modes do not count for root

CALLS = ("mkdir", "mkdirat", "linkat", "symlink", "symlinkat", "rename", "renameat", "unlinkat",
         "chmod", "fchmodat", "fchmodat2", "sendfile")
CHANGES = """echo new >edited; rm deleted; rm -r was-directory; echo file >was-directory
    rm was-file; mkdir was-file; ln -s ../edited was-file/link
    chmod u+w read-only; echo new >read-only/new; chmod u-w read-only"""


@pytest.fixture
def states(box):
    """What the directory holds before and after a whole apply."""
    for path in ("edited", "deleted", "was-directory/file", "was-file", "read-only/old"):
        box.write(path, f"{path}\n")
    (box.workspace / "read-only").chmod(0o555)
    before = contents(box.workspace)
    in_copy(box, CHANGES)
    workspace(box, "apply")
    after = contents(box.workspace)
    workspace(box, "undo")
    assert contents(box.workspace) == before != after
    return before, after


def disturbed(box, command, call, fault, number, *options):
    """Its result, or None if it makes fewer such calls."""
    trace = box.home / "trace"
    done = box.gateway.execute(
        ["strace", *options, "-o", trace, "-e", f"trace=?{call}",
         "-e", f"inject=?{call}:{fault}:when={number}",
         *box.as_user, box.postern, "workspace", command],
        {**box.gateway.env, **box.env, "ASAN_OPTIONS": "detect_leaks=0"}, cwd=box.workspace,
        status=None)
    calls = trace.read_text()
    return done if any(sign in calls for sign in ("INJECTED", "SIGKILL", "SIGSTOP")) else None


def each_disturbance(box, command, fault, prepare):
    for call in CALLS:
        for number in itertools.count(1):
            prepare()
            if not (done := disturbed(box, command, call, fault, number)):
                break
            yield done


@pytest.mark.parametrize("killed, next_command",
                         sample(itertools.product(["apply", "undo"], repeat=2), 1))
def test_p8_after_a_kill_at_any_step_apply_and_undo_both_work(box, states, killed, next_command):
    before, after = states
    seen = set()

    def reach(command):
        done = workspace(box, command, status=None)
        assert done.returncode == 0 or "no apply of work to undo" in done.stderr, done.stderr
        assert contents(box.workspace) == (after if command == "apply" else before)

    for _ in each_disturbance(box, killed, "signal=KILL",
                              lambda: reach("undo" if killed == "apply" else "apply")):
        found = contents(box.workspace)
        assert found["edited"] in (before["edited"], after["edited"])
        seen.add(frozenset(item for item in found.items() if ".postern-" not in item[0]))
        reach(next_command)
    assert len(seen) >= 10


def test_p8_an_apply_that_fails_at_any_step_changes_nothing(box, states):
    before, after = states
    failures = 0
    for done in each_disturbance(box, "apply", "error=ENOSPC",
                                 lambda: workspace(box, "undo", status=None)):
        assert contents(box.workspace) == (before if done.returncode else after), done.stderr
        failures += "No space left" in done.stderr
    assert failures >= 10


def test_p8_an_interrupted_apply_is_settled_before_anything_else(box, states):
    assert disturbed(box, "apply", "renameat", "signal=KILL", 2)
    assert listed(box)["work"]["state"] == "interrupted"
    assert "interrupted" in workspace(box, "diff", status=1).stderr
    assert "interrupted" in in_copy(box, "true", status=125).stderr
    workspace(box, "discard")
    assert contents(box.workspace) == states[0]


def test_p8_an_edit_after_the_kill_is_kept_and_so_is_the_old_version(box, states):
    assert disturbed(box, "apply", "renameat", "signal=KILL", 2)
    assert (box.workspace / "edited").read_text() == "new\n"
    box.write("edited", "user\n")
    said = workspace(box, "apply", status=1).stderr
    assert "edited (conflict" in said
    assert contents(box.workspace) == {**states[0], "edited": ("-rw-r--r--", b"user\n")}
    workspace(box, "discard")
    kept = next(box.home.rglob("kept/*"))
    assert str(kept) in said and kept.read_text() == "edited\n"


def test_p8_an_edit_in_the_middle_of_an_apply_stops_it_and_is_kept(box, states):
    trace = box.write("~/trace", "")
    with ThreadPoolExecutor() as pool:
        apply = pool.submit(disturbed, box, "apply", "sendfile", "signal=STOP", 1, "-f")
        eventually(lambda: "stopped by SIGSTOP" in trace.read_text(), "the apply to stop")
        (box.workspace / "edited").write_text("user\n")
        os.kill(int(trace.read_text().splitlines()[-1].split()[0]), signal.SIGCONT)
    assert "edited changed while it was being applied" in apply.result().stderr
    assert contents(box.workspace) == {**states[0], "edited": ("-rw-r--r--", b"user\n")}
