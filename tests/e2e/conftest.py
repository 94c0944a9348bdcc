"""The fixtures live in the harness, so that other suites can load them the same way."""

import pytest

pytest.register_assert_rewrite("harness")

from harness.fixtures import *  # noqa: E402,F401,F403
from harness.flag_run import flag_run  # noqa: E402,F401
