"""What a running private copy shows of the hidden files that the host creates (P1)."""

import select
import signal

import pytest

from harness import TIMEOUT, eventually

COPY = ["--workspace", "copy", "--copy", "one"]
PRIVATE = "made-up-private-value"
SHELL = 'echo up; while read -r line; do eval "$line" 2>&1; echo; echo done; done'


class Shell:
    def __init__(self, box, *flags):
        self.process = box.start("sh", "-c", SHELL, flags=[*COPY, *flags])
        assert self.process.stdout.readline() == "up\n", self.process.stderr.read()

    def __call__(self, line):
        print(line, file=self.process.stdin, flush=True)
        lines = iter(self.process.stdout.readline, "")
        return "".join(iter(lines.__next__, "done\n")).strip()

    def end(self):
        return self.process.communicate(timeout=TIMEOUT)[1]


def create(box, path):
    box.host("sh", "-ec", f"mkdir -p $(dirname {path}); echo KEY={PRIVATE} > {path}")


@pytest.mark.parametrize("hidden, made", [("keys", "keys/id"), ("a/b/key", "a/b/key")])
def test_p1_a_hide_path_that_was_absent_stays_absent(box, hidden, made):
    box.write("file")
    shell = Shell(box, "--hide", hidden)
    create(box, made)
    assert "No such file" in shell(f"cat {made}")
    assert shell("ls") == "file"


def test_the_agent_can_work_beside_an_absent_hide_path(box):
    box.sh("mkdir keys; echo x > keys/id; echo x > keys/notes", flags=[*COPY, "--hide", "keys/id"])
    box.host(box.postern, "workspace", "apply")
    assert [path.name for path in (box.workspace / "keys").iterdir()] == ["notes"]


def await_mask(box, path):
    """From outside, since a look from inside could read the file before it is covered."""
    mask = box.gateway.state / "workspaces/one/mounts/0/masks" / path
    eventually(mask.exists, f"a mask for {path}")


@pytest.mark.parametrize("path", [".env", "app/.env", "new/deep/.env"])
@pytest.mark.parametrize("before", ["true", "ls app", "cat {path}"],
                         ids=["not looked up", "listed", "known to be absent"])
def test_p1_a_hidden_file_that_the_host_creates_is_covered(box, path, before):
    box.write("app/file")
    shell = Shell(box)
    shell(before.format(path=path))
    # A file that appears together with its directory counts as read, and pauses the run.
    box.host("mkdir", "-p", "new/deep")
    create(box, "later.env")
    await_mask(box, "later.env")
    create(box, path)
    await_mask(box, path)
    assert PRIVATE not in shell(f"cat {path}; mv {path} moved; cat moved {path}")
    assert "No such file" in shell(f"rm -rf ./* .env; cat {path}")
    shell.end()
    box.host(box.postern, "workspace", "apply", status=None)
    assert PRIVATE in (box.workspace / path).read_text()


def test_p8_the_agents_own_file_stays_when_the_host_creates_one_of_that_name(box):
    shell = Shell(box)
    shell("echo MINE=1 > .env")
    create(box, ".env")
    await_mask(box, ".env")
    assert shell("cat .env") == "MINE=1"
    assert "No such file" in shell("rm .env; cat .env")


def test_a_stand_in_from_mid_run_is_no_change_of_the_agents(box):
    shell = Shell(box)
    create(box, ".env")
    await_mask(box, ".env")
    assert shell("cat .env") == "KEY=postern-hidden"
    assert "no changes" in shell.end()


@pytest.mark.parametrize("use", ["cat .env", "chmod 600 .env", "mv .env moved", "ln .env linked"])
def test_p1_a_file_that_is_read_or_copied_up_before_its_mask_freezes_the_run(box, use):
    shell = Shell(box)
    shell.process.send_signal(signal.SIGSTOP)  # lets the agent win the race
    create(box, ".env")
    print(f"{use} >/dev/null; echo >used", file=shell.process.stdin, flush=True)
    eventually((box.gateway.state / "workspaces/one/mounts/0/0/used").exists, "the use")
    shell.process.send_signal(signal.SIGCONT)
    assert select.select([shell.process.stderr], [], [], TIMEOUT)[0]
    assert "may have been read" in shell.process.stderr.readline()
