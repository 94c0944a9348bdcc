"""Google's library for Node in the sandbox. Python's is tested in tests/e2e/secrets/."""

import shutil

import pytest

from harness.providers import Google, issuer, rsa_key  # noqa: F401

PROGRAM = """
require('assert').equal(process.env.GCE_METADATA_IP, 'postern.internal');
process.env.PATH = '/nowhere'; // or it runs the machine's gcloud, to ask for a project
const {GoogleAuth} = require('google-auth-library');
new GoogleAuth().request({url: 'https://storage.googleapis.com/storage/v1/b'})
    .then(response => console.log(response.data));
"""


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_it_works_unmodified(box, peers, issuer, rsa_key, origin):  # noqa: F811
    google = Google(box.gateway, issuer, rsa_key)
    box.gateway.configure({"network": {"pin": {"storage.googleapis.com": origin.address}}})
    shutil.copytree(peers / "google.npm/node_modules", box.workspace / "node_modules")
    done = box.run("node", "-e", PROGRAM, agent=None, flags=["--service", "google"],
                   env={"GOOGLE_APPLICATION_CREDENTIALS": str(google.file)})
    assert done.stdout == "ok\n"
    assert origin.only().header("Authorization") == f"Bearer {google.issued[0]}"
    assert not box.gateway.records("request", verdict="deny")
