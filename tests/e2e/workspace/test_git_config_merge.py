"""Which of an agent's git settings reach the host, live and through `apply`."""

import pytest

from git_project import PRELUDE

SUBMODULE = ("git init -q ~/up; (cd ~/up; put x 1); git submodule -q add ~/up sub;"
             "git commit -qm sub;")
HOOK = ("mkdir -p docs/.githooks; printf '#!/bin/sh\\necho PLANTED' >docs/.githooks/pre-commit;"
        "chmod +x docs/.githooks/pre-commit;")


@pytest.fixture(params=["live", "copy"])
def agent(request, project):
    """Runs a script, brings its work to the host, and gives what Postern said."""
    def run(script, flags=()):
        if request.param == "live":
            return project.box.sh(PRELUDE + script, flags=flags).stderr
        project.box.sh(PRELUDE + script, flags=["--workspace", "copy", *flags])
        return project.workspace("diff", "--stat") + project.workspace("apply", status=None)
    return run


@pytest.mark.parametrize("script", [
    "git -C sub config extensions.worktreeConfig true;"
    "git -C sub config --worktree core.worktree ../../../docs",
    "git init -q --separate-git-dir .git/modules/new new;"
    "git -C new config core.worktree ../../../docs",
    "echo gitdir: ../.git/modules/sub >docs/.git; git -C sub config core.worktree ../../../docs",
    "git -C sub config --unset core.worktree; echo gitdir: ../.git/modules/sub >docs/.git",
], ids=["config.worktree", "new submodule", "second .git", "no working tree"])
def test_p7_a_submodule_cannot_be_led_to_unguarded_hooks(project, agent, script):
    scope = "--global" if "new" in script else "--local"
    project.user(SUBMODULE + f"git -C sub config {scope} core.hooksPath .githooks")
    agent(HOOK + script)
    assert "PLANTED" not in project.user(
        "for name in sub new docs; do git -C $name commit --allow-empty -m x 2>&1 || true; done")


def test_p7_the_repository_stays_usable_and_its_token_stays_home(project, agent):
    project.box.write("~/more", "[http]\nextraHeader = Authorization: made-up\n")
    project.user("git config --global include.path more; git remote add origin https://a.test/r")
    said = agent("git remote set-url origin https://b.test/r; git config user.email b@b.test;"
                 "git config extensions.worktreeConfig true; git config --worktree core.bare true;"
                 "git config core.filemode banana")
    assert project.user("git status -s; git remote get-url origin") == "https://a.test/r"
    assert project.user("git config user.email") == "b@b.test" and "user.email" in said


def test_a_repository_with_an_empty_config_is_not_new(project, agent):
    project.user(": >.git/config")
    agent("git config core.repositoryFormatVersion 0; git config core.bare true")
    assert project.user("git rev-parse --is-bare-repository") == "false"


def test_everyday_commands_leave_nothing_held(project, agent):
    project.user(SUBMODULE + "mkdir x y; put x/f 1; put y/f 1; git clone -q --bare . ~/origin.git;"
                 "git config -f .gitmodules submodule.sub.update merge; git commit -qam merge;"
                 "git submodule -q deinit sub; rm -rf .git/modules")
    home = project.box.home
    said = agent(f"""
        git remote add origin {home}/origin.git; git fetch -q origin; git branch -qu origin/main
        git branch -m trunk; git remote rename origin up; git submodule -q update --init
        git init -q new; git clone -q --depth 1 -b v1 file://{home}/origin.git tagged 2>&1
        git clone -q {home}/up tokened
        git -C tokened remote set-url origin "https://agent:$API_KEY@a.test/r"
        git worktree add -q tree; git -C tree sparse-checkout set x
    """, flags=["--read", home / "origin.git", "--read", home / "up"])
    assert "held" not in said and "--guarded" not in said
    assert project.user("git rev-parse --abbrev-ref @{u}; git -C sub ls-files; ls tree/x;"
                        "git -C tree sparse-checkout list; git -C tagged describe --tags;"
                        "git -C tokened remote get-url origin").split() == [
                            "up/main", "x", "f", "x", "v1", "https://a.test/r"]


def test_a_submodule_that_is_taken_down_leaves_no_setting_held(project):
    project.user(SUBMODULE)
    assert "held" not in project.box.sh("git submodule -q deinit sub").stderr
    project.user("! git config -f .git/modules/sub/config core.worktree")


def test_too_many_changed_settings_are_held_whole(project):
    before = (project.path / ".git/config").read_text()
    said = project.box.sh("""seq 2001 | sed 's/.*/[branch "&"] rebase/' >>.git/config""").stderr
    assert "held: .git/config (it cannot be merged" in said
    assert (project.path / ".git/config").read_text() == before
    project.workspace("apply", "--guarded")
    assert project.user("git config --bool branch.2001.rebase") == "true"


def test_p7_a_hooks_path_is_merged_only_if_it_spells_out_the_same_directory(project, agent):
    top = project.box.workspace
    project.user("mkdir -p .husky/_; git config core.hooksPath .husky/_")
    agent(f"ln -s . here; git config core.hooksPath {top}/here/.husky/_")
    agent(f"git config --add core.hooksPath {top}/.husky/_")
    assert project.user("git config --get-all core.hooksPath") == ".husky/_"
    assert "held" not in agent(f"git config core.hooksPath {top}/.husky/_")
    assert project.user("git config core.hooksPath") == f"{top}/.husky/_"


def test_a_new_clones_held_settings_are_named_with_the_reason(project):
    said = project.box.sh("git clone -q . clone").stderr
    assert "held: clone/.git/config (new, kept without remote.origin.url, " in said
    assert "remote.origin.url is held, because " in said and "put back" not in said
