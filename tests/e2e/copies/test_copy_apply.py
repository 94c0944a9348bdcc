"""`postern workspace apply` and `undo`: hostile copies, conflicts and applying in parts."""

import os
import shutil

import pytest

from harness import eventually
from harness.review import changed, contents, in_copy, listed, workspace
from sampling import as_both_users


@pytest.fixture
def project(box):
    for path in ("a", "b", "c", "src/one", "src/two", "src/deep/three"):
        box.write(path, f"{path}\n")
    box.hand_over()
    return box.workspace


def during_a_run(box, script, action):
    """Calls `action` after the script, while the run goes on."""
    run = box.start("sh", "-ec", f"{script}; echo ready; read _",
                    flags=["--workspace", "copy", "--copy", "work"])
    assert run.stdout.readline() == "ready\n", run.stderr.read()
    action(run)
    run.communicate("\n")


def test_p8_deleting_everything_spares_hidden_files(box, project):
    box.write(".env", "KEY=made-up-value-one\n")
    box.write("src/deep/.env.local", "KEY=made-up-value-two\n")
    before = contents(project)
    in_copy(box, "rm -rf ./* .env")
    assert contents(project) == before
    assert "made-up-value" not in workspace(box, "diff").stdout

    said = workspace(box, "apply", "--guarded", "--force").stderr
    kept = (".env", "src", "src/deep", "src/deep/.env.local")
    assert contents(project) == {path: before[path] for path in kept}
    assert "left out .env (hidden" in said and "left out src/deep/.env.local (hidden" in said
    workspace(box, "undo")
    assert contents(project) == before


def test_p8_a_hidden_file_is_not_replaced_and_its_mask_is_not_applied(box, project):
    box.write(".env", "KEY=made-up-value-one\n")
    box.write("src/.env", "KEY=made-up-value-two\n")
    in_copy(box, "rm .env; echo KEY=x >.env; mv src moved; echo PORT=1 >moved/deep/.env")
    workspace(box, "apply")
    assert (project / ".env").read_text() == "KEY=made-up-value-one\n"
    assert os.listdir(project / "src") == [".env"]
    assert sorted(os.listdir(project / "moved")) == ["deep", "one", "two"]
    assert (project / "moved/deep/.env").read_text() == "PORT=1\n"


def test_p8_a_file_cannot_replace_the_directory_of_a_hidden_file(box, project):
    box.write("src/.env", "KEY=made-up-value\n")
    before = contents(project)
    in_copy(box, "rm -r src; ln -s /tmp src; echo new >a")
    for flags in ([], ["--force"]):
        assert "src (conflict: the directory" in workspace(box, "apply", *flags, status=1).stderr
    assert contents(project) == before


def test_p8_a_credential_file_made_after_the_run_is_neither_shown_nor_replaced(box, project):
    in_copy(box, "echo PORT=1 >.env")
    box.write(".env", "KEY=made-up-value\n")
    assert "made-up-value" not in workspace(box, "diff").stdout
    workspace(box, "apply", "--force")
    assert (project / ".env").read_text() == "KEY=made-up-value\n"


def test_a_directory_that_was_made_again_loses_only_what_it_lacks(box, project):
    in_copy(box, "rm -r src; mkdir -p src/deep; echo src/one >src/one; echo new >src/new")
    assert changed(box) == ["deleted src/deep/three +0 -1", "added src/new +1 -0",
                            "deleted src/two +0 -1"]
    inode = (project / "src/one").stat().st_ino
    workspace(box, "apply")
    assert sorted(contents(project / "src")) == ["deep", "new", "one"]
    assert (project / "src/one").stat().st_ino == inode


@as_both_users
def test_special_files_and_bits_are_dropped_and_closed_directories_are_read(box, project):
    in_copy(box, """mkfifo pipe; rm a; mkfifo a; echo x >suid; chmod 6755 suid
        mkdir -p shut/inner; echo y >shut/inner/file; chmod 0 shut/inner/file shut/inner shut""")
    assert "left out pipe (special" in workspace(box, "apply").stderr
    found = contents(project)
    assert "pipe" not in found and found["a"] == ("-rw-r--r--", b"a\n")
    assert found["suid"] == ("-rwxr-xr-x", b"x\n")
    assert found["shut/inner/file"] == ("-r--------", b"y\n")
    workspace(box, "undo")
    assert not (project / "shut").exists()
    workspace(box, "discard")
    assert listed(box) == {}


