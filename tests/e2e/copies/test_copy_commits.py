"""What an agent does with git in a private copy comes back by `apply`, and goes by `undo`."""

import hashlib
import os
import re
import subprocess

import pytest

from git_project import PRELUDE, START, STATE, Project
from sampling import as_both_users, sample

CLASH = "git switch -qc side; put a 2; put c 1; git switch -q main; put a 3"
WORK = {
    "gc": "put a 2; git branch new; git tag -am note v2; git gc -q --prune=now; put c 1",
    "switch": "git switch -qc topic/x; put c 1",
    "detach": "git switch -q --detach old; put c 1",
    "orphan": "git switch -q --orphan pages",
    "amend": "git reset -q --hard HEAD~; put c 1; git commit -q --amend -m other",
    "delete": "git branch -qD old; git tag -d v1",
    "delete packed": "git pack-refs --all; git branch -qD old",
    "rename": "git branch -m main trunk; git branch -m old old/deeper",
    "stage": "echo 2 > a; git add a; echo 3 > a; git rm -q b; echo n > n; git add -N n",
    "file to directory": "git rm -q a; mkdir a; put a/inner 1",
    "stash": "echo 2 > a; git stash -q; echo 1 > new; git stash -qu -m second",
    "notes": "git notes add -m remark",
    "split index": "git update-index --split-index; put c 1; echo 2 > a; git add a",
    "sparse": "mkdir x y; put x/f 1; put y/f 1; git sparse-checkout set x",
    "remote": "git remote add up https://git.example.test/up.git;"
              "git fetch -q . old:refs/remotes/up/a; git branch -qu up/a; git remote set-head up a",
    "merge": CLASH + "; ! git merge side",
    "rebase": CLASH + "; git switch -q side; ! git rebase main",
    "cherry-pick": CLASH + "; ! git cherry-pick side~ side",
    "bisect": "put c 1; git bisect start HEAD old",
    "worktree": "git worktree add -q trees/fix; cd trees/fix; put c 1; echo 2 > a; git add a",
    "nested": "git init -q lib; cd lib; put x 1; git switch -qc dev",
    "shallow clone": "git clone -q --depth 1 file://$PWD lib; git -C lib remote remove origin",
    "sha256": "git init -q --object-format=sha256 lib; cd lib; put x 1; echo 2 > x; git add x",
}


@pytest.mark.parametrize("work", sample(WORK, 0, 7, 10, 14, 16, 19, 20, 22))
def test_p8_git_says_outside_what_it_said_inside(project, work):
    project.round_trip(WORK[work])


@as_both_users
def test_p8_commits_come_back_for_each_user(box):
    project = Project(box)
    project.user(START + "; git gc -q")
    assert "branch main advances" in project.round_trip("put a 2; put c 1")
    shown = project.workspace("diff")
    assert "a is 2" in shown and "c is 1" in shown
    assert "a is 2" not in project.workspace("diff", "--stat")


@pytest.mark.parametrize("start", ["", "git init -q"])
@pytest.mark.parametrize("work", ["put a 1", "echo 1 > a; git add a"])
def test_a_repository_that_is_new_or_has_no_commits(empty, start, work):
    empty.user(start)
    empty.round_trip("git init -q; " + work)
    assert os.listdir(empty.path) == ([".git"] if start else [])


@pytest.mark.parametrize("work, finish", sample([
    ("merge", "git commit -q --no-edit"), ("rebase", "git rebase --continue"),
    ("cherry-pick", "git cherry-pick --continue"), ("merge", "git merge --abort"),
], 1, 3))
def test_the_user_finishes_what_the_agent_left_unfinished(project, work, finish):
    project.agent(WORK[work] + "; [ -n \"$(git ls-files -u)\" ]")
    assert "unfinished" in project.workspace("apply")
    project.user(finish if "abort" in finish else f"echo 4 > a; git add a; {finish}")
    assert project.user("git status --porcelain; git fsck --no-dangling") == ""
    assert (project.path / "c").exists() == ("abort" not in finish)


def test_the_agent_finishes_the_users_merge(project):
    project.user(WORK["merge"])
    project.round_trip("echo 4 > a; git commit -qa --no-edit")


def test_a_rebase_that_would_run_a_command_is_guarded(project):
    project.agent(CLASH + "; git switch -q side; ! git rebase --exec 'touch ran' main")
    assert "would run a command" in project.workspace("apply")
    assert not (project.path / ".git/rebase-merge").exists()
    assert project.user("git branch --show-current") == "main"
    project.workspace("undo")
    project.workspace("apply", "--guarded")
    assert "exec touch ran" in (project.path / ".git/rebase-merge/git-rebase-todo").read_text()


