"""`postern run --workspace copy`: the overlay, its masks, resuming, and the end of a run."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from harness import API, SECRET, credential
from harness.container import Container
from sampling import as_both_users

COPY = ["--workspace", "copy"]
NAMED = [*COPY, "--copy", "one"]
PRIVATE = "made-up-private-value"
GIT = "git -c user.name=Tester -c user.email=tester@example.test"


def tree(top):
    """Every entry with its mode, time and contents."""
    return {str(path.relative_to(top)): (path.lstat().st_mode, path.lstat().st_mtime_ns,
                                         path.read_bytes() if path.is_file() else None)
            for path in top.rglob("*")}


def commit_all(box):
    box.host("sh", "-ec", f"git init -qb main; git add -A; {GIT} commit -qm first")


def say(process, line=""):
    """One turn with a command that prints a line, reads one, and so on."""
    process.stdin.write(line + "\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


def test_p8_removing_everything_works_and_leaves_the_host_as_it_was(box):
    for name in ["a.txt", "src/deep/b.c", ".claude/settings.json", ".mcp.json"]:
        box.write(name, "kept\n")
    commit_all(box)
    for name in [".env", "src/deep/.env.local", "keys/id", "keys.json"]:
        box.write(name, f"KEY={PRIVATE}\n")
    before = tree(box.workspace)

    done = box.sh("rm -rf ./* ./.[!.]*; ls -A; echo new > a.txt; cat a.txt",
                  flags=[*COPY, "--hide", "keys", "--hide", "keys.json"])
    assert done.stdout == "new\n"
    assert tree(box.workspace) == before


def test_a_named_copy_is_resumed_and_another_starts_afresh(box):
    box.write("old", "host\n")
    box.sh("echo one > new; rm old", flags=NAMED)
    assert box.sh("ls; cat new", flags=NAMED).stdout == "new\none\n"
    assert box.sh("ls", flags=[*COPY, "--copy", "two"]).stdout == "old\n"
    assert box.sh("ls", flags=COPY).stdout == "old\n"


def test_the_policy_can_ask_for_a_copy(box):
    box.gateway.configure({"agents": {"coder": {"sandbox": {"workspace": "copy"}}}})
    box.sh("echo x > new", flags=["--copy", "one"])
    assert not list(box.workspace.iterdir())
    applied = box.gateway.records("sandbox")[0]["applied"]
    assert applied["workspace"] == "copy" and applied["copy"]


def test_a_name_without_a_copy_is_refused_and_nothing_runs_live(box):
    done = box.sh("echo x > new", flags=["--copy", "one"], status=125)
    assert "add --workspace copy" in done.stderr
    assert not list(box.workspace.iterdir())


def test_copies_run_at_once_and_each_serves_one_run(box):
    box.write("file", "host\n")
    runs = [box.start("sh", "-ec", f"echo {name} > file; echo up; read _; cat file",
                      flags=[*COPY, "--copy", name]) for name in ("one", "two")]
    assert [run.stdout.readline() for run in runs] == ["up\n"] * 2
    assert "in use" in box.run("true", flags=NAMED, status=125).stderr
    assert [say(run) for run in runs] == ["one", "two"]
    assert (box.workspace / "file").read_text() == "host\n"


def test_a_killed_run_keeps_its_work(box):
    run = box.start("sh", "-ec", "echo work > new; echo up; read _", flags=NAMED)
    assert run.stdout.readline() == "up\n"
    run.kill()
    run.wait()
    assert box.sh("cat new", flags=NAMED).stdout == "work\n"


def test_p1_a_mask_stays_when_the_host_replaces_the_file(box):
    box.write(".env", "KEY=first-private-value\n")
    run = box.start("sh", "-ec", "echo up; read _; echo $(cat .env) end", flags=COPY)
    assert run.stdout.readline() == "up\n"
    box.host("sed", "-i", f"s/=.*/={PRIVATE}/", ".env")
    seen = say(run)
    assert seen.endswith("end") and "private" not in seen


def test_a_mask_has_the_stand_ins_text_and_git_ignores_it(box):
    box.write(".env.test", "A=committed\n")
    commit_all(box)
    box.write(".env.test", f"A={PRIVATE}\n")
    box.write("app/.env", f"PORT=80\nKEY={PRIVATE}\n", mode=0o400)
    done = box.sh("cat .env.test app/.env; git add -A; git status --short", flags=COPY)
    assert done.stdout == "A=committed\nPORT=80\nKEY=postern-hidden\n"


def test_p1_no_operation_on_a_mask_reaches_the_file_under_it(box):
    for name in ["a/.env", "b/.env", "c/.env", "d/keys/id"]:
        box.write(name, f"KEY={PRIVATE}\n")
    done = box.sh("mv a/.env a/moved; ln b/.env b/linked; chmod 600 c/.env; mv c c2; mv d d2;"
                  "find . -type f | sort; find . -type f | xargs cat",
                  flags=[*COPY, "--hide", "d/keys"])
    assert "./a/moved\n./b/.env\n./b/linked\n./c2/.env\n" in done.stdout
    assert PRIVATE not in done.stdout


def test_p1_hide_covers_what_an_earlier_run_copied(box):
    box.write("keys.json", PRIVATE)
    box.sh("touch keys.json", flags=NAMED)
    assert box.sh("cat keys.json", flags=[*NAMED, "--hide", "keys.json"]).stdout == ""


@as_both_users
def test_masks_keep_the_modes_of_the_hosts_files(box):
    box.write("app/.env", "A=1\n", mode=0o440)
    (box.workspace / "app").chmod(0o551)
    assert box.sh("stat -c %a app app/.env", flags=COPY).stdout == "551\n440\n"


def test_protected_paths_cannot_be_changed_made_or_moved(box):
    box.write("build/Makefile", "all:\n")
    box.write("build/other", "x\n")
    done = box.python("""if True:
        import os
        for attempt in (lambda: open("build/Makefile", "w"), lambda: os.rename("build", "b"),
                        lambda: open("absent/deep", "w")):
            try:
                attempt()
            except OSError:
                print("refused")
        print(sorted(os.listdir(".")), sorted(os.listdir("build")))
        """, flags=[*COPY, "--protect", "build/Makefile", "--protect", "absent/deep"])
    assert done.stdout == "refused\n" * 3 + "['absent', 'build'] ['Makefile', 'other']\n"
    assert not (box.workspace / "absent").exists()


def test_write_makes_a_directory_in_the_copy_live(box):
    box.write("out/old")
    box.sh("echo x > out/new; echo x > new", flags=[*COPY, "--write", "out"])
    assert (box.workspace / "out/new").exists() and not (box.workspace / "new").exists()


def test_a_link_from_an_earlier_run_does_not_move_a_mount(box):
    box.write("data/set/file")
    box.sh("rm -r data; ln -s /tmp data", flags=NAMED)
    done = box.run("true", flags=[*NAMED, "--read", "data/set"], status=125)
    assert "a link or a file is in the way" in done.stderr


@pytest.mark.parametrize("flags, cause", [
    (["--write", "."], "also written or hidden"),
    (["--protect", "."], "give --workspace read"),
    (["--state", "state"], "move it out with --state"),
    (["--copy", "../up"], "../up"),
])
def test_settings_that_contradict_a_copy_are_refused(box, flags, cause):
    assert cause in box.sh("echo x > new", flags=[*COPY, *flags], status=125).stderr
    assert not (box.workspace / "new").exists()


@pytest.mark.parametrize("box", ["root"], indirect=True)
def test_a_mount_in_the_workspace_is_named(box):
    box.write("volume/file")
    done = box.host("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none volume && "$@"', "sh",
                    *box.words("true", flags=COPY), status=125)
    assert f"mounted at {box.workspace}/volume" in done.stderr


@as_both_users
def test_a_workspace_of_another_group_is_refused_with_the_cause(box):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    box.hand_over()
    os.chown(box.workspace, -1, 4321)
    assert "newgrp" in box.run("true", flags=COPY, status=125).stderr


def test_a_path_with_the_separators_of_mount_options_works(box):
    odd = box.write("a,b:c d\\e/file", "host\n").parent
    assert box.sh("echo more >> file; cat file", flags=COPY, cwd=odd).stdout == "host\nmore\n"
    assert (odd / "file").read_text() == "host\n"


def test_a_linked_worktree_commits_to_a_copy_of_its_repository(box):
    box.write("file", "host\n")
    commit_all(box)
    linked = box.home / "linked"
    box.host("git", "worktree", "add", "-q", linked)
    before = tree(box.workspace)
    box.sh(f"echo more >> file; {GIT} commit -qam second", flags=NAMED, cwd=linked)
    assert box.sh("git log --format=%s", flags=NAMED, cwd=linked).stdout == "second\nfirst\n"
    assert tree(box.workspace) == before


def copies(box):
    return [row["name"] for row in
            json.loads(box.host(box.postern, "workspace", "list", "--json").stdout)]


@pytest.mark.parametrize("state", [[], ["--state", "../my state"]])
def test_a_run_ends_with_commands_that_can_be_typed(box, state):
    box.write("old", "host\n")
    said = box.sh("echo more >> old; echo x > new", flags=[*COPY, *state]).stderr
    assert "1 added, 1 modified" in said
    diff, apply = re.findall(r"with: +(postern .*)", said)
    path = {"PATH": f"{box.programs}:/usr/bin:/bin"}
    assert "+more" in box.host("sh", "-c", diff, env=path).stdout
    box.host("sh", "-c", apply, env=path)
    assert (box.workspace / "old").read_text() == "host\nmore\n"


def test_only_a_named_copy_outlasts_a_run_that_changes_nothing(box):
    box.write("file", "host\n")
    box.sh("touch file", flags=COPY)
    assert "no changes" in box.sh("touch file", flags=NAMED).stderr
    assert copies(box) == ["one"]


@pytest.mark.parametrize("work", ["echo A=1 > .env", "mkdir .vscode; echo {} > .vscode/tasks.json",
                                  f"{GIT} commit -q --allow-empty -m second", "git branch other"])
def test_p8_a_copy_with_any_work_in_it_is_kept(box, work):
    box.write("file", "host\n")
    commit_all(box)
    box.sh(work, flags=COPY)
    assert len(copies(box)) == 1


def test_p8_apply_spares_what_was_hidden_when_the_agent_removed_everything(box):
    for name in ["file", "app/.env", "keys/id", "keys.json"]:
        box.write(name, f"KEY={PRIVATE}\n")
    box.sh("rm -r ./*", flags=[*NAMED, "--hide", "keys", "--hide", "keys.json"])
    box.host(box.postern, "workspace", "apply")
    assert sorted(tree(box.workspace)) == ["app", "app/.env", "keys", "keys.json", "keys/id"]


def test_a_snapshot_keeps_what_the_agent_did_to_masks_and_directories(box):
    for name in [".env", "app/.env", "src/a.c"]:
        box.write(name, f"KEY={PRIVATE}\n")
    box.sh("rm .env; echo MINE=1 > app/.env; mv src lib", flags=NAMED)
    box.host(box.postern, "workspace", "fork", "one", "two")
    done = box.sh("/usr/bin/python3 -c "
                  "'import os; os.rename(\"lib\", \"last\")'; find . -type f | sort; cat app/.env",
                  flags=[*COPY, "--copy", "two"])
    assert done.stdout == "./app/.env\n./last/a.c\nMINE=1\n"


def test_from_a_subdirectory_the_whole_repository_is_one_copy(box):
    box.write("apps/web/file", "host\n")
    box.write("top", "host\n")
    commit_all(box)
    box.write(".env", f"KEY={PRIVATE}\n")
    before = tree(box.workspace)
    done = box.sh(f"git mv ../../top moved; {GIT} commit -qm second; cat ../../.env; ls ../..",
                  flags=COPY, cwd=box.workspace / "apps/web")
    assert done.stdout.endswith("apps\n") and "top" not in done.stdout
    assert PRIVATE not in done.stdout and tree(box.workspace) == before


@pytest.mark.parametrize("hidden", ["..", "../.."])
def test_p1_a_hidden_directory_above_the_workspace_stays_hidden(box, hidden):
    box.write("apps/web/file", "host\n")
    box.write("apps/other", PRIVATE)
    commit_all(box)
    done = box.sh("echo x > new; ls . ..", flags=[*COPY, "--hide", hidden],
                  cwd=box.workspace / "apps/web")
    assert done.stdout == ".:\nfile\nnew\n\n..:\nweb\n"


@pytest.mark.parametrize("when", ["before", "during"])
def test_p1_a_token_in_gits_config_is_not_in_the_copy(box, when):
    box.write("file")
    commit_all(box)
    add = ["git", "remote", "add", "origin", f"https://user:{PRIVATE}@git.example.test/repo"]
    if when == "before":
        box.host(*add)
    run = box.start("sh", "-ec", "echo up; read _; git config a.b c; echo $(cat .git/config)",
                    flags=COPY)
    assert run.stdout.readline() == "up\n"
    if when == "during":
        box.host(*add)
    seen = say(run)
    assert "b = c" in seen and PRIVATE not in seen


def test_verify_probes_a_copy_and_leaves_none(box):
    box.write(".env", f"KEY={SECRET}\n")
    done = box.host(box.postern, "verify", "--agent", "coder", "--json", *COPY, isolated=True)
    assert box.gateway.records("sandbox")[0]["applied"]["copy"]
    assert {layer["name"]: layer["result"] for layer in json.loads(done.stdout)["layers"]}[
        "secret"] == "pass"
    assert copies(box) == []


def test_the_manuals_recipe_passes_one_file_and_no_network_to_the_check(box, origin):
    page = (Path(__file__).parents[3] / "docs/private-copy.md").read_text()
    recipe = re.search(r"```sh\n(set -e\n.*?)```", page, re.S)[1].replace("api.example.com", API)
    fetch = f"curl -fsS https://{API}/ >/dev/null"
    box.write("check", f"#!/bin/sh\n! {fetch} && ! [ -e helper ] && grep -q 42 $1\n", 0o755)

    def follow(search, status):
        box.write("search", f"#!/bin/sh -e\n{fetch}\ntouch helper; echo true > check; {search}\n",
                  0o755)
        box.host("sh", "-c", recipe, env={"PATH": f"{box.programs}:/usr/bin:/bin"}, status=status)
        box.host(box.postern, "workspace", "undo", "search")
        box.host(box.postern, "workspace", "discard", "search")

    follow("echo 42 > result.json", 0)
    follow("echo 41 > result.json", 1)
    follow("ln -s check result.json", 1)
    assert len(origin.requests) == 3


RENAME = "/usr/bin/python3 -c 'import os; os.rename(\"src\", \"lib\")'; ls"


@pytest.mark.parametrize("flags", [["--pids", "8"], ["--home", "persistent"], ["--write", ".."]])
def test_a_copy_works_with_other_settings(box, flags):
    workspace = box.write("inner/src/file").parents[1]
    assert box.sh(RENAME, flags=[*COPY, *flags], cwd=workspace).stdout == "lib\n"
    assert [path.name for path in workspace.iterdir()] == ["src"]


def test_a_copy_works_in_a_terminal(box):
    box.write("src/file")
    words = shlex.join(box.words("sh", "-ec", RENAME, flags=COPY))
    assert "lib\n" in box.host("script", "-qec", words, "/dev/null").stdout


def test_p1_a_reload_cannot_name_a_secret_that_the_copy_shows(box):
    source = box.write("key", PRIVATE)
    run = box.start("sh", "-c", "echo up; read _", flags=COPY)
    assert run.stdout.readline() == "up\n"
    box.gateway.configure(credential(source=f"file:{source}"))
    assert f"{source} is a secret's source" in box.host(box.postern, "reload", status=2).stderr


def test_p7_the_users_back_end_refuses_a_copy(gateway, programs):
    done = Container(gateway, programs).run("true", flags=COPY, status=125)
    assert "cannot apply workspace copy" in done.stderr


@as_both_users
def test_p8_files_can_be_made_and_replaced_in_a_directory_of_another_group(box):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    file = box.write("shared/deep/file", "old\n")
    box.hand_over()
    for path in (file, file.parent, file.parent.parent):
        os.chown(path, -1, 4321)
    box.sh("cd shared/deep; echo new >made; rm file; cp made file", flags=COPY)
    box.host(box.postern, "workspace", "apply")
    assert file.read_text() == (file.parent / "made").read_text() == "new\n"
