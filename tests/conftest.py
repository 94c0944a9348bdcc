"""Chooses which tests run, and keeps a skip from hiding one in CI.

CI installs all that a test needs, so there a skip is a failure, unless its reason is one of
ALLOWED_SKIPS. In particular, a machine that cannot make namespaces fails.
"""

import os
import re
import zlib

import pytest

# A feature of a newer kernel or another architecture, or a test that is for root alone.
ALLOWED_SKIPS = re.compile(r"^Skipped: (this kernel|the kernel has no|only root)")


def _forbid_skip(report):
    if not os.environ.get("CI") or not report.skipped or hasattr(report, "wasxfail"):
        return
    reason = report.longrepr[2]
    if not ALLOWED_SKIPS.search(reason):
        report.outcome = "failed"
        report.longrepr = f"{reason}; CI allows no such skip, so give the machine what it lacks"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    _forbid_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _forbid_skip((yield).get_result())


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, metavar="N",
                     help="run one test in N, and the same ones each time")


def pytest_collection_modifyitems(config, items):
    parts = config.getoption("--sample")
    items[:] = [item for item in items if zlib.crc32(item.name.encode()) % parts == 0]