def with_submodule(project):
    project.user("git init -q ../lib; (cd ../lib; put x 1); git submodule -q add ../lib deps/lib;"
                 "git commit -qm lib")


def test_commits_in_a_submodule_and_a_worktree_come_back(project):
    with_submodule(project)
    project.user("echo trees > .git/info/exclude; git worktree add -q trees/fix")
    said = project.round_trip("(cd deps/lib; put x 2); git commit -qam bump; cd trees/fix; put c 1")
    assert "git in deps/lib: branch main advances" in said


def test_a_submodule_that_the_agent_adds_works_outside(project):
    project.agent("git init -q /tmp/lib; (cd /tmp/lib; put x 1);"
                  "git submodule -q add /tmp/lib deps/lib; git commit -qm lib")
    project.workspace("apply")
    assert project.user("git status --porcelain; git -C deps/lib log --format=%s") == "x is 1"
    project.workspace("undo")
    assert not (project.path / ".git/modules").exists()


def test_a_worktree_that_the_agent_removes_goes(project):
    project.user("git worktree add -q trees/fix")
    before = project.state()
    project.agent("git worktree remove trees/fix; git branch -qD fix")
    project.workspace("apply")
    assert project.user("git worktree list | wc -l; git branch --list fix") == "1"
    project.workspace("undo")
    assert project.state() == before


def test_p8_a_worktree_that_the_sandbox_cannot_see_is_left_alone(project):
    project.user("git worktree add -q ../beside old")
    project.agent("rm -rf .git/worktrees; git branch -f old main")
    assert "old is checked out on the host" in project.workspace("apply", "--guarded")
    assert project.user("cd ../beside; git status --porcelain; git log --format=%s") == "a is 1"


def test_head_does_not_move_to_a_branch_that_is_checked_out_elsewhere(project):
    project.agent("git switch -q old")
    project.user("git worktree add -q ../beside old")
    project.workspace("apply")
    assert project.user("git branch --show-current") == "main"


def test_a_submodule_that_the_agent_moves_or_checks_out(project):
    with_submodule(project)
    project.user("git submodule -q deinit deps/lib")
    project.round_trip("git submodule -q update --init")
    project.workspace("discard")
    project.user("git submodule -q update --init")
    project.round_trip("git mv deps/lib deps/moved", "--guarded")


def test_a_worktree_of_claude_code_comes_back(project):
    said = project.round_trip(
        "git worktree add -q --lock .claude/worktrees/w; git rev-parse HEAD >"
        ".git/worktrees/w/CLAUDE_BASE; cd .claude/worktrees/w; put c 1; echo 2 > a")
    assert "guarded" not in said


def test_a_run_in_a_subdirectory(project):
    project.user("mkdir web; put web/x 1")
    project.agent("put x 2", cwd=project.path / "web")
    project.workspace("apply", cwd=project.path / "web")
    assert project.user("git status --porcelain; git log -1 --format=%s") == "x is 2"


def test_a_fork_has_the_commits_of_its_snapshot_and_its_own(project):
    project.agent("put c 1; git branch -qD old; git gc -q")
    project.workspace("snapshot", "work", "one")
    project.agent("put d 1")
    project.workspace("fork", "work@one", "other")
    inside = project.agent("put e 1; git tag -d v1 >&2; " + STATE, name="other")
    project.workspace("apply", "other")
    assert project.state() == inside
    assert "waits in" in project.workspace("apply", "work")
    assert project.user("git log -1 --format=%s") == "e is 1"


def test_p8_a_branch_that_the_user_packed_is_not_rewound(project):
    project.user("git pack-refs --all; git branch -f old main")
    project.agent("git tag -d v1")
    project.user("git pack-refs --all")
    project.workspace("apply")
    assert project.user("git tag; git log -1 --format=%s old") == "b is 1"


def test_a_workspace_that_is_a_linked_worktree(project):
    project.user("git worktree add -q ../beside old")
    beside = project.box.home / "beside"
    project.agent("put c 1", cwd=beside)
    project.workspace("apply", cwd=beside)
    assert project.user("git status --porcelain; git log -1 --format=%s", cwd=beside) == "c is 1"
    project.workspace("undo", cwd=beside)
    assert project.user("git status --porcelain; git log -1 --format=%s", cwd=beside) == "a is 1"


