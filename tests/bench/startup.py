"""How long `postern run -- true` takes: beside bare bwrap, and as the workspace grows."""

import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from figure import Figure
from growth import LINEAR
from support import BUILD, Failure

COMMANDS = {
    "Postern": [BUILD / "postern", "run", "--", "true"],
    "bwrap": ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/",
              "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true"],
}


def milliseconds(command, home):
    env = {"PATH": os.defpath, "HOME": str(home), "POSTERN_CONFIG": str(home / "postern.yaml")}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=home / "project", env=env, input="", capture_output=True,
                          text=True)
    if done.returncode:
        raise Failure(f"{command[0]} failed: {done.stderr}")
    return (time.perf_counter() - start) * 1000


def sandbox(bench):
    with bench.directory() as directory:
        home = Path(directory)
        (home / "postern.yaml").write_text("version: 1\n")
        subprocess.run(["git", "init", "--quiet", home / "project"], check=True)
        times = bench.take_turns({name: partial(milliseconds, command, home)
                                  for name, command in COMMANDS.items()},
                                 6 * bench.options.rounds)
    yield Figure("Starting a sandbox", "ms", times, baseline="bwrap", at_most=8)


FILES_IN_A_DIRECTORY = 20
DIRECTORIES_IN_A_PACKAGE = 50
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.test", "-c", "gc.auto=0"]


def commit_all(project):
    """With one untracked file to hide and one tracked one to compare, git is asked as usual."""
    (project / ".env.development").write_text("DEBUG=true\n")
    for words in ["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "All"]:
        subprocess.run([*GIT, *words], cwd=project, env={"PATH": os.defpath}, check=True)
    (project / ".env").write_text("TOKEN=made-up\n")


def add_files(project, count):
    for number in range(count):
        directory, file = divmod(number, FILES_IN_A_DIRECTORY)
        package, directory = divmod(directory, DIRECTORIES_IN_A_PACKAGE)
        path = project / f"package{package}/directory{directory}/file{file}.c"
        if file == 0:
            path.parent.mkdir(parents=True)
        path.touch()


def add_repositories(project, count):
    first = project / "nested0"
    first.mkdir()
    commit_all(first)
    for number in range(1, count):
        shutil.copytree(first, project / f"nested{number}")


def workspace(things, counts, bench):
    """`counts` rise, and the last is ten times the one before it."""
    counts = [bench.scaled(count, least=index + 1) for index, count in enumerate(counts)]
    with bench.directory() as directory:
        homes = {f"{count:,}": Path(directory, str(count)) for count in counts}
        for count, home in zip(counts, homes.values()):
            project = home / "project"
            project.mkdir(parents=True)
            (home / "postern.yaml").write_text("version: 1\n")
            if things == "files":
                add_files(project, count)
                commit_all(project)
            else:
                add_repositories(project, count)
        times = bench.take_turns({name: partial(milliseconds, COMMANDS["Postern"], home)
                                  for name, home in homes.items()})
    *_, tenth, most = homes
    yield Figure(f"Starting in a workspace with this many {things}", "ms", times, subject=most,
                 at_most=1000)
    yield Figure(f"Starting with ten times the {things}", "ms",
                 {name: times[name] for name in (most, tenth)}, baseline=tenth, subject=most,
                 at_most=LINEAR)
