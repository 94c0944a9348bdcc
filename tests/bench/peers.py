"""Programs that Debian lacks. They come from conda-forge when they are first needed."""

import os
import shutil
import subprocess
from pathlib import Path

from support import Failure

ROOT = Path(__file__).parents[2]
PEERS = Path(os.environ.get("POSTERN_PEERS", ROOT / "build/peers"))
LISTS = {"mitmdump": ROOT / "tests/bench/mitmproxy.conda",
         "opa": ROOT / "tests/interop/peers/opa.conda"}


class LeftOut(Exception):
    """This machine cannot measure something, and the rest goes on."""


def peer(program):
    packages = LISTS[program]
    directory = PEERS / packages.name
    if not (directory / ".installed").exists():
        if not shutil.which("micromamba"):
            raise LeftOut(f"{program} comes from conda-forge, and micromamba is not on PATH")
        if subprocess.run([ROOT / "scripts/install-peer", packages, directory]).returncode:
            raise Failure(f"cannot install {program}; --only and --proxies can leave it out")
        (directory / ".installed").touch()
    return directory / "bin" / program