def test_deepened_and_partial_clones(empty):
    empty.user(f"mkdir ../up; (cd ../up; {START}; put a 2; git config uploadpack.allowFilter true);"
               "git clone -q --depth 1 file://$HOME/up shallow;"
               "git clone -q --filter=blob:none file://$HOME/up partial;"
               "cp -r ../up up")
    empty.round_trip("git -C shallow fetch -q --unshallow $PWD/up; cd partial; put c 1; git gc -q")


@pytest.mark.parametrize("start, work", [
    ("git init -q --object-format=sha256; git config core.splitIndex true; put a 1", "put a 2"),
    ("git clone -q --depth 1 --filter=blob:none --sparse file://$HOME/up .", "put a 2"),
    ("git clone -q ../up .; git sparse-checkout set --sparse-index x", "git sparse-checkout set y"),
    ("git init -q; git config filter.x.clean 'tr a b'; git config filter.x.required true;"
     "put .gitattributes 'p filter=x'; echo a > p; touch -d tomorrow p; git add p", "put c 1"),
], ids=["sha256 and split", "shallow, partial and sparse", "sparse index", "required filter"])
def test_other_kinds_of_repository(empty, start, work):
    empty.user("git init -q ../up; (cd ../up; mkdir x y; put x/f 1; put y/f 1; put a 1;"
               "git config uploadpack.allowFilter true);" + start)
    empty.round_trip(work)


@pytest.mark.parametrize("flags", [[], ["--guarded"]])
def test_p8_the_repository_survives_its_deletion(project, flags):
    before = project.state()
    project.agent("rm -rf .git; echo 1 > c")
    assert "the host's is kept" in project.workspace("apply", *flags)
    project.user("rm c; git fsck")
    assert project.state() == before


def test_p8_a_replaced_repository_keeps_the_users_history(project):
    before = project.user("git for-each-ref; cat .git/config")
    project.agent("rm -rf .git; git init -q; git add .; git commit -qm fresh")
    project.agent("true")
    assert "refs/postern/work/heads/main" in project.workspace("apply", "--guarded")
    assert project.user("git for-each-ref | grep -v postern; cat .git/config") == before
    assert project.user("git log --format=%s refs/postern/work/heads/main") == "fresh"


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
def test_p8_commits_wait_if_the_user_committed_too(project, packing):
    project.agent(f"put c 1; {packing}")
    project.user(f"put d 1; git branch -f old main; git branch mine; {packing}")
    before = project.state()
    branches = project.user("git branch -v")
    assert "waits in refs/postern/work/heads/main" in project.workspace("apply")
    assert project.user("git branch -v") == branches
    assert project.user("git status --porcelain") == "?? c"
    project.workspace("undo")
    assert project.state() == before


@pytest.mark.parametrize("branch, meanwhile", [("main", "put d 1"),
                                               ("'x;y'", "git switch -qc mine; put d 1")])
def test_p8_the_printed_merge_keeps_the_uncommitted_work_of_both(project, branch, meanwhile):
    project.user(f"put gone 1; git switch -qC {branch}")
    project.agent("git rm -q gone; put a 2; put c 1; echo 3 > a; echo 1 > wip")
    project.user(meanwhile + "; echo 2 > b; echo 1 > notes")
    project.user(re.search("after the apply: (.*)", project.workspace("apply"))[1])
    assert project.user("git status -s").splitlines() == ["M a", " M b", "?? notes", "?? wip"]
    assert project.user("git show HEAD:a HEAD:d; git log -1 --format=%s HEAD^2") == "2\n1\nc is 1"


def test_p8_a_commit_during_the_run_is_not_overwritten(project):
    run = project.box.start("sh", "-ec", PRELUDE + "put c 1; echo ready; read go",
                            flags=["--workspace", "copy"])
    assert run.stdout.readline() == "ready\n"
    project.user("put d 1")
    run.communicate("\n")
    assert "waits in" in project.workspace("apply")
    assert project.user("git log -1 --format=%s") == "d is 1"


def test_p8_waiting_commits_of_an_earlier_copy_are_not_overwritten(project):
    for name in "cd":
        project.agent(f"put {name} 1")
        project.user(f"put mine {name}")
        project.workspace("apply")
        project.workspace("discard")
    waiting = project.user("git for-each-ref --format='%(subject)' refs/postern")
    assert sorted(waiting.splitlines()) == ["c is 1", "d is 1"]


