"""A real OPA server, with the example policy."""

import subprocess

import pytest

from harness import OPEN, eventually, refused
from harness.gateway import ROOT
from harness.ports import free_port, is_listening

EXAMPLE = ROOT / "config/opa/postern.rego"


@pytest.fixture
def program(peers):
    return peers / "opa.conda/bin/opa"


@pytest.fixture
def opa(gateway, program):
    port = free_port()
    with subprocess.Popen([program, "run", "--server", "--skip-version-check", "--log-level=error",
                           f"--addr=127.0.0.1:{port}", EXAMPLE]) as server:
        try:
            eventually(lambda: is_listening(port), "OPA")
            server.url = f"http://127.0.0.1:{port}"
            gateway.start({"opa": {"url": server.url}, "roles": {"contractor": {}, "admin": {}}})
            yield server
        finally:
            server.kill()


def test_the_example_is_well_formed(program):
    subprocess.run([program, "check", "--strict", EXAMPLE], check=True)
    subprocess.run([program, "fmt", "--fail", "--diff", EXAMPLE], check=True)


def test_opa_allows_refuses_and_is_missed(gateway, opa, origin):
    contractor = gateway.session("--role", "contractor")
    admin = gateway.session("--role", "admin", "--principal", "al")
    assert contractor.get(f"https://{OPEN}/").status == 200
    assert admin.request("DELETE", f"https://{OPEN}/admin/x").status == 200
    for method, path, reason in [("POST", "/", "contractors may only read"),
                                 ("GET", "/?_method=DELETE", "with a principal"),
                                 ("GET", "//%41dmin;x", "only the admin role")]:
        response = contractor.request(method, f"https://{OPEN}{path}")
        assert reason in refused(response, 403, "denied")["message"]

    gateway.reload({"opa": {"url": f"{opa.url}/v1/data/postern/absent"}})
    refused(admin.get(f"https://{OPEN}/"), 503, "unavailable")
    gateway.wait_for_log("undefined")
    gateway.reload({"opa": {"url": f"{opa.url}/v1/data/postern/allow"}})
    assert admin.get(f"https://{OPEN}/").status == 200

    opa.kill()
    opa.wait()
    refused(admin.get(f"https://{OPEN}/"), 503, "unavailable")
    assert len(origin.requests) == 3
