"""Against `vault server -dev`."""

import base64
import contextlib
import json
import subprocess
import time
import uuid

import pytest
import requests

from harness import API, OTHER, Origin, bearer, credential, eventually, process, reply, stars
from harness.ports import free_port
from harness.sources import becomes_unavailable, follows, names, put, sent

ROOT_TOKEN = "canary-root-token"
OLD, NEW = "canary-in-vault-1Ab", "canary-in-vault-2Cde"
POLICY = """
path "secret/data/*" { capabilities = ["read"] }
path "transit/*" { capabilities = ["update"] }
"""


class Vault:
    def __init__(self, address):
        self.address = address
        self.client = requests.Session()
        self.client.trust_env = False
        self.client.headers["X-Vault-Token"] = ROOT_TOKEN

    def call(self, path, method="POST", **body):
        response = self.client.request(method, f"{self.address}/v1/{path}", json=body, timeout=20)
        assert response.ok, response.text
        return response.json() if response.content else None

    def is_ready(self):
        with contextlib.suppress(requests.ConnectionError, AssertionError):
            return self.call("secret/config", "GET")


@pytest.fixture(scope="module")
def vault(peers, tmp_path_factory):
    listen = f"127.0.0.1:{free_port()}"
    words = [peers / "vault.conda/bin/vault", "server", "-dev", "-dev-no-store-token",
             f"-dev-listen-address={listen}", f"-dev-root-token-id={ROOT_TOKEN}"]
    with subprocess.Popen(words, env={"HOME": str(tmp_path_factory.mktemp("vault"))},
                          stdout=subprocess.DEVNULL) as server:
        try:
            vault = Vault(f"http://{listen}")
            eventually(vault.is_ready, "Vault")
            vault.call("sys/policies/acl/postern", policy=POLICY)
            vault.call("sys/mounts/transit", type="transit")
            for method in ("approle", "kubernetes"):
                vault.call(f"sys/auth/{method}", type=method)
            yield vault
        finally:
            server.kill()


@pytest.fixture
def name(gateway, vault):
    """Of this test's secret, role and key. The credential "api" comes from that secret."""
    name = uuid.uuid4().hex
    vault.call(f"secret/data/{name}", data={"key": OLD})
    gateway.canaries |= {OLD, NEW, ROOT_TOKEN}
    gateway.configure({"vault": {"address": vault.address, "refresh": "1s"}},
                      credential(source=f"vault:secret/{name}#key"))
    return name


def give_token(gateway, vault, **terms):
    token = vault.call("auth/token/create", policies=["postern"], **terms)["auth"]["client_token"]
    gateway.configure({"vault": {"token": gateway.write_secret(token)}})
    return token


def test_a_new_version_is_picked_up_and_a_deleted_one_is_dropped(gateway, origin, vault, name):
    give_token(gateway, vault)
    session = gateway.start().session()
    assert sent(session, origin) == OLD
    vault.call(f"secret/data/{name}", data={"key": NEW})
    follows(session, origin, NEW)
    origin.answer(reply(OLD))
    assert session.use().body == stars(OLD)
    vault.call(f"secret/data/{name}", "DELETE")
    becomes_unavailable(session)


def test_a_token_is_renewed_while_nothing_is_asked(gateway, origin, vault, name):
    token = give_token(gateway, vault, ttl="3s")
    gateway.start()

    def is_older_than_its_ttl():
        facts = vault.call("auth/token/lookup", token=token)["data"]
        return time.time() > facts["creation_time"] + 5

    eventually(is_older_than_its_ttl, "a second life")
    assert sent(gateway.session(), origin) == OLD


def test_p5_a_revoked_token_is_read_again_and_the_proxy_has_none(gateway, origin, vault, name):
    first = give_token(gateway, vault)
    session = gateway.start().session()
    session.use()
    second = give_token(gateway, vault)
    vault.call("auth/token/revoke", token=first)
    vault.call(f"secret/data/{name}", data={"key": NEW})
    follows(session, origin, NEW)

    process.require_access(gateway.proxy_pid)
    memory = process.memory(gateway.proxy_pid)
    assert NEW.encode() in memory, "this is not the proxy's memory"
    assert first.encode() not in memory and second.encode() not in memory


