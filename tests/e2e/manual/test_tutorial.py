"""The tutorial, followed from top to bottom in one shell."""

import re
import subprocess

import pytest

from harness import eventually, manual
from harness.gateway import ROOT
from harness.ports import free_port, is_listening

TUTORIAL = manual.pages()["docs/tutorial.md"]
PORT = "8099"
STEP_END = "-- end of step --\n"


def steps():
    """Each block of commands, with the output that the tutorial shows after it, or None."""
    blocks = [block for block in TUTORIAL.blocks if block.language]
    return [(block, following.text if following and following.language == "text" else None)
            for block, following in zip(blocks, [*blocks[1:], None]) if block.language == "sh"]


@pytest.fixture
def api_port():
    """Runs the tutorial's API, on a free port."""
    (path,) = [block.text.split()[1] for block in TUTORIAL.blocks
               if block.text.startswith("python3 ")]
    port = free_port()
    program = (ROOT / path).read_text().replace(PORT, str(port))
    with subprocess.Popen(["/usr/bin/python3", "-c", program]) as server:
        try:
            eventually(lambda: is_listening(port), "the tutorial's API")
            yield port
        finally:
            server.kill()


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_each_step_prints_what_the_tutorial_shows(box, api_port):
    """In the output that is shown, ... stands for any text."""
    script = "".join(f"{block.text}printf -- '{STEP_END}'\n" for block, _ in steps())
    done = box.host("sh", "-ec", "exec 2>&1\n" + script.replace(PORT, str(api_port)),
                    env={"PATH": f"{box.programs}:{box.env['PATH']}"})

    *outputs, _ = done.stdout.split(STEP_END)
    assert len(outputs) == len(steps()) > 10
    for (block, shown), output in zip(steps(), outputs):
        if shown:
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert re.fullmatch(pattern, output, re.S), f"{block.place} printed:\n{output}"
    assert "sk-made-up" not in done.stdout
    assert not (box.home / "postern-tutorial").exists()
