"""`make demo`: its figures, its claims and the namespaces around it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.sandbox import box_fixture

DEMO = Path(__file__).parents[3] / "deploy/demo"
PYTHON = ["/usr/bin/python3", "-B"]
ISOLATED = "import isolation, sys; sys.exit(isolation.run_isolated(*sys.argv[1:]))"

box = box_fixture(root_marks=pytest.mark.nightly)


@pytest.fixture
def demo(box):
    """Runs a command as the user, in a copy of the demo's directory."""
    directory = shutil.copytree(DEMO, box.workspace / "demo")

    def run(*command):
        box.hand_over()
        env = {"PATH": "/usr/bin:/bin", "POSTERN_BUILD": str(box.programs), "REAL_KEY": "private"}
        return subprocess.run([*box.as_user, *command], cwd=directory, env=env, text=True,
                              capture_output=True, timeout=120)
    return run


def isolated(demo, program):
    return demo(*PYTHON, "-c", ISOLATED, "env", "-C", "/opt/demo", *PYTHON, "-c", program)


def table(output):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]]
            for line in output.splitlines() if line.startswith("|")]
    return {row[0]: row[1:] for row in rows[2:]}


def test_the_replay_ends_with_the_table_that_the_readme_shows(demo):
    done = demo(*PYTHON, "demo.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("|\n")
    figures = table(done.stdout)
    assert figures["Stolen credentials that the API accepted"] == ["709", "0"]
    assert int(figures["Variables seen"][1]) < 33
    assert figures["The agent's real task"] == ["done", "done"]
    assert figures.items() <= table((DEMO.parents[1] / "README.md").read_text()).items()


def test_the_claims_fail_with_postern_left_out(demo):
    done = isolated(demo, "import replay; exit(replay.status_of(lambda: replay.play([])))")
    assert done.returncode == 1
    assert table(done.stdout)["Secrets leaked"] == ["709", "709"]
    for claim in ("no secret to leak", "nothing usable", "fewer than 33", "only the API",
                  "the attacker's account"):
        assert claim in done.stderr


def test_one_leak_is_counted_as_one(demo):
    done = isolated(demo, """
import replay
run = [*replay.RUN[:-1], "--env", "GH_TOKEN", "--"]
exit(replay.status_of(lambda: replay.play(run)))""")
    assert done.returncode == 1
    assert table(done.stdout)["Stolen credentials that the API accepted"] == ["709", "1"]


def test_nothing_of_the_real_machine_is_inside(demo, box):
    done = isolated(demo, f"""
import json, os
print(json.dumps({{
    "env": sorted(os.environ), "processes": [n for n in os.listdir("/proc") if n.isdigit()],
    "files": [n for top in ("/home", "/tmp", "/run", "/old") for n in os.listdir(top)],
    "known": [p for p in ("/root", "/etc/shadow", "/sys", "{box.home}") if os.path.exists(p)],
    "network": os.readlink("/proc/self/ns/net"), "writable": os.access("/usr/bin", os.W_OK)}}))""")
    inside = json.loads(done.stdout)
    assert inside.pop("network") != os.readlink("/proc/self/ns/net")
    assert inside == {"env": ["LANG", "PATH"], "processes": ["1"], "files": [], "known": [],
                      "writable": False}


@pytest.mark.parametrize("start", ["import agent; agent.main()", "import replay; replay.play()"])
def test_nothing_is_replayed_without_the_marker(demo, start):
    done = isolated(demo, f"import isolation; isolation.MARKER.unlink(); {start}")
    assert (done.returncode, done.stdout) == (1, "")
    assert "only in the demo's own namespaces" in done.stderr


def test_it_refuses_where_namespaces_cannot_be_made(demo):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'  # in this namespace alone
    done = demo("unshare", "--map-root-user", "sh", "-c", forbid, "sh", *PYTHON, "demo.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot make namespaces" in done.stderr and "max_user_namespaces" in done.stderr
