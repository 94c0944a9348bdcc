"""In CI, everything that a test needs is installed, so a skip would hide a test that never runs.

The exception is a skip whose reason names what no package can give: see BEYOND_PACKAGES.
"""

import os
import re
import zlib

import pytest

BEYOND_PACKAGES = re.compile("kernel|namespace|only root")


def _forbid_skip(report):
    if not os.environ.get("CI") or not report.skipped or hasattr(report, "wasxfail"):
        return
    reason = report.longrepr[2]
    if not BEYOND_PACKAGES.search(reason):
        report.outcome = "failed"
        report.longrepr = f"{reason}; CI allows no skip, so add what it needs to scripts/packages/"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    _forbid_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _forbid_skip((yield).get_result())


def pytest_addoption(parser):
    parser.addoption("--share", metavar="N:SEED", help="run one test in N, which SEED picks")


def pytest_collection_modifyitems(config, items):
    if share := config.getoption("--share"):
        parts, seed = share.split(":")
        items[:] = [item for item in items
                    if zlib.crc32(f"{seed}{item.nodeid}".encode()) % int(parts) == 0]
