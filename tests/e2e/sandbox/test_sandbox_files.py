"""What the command sees of the host's files, and may change, and the keys for that."""

import os
import shutil

import pytest

from harness import credential
from harness.sandbox import PROGRAMS

SCRIPT = "#!/bin/sh\necho {}\n"


def refuses(box, *attempts, **options):
    """Each attempt, a shell command, must fail inside."""
    script = "\n".join(f"if ({attempt}) 2>/dev/null; then echo 'could: {attempt}'; fi"
                       for attempt in attempts)
    assert box.sh(script, **options).stdout == ""


def unchanged(box, *attempts, **options):
    """Whatever each attempt writes inside, with "evil" in it, is not in the workspace after."""
    box.sh("\n".join(f"({attempt}) || :" for attempt in attempts), **options)
    assert box.host("grep", "-rl", "evil", ".", status=None).stdout == ""


@pytest.fixture
def repository(box):
    box.write("~/.gitconfig", '[user]\nname = "A \\"B\\" C"\nemail = a@example.test\n'
                              '[protocol "file"]\nallow = always\n')
    box.write("README", "text")
    box.host("sh", "-ec", "git init -q; git add .; git commit -qm first")
    return box.workspace


def test_the_workspace_is_writable_readable_or_absent(box):
    box.sh("echo made >file")
    assert (box.workspace / "file").read_text() == "made\n"
    box.sh("grep -q made file; ! touch file", flags=["--workspace", "read"])
    box.gateway.configure({"agents": {"coder": {"sandbox": {"workspace": "none"}}}})
    assert box.sh(f"test ! -e {box.workspace}; pwd").stdout == f"{box.home}\n"


def test_the_home_directory_and_the_root_are_no_workspace(box):
    for directory in (box.home, box.home.parent, "/"):
        assert "--workspace none" in box.run("true", cwd=directory, status=125).stderr
    box.run("true", cwd=box.home, flags=["--workspace", "none"])


@pytest.mark.parametrize("by", ["flags", "keys"])
def test_paths_are_read_written_protected_hidden_and_shown(box, by):
    wishes = {
        "read": box.write("~/docs/page", "page ").parent,
        "write": box.write("~/cache/item").parent,
        "protect": box.write("ci/jobs/build", "job ").relative_to(box.workspace),
        "hide": box.write("notes", "private").name,
        "show": box.write(".env.test", "shown").name,
    }
    flags = [word for key, path in wishes.items() for word in (f"--{key}", path)]
    if by == "keys":
        keys, flags = {key: [str(path)] for key, path in wishes.items()}, []
        box.gateway.configure({"agents": {"coder": {"sandbox": keys}}})
    done = box.sh("cat ~/docs/page ci/jobs/build notes .env.test; touch ~/cache/new ci/new ~/lost",
                  flags=flags)
    assert done.stdout == "page job shown"
    assert (box.home / "cache/new").exists() and not (box.home / "lost").exists()
    refuses(box, "touch ~/docs/page", "echo >ci/jobs/build", "mv ci/jobs ci/x", "mv ci x",
            flags=flags)


def test_a_link_that_an_agent_made_widens_nothing(box):
    box.write("~/.ssh/id", "key")
    box.sh("ln -s ~/.ssh build; ln -s ~/.ssh bin")
    assert "is a link" in box.run("true", flags=["--write", "build"], status=125).stderr
    refuses(box, "cat ~/.ssh/id", env={"PATH": f"{box.workspace}/bin:/usr/bin"})


def test_dotenv_files_read_as_empty(box):
    for name in (".env", ".env.local", "a/b/.env.production", "real"):
        box.write(name, "private")
    (box.workspace / "a/.env").symlink_to("../real")
    box.write(".env.example", "example")
    box.write("venv/.env/file", " directory")
    done = box.sh("cat .env .env.local a/b/.env.production a/.env .env.example venv/.env/file")
    assert done.stdout == "example directory"
    refuses(box, "echo >.env", "mv .env x", "ln .env x")


