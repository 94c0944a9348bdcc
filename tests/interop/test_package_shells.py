"""The installed completions, with Tab pressed in each real shell."""

import contextlib
import os
import select
import subprocess

import pytest

from harness import TIMEOUT
from harness.source import make

# The words that start each shell, and the lines that its users have in their start-up files.
SHELLS = {
    "bash": (["bash", "--norc"], ". /usr/share/bash-completion/bash_completion"),
    "zsh": (["zsh", "-f"], "bindkey -e; fpath=(~/share/zsh/site-functions $fpath); "
                           "autoload compinit; compinit -u -D"),
    "fish": (["fish"], "true"),
}
COMPLETED = {
    "postern sess\tnar\t": "postern session narrow",
    "~/bin/postern doc\t": "HOME/bin/postern doctor",
    "postern run --ser\tanth\t": "postern run --service anthropic",
    "postern run --workspace=r\t": "postern run --workspace=read",
    "postern check my\t": "postern check my policy.yaml",
    "postern check --config=my\t": "postern check --config=my policy.yaml",
    "postern serve --state a-\t": "postern serve --state a-directory",
    "postern token my\t": "postern token my",
    "postern run -- poster\t": "postern run -- postern",
    "postern run --secret 'K@GET a' --allow a:1 --home=private postern tok\t":
        "postern run --secret K@GET a --allow a:1 --home=private postern token",
}
START_OF_LINE = "\x01"


def type_line(terminal, keys):
    """Types a line that prints <<TEXT>>, and gives TEXT."""
    os.write(terminal, f"{keys}\r".encode())
    shown = b""
    while b">>" not in shown.partition(b"<<")[2]:
        assert select.select([terminal], [], [], TIMEOUT)[0], shown
        shown += os.read(terminal, 4096)
    return shown.partition(b"<<")[2].partition(b">>")[0].decode()


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(shell, tmp_path):
    make("install", f"PREFIX={tmp_path}")
    (tmp_path / "bin/show").write_text('#!/bin/sh\necho "<<$*>>"\n')
    (tmp_path / "bin/show").chmod(0o755)
    for name in "my policy.yaml", "a-file":
        (tmp_path / name).touch()
    # Without the second, fish starts reading every manual page of the machine.
    for name in "a-directory", ".local/share/fish/generated_completions":
        (tmp_path / name).mkdir(parents=True)
    env = {"HOME": tmp_path, "PATH": f"{tmp_path}/bin:/usr/bin:/bin", "TERM": "vt100",
           "XDG_DATA_DIRS": tmp_path / "share", "LANG": "C.UTF-8"}
    words, set_up = SHELLS[shell]

    with contextlib.ExitStack() as stack:
        terminal, theirs = os.openpty()
        stack.callback(os.close, terminal)
        stack.callback(os.close, theirs)
        process = stack.enter_context(subprocess.Popen(
            ["setsid", "--ctty", *words], stdin=theirs, stdout=theirs, stderr=theirs, env=env,
            cwd=tmp_path))
        stack.callback(process.kill)
        type_line(terminal, f"{set_up}; show")
        lines = {keys: type_line(terminal, f"{keys}{START_OF_LINE}show ") for keys in COMPLETED}
    assert {keys: line.replace(str(tmp_path), "HOME").rstrip("/")
            for keys, line in lines.items()} == COMPLETED
