"""P7: a new `.git` makes no hooks of files that an earlier apply brought as ordinary ones."""

import pytest

WORKTREE = ("git worktree add -q --no-checkout w; mv w/.git docs/.git; rmdir w;"
            "echo $PWD/docs/.git > .git/worktrees/w/gitdir")


@pytest.mark.parametrize("mode, setting, script", [
    ("held", "core.hooksPath .githooks", WORKTREE),
    ("held", "core.hooksPath absent", WORKTREE),
    ("copy", "core.hooksPath .githooks", WORKTREE),
    ("copy", "--global core.hooksPath .githooks", "git init -q docs"),
], ids=["held", "held without hooks", "worktree", "init"])
def test_p7_a_new_checkout_over_the_hosts_files_is_guarded(
        project, mode, setting, script):
    project.user("mkdir -p sub docs/.githooks; put sub/x 1; put docs/.githooks/pre-commit true;"
                 f"git config {setting}")
    script += "; git worktree add -q fresh"
    if mode == "held":
        project.box.sh("cd ..; " + script, cwd=project.path / "sub")
    else:
        project.agent(script + "; git init -q sub")
    assert "--guarded" in project.workspace("apply")
    assert not (project.path / "docs/.git").exists() and (project.path / "fresh/.git").exists()
    assert (project.path / "sub/.git").exists() == (mode == "copy")
    project.workspace("apply", "--guarded")
    assert (project.path / "docs/.git").exists()