def test_p8_a_user_who_switched_branch_stays_there(project):
    project.agent("put c 1")
    project.user("git switch -qc mine")
    assert "HEAD and the index stay" in project.workspace("apply")
    assert project.user("git status -sb; git log -1 --format=%s main") == "## mine\n?? c\nc is 1"


def test_p8_a_detached_head_waits_if_the_user_moved_on(project):
    project.agent("git switch -q --detach; put c 1")
    project.user("put d 1")
    project.workspace("apply")
    assert project.user("git branch --show-current; git log -1 --format=%s refs/postern/work/HEAD"
                        ) == "main\nc is 1"


def test_p8_nothing_moves_under_the_users_merge(project):
    project.user("git switch -qc side; put s 1; git switch -q main")
    project.agent("put c 1")
    project.user("git merge -q --no-ff --no-commit side")
    assert "waits in" in project.workspace("apply")
    assert project.user("git log -1 --format=%s") == "b is 1"


def test_p8_a_branch_that_the_user_advanced_is_not_deleted(project):
    project.agent("git branch -qD old; git branch topic")
    project.user("git branch -f old main; git branch topic/mine")
    said = project.workspace("apply")
    assert "not deleted" in said and "refs/postern/work/heads/topic" in said
    project.user("git rev-parse old topic/mine")


def test_p8_what_the_user_staged_and_stashed_meanwhile_stays(project):
    project.user("echo 5 > a; git stash -q -m first")
    project.agent("git stash pop -q; put a 2; echo 3 > a; git stash -q -m agent")
    project.user("echo 6 > b; git stash -q -m mine; echo 2 > b; git add b")
    before = project.state()
    project.workspace("apply")
    assert project.user("git status --porcelain; git stash list --format=%s").splitlines() == [
        "M  b", "On main: agent", "On main: mine"]
    project.workspace("undo")
    assert project.state() == before


def test_p8_a_path_that_both_staged_is_a_conflict(project):
    project.agent("put a 2; put c 1")
    project.user("git update-index --cacheinfo 100644,$(echo 9 | git hash-object -w --stdin),a")
    before = project.state()
    assert "both staged a" in project.workspace("apply", status=1)
    assert project.state() == before


def test_paths_take_files_and_leave_the_commits_for_later(project):
    inside = project.agent("put c 1; put d 1; git init -q lib; " + STATE)
    project.workspace("apply", "work", "c")
    assert project.user("git status --porcelain; git log -1 --format=%s") == "?? c\nb is 1"
    project.workspace("apply", "work", ".")
    assert project.state() == inside


def test_p8_a_resumed_copy_does_not_revert_the_users_commit(project):
    project.agent("echo 1 > c; git add c; git status")
    project.user("put a 2")
    assert project.agent("git status --porcelain; git commit -qm c") == "A  c"
    project.workspace("apply")
    assert project.user("git status --porcelain; git show HEAD:a HEAD:c") == "2\n1"


def test_a_copy_goes_on_after_apply_and_after_undo(project):
    project.agent("put a 2; git switch -qc topic; git init -q lib; cd lib; put x 1")
    project.workspace("apply")
    project.round_trip("put a 1; git commit -q --amend -m back; cd lib; put x 2")
    project.workspace("undo")
    inside = project.agent(STATE)
    project.workspace("apply")
    assert project.state() == inside


def test_later_work_of_the_user_is_no_change_of_the_copy(project):
    project.agent("git switch -qc topic; put c 1")
    project.workspace("apply")
    project.user("put d 1; git remote add up https://git.example.test/up.git; git gc -q")
    assert "git" not in project.workspace("diff")


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize("work, later", [
    ("echo 2 > a; git add a", "git commit -qm two; put a 3"),
    ("git switch -qc topic; put c 1", "git switch -q -; git merge -q topic; git branch -qd topic"),
    ("put c 1", "git commit -q --amend -m better"),
    ("echo 2 > a; git stash -q; git config pull.ff only; git config core.pager more",
     "git stash drop -q; git config --unset pull.ff"),
])
def test_p8_what_was_applied_is_not_applied_again(project, work, later, is_resumed):
    project.agent(work)
    project.workspace("apply")
    project.user(later)
    before = project.user(STATE + "git config --local -l")
    if is_resumed:
        project.agent("true")
    # A guarded setting is all that is left to take.
    project.workspace("apply", status=1 if "core.pager" in work else 0)
    assert project.user(STATE + "git config --local -l") == before


@pytest.mark.parametrize("later", ["put d 1", "git switch -qc mine",
                                   "echo 2 > c; git add c; echo 1 > c",
                                   "git -C lib commit -q --allow-empty -m mine"])
