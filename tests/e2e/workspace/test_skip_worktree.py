"""P8: git never commits a file that Postern has kept at another version than the index's."""

import time

import pytest

from harness import TIMEOUT
from sampling import as_user_only

PRIVATE = "A=made-up-private-value\n"
WAIT = "echo started; read line"
pytestmark = as_user_only


def host(box, script, **options):
    return box.host("sh", "-ec", script, **options).stdout


def skipped(box):
    return sorted(line[2:] for line in host(box, "git ls-files -v").splitlines() if line[0] != "H")


def started(box, script):
    run = box.start("sh", "-ec", script)
    assert run.stdout.readline() == "started\n", run.stderr.read()
    return run


def finish(run):
    output, complaints = run.communicate("\n", timeout=TIMEOUT)
    assert run.returncode == 0, complaints
    return output, complaints


def await_skipped(box, names):
    deadline = time.monotonic() + TIMEOUT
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


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_the_stand_in_of_a_filtered_or_blanked_file_is_not_committed(box, repo, mode):
    host(box, """git config filter.x.clean 'tr a-z b-za'; git config filter.x.required true
        echo 'prod.env filter=x' >.gitattributes; echo A=plain >prod.env
        printf 'A\\0=\\0' >.envrc; chmod +x .envrc; git add .; git commit -qm more
        echo B=1 >>.envrc""")
    flags = ["--hide", "README", "--workspace", mode]
    if mode == "copy":
        assert "the copy" not in box.run("true", flags=flags).stderr
    box.sh("touch new; git add -A; git commit -qam new", flags=flags)
    assert skipped(box) == []
    if mode == "copy":
        host(box, f"{box.postern} workspace apply")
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
    box.write(".env", PRIVATE)
    await_skipped(box, [".env"])
    output, complaints = finish(run)
    assert output == "main\nA=1\n" and complaints.count("git skips .env,") == 1
    assert host(box, "git status --short") == " M .env\n"


def test_p8_the_users_checkout_in_mid_run_is_no_edit(box, repo):
    run = started(box, f"{WAIT}; cat .env")
    # As a slow `git switch` does it: the lock, then the files, then the index.
    host(box, """GIT_INDEX_FILE=.git/next git read-tree env; mv .git/next .git/index.lock
        echo A=2 >.env; sleep 0.2; mv .git/index.lock .git/index""")
    assert finish(run) == ("A=2\n", "")


def test_p8_a_file_is_skipped_once_the_agents_git_has_let_go_of_the_index(box, repo):
    run = started(box, """touch .git/index.lock; echo started
        until grep -q /.env /proc/self/mounts; do sleep 0.05; done; rm .git/index.lock
        until git ls-files -t | grep -q ^S; do sleep 0.05; done""")
    box.write(".env", PRIVATE)
    assert finish(run)[1].count("git skips .env,") == 1


def test_p7_a_link_in_a_copy_does_not_lead_git_to_the_hosts_index(box, repo):
    flags = ["--workspace", "copy", "--copy", "work", "--hide", "README"]
    box.sh('rm .git/index; ln -s "$PWD/.git/index" .git/index', flags=flags)
    box.run("true", flags=flags, status=None)
    assert skipped(box) == []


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


TOOLS = [".claude/new", ".claude/settings.json", ".mcp.json"]
TRY_TO_REVERT = "git commit -qam revert >&2 || :; git log -1 --format=%s"


def workspace(box, command):
    return box.host(box.postern, "workspace", *command.split()).stderr


def test_p8_a_killed_run_leaves_no_bit(box, repo):
    box.write(".env", PRIVATE)
    run = started(box, WAIT)
    assert skipped(box) == [".env"]
    run.kill()
    await_skipped(box, [])


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_no_commit_reverts_a_change_that_is_not_applied(box, repo, mode):
    said = box.sh("git switch -q tools", flags=["--workspace", mode]).stderr
    if mode == "copy":
        said = workspace(box, "apply")
    assert f"git skips {', '.join(TOOLS)}:" in said and "would add .claude/old" in said
    assert host(box, f"{TRY_TO_REVERT}; cat .mcp.json") == "tools\nA=1\n"
    done = box.sh(f"git add -A; {TRY_TO_REVERT}; ! git switch -q main; git status -sb")
    assert done.stdout == "tools\n## tools\n" and "git skips" in done.stderr
    assert "postern workspace apply" in done.stderr
    assert host(box, "! git switch -q main; git status -sb") == "## tools\n?? .claude/old\n"

    assert workspace(box, "apply --guarded") == ""
    assert skipped(box) == [] and host(box, "git status --short") == ""
    assert "git skips" in workspace(box, "undo") and skipped(box) == TOOLS
    assert "`git commit -a` would undo it" in workspace(box, "discard") and skipped(box) == []


def test_p8_undo_takes_back_an_apply_that_left_files_out(box, repo):
    before = host(box, "git ls-files -sv; git status -sb")
    box.sh("git switch -q tools", flags=["--workspace", "copy"])
    workspace(box, "apply")
    assert skipped(box) == TOOLS
    workspace(box, "undo")
    assert host(box, "git ls-files -sv; git status -sb") == before


