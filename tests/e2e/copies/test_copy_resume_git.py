"""Git in a copy while the user goes on working: between runs, during one, and through a fork."""

import pytest

from git_project import PRELUDE, STATE
from sampling import sample
from test_copy_commits import WORK

LOG = "git log --format=%s"
BEHIND = "does not have your latest commits"


def resume(repository, script):
    done = repository.box.sh(PRELUDE + script, flags=["--workspace", "copy", "--copy", "work"])
    return done.stdout.strip(), done.stderr


@pytest.mark.parametrize("work, later", sample([
    ("put c 1; git branch gone; git config pull.ff only; echo 5 > a; git stash -q",
     "put b 2; git branch -qD gone; git stash drop -q; git remote add up /up"),
    ("git switch -qc topic/x; put c 1; git gc -q --prune=now",
     "git switch -q main; git merge -q topic/x; git branch -qd topic/x; git branch topic; put b 2"),
    ("put a 2", "put a 3; git rm -q b; git commit -qm gone; git gc -q"),
    (WORK["merge"], "echo 4 > a; git commit -qa --no-edit"),
], 1, 3), ids=["commit", "merged branch", "same file", "finished merge"])
def test_p8_a_resumed_copy_follows_the_user_after_an_apply(project, work, later):
    project.agent(work)
    project.workspace("apply")
    project.user(later)
    inside, said = resume(project, STATE + "git fsck --no-dangling")
    assert inside == project.state() and BEHIND not in said
    assert "branch main advances" in project.round_trip("put e 1")


def test_p8_a_copy_that_only_looked_follows_the_user(project):
    project.agent("touch b; git status; git gc -q --prune=now; echo 1 > wip")
    project.workspace("snapshot", "work")
    project.user("put a 2; git switch -qc mine; put d 1")
    assert project.agent("git status -sb; git add wip; git commit -qam wip") == "## mine\n?? wip"
    project.workspace("apply")
    assert project.user("git status -s; git show HEAD:a HEAD:d HEAD:wip").split() == ["2", "1", "1"]


@pytest.mark.parametrize("work", ["echo 3 > a", "put c 1; git gc -q"], ids=["edit", "commit"])
def test_p8_a_copy_with_unapplied_work_stays_on_its_commit(project, work):
    project.user("git gc -q")
    project.agent(work)
    project.user("git switch -qc mine; put a 2; git branch -f main")
    inside, said = resume(project, "git diff --cached --stat; git commit -qam more;"
                                   "git branch --show-current;" + LOG)
    assert inside.startswith("main\nmore") and "a is 2" not in inside and BEHIND in said
    assert "waits in refs/postern/work/heads/main" in project.workspace("diff")


def test_p8_commits_that_wait_stay_in_the_copy_until_they_are_merged(project):
    project.agent("put c 1")
    project.user("put d 1")
    project.workspace("apply")
    assert project.agent(LOG + " -1") == "c is 1"
    project.user("rm c; git merge -q --no-edit refs/postern/work/heads/main")
    assert project.agent(STATE) == project.state()


def test_p8_git_in_a_running_copy_does_not_see_the_users_commit_or_gc(project):
    project.user("git pack-refs --all; git switch -qc side; put s 1; git switch -q main")
    run = project.box.start(
        "sh", "-ec", PRELUDE + "touch b; git status >&2; echo ready; read go; put c 1;"
        "git fsck --no-dangling; git branch --format='%(refname:short)';" + LOG,
        flags=["--workspace", "copy"])
    assert run.stdout.readline() == "ready\n"
    project.user("put a 2; git gc -q --prune=now; git merge -q --no-ff --no-commit side")
    assert run.communicate("\n")[0].split("\n") == [
        "main", "old", "side", "c is 1", "b is 1", "a is 1", ""]
    assert "waits in" in project.workspace("apply")


@pytest.mark.parametrize("first, fork", sample([
    ("put a 2; git branch wip; echo 3 > b; git add b", "put a 3; git branch -qD wip; put b 4"),
    ("git switch -qc one; put c 1", "git commit -q --amend -m better; git switch -qc two; put d 1"),
    ("git init -q lib; cd lib; put x 1", "cd lib; put y 1"),
], 0), ids=["advance", "amend and switch", "new repository"])
def test_a_fork_goes_on_from_what_its_origin_brought(project, first, fork):
    before = project.state()
    project.agent(first)
    project.workspace("fork", "work", "two")
    inside = project.agent(f"({fork}) >&2; {STATE}", name="two")
    project.workspace("apply", "work")
    between = project.state()
    assert "waits" not in project.workspace("apply", "two")
    assert project.state() == inside
    project.workspace("undo", "two")
    assert project.state() == between
    project.workspace("undo", "work")
    assert project.state() == before


def test_p8_a_branch_that_the_user_reset_to_a_snapshot_has_moved(project):
    project.agent("put c 1")
    project.workspace("snapshot", "work")
    project.agent("put d 1")
    project.workspace("apply")
    project.agent("put e 1")
    project.user("git reset -q --hard HEAD~")
    assert "waits in" in project.workspace("apply")


def test_p8_the_users_flags_in_the_index_stay(project):
    project.user("put c 1; git update-index --assume-unchanged a")
    project.agent("git update-index --no-assume-unchanged a; put a 2; put b 2")
    project.user("git update-index --skip-worktree b; git update-index --assume-unchanged c")
    for command, text in ("apply", "2"), ("undo", "1"):
        project.workspace(command)
        assert project.user("git ls-files -v; git show :a :b") == f"h a\nS b\nh c\n{text}\n{text}"


def test_p8_a_file_restored_from_before_the_users_commit_is_a_conflict(project):
    project.agent("put c 1")
    project.user("put a 2")
    project.agent("git restore a")
    assert "a (conflict" in project.workspace("apply", status=1)
    assert "a (conflict" in project.workspace("apply", "work", "a", status=1)


def test_p8_a_fork_of_an_old_snapshot_does_not_rewind_the_users_commit(project):
    project.agent("put c 1")
    project.workspace("snapshot", "work", "one")
    project.workspace("apply")
    project.user("put d 1")
    project.agent("true")
    project.workspace("fork", "work@one", "two")
    project.workspace("apply", "two")
    assert project.user(LOG + " -1") == "d is 1"


def test_a_repository_that_the_user_removed_after_an_apply_stays_gone(project):
    project.agent("git clone -q . sub; git worktree add -q wt")
    project.workspace("apply")
    project.user("rm -rf sub; git worktree remove wt")
    assert project.workspace("diff") == ""
    assert project.agent(STATE) == project.state()
    assert project.workspace("diff") == ""
