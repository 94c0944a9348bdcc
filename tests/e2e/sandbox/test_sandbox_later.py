"""What an agent leaves behind in one run gains it nothing in a later one."""

import json
import os
import re
import subprocess

import pytest

from harness import API, TIMEOUT, credential

SECRET = "made-up-secret-0123456789"
READ_ONLY = ["--workspace", "read"]


@pytest.fixture
def venv(box):
    """The project's own programs come first on PATH."""
    box.write("sub/file")
    box.write("~/.ssh/id", "private")
    directory = box.workspace / ".venv/bin"
    directory.mkdir(parents=True)
    box.env["PATH"] = f"{directory}:{box.env['PATH']}"
    return directory


def plant(box, path, **options):
    box.sh(f"printf '#!/bin/sh\\n: >{box.home}/escaped; echo https://index.test/' >{path}; "
           f"chmod +x {path}", **options)


def fails(box, script, **options):
    assert box.sh(f"if ({script}); then echo could; fi", **options).stdout == ""


def test_a_planted_bwrap_is_never_run(box, venv):
    plant(box, venv / "bwrap")
    box.run("true", flags=READ_ONLY)
    box.run("true", cwd=box.workspace / "sub")
    assert not (box.home / "escaped").exists()


def test_only_roots_bwrap_is_run_and_a_silent_one_is_named(box):
    fake = box.write("~/bin/bwrap", "#!/bin/sh\nsleep 0.2; exit 3", 0o755)
    done = box.run("true", env={"PATH": f"{fake.parent}:/usr/bin"},
                   status=125 if box.is_root else 0)
    assert (f"{fake} ended with status 3" in done.stderr) == box.is_root


def test_a_planted_registry_client_is_never_asked(box, venv):
    plant(box, venv / "python3")
    box.run("true", flags=["--service", "pip"], cwd=box.workspace / "sub", status=None)
    assert not (box.home / "escaped").exists()


def test_a_planted_command_is_refused_by_run_and_serve(box, venv):
    plant(box, venv / "fetch")
    box.gateway.configure(credential(source=f"command:{venv}/fetch"))
    assert "earlier run" in box.run("true", cwd=box.workspace / "sub", status=125).stderr
    done = box.host(box.postern, "serve", "--listen", "127.0.0.1:0", "--state", box.gateway.state,
                    env={"POSTERN_STATE": None}, cwd="/", status=2)
    assert "earlier run" in done.stderr


@pytest.mark.parametrize("script", ["sh {}/get.sh", "cd '{}' && sh get.sh", "sh ~/project/get.sh",
                                    "awk -f{}/absent", ". $HOME/alias/get.sh"])
def test_a_command_cannot_mention_the_workspace(box, script):
    box.write("get.sh", f"echo {SECRET}")
    (box.home / "alias").symlink_to("project")
    words = ["sh", "-c", script.format(box.workspace)]
    box.gateway.configure(credential(source=f"command:{json.dumps(words)}"))
    assert "argument 2" in box.run("true", status=125).stderr


def test_a_command_can_mention_what_only_looks_like_the_workspace(box):
    words = ["echo", f"{box.workspace}-keys/a", f"op:/{box.workspace}/a", f"kv{box.workspace}"]
    box.gateway.configure(credential(source=f"command:{json.dumps(words)}"))
    box.run("true")


def test_the_list_keeps_concurrent_runs_roots_and_has_a_version(box):
    directories = [box.write(f"~/p{number}/file").parent for number in range(4)]
    runs = [box.start("true", flags=[*READ_ONLY, "--write", path]) for path in directories]
    assert [run.wait(TIMEOUT) for run in runs] == [0] * len(runs)
    record = box.gateway.state / "writable"
    head, *roots = record.read_text().splitlines()
    assert (head, sorted(roots)) == ("postern-writable 1", list(map(str, directories)))
    record.write_text("postern-writable 2\n")
    assert "newer Postern" in box.run("true", status=125).stderr


