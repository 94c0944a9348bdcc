"""The ways out of a conflict, of a refused `undo`, and back to a snapshot."""

import re
from pathlib import Path

from harness.review import changed, contents, in_copy, listed, workspace


def test_p8_a_commit_that_the_user_merged_is_no_conflict(project):
    project.user("put c \"$(seq 9)\"")
    project.agent("sed -i 1s/1/agent/ c; echo 1 > n; git add .; git commit -qm agent")
    project.user("echo user >> c; git commit -qam user")
    patch = project.workspace("diff")
    assert "+agent" in patch and "-user" not in patch
    assert "apply work .git" in project.workspace("apply", status=1)
    project.workspace("apply", "work", ".git")
    assert "c (conflict" in project.workspace("apply", status=1)
    project.user("git merge -q --no-edit refs/postern/work/heads/main;"
                 "git update-ref -d refs/postern/work/heads/main")
    assert listed(project.box)["work"]["state"] == "applied"
    assert project.agent("git status -s; tail -n1 c; put n 2") == "user"
    project.workspace("apply")
    assert project.user("git status -s; head -n1 c; tail -n1 c; cat n") == "agent\nuser\n2"


def test_p8_commits_that_came_without_their_files_settle_nothing(project):
    project.agent("put a 2; put n 1")
    project.user("echo user > a")
    project.workspace("apply", "work", ".git")
    assert "1 added, 1 modified, 1 conflict" in project.workspace("list")


def test_discarding_a_path_keeps_the_users_version(box):
    for path in ("a", "gone", "docs/old"):
        box.write(path, "host\n")
    in_copy(box, "echo agent | tee a b docs/new; rm gone")
    workspace(box, "snapshot", "work", "before")
    box.host("sh", "-ec", "echo user >a; mv docs manual")
    said = workspace(box, "apply", status=1).stderr
    assert "docs (conflict: you removed" in said and "discard work PATH" in said
    assert "takes back your change" in workspace(box, "diff").stdout
    workspace(box, "discard", "wrok", "a", status=1)
    workspace(box, "discard", "work", "a", "docs", "gone")
    workspace(box, "fork", "work", "later")
    workspace(box, "fork", "work@before", "earlier")
    assert changed(box, "work") == changed(box, "later") == ["added b +1 -0"]
    assert len(changed(box, "earlier")) == 5
    assert in_copy(box, "cat gone; echo more >>a").stdout == "host\n"
    workspace(box, "apply", "work")
    assert (box.workspace / "a").read_text() == "user\nmore\n"


def test_p8_a_forced_undo_keeps_the_users_versions(box):
    box.write("a", "host\n")
    box.write("b", "host\n")
    before = contents(box.workspace)
    in_copy(box, "mkdir d; echo agent | tee a $(seq -f d/%g 60); rm b; mkdir b")
    workspace(box, "apply")
    box.host("sh", "-ec", "echo user | tee d/* b/new; rm a; mkdir a; echo user >a/new")
    users = contents(box.workspace)
    said = workspace(box, "undo", status=1).stderr
    assert "and 12 more" in said and "--force" in said
    kept = Path(re.search(r" are in (.*)", workspace(box, "undo", "--force").stderr)[1])
    assert contents(box.workspace) == before
    assert {path: data for path, (_, data) in contents(kept).items()} == {
        path: data for path, (_, data) in users.items()}


def test_an_undo_that_fails_says_to_repeat_it(box):
    box.write("a", "host\n")
    in_copy(box, "echo agent >a")
    workspace(box, "apply")
    backup = next(box.home.rglob("work/apply/1/0"))
    backup.rename(box.home / "aside")
    assert "run `postern workspace undo work` again" in workspace(box, "undo", status=1).stderr
    (box.home / "aside").rename(backup)
    workspace(box, "undo")
    assert (box.workspace / "a").read_text() == "host\n"


def test_p8_a_fork_has_its_snapshots_changes_after_the_host_lost_them(project):
    project.agent("mkdir d; echo 1 > d/new; echo 2 > a; rm b")
    project.workspace("snapshot", "work", "good")
    project.agent("echo 3 > a; touch later")
    project.workspace("apply")
    project.user("git checkout -q .; git clean -fdq")
    assert "discard" not in in_copy(project.box, "true").stderr
    assert "undo work" in project.workspace("fork", "work@good", "back")
    project.workspace("fork", "back", "again")
    assert project.agent("cat d/new a; ls", "back") == "1\n2\na\nd"
    project.workspace("apply", "again")
    assert project.user("cat d/new a; ls") == "1\n2\na\nd"


def test_summaries_count_working_files_and_hidden_ones_leave_nothing_to_do(project):
    project.box.write(".env", "KEY=made-up-value\n")
    project.agent("echo A=1 >> .env; git switch -qc x; put a 2; git switch -q main; put a 3;"
                  "git rebase x || true")
    assert "added" not in project.workspace("apply")
    copy = listed(project.box)["work"]
    assert (copy["state"], copy["changes"]) == ("applied", "1 hidden")
