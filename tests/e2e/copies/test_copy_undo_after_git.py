"""`undo` after the user went on with git, and the files that git leaves behind in a copy."""

import pytest

from git_project import STATE
from sampling import sample
from test_copy_commits import CLASH

MERGE = "git stash -qu; git merge -q --no-edit refs/postern/work/heads/main"
COMMIT = "git add -A; git commit -qm taken"


@pytest.mark.parametrize("work, meanwhile, later", sample([
    ("put a 2; put c 1", "put b 2", MERGE),
    ("put c 1", "put b 2", MERGE + "; git update-ref -d refs/postern/work/heads/main"),
    ("echo 2 > a", "", COMMIT),
    ("echo 2 > a", "git switch -q --detach", COMMIT),
    ("echo 2 > a", "", "git switch -qc mine;" + COMMIT),
    ("git switch -qc topic; put c 1", "", "git switch -q main; git merge -q topic"),
    ("mkdir lib/new; echo 1 > lib/new/x", "", "cd lib;" + COMMIT),
    ("echo 2 > tree/a", "", "cd tree;" + COMMIT),
], 0, 3, 5, 7), ids=["merge", "merge and delete", "commit", "detached", "new branch",
                     "fast-forward", "nested", "worktree"])
def test_p8_undo_refuses_once_head_has_moved(project, work, meanwhile, later):
    project.user("git init -q lib; git worktree add -q tree; echo lib > .git/info/exclude;"
                 "echo tree >> .git/info/exclude")
    project.agent(work)
    project.user(meanwhile)
    project.workspace("apply")
    project.user(later)
    before = project.state()
    assert "has changed since the apply" in project.workspace("undo", status=1)
    assert project.state() == before


def test_undo_works_once_head_is_back_and_after_commits_elsewhere(project):
    project.user("git init -q lib")
    project.agent("echo 2 > a")
    project.workspace("apply")
    project.user("git commit -qam taken; cd lib; put x 1")
    assert "refs/heads/main in" in project.workspace("undo", status=1)
    project.user("git reset -q HEAD~")
    project.workspace("undo")
    assert project.user("cat a") == "1"


@pytest.mark.parametrize("work", [
    "echo 2 > a; git stash -q; git stash pop -q; git checkout -q a;"
    "git rev-parse HEAD^{tree} > .git/AUTO_MERGE",
    "git rev-parse HEAD > .git/REBASE_HEAD",
    "cd .git; touch ADD_EDIT.patch addp-hunk-edit.diff EDIT_DESCRIPTION index.stash.7 gitk.cache",
], ids=["stash", "rebase", "editors"])
def test_scratch_files_of_git_are_no_change(project, work):
    before = project.user("ls .git")
    project.agent(work + "; cd " + str(project.path) + "; echo 2 > b")
    assert ".git" not in project.workspace("diff", "--stat")
    assert "added" not in project.workspace("apply")
    assert project.user("ls .git") == before


def test_an_unfinished_rebase_keeps_its_scratch_files(project):
    show = "git rev-parse AUTO_MERGE REBASE_HEAD"
    inside = project.agent(f"({CLASH}; git switch -q side; ! git rebase main) >&2; {show}")
    project.workspace("apply")
    assert project.user(show) == inside


def test_a_fork_applies_exactly_once_its_origin_is_undone(project):
    project.agent("put a 2; echo 1 > wip")
    project.workspace("fork", "work", "two")
    inside = project.agent("rm wip; put c 1;" + STATE, name="two")
    project.workspace("apply", "work")
    project.workspace("undo")
    project.workspace("apply", "two")
    assert project.state() == inside
