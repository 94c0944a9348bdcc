"""P8: the same random file operations, in a copy and in a plain directory, have the same result."""

import os
import random

import pytest

from harness.review import contents, workspace
from sampling import sample

# Few names, so that paths collide and change type. It prints the tree that it finds, and what each
# operation did.
OPERATIONS = """
import os, random, shutil, sys, zlib
pick = random.Random(sys.argv[1])
os.umask(0o022)

for top, directories, files in os.walk("."):
    directories.sort()
    for name in sorted(directories + files):
        at = os.path.join(top, name)
        data = (os.readlink(at) if os.path.islink(at) else
                None if name in directories else zlib.crc32(open(at, "rb").read()))
        print(ascii(at), oct(os.lstat(at).st_mode), data)

def path():
    names = ["a", "b", "c d", "\\udcff\\n"]
    while True:
        chosen = os.path.join(*pick.choices(names, k=pick.choice([1, 2, 2, 3, 3])))
        above = os.path.dirname(chosen)
        if os.path.realpath(above) == os.path.abspath(above):
            return chosen

def plain():
    chosen = path()
    if os.path.islink(chosen):
        raise OSError()
    return chosen

def write(mode):
    chosen = plain()
    os.makedirs(os.path.dirname(chosen) or ".", exist_ok=True)
    with open(chosen, mode) as file:
        file.write(pick.choice([b"", b"one\\n", b"two\\n", pick.randbytes(5000)]))

operations = {
    "write": lambda: write("wb"),
    "append": lambda: write("ab"),
    "overwrite": lambda: write("r+b"),
    "mkdir": lambda: os.makedirs(path()),
    "unlink": lambda: os.unlink(path()),
    "rmtree": lambda: shutil.rmtree(plain()),
    "rename": lambda: os.rename(path(), path()),
    "symlink": lambda: os.symlink(pick.choice(["missing", "a", "../b"]), path()),
    "chmod": lambda: os.chmod(plain(), pick.choice([0o700, 0o755, 0o750])),
    "touch": lambda: os.utime(plain()),
}
for name in pick.choices(list(operations), [5, 2, 1, 3, 3, 1, 3, 1, 1, 1], k=int(sys.argv[2])):
    try:
        operations[name]()
        print(name)
    except OSError:
        print(name, "failed")
"""


class Trial:
    """Each public method is a step that the seed may choose. `plain` has what the copy should."""

    def __init__(self, box, seed):
        self.box, self.pick = box, random.Random(seed)
        self.plain = box.home / "plain"
        self.plain.mkdir()
        self.name, self.origin = "work", None
        self.applies = []  # the copy, the host's contents before, and a backup if it was edited
        self._change_both(150)

    def _operate(self, arguments, directory):
        return self.box.host("/usr/bin/python3", "-c", OPERATIONS, *arguments, cwd=directory).stdout

    def _change_both(self, count):
        arguments = self.pick.random(), count
        assert self._operate(arguments, self.plain) == self._operate(arguments, self.box.workspace)

    def _apply(self, name, expected):
        before = contents(self.box.workspace)
        if "Applied" in workspace(self.box, "apply", name).stdout:
            self.applies.append([name, before, None])
        assert contents(self.box.workspace) == expected

    def run(self):
        arguments = self.pick.random(), self.pick.choice([5, 30, 80])
        before = contents(self.box.workspace)
        inside = self.box.python(OPERATIONS, *arguments,
                                 flags=["--workspace", "copy", "--copy", self.name]).stdout
        assert inside == self._operate(arguments, self.plain)
        assert contents(self.box.workspace) == before

    def snapshot(self):
        workspace(self.box, "snapshot", self.name)

    def fork(self):
        source = self.name
        if self.pick.random() < 0.5:
            source = workspace(self.box, "snapshot", source).stdout.strip()
        self.origin = self.name, contents(self.plain)
        self.name += "f"
        workspace(self.box, "fork", source, self.name)

    def apply(self):
        self._apply(self.name, contents(self.plain))

    def apply_origin(self):
        if self.origin and not any(name == self.name for name, _, _ in self.applies):
            self._apply(*self.origin)

    def apply_and_edit(self):
        self.apply()
        self.origin = None
        if self.applies and not self.applies[-1][2]:
            self.applies[-1][2] = self.box.home / f"backup-{len(self.applies)}"
            self.box.host("cp", "-a", self.box.workspace, self.applies[-1][2])
        self._change_both(20)

    def undo(self, despite_edits=False):
        if not self.applies or self.applies[-1][2] and not despite_edits:
            return
        name, before, backup = self.applies.pop()
        if backup:
            self.box.host("sh", "-ec", f"rm -rf ./*; cp -a {backup}/. .")
        workspace(self.box, "undo", name)
        assert contents(self.box.workspace) == before


@pytest.mark.parametrize("seed", sample(range(int(os.environ.get("POSTERN_TEST_SEEDS", 4))), 0))
def test_p8_apply_gives_the_plain_result_and_undo_the_original(box, seed):
    trial = Trial(box, seed)
    steps = ["snapshot", "fork", "apply", "apply_origin", "apply_and_edit", "undo"]
    for _ in range(6):
        trial.run()
        print("ran")
        for step in trial.pick.choices(steps, [1, 2, 2, 3, 2, 3], k=trial.pick.randrange(4)):
            print(step)
            getattr(trial, step)()
    trial.apply()
    while trial.applies:
        trial.undo(despite_edits=True)
