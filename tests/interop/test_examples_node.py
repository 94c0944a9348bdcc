"""The Node example of docs/examples."""

import pytest

from harness.examples import DIRECTORY, Examples
from harness.sandbox import SYSTEM_PATH

NAME = "one_use.mjs"


@pytest.fixture
def examples(gateway, origin):
    return Examples(gateway, origin)


@pytest.fixture
def path(peers):
    """With a Node that heeds the proxy's variables. An older one would ask the real DNS."""
    directory = peers.resolve() / "node.conda/bin"
    assert (directory / "node").exists(), "Node is missing: run `make interop`"
    return f"{directory}:{SYSTEM_PATH}"


@pytest.mark.parametrize("box", ["user"], indirect=True)
@pytest.mark.parametrize("node", ["the system's", "current"])
def test_under_run(box, examples, use, node):
    if node == "current":
        use("node.conda/bin")
    examples.check(examples.under_run(box, NAME))


def test_under_serve(examples, path):
    examples.check(examples.under_serve(DIRECTORY / NAME, path=path))


def test_a_refusal_to_mint_is_explained(examples, path):
    examples.check_refusal_to_mint(NAME, path)


def test_an_upstreams_error_is_not_taken_for_a_refusal(examples, path):
    examples.check_upstream_error(NAME, path)