def test_a_tree_of_any_depth_and_a_huge_sparse_file_stop_nothing(box, project):
    program = ("import os\nopen('sparse', 'w').truncate(1 << 36)\n"
               "for _ in range(300): os.mkdir('d' * 30); os.chdir('d' * 30)")
    box.python(program, flags=["--workspace", "copy"])
    assert "overlong path" in workspace(box, "diff", "--stat").stdout
    workspace(box, "apply")
    assert (project / "sparse").stat().st_blocks == 0
    workspace(box, "undo")
    assert sorted(os.listdir(project)) == ["a", "b", "c", "src"]
    workspace(box, "discard")
    assert not [path for path in box.home.rglob("d" * 30)]


def test_no_link_is_followed(box, project):
    outside = box.write("~/outside/file", "mine\n").parent
    (project / "way").symlink_to(outside)
    (project / "pointer").symlink_to(outside / "file")
    in_copy(box, f"""rm way pointer; mkdir way; echo agent >way/file; echo agent >pointer
        ln -s {outside}/file leak; echo agent >src/file""")
    assert "mine" not in workspace(box, "diff").stdout
    shutil.rmtree(project / "src")
    (project / "src").symlink_to(outside)
    assert "src (conflict" in workspace(box, "apply", status=1).stderr
    workspace(box, "apply", "--force")
    assert contents(outside) == {"file": ("-rw-r--r--", b"mine\n")}
    assert (project / "way/file").read_text() == (project / "pointer").read_text() == "agent\n"
    assert os.readlink(project / "leak") == f"{outside}/file"


def test_guarded_files_need_the_flag(box, project):
    box.host("git", "init", "-q")
    box.host("git", "config", "core.hooksPath", "tools/hooks")
    box.write("settings/tasks.json", "{}")
    (project / ".vscode").symlink_to("settings")
    guarded = [".mcp.json", "src/.cursor/mcp.json", ".git/hooks/pre-commit",
               "tools/hooks/pre-commit", "settings/launch.json"]
    in_copy(box, f"""for f in {" ".join(guarded)}; do mkdir -p $(dirname $f); echo run >$f; done
        echo new >a""")
    assert "--guarded" in workspace(box, "apply").stderr
    assert (project / "a").read_text() == "new\n"
    assert not [path for path in guarded if (project / path).exists()]
    workspace(box, "apply", "--guarded")
    assert all((project / path).read_text() == "run\n" for path in guarded)


def test_a_link_on_the_way_to_a_guarded_path_is_guarded(box, project):
    box.host("git", "init", "-q")
    box.host("git", "config", "core.hooksPath", "tools/hooks")
    in_copy(box, "mkdir -p other/hooks; echo run >other/hooks/pre-commit; ln -s other tools")
    workspace(box, "apply")
    assert not (project / "tools/hooks/pre-commit").exists()


def test_a_repository_of_any_name_is_guarded_however_it_is_put_together(box, project):
    box.host("git", "init", "-q", "--bare", "old.git")
    in_copy(box, """git init -q --bare new; git -C new config core.pager planted
        echo ../new >old.git/commondir; mkdir half; cp new/config half
        cp -r new headless; rm headless/HEAD""")
    workspace(box, "apply")
    in_copy(box, "cp old.git/HEAD half; mkdir half/refs", "second")
    workspace(box, "apply", status=1)
    assert os.listdir(project / "half") == ["config"]
    workspace(box, "apply", "--guarded")
    for name, script in [("third", "mkdir half/objects"), ("fourth", "git init -q half/objects")]:
        in_copy(box, script, name)
        workspace(box, "apply", status=None)
    assert sorted(os.listdir(project / "half")) == ["HEAD", "config", "refs"]
    assert not [path for path in ("new/config", "new/HEAD", "old.git/commondir", "headless/config")
                if (project / path).exists()]


