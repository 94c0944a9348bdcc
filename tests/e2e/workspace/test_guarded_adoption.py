"""Whose a guarded file is, when both sides can have written, copied or removed it."""

import re

import pytest

from harness.live import LiveRun
from sampling import as_user_only
from test_guarded_files import TOKEN, apply, held, host, repo, settings  # noqa: F401
from test_host_changes import CURL, await_protection

pytestmark = [as_user_only, pytest.mark.usefixtures("repo")]

HEADER = f"Authorization: Bearer {TOKEN}"
LIBRARY = (f"git init -q lib; git -C lib remote add o https://x:{TOKEN}@a.test/r; "
           "git -C lib config alias.mine status; echo mine >lib/.git/hooks/pre-commit; ")


def test_p7_a_token_does_not_make_the_agents_config_the_users(box, origin):
    box.write("team.gitconfig", "[pull]\nrebase = true\n")
    host(box, "git add .; git commit -qm team; git config include.path ../team.gitconfig")
    host(box, LIBRARY)
    run = LiveRun(box)
    run.sh("cat lib/.git/config >old; rm lib/.git/config; cp old lib/.git/config; "
           "ln -s lib/.git/config way; exec 7>>way 8>>team.gitconfig")
    await_protection(run)
    with run.stalled():
        run.sh(r"for fd in 7 8; do printf '[core]\nfsmonitor = evil\n[http]\nsslVerify = false\n"
               rf"extraHeader = {HEADER}\n' >&$fd; done; exec 7>&- 8>&-")
    run.sh("echo > .env")  # waits for the launcher to catch up
    run.host("git config -f team.gitconfig pull.ff only")
    run.sh("echo > .env")
    assert {"lib/.git/config", "team.gitconfig"} == set(held(run.finish()))
    assert not re.search("evil|sslverify", host(box, "git config -l; git -C lib config -l"))
    assert f"remote.o.url=https://x:{TOKEN}@a.test/r" in settings(box, "lib")


def test_p8_the_users_edit_of_a_tracked_include_stays(box, origin):
    box.write("team.gitconfig")
    host(box, "git add .; git commit -qm team; git config include.path ../team.gitconfig")
    run = LiveRun(box)
    run.host("git config -f team.gitconfig alias.mine status")
    await_protection(run)
    assert held(run.finish()) == [] and host(box, "git config alias.mine") == "status\n"


def test_p7_a_config_that_the_agent_could_write_passes_the_allowlist_and_loses_nothing(box, origin):
    run = LiveRun(box)
    with run.stalled():
        run.host("git config pull.ff only")
        run.sh("ln -s .git/config way; echo '[http] sslVerify = false' >>way")
    await_protection(run)
    run.host("git config alias.mine status")
    await_protection(run)
    run.sh("git config user.name B; git config core.pager evil")
    said = run.finish()
    assert {"pull.ff=only", "user.name=B"} <= set(settings(box))
    assert not re.search("evil|sslverify", host(box, "git config -l"))
    apply(box, said)
    assert {"http.sslverify=false", "alias.mine=status", "core.pager=evil",
            "user.name=B"} <= set(settings(box))


def test_p8_a_token_that_may_be_the_users_is_held_and_not_dropped(box, origin):
    run = LiveRun(box)
    with run.stalled():
        run.host(f"git remote add o https://x:{TOKEN}@a.test/r")
        run.sh("mkfifo busy")
    run.process.terminate()
    said = run.finish()
    assert held(said) == [".git/config"] and "may be yours" in said
    apply(box, said)
    assert f"remote.o.url=https://x:{TOKEN}@a.test/r" in settings(box)


def test_p8_a_nested_repository_can_be_copied_and_moved_through_another_file_system(box):
    host(box, LIBRARY + "cp -a lib two")
    before = settings(box, "lib")
    done = box.sh("git -C lib config user.name B; git -C two config core.pager evil; "
                  "mv lib /tmp/lib; mv /tmp/lib lib; tar c lib | tar x --one-top-level=copy; "
                  "cp -a two new; rm -rf two; mv new two; cp -P lib/.git/config notes")
    assert held(done.stderr) == ["two/.git/config"] and "kept" not in done.stderr
    assert settings(box, "lib") == [*before, "user.name=B"] and settings(box, "two") == before
    assert {"alias.mine=status", "remote.o.url=https://a.test/r"} <= set(settings(box, "copy/lib"))
    assert host(box, "cat lib/.git/hooks/pre-commit copy/lib/.git/hooks/pre-commit") == "mine\n" * 2
    assert host(box, f"grep -rl {TOKEN} . | sort").split() == ["./lib/.git/config",
                                                               "./two/.git/config"]


def test_p8_what_cannot_be_put_back_is_kept(box):
    box.write("app/.vscode/settings.json", "mine\n")
    host(box, LIBRARY)
    said = box.sh("rm -rf app/.vscode lib; mv app other; git init -q lib").stderr
    kept = re.search(r"kept in (\S+),", said)[1]
    assert host(box, "cat app/.vscode/* lib/.git/hooks/*", cwd=kept) == "mine\n" * 2
    assert TOKEN in host(box, "cat lib/.git/config", cwd=kept)
    assert "alias.mine=status" not in settings(box, "lib")


def test_p1_a_private_directory_does_not_follow_a_config_that_gains_a_token(box, origin):
    box.write(".devcontainer/gitconfig", "[user]\nname = B\n")
    host(box, "git config include.path ../.devcontainer/gitconfig")
    run = LiveRun(box)
    run.postern("session", "pause", "--freeze", run.id)
    run.await_freeze()
    run.host(f"git config -f .devcontainer/gitconfig http.extraHeader '{HEADER}'; "
             "cd .devcontainer; cp gitconfig other; echo '[broken' >>gitconfig; echo seen >a.json")
    run.resume()
    assert run.sh(CURL) == "200"
    shown = run.sh("cat .devcontainer/*")
    assert "seen" in shown and TOKEN not in shown
    assert "other, which may hold a credential" in run.said()


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_the_agent_prunes_no_worktree_that_the_host_adds_or_moves(box, origin, mode):
    host(box, "mkdir ../src; cp -a . ../src/app; git -C ../src/app worktree add -q ../old")
    box.workspace = box.home / "src/app"
    run = LiveRun(box, "--workspace", mode)
    run.host("git worktree add -q ../new; git worktree add -q ~/a/far; "
             "git worktree move ../old ../moved; "
             "for top in ../new ../moved ~/a/far; do touch $top/x; git -C $top add x; done")
    await_protection(run)
    pruned = run.sh("git worktree prune -v; git commit -q --allow-empty -m more")
    assert "kept" not in run.finish()
    if mode == "copy":
        host(box, f"{box.postern} workspace apply")
    assert host(box, "for top in ../new ../moved ~/a/far; do git -C $top status -s; done") == (
        "A  x\n" * 3), pruned