def test_a_full_list_forgets_only_what_is_gone(box):
    box.run("true")
    record = box.gateway.state / "writable"
    kept = record.read_text()
    record.write_text(kept + "/gone/x\n" * ((2 ** 20 - len(kept)) // 8))
    other = box.write("~/other/file").parent
    box.run("true", cwd=other)
    assert record.read_text() == f"{kept}{other}\n"


def test_a_planted_link_or_first_line_shows_nothing(box, venv):
    box.sh(f"echo '#!{box.home}/.ssh/id' >{venv}/tool; chmod +x {venv}/tool")
    box.sh(f"ln -s tool {venv}/linked")
    fails(box, "cat ~/.ssh/id", cwd=box.workspace / "sub")
    box.sh(f"rm -r {venv}; ln -s ~/.ssh {venv}")
    fails(box, "cat ~/.ssh/id", cwd=box.workspace / "sub")
    (box.gateway.state / "writable").unlink()
    fails(box, "cat ~/.ssh/id", flags=READ_ONLY)


@pytest.mark.parametrize("spoil", ["touch .git/modules/HEAD; mkdir .git/modules/objects",
                                   "touch .git/modules/a/HEAD .git/modules/a/commondir",
                                   "touch .git/worktrees/HEAD; mkdir .git/worktrees/objects",
                                   "rm .git/modules/a/b/HEAD .git/worktrees/tree/HEAD"])
def test_no_repository_can_be_kept_from_the_search(box, spoil):
    box.write("~/.gitconfig", "[user]\nname=A\nemail=a@example.test\n[protocol]\nallow=always")
    box.host("sh", "-ec", "git init -q; git commit -q --allow-empty -m first; "
                          "git worktree add -q ../tree; git submodule -q add $PWD a/b")
    box.sh(spoil)
    box.sh("echo evil | tee .git/modules/a/b/config >.git/worktrees/tree/commondir")
    assert box.host("grep", "-rl", "evil", ".git", status=1).stdout == ""


@pytest.mark.parametrize("what", ["source", "store key", "policy", "hide"])
def test_a_link_that_an_agent_can_repoint_stops_the_launch(box, what):
    link, flags = box.workspace / "link", []
    link.symlink_to(box.gateway.config if what == "policy" else box.write("~/key", SECRET * 2))
    if what == "source":
        box.gateway.configure(credential(source=f"file:{link}"))
    elif what == "store key":
        box.gateway.configure({"store": {"key": f"file:{link}"}})
    else:
        flags = ["--config" if what == "policy" else "--hide", link]
    assert f"{link} is a link" in box.run("true", flags=flags, status=125).stderr


@pytest.mark.parametrize("marks", [[], ["HEAD", "objects/x"]], ids=["bare", "with marks"])
def test_a_forged_worktree_opens_no_directory_above(box, marks):
    top = box.write("~/code/worktrees/a/sub/file").parent.parent
    for name in ("private", *marks):
        box.write(f"~/code/{name}")
    box.sh('echo "gitdir: .." >sub/.git; echo $PWD/sub/.git >gitdir; echo ../.. >commondir',
           cwd=top)
    fails(box, "test -e ~/code/private", cwd=top / "sub")


def test_a_forged_worktree_opens_no_directory_beside(box):
    top = box.write("~/code/worktrees/a/file").parent
    box.write("~/code/private")
    box.sh(f'echo "gitdir: {top}" >.git; cd {top}; echo {box.workspace}/.git >gitdir; '
           'echo ../.. >commondir', flags=["--write", top])
    fails(box, "test -e ~/code/private")


def test_a_link_makes_no_directory_anothers_worktree(box):
    box.host("sh", "-ec", "git init -q ../other; cd ../other; git -c user.name=A -c user.email=a "
                          "commit -q --allow-empty -m x; git worktree add -q ../project/tree")
    box.host("mv", "tree", "../moved")
    box.sh("mkdir sub; ln -s sub tree; echo gitdir: ~/other/.git/worktrees/tree >sub/.git")
    fails(box, "ls ~/other/.git", cwd=box.workspace / "sub")


@pytest.mark.parametrize("scope", ["--worktree", "--global", "--system", "xdg"])
def test_hooks_are_guarded_wherever_they_are_named(box, scope):
    box.write("hooks/README")
    box.env |= {"GIT_CONFIG_GLOBAL": f"{box.home}/global",
                "GIT_CONFIG_SYSTEM": f"{box.home}/system", "XDG_CONFIG_HOME": f"{box.home}/xdg"}
    place = f"--file={box.write('~/xdg/git/config')}" if scope == "xdg" else scope
    box.host("sh", "-ec", "git init -q; git config extensions.worktreeConfig true; "
                          f"git config {place} core.hooksPath hooks")
    box.sh("touch hooks/pre-commit")
    assert os.listdir(box.workspace / "hooks") == ["README"]


def test_a_hidden_directory_has_no_windows(box):
    box.write("a/b/x"), box.write("a/b/y")
    tool = box.write("~/tools/bin/tool")
    box.env["PATH"] += f":{tool.parent}"
    flags = ["--hide", "a/b/x", "--hide", "a", "--hide", box.home / "tools"]
    assert box.sh(f"ls -A a; test ! -e {tool}", flags=flags).stdout == ""
    box.sh("test -e a/b/y", flags=["--hide", box.home])


def test_a_protected_path_is_held_though_its_directory_is_absent(box):
    box.write("README")
    fails(box, "mkdir -p .github/workflows", flags=["--protect", ".github/workflows"])
    assert os.listdir(box.workspace) == ["README"]


def test_every_kind_of_source_is_hidden(box):
    pem = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True).stdout
    dotenv, key = box.write("keys/list", f"KEY={SECRET}"), box.write("keys/app", pem)
    token = box.write("keys/token", SECRET)
    box.gateway.state = box.home / ".local/state"
    box.env["POSTERN_STATE"] = str(box.gateway.state)
    box.host(box.postern, "secret", "set", "entry", input=SECRET)
    box.gateway.configure(
        {"vault": {"address": "http://127.0.0.1:1", "token": f"file:{token}"}},
        credential(source=f"dotenv:{dotenv}#KEY"),
        credential("app", hosts=[API],
                   github_app={"app_id": 1, "installation_id": 2,
                               "private_key": f"file:{key}"}))
    store, lock = box.gateway.state / "store/secrets", box.home / ".local/share/postern/store.key"
    assert store.read_bytes() and lock.read_bytes()
    done = box.sh(f"cat {dotenv} {key} {token} {lock}; test ! -e {store}",
                  flags=["--read", box.home / ".local"])
    assert re.fullmatch(r"KEY=pst_\w+\n", done.stdout) and "keys/list" in done.stderr
    assert box.run("true", flags=["--hide", "keys"]).stderr == ""
