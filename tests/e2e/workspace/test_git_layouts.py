"""git works wherever the repository lies: above the workspace, beside it, or behind a link."""

import pytest

COMMIT = "echo more >>file; git status -s; git commit -qam inside; git status -s"


@pytest.fixture(autouse=True)
def repository(box):
    box.write("~/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    for path in ("file", "apps/web/file", "apps/api/file"):
        box.write(path, "one\n")
    box.write(".gitignore", "build/\n")
    box.host("sh", "-ec", "git init -qb main; git add -A; git commit -qm first")


def changed(box, **options):
    return box.host("git", "show", "--format=%s", "--name-status", **options).stdout.split()


def test_p8_a_commit_from_a_subdirectory_holds_only_the_change(box):
    done = box.sh(COMMIT, cwd=box.workspace / "apps/web")
    assert done.stdout == " M file\n" and done.stderr == ""
    assert not list(box.gateway.state.glob("workspaces/*-*"))
    assert changed(box) == ["inside", "M", "apps/web/file"]


def test_p7_from_a_subdirectory_the_rest_is_unchanged_guarded_and_hidden(box):
    box.write(".env", "KEY=made-up-value\n")
    before = (box.workspace / ".git/config").read_text()
    done = box.sh("set +e; echo x >../api/file; echo x >../../.git/hooks/pre-commit;"
                  "git config core.fsmonitor x; cat ../../.env; git log --format=%s",
                  cwd=box.workspace / "apps/web")
    assert "first" in done.stdout and "made-up" not in done.stdout
    assert (box.workspace / "apps/api/file").read_text() == "one\n"
    assert (box.workspace / ".git/config").read_text() == before
    assert not (box.workspace / ".git/hooks/pre-commit").exists()


def test_a_subdirectory_of_a_linked_worktree_commits(box):
    box.host("git", "worktree", "add", "-q", "../tree")
    box.sh(f"{COMMIT}; test ! -e {box.workspace}/file", cwd=box.home / "tree/apps/web")
    assert changed(box, cwd=box.home / "tree") == ["inside", "M", "apps/web/file"]


@pytest.mark.parametrize("why", ["ignored", "ceiling", "home"])
def test_a_repository_that_is_not_the_projects_is_not_shown(box, why):
    top, inside = box.workspace, box.write("build/file" if why == "ignored" else "apps/x").parent
    if why == "ceiling":
        box.env["GIT_CEILING_DIRECTORIES"] = str(top)
    if why == "home":
        top = box.home
        (box.workspace / ".git").rename(top / ".git")
    box.sh(f"test ! -e {top}/.git; test ! -e {box.workspace}/file", cwd=inside)


@pytest.mark.parametrize("how", ["git init -q --separate-git-dir ../store",
                                 "mv .git ../store; ln -s ../store .git",
                                 "mv .git ../store; ln -s store ../way; ln -s ../way .git"])
def test_a_separate_git_directory_works_run_after_run(box, how):
    box.host("sh", "-ec", how)
    for _ in range(2):
        assert box.sh(COMMIT).stdout == " M file\n"
    assert box.host("git", "rev-list", "--count", "HEAD").stdout == "3\n"
    box.sh("echo x >$(git rev-parse --git-dir)/hooks/pre-commit", status=None)
    assert not (box.home / "store/hooks/pre-commit").exists()
    second = box.write("~/second/.git", f"gitdir: {box.home}/store\n").parent
    box.sh("test ! -e ~/store", cwd=second)


def test_p7_a_separate_git_directory_cannot_be_claimed_where_an_agent_has_written(box):
    box.host("git", "init", "-q", "--separate-git-dir", "../store")
    other = box.write("~/other/file").parent
    box.run("true", cwd=other)
    (other / ".git").write_text(f"gitdir: {box.home}/store\n")
    assert "give the path to --write" in box.sh("test ! -e ~/store", cwd=other).stderr
    box.sh("git log", cwd=other, flags=["--write", box.home / "store"])


def test_a_worktree_that_is_not_shown_is_not_pruned(box):
    box.host("git", "worktree", "add", "-q", "../tree")
    before = box.host("git", "worktree", "list").stdout
    done = box.sh("git worktree prune; git worktree list; test ! -e ../tree/file")
    assert before == done.stdout == box.host("git", "worktree", "list").stdout
    box.host("git", "-C", "../tree", "status")


def test_borrowed_objects_are_named_and_can_be_shown(box):
    box.host("git", "clone", "-q", "--shared", ".", "../clone")
    objects, clone = box.workspace / ".git/objects", box.home / "clone"
    assert f"borrows objects from {objects}" in box.run("true", cwd=clone).stderr
    assert box.sh(COMMIT, cwd=clone, flags=["--read", objects]).stdout == " M file\n"
