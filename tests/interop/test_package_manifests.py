"""deploy/kubernetes against a real kube-apiserver, which has no nodes and a network of its own."""

import contextlib
import re
import subprocess

import pytest
import yaml

from harness import eventually
from harness.ca import Authority
from harness.image import DEPLOY
from harness.manifests import kustomize, only, pod_of, render
from harness.network import new_network

LEVELS = ("privileged", "baseline", "restricted")
VAULT = {"components": ["postern/vault"]}
OWN_POD = {"initContainers": [{"name": "clone", "image": "git"}],
           "containers": [{"name": "agent", "image": "agent"}, {"name": "tool", "image": "tool"}]}


class Cluster:
    def __init__(self, cleanup, programs, directory):
        self.programs, self.directory, self.network = programs, directory, new_network(cleanup)
        authority = Authority(directory)
        pair = authority.issue("127.0.0.1")
        (directory / "tokens").write_text("made-up,admin,1,system:masters\n")
        self.flags = ["--server=https://127.0.0.1:6443", "--token=made-up",
                      f"--certificate-authority={authority.path}"]
        for name, *flags in (
            ["etcd", "--data-dir=etcd", "--unsafe-no-fsync"],
            ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--token-auth-file=tokens",
             "--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none",
             "--bind-address=127.0.0.1", "--service-cluster-ip-range=198.51.100.0/24",
             f"--tls-cert-file={pair}", f"--tls-private-key-file={pair}",
             f"--service-account-key-file={pair}", f"--service-account-signing-key-file={pair}",
             "--service-account-issuer=https://cluster.example.test"],
        ):
            with self.network.inside(), open(directory / f"{name}.log", "w") as log:
                server = subprocess.Popen([programs / name, *flags], cwd=directory, env={},
                                          stderr=log)
            cleanup.enter_context(server)
            cleanup.callback(server.kill)
        eventually(lambda: self.kubectl("get", "--raw=/readyz").stdout == "ok", "kube-apiserver",
                   timeout=120, longest_pause=1)

    def kubectl(self, *words, objects=()):
        with self.network.inside():
            return subprocess.run([self.programs / "kubectl", *self.flags, *words], text=True,
                                  env={"HOME": str(self.directory)}, capture_output=True,
                                  timeout=120,
                                  input=yaml.safe_dump_all(objects))

    def dry_run(self, objects, level="privileged"):
        return self.kubectl("create", "--dry-run=server", "--validate=strict", "--output=yaml",
                            f"--namespace={level}", "--filename=-", objects=objects)


def namespace(level):
    """With the accounts that pods name, as a dry run makes none and no controller runs."""
    yield {"apiVersion": "v1", "kind": "Namespace",
           "metadata": {"name": level, "labels": {"pod-security.kubernetes.io/enforce": level}}}
    for name in "default", "team-postern":
        yield {"apiVersion": "v1", "kind": "ServiceAccount",
               "metadata": {"name": name, "namespace": level}}


@contextlib.contextmanager
def started(peers, directory):
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(cleanup, peers / "kubernetes.conda/bin", directory)
        done = cluster.kubectl("create", "--filename=-",
                               objects=[each for level in LEVELS for each in namespace(level)])
        assert done.returncode == 0, done.stderr
        yield cluster


def accepted(done):
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def pods_of(objects):
    return [pod_of(only(objects, kind=kind)) for kind in ("Deployment", "Job")]


def mounts(pod):
    """For each container, the kinds of volume at its paths, and which it may write."""
    volumes = {volume.pop("name"): next(iter(volume)) for volume in pod["spec"]["volumes"]}
    return {container["name"]: {mount["mountPath"]: (volumes[mount["name"]], "readOnly" in mount)
                                for mount in container["volumeMounts"]}
            for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]}


def check_admission(cluster, objects):
    """The pods are examined as the server would store them, after it has added what it likes."""
    accepted(cluster.dry_run([each for each in objects if each["kind"] != "ServiceAccount"]))
    for pod in accepted(cluster.dry_run(pods_of(objects))):
        fence, gateway = pod["spec"]["initContainers"]
        assert fence["args"][0] == "fence" and "restartPolicy" not in fence
        assert gateway["restartPolicy"] == "Always" and gateway["startupProbe"]
        assert not pod["spec"]["shareProcessNamespace"]
        seen = mounts(pod)
        assert seen["agent"] == {"/postern": ("emptyDir", True), "/tmp": ("emptyDir", False)}
        assert list(seen["fence"]) == ["/postern"]
    return seen["gateway"]


