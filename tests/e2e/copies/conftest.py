from pathlib import Path

import pytest

from git_project import empty, project  # noqa: F401
from sampling import box, mark_combinations  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    mark_combinations(items, Path(__file__).parent)
