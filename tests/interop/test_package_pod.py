"""The pods of deploy/kubernetes, run by podman."""

import contextlib
import json
import re
import select
import socket
import subprocess
import tarfile

import pytest
import yaml

from harness import BUILD, TIMEOUT, SECRET, Origin, eventually, reply
from harness.image import DEPLOY, podman
from harness.manifests import render
from harness.pod import OUTSIDE, OUTSIDE6, Pod, project
from harness.policy import merge

API, VAULT = "api.billing.example", "vault.example.test"
CURLRC = 'header = "Authorization: Bearer {token}"'
# An agent that evaluates what it is sent, so that a test can look around as that agent.
AGENT = """\
import contextlib, json, os, pathlib, socket, urllib.request

def fetch(url):
    headers = {"Authorization": "Bearer " + os.environ["BILLING_KEY"]}
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).status
    except OSError as error:
        return getattr(error, "code", None)

def probe(kind, host, port):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as client:
        client.settimeout(10)
        with contextlib.suppress(ConnectionRefusedError, PermissionError):
            client.connect((host, port))
            return client.send(b"probe") > 0
    return False

def all_it_can_read():
    directories = [path for path in pathlib.Path("/").iterdir()
               if path.name not in ("bin", "dev", "lib", "proc", "sbin", "sys", "usr")]
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    return {str(path): path.read_text("latin-1") for path in paths if os.access(path, os.R_OK)}

server = socket.create_server("/tmp/agent", family=socket.AF_UNIX)
while True:
    with server.accept()[0] as peer:
        peer.sendall(json.dumps(eval(peer.recv(999))).encode())
"""


@pytest.fixture
def pod(image, tmp_path, monitor):
    monitor.add_state(tmp_path / "postern-state/state")
    for source in ("file:/secrets/billing", "vault:secret/billing#key"):
        monitor.add_value(source, SECRET)
    with contextlib.ExitStack() as cleanup:
        yield Pod(cleanup, tmp_path)


def start_origin(pod, authority):
    with pod.outside.inside():
        return pod.cleanup.enter_context(contextlib.closing(Origin(authority, OUTSIDE)))


def policy_files(authority, pins, *changes):
    """The base's own policy, led to the test's servers."""
    policy = yaml.safe_load((DEPLOY / "kubernetes/base/postern.yaml").read_text())
    for change in {"network": {"pin": pins, "trust": ["/etc/postern/ca.pem"]}}, *changes:
        policy = merge(policy, change)
    return {"postern.yaml": yaml.safe_dump(policy), "ca.pem": authority.path.read_text()}


def overlay(pod, peers, images, command, files, secret=SECRET, **keys):
    patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": command}]
    return render(
        peers, pod.directory / "overlay", files, namePrefix=pod.prefix, **keys,
        images=[{"name": f"localhost/{name}", "newName": new, "newTag": tag} for name, (new, tag)
                in zip(("postern", "my-agent"), (each.split(":") for each in images))],
        patches=[{"target": {"kind": "Deployment|Job"}, "patch": json.dumps(patch)}],
        configMapGenerator=[{"name": "postern-policy", "behavior": "replace", "files": [*files]}],
        secretGenerator=[{"name": "postern-secrets", "literals": [f"billing={secret}"]}])


def reach_agent(pod):
    path = pod.directory / "agent-tmp/agent"
    eventually(path.exists, "the agent to start")
    path = pod.root_of("agent") / "tmp/agent"  # short enough for a socket's address

    def ask(expression):
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIMEOUT)
            client.connect(str(path))
            client.sendall(expression.encode())
            return json.load(client.makefile())
    return ask


def check_what_the_agent_has(pod, ask):
    assert (pod.root_of("gateway") / "secrets/billing").read_text() == SECRET
    files = ask("all_it_can_read()")
    everything = "".join([*files.values(), *ask("list(os.environ.values())")])
    assert SECRET not in everything and "PRIVATE KEY-----\n" not in everything
    assert sorted(path for path in files if "postern" in path) == [
        f"/postern/postern-{name}" for name in ("ca.pem", "enter", "session.json")]
    assert not ask("os.access('/postern', os.W_OK) or os.access('/', os.W_OK)")

    statuses = ask("[path.read_text() for path in pathlib.Path('/proc').glob('[0-9]*/status')]")
    assert len(statuses) == 2  # itself and its bridge
    for status in statuses:
        assert "Uid:" + "\t10003" * 4 in status and "NoNewPrivs:\t1" in status
        assert set(re.findall(r"Cap\w+:\t(\w+)", status)) == {"0" * 16}


