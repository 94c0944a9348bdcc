"""The npm preset with the real npm, and the script in docs/deployment.md."""

import json
import re

import pytest

from harness import OPEN, SECRET, reply
from harness.gateway import ROOT
from harness.flag_run import BEARER
from harness.registries import GREETING, guarded, npm_registry

MIRROR = "mirror.example.test"
CURL = "curl -s -o /dev/null -w '%{http_code} '"

REGISTRY = "registry.example.test"
URL = f"https://{REGISTRY}"
NPM = ["--service", "npm"]
PRINT_GREETING = """node -p 'require("greet")'"""
CALL_HOME = f"curl -s -o /dev/null -w '%{{http_code}}\\n' {URL}/home >>$INIT_CWD/attempts"


@pytest.fixture(autouse=True)
def project(box, flag_run):
    """A project with no dependency yet, of a user whose npm is set up for a company's mirror."""
    flag_run.pin(REGISTRY)
    box.write("~/.npmrc", f"registry={URL}/\n")
    box.write("package.json", json.dumps({"scripts": {"build": f"{PRINT_GREETING} >built"}}))


def test_npm_installs_from_a_private_registry(box, flag_run, origin):
    origin.answer(guarded(npm_registry(URL), BEARER))
    box.write(".npmrc", f"//{REGISTRY}/:_authToken=${{NPM_TOKEN}}\n")
    box.env["NPM_TOKEN"] = SECRET
    done = flag_run.run([*NPM, "--secret", f"NPM_TOKEN@GET {REGISTRY}"],
                        "sh", "-ec", f"npm install greet; {PRINT_GREETING}")
    assert done.stdout.endswith(f"{GREETING}\n")
    assert done.stderr == "postern: hidden from the agent: .npmrc\n"


def test_the_ci_script_fetches_and_then_builds_with_the_network_closed(box, flag_run, origin):
    origin.answer(npm_registry(URL, postinstall=CALL_HOME))
    flag_run.run(NPM, "npm", "install", "--package-lock-only", "greet")
    page = (ROOT / "docs/deployment.md").read_text()
    (script,) = re.findall(r"```sh\n(set -e\n.*?)```", page, re.DOTALL)

    done = box.host("sh", "-c", script, env={"PATH": f"{box.programs}:{box.env['PATH']}"})

    assert (box.workspace / "built").read_text() == f"{GREETING}\n"
    # The dependency's own code ran once, when even the registry was out of reach.
    assert (box.workspace / "attempts").read_text() == "403\n"
    assert "/home" not in origin.targets
    assert f"{REGISTRY}/home" in done.stderr


def test_npm_reads_the_users_registry_and_not_the_projects(box, origin):
    box.gateway.configure({"network": {"pin": {MIRROR: origin.address}}})
    box.write("~/.npmrc", f"registry=https://{MIRROR}/npm/\n")
    box.write(".npmrc", f"registry=https://{OPEN}/\n")
    box.write("package.json", "{}")
    for name in ("npm", "node"):
        box.write(f"bin/{name}", f"#!/bin/sh\necho https://{OPEN}/\n", 0o755)
    path = f"{box.workspace}/bin:/usr/bin:/bin"
    (box.home / "links").mkdir()
    (box.home / "links/npm").symlink_to(box.workspace / "bin/npm")
    origin.answer(reply(json.dumps({"name": "left", "dist-tags": {"latest": "1.2.3"},
                                    "versions": {"1.2.3": {"name": "left", "version": "1.2.3"}}})))
    said = box.sh(f"""PATH=/usr/bin:/bin; npm view --fetch-retries=0 left version
                      {CURL} -X PUT https://{MIRROR}/npm/left; {CURL} https://{MIRROR}/other
                      {CURL} https://{OPEN}/""", agent=None, flags=["--service", "npm"],
                  env={"PATH": f"bin::{box.home}/links:{path}"}).stdout
    assert said == "1.2.3\n403 403 403 " and set(origin.targets) == {"/npm/left"}
