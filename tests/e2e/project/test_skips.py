"""In CI, a test that does not run is a failure."""

import subprocess
import sys

import pytest

from harness.gateway import ROOT


@pytest.mark.parametrize("reason, status", [
    ("cannot make a user namespace: the kernel refuses", 1), ("this kernel has no Landlock", 0)])
def test_an_end_to_end_test_may_skip_only_for_a_listed_reason(tmp_path, reason, status):
    (tmp_path / "conftest.py").write_text((ROOT / "tests/conftest.py").read_text())
    (tmp_path / "test_a.py").write_text(f"import pytest\ndef test_a(): pytest.skip({reason!r})")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True,
                          env={"CI": "true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, text=True)
    assert (done.returncode, "CI allows no such skip" in done.stdout) == (status, bool(status))


@pytest.mark.parametrize("env, status", [({"CI": "true"}, 1), ({}, 0)])
def test_a_unit_test_may_not_skip(tmp_path, env, status):
    program = tmp_path / "unit"
    program.write_text("#!/bin/sh\necho '[  SKIPPED ] a_test'")
    program.chmod(0o755)
    done = subprocess.run([ROOT / "scripts/run-unit-test", program], capture_output=True,
                          env={"PATH": "/usr/bin:/bin", **env}, text=True)
    assert done.returncode == status and "a_test" in done.stdout