def check_the_fence(pod, ask, origin):
    """Last, as the control takes the rules away."""
    tcp, udp = socket.SOCK_STREAM.value, socket.SOCK_DGRAM.value
    places = [(tcp, OUTSIDE, 53), (udp, OUTSIDE, 53), (tcp, OUTSIDE6, 53), (udp, OUTSIDE6, 53)]
    servers = []
    for kind, host, port in places:
        with pod.outside.inside():
            server = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
        servers.append(pod.cleanup.enter_context(server))
        server.bind((host, port))
        if kind == tcp:
            server.listen()
    places += [(tcp, OUTSIDE, origin.port), (tcp, "127.0.0.1", 8792)]
    probes, connections = f"[probe(*place) for place in {places}]", len(origin.connections)

    assert ask(probes) == [False] * len(places)
    assert select.select(servers, [], [], 0)[0] == [] and len(origin.connections) == connections

    pod.network.sh("nft delete table inet postern")
    assert ask(probes) == [True] * len(places)
    eventually(lambda: select.select(servers, [], [], 0)[0] == servers
               and len(origin.connections) > connections, "the probes to arrive")


def test_the_deployments_pod(pod, peers, image, authority, monitor):
    origin = start_origin(pod, authority)
    files = policy_files(authority, {API: origin.address})
    monitor.add_policy(files["postern.yaml"])
    pod.play(overlay(pod, peers, [f"{image}:latest", f"{image}:ordinary"],
                     ["python3", "-c", AGENT], files), "Deployment")
    pod.await_probes()
    ask = reach_agent(pod)

    assert ask(f"fetch('https://{API}/v1/invoices')") == 200
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    record, = eventually(lambda: pod.records("request"), "a record on standard output")
    assert record["path"] == "/v1/invoices"
    assert "postern_requests_total" in pod.get("/metrics", 8792)
    check_what_the_agent_has(pod, ask)

    newer = f"fetch('https://{API}/v2/invoices')"
    assert ask(newer) == 403
    project(pod.directory / "postern-policy", policy_files(
        authority, {API: origin.address}, {"agents": {"coder": {"allow": [f"{API}/v2/**"]}}}))
    eventually(lambda: ask(newer) == 200, "the new policy")

    pod.on("gateway", "stop", "--time=0")
    assert ask(newer) is None
    pod.on("gateway", "start")
    pod.await_probes()
    assert ask(newer) == 200 and origin.last.header("Authorization") == f"Bearer {SECRET}"
    check_the_fence(pod, ask, origin)


def import_curl_alone(pod):
    """An image with no shell, and neither jansson nor libevent."""
    listing = subprocess.check_output(["ldd", "/usr/bin/curl"], text=True)
    with tarfile.open(pod.directory / "curl.tar", "w", dereference=True) as archive:
        for path in "/usr/bin/curl", *re.findall(r"(/\S+) \(0x", listing):
            archive.add(path)
    name = f"localhost/{pod.prefix}curl:1"
    podman("import", "--quiet", pod.directory / "curl.tar", name)
    pod.cleanup.callback(podman, "rmi", name)
    return name


def test_the_jobs_pod_with_vault_and_a_bare_image(pod, peers, image, authority, monitor):
    assert "NEEDED" not in subprocess.check_output(["objdump", "-p", BUILD / "postern-enter"],
                                                   text=True)
    origin, vault = start_origin(pod, authority), start_origin(pod, authority)
    vault.answer(reply(json.dumps({"auth": {"client_token": "made-up-vault-token"},
                                   "data": {"data": {"key": SECRET}, "metadata": {"version": 1}}})))
    page = (DEPLOY.parent / "docs/deployment.md").read_text()
    change = yaml.safe_load(re.search(r"```yaml\n(vault:.*?)```", page, re.S)[1])
    files = policy_files(authority, {API: origin.address, VAULT: vault.address}, change,
                         {"vault": {"address": f"https://{VAULT}"}},
                         {"credentials": {"billing": {"files": {".curlrc": CURLRC}}}})

    monitor.add_policy(files["postern.yaml"])
    objects = overlay(pod, peers, [f"{image}:latest", import_curl_alone(pod)],
                      ["/usr/bin/curl", "-fsS", f"https://{API}/v1/"], files, secret="unused",
                      components=["postern/vault"])
    pod.play(objects, "Job", token="made-up-account-token")
    assert pod.on("agent", "wait") == "0\n"
    assert vault.requests[0].json() == {"role": "postern", "jwt": "made-up-account-token"}
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"

    pod.on("gateway", "stop")  # as the kubelet does once the agent has ended
    assert pod.on("gateway", "wait") == "0\n" and len(pod.records("response")) == 1
