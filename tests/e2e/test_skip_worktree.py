"""P8: git never commits a file that Postern has kept at another version than the index's."""

import time

import pytest

from harness import PATIENCE

PRIVATE = "A=made-up-private-value\n"
WAIT = "echo started; read line"
pytestmark = pytest.mark.parametrize("box", ["user"], indirect=True)


def host(box, script, **options):
    return box.host("sh", "-ec", script, **options).stdout


def skipped(box):
    return sorted(line[2:] for line in host(box, "git ls-files -v").splitlines() if line[0] != "H")


def started(box, script):
    run = box.start("sh", "-ec", script)
    assert run.stdout.readline() == "started\n", run.stderr.read()
    return run


def finish(run):
    output, complaints = run.communicate("\n", timeout=PATIENCE)
    assert run.returncode == 0, complaints
    return output, complaints


def await_skipped(box, names):
    deadline = time.monotonic() + PATIENCE
    while skipped(box) != names:
        assert time.monotonic() < deadline, skipped(box)
        time.sleep(0.02)


@pytest.fixture
def repo(box):
    """The branch `env` changes .env, and `tools` changes, adds and deletes guarded files."""
    box.write("~/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    for name in "README", ".env", ".env.test", ".mcp.json", ".claude/settings.json", ".claude/old":
        box.write(name, "A=1\n")
    host(box, """git init -qb main; git add .; git commit -qm first
        git switch -qc env; echo A=2 | tee README >.env; git commit -qam env
        git switch -qc tools main; echo A=2 | tee .mcp.json .claude/new >.claude/settings.json
        rm .claude/old; git add -A; git commit -qm tools; git switch -q main""")
    return box.workspace


@pytest.mark.parametrize("setup", ["", "git sparse-checkout set --no-cone '/*'"],
                         ids=["usual", "sparse"])
def test_p8_a_checkout_over_a_hidden_file_fails_whole(box, repo, setup):
    host(box, f"{setup}\necho A=3 >.env; git stash -q; git update-index --assume-unchanged README")
    box.write(".env", PRIVATE)
    state = "git ls-files -sv; git rev-parse HEAD; cat README"
    before = host(box, state)
    done = box.sh("""git status --short
        for command in 'switch env' 'merge env' 'pull . env' 'rebase env' 'reset --hard env' \
            'cherry-pick env' 'stash pop'; do
            if git $command >&2; then echo $command; fi
        done""")
    assert done.stdout == "" and "git skips .env," in done.stderr and "busy" not in done.stderr
    assert host(box, state) == before and (repo / ".env").read_text() == PRIVATE
    assert host(box, "git status --short") == " M .env\n"


def test_p8_the_stand_in_of_a_filtered_or_blanked_file_is_not_committed(box, repo):
    host(box, """git config filter.x.clean 'tr a-z b-za'; git config filter.x.required true
        echo 'prod.env filter=x' >.gitattributes; echo A=plain >prod.env
        printf 'A\\0=\\0' >.envrc; chmod +x .envrc; git add .; git commit -qm more
        echo B=1 >>.envrc""")
    box.sh("touch new; git add -A; git commit -qam new", flags=["--hide", "README"])
    assert host(box, "git show --format= --name-only; git status --short") == "new\n M .envrc\n"


def test_p8_a_file_is_skipped_until_the_last_run_ends_and_the_users_bit_stays(box, repo):
    box.write(".env", PRIVATE)
    box.write(".env.test", PRIVATE)
    host(box, "git update-index --skip-worktree .env.test")
    first, second = started(box, WAIT), started(box, WAIT)
    finish(first)
    assert skipped(box) == [".env", ".env.test"]
    finish(second)
    assert skipped(box) == [".env.test"]


def test_p8_a_bit_that_cannot_be_cleared_is_cleared_by_the_next_run(box, repo):
    box.write(".env", PRIVATE)
    assert "index.lock exists" in box.sh("touch .git/index.lock").stderr
    host(box, "rm .git/index.lock; echo A=1 >.env")
    box.run("true")
    assert skipped(box) == []


def test_p8_a_file_that_is_hidden_in_mid_run_is_skipped(box, repo):
    run = started(box, f"{WAIT}; ! git switch -q env; git branch --show-current; cat .env")
    # A checkout of the user's is no edit.
    host(box, "git switch -q env; git switch -q main")
    box.write(".env", PRIVATE)
    await_skipped(box, [".env"])
    output, complaints = finish(run)
    assert output == "main\nA=1\n" and complaints.count("git skips .env,") == 1
    assert host(box, "git status --short") == " M .env\n"


def test_p7_no_other_repositorys_index_is_written(box, repo):
    box.write(".env", PRIVATE)
    host(box, "git clone -q . ../other; git -C ../other update-index --skip-worktree .env")
    box.sh("ln -sf ../../other/.git/index .git/index")
    assert host(box, "git -C ../other ls-files -t .env") == "S .env\n"


def test_p8_a_bit_is_cleared_where_the_agent_has_moved_the_file(box, repo):
    host(box, "mkdir api; echo A=1 >api/.env; git add .; git commit -qm api")
    box.write("api/.env", PRIVATE)
    box.sh("git mv api server; git commit -qam moved")
    assert host(box, "git status --short") == " M server/.env\n"
