"""Chooses which variants of the workspace tests `make test` runs. `make nightly` runs the others.

`make test` runs a test as the ordinary user, and as root too only if it has `@as_both_users`.
Of a test with several lists of parameters, it runs each value once, and not each combination.
"""

import collections

import pytest

from harness.gateway import IS_SANITIZED
from harness.sandbox import Box

USERS = ["user"] if IS_SANITIZED else ["user", "root"]

as_both_users = pytest.mark.parametrize("box", USERS, indirect=True)
as_user_only = pytest.mark.parametrize("box", ["user"], indirect=True)


@pytest.fixture(params=[pytest.param(user, marks=[pytest.mark.nightly] if user == "root" else [])
                        for user in USERS])
def box(request, gateway, programs):
    return Box(gateway, programs, request.param)


def sample(cases, *kept):
    """Parameters of which `make test` runs only those at the positions `kept`."""
    return [pytest.param(*case if isinstance(case, tuple) else [case],
                         marks=[] if position in kept else [pytest.mark.nightly])
            for position, case in enumerate(cases)]


def _values(item):
    """One value for each list of parameters. A list with several names counts as one."""
    params = dict(item.callspec.params)
    values = set()
    for mark in item.iter_markers("parametrize"):
        names = tuple(name.strip() for name in mark.args[0].split(","))
        values.add((names, repr([params.pop(name) for name in names])))
    return values | {(name, repr(value)) for name, value in params.items()}


def mark_combinations(items, directory):
    """Marks as nightly each test in `directory` that is not needed to use every value once."""
    variants = collections.defaultdict(list)
    for item in items:
        if (directory in item.path.parents and hasattr(item, "callspec")
                and not item.get_closest_marker("nightly")):
            variants[item.function, item.callspec.params.get("box")].append(item)
    for left in variants.values():
        values = {item: _values(item) for item in left}
        unused = set().union(*values.values())
        uses = collections.Counter()
        while unused:
            # Among equals, the least used values win, so that modes take turns.
            best = max(left, key=lambda item: (len(values[item] & unused),
                                               -sum(uses[value] for value in values[item])))
            left.remove(best)
            unused -= values[best]
            uses.update(values[best])
        for item in left:
            item.add_marker(pytest.mark.nightly)
