"""In a live run from a subdirectory, the rest of the working tree is a private copy (P7, P8)."""

import json
import os
import subprocess

import pytest

from harness import eventually
from harness.live import LiveRun
from sampling import as_user_only

pytestmark = as_user_only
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


def printed(box, said, label):
    """Types the command that Postern has printed after the label."""
    command = said.split(f"postern: {label}: ")[1].splitlines()[0]
    box.host("sh", "-ec", f'postern() {{ "$0" "$@"; }}; {command}', box.postern)
    return command


def test_p8_a_sequence_of_runs_behaves_like_one(box):
    mine = [box.write("../../old", "edited\n"), box.write("../../untracked", "mine\n")]
    box.sh(f"echo {PRIVATE} >../../new; git add ../../new; git commit -qm new; git stash -qu")
    # One that does not start must neither drop the changes nor let git undo them.
    said = box.sh("true", flags=["--secret", "KEY@a.test"], env={"KEY": PRIVATE}, status=125).stderr
    assert "sees the unapplied" in said and len(held(box)) == 1
    assert box.host("git", "status", "-suno", "../../new").stdout == ""
    box.workspace = box.workspace.with_name("api")
    done = box.sh("git stash pop -q; git status -s; echo more >>../../old; git commit -qam more")
    assert done.stdout == " M ../../old\n?? ../../untracked\n" and len(held(box)) == 1
    assert box.host("git", "status", "-suno").stdout == ""
    assert apply(box) == "?? ../../untracked\n"
    assert [path.read_text() for path in mine] == ["edited\nmore\n", "mine\n"]


@pytest.mark.parametrize("agent, user, cause", [
    ("echo >../../old; echo >.mcp.json", "true", "it also has guarded changes"),
    ("echo >../../old", "echo mine >../../old", "you have changed ../../old too"),
])
def test_p8_held_changes_that_a_run_cannot_add_to_are_kept_and_named(box, agent, user, cause):
    box.sh(agent)
    box.host("sh", "-ec", user)
    done = box.sh("cat ../../old; echo other >.mcp.json")
    assert f"because {cause};" in done.stderr and len(held(box)) == 2
    assert done.stdout == (box.workspace / "../../old").read_text()


@pytest.mark.parametrize("odd, amend", [("", ""), ("../../'a *'", "--amend")])
def test_p8_a_commit_that_undid_a_held_change_is_named_with_its_remedy(box, odd, amend):
    run = LiveRun(box)
    run.sh(f"echo two | tee ../api/file ../../new {odd}; git add -A :/; git commit -qm agent")
    run.sh("echo uncommitted >>../../old")
    run.host(f"echo mine >file; GIT_COMMITTER_DATE=@$(($(date +%s) + 5)) git commit {amend} -qam x")
    commit = box.host("git", "rev-parse", "HEAD").stdout[:12]
    run.finish()
    assert f"commit {commit} undid the agent's change to ../" in run.said()
    printed(box, run.said(), "to restore it")
    assert box.host("git", "status", "-s").stdout == " M ../../old\n"
    assert box.host("git", "show", "HEAD:new", "HEAD:./file").stdout == "two\nmine\n"


def test_p7_only_guarded_changes_need_the_flag(box):
    said = box.sh("echo two >../../old; mkdir ../../made; echo >../../made/file").stderr
    assert "give ../.. to --write" in said
    assert "--guarded" not in printed(box, said, "to apply them")
    assert (box.workspace / "../../old").read_text() == "two\n"

    box.write("../../tools/run", "")
    box.host("git", "config", "core.hooksPath", "hooks")
    box.host("git", "config", "core.fsmonitor", "tools/run")
    said = box.sh("""git config alias.x '!x'; cd ../..; echo three >old; echo >tools/run
        mkdir hooks; echo >hooks/pre-commit; git init -q made
        echo gitdir: ../../.git >apps/api/.git""").stderr
    assert ".git/config (alias.x)" in said and "--guarded" in said
    assert "left out ../../tools/run" in box.host(box.postern, "workspace", "apply").stderr
    assert box.host("sh", "-ec", "cd ../..; cat old tools/run;"
                    "! git config alias.x; find hooks made apps/api -type f 2>/dev/null | sort"
                    ).stdout == "three\napps/api/file\nmade/file\n"
    assert "nothing was applied" in box.host(box.postern, "workspace", "apply", status=1).stderr


def test_p8_a_new_worktree_gets_one_line_and_comes_back_with_a_plain_apply(box):
    said = box.sh("git worktree add -q ../../.claude/worktrees/two").stderr
    assert [line for line in said.splitlines() if "held: " in line] == [
        "postern: held: ../../.claude/worktrees/two/ (new outside the workspace, 5 files)"]
    assert "--guarded" not in printed(box, said, "to apply them")
    box.workspace /= "../../.claude/worktrees/two"
    assert box.host("git", "status", "-sb").stdout == "## two\n"