def test_p8_undo_refuses_to_lose_later_work(project, later):
    project.agent("put c 1; git init -q lib")
    project.workspace("apply")
    project.user(later)
    before = project.state()
    assert "has changed since the apply" in project.workspace("undo", status=1)
    assert project.state() == before


def test_undo_brings_back_a_reflog_and_keeps_later_settings(project):
    log = project.user("git reflog old")
    project.agent("git branch -qD old; git remote add up https://git.example.test/up.git")
    project.workspace("apply")
    project.user("git config my.key 1; git gc -q")
    project.workspace("undo")
    assert project.user("git remote; git config my.key; git reflog old") == "1\n" + log


def test_a_running_git_stops_the_apply_before_it_begins(project):
    project.agent("put c 1")
    project.user("touch .git/index.lock")
    assert "index.lock exists" in project.workspace("apply", status=1)
    assert not (project.path / "c").exists()


def test_p1_settings_merge_and_keep_the_users_token(project):
    project.user("git remote add origin https://me:made-up-token@git.example.test/a.git")
    project.agent("if grep made-up-token .git/config; then exit 1; fi;"
                  "git config pull.rebase true; git config core.fsmonitor 'touch ran';"
                  "echo 'touch ran' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit")
    shown = project.workspace("diff")
    assert "core.fsmonitor = touch ran" in shown and "made-up-token" not in shown
    assert "config: pull.rebase = true" in shown
    project.workspace("apply")
    project.user("put c 1; git status; git config pull.rebase; [ ! -e ran ]")
    project.workspace("apply", "--guarded")
    assert project.user("git config core.fsmonitor; [ ! -e ran ]") == "touch ran"
    assert "made-up-token" in (project.path / ".git/config").read_text()


