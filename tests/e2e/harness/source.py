"""Copies of Postern's source, for tests of installing and packaging."""

import os
import shutil
import subprocess
import time

from .gateway import BUILD, ROOT

# Nothing of the make or the git that runs the tests may reach those that the tests run.
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}


def run(*words, env=None, status=0, **options):
    done = subprocess.run([str(word) for word in words], env={**ENVIRONMENT, **(env or {})},
                          capture_output=True, text=True, **{"timeout": 300, **options})
    assert status in (None, done.returncode), f"{words}: {done.stdout}{done.stderr}"
    return done


def make(*words, **options):
    """A make in the checkout that takes the programs under test as they are."""
    return run("make", "-s", "-C", ROOT, f"BUILD={BUILD}", "PROGRAMS=", *words, **options)


def repository(directory):
    """A git URL whose one commit is the source as it stands."""
    shutil.copytree(str(ROOT), directory, symlinks=True,
                    ignore=lambda at, _: [".git", "build"] if at == str(ROOT) else [])
    git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "-m", "Start", env={"GIT_COMMITTER_DATE": "2024-05-06T07:08:09Z"})
    return directory.as_uri()


def lend_objects(source):
    """Spares a copy most of its compiling. It still compiles what embeds files, and links."""
    now = time.time()
    for path in (BUILD / "obj").rglob("*.o"):
        name = path.relative_to(BUILD / "obj")
        code = source / name.with_suffix(".c")
        if name.parts[0] != "tests" and code.exists() and ".incbin" not in code.read_text():
            copy = source / "build/obj" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            os.utime(copy, (now, now))
