"""`github_app:` and `google:`, against stand-ins that verify the JWT."""

import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from harness import API, basic, bearer, credential, eventually, process, refused, reply
from harness.git import git_backend
from harness.providers import GitHub, Google, issuer, pem_of, rsa_key  # noqa: F401

STORAGE = "storage.googleapis.com"
ENTERPRISE = "github.corp.test"


def app(name="api", **keys):
    return credential(name, github_app=keys)


@pytest.fixture
def github(gateway, issuer, rsa_key):  # noqa: F811
    stand_in = GitHub(gateway, issuer, rsa_key, root="/api/v3")
    gateway.configure({"network": {"pin": {ENTERPRISE: issuer.address}}},
                      credential(**{"from": None}),
                      app(app_id=4242, installation_id=77, private_key=f"file:{stand_in.file}",
                          api_url=f"https://{ENTERPRISE}/api/v3/"))
    return stand_in


@pytest.fixture
def google(gateway, issuer, rsa_key, origin):  # noqa: F811
    stand_in = Google(gateway, issuer, rsa_key)
    gateway.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(stand_in.file)
    gateway.configure({"network": {"pin": {STORAGE: origin.address}},
                       "agents": {"coder": {"services": ["google"]}}})
    return stand_in


def assert_proxy_holds_only(gateway, token, key):
    process.require_access(gateway.proxy_pid)
    memory = process.memory(gateway.proxy_pid)
    prime = key.private_numbers().p.to_bytes(128, "big")
    assert token.encode() in memory
    assert not any(each in memory for each in (b"PRIVATE KEY-----\nMII", prime, prime[::-1]))
    assert not any(each.encode() in memory for each in gateway.canaries if len(each) == 64)


def test_an_installation_token_is_narrowed(gateway, github, origin):
    narrowing = {"repositories": ["site", "docs"], "permissions": {"contents": "read"}}
    session = gateway.start(app(**narrowing)).session()
    session.use(), session.use()
    assert github.asked == [narrowing]
    assert origin.last.header("Authorization") == f"Bearer {github.issued[0]}"
    assert_proxy_holds_only(gateway, github.issued[0], github.key)


def test_a_key_in_a_variable_may_have_escaped_line_ends(gateway, github):
    gateway.env["APP_KEY"] = github.file.read_text().replace("\n", "\\n")
    gateway.start(app(private_key="env:APP_KEY")).session().use()
    assert github.asked == [{}]


def test_githubs_refusals_name_the_cure(gateway, github):
    gateway.start()
    for change, cure in [(app(repositories=["other"]), "lacks one of the repositories"),
                         (app(installation_id=78), "check installation_id"),
                         (app(app_id="Iv1.other"), "check app_id")]:
        gateway.reload(change)
        session = gateway.session()
        assert session.get(f"https://{API}/", bearer(session.env["API_KEY"])).status == 503
        gateway.wait_for_log(cure)


@pytest.mark.parametrize("keys, words", [
    ({"repositories": []}, '"repositories" is empty'),
    ({"permissions": {}}, '"permissions" is empty'),
    ({"repositories": ["acme/site"]}, "leave out its owner"),
    ({"installation_id": "1/../2"}, "not a number"),
])
def test_a_narrowing_is_never_dropped(gateway, github, keys, words):
    gateway.configure(app(**keys))
    assert words in gateway.run("check", status=2).stderr


def test_an_unfit_key_stops_the_start(gateway, github):
    github.file.write_text(pem_of(ec.generate_private_key(ec.SECP256R1())))
    assert "not an RSA private key" in gateway.run("serve", "--listen=127.0.0.1:0", status=2).stderr


def test_an_app_stands_in_for_the_github_services_token(box, issuer, rsa_key, origin,  # noqa: F811
                                                        tmp_path):
    github = GitHub(box.gateway, issuer, rsa_key,
                    lambda request, stream: stream.send(reply(request.header("Authorization"))))
    key = box.write("app.pem", github.file.read_text(), 0o600)
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "acme/site.git"], check=True)
    origin.answer(lambda request, stream: git_backend(
        tmp_path, basic("x-access-token", "".join(github.issued)))(request, stream))
    box.gateway.configure(
        {"network": {"pin": {"api.github.com": issuer.address, "github.com": origin.address}},
         "agents": {"coder": {"services": ["github"]}}},
        app("github", app_id=4242, installation_id=77, private_key=f"file:{key}"))
    box.sh("""curl -fsS -H "Authorization: token $GH_TOKEN" https://api.github.com/repos/acme/site
              git clone -q https://github.com/acme/site.git
              ! grep -qs PRIVATE app.pem""")
    assert issuer.last.header("Authorization") == f"token {github.issued[0]}"
    assert len(github.issued) == 1


