"""Commands that remove guarded files in a live workspace do the same inside as outside (P8)."""

import pytest

from sampling import as_user_only
from test_git_comparison import DATES, differences, script
from test_guarded_files import TOKEN, held, host, repo, settings  # noqa: F401

pytestmark = [as_user_only, pytest.mark.usefixtures("repo")]

PREPARE = f"""
    git switch -qc bare; git rm -qr .claude .mcp.json; git commit -qm bare; git switch -q main
    git init -q ../lib; mkdir ../lib/.vscode; echo lib | tee ../lib/.mcp.json >../lib/.vscode/a
    git -C ../lib add .; git -C ../lib commit -qm lib
    for top in web api site; do mkdir -p $top/.vscode; echo $top | tee $top/a >$top/.vscode/a; done
    for name in one two; do git submodule -q add ~/lib $name; done
    git add .; git commit -qm more; git worktree add -q .claude/worktrees/old
    mkdir -p .idea .cursor/rules build/.zed; touch .idea/a .cursor/rules/a build/.zed/a
    echo 'repos: []' >.pre-commit-config.yaml
    git init -q --bare store; git clone -q . clone; git -C clone submodule -q update --init
    git -C clone remote set-url origin https://x:{TOKEN}@a.test/r
    mkdir clone/.claude/worktrees; echo mine >clone/.git/hooks/pre-commit
    cp -a clone other
"""
COMMANDS = """
    rm -rf clone store; test ! -e clone; git clone -q ~/lib clone
    git worktree remove .claude/worktrees/old
    git stash -u 2>/dev/null; git status --short; git stash pop -q; git status --short
    git stash -a 2>/dev/null; git stash pop -q; ls .idea .cursor/rules build/.zed
    git clean -ffdx -e keep -q; git status --short --ignored
    git rm -r web; test ! -e web
    git mv api moved; rm -r site; git commit -am less
    git rm two; rm -rf .git/modules/two; git commit -m fewer
    git switch bare; git status --short; git switch main; cat moved/.vscode/a .claude/settings.json
    git status
""".strip().split("\n")
STATE = "git status; git submodule status; git config --local -l; find * .[a-fh-z]* -type f | sort"


def test_p8_removals_do_the_same_inside_as_outside(box):
    host(box, DATES + PREPARE + "cp -a . ../saved")
    outside = host(box, script(COMMANDS))
    left_outside = host(box, STATE)
    host(box, "rm -rf project; mv saved project", cwd=box.home)

    inside = box.sh(script(COMMANDS), flags=["--read", box.home / "lib"], status=None)
    assert not differences(outside, inside.stdout), inside.stderr
    assert held(inside.stderr) == [".cursor/rules", ".idea/a", ".pre-commit-config.yaml"]
    assert ".claude is guarded" not in inside.stderr
    host(box, f"{box.postern} workspace apply --guarded")
    assert not differences(left_outside, host(box, STATE))


def test_p7_the_workspaces_own_settings_cannot_be_removed(box):
    box.write("tools/hooks/pre-commit", "mine\n")
    box.write(".git/hooks/pre-push", "mine\n")
    host(box, "git config core.hooksPath tools/hooks")
    done = box.sh("for path in .git/config .git/hooks tools/hooks .claude; do "
                  "if rm -rf $path; then false; fi; done")
    assert ".git/config is guarded, so the agent could not remove it" in done.stderr
    assert host(box, "cat tools/hooks/* .git/hooks/pre-push .claude/*.json") == "mine\n" * 3


def test_p7_what_the_agent_removes_from_a_repository_that_stays_is_put_back(box):
    host(box, f"git init -q a; git -C a remote add o https://x:{TOKEN}@a.test/r; cp -a a b; "
              "echo mine >a/.git/hooks/pre-commit; mkdir b/.vscode; echo mine >b/.vscode/a")
    before = settings(box, "a")
    done = box.sh("rm -r a/.git/config a/.git/hooks b/.git/config b/.vscode; mkdir b/.vscode; "
                  "git config -f b/.git/config core.fsmonitor evil; echo evil >b/.vscode/a")
    assert held(done.stderr) == ["a/.git/config", "a/.git/hooks", "b/.git/config", "b/.vscode/a"]
    assert settings(box, "a") == before
    assert f"remote.o.url=https://x:{TOKEN}@a.test/r" in settings(box, "b")
    assert host(box, "cat a/.git/hooks/pre-commit b/.vscode/a") == "mine\n" * 2
    assert host(box, "grep -rl evil . || :") == ""


def test_p8_a_submodule_is_emptied_moved_and_removed_with_nothing_held(box):
    host(box, "git init -q ../lib; mkdir ../lib/.vscode; touch ../lib/.mcp.json ../lib/.vscode/a; "
              "git -C ../lib add .; git -C ../lib commit -qm lib; "
              "for name in a b c; do git submodule -q add ~/lib $name; done; git commit -qm more")
    done = box.sh("git submodule -q deinit a; git rm -q c; git mv b moved; git commit -qm less")
    assert held(done.stderr) == []
    assert host(box, "ls -A a; git status --short; git -C moved status --short") == ""
    assert "worktree" not in host(box, "cat .git/modules/a/config")
    assert "a/.git" not in held(box.sh("git submodule -q update --init").stderr)
    assert host(box, "git -C a config core.worktree") == "../../../a\n"
