"""The everyday loop: run in a copy, apply, work on the host, resume the copy and apply again."""

import pytest

from harness.review import changed, contents, in_copy, workspace

SHOW = "find . -type f | sort | xargs -r grep ^ /dev/null"


def on_host(box, script):
    return box.host("sh", "-ec", script).stdout


@pytest.mark.parametrize("is_frozen", [False, True])
def test_p8_what_was_applied_is_read_from_the_host_again(box, is_frozen):
    for path in ("edited", "deleted", "touched", "tree/old", "remade/old", "later"):
        box.write(path, "host\n")
    before = contents(box.workspace)
    in_copy(box, """echo agent | tee edited added later; rm -r deleted tree remade; touch touched
        mkdir remade new; echo agent | tee remade/file new/file""")
    if is_frozen:
        workspace(box, "snapshot", "work", "first")
    workspace(box, "apply", "edited", "added", "deleted", "tree", "remade", "new")
    on_host(box, """rm -r added new; mkdir tree
        echo user | tee edited deleted touched tree/mine remade/mine""")
    expected = on_host(box, SHOW).replace("later:host", "later:agent")
    assert in_copy(box, SHOW).stdout == expected
    assert changed(box) == ["modified later +1 -1"]

    in_copy(box, "for f in edited touched added tree/mine; do echo more >>$f; done; rm remade/mine")
    expected = in_copy(box, SHOW).stdout
    workspace(box, "apply")
    assert on_host(box, SHOW) == expected and "edited:user\n./edited:more" in expected

    workspace(box, "undo")
    on_host(box, "rm -r edited deleted tree remade/mine; echo host >touched")
    workspace(box, "undo")
    assert contents(box.workspace) == before
    assert in_copy(box, "cat new/file edited; ls deleted", status=None).stdout == (
        "agent\nuser\nmore\n")
    if is_frozen:
        workspace(box, "fork", "work@first", "early")
        assert in_copy(box, "cat edited added", "early").stdout == "agent\nagent\n"


def test_p8_an_edit_during_the_resumed_run_is_still_a_conflict(box):
    in_copy(box, "echo 1 | tee same stale touched")
    workspace(box, "apply")
    box.write("stale", "2\n")
    run = box.start("sh", "-ec", "echo agent | tee -a same stale touched; read _",
                    flags=["--workspace", "copy", "--copy", "work"])
    assert run.stdout.readline() == "agent\n"
    on_host(box, "echo user | tee same stale; touch touched")
    run.communicate("\n")
    assert changed(box) == ["modified same +2 -1 (conflict: you changed it too)",
                            "modified stale +2 -1 (conflict: you changed it too)",
                            "modified touched +1 -0"]


def test_p1_an_applied_file_that_got_a_secret_is_hidden_in_the_resumed_copy(box):
    in_copy(box, "mkdir app; echo PORT=1 >app/.env")
    workspace(box, "apply")
    box.write("app/.env", "PORT=1\nKEY=made-up-value\n")
    assert in_copy(box, "cat app/.env").stdout == "PORT=1\nKEY=postern-hidden\n"


def test_resuming_adds_no_layers_and_lists_no_deleted_file(box):
    in_copy(box, "touch first")
    workspace(box, "apply")
    for script in ("mkdir new; touch new/a new/b; chmod 555 new", "chmod 755 new; rm new/a",
                   "chmod 550 new", "true"):
        in_copy(box, script)
    assert len(list(next(box.home.rglob(".layers")).iterdir())) == 2
    workspace(box, "undo")
    assert in_copy(box, "ls first new; stat -c %a new").stdout == "first\n\nnew:\nb\n550\n"


def test_p8_what_both_sides_changed_alike_is_the_users_to_change_again(box):
    in_copy(box, "mkdir tree; touch tree/file tree/other")
    workspace(box, "apply")
    on_host(box, "rm tree/file")
    in_copy(box, "rm -r tree; echo same >by-hand")
    box.write("by-hand", "same\n")
    workspace(box, "apply")
    on_host(box, "mkdir tree; touch tree/file; echo later >by-hand")
    assert changed(box) == []
    assert in_copy(box, SHOW).stdout == "./by-hand:later\n"