def test_approle_logs_in_again_when_its_token_runs_out(gateway, origin, vault, name):
    role = f"auth/approle/role/{name}"
    vault.call(role, token_policies=["postern"], token_ttl="2s", token_max_ttl="2s",
               secret_id_num_uses=100)
    secret_id = vault.call(f"{role}/secret-id")["data"]["secret_id"]
    session = gateway.start({"vault": {"approle": {
        "role_id": vault.call(f"{role}/role-id", "GET")["data"]["role_id"],
        "secret_id": gateway.write_secret(secret_id)}}}).session()

    def logins():
        facts = vault.call(f"{role}/secret-id/lookup", secret_id=secret_id)["data"]
        return 100 - facts["secret_id_num_uses"]

    assert sent(session, origin) == OLD and logins() == 1
    eventually(lambda: sent(session, origin) and logins() == 2, "a second login")
    vault.call(f"secret/data/{name}", data={"key": NEW})
    follows(session, origin, NEW)


class Role:
    """An AppRole, which the policy is given to log in with."""

    def __init__(self, gateway, vault, name, **terms):
        self.vault, self.name, self.path = vault, name, f"auth/approle/role/{name}"
        vault.call(self.path, **{"token_policies": ["postern"], "secret_id_num_uses": 100, **terms})
        self.secret_id = vault.call(f"{self.path}/secret-id")["data"]["secret_id"]
        gateway.canaries.add(self.secret_id)
        gateway.env["SECRET_ID"] = self.secret_id
        gateway.configure({"vault": {"approle": {
            "role_id": vault.call(f"{self.path}/role-id", "GET")["data"]["role_id"],
            "secret_id": "env:SECRET_ID"}}})

    def logins(self):
        facts = self.vault.call(f"{self.path}/secret-id/lookup", secret_id=self.secret_id)["data"]
        return 100 - facts["secret_id_num_uses"]

    def tokens(self):
        return live_tokens(self.vault, role_name=self.name)


def live_tokens(vault, **meta):
    """The accessors of the tokens that have this among their metadata."""
    def has_meta(accessor):
        with contextlib.suppress(AssertionError):  # it has just ended
            facts = vault.call("auth/token/lookup-accessor", accessor=accessor)["data"]
            return meta.items() <= (facts["meta"] or {}).items()

    return list(filter(has_meta, vault.call("auth/token/accessors", "LIST")["data"]["keys"]))


def test_serve_revokes_its_token_at_a_reload_and_at_the_end(gateway, origin, vault, name):
    first = Role(gateway, vault, name)
    session = gateway.start().session()
    assert sent(session, origin) == OLD and len(first.tokens()) == 1
    second = Role(gateway, vault, f"{name}-2")
    gateway.reload()
    eventually(lambda: not first.tokens(), "the first token to be revoked")

    gateway.restart()  # with the second role's secret id in its environment
    assert sent(gateway.session(), origin) == OLD and len(second.tokens()) == 1
    gateway.stop()
    assert second.tokens() == []


def test_runs_and_commands_leave_no_token(box, origin, vault, name):
    vault.call(f"transit/keys/{name}")
    role = Role(box.gateway, vault, name)
    box.gateway.configure({"store": {"transit": name}})
    box.host(box.postern, "secret", "set", "unused", input=NEW)
    assert (role.logins(), role.tokens()) == (1, [])
    box.sh(f'curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/')
    assert (role.logins(), role.tokens()) == (2, [])
    box.host(box.postern, "verify", "--agent", "coder", status=None)
    assert role.logins() > 2 and role.tokens() == []


def test_a_given_token_is_left_alive(gateway, origin, vault, name):
    token = give_token(gateway, vault)
    assert sent(gateway.start().session(), origin) == OLD
    gateway.stop()
    assert vault.call("auth/token/lookup", token=token)["data"]["ttl"] > 0


def test_a_forbidden_path_takes_no_login_and_a_revoked_token_one(gateway, origin, vault, name):
    role = Role(gateway, vault, name)
    session = gateway.start(credential("other", "vault:forbidden/path#key")).session()
    assert sent(session, origin) == OLD
    assert session.get(f"https://{OTHER}/", bearer(session.env["OTHER_KEY"])).status == 503
    gateway.wait_for_log("forbidden/data/path: Vault answers 403")
    assert role.logins() == 1

    vault.call("auth/token/revoke-accessor", accessor=role.tokens()[0])
    vault.call(f"secret/data/{name}", data={"key": NEW})
    follows(session, origin, NEW)
    assert role.logins() == 2


