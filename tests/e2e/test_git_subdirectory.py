"""In a live run from a subdirectory, the rest of the working tree is a private copy (P7, P8)."""

import json
import os
import subprocess

import pytest

from harness import eventually
from harness.live import LiveRun

pytestmark = pytest.mark.parametrize("box", ["user"], indirect=True)
PRIVATE = "made-up-private-value"


@pytest.fixture(autouse=True)
def repository(box):
    """The branch `other` changes, adds and deletes files around the workspace, apps/web."""
    box.write("~/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    for path in ("old", "apps/web/file", "apps/web/.mcp.json", "apps/api/file"):
        box.write(path, "one\n")
    box.host("sh", "-ec", """git init -qb main; git add -A; git commit -qm first
        git switch -qc other; echo two | tee apps/*/file apps/web/.mcp.json >new; rm old
        git add -A; git commit -qm second; git switch -q main""")
    box.workspace /= "apps/web"


def held(box):
    return json.loads(box.host(box.postern, "workspace", "list", "--json").stdout)


def apply(box):
    box.host(box.postern, "workspace", "apply", "--guarded")
    return box.host("git", "status", "--short").stdout


def test_p8_a_switch_is_whole_inside_and_one_apply_completes_it_outside(box):
    done = box.sh("git switch -q other; git status --short; cat ../api/file")
    assert done.stdout == "two\n"
    for line in ["../api/file (changed", "../../new (new", "../../old (deleted", ".mcp.json"]:
        assert f"held: {line}" in done.stderr
    assert (box.workspace / "../api/file").read_text() == "one\n"
    assert (box.workspace / "file").read_text() == "two\n"
    assert len(held(box)) == 1 and apply(box) == ""
    assert (box.workspace / "../api/file").read_text() == "two\n"


def test_p8_neither_a_later_run_nor_the_user_commits_a_revert(box):
    box.sh("git switch -q other")
    work = "echo more >>file; git commit -qam work; git show --format= --name-only"
    assert box.sh(f"! git switch main; git add -A :/; {work}").stdout == "apps/web/file\n"
    assert box.host("sh", "-ec", work).stdout == "apps/web/file\n"
    assert apply(box) == "" and box.host("git", "branch", "--show-current").stdout == "other\n"


def test_p8_a_read_path_in_the_rest_is_part_of_the_copy_and_a_protected_one_is_not(box):
    box.write("../api/kept/file")
    done = box.sh("git switch -q other; cat ../api/file; touch ../api/kept/new || true",
                  flags=["--read", "../api", "--read", "..", "--protect", "../api/kept"])
    assert done.stdout == "two\n" and "Read-only file system" in done.stderr
    assert (box.workspace / "../api/file").read_text() == "one\n"


def test_nothing_is_left_if_the_rest_ends_as_it_began(box):
    assert box.sh("git switch -q other; git switch -q main; touch ../api/file").stderr == ""
    assert held(box) == [] and not list(box.gateway.state.glob("workspaces/.layers/*"))


def test_p8_the_changes_of_a_killed_run_are_held_as_one(box):
    run = LiveRun(box)
    run.sh("git switch -q other")
    run.process.kill()
    eventually(lambda: "to apply them" in run.said(), "the review")
    assert len(held(box)) == 1 and apply(box) == ""


def test_p1_a_hidden_file_in_the_rest_is_neither_read_nor_lost(box):
    secret = box.write("../api/.env", f"KEY={PRIVATE}\n")
    done = box.sh("cat ../api/.env; git mv ../api ../moved; cat ../moved/.env; git commit -qm x")
    assert done.stdout == "KEY=postern-hidden\n" * 2
    apply(box)
    assert PRIVATE in secret.read_text()
    assert [path.name for path in (box.workspace / "../moved").iterdir()] == ["file"]


def test_p7_guarded_files_are_held_and_named_first_on_both_sides_of_the_edge(box):
    done = box.sh("""for n in $(seq 20); do echo >../../$n; done
        mkdir -p ../z/.vscode; echo {} >../z/.vscode/tasks.json; cp -r ../z ../y; mv ../y .""")
    assert "held: ../z/.vscode/tasks.json" in done.stderr and "held: y/.vscode" in done.stderr
    box.host(box.postern, "workspace", "apply", status=None)
    assert not list(box.home.glob("project/**/.vscode"))


def test_p8_where_no_overlay_can_be_made_git_fails_whole(box):
    top = box.home / "project"
    done = box.sh("! git switch other; ! git stash -u; git log --format=%s; echo work >mine",
                  flags=["--state", top / "state"])
    assert done.stdout == "first\n" and f"give {top} to --write" in done.stderr
    assert box.host("git", "status", "-sb", ".").stdout == "## main\n?? mine\n"
    box.sh("git switch other", flags=["--state", top / "state", "--write", top])


def test_p8_git_fails_whole_if_the_kernel_refuses_the_overlay(box):
    if os.geteuid():
        pytest.skip("only root can mount here")
    # An upper layer cannot lie on an overlay, as in a container with no volume.
    script = """cd; mkdir -p on/lower on/upper on/work on/merged; chown -R $0 on
        mount -t overlay -o lowerdir=on/lower,upperdir=on/upper,workdir=on/work none on/merged
        cd project/apps/web; exec "$@" """
    words = box.words("sh", "-c", "! git switch other", flags=["--state", box.home / "on/merged/s"])
    box.hand_over()
    done = box.gateway.execute(["unshare", "--mount", "sh", "-ec", script, box.uid, *box.as_user,
                                *words], {**box.gateway.env, **box.env})
    assert "cannot mount a private copy" in done.stderr and "--workspace" not in done.stderr
    assert box.host("git", "status", "-sb").stdout == "## main\n"
    assert not list(box.home.glob("on/upper/s/workspaces/*-*"))


def test_p8_a_switch_is_whole_in_a_tree_of_another_group(box):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    box.hand_over()
    subprocess.run(["chgrp", "-R", "4321", box.home / "project"], check=True)
    assert box.sh("git switch -q other; git status -s; cat ../api/file").stdout == "two\n"
    assert apply(box) == "" and (box.workspace / "../api").stat().st_gid == 4321
