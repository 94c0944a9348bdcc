"""Runs in a private copy, the `postern workspace` commands, and what a directory holds."""

import json
import os
import stat


def in_copy(box, script, name="work", **options):
    return box.sh(script, flags=["--workspace", "copy", "--copy", name], **options)


def workspace(box, *words, **options):
    done = box.host(box.postern, "workspace", *words, **options)
    assert done.returncode or "cannot" not in done.stderr, done.stderr
    return done


def listed(box):
    return {copy["name"]: copy for copy in json.loads(workspace(box, "list", "--json").stdout)}


def changed(box, *words):
    """The lines of `diff --stat` without its totals, with single spaces."""
    lines = workspace(box, "diff", "--stat", *words).stdout.splitlines()
    return [" ".join(line.split()) for line in lines[:-1]]


def contents(top):
    """By path: its type and mode, and a file's bytes or a link's target."""
    found = {}
    for directory, subdirectories, files in os.walk(top):
        for name in subdirectories + files:
            path = os.path.join(directory, name)
            mode = os.lstat(path).st_mode
            data = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    data = file.read()
            found[os.path.relpath(path, top)] = (stat.filemode(mode), data)
    return found