def check_pod_security(cluster, objects):
    """The fence alone keeps the pods from the strictest level."""
    pods = pods_of(objects)
    for level in "baseline", "restricted":
        refusal = cluster.dry_run(pods, level).stderr
        assert refusal.count(f'violates PodSecurity "{level}') == 2 and "NET_ADMIN" in refusal
        assert set(re.findall(r'containers? "(\w+)"', refusal)) == {"fence"}
    for pod in pods:
        del pod["spec"]["initContainers"][0]
    accepted(cluster.dry_run(pods, "restricted"))


def test_a_real_api_server_accepts_them(peers, tmp_path):
    """One test, so that parallel workers start one server between them."""
    base = render(peers, tmp_path / "base")
    with_vault = render(peers, tmp_path / "vault", namePrefix="team-", **VAULT)

    with started(peers, tmp_path) as cluster:
        assert "/vault" not in check_admission(cluster, base)
        assert check_admission(cluster, with_vault)["/vault"] == ("projected", True)
        check_pod_security(cluster, with_vault)

        only(base, kind="Job")["spec"]["template"]["spec"]["sharesProcessNamespace"] = False
        assert "unknown field" in cluster.dry_run(base).stderr


def test_the_manuals_overlay_changes_the_policy_and_no_pod(peers, tmp_path):
    page = (DEPLOY.parent / "docs/deployment.md").read_text()
    overlay = yaml.safe_load(re.search(r"```yaml\n(namespace:.*?)```", page, re.S)[1])
    before, after = (render(peers, tmp_path, {"postern.yaml": text}, **overlay) for text in "ab")

    assert [each["kind"] for each in after if each not in before] == ["ConfigMap"]
    assert only(after, kind="ConfigMap")["data"] == {"postern.yaml": "b"}
    assert "localhost/" not in str(after) and "subPath" not in str(after)


def test_a_workload_of_ones_own_loses_its_privileges(peers, tmp_path):
    job = yaml.safe_load((DEPLOY / "kubernetes/base/job.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    pod.update(hostPID=True, shareProcessNamespace=True, automountServiceAccountToken=True,
               securityContext={"runAsUser": 10001})
    pod["containers"][0]["securityContext"] = {
        "runAsUser": 10001, "privileged": True, "capabilities": {"add": ["NET_RAW"]}}
    own = render(peers, tmp_path, {"job.yaml": yaml.safe_dump(job)}, resources=["job.yaml"],
                 components=["postern/sidecar"])
    assert only(own, kind="Job") == only(render(peers, tmp_path), kind="Job")


def labelled(kind, spec):
    """The arguments of an overlay that gives both components a workload of one's own."""
    workload = {"apiVersion": "batch/v1" if "Job" in kind else "v1" if kind == "Pod" else "apps/v1",
                "kind": kind, "spec": spec,
                "metadata": {"name": "own", "labels": {"postern/sidecar": "true"}}}
    return {"files": {"own.yaml": yaml.safe_dump(workload)}, "resources": ["own.yaml"],
            "components": ["postern/sidecar", "postern/vault"]}


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_each_container_of_a_labelled_workload_is_fenced(peers, tmp_path, kind):
    own = render(peers, tmp_path, **labelled(kind, {"template": {"spec": OWN_POD}}))
    pod = only(own, kind=kind)["spec"]["template"]["spec"]
    # With no user in the pod, a container has its image's, which may be the gateway's.
    users = [(each["name"], {**pod["securityContext"], **each.get("securityContext", {})}
              .get("runAsUser")) for each in pod["initContainers"] + pod["containers"]]
    assert users == [("fence", 0), ("gateway", 10001), ("clone", 10003), ("agent", 10003),
                     ("tool", 10003)]
    assert pod["serviceAccountName"] == "postern"


@pytest.mark.parametrize("kind, spec", [
    ("CronJob", {"jobTemplate": {"spec": {"template": {"spec": OWN_POD}}}}),
    ("Pod", OWN_POD),
])
def test_a_labelled_workload_that_cannot_be_fenced_is_refused(peers, tmp_path, kind, spec):
    done = kustomize(peers, tmp_path, **labelled(kind, spec))
    assert done.returncode and "/spec/template/spec/containers" in done.stderr
