"""What a running private copy shows of the hidden files that the host creates (P1)."""

import pytest

from harness import PATIENCE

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
        self.process.communicate(timeout=PATIENCE)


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
