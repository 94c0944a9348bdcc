"""Everyday git commands give the same status, output and commits inside as outside (P8).

Each test builds one repository, runs the commands outside, restores the repository at the same
path, and runs them again in a sandbox.
"""

import difflib

import pytest

from sampling import as_both_users, as_user_only, sample

SETTINGS = """
[user]
name = Home
email = home@example.test
[includeIf "gitdir:~/project/"]
path = .work
[init]
defaultBranch = main
[protocol "file"]
allow = always
[filter "upper"]
clean = tr a-z A-Z
[alias]
graph = log --graph --format=%h:%ae:%s
[pull]
rebase = true
[advice]
detachedHead = false
"""
DATES = "export GIT_AUTHOR_DATE=2030-01-01T00:00Z GIT_COMMITTER_DATE=2030-01-01T00:00Z\n"
# The branch `other` changes tracked files that have guarded or hidden names.
PREPARE = """
    git init -q ../servers/lib; git -C ../servers/lib commit -q --allow-empty -m lib
    git init -q --bare ../servers/origin.git
    git init -q; mkdir -p .claude apps/web apps/api
    for file in README apps/web/index apps/api/index; do seq 20 >$file; done
    echo PORT=3000 >.env.development; echo URL=http://localhost >.env.test
    echo '{}' >.claude/settings.json; echo '{}' >.mcp.json
    git submodule -q add ~/servers/lib lib; git add -A; git commit -qm first
    git switch -qc other
    echo '{"a": 1}' >.claude/settings.json; echo PORT=4000 >.env.development
    echo '{"b": 2}' >.mcp.json
    echo other >>apps/api/index; echo other >>apps/web/index; git commit -qam other
    git switch -q main; git remote add origin ~/servers/origin.git; git push -q origin main other
    git worktree add -q ../tree -b tree; git submodule -q deinit lib
"""
# Each line must succeed. They work in any directory of a worktree.
COMMANDS = """
    git status
    git branch -avv
    git worktree list
    git rev-parse --show-toplevel --git-dir
    git switch -c topic
    echo new >new.txt; echo x >notes.private; git status --short --ignored
    git add -A
    git diff --cached
    git commit -m new
    git mv new.txt moved.txt
    git commit --amend -m moved
    echo more >>moved.txt; git stash
    git stash list
    git stash pop
    git commit -am more
    git mv $TOP/README . || test $PWD = $TOP; git mv $TOP/apps/api api; git status --short
    git mv api $TOP/apps/moved; git status --short; git reset --hard
    git switch other
    git status --short; cat $TOP/.claude/settings.json $TOP/.env.development $TOP/apps/api/index
    git switch topic
    git commit -a --allow-empty -m nothing; git show --stat
    git merge --no-edit other
    git reset --hard HEAD^
    git rebase other
    git revert --no-edit other
    git cherry-pick other
    echo PORT=5000 >$TOP/.env.development; git diff
    git stash; git stash drop
    touch loose; git stash -u; git stash pop
    git clean -fd
    git rm moved.txt
    git restore --staged --worktree moved.txt
    git tag -a v1 -m one; git describe
    git push -u origin topic
    git branch -m topic renamed
    git remote add mirror https://example.test/mirror; git remote -v
    git fetch origin
    git pull
    git submodule update --init $TOP/lib
    git submodule status $TOP/lib
    git worktree add -b inner inner; git -C inner commit --allow-empty -m inner
    git worktree remove inner
    git checkout HEAD^; git checkout -
    git blame $TOP/apps/api/index
    git grep -n PORT -- $TOP
    git gc --quiet; git fsck --no-dangling
    git graph --all
    git status
""".strip().split("\n")
STATE = """
    git status; git branch -avv; git for-each-ref; git stash list; git remote -v; git worktree list
    git config --local --list | sort; git ls-files --stage :/; git submodule status
    git fsck --no-dangling
"""


def script(commands):
    lines = (f"echo '$ {number}'\n{command}" for number, command in enumerate(commands))
    return f"exec 2>&1; {DATES}TOP=$(git rev-parse --show-toplevel)\n" + "\n".join(lines)


def differences(outside, inside):
    lines = difflib.unified_diff(outside.split("\n"), inside.split("\n"), "outside", "inside")
    text = "\n".join(lines)
    print(text)
    return bool(text)


@pytest.mark.parametrize("mode", ["write", "copy"])
@as_both_users
def test_p8_git_does_the_same_inside_as_outside(box, mode):
    compare(box, mode, "project")


@as_user_only
@pytest.mark.parametrize("mode, start", sample([
    ("write", "project/apps/web"), ("write", "tree"),
    ("copy", "project/apps/web"), ("copy", "tree"),
], 0))
def test_p8_git_does_the_same_from_a_worktree_and_a_subdirectory(box, mode, start):
    compare(box, mode, start)


def compare(box, mode, start):
    box.write("~/.gitconfig", SETTINGS)
    box.write("~/.work", "[user]\nemail = work@example.test\n")
    box.write("~/.config/git/ignore", "*.private\n")
    box.write("~/.config/git/attributes", "*.txt filter=upper\n")
    box.host("sh", "-ec", DATES + PREPARE + "cd; mkdir saved; cp -a project tree servers saved")
    directory = box.home / start

    outside = box.host("sh", "-ec", script(COMMANDS), cwd=directory).stdout
    left_outside = box.host("sh", "-ec", STATE, cwd=directory).stdout
    box.host("sh", "-ec", "rm -rf project tree servers; mv saved/* .", cwd=box.home)

    flags = ["--workspace", mode, "--write", box.home / "servers"]
    inside = box.sh(script(COMMANDS), cwd=directory, flags=flags, status=None)
    assert not differences(outside, inside.stdout), inside.stderr
    if mode == "copy" or "workspace apply" in inside.stderr:
        box.host(box.postern, "workspace", "apply", "--guarded", cwd=directory)
    assert not differences(left_outside, box.host("sh", "-ec", STATE, cwd=directory).stdout)
