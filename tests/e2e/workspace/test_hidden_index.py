"""P1: what an agent writes in git's index gives away no file that it could not read."""

import pytest

from harness import TIMEOUT
from harness.live import LiveRun
from sampling import as_user_only

PRIVATE = "made-up-private-value"
pytestmark = as_user_only


def host(box, script):
    return box.host("sh", "-ec", script).stdout


@pytest.fixture(autouse=True)
def repository(box):
    host(box, f"""git init -q; git config user.name A; git config user.email a@example.com
        echo K= | tee .env.tracked >.env.skipped; git add .; git commit -qm first
        git update-index --skip-worktree .env.skipped
        echo K={PRIVATE} | tee .env .env.tracked >.env.skipped""")


def test_p1_an_included_config_stays_masked_whatever_its_entry(box):
    box.write("settings", f"[http]\nextraHeader = Authorization: {PRIVATE}\n")
    host(box, "git config include.path ../settings")
    assert "it is untracked again" in box.sh("git add -f settings").stderr
    assert host(box, "git ls-files settings; git add -N settings") == ""
    assert PRIVATE not in box.sh("cat settings").stdout


def test_p1_forged_conflicts_and_cleared_bits_are_undone(box):
    before = host(box, "git ls-files -v --stage")
    done = box.sh(f"""id=$(printf 'K=wrong\\nK={PRIVATE}\\n' | git hash-object -w --stdin)
        for name in .env .env.tracked; do
            printf "0 $id\\t$name\\n100644 $id 2\\t$name\\n" | git update-index --index-info
        done; git update-index --no-skip-worktree .env.skipped
        ln -s .env .env.a; ln -s .env.tracked .env.b; sleep 0.3; cat .env .env.tracked""")
    assert PRIVATE not in done.stdout
    assert ".env.tracked got a merge conflict" in done.stderr
    assert ".env.skipped lost its skip-worktree bit" in done.stderr
    assert host(box, "git ls-files -v --stage") == before
    assert PRIVATE not in box.sh("cat .env .env.*").stdout


def test_p1_no_run_starts_until_a_failed_repair_succeeds(box):
    host(box, "git checkout -q .env.tracked")
    assert "rm --cached -f -- .env`" in box.sh("git add -f .env; touch .git/index.lock").stderr
    assert "index.lock exists" in box.run("true", status=125).stderr
    host(box, "rm .git/index.lock")
    assert "it is untracked again" in box.run("true").stderr
    assert host(box, "git ls-files .env; git add -N .env") == ""
    assert "it is untracked again" not in box.run("true").stderr


def test_p1_breaking_the_repository_does_not_spare_an_entry(box):
    box.sh("git add -f .env; git update-index --no-skip-worktree .env.skipped; "
           "mv .git/HEAD .git/away")
    assert "to repair its index" in box.run("true", status=125).stderr
    host(box, "mv .git/away .git/HEAD")
    assert "it is untracked again" in box.run("true").stderr
    assert ".env.skipped" not in host(box, "git status --short")
    host(box, f"mkdir in; cd in; git init -q; echo K={PRIVATE} >.env")
    box.sh("git -C in add -f .env; mv in/.git/HEAD HEAD")
    host(box, "mv in/.git away; mv HEAD away")
    box.sh("cp -r away in/.git")
    assert host(box, "git ls-files .env; git -C in ls-files") == ""


@pytest.mark.parametrize("more", [
    "git config -f .git/config.worktree core.sparseCheckout false",
    "id=$(git rev-parse :.env.skipped); git update-index --force-remove .env.skipped; "
    "printf '100644 %s 2\\t.env.skipped\\n' $id | git update-index --index-info",
], ids=["unread config", "conflict"])
def test_p1_a_sparse_checkout_does_not_void_the_users_bit(box, more):
    box.sh(f"git config core.sparseCheckout yes; echo '/*' >.git/info/sparse-checkout; {more}")
    assert host(box, "git ls-files -v .env.skipped") == "h .env.skipped\n"


def test_p8_what_the_user_commits_during_a_run_is_not_taken_back(box):
    host(box, """git stash -q; git switch -qc other; echo K=theirs >.env.tracked
        git commit -qam theirs; git switch -q -; git stash pop -q""")
    run = LiveRun(box)
    run.host("""git update-index --force-remove .env.skipped
        git update-index --no-skip-worktree .env.tracked; git commit -qam ours
        git merge other || true""")
    run.process.terminate()
    run.process.wait(TIMEOUT)
    assert "a commit has untracked the hidden file" in run.said()
    assert host(box, "git ls-files .env.skipped; git show :.env.tracked") == f"K={PRIVATE}\n"


def test_p8_git_skips_a_hidden_file_however_a_sparse_checkout_is_spelled(box):
    host(box, "git config core.sparseCheckout yes; echo '/*' >.git/info/sparse-checkout")
    assert box.sh("git ls-files -v .env.tracked").stdout == "h .env.tracked\n"
