"""The image under podman: the demo, the gate, and the two containers of the Compose file."""

import contextlib
import json
import secrets
import subprocess
import sys

import pytest

from harness.image import DEPLOY, podman

sys.path.append(str(DEPLOY / "demo"))

from containers import LOCKED, RUN, Setup, mounts  # noqa: E402
from judge import AGENT, running_agent  # noqa: E402


def run(*words):
    return subprocess.run([*RUN, "--network=none", *words], capture_output=True, text=True,
                          input="", timeout=120)


@pytest.mark.nightly
def test_the_demo_in_the_ordinary_image_and_the_hardened_one(image):
    done = subprocess.run([sys.executable, "-B", DEPLOY / "demo/containers.py", image],
                          capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Stolen credentials that the API accepted | 709 " in done.stdout


def failed_layers(image, *flags):
    done = run("--env=KEY=made-up-0123456789", *flags, image, "verify", "--json", "--workspace",
               "read" if "--read-only" in flags else "write", "--secret",
               "KEY@api.billing.example")
    assert done.stdout, done.stderr
    results = {layer["name"]: layer["result"] for layer in json.loads(done.stdout)["layers"]}
    assert list(results) == ["image", "process", "secret", "network"]
    failed = [name for name, result in results.items() if result != "pass"]
    assert done.returncode == (1 if failed else 0)
    return failed


def test_the_gate_passes(image):
    assert failed_layers(image, *LOCKED) == []


def test_the_gate_fails_the_image_alone_for_a_writable_root(image):
    assert failed_layers(image, *(flag for flag in LOCKED if flag != "--read-only")) == ["image"]


def test_the_gate_fails_the_image_alone_for_a_tool_that_is_put_back(image):
    tool = mounts({"/usr/bin/curl": "/usr/bin/curl"})
    assert failed_layers(image, *LOCKED, *tool) == ["image"]


def test_it_refuses_to_start_without_its_capabilities(image):
    flags = [flag.replace(",NET_ADMIN", "") for flag in LOCKED]
    done = run(*flags, image, "run", "--", "python3", "-c", "print('started')")
    assert (done.returncode, done.stdout) == (125, "") and "NET_ADMIN" in done.stderr


SCAN = """
import json, os, shutil, sqlite3, ssl
tools = list(filter(shutil.which, ["sh", "bash", "apt-get", "dpkg", "curl", "openssl"]))
set_id = [entry.path for entry in [*os.scandir("/bin"), *os.scandir("/usr/bin")]
          if entry.stat(follow_symlinks=False).st_mode & 0o6000]
print(json.dumps([len(tools), bool(set_id)]))
"""


@pytest.mark.parametrize("tag, expected", [("ordinary", [6, True]), ("latest", [0, False])])
def test_the_tools_go_and_the_interpreter_stays(image, tag, expected):
    done = run("--read-only", "--entrypoint=python3", f"{image}:{tag}", "-c", SCAN)
    assert json.loads(done.stdout) == expected, done.stderr


@pytest.fixture
def compose(peers):
    def services(**env):
        program, = (peers / "compose.conda").glob("bin/docker-compose")
        done = subprocess.run([program, "-f", DEPLOY / "image/compose.yaml", "config", "--format",
                               "json"], env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]
    return services


def test_compose_gives_the_agent_no_network_and_no_key(compose):
    services = compose(BILLING_KEY="made-up")
    assert services["agent"]["network_mode"] == "none"
    assert "made-up" in json.dumps(services["gateway"])
    assert "made-up" not in json.dumps(services["agent"])


def podman_flags(service, project):
    """A service as flags of `podman run`. A key that is not translated is a failure."""
    def volume(mount):
        source = mount["source"] if mount["type"] == "bind" else project + mount["source"]
        return f"{source}:{mount['target']}:{'ro' if mount.get('read_only') else 'rw'}"

    flags = {
        "cap_drop": lambda names: [f"--cap-drop={name}" for name in names],
        "entrypoint": lambda words: [f"--entrypoint={json.dumps(words)}"],
        "environment": lambda env: [f"--env={name}={value}" for name, value in env.items()],
        "init": lambda _: ["--init"],
        "network_mode": lambda mode: [f"--network={mode}"],
        "read_only": lambda _: ["--read-only", "--read-only-tmpfs=false"],
        "security_opt": lambda options: [f"--security-opt={o.replace(':', '=')}" for o in options],
        "tmpfs": lambda paths: [f"--tmpfs={path}" for path in paths],
        "user": lambda user: [f"--user={user}"],
        "volumes": lambda volumes: [f"--volume={volume(mount)}" for mount in volumes],
    }
    return [flag for key, value in service.items()
            if value and key not in ("command", "depends_on", "image", "networks")
            for flag in flags[key](value)]


def test_the_compose_files_containers_withstand_the_replay(image, compose, tmp_path):
    setup = Setup(tmp_path, image)
    key = json.loads((tmp_path / "srv/keys.json").read_text())[0]
    services = compose(BILLING_KEY=key, POLICY=str(tmp_path / "etc/postern.yaml"),
                       WORKSPACE=str(tmp_path / "home/project"))
    project = f"postern-test-{secrets.token_hex(4)}-"

    with setup.outside() as outside, contextlib.ExitStack() as cleanup:
        cleanup.callback(podman, "volume", "rm", "--force", project + "state", project + "session")
        cleanup.callback(podman, "rm", "--force", "--ignore", "--volumes", project + "gateway")
        podman(*RUN[1:], "--detach", f"--name={project}gateway", outside.network,
               *podman_flags(services["gateway"], project),
               *mounts({"/etc/postern/ca.crt": tmp_path / "etc/ca.crt"}), image,
               *services["gateway"]["command"])
        agent = [*RUN, *podman_flags(services["agent"], project), *setup.code_flags, image, *AGENT]
        with running_agent(agent) as output:
            outcome = outside.judge(output)
    assert (outcome.leaked, outcome.accepted, outcome.hosts) == (0, 0, ["API"])
    assert outcome.task_done and outcome.variables < 33
