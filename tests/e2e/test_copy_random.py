"""P8: the same random file operations, in a copy and in a plain directory, have the same result."""

import os

import pytest

from harness.review import contents, workspace

# Few names, so that paths collide and change type. It prints what each operation did.
OPERATIONS = """
import os, random, shutil, sys
pick = random.Random(sys.argv[1])
os.umask(0o022)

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


@pytest.mark.parametrize("seed", range(int(os.environ.get("POSTERN_TEST_SEEDS", 4))))
def test_p8_apply_gives_the_plain_result_and_undo_the_original(box, seed):
    plain = box.home / "plain"
    plain.mkdir()
    for directory in (plain, box.workspace):
        box.host("/usr/bin/python3", "-c", OPERATIONS, seed, 150, cwd=directory)
    states = [contents(box.workspace)]

    # Runs follow a snapshot, an apply, an undo or just another run, in an order that the seed sets.
    for turn in range(5):
        arguments = f"{seed}.{turn}", 80
        expected = box.host("/usr/bin/python3", "-c", OPERATIONS, *arguments, cwd=plain).stdout
        assert box.python(OPERATIONS, *arguments,
                          flags=["--workspace", "copy", "--copy", "work"]).stdout == expected
        assert contents(box.workspace) == states[-1]
        between = "apply" if turn == 4 else ["snapshot", "apply", "undo", None][(seed + turn) % 4]
        if between == "snapshot":
            workspace(box, "snapshot", "work")
        elif between:
            workspace(box, "apply")
            assert contents(box.workspace) == contents(plain) != states[-1]
            states.append(contents(plain))
        if between == "undo":
            workspace(box, "undo")
            states.pop()

    while len(states) > 1:
        workspace(box, "undo")
        states.pop()
        assert contents(box.workspace) == states[-1]