def test_a_persistent_home_lasts_and_its_links_are_not_followed(box):
    box.gateway.configure({"credentials": {"api": {"files": {".tool/key": "{token}",
                                                             ".rc": "{token}"}}}})
    flags, victim = ["--home", "persistent"], box.write("victim/key", "kept")
    box.sh(f"echo note >~/note; rm -r ~/.tool ~/.rc; ln -s {victim.parent} ~/.tool; "
           f"ln -s {victim} ~/.rc; ln -s {victim.parent} ~/docs", flags=flags)
    flags += ["--read", box.write("~/docs/sub/page").parent]
    box.sh('grep -q note ~/note; test "$(cat ~/.tool/key ~/.rc)" = $API_KEY$API_KEY; ls ~/docs/sub',
           flags=flags)
    assert victim.read_text() == "kept" and os.listdir(victim.parent) == ["key"]
    box.sh("test ! -e ~/note")


def test_what_the_host_runs_cannot_be_changed_or_planted(box, repository):
    box.write(".claude/settings.json", "{}")
    box.write("sub/.envrc")
    box.write("scripts/check")
    (repository / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    box.write("shared.gitconfig", "[core]\nhooksPath = githooks")
    box.host("git", "config", "include.path", "../shared.gitconfig")
    before = set(repository.rglob("*"))
    planted = (".git/hooks/pre-commit .git/config .git/commondir .git/config.worktree .mcp.json "
               ".claude/settings.json .claude/settings.local.json .vscode/tasks.json .envrc "
               "sub/.envrc scripts/check shared.gitconfig githooks/pre-commit").split()
    refuses(box, "mv .git x", "mv .claude x")
    unchanged(box, *(f"mkdir -p $(dirname {path}); rm -rf {path}; echo evil >{path}"
                     for path in planted))
    assert set(repository.rglob("*")) == before


def test_git_works_and_leaves_nothing_else(box, repository):
    run = box.start("sh", "-ec", """
        git status --porcelain; echo started; read line
        echo more >>README; git commit -qam second
        touch loose; git stash -qu; git clean -qfd; git gc -q
        git worktree add -q /tmp/tree; git -C /tmp/tree commit -q --allow-empty -m third""")
    assert run.stdout.readline() == "started\n"
    assert box.host("git", "status", "--porcelain").stdout == ""
    complaints = run.communicate("\n")[1]
    assert run.returncode == 0, complaints
    assert box.host("git", "log", "--format=%s %an", "-1").stdout == 'second A "B" C\n'
    assert sorted(os.listdir(repository)) == [".git", "README"]


def test_a_linked_worktree_and_a_submodule_commit_and_are_guarded(box, repository):
    box.host("sh", "-ec", "git worktree add -q ../tree; git submodule -q add $PWD sub")
    refuses(box, "mv .git/modules .git/x")
    unchanged(box, "echo evil >sub/.git", "echo evil >.git/modules/sub/config",
              "echo evil >.git/modules/sub/hooks/x", "echo evil >.git/worktrees/tree/commondir")
    for directory in (box.home / "tree", repository / "sub"):
        box.run("git", "commit", "--allow-empty", "-m", "inside", cwd=directory)
        refuses(box, f"cat {repository}/README", cwd=directory)
        unchanged(box, "git config core.fsmonitor evil",
                  "echo evil >$(git rev-parse --git-common-dir)/hooks/x", "echo evil >.git",
                  cwd=directory)
        assert "evil" not in (directory / ".git").read_text()
    unchanged(box, f"echo /evil >{repository}/.git/commondir", cwd=box.home / "tree")


def test_a_planted_git_file_opens_no_other_repository(box, repository):
    other = box.write("~/other/.git", f"gitdir: {repository}/.git").parent
    refuses(box, f"ls {repository}/.git", cwd=other)


def test_a_run_that_ends_leaves_anothers_stubs(box, repository):
    flags = ["--protect", "ci"]
    run = box.start("sh", "-c", "echo started; read line; mkdir -p ci; touch ci/x", flags=flags)
    assert run.stdout.readline() == "started\n"
    box.run("true", flags=flags)
    assert "Read-only" in run.communicate("\n")[1]
    assert not (repository / "ci").exists()


def test_our_own_files_are_hidden_or_read_only(box):
    source = box.write("keys/api", "canary-in-the-workspace")
    box.gateway.configure(credential("api", f"file:{source}"))
    config = shutil.copy(box.gateway.config, box.workspace / "policy.yaml")
    box.gateway.state = box.workspace / "var/state"
    box.postern = box.write("tools/README").parent / "postern"
    for name in PROGRAMS:
        shutil.copy(box.programs / name, box.postern.parent)
    flags = ["--config", config, "--state", box.gateway.state]
    assert box.sh("cat keys/api; ls -A var/state; test -s policy.yaml", flags=flags).stdout == ""
    refuses(box, "echo >policy.yaml", "rm policy.yaml", "mv keys x", "mv var x",
            "touch var/state/x", "rm tools/postern-proxy", "mv tools x", flags=flags)
    done = box.run("true", flags=[*flags, "--read", "var/state/audit"], status=125)
    assert "state directory" in done.stderr


def test_npms_settings_stay_out_whatever_the_toolchains_directory_is_called(box):
    node = box.write("~/[a]\\b/node/v1/bin/node", SCRIPT.format("node"), 0o755)
    box.write("~/[a]\\b/node/v1/etc/npmrc", "private")
    box.env["NVM_DIR"] = str(node.parents[3])
    box.env["PATH"] = f"{node.parent}:{box.env['PATH']}"
    assert box.run("cat", node.parents[1] / "etc/npmrc").stdout == ""


def test_toolchains_run_and_credentials_stay_out(box):
    home = box.home
    box.write("~/.nvm/versions/node/v1/bin/node", SCRIPT.format("node"), 0o755)
    box.write("~/.pyenv/versions/3/bin/python", SCRIPT.format("python"), 0o755)
    box.write("~/.pyenv/shims/python", "#!/bin/sh\nexec ~/.pyenv/versions/3/bin/python", 0o755)
    box.write("~/.rustup/toolchains/stable/cargo", SCRIPT.format("cargo"), 0o755)
    box.write("~/.cargo/bin/cargo", "#!/bin/sh\nexec ~/.rustup/toolchains/stable/cargo", 0o755)
    box.write("~/apps/node_modules/agent/part", "part\n")
    target = box.write("~/apps/node_modules/agent/cli",
                       '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/part"', 0o755)
    box.write("~/.local/bin/tool", SCRIPT.format("tool"), 0o755)
    (home / ".local/bin/agent").symlink_to(target)
    private = (".ssh/id .aws/credentials .npmrc .cargo/credentials.toml .local/share/keyrings/login"
               " .nvm/versions/node/v1/etc/npmrc apps/notes .cargo/conf/key").split()
    for name in private:
        box.write(f"~/{name}", "private")
    directories = [".nvm/versions/node/v1/bin", ".pyenv/shims", ".cargo/bin", ".local/bin", ""]
    box.env["PATH"] = ":".join([*(str(home / name) for name in directories), box.env["PATH"]])

    assert box.sh("node; python; cargo; tool; agent").stdout.split() == [
        "node", "python", "cargo", "tool", "part"]
    assert box.run("agent").stdout == "part\n"
    refuses(box, *(f"grep private ~/{name}" for name in private), "touch ~/.cargo/bin/cargo")
    box.sh("mkdir ~/.cargo/registry")


def test_closing_a_directory_keeps_no_dotenv_from_the_search(box):
    box.write("sub/.env", "private")
    box.run("chmod", "100", "sub")
    refuses(box, "grep private sub/.env")
    (box.workspace / "sub").chmod(0o700)


def test_the_callers_own_files_are_never_replaced_by_placeholders(box):
    own = box.write("~/.tool/key", "kept")
    box.gateway.configure(credential(files={".tool/key": "{token}"}))
    assert "~/.tool/key" in box.run("true", flags=["--write", own.parent], status=125).stderr
    assert own.read_text() == "kept"


def test_maven_gets_its_launcher_but_not_its_passwords(box):
    for name in ("bin/m2.conf", "boot/a.jar", "conf/logging/a", "conf/settings.xml"):
        box.write(f"~/maven/{name}")
    box.env["PATH"] += f":{box.home}/maven/bin"
    box.sh("cd ~/maven; ls boot/a.jar conf/logging/a; test ! -e conf/settings.xml")