def test_googles_token_endpoint_is_answered_with_a_minted_token(gateway, google, origin,
                                                                issuer):  # noqa: F811
    session = gateway.start(credential("google", google={"scopes": ["a", "b"],
                                                         "subject": "me@x.test"})).session()
    answer = session.request("POST", "https://oauth2.googleapis.com/token", body="a=b").json()
    assert (answer["expires_in"], answer["token_type"]) == (900, "Bearer")
    assert gateway.records("mint", credential="google") and not issuer.requests
    assert session.get(f"https://{STORAGE}/", bearer(answer["access_token"])).status == 200
    assert origin.only().header("Authorization") == f"Bearer {google.issued[0]}"
    assert (google.claims[0]["scope"], google.claims[0]["sub"]) == ("a b", "me@x.test")
    assert_proxy_holds_only(gateway, google.issued[0], google.key)


TOKEN_URL = "https://oauth2.googleapis.com/token"


def test_googles_token_endpoint_is_recorded_and_explained(gateway, google):
    session = gateway.start().session()
    assert session.request("POST", TOKEN_URL, body="a=b").status == 200
    [request] = eventually(lambda: gateway.records("request", verdict="allow"), "the record")
    assert request["host"] == "oauth2.googleapis.com"
    assert gateway.records("response", id=request["id"], status=200)
    assert "Postern answers it" in gateway.run("explain", "coder", "POST", TOKEN_URL).stdout
    gateway.run("explain", "coder", "GET", TOKEN_URL, status=1)
    gateway.run("explain", "coder", "POST", TOKEN_URL, "--scope", API, status=1)


def test_googles_token_endpoint_obeys_a_pause_a_scope_and_the_users_deny(gateway, google):
    def trade():
        return session.request("POST", TOKEN_URL, body="a=b")

    session = gateway.start().session()
    gateway.admin("POST", f"/v1/sessions/{session.id}/pause")
    assert trade().json()["error"] == "session_paused"
    gateway.admin("POST", f"/v1/sessions/{session.id}/resume")
    session.call("POST", "/v1/session/narrow", {"scope": [f"GET {STORAGE}/b/**"]})
    assert trade().status == 200
    session.call("POST", "/v1/session/narrow", {"scope": []})
    refused(trade(), 403, "not_allowed")

    gateway.reload({"agents": {"coder": {"deny": ["oauth2.googleapis.com"]}}})
    session = gateway.session()
    refused(trade(), 403, "denied")
    gateway.run("explain", "coder", "POST", TOKEN_URL, status=1)
    assert len(gateway.records("mint")) == 1


def test_other_agents_get_no_google_token(gateway, google):
    session = gateway.start({"agents": {"plain": {"allow": [API]}}}).session(agent="plain")
    refused(session.request("POST", "https://oauth2.googleapis.com/token", body=""), 403,
            "not_allowed")
    assert not gateway.records("mint")


def test_a_key_that_google_does_not_know_fails(gateway, google):
    google.key = rsa.generate_private_key(65537, 2048)
    session = gateway.start().session()
    token = session.env["GOOGLE_OAUTH_ACCESS_TOKEN"]
    assert session.get(f"https://{STORAGE}/", bearer(token)).status == 503
    gateway.wait_for_log("invalid_grant")


def test_the_google_service_denies_what_issues_credentials(gateway, google):
    account = "v1/projects/-/serviceAccounts/a@b.test"
    for host, path, status in [
            ("iamcredentials", f"{account}:generateAccessToken", 1),
            ("iam", f"{account}:signJwt", 1),
            ("iam", f"{account}/keys", 1),
            ("iam.mtls", f"{account}/keys:upload", 1),
            ("iam", "google.iam.admin.v1.IAM/CreateServiceAccountKey", 1),
            ("www", "batch/iam/v1", 1),
            ("www.mtls", "batch/iamcredentials/v1", 1),
            ("www", "batch/storage/v1", 0),
            ("sts.europe-west1.rep", "v1/token", 1),
            ("storage", "storage/v1/projects/demo/hmacKeys", 1),
            ("oslogin", "v1/users/me:importSshPublicKey", 1),
            ("storage", "upload/storage/v1/b/bucket/o", 0),
            ("pubsub", "google.pubsub.v1.Publisher/Publish", 0)]:
        gateway.run("explain", "coder", "POST", f"https://{host}.googleapis.com/{path}",
                    status=status)


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_googles_python_library_works_unmodified(box, google, origin):
    box.python(f"""
import os, google.auth, google.auth.transport.requests as transport
os.environ["PATH"] = "/nowhere"  # or it runs the machine's gcloud, to ask for a project
credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
transport.AuthorizedSession(credentials).get("https://{STORAGE}/storage/v1/b").raise_for_status()
""")
    assert not box.gateway.records("request", verdict="deny")
    assert origin.only().header("Authorization") == f"Bearer {google.issued[0]}"