def test_a_mask_changes_no_mode(box, project):
    box.write("src/deep/.env", "KEY=made-up-value\n")
    (project / "src/deep").chmod(0o710)
    in_copy(box, "touch src/deep/new")
    assert changed(box) == ["added src/deep/new"]


USER_CHANGES = {
    "edits": ("echo agent >a", "echo user >a", "a"),
    "edits what the agent deleted": ("rm a", "echo user >a", "a"),
    "edits under a deleted directory": ("rm -r src", "echo user >src/one", "src/one"),
    "deletes": ("echo agent >>a", "rm a", "a"),
    "deletes what the agent replaced": ("sed -i s/a/agent/ a", "rm a", "a"),
    "deletes the directory": ("echo agent >src/new", "rm -r src", "src"),
    "creates": ("echo agent >new", "echo user >new", "new"),
    "changes the mode": ("echo agent >a", "chmod +x a", "a"),
    "keeps size and time": ("echo agent >a", "cp -p a ../a; echo u >a; touch -r ../a a", "a"),
    "swaps the directory": ("echo agent >src/one", "mv src ../src; mv ../other src", "src/one"),
}


@pytest.mark.parametrize("when", ["during", "after"])
def test_p8_a_path_that_the_user_changed_too_stops_the_whole_apply(box, when):
    """One run has all of the cases, each in a directory of its own."""
    places = {case: f"{number}/p" for number, case in enumerate(USER_CHANGES)}
    for place in places.values():
        for path in ("a", "src/one", "../other/one"):
            box.write(f"{place}/{path}", f"{path}\n")

    def script(side):
        return "; ".join(f"(cd {places[case]}; {change[side]})"
                         for case, change in USER_CHANGES.items())

    if when == "during":
        # Moving a directory in which the agent wrote freezes the run, so it has to be ended.
        during_a_run(box, f"{script(0)}; touch free",
                     lambda run: (box.host("sh", "-ec", script(1)), run.terminate()))
    else:
        in_copy(box, f"{script(0)}; touch free")
        box.host("sh", "-ec", script(1))
    before = contents(box.workspace)
    said = workspace(box, "apply", status=1).stderr
    assert not [case for case, change in USER_CHANGES.items()
                if f" {places[case]}/{change[2]} (conflict" not in said]
    assert contents(box.workspace) == before

    in_copy(box, "true")
    assert workspace(box, "apply", status=1).stderr == said
    workspace(box, "apply", "free")
    workspace(box, "apply", "--force")
    assert (box.workspace / "0/p/a").read_text() == "agent\n"
    workspace(box, "undo")
    workspace(box, "undo")
    assert contents(box.workspace) == before


def test_p8_the_users_other_changes_are_no_conflict_and_stay(box, project):
    during_a_run(box, "touch a; echo same >b; echo agent >c; rm -r src/deep; touch src/new",
                 lambda _: box.host("sh", "-ec", "echo 1 >src/deep/during; chmod 700 src"))
    box.host("sh", "-ec", "echo user >a; echo same >b; touch c; echo 2 >src/deep/after")
    in_copy(box, "true")
    assert changed(box) == ["modified c +1 -1", "deleted src/deep/three +0 -1", "added src/new"]
    workspace(box, "apply")
    assert (project / "a").read_text() == "user\n"
    assert sorted(os.listdir(project / "src/deep")) == ["after", "during"]
    assert (project / "src").stat().st_mode & 0o777 == 0o700


def test_an_edit_between_runs_that_the_agent_builds_on_is_no_conflict(box, project):
    in_copy(box, "echo agent >a")
    box.write("b", "user\n")
    in_copy(box, "echo agent >>b")
    workspace(box, "apply")
    assert (project / "b").read_text() == "user\nagent\n"