def test_p8_git_sees_the_users_edits_beside_a_held_change(box, repo):
    box.write(".mcp.json", "mine\n")
    box.sh("echo more >>.mcp.json; echo A=2 >.claude/settings.json; git commit -qm x .claude; "
           "echo A=3 >.claude/settings.json")
    assert skipped(box) == [".claude/settings.json"]
    box.write(".claude/settings.json", "mine\n")
    assert "git has the agent's change to .claude/settings.json" in box.run("true").stderr
    assert host(box, "git status --short") == " M .claude/settings.json\n M .mcp.json\n"


def test_p8_a_bit_is_cleared_once_the_index_has_moved_back(box, repo):
    box.sh("git switch -q tools")
    assert skipped(box) == TOOLS
    host(box, "git reset -q main")
    assert box.run("true").stderr == "" and skipped(box) == []


def test_p8_no_commit_reverts_a_copys_change_to_a_hidden_file(box, repo):
    box.write(".env", PRIVATE)
    box.sh("git merge -q env", flags=["--workspace", "copy"])
    assert "git skips .env:" in workspace(box, "apply")
    assert host(box, f"{TRY_TO_REVERT}; cat .env") == f"env\n{PRIVATE}"


@pytest.mark.parametrize("is_killed", [False, True], ids=["exit", "kill"])
def test_p1_a_hidden_file_that_the_agent_added_is_untracked_again(box, repo, is_killed):
    for name in "a", "b", "c", "d", "mine":
        box.write(f"{name}/.env", PRIVATE)
    run = started(box, f"""git add -Nf a/.env; mv b moved; git add -f moved/.env
        git add -f c/.env; git init -q c; git update-index --skip-worktree c/.env
        git update-index --add --cacheinfo 100644,$(git rev-parse :README),d; {WAIT}""")
    host(box, "git add mine/.env")
    if is_killed:
        run.kill()
    assert run.communicate("\n", timeout=TIMEOUT)[1].count("it is untracked again") == 4
    assert host(box, "git diff --name-only HEAD") == "mine/.env\n"


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_the_stand_in_of_a_file_in_utf_16_is_whole(box, repo, mode):
    committed = "A=1\nB=2\n".encode("utf-16")
    (repo / ".env").write_bytes(committed)
    host(box, "git commit -qam wide; echo more >>.env")
    done = box.sh("od -An -tx1 .env; git status --short", flags=["--workspace", mode])
    assert bytes.fromhex(done.stdout) == committed


def test_p8_an_edit_of_the_users_is_not_skipped_if_the_index_is_as_before(box, repo):
    host(box, "mkdir sub; echo mine >README")
    box.sh("git checkout ../README", cwd=repo / "sub")
    assert host(box, "git status --short") == " M README\n"
    flags = ["--workspace", "copy", "--copy", "work"]
    for script in "echo 1 >>README; git commit -qam 1", "echo 2 >>README; git commit -qam 2":
        box.sh(script, flags=flags)
        workspace(box, "apply")
        host(box, "grep -q 2 README || echo again >>README")
    workspace(box, "undo")
    assert host(box, "git status --short") == " M README\n"


@pytest.mark.parametrize("where", [".", "sub"])
def test_p8_a_checkout_over_a_protected_file_fails_whole(box, repo, where):
    host(box, """mkdir sub kept; echo 1 | tee sub/f >kept/f; git add .; git commit -qm kept
        git switch -qc more; touch kept/new; git add .; git commit -qm new
        git switch -qc edit @~; echo 2 | tee sub/f >kept/f; git commit -qam edit; git switch -q main
        touch -d yesterday kept/f; git status""")
    done = box.sh("""for command in switch merge 'reset --hard'; do
            if git $command edit >&2; then echo $command; fi
        done; git status --short; git switch -q more || :""",
                  flags=["--protect", repo / "kept"], cwd=repo / where)
    assert done.stdout == "" and "kept/new in a protected directory" in done.stderr
    assert host(box, "git restore kept/new; git status --short") == "" and skipped(box) == []


def test_p8_a_merge_conflict_is_shown_as_it_is_or_stops_the_launch(box, repo):
    host(box, "echo A=3 >.env; git commit -qam three; ! git merge env")
    conflict = (repo / ".env").read_text()
    box.write(".env", conflict + PRIVATE)
    said = box.run("true", status=125).stderr
    assert "`git add` it, which lets the agent read it" in said and "`git reset -- " in said
    assert box.run("cat", ".env", flags=["--workspace", "read"]).stdout == conflict
    box.write(".env", conflict)
    run = started(box, f"cat .env >&2; git merge --abort; {WAIT}; cat .env; git status --short")
    host(box, "! git merge env")
    assert finish(run) == (conflict + "UU .env\nM  README\n", conflict)


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_an_agent_goes_on_with_its_own_edit_of_a_tracked_file(box, repo, mode):
    box.write(".env.test", PRIVATE)
    # What a run with --show writes can be the user's secret, so it does not count.
    for name, flags in [(".env.test", ["--show", ".env.test"]), (".env", [])]:
        box.sh(f"echo B=agents >>{name}", flags=["--workspace", mode, *flags])
        if mode == "copy":
            workspace(box, "apply")
    run = started(box, f"cat .env .env.test >&2; echo C=more >>.env; {WAIT}")
    host(box, "echo D=mine >>.env")
    assert "A=1\nB=agents\nA=1\n" in finish(run)[1]
    assert box.run("cat", ".env").stdout == "A=1\n"
