"""`postern workspace diff` for one change, in a large tree beside a small one."""

import subprocess
from functools import partial
from pathlib import Path

from figure import Figure
from startup import milliseconds
from support import BUILD

SMALL, LARGE, PER_DIRECTORY = 1000, 300_000, 100
EDIT = "for file in 0/*; do echo changed >>$file; done"


def make_copy(home, files):
    """A project with this many files, and a copy in which the first directory's were changed."""
    for number in range(files):
        directory = home / "project" / str(number // PER_DIRECTORY)
        if number % PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        (directory / str(number)).touch()
    subprocess.run(["git", "init", "--quiet", home / "project"], check=True)
    (home / "postern.yaml").write_text("version: 1\n")
    milliseconds([BUILD / "postern", "run", "--workspace", "copy", "--", "sh", "-c", EDIT], home)
    return partial(milliseconds, [BUILD / "postern", "workspace", "diff"], home)


def diff(bench):
    large = max(SMALL, int(LARGE * min(bench.options.scale, 1)))
    baseline = f"{SMALL:,} files"
    with bench.directory() as directory:
        times = bench.take_turns({"Postern": make_copy(Path(directory, "large"), large),
                                  baseline: make_copy(Path(directory, "small"), SMALL)},
                                 3 * bench.options.rounds)
    yield Figure(f"`workspace diff` of {PER_DIRECTORY} changed files among {large:,}", "ms", times,
                 baseline=baseline, at_most=1.5)
