"""Applying a copy and its forks in turn."""

import pytest

from harness.review import changed, contents, in_copy, workspace


def texts(box):
    return {path: data.decode().strip() for path, (_, data) in contents(box.workspace).items()
            if data is not None}


@pytest.fixture
def before(box):
    for path in ("edited", "restored", "tree/file"):
        box.write(path, "host\n")
    in_copy(box, """mkdir new; rm -r restored tree
        echo origin | tee edited kept dropped new/file""", "origin")
    return contents(box.workspace)


FORK = "rm -r dropped new; mkdir tree; echo fork | tee -a edited restored tree/file"
FORKS_FILES = {"edited": "origin\nfork", "kept": "origin", "restored": "fork", "tree/file": "fork"}


@pytest.mark.parametrize("first, second", [("origin", "fork"), ("fork", "origin")])
def test_p8_a_fork_and_its_origin_give_the_forks_files_in_either_order(box, before, first, second):
    workspace(box, "fork", "origin", "fork")
    in_copy(box, FORK, "fork")
    workspace(box, "apply", first)
    between = contents(box.workspace)
    workspace(box, "apply", second)
    assert texts(box) == FORKS_FILES and not (box.workspace / "new").exists()
    assert changed(box, "origin") == changed(box, "fork") == []

    if first == "origin":
        assert "undo fork` first" in workspace(box, "undo", "origin", status=1).stderr
        workspace(box, "undo")
        assert contents(box.workspace) == between
    workspace(box, "undo")
    assert contents(box.workspace) == before
    workspace(box, "apply", "origin")
    workspace(box, "discard", "origin")
    workspace(box, "apply", "fork")
    assert texts(box) == FORKS_FILES


def test_p8_siblings_conflict_only_where_both_changed_the_origins_version(box, before):
    workspace(box, "fork", "origin", "one")
    workspace(box, "fork", "origin", "two")
    in_copy(box, "echo one | tee edited both dropped; echo same >kept; rm -r new", "one")
    in_copy(box, "touch edited; echo two | tee restored both; echo same >kept; rm dropped", "two")
    workspace(box, "apply", "one")
    assert changed(box, "two") == ["modified both +1 -1 (conflict: you changed it too)",
                                   "deleted dropped +0 -1 (conflict: you changed it too)",
                                   "added restored +1 -0"]
    workspace(box, "apply", "two", "--force")
    assert texts(box) == {"edited": "one", "both": "two", "kept": "same", "restored": "two"}
    assert in_copy(box, "cat edited; ls", "two").stdout == "one\nboth\nedited\nkept\nrestored\n"


def test_p8_the_users_edit_after_the_origins_apply_is_a_conflict_for_the_fork(box, before):
    workspace(box, "fork", "origin", "fork")
    in_copy(box, FORK, "fork")
    workspace(box, "apply", "origin", "edited", "dropped")
    box.write("dropped", "user\n")
    assert [line for line in changed(box, "fork") if "conflict" in line or "kept" in line] == [
        "deleted dropped +0 -1 (conflict: you changed it too)", "added kept +1 -0"]


def test_a_fork_of_a_snapshot_goes_back_to_it(box, before):
    workspace(box, "snapshot", "origin", "good")
    in_copy(box, "echo bad >edited; rm kept", "origin")
    workspace(box, "apply")
    workspace(box, "fork", "origin@good", "again")
    workspace(box, "apply", "again")
    assert texts(box) == dict.fromkeys(["edited", "kept", "dropped", "new/file"], "origin")


def test_a_copy_with_the_most_layers_runs_and_takes_no_more(box, before):
    description = next(box.home.rglob("origin/copy"))
    for number in range(489):
        (description.parents[1] / f".layers/{number}/0").mkdir(parents=True)
    description.write_text(description.read_text() + "".join(f"layer={n}\0" for n in range(489)))
    assert in_copy(box, "cat kept", "origin").stdout == "origin\n"
    assert "at most 490 layers" in workspace(box, "snapshot", "origin", status=1).stderr
    workspace(box, "apply")
    assert texts(box)["kept"] == "origin"


def test_p8_a_file_that_the_fork_removed_and_later_made_again_is_no_conflict(box, before):
    workspace(box, "fork", "origin", "fork")
    in_copy(box, "rm -r new", "fork")
    in_copy(box, "mkdir new; echo fork >new/file", "fork")
    workspace(box, "apply", "origin")
    assert changed(box, "fork") == ["modified new/file +1 -1"]
