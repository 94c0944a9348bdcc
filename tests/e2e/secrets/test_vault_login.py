"""How the broker logs in to Vault, against a script. tests/interop has the real server."""

import json

import pytest

from harness import credential, eventually
from harness.providers import canary, issuer, json_reply  # noqa: F401

VAULT = "vault.example.test"


@pytest.mark.parametrize("method, settings, role_key, proof_key", [
    ("approle", {"role_id": "env:ROLE", "secret_id": "env:PROOF"}, "role_id", "secret_id"),
    ("kubernetes", {"role": "postern-role", "token": "env:PROOF"}, "role", "jwt"),
], ids=["approle", "kubernetes"])
def test_a_login_earns_a_token_that_is_renewed(gateway, origin, issuer,  # noqa: F811
                                               method, settings, role_key, proof_key):
    proof, token, secret = (canary(gateway, kind) for kind in ("proof", "token", "secret"))
    gateway.env.update(ROLE="postern-role", PROOF=proof)

    def vault(request, stream):
        if request.target == f"/v1/auth/{method}/login":
            assert json.loads(request.body) == {role_key: "postern-role", proof_key: proof}
            answer = {"auth": {"client_token": token, "lease_duration": 1, "renewable": True}}
        else:
            assert request.header("X-Vault-Token") == token
            answer = {"auth": {"lease_duration": 3600}, "data": {"data": {"key": secret}}}
        stream.send(json_reply(answer))

    issuer.answer(vault)
    gateway.start({"vault": {"address": f"https://{VAULT}", method: settings},
                   "network": {"pin": {VAULT: issuer.address}}},
                  credential(source="vault:secret/app#key")).session().use()
    assert origin.only().header("Authorization") == f"Bearer {secret}"
    eventually(lambda: "/v1/auth/token/renew-self" in issuer.targets, "a renewal")
