"""`make install` and `make uninstall`."""

import shutil

import pytest

from harness import API, SECRET
from harness.flag_run import BEARER, WITH_KEY
from harness.source import lend_objects, make, repository, run

TASK = f"""
    curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/
    env; cat /proc/*/environ 2>/dev/null; postern token API_KEY
"""


def files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_a_clone_installs_under_a_home_and_works_without_the_checkout(box, flag_run, origin):
    url = repository(box.home / "repository")
    checkout = box.home / "the checkout"
    box.host("git", "clone", url, checkout)
    lend_objects(checkout)
    box.host("make", "install", "PREFIX=~/my tools", cwd=checkout, timeout=300)
    shutil.rmtree(checkout)
    shutil.rmtree(box.home / "repository")

    def does_the_job(program):
        box.postern = program
        origin.requests.clear()
        seen = flag_run.output(WITH_KEY, "sh", "-c", TASK)
        assert origin.only().header("Authorization") == BEARER
        assert "API_KEY=pst_" in seen and SECRET not in seen
        flag_run.output(["--service", "npm"], "true")

    does_the_job(box.home / "my tools/bin/postern")
    (box.home / "my tools").rename(box.home / "moved")
    (box.home / "link").symlink_to("moved/bin/postern")
    does_the_job(box.home / "link")


def test_uninstall_removes_what_install_made_and_nothing_else(tmp_path):
    stage = tmp_path / "a stage's \"name\""
    settings = [f"DESTDIR={stage}", "PREFIX=/opt/my tools/"]
    make("install", *settings, umask=0o077)
    root = stage / "opt/my tools"
    assert {"bin/postern", "libexec/postern/postern-broker", "libexec/postern/postern-proxy",
            "share/man/man1/postern.1", "share/man/man5/postern.yaml.5",
            "share/postern/postern.example.yaml", "share/postern/postern.schema.json",
            "share/doc/postern/docs/openapi/agent.yaml",
            "share/doc/postern/docs/examples/one_use.py",
            "share/doc/postern/deploy/github/review.yml",
            "share/doc/postern/docs/policy.md", "lib/systemd/system/postern.service"} <= files(root)
    assert {path.stat().st_mode & 0o777 for path in stage.rglob("*")} == {0o755, 0o644}
    assert not [name for name in files(root) if bytes(stage) in (root / name).read_bytes()]
    assert '\nExecStart="/opt/my tools/bin/postern" serve' in (
        root / "lib/systemd/system/postern.service").read_text()
    assert 'profile postern "/opt/my tools/bin/postern" ' in (
        root / "share/postern/apparmor/postern").read_text()

    others = {"bin/other", "share/postern/notes"}
    for name in others:
        (root / name).touch()
    for _ in range(2):
        make("uninstall", *settings)
        assert files(root) == others
        assert list(root.rglob("postern")) == [root / "share/postern"]


def test_a_relative_prefix_installs_nothing(tmp_path):
    done = make("install", f"DESTDIR={tmp_path}/", "PREFIX=here", status=2)
    assert "must be an absolute path" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_prefix_that_cannot_be_written_is_told_the_fix(tmp_path):
    run("touch", tmp_path / "file")
    assert "PREFIX=~/.local" in make("install", f"PREFIX={tmp_path}/file", status=2).stderr
