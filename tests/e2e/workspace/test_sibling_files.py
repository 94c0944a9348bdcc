"""P8: a write beside the workspace fails at once, or is kept."""

import re
import stat
from pathlib import Path

import pytest

from harness import eventually

GIT = "git -c user.name=A -c user.email=a@example.test"
COMMIT = f"git init -q -b main; {GIT} commit -q --allow-empty -m first"


def kept(text):
    """By the path inside, where each line says that it is kept."""
    found = re.findall(r"(\S+) was written outside the workspace, and is kept as (\S+)", text)
    return {inside: Path(outside) for inside, outside in found}


def test_a_write_to_the_parent_fails_at_once(box):
    deep = box.write("~/src/work/app/README", "text").parent
    box.host("sh", "-ec", COMMIT, cwd=deep)
    done = box.sh("! git worktree add ../fix; ! touch ../note; touch here ~/.cache", cwd=deep)
    assert done.stderr.count("Read-only file system") == 2 and not kept(done.stderr)
    assert (deep / "here").exists()

    done = box.sh("echo work > ../../note", cwd=deep)
    assert kept(done.stderr)[f"{box.home}/src/note"].read_text() == "work\n"


@pytest.mark.parametrize("place", ["../fix", "/tmp/fix"])
def test_a_worktree_beside_a_workspace_in_the_home_directory_is_kept(box, place):
    box.host("sh", "-ec", COMMIT)
    done = box.sh(f"git worktree add -q {place}; echo work > {place}/uncommitted")
    copy = kept(done.stderr)[place.replace("..", str(box.home))]
    assert (copy / "uncommitted").read_text() == "work\n"
    assert box.host("git", "status", "--short", cwd=copy).stdout == "?? uncommitted\n"


def test_a_copy_is_no_different(box):
    deep = box.write("~/src/app/README").parent
    done = box.sh("! touch ../note; echo work > ~/src/app/new", cwd=deep,
                  flags=["--workspace", "copy"])
    assert "Read-only file system" in done.stderr
    done = box.sh("echo work > ../note", flags=["--workspace", "copy"])
    assert kept(done.stderr)[f"{box.home}/note"].read_text() == "work\n"


def test_settings_caches_and_temporary_files_are_not_kept(box):
    done = box.sh("mkdir ~/.cache ~/go ~/empty; touch ~/.cache/a ~/go/a ~/.history /tmp/a")
    assert done.stderr == "" and not list((box.gateway.state / "kept").glob("*"))


def test_what_is_kept_is_read_as_hostile(box):
    private = box.write("~/private", "not for the agent", 0o600)
    done = box.sh(f"""mkdir -p ../a/closed; cd ../a; echo text > closed/file; mkfifo pipe
        cp /bin/true setuid; chmod 4755 setuid; ln -s {private} link; chmod 0 closed/file closed""")
    copy = kept(done.stderr)[f"{box.home}/a"]
    assert sorted(path.name for path in copy.iterdir()) == ["closed", "link", "setuid"]
    assert (copy / "closed/file").read_text() == "text\n" and (copy / "link").is_symlink()
    assert not (copy / "setuid").stat().st_mode & stat.S_ISUID


def test_it_is_kept_when_run_is_killed(box):
    run = box.start("sh", "-ec", "echo work > ../note; echo ready; sleep 60")
    assert run.stdout.readline() == "ready\n"
    run.kill()
    copy = kept(run.stderr.read())[f"{box.home}/note"]
    assert eventually(copy.read_text, "the copy") == "work\n"


def test_what_is_kept_takes_no_more_room_than_it_took_inside(box):
    done = box.sh("""mkdir -p ../a/b; cd ../a; head -c 1M /dev/zero >big; truncate -s 8M sparse
        for n in $(seq 50); do ln big b/$n; done; ln big ../other""")
    copy = kept(done.stderr)[f"{box.home}/a"]
    assert (copy / "b/50").stat().st_nlink == 52 and (copy / "sparse").stat().st_size == 2 ** 23
    assert int(box.host("du", "-sk", copy.parent).stdout.split()[0]) < 1500


def test_what_lies_too_deep_to_keep_is_named_and_the_rest_is_kept(box):
    done = box.sh(f"mkdir -p ../a/{'d/' * 260}; touch ../a/{'d/' * 260}file; echo work >../a/z")
    assert f"cannot keep all of {box.home}/a" in done.stderr
    assert (kept(done.stderr)[f"{box.home}/a"] / "z").read_text() == "work\n"
