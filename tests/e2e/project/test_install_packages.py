"""scripts/install-packages, with stand-ins for Debian's tools and an /etc of its own."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import TIMEOUT

SCRIPT = Path(__file__).parents[3] / "scripts/install-packages"

# Installing `engine` brings `helper`, and upgrades `old`.
TOOLS = {
    "dpkg-query": """
        [ "$1" = -L ] || exec sed 's/.*/installed,&,/' /etc/installed
        shift; for name; do cat /etc/$name.list; done""",
    "apt-get": """
        case "$*" in *update) exit ;; esac
        /usr/sbin/policy-rc.d || echo "start refused" >>/etc/calls
        printf 'engine\\nhelper\\n' >>/etc/installed
        for unit in engine.socket old.timer; do
            ln -s /lib/systemd/system/$unit /etc/systemd/system/a.wants
        done
        ln -s /usr/lib/systemd/user/helper.socket /etc/systemd/user/a.wants
        for level in 2 3; do ln -s ../init.d/helper /etc/rc$level.d/S01helper; done
        exit $APT_STATUS""",
    "update-rc.d": '[ "$2" = disable ] && rm /etc/rc?.d/S01$1',
    "service": 'echo "service $*" >>/etc/calls',
    "systemctl": 'echo "systemctl $*" >>/etc/calls',
}
FILES = {
    "installed": "old\n",
    "old.list": "/lib/systemd/system/old.timer\n",
    "engine.list": "/lib/systemd/system/engine.socket\n/lib/systemd/system/chosen.service\n",
    "helper.list": "/usr/lib/systemd/user/helper.socket\n/etc/init.d/helper\n",
}


@pytest.mark.parametrize("status", [0, 100])
def test_no_new_package_is_left_enabled_or_running(tmp_path, status):
    etc, sbin, lists = (tmp_path / name for name in ("etc", "sbin", "packages"))
    for directory in (sbin, lists, etc / "rc2.d", etc / "rc3.d", etc / "systemd/system/a.wants",
                      etc / "systemd/user/a.wants"):
        directory.mkdir(parents=True)
    for name, text in TOOLS.items():
        (sbin / name).write_text(f"#!/bin/sh\n{text}\n")
        (sbin / name).chmod(0o755)
    for name, text in FILES.items():
        (etc / name).write_text(text)
    (etc / "systemd/system/a.wants/chosen.service").symlink_to("/lib/systemd/system/chosen.service")
    (lists / "list").write_text("# A comment\nold\n\nengine\n")

    done = subprocess.run(
        ["bwrap", "--unshare-all", "--uid", "0", "--ro-bind", "/", "/", "--dev", "/dev",
         "--bind", etc, "/etc", "--bind", sbin, "/usr/sbin", "--tmpfs", "/run",
         "--dir", "/run/systemd/system", shutil.copy(SCRIPT, tmp_path), "list"],
        env={"PATH": "/usr/sbin:/usr/bin:/bin", "APT_STATUS": str(status)}, text=True,
        capture_output=True, timeout=TIMEOUT)

    assert (done.returncode, done.stderr) == (status, "install-packages: installing engine\n")
    assert {path.name for path in etc.rglob("*") if path.is_symlink()} == {
        "chosen.service", "old.timer"}
    assert sorted((etc / "calls").read_text().splitlines()) == [
        "service helper stop", "start refused", "systemctl stop engine.socket"]
    assert not (sbin / "policy-rc.d").exists()
