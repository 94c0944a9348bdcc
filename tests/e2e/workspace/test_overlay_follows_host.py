"""What the host changes in mid-run shows in an overlay, and opens no way to a hidden file."""

import pytest

from harness import eventually
from harness.live import LiveRun
from sampling import as_user_only

pytestmark = as_user_only
COPY = ["--workspace", "copy", "--copy", "one"]
PRIVATE = "made-up-private-value"


def await_mask(box, path):
    """From outside, since a look from inside could read the file before it is covered."""
    eventually((box.gateway.state / "workspaces/one/mounts/0/masks" / path).exists, "a mask")


def test_p8_files_that_the_agent_has_not_written_follow_the_host(box):
    for name in ("replaced", "removed", "written", "deep/directory/file"):
        box.write(name, "old\n")
    run = LiveRun(box, *COPY)
    look = "cat replaced removed written new deep/directory/file 2>/dev/null"
    run.sh(f"echo agent >written; {look}")
    run.host("""sed -i s/old/replaced/ replaced written; rm -r removed deep/directory
        mkdir deep/directory; echo new | tee new >deep/directory/file""")
    eventually(lambda: run.sh(look).split() == ["replaced", "agent", "new", "new"], "the changes")


def test_p8_the_agent_does_not_revert_the_users_switch_from_a_subdirectory(box):
    box.write("~/.gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    for path in ("api/file", "web/file"):
        box.write(path, "one\n")
    box.host("sh", "-ec", """git init -qb main; git add -A; git commit -qm first
        git switch -qc other; echo two | tee api/file >api/new; git add -A; git commit -qm second
        git switch -q main""")
    box.workspace /= "web"
    run = LiveRun(box)
    run.sh("cat ../api/file ../api/new")
    run.host("git switch -q other")
    eventually(lambda: run.sh("cat ../api/file ../api/new") == "two\ntwo", "the switch")
    assert run.sh("git status --short") == "" and "held" not in run.finish()


def test_p1_hidden_files_stay_hidden_when_the_overlay_is_refreshed(box):
    box.write("app/.env", f"KEY={PRIVATE}\n")
    box.write("in/file")
    run = LiveRun(box, *COPY)
    run.sh("cd in; cat .env ../app/.env")  # its working directory stays cached, without masks
    run.host(f"sed -i s/KEY/NEW/ app/.env; echo KEY={PRIVATE} >in/.env")
    await_mask(box, "in/.env")
    run.host("rm in/.env; touch in/removed")
    eventually(lambda: "removed" in run.sh("ls"), "the removal")
    run.sh("rm .env")
    run.host(f"echo AGAIN={PRIVATE} >in/.env")
    upper = box.gateway.state / "workspaces/one/mounts/0/0/in/.env"
    eventually(upper.exists, "a second stand-in")
    assert run.sh("cat .env ../app/.env") == "AGAIN=postern-hidden\nKEY=postern-hidden"


def test_p1_a_stand_in_is_placed_though_the_agent_renamed_a_directory_above_the_copy(box):
    box.workspace = box.write("~/a/b/project/in/file").parent.parent
    run = LiveRun(box, *COPY)
    assert run.sh("cd in; mv ~/a ~/renamed") == ""
    run.host(f"echo KEY={PRIVATE} >in/.env")
    await_mask(box, "in/.env")
    assert run.sh("cat .env") == "KEY=postern-hidden"


def test_p1_a_directory_that_the_host_renames_leaves_its_old_path(box):
    box.write("old/file", "text\n")
    run = LiveRun(box, *COPY)
    run.sh("cat old/file")
    run.host("mv old new")
    eventually(lambda: "No such" in run.sh("cat old/file"), "the old path to go")
    run.host(f"echo KEY={PRIVATE} >new/.env")
    await_mask(box, "new/.env")
    assert run.sh("cat old/.env new/.env 2>/dev/null") == "KEY=postern-hidden"


@pytest.mark.parametrize("to", ["new", "../elsewhere"])
def test_p1_renaming_a_directory_that_the_agent_is_in_freezes_the_run(box, to):
    box.write("old/deep/file")
    run = LiveRun(box, *COPY)
    run.sh("cd old/deep")
    run.host(f"mv old {to}")
    run.await_freeze()
    assert f"{box.workspace}/old was moved" in run.said()


def test_p1_a_hidden_file_stays_hidden_when_the_host_renames_its_directory(box):
    box.write("old/deep/.env", f"KEY={PRIVATE}\n")
    run = LiveRun(box, *COPY)
    run.host("mv old new")
    await_mask(box, "new/deep/.env")
    run.await_freeze()
    run.resume()
    assert run.sh("cat new/deep/.env") == "KEY=postern-hidden"
