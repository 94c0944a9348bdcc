"""The private copies of guarded files, while the user and the agent both work."""

import os

import pytest

from harness.live import LiveRun
from sampling import as_user_only
from test_guarded_files import TOKEN, held, host, repo, settings  # noqa: F401
from test_host_changes import await_protection

pytestmark = [as_user_only, pytest.mark.usefixtures("repo", "origin")]


def test_p1_a_directory_that_the_user_replaces_is_copied_without_credentials(box):
    box.write(".devcontainer/devcontainer.json", "old")
    run = LiveRun(box, "--hide", ".devcontainer/key")
    run.postern("session", "pause", "--freeze", run.id)
    run.await_freeze()
    run.host(f"""rm -r .devcontainer; mkdir .devcontainer .vscode; cd .devcontainer
        echo new >devcontainer.json; echo KEY={TOKEN} | tee .env ../.vscode/.env >key
        git init -q lib; git -C lib remote add o https://x:{TOKEN}@a.test/r""")
    run.resume()
    assert run.sh(f"grep -rl {TOKEN} .; cat .devcontainer/devcontainer.json") == "new"
    run.sh("rm -rf .devcontainer .vscode")
    run.finish()
    assert run.host("cat .devcontainer/.env .vscode/.env .devcontainer/key").count(TOKEN) == 3


def test_p8_a_directory_too_large_to_copy_that_arrives_is_read_only(box):
    os.truncate(box.write("~/idea/index"), 40 << 20)
    run = LiveRun(box)
    run.postern("session", "pause", "--freeze", run.id)
    run.await_freeze()
    run.host("mv ../idea .idea")
    run.resume()
    assert "Read-only" in run.sh("touch .idea/x")
    said = run.finish()
    assert ".idea has over 32 MiB" in said and held(said) == []
    assert os.listdir(box.workspace / ".idea") == ["index"]


def test_p7_a_config_that_was_covered_late_is_checked_at_the_end(box):
    """A write in place stands for one through a descriptor that the agent got in between."""
    run = LiveRun(box)
    run.host("git config diff.renames copies")
    await_protection(run)
    run.host("printf '[core]\\nfsmonitor = evil\\n' >>.git/config")
    assert held(run.finish()) == [".git/config"]
    assert "core.fsmonitor=evil" not in settings(box) and "diff.renames=copies" in settings(box)


@pytest.mark.unsanitized
def test_the_number_of_processes_does_not_grow_with_the_repositories(box):
    policy = box.write("~/no-secrets.yaml", "version: 1\n")  # so that no history is searched

    def count():
        trace = box.home / "trace"
        box.host("strace", "-qq", "-f", "--seccomp-bpf", "-e", "trace=execve", "-o", trace,
                 *box.words("true", agent=None),
                 env={"POSTERN_CONFIG": str(policy), "ASAN_OPTIONS": "detect_leaks=0"})
        return trace.read_text().count("execve(")

    host(box, "touch .pre-commit-config.yaml; git init -q n0; cd n0; "
              "touch .mcp.json .pre-commit-config.yaml; git add .; git commit -qm x")
    few = count()
    host(box, "for n in $(seq 10); do cp -r n0 n$n; done")
    assert count() == few


@pytest.mark.unsanitized
@pytest.mark.parametrize("failures, starts", [("1", True), ("1+", False)])
def test_p7_a_mount_is_tried_again_if_the_file_was_replaced_but_not_for_ever(box, failures, starts):
    said = box.host("sh", "-c", '"$@" 2>&1; true', "sh",
                    "strace", "-qq", "-f", "-o", "/dev/null", "-e", "trace=move_mount",
                    "-e", f"inject=move_mount:error=ENOENT:when={failures}",
                    *box.words("sh", "-c", "git config core.fsmonitor evil; echo ran")).stdout
    assert ("ran\n" in said, "cannot cover" in said) == (starts, not starts), said
    assert "core.fsmonitor=evil" not in settings(box)


def test_p8_the_copy_follows_the_users_branch_except_in_the_agents_own_files(box):
    host(box, """mkdir .vscode; echo mine | tee .claude/gone .claude/both .vscode/a >.vscode/b
        git add .; git commit -qm more; git switch -qc other; git rm -qr .claude/gone .vscode
        mkdir -p .claude/x/y; echo other | tee .claude/x/y/new .claude/both >.claude/settings.json
        chmod +x .claude/x/y/new; git add .; git commit -qm other; git switch -q main""")
    run = LiveRun(box)
    run.sh("echo agent | tee .claude/both >.vscode/b")
    run.host("git switch -q other")
    await_protection(run)
    assert run.sh("git status --short") == "M .claude/both"
    run.host("git switch -q main; echo edit >>.claude/settings.json; echo edit >>.vscode/a")
    await_protection(run)
    assert run.sh("cat .claude/settings.json .vscode/a .claude/both .vscode/b").split() == [
        "mine", "edit", "mine", "edit", "agent", "agent"]
    assert run.sh("ls .claude").split() == ["both", "gone", "settings.json", "worktrees"]
    assert held(run.finish()) == [".claude/both", ".vscode/b"]


def test_p1_the_copy_does_not_follow_credentials(box):
    box.write(".devcontainer/.env", "KEY=old\n")
    run = LiveRun(box, "--hide", ".claude/key")
    run.host(f"""echo KEY={TOKEN} | tee .claude/.env .claude/key >.devcontainer/sedAb12
        git init -q .claude/lib; git -C .claude/lib remote add o https://x:{TOKEN}@a.test/r""")
    await_protection(run)
    assert run.sh(f"grep -rl {TOKEN} .; ls .claude/lib/.git/HEAD") == ".claude/lib/.git/HEAD"
    assert held(run.finish()) == []


def test_p8_the_users_own_git_settings_stay(box):
    run = LiveRun(box)
    for setting in ("core.editor vim", "alias.st '!git status'"):
        run.host(f"git config {setting}")
        await_protection(run)
    assert run.sh("git config core.editor") == "vim" and held(run.finish()) == []
    assert {"core.editor=vim", "alias.st=!git status"} <= set(settings(box))


def test_p7_a_program_that_the_agent_wrote_into_gits_lock_file_is_held(box):
    run = LiveRun(box)
    run.host("cp .git/config .git/config.lock")
    run.sh("printf '[core]\\nfsmonitor = evil\\n' >>.git/config.lock; sleep 0.1")
    await_protection(run)
    run.host("mv .git/config.lock .git/config")
    await_protection(run)
    assert "core.fsmonitor=evil" not in settings(box) and held(run.finish()) == [".git/config"]


def test_p7_the_users_git_does_not_vouch_for_a_config_that_the_agent_could_write(box):
    """Nothing watches a name outside the workspace."""
    host(box, "git init -q node_modules/a; ln node_modules/a/.git/config ../other-name")
    run = LiveRun(box)
    run.host("printf '[core]\\nfsmonitor = evil\\n' >>../other-name; "
             "git -C node_modules/a config diff.renames copies")
    await_protection(run)
    run.finish()
    assert "core.fsmonitor=evil" not in settings(box, "node_modules/a")


def test_p7_a_setting_written_through_an_older_descriptor_is_held(box):
    run = LiveRun(box)
    with run.stalled():
        run.host("git config diff.renames copies")
        run.sh("exec 7<.git/config")
    await_protection(run)
    run.sh("printf '[core]\\nfsmonitor = evil\\n' >>/proc/self/fd/7; exec 7<&-; sleep 0.1")
    await_protection(run)
    run.host("git config user.name C")
    await_protection(run)
    run.finish()
    assert "core.fsmonitor=evil" not in settings(box)
