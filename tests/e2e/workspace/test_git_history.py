"""P1: a run does not start if the agent could read a secret from a repository's history."""

import os
import signal

import pytest

from harness import SECRET, credential
from sampling import as_user_only

GIT = "git -c user.name=A -c user.email=a@example.test -c protocol.file.allow=always"
pytestmark = as_user_only


def host(box, script):
    return box.host("sh", "-ec", f'git() {{ command {GIT} "$@"; }}\n{script}')


@pytest.fixture
def repository(box):
    box.write("README", "A project\n")
    host(box, "git init -q -b main; git add .; git commit -qm first")


def assert_stops(box, name="api", **options):
    done = box.run("touch", "ran", status=125, **options)
    assert f'the secret of credential "{name}" is in the history' in done.stderr
    assert not (box.workspace / "ran").exists()
    return done.stderr


@pytest.mark.parametrize("script", [
    "git add -f old; git commit -qm oops; git rm -q old; git commit -qm gone",
    "git add -f old; git commit -qm oops; git rm -q old; git commit -qm gone; git gc -q",
    "git add -f old; git reset -q; rm old",
    "git stash -qu",
    "git commit -q --allow-empty -F old; rm old",
    "git init -q inner; mv old inner; cd inner; git add .; git commit -qm oops; rm old",
    "git add -f old; rm old .git/HEAD",
    "git init -q --object-format=sha256 inner; mv old inner; cd inner; git add .; rm old",
    """git init -q ../lib; mv old ../lib; (cd ../lib; git add .; git commit -qm oops
       git rm -q old; git commit -qm gone); git submodule -q add ../lib lib""",
], ids=["removed", "packed", "unreachable", "stashed", "message", "nested", "no HEAD", "sha256",
        "submodule"])
def test_p1_a_secret_in_any_object_stops_the_launch(box, repository, script):
    box.run("true")
    box.write("old", f"{'.' * 1048570}{SECRET}\n")
    host(box, script)
    assert_stops(box)


def test_p1_a_committed_source_file_stops_run_and_fails_verify(box, repository):
    box.write(".env", "KEY=made-up-committed-key\n")
    box.gateway.configure(credential(source=f"dotenv:{box.workspace}/.env#KEY"))
    box.run("true")
    host(box, "git add -f .env; git commit -qm oops")
    message = assert_stops(box)
    command = message.split("`")[1]
    assert "oops" in host(box, command).stdout and "made-up-committed-key" not in message
    verified = box.host(box.postern, "verify", "--agent", "coder", status=1, isolated=True)
    assert "is in the history" in verified.stderr


def test_p1_a_new_secret_is_looked_for_in_what_was_clean(box, repository):
    box.write("notes", "made-up-next-key")
    host(box, "git add .; git commit -qm notes; git rm -q notes; git commit -qm gone")
    box.run("true")
    box.gateway.env["OTHER_SECRET"] = "made-up-next-key"
    assert_stops(box, "other")


def test_a_hidden_history_or_one_that_is_not_shown_does_not_count(box, repository):
    box.write("old", SECRET)
    host(box, "git add .; git commit -qm oops; rm old")
    assert_stops(box, flags=["--workspace", "read"])
    assert_stops(box, flags=["--workspace", "copy"])
    assert_stops(box, cwd=box.write("apps/web/README").parent)
    box.sh("! git log", flags=["--hide", ".git"])
    box.run("true", flags=["--workspace", "none"])


def test_a_password_that_is_a_word_counts_only_as_a_whole_value(box, repository):
    box.gateway.env["OTHER_SECRET"] = "postgres"
    box.write("compose.yaml", "image: postgres:16\n# postgres\n")
    host(box, "git add .; git commit -qm compose")
    box.run("true")
    box.write("compose.yaml", 'PASSWORD: "postgres"\n')
    host(box, "git commit -qam password")
    assert_stops(box, "other")


def test_objects_that_were_clean_are_not_read_again(box, repository):
    box.run("true")
    name = host(box, "git rev-parse HEAD:README").stdout.strip()
    damaged = box.workspace / ".git/objects" / name[:2] / name[2:]
    host(box, "git commit -q --allow-empty -m second")
    whole = damaged.read_bytes()
    os.chmod(damaged, 0o644)
    damaged.write_bytes(whole[:-6] + b"damage")
    box.run("true")

    host(box, f"rm -r {box.gateway.state}/history")
    assert "cannot search the history" in box.run("true", status=125).stderr


def test_a_named_pipe_among_the_objects_cannot_stall_the_launch_in_silence(box, repository):
    box.sh("git gc -q; mkfifo .git/objects/info/alternates")
    assert "alternates is not a regular file" in box.run("true", status=125).stderr

    host(box, "cd .git/objects; mv info/alternates $(ls pack/*.idx)")
    run = box.start("touch", "ran")
    assert "searching the history" in run.stderr.readline()
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    assert not (box.workspace / "ran").exists()