DAMAGE = {
    "forged blob": "put c 1; other=$(echo 2 | git hash-object -w --stdin); put d 3; put c 4;"
                   "cp -f $(loose $other) $(loose $(git rev-parse HEAD:c))",
    "damaged pack": "put c 7; git gc -q; chmod +w .git/objects/pack/*.pack;"
                    "for p in .git/objects/pack/*.pack; do"
                    " dd if=/dev/zero of=$p bs=1 seek=12 count=200 conv=notrunc; done",
    "linked object": "put c 7; o=$(loose $(git rev-parse HEAD:c)); ln -sf $PWD/../other/$o $o",
    "forged part": "put c 7; git branch bad $(cat incomplete);"
                   "o=$(loose $(echo 8 | git hash-object --stdin));"
                   "cp $(loose $(git rev-parse :c)) $o",
    "object is a FIFO": "put c 7; o=$(loose $(git rev-parse HEAD:c)); rm -f $o; mkfifo $o",
    "alternates": "put c 7; o=$(loose $(git rev-parse HEAD:c)); mkdir -p x/$(dirname $o);"
                  "mv $o x/$o; echo $PWD/x/.git/objects > .git/objects/info/alternates",
    "tree with .git": "put c 7;"
                      "t=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse :c) | git mktree);"
                      "git branch bad $(git commit-tree -m bad $t)",
    "branch is a blob": "put c 7; git rev-parse :c > .git/refs/heads/bad",
    "path repeated": "put c 7; python3 -c \"import hashlib; i = open('.git/index', 'rb').read();"
                     "i = i[:11] + b'c' + i[12:76] * 99;"
                     "open('.git/index', 'wb').write(i + hashlib.sha1(i).digest())\"",
    "reftable": "put c 7; mkdir .git/reftable",
    "huge stash log": "put c 7; truncate -s 17M .git/logs/refs/stash",
    "damaged index": "put c 7; echo rubbish > .git/index",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_p7_damaged_history_stays_out(project, damage):
    project.user("git init -q ../other; (cd ../other; put c 7); put e 8;"
                 "git rev-parse HEAD > incomplete; rm -f $(loose $(git rev-parse :e));"
                 "git reset -q HEAD~; git reflog expire --expire=all --all")
    before = project.user("find .git -type f | sort | xargs cksum")
    project.agent(DAMAGE[damage])
    shown = project.workspace("diff")
    assert "cannot take the agent's commits" in shown and "advances" not in shown
    assert "cannot take the agent's commits" in project.workspace("apply", "--guarded", status=1)
    project.workspace("apply", "work", "c")
    assert (project.path / "c").exists()
    assert project.user("find .git -type f | sort | xargs cksum") == before


def test_p7_an_object_of_the_users_cannot_be_overwritten(project):
    project.agent("put c 2; cp -f $(loose $(git rev-parse :c)) $(loose $(git rev-parse :a))")
    project.workspace("apply", "--guarded")
    assert project.user("git fsck --no-dangling; git show HEAD:a HEAD:c") == "1\n2"


def test_p7_nothing_else_changes_what_the_hosts_git_shows_or_runs(project):
    project.agent("""
        put c 1; git replace HEAD~ old; git rev-parse HEAD~ > .git/shallow
        echo 2 > a; git update-index --assume-unchanged a
        echo 2 > b; git update-index --skip-worktree b
        git rev-parse HEAD > .git/info/grafts; echo '* filter=x' > .git/info/attributes
        echo /elsewhere > .git/objects/info/alternates
        git symbolic-ref refs/remotes/up/main refs/heads/old; git update-ref refs/postern/x HEAD
        ln -s ../a .git/MERGE_MSG; mkfifo .git/refs/heads/pipe; ln -sf main .git/refs/heads/old
        mkdir fake .git/worktrees .git/worktrees/w; echo "gitdir: $PWD/x" > fake/.git
        cp .git/HEAD .git/worktrees/w; echo $PWD/x > .git/worktrees/w/commondir
        echo ../x > .git/commondir""")
    assert "refs/replace/" in project.workspace("apply")
    assert project.user("git status --porcelain; git log --format=%s").splitlines() == [
        "M a", " M b", "c is 1", "b is 1", "a is 1"]
    assert project.user("git for-each-ref --format='%(refname:short)'").split() == [
        "main", "old", "v1"]
    for path in ("shallow", "info/grafts", "info/attributes", "objects/info/alternates",
                 "MERGE_MSG", "commondir", "worktrees/w", "../fake/.git"):
        assert not os.path.lexists(project.path / ".git" / path), path


def test_p7_a_new_repository_comes_without_what_would_run(project):
    project.agent("git init -q lib; git init -q .vscode/lib; cd lib; put x 1;"
                  "git config core.fsmonitor 'touch ran'; cp /bin/true .git/hooks/pre-commit")
    project.workspace("apply")
    assert project.user("cd lib; git status --porcelain; git log --format=%s") == "x is 1"
    assert not (project.path / "lib/.git/hooks/pre-commit").exists()
    assert not (project.path / ".vscode").exists()


def test_a_commit_with_a_guarded_file_or_an_escape_is_shown_as_such(project):
    project.agent("mkdir .vscode; put .vscode/tasks.json 1;"
                  "git commit -q --allow-empty -m \"$(printf 'a\\033[2Jb')\"")
    shown = project.workspace("diff")
    assert "a new commit has .vscode/tasks.json" in shown
    assert "a\\x1b[2Jb" in shown and "\x1b" not in shown


def test_lfs_objects_come_back_if_they_match_their_names(project):
    def place(text):
        name = hashlib.sha256(text.encode()).hexdigest()
        return f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}"

    project.agent("".join(f"mkdir -p $(dirname {place(name)}); printf {text} > {place(name)};"
                          for name, text in [("large", "large"), ("honest", "forged")]))
    assert "new LFS objects: 2" in project.workspace("diff")  # which reads none of them
    assert "wrong contents, left out: 1" in project.workspace("apply")
    assert (project.path / place("large")).read_text() == "large"
    assert not (project.path / place("honest")).exists()


@pytest.mark.parametrize("command", sample(["apply", "undo"], 1))
def test_p8_killed_between_git_commands(project, command):
    before = project.state()
    inside = project.agent("git switch -qc topic; put c 1; git branch -qD old; echo 2 > a;"
                           "git stash -q; git init -q lib; (cd lib; put x 1); " + STATE)
    box = project.box
    for count in range(4, 200, 7):
        if command == "undo":
            project.workspace("apply")
        done = subprocess.run(
            [*box.as_user, "strace", "-o", "/dev/null", "-e", "trace=vfork", "-e",
             f"inject=vfork:signal=KILL:when={count}", box.postern, "workspace", command],
            env=box.environment({"ASAN_OPTIONS": "detect_leaks=0"}),  # it cannot, under ptrace
            cwd=project.path, capture_output=True, text=True)
        assert done.returncode in (0, -9), done.stderr
        if command == "apply":
            project.workspace("apply")
            assert project.state() == inside
        project.workspace("undo", status=None)
        assert project.state() == before
        if done.returncode == 0:
            break
    assert count > 4 and done.returncode == 0
