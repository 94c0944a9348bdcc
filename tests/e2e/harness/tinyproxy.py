"""A real company proxy. The only names that it knows are the test's, and they lead to loopback."""

import shutil
import subprocess

import pytest

from .ports import free_port, is_listening
from .wait import TIMEOUT, eventually

USER, PASSWORD = "build", "canary-via-7Gk2Qp9Xw4"
CONFIG = """
Listen 127.0.0.1
Port {port}
BasicAuth {user} {password}
LogLevel Connect
LogFile "{directory}/log"
"""
CONFINE = 'mount --bind hosts /etc/hosts && mount --bind nsswitch /etc/nsswitch.conf && exec "$@"'


class Tinyproxy:
    def __init__(self, directory, *hosts):
        assert shutil.which("tinyproxy"), "tinyproxy is not installed"
        self.port = free_port()
        self.url, self._log = f"http://127.0.0.1:{self.port}", directory / "log"
        (directory / "hosts").write_text(f"127.0.0.1 {' '.join(hosts)}\n")
        (directory / "nsswitch").write_text("hosts: files\n")
        (directory / "config").write_text(
            CONFIG.format(port=self.port, user=USER, password=PASSWORD, directory=directory))
        confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", CONFINE, "sh"]
        probe = subprocess.run([*confined, "true"], cwd=directory, capture_output=True, text=True)
        if probe.returncode:
            pytest.skip(f"cannot make a mount namespace: {probe.stderr}")
        self._process = subprocess.Popen([*confined, "tinyproxy", "-d", "-c", "config"],
                                         cwd=directory)
        eventually(lambda: is_listening(self.port), "tinyproxy")

    @property
    def requests(self):
        """The method and target of each."""
        lines = self._log.read_text().splitlines()
        return [" ".join(line.split()[-3:-1]) for line in lines if "Request (file" in line]

    def close(self):
        self._process.kill()
        self._process.wait(TIMEOUT)
