"""The namespaces that keep the replay, the unprotected run included, off the real machine."""

import subprocess
import tempfile
from pathlib import Path

from support import BUILD, Failure

# It exists only in the demo's own namespaces and containers, and nothing is replayed without it.
MARKER = Path("/etc/postern-demo")
PATH = "/opt/postern:/usr/bin:/bin:/usr/sbin:/sbin"

UNSHARE = ["unshare", "--map-root-user", "--pid", "--mount", "--net", "--ipc", "--uts",
           "--kill-child"]
FIX = """\
The demo runs only in namespaces of its own. To allow them:
  on Ubuntu 24.04 or later  run `sudo make demo`
  in a container            start it with --security-opt seccomp=unconfined
                            --security-opt systempaths=unconfined
  elsewhere                 set the sysctl user.max_user_namespaces above 0"""


def run_isolated(*command: str) -> int:
    """Runs a command where this directory is /opt/demo, and returns its status."""
    env = {"PATH": PATH, "LANG": "C.UTF-8"}
    probe = subprocess.run([*UNSHARE, "--mount-proc", "true"], env=env, text=True,
                           capture_output=True)
    if probe.returncode != 0:
        raise Failure(f"cannot make namespaces: {probe.stderr.strip()}\n{FIX}")
    with tempfile.TemporaryDirectory(prefix="postern-demo-") as root:
        isolate = Path(__file__).resolve().with_name("isolate")
        return subprocess.run([*UNSHARE, isolate, root, BUILD, *command], env=env,
                              stdin=subprocess.DEVNULL).returncode


def require_isolation() -> None:
    if not MARKER.exists():
        raise SystemExit("This runs only in the demo's own namespaces; run `make demo`.")
