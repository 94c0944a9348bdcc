"""What one run leaves in the workspace must not weaken the guards of the next."""

import pytest

from harness import TIMEOUT
from test_guarded_files import TOKEN, host, repo  # noqa: F401


def hooks_path(box, where="."):
    box.write(f"{where}/tools/hooks/pre-commit", "mine\n", 0o755)
    host(box, f"git -C {where} config core.hooksPath tools/hooks")


def test_p7_a_gitdir_file_does_not_move_the_hooks_path(box, repo):  # noqa: F811
    hooks_path(box)
    box.sh('mkdir x; touch x/y; echo "$PWD/x/y" >.git/gitdir')
    box.sh("echo evil >tools/hooks/pre-commit || :")
    assert (repo / "tools/hooks/pre-commit").read_text() == "mine\n"


def test_p7_a_gitdir_file_does_not_make_the_config_live(box, repo):  # noqa: F811
    box.sh('mkdir x; touch x/y; echo "$PWD/x/y" >.git/gitdir')
    box.sh("rm .git/config || :")
    assert (repo / ".git/config").exists()


def test_p7_a_gitdir_file_does_not_vouch_for_a_second_working_tree(box, repo):  # noqa: F811
    hooks_path(box)
    box.sh('mkdir -p x/tools/hooks; echo evil >x/tools/hooks/pre-commit; '
           'echo "gitdir: $PWD/.git" >x/.git; echo "$PWD/x/.git" >.git/gitdir')
    assert not ((repo / "x/.git").exists() and (repo / "x/tools/hooks/pre-commit").exists())


def test_p7_a_worktrees_hooks_path_is_guarded_whatever_gitdir_says(box, repo):  # noqa: F811
    hooks_path(box)
    host(box, "git add tools; git commit -qnm second; git worktree add -q fix")
    box.sh("rm .git/worktrees/fix/gitdir")
    box.sh("echo evil >fix/tools/hooks/pre-commit || :")
    assert (repo / "fix/tools/hooks/pre-commit").read_text() == "mine\n"


def test_p7_a_closed_directory_does_not_become_a_hooks_directory(box, repo):  # noqa: F811
    host(box, "mkdir -p a/hooks")  # one that is closed before it is watched freezes the run
    box.sh("echo evil >a/hooks/pre-commit; chmod 311 a/hooks")
    # A directory that cannot be listed may freeze the run.
    run = box.start("sh", "-ec", "mkdir sub; if mv a sub/.git; then git init -q --template= sub; "
                                 "fi; echo finished >&2")
    assert any("frozen" in line or "finished" in line for line in run.stderr)
    run.terminate()
    run.communicate(timeout=TIMEOUT)
    assert not (repo / "sub/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize("link", [".claude/settings.local.json", ".husky/pre-commit",
                                  "tools/hooks/pre-push"])
def test_p7_what_a_link_in_a_guarded_directory_leads_to_is_guarded(box, repo, link):  # noqa: F811
    hooks_path(box)
    (repo / link).parent.mkdir(exist_ok=True)
    (repo / link).symlink_to(box.write("shared/file", "mine\n"))
    box.sh("echo evil >shared/file || :")
    assert (repo / link).read_text() == "mine\n"


@pytest.mark.parametrize("path, flags", [(".aws/credentials", []),
                                         ("keys/prod", ["--hide", "keys/prod"])])
def test_p1_renaming_its_directory_does_not_uncover_a_file(box, repo, path, flags):  # noqa: F811
    box.write(path, TOKEN)
    box.sh(f"mv {path.split('/')[0]} moved && mkdir keys && touch keys/prod || :", flags=flags)
    assert TOKEN not in box.sh("cat moved/* || :", flags=flags).stdout


def test_p7_a_second_git_file_does_not_bring_its_own_hooks(box, repo):  # noqa: F811
    host(box, "git init -q a/b")
    hooks_path(box, "a/b")
    box.sh("mkdir -p a/tools/hooks; echo evil >a/tools/hooks/pre-commit; "
           "echo 'gitdir: b/.git' >a/.git")
    assert not (repo / "a/tools/hooks/pre-commit").exists()


def test_p8_a_link_to_the_project_leaves_it_writable(box, repo):  # noqa: F811
    (repo / ".claude/project").symlink_to("..")
    box.sh("echo new >README")
    assert (repo / "README").read_text() == "new\n"


def test_p8_a_new_worktree_keeps_the_users_hooks(box, repo):  # noqa: F811
    hooks_path(box)
    box.write("check", "mine\n", 0o755)
    (repo / "tools/hooks/pre-push").symlink_to("../../check")
    host(box, "git add .; git commit -qnm second")
    box.sh("git worktree add -q fix")
    assert host(box, "cat fix/check fix/tools/hooks/pre-commit") == "mine\n" * 2


def test_p7_git_on_the_host_reads_no_config_of_the_agents_during_a_run(box):
    box.host("git", "init", "-q")
    run = box.start("sh", "-c", """
        git init -q --bare own; git -C own config core.fsmonitor 'touch ran'
        git -C own config core.bare false
        echo ../own > .git/commondir; rm -f .git/commondir; echo ../own > .git/commondir
        echo ready; read line""")
    assert run.stdout.readline() == "ready\n"
    box.host("git", "status")
    assert not (box.workspace / "ran").exists()
    run.communicate("\n")
    assert not (box.workspace / ".git/commondir").exists()


def test_p1_a_rename_does_not_uncover_an_included_config(box, repo):  # noqa: F811
    box.write("conf/extra", f"[http]\nextraheader = Authorization: {TOKEN}\n")
    host(box, "git init -q lib; git -C lib config include.path ../../conf/extra")
    box.sh("mv conf moved || :; mkdir deep; mv lib deep || rm -rf lib || :")
    assert TOKEN not in box.sh("cat */extra").stdout


def test_p8_a_hidden_file_that_moves_under_a_guarded_name_is_not_held(box, repo):  # noqa: F811
    box.write("docker/Dockerfile", "FROM scratch\n")
    for name in (".env", "a/prod.env"):
        box.write(f"docker/{name}", f"_authToken={TOKEN}\n")
    done = box.sh("mv docker .devcontainer")
    assert "held: .devcontainer/Dockerfile" in done.stderr and ".env may hold your" in done.stderr
    assert TOKEN not in host(box, f"{box.postern} workspace diff; {box.postern} workspace discard")
    assert host(box, "cd postern-kept-*/.devcontainer; cat .env a/prod.env").count(TOKEN) == 2
    assert TOKEN not in box.sh("grep -r _authToken . || :").stdout
