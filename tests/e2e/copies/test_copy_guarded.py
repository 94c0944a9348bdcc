"""Which guarded files a plain `apply` leaves out, and which are harmless."""

import pytest

from harness.review import changed, contents, in_copy, workspace

COMMIT = "git add -A; git -c user.name=T -c user.email=t@example.test commit -qm first"
WORKTREE = ".claude/worktrees/fix"


@pytest.fixture
def host(box):
    for path in ("file", ".claude/settings.json", ".mcp.json", "app/main", "app/.vscode/tasks.json",
                 "tools/hooks/pre-commit"):
        box.write(path, "mine\n")
    box.host("sh", "-ec", f"git init -q; {COMMIT}; git config core.hooksPath tools/hooks")
    return lambda script: box.host("sh", "-ec", script).stdout


def test_p8_a_guarded_file_moves_with_its_directory_only_with_the_flag(box, host):
    before = contents(box.workspace / "app")
    in_copy(box, "mv app web")
    said = workspace(box, "apply").stderr
    assert "left out app/.vscode/tasks.json" in said and "left out web/.vscode/tasks.json" in said
    assert host("find app web -type f; cat app/.vscode/*") == (
        "app/.vscode/tasks.json\nweb/main\nmine\n")
    assert not (box.workspace / "web/.vscode").exists()
    assert in_copy(box, "ls; ls -A web").stdout == "file\ntools\nweb\n.vscode\nmain\n"
    workspace(box, "apply", "--guarded")
    assert contents(box.workspace / "web") == before and not (box.workspace / "app").exists()


def test_p8_a_worktree_comes_and_goes_with_the_users_own_guarded_files(box, host):
    status = f"git -C {WORKTREE} status -sb"
    inside = in_copy(box, f"git worktree add -q {WORKTREE}; echo new >{WORKTREE}/file; {status}")
    assert workspace(box, "apply").stderr == ""
    assert host(status) == inside.stdout == "## fix\n M file\n"
    assert changed(box) == []

    in_copy(box, f"git worktree remove --force {WORKTREE}")
    assert workspace(box, "apply").stderr == ""
    assert host("ls -A .claude/worktrees; git worktree list | wc -l") == "1\n"


def test_p7_any_other_guarded_file_in_a_worktree_needs_the_flag(box, host):
    in_copy(box, f"""git worktree add -q {WORKTREE}; cd {WORKTREE}; echo evil >.mcp.json
        chmod +x tools/hooks/pre-commit; chmod o+w .claude/settings.json; cp -r app/.vscode .
        ln -sf ../../../../../app/.vscode/tasks.json app/.vscode/tasks.json""")
    workspace(box, "apply")
    assert host(f"cd {WORKTREE}; find . ! -type d | sort") == "./.git\n./app/main\n./file\n"


def test_p7_hooks_are_known_by_the_settings_at_the_time_of_the_apply(box, host):
    host(f"git init -q lib; cd lib; touch a; {COMMIT}; git config core.hooksPath own")
    mode = (box.workspace / ".git/hooks").stat().st_mode
    in_copy(box, """git -C lib worktree add -q ../tree; mkdir tree/own later; chmod 777 .git/hooks
        echo evil | tee tree/own/pre-commit later/pre-commit""")
    host("git config core.hooksPath later")
    workspace(box, "apply")
    assert host("ls tree; find . -name later") == "a\n"
    assert (box.workspace / ".git/hooks").stat().st_mode == mode


def test_p1_a_later_run_does_not_trust_an_applied_link(box, host):
    box.write("~/.ssh/work", "made-up-key\n")
    host("echo '*.o' >ignore; git config --global core.excludesFile $PWD/ignore")
    in_copy(box, f"ln -sf {box.home}/.ssh/work ignore")
    workspace(box, "apply")
    assert "made-up-key" not in in_copy(box, "cat ~/.config/git/ignore; true", "next").stdout

    assert "made-up-key" not in in_copy(box, "cat ~/.config/git/ignore; true", "next").stdout


def test_p8_a_held_change_follows_its_renamed_directory(box, host):
    said = box.sh("echo edit >>app/.vscode/tasks.json; mv app web").stderr
    assert "held: web/.vscode/tasks.json (changed)" in said
    assert host("cat web/.vscode/tasks.json") == "mine\n"
    workspace(box, "apply", "--guarded")
    assert host("cat web/.vscode/tasks.json") == "mine\nedit\n"
    assert not (box.workspace / "app").exists()
