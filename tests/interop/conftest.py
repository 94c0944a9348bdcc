"""Tests with peers that the distribution lacks. Each file in peers/ lists one peer's packages."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.fixtures import *  # noqa: E402,F401,F403
from harness.flag_run import flag_run  # noqa: E402,F401
from harness.image import image  # noqa: E402,F401
from harness.sandbox import box_fixture  # noqa: E402

BIND = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'

box = box_fixture(root_marks=pytest.mark.nightly)


@pytest.fixture(scope="session")
def peers():
    """The directory into which `make interop` installs each peer, under its list's name."""
    return Path(os.environ.get("POSTERN_PEERS", Path(__file__).parents[2] / "build/peers"))


@pytest.fixture
def installed(box, peers):
    """`peers` where the user of `box` can reach it, even from a checkout in root's home."""
    if not box.as_user:
        return peers.resolve()
    directory = box.programs / "peers"
    directory.mkdir(exist_ok=True)
    box.as_user[:0] = ["unshare", "--mount", "sh", "-c", BIND, "sh", peers.resolve(), directory]
    return directory


@pytest.fixture
def use(box, installed):
    """Puts a directory of a peer first on the user's PATH, which is all that installing it does."""

    def put_on_path(directory):
        assert box.host("test", "-d", installed / directory, status=None).returncode == 0, (
            f"{directory} is missing: run `make interop`")
        box.env["PATH"] = f"{installed / directory}:{box.env['PATH']}"

    return put_on_path
