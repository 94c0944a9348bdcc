"""A git repository on which a test acts as the user, and as an agent in a private copy."""

import pytest

from harness.sandbox import Box

SETTINGS = """
[user]
name = Ada
email = ada@example.test
[init]
defaultBranch = main
[protocol "file"]
allow = always
[advice]
detachedHead = false
"""
PRELUDE = """
export GIT_EDITOR=true
put() { echo "$2" > "$1"; git add "$1"; git commit -qm "$1 is $2"; }
loose() { echo .git/objects/$(echo $1 | cut -c1-2)/$(echo $1 | cut -c3-); }
"""
START = "git init -q; put a 1; put b 1; git branch old HEAD~; git tag v1"
# Everything that git says about each repository and worktree.
STATE = """
for dot in $(find . -name .git -prune | sort); do (
    cd "$(dirname $dot)"; echo "== $dot"
    git status --porcelain=v2 --branch -uall; git status | head -2 | grep -v detached
    git for-each-ref; git worktree list; git stash list; git ls-files --stage -t
    git log --all --format='%H %s' | sort
    git config --local --get-regexp '^(branch|remote|submodule)' | sort
) done 2>&1
"""


class Project:
    def __init__(self, box):
        self.box, self.path = box, box.workspace
        box.write("~/.gitconfig", SETTINGS)

    def user(self, script, **options):
        return self.box.host("sh", "-ec", PRELUDE + script, **options).stdout.strip()

    def agent(self, script, name="work", **options):
        flags = ["--workspace", "copy", "--copy", name]
        return self.box.sh(PRELUDE + script, flags=flags, **options).stdout.strip()

    def workspace(self, *arguments, **options):
        done = self.box.host(self.box.postern, "workspace", *arguments, **options)
        return done.stdout + done.stderr

    def state(self):
        return self.user(STATE)

    def round_trip(self, script, *flags):
        """The host says what the copy said after `apply`, and what it said before after `undo`."""
        before = self.state()
        inside = self.agent(f"( {script}\n) >&2\n{STATE}")
        assert inside != before and self.state() == before
        said = self.workspace("apply", *flags)
        assert self.state() == inside
        self.user("[ ! -e .git ] || git fsck --no-dangling")
        assert all("needs --guarded" in line for line in self.workspace("diff").splitlines()
                   if line.startswith("git"))
        self.workspace("undo")
        assert self.state() == before
        return said


@pytest.fixture
def empty(gateway, programs):
    return Project(Box(gateway, programs, "user"))


@pytest.fixture
def project(empty):
    empty.user(START)
    return empty
