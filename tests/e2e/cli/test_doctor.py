"""`postern doctor`. What it says of a machine that cannot is in test_sandbox_walls.py."""

import json
import shutil

import pytest


NEEDED = ["secret_memory", "proxy", "sandbox", "terminal"]


def examine(box, *before, **options):
    report = json.loads(box.host(*before, box.postern, "doctor", "--json", **options).stdout)
    return report["ok"], {check["name"]: check for check in report["checks"]}


def test_a_good_machine_passes_and_keeps_no_trace(box):
    is_well, checks = examine(box)
    assert is_well and list(checks) == [*NEEDED, "host_sockets", "memory", "pids", "copy"]
    assert all(checks[name]["status"] == "ok" for name in [*NEEDED, "copy"])
    table = box.host(box.postern, "doctor").stdout.splitlines()
    assert [line.split()[:2] for line in table] == [[c["status"], n] for n, c in checks.items()]
    assert not box.gateway.state.exists() and not list(box.home.rglob(".postern-doctor-*"))


def test_a_good_machine_passes_in_a_terminal_too(box):
    table = box.host("script", "-qec", f"{box.postern} doctor", "/dev/null").stdout
    assert "ok       sandbox" in table and "cannot run" not in table


def test_a_missing_bwrap_fails_the_sandbox_only(box):
    is_well, checks = examine(box, env={"PATH": "/nonexistent"}, status=1)
    assert not is_well and "install bubblewrap" in checks["sandbox"]["detail"]
    assert (checks["sandbox"]["status"], checks["proxy"]["status"]) == ("failed", "ok")


def test_a_proxy_that_cannot_confine_itself_is_quoted(box):
    proxy = box.write("bin/postern-proxy", "#!/bin/sh\necho no Landlock here >&2; exit 1", 0o755)
    shutil.copy(box.programs / "postern-broker", proxy.parent)
    box.postern = shutil.copy(box.postern, proxy.parent)
    assert examine(box, status=1)[1]["proxy"] == {
        "name": "proxy", "status": "failed", "detail": "no Landlock here"}


def test_a_bwrap_that_isolates_nothing_is_found_out(box):
    if not box.is_root:
        pytest.skip("only root's bwrap is run")
    fake = box.write("~/bin/bwrap", f"#!/bin/sh\nexec {box.postern} sandbox-init", 0o755)
    checks = examine(box, env={"PATH": str(fake.parent)}, status=1)[1]
    assert "no process namespace" in checks["sandbox"]["detail"]