def test_p8_a_killed_run_keeps_its_changes_and_its_conflicts(box, project):
    during_a_run(box, "echo agent >a; echo agent >b", lambda run: run.kill())
    box.write("b", "user\n")
    eventually(lambda: listed(box)["work"]["state"] == "changed", "the end of the run")
    assert changed(box) == ["modified a +1 -1", "modified b +1 -1 (conflict: you changed it too)"]


def test_applying_in_parts_and_undoing_in_turn(box, project):
    states = [contents(project)]
    in_copy(box, "echo 1 >a; rm -r src/deep; mkdir -p x/y; echo 2 >x/y/z; echo 3 >x/w; rm b")
    for words, directory, differing in [(["../x/y/z"], "src", {"x", "x/y", "x/y/z"}),
                                        (["work", "src/", project / "a"], ".",
                                         {"a", "src/deep", "src/deep/three"}),
                                        ([], ".", {"b", "x/w"})]:
        workspace(box, "apply", *words, cwd=project / directory)
        states.append(contents(project))
        assert {path for path, _ in states[-1].items() ^ states[-2].items()} == differing
    assert "Nothing to apply" in workspace(box, "apply").stdout
    assert listed(box)["work"]["state"] == "applied"

    for state in reversed(states[:-1]):
        workspace(box, "undo")
        assert contents(project) == state
    assert "no apply of work to undo" in workspace(box, "undo", status=1).stderr
    workspace(box, "apply")
    assert contents(project) == states[-1]


def test_a_mistyped_or_empty_operand_applies_nothing(box, project):
    in_copy(box, "echo agent >a")
    for words in (["wrok"], ["work", "a", "missing"], [""], ["work", box.home / "postern.yaml"]):
        workspace(box, "apply", *words, status=1)
    assert (project / "a").read_text() == "a\n"


def test_p8_a_resumed_copy_applies_only_what_is_new(box, project):
    before = contents(project)
    in_copy(box, "echo 1 >a; echo 1 >b; echo 1 >new; rm -r src")
    workspace(box, "apply")
    box.write("b", "user\n")
    box.write("src/one", "user\n")
    in_copy(box, "echo 2 >>a; rm new")
    assert changed(box) == ["modified a +1 -0", "deleted new +0 -1"]
    workspace(box, "apply")
    workspace(box, "undo")

    said = workspace(box, "undo", status=1).stderr
    assert " b (conflict" in said and " src/one (conflict" in said
    assert (project / "a").read_text() == "1\n"
    (project / "b").unlink()
    (project / "src/one").unlink()
    workspace(box, "undo")
    assert contents(project) == before
    workspace(box, "apply")
    assert sorted(contents(project)) == ["a", "b", "c"]


def test_p8_undo_keeps_what_the_user_put_in_a_new_directory(box, project):
    in_copy(box, "mkdir new; echo x >new/x; rm a; mkdir a")
    workspace(box, "apply")
    box.write("new/mine")
    box.write("a/mine")
    assert " a (conflict" in workspace(box, "undo", status=1).stderr
    (project / "a/mine").unlink()
    workspace(box, "undo")
    assert os.listdir(project / "new") == ["mine"] and (project / "a").read_text() == "a\n"


@as_both_users
def test_a_change_in_a_read_only_directory_is_applied(box, project):
    (project / "src").chmod(0o555)
    before = contents(project)
    in_copy(box, "chmod u+w src; rm src/one; echo new >src/new; chmod u-w src")
    workspace(box, "apply")
    assert sorted(os.listdir(project / "src")) == ["deep", "new", "two"]
    assert contents(project)["src"] == before["src"]
    workspace(box, "undo")
    assert contents(project) == before


def test_p8_make_rebuilds_after_apply_and_after_undo(box, project):
    os.link(project / "a", box.home / "twin")
    in_copy(box, "echo agent >a; touch -d 2001-01-01 a")
    for command in ("apply", "undo"):
        built = box.write("built")
        os.utime(built, (built.stat().st_mtime - 1,) * 2)
        os.utime(project / "a", (0, 0))
        workspace(box, command)
        assert (project / "a").stat().st_mtime > built.stat().st_mtime
        (box.home / "twin").write_text("edited through another name\n")
    assert (project / "a").read_text() == "a\n"
