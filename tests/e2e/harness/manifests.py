"""deploy/kubernetes, rendered by Kustomize through an overlay such as a user writes."""

import shutil
import subprocess

import yaml

from .image import DEPLOY


def kustomize(peers, directory, files=None, **keys):
    """`keys` are the overlay's, and `files` lie beside it."""
    shutil.copytree(DEPLOY / "kubernetes", directory / "postern", dirs_exist_ok=True)
    overlay = yaml.safe_dump({"resources": ["postern/base"], **keys})
    for name, text in {"kustomization.yaml": overlay, **(files or {})}.items():
        (directory / name).write_text(text)
    return subprocess.run([peers / "kubernetes.conda/bin/kubectl", "kustomize", directory], env={},
                          capture_output=True, text=True)


def render(peers, directory, files=None, **keys):
    """The objects."""
    done = kustomize(peers, directory, files, **keys)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def only(objects, **wanted):
    """The one of a list that has these values, such as kind="Job" or name="agent"."""
    found, = (each for each in objects if wanted.items() <= each.items())
    return found


def pod_of(workload):
    """A pod such as its controller makes."""
    template = yaml.safe_load(yaml.safe_dump(workload["spec"]["template"]))
    template["metadata"]["name"] = workload["metadata"]["name"]
    return {"apiVersion": "v1", "kind": "Pod", **template}