def test_a_reload_takes_up_a_roles_new_policies(gateway, origin, vault, name):
    role = Role(gateway, vault, name, token_policies=[])
    session = gateway.start().session()
    becomes_unavailable(session)
    before = role.tokens()
    vault.call(role.path, token_policies=["postern"])
    gateway.reload()
    assert sent(session, origin) == OLD
    eventually(lambda: not set(before) & set(role.tokens()), "the first token to be revoked")


@pytest.mark.parametrize("terms, complains", [({"token_type": "batch"}, False),
                                              ({"token_no_default_policy": True}, True)],
                         ids=["batch", "no-default-policy"])
def test_a_token_that_cannot_be_revoked(gateway, origin, vault, name, terms, complains):
    Role(gateway, vault, name, **terms)
    assert sent(gateway.start().session(), origin) == OLD
    gateway.stop()
    assert ("revoke" in gateway.stderr) == ("auth/token/revoke-self" in gateway.stderr) == complains


def test_kubernetes_login(gateway, origin, authority, vault, name, monitor):
    """The cluster is a stand-in that approves of every TokenReview."""
    account = "system:serviceaccount:agents:postern"
    claims = {"sub": account, "kubernetes.io": {
        "namespace": "agents", "serviceaccount": {"name": "postern", "uid": "1"}}}
    jwt = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
                   for part in ({"alg": "RS256"}, claims, "signature"))
    cluster = gateway.cleanup.enter_context(contextlib.closing(Origin(authority)))
    cluster.answer(reply(json.dumps({"status": {
        "authenticated": True, "user": {"username": account, "uid": "1"}}})))
    vault.call("auth/kubernetes/config", kubernetes_host=f"http://{cluster.address}",
               disable_local_ca_jwt=True, kubernetes_ca_cert=authority.path.read_text())
    vault.call(f"auth/kubernetes/role/{name}", token_policies=["postern"],
               bound_service_account_names="postern", bound_service_account_namespaces="agents")

    review = "/apis/authentication.k8s.io/v1/tokenreviews"  # Vault's own call to the cluster
    monitor.expect_unrecorded("POST", review)
    for place in ("body", "header:authorization"):
        monitor.expect_secret(jwt, place, review)
    gateway.start({"vault": {"kubernetes": {"role": name, "token": gateway.write_secret(jwt)}}})
    assert sent(gateway.session(), origin) == OLD
    assert cluster.only().json()["spec"]["token"] == jwt
    assert len(live_tokens(vault, role=name)) == 1
    gateway.stop()
    assert live_tokens(vault, role=name) == []


def lock_by_transit(gateway, vault, name):
    vault.call(f"transit/keys/{name}")
    give_token(gateway, vault)
    gateway.configure({"store": {"transit": name}}, credential(source="store:api"))


def revoke(vault, name):
    vault.call(f"transit/keys/{name}/config", deletion_allowed=True)
    vault.call(f"transit/keys/{name}", "DELETE")


def test_revoking_the_transit_key_shuts_the_store(gateway, origin, vault, name):
    lock_by_transit(gateway, vault, name)
    put(gateway, "api", NEW)
    vault.call(f"transit/keys/{name}/rotate")
    gateway.run("secret", "rekey")
    vault.call(f"transit/keys/{name}/config", min_decryption_version=2)
    assert names(gateway) == ["api"]
    session = gateway.start().session()
    assert sent(session, origin) == NEW

    before = (gateway.state / "store/secrets").read_bytes()
    revoke(vault, name)
    assert "revoked" in gateway.run("session", "new", "coder", status=1).stderr
    becomes_unavailable(session)
    put(gateway, "api", OLD, status=1)
    gateway.stop()
    gateway.run("serve", "--listen", "127.0.0.1:0", status=2)
    assert (gateway.state / "store/secrets").read_bytes() == before


def test_no_run_starts_once_the_transit_key_is_revoked(box, vault, name):
    lock_by_transit(box.gateway, vault, name)
    box.host(box.postern, "secret", "set", "api", input=NEW)
    assert box.run("echo", "started").stdout == "started\n"
    revoke(vault, name)
    done = box.run("echo", "started", status=None)
    assert done.returncode and not done.stdout and "revoked" in done.stderr
