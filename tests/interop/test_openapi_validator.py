"""docs/openapi by OpenAPI's own rules. tests/e2e/sessions/ holds it to the server."""

import subprocess

from harness.openapi import DIRECTORY


def validate(peers, *files):
    return subprocess.run([peers / "openapi.conda/bin/openapi-spec-validator", *files],
                          capture_output=True, text=True, timeout=120)


def test_the_description_is_valid(peers):
    done = validate(peers, *DIRECTORY.glob("*.yaml"))
    assert done.returncode == 0 and done.stdout.count(": OK") == 3, done.stdout + done.stderr
