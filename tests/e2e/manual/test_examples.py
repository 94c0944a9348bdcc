"""The shell and Python examples of docs/examples. Node's is tested in tests/interop."""

import pytest

from harness import BUILD
from harness.examples import DIRECTORY, Examples
from harness.sandbox import SYSTEM_PATH

PATH = f"{BUILD}:{SYSTEM_PATH}"
each_example = pytest.mark.parametrize("name", ["one_use.sh", "one_use.py"])


@pytest.fixture
def examples(gateway, origin):
    return Examples(gateway, origin)


@each_example
@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_under_run(box, examples, name):
    examples.check(examples.under_run(box, name))


@each_example
def test_under_serve(examples, name):
    examples.check(examples.under_serve(DIRECTORY / name, path=PATH))


@each_example
def test_a_refusal_to_mint_is_explained(examples, name):
    examples.check_refusal_to_mint(name, PATH)


@each_example
def test_an_upstreams_error_is_not_taken_for_a_refusal(examples, name):
    examples.check_upstream_error(name, PATH)


def test_the_shell_puts_no_token_in_a_command_line(examples, tmp_path):
    trace = tmp_path / "trace"
    # LeakSanitizer cannot work in a traced process.
    examples.check(examples.under_serve(
        "strace", "-f", "-e", "trace=execve", "-s", "4096", "-E", "ASAN_OPTIONS=detect_leaks=0",
        "-o", trace, DIRECTORY / "one_use.sh", path=PATH))
    assert trace.read_text().count('"--header"') >= 3
    assert "pst_" not in trace.read_text()
