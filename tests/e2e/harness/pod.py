"""A pod of deploy/kubernetes under `podman kube play`, with the kubelet's part played here.

Its network has one link, to a second namespace that stands for all the rest and has no way out.
"""

import base64
import contextlib
import http.client
import json
import os
import secrets
import subprocess
from pathlib import Path

import yaml

from .image import PODMAN, podman
from .manifests import only, pod_of
from .network import Network, new_network
from .wait import TIMEOUT, eventually

OUTSIDE, OUTSIDE6, ADDRESS = "192.0.2.1", "2001:db8::1", "192.0.2.2"
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
# `kube play` has no --ulimit, and podman's own limits are more than many CI machines allow.
SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
http_proxy = false
"""


def project(directory, files):
    """Fills or changes a volume as the kubelet does: by swapping a link to a new directory."""
    version = directory / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(0o644)
        with contextlib.suppress(FileExistsError):
            (directory / name).symlink_to(f"..data/{name}")
    for path in directory, version:
        path.chmod(0o755)
    (directory / "..next").symlink_to(version.name)
    (directory / "..next").replace(directory / "..data")


def fill_volume(path, kind, source, objects, token):
    """Podman's emptyDir has one user, its ConfigMap never changes, its Secret stays in base64, and
    it projects no token."""
    data = {each["metadata"]["name"]: each.get("data") for each in objects}
    if kind == "emptyDir":
        path.mkdir()
        path.chmod(0o777)
    elif kind == "configMap":
        project(path, data[source["name"]])
    elif kind == "secret":
        project(path, {name: base64.b64decode(value).decode()
                       for name, value in data[source["secretName"]].items()})
    else:
        project(path, {source["sources"][0]["serviceAccountToken"]["path"]: token})


class Pod:
    def __init__(self, cleanup, directory):
        self.cleanup, self.directory = cleanup, directory
        self.prefix = f"postern-test-{secrets.token_hex(4)}-"
        self.outside = new_network(cleanup)
        self.outside.sh(f"""
            ip link add far type veth peer name near; ip link set far up
            ip address add {OUTSIDE}/24 dev far; ip address add {OUTSIDE6}/64 dev far nodad""")

    def _connect(self):
        """What a network plugin does, before any container of the pod's starts."""
        infra = podman("pod", "inspect", "--format={{.InfraContainerID}}", self.name).strip()
        podman("start", infra)
        self.network = Network(int(podman("inspect", "--format={{.State.Pid}}", infra)))
        self.outside.sh(f"ip link set near netns {self.network.pid}")
        self.network.sh(f"""
            ip link set near up
            ip address add {ADDRESS}/24 dev near; ip address add 2001:db8::2/64 dev near nodad""")

    def _fit_to_podman(self, spec, objects, token):
        """Every change that podman 4.3 forces. docs/testing.md lists them."""
        # It has no sidecars, and would wait for this one to end.
        gateway = spec["initContainers"].pop()
        del gateway["restartPolicy"]
        spec["containers"].insert(0, gateway)
        # It would restart the init container too.
        spec["restartPolicy"] = "Never"
        # It runs only liveness probes, and those with a curl in the container.
        self.probes = {name: gateway.pop(name)["httpGet"] for name in PROBES}
        # It would publish them on this machine.
        del gateway["ports"]

        for volume in spec["volumes"]:
            path = self.directory / volume["name"]
            kind, = volume.keys() - {"name"}
            fill_volume(path, kind, volume.pop(kind), objects, token)
            volume["hostPath"] = {"path": str(path), "type": "Directory"}

    def play(self, objects, kind, token=None):
        pod = pod_of(only(objects, kind=kind))
        self.name = pod["metadata"]["name"]
        self._fit_to_podman(pod["spec"], objects, token)
        self.cleanup.callback(podman, "pod", "rm", "--force", "--ignore", "--time=0", self.name)
        (settings := self.directory / "containers.conf").write_text(SETTINGS)
        podman("kube", "play", "--quiet", "--network=none", "--start=false", "-",
               env={**os.environ, "CONTAINERS_CONF": str(settings)},
               input=yaml.safe_dump(pod))
        # pytest shows them if the test fails.
        self.cleanup.callback(subprocess.run, [PODMAN, "pod", "logs", self.name])
        # The image declares a volume, which outlives the init container that it is made for.
        volume = self.on("fence", "inspect", "--format={{range .Mounts}}{{.Name}}{{end}}").strip()
        self.cleanup.callback(podman, "volume", "rm", "--force", volume)
        self._connect()
        podman("pod", "start", self.name)

    def get(self, path, port):
        """From outside, as the kubelet or Prometheus asks. None unless the status is 200."""
        client = http.client.HTTPConnection(ADDRESS, port, timeout=TIMEOUT)
        with self.outside.inside(), contextlib.closing(client), contextlib.suppress(OSError):
            client.request("GET", path)
            answer = client.getresponse()
            return answer.read().decode() if answer.status == 200 else None

    def await_probes(self):
        for name, probe in self.probes.items():
            eventually(lambda: self.get(**probe), name)

    def on(self, container, *words):
        """A command of podman's, for one container."""
        return podman(*words, f"{self.name}-{container}")

    def root_of(self, container):
        return Path("/proc", self.on(container, "inspect", "--format={{.State.Pid}}").strip(),
                    "root")

    def records(self, event):
        """Those on the gateway's standard output."""
        records = map(json.loads, self.on("gateway", "logs").splitlines())
        return [record for record in records if record["event"] == event]
