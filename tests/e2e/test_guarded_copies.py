"""The private copies of guarded files, while the user and the agent both work."""

import os

import pytest

from harness.live import LiveRun
from test_guarded_files import TOKEN, held, host, repo, settings  # noqa: F401
from test_host_changes import settle

pytestmark = [pytest.mark.parametrize("box", ["user"], indirect=True),
              pytest.mark.usefixtures("repo", "origin")]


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
    settle(run)
    run.host("printf '[core]\\nfsmonitor = evil\\n' >>.git/config")
    assert held(run.finish()) == [".git/config"]
    assert "core.fsmonitor=evil" not in settings(box) and "diff.renames=copies" in settings(box)


def test_the_number_of_processes_does_not_grow_with_the_repositories(box):
    policy = box.write("~/no-secrets.yaml", "version: 1\n")  # so that no history is searched

    def count():
        trace = box.home / "trace"
        box.host("strace", "-qq", "-f", "--seccomp-bpf", "-e", "trace=execve", "-o", trace,
                 *box.words("true", agent=None), env={"POSTERN_CONFIG": str(policy)})
        return trace.read_text().count("execve(")

    host(box, "touch .pre-commit-config.yaml; git init -q n0; cd n0; "
              "touch .mcp.json .pre-commit-config.yaml; git add .; git commit -qm x")
    few = count()
    host(box, "for n in $(seq 10); do cp -r n0 n$n; done")
    assert count() == few
