"""When the broker gives up a Vault token, against a script. tests/interop has the real server."""

import contextlib
import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, OTHER, TIMEOUT, Origin, bearer, credential, eventually, reply
from harness.faults import use_injector
from harness.providers import LOGIN, canary, issuer, json_reply  # noqa: F401
from harness.sources import attempt, put, sent

VAULT = "vault.example.test"
LOOKUP, REVOKE = "auth/token/lookup-self", "auth/token/revoke-self"
APPROLE = {"approle": {"role_id": "postern-role", "secret_id": "env:PROOF"}}
KUBERNETES = {"approle": None, "kubernetes": {"role": "postern-role", "token": "env:PROOF"}}


class Vault:
    """Logins, KV and transit. Its `faults` has answers that take the place of a path's own."""

    def __init__(self, gateway, server, host=VAULT):
        self.gateway, self.server = gateway, server
        self.secret = canary(gateway, "secret")
        self.issued, self.live, self.policies = [], set(), ["default", "postern"]
        self.faults, self._held = {}, {}
        gateway.env["PROOF"] = canary(gateway, "proof")
        gateway.configure({"vault": {"address": f"https://{host}", "refresh": "1h", **APPROLE},
                           "network": {"pin": {host: server.address}}},
                          credential(source="vault:secret/app#key"))
        server.answer(self._script)

    def hold(self, path):
        """The next call of this path waits until the result is set."""
        go = self._held[path] = threading.Event()
        return go

    def calls(self, path):
        return [request for request in self.server.requests if request.target == f"/v1/{path}"]

    def _script(self, request, stream):
        path = request.target.removeprefix("/v1/")
        if go := self._held.pop(path, None):
            assert go.wait(TIMEOUT)
        stream.send(self.faults.get(path) or self._answer(path, request))

    def _answer(self, path, request):
        token = request.header("X-Vault-Token")
        if path.endswith("/login"):
            self.issued.append(canary(self.gateway, "hvs"))
            self.live.add(self.issued[-1])
            return json_reply({"auth": {"client_token": self.issued[-1], "policies": self.policies,
                                        "lease_duration": 3600, "token_type": "service"}})
        if (token not in self.live or "forbidden" in path
                or path.startswith("auth/") and "default" not in self.policies):
            return json_reply({"errors": ["permission denied"]}, "403 Forbidden")
        if path == REVOKE:
            assert request.method == "POST"
            self.live.remove(token)
            return b"HTTP/1.1 204 No Content\r\n\r\n"
        if path == LOOKUP:
            assert request.method == "GET"
        if path.startswith("transit/"):
            text = "".join(json.loads(request.body).values()).removeprefix("vault:v1:")
            return json_reply({"data": {"plaintext": text, "ciphertext": f"vault:v1:{text}"}})
        return json_reply({"data": {"data": {"key": self.secret}}})


@pytest.fixture
def vault(gateway, issuer):  # noqa: F811
    return Vault(gateway, issuer)


@pytest.fixture
def clock(gateway):
    """Its `seconds_suspended` moves the broker's time."""
    return use_injector(gateway).broker


def ask_forbidden(session):
    assert session.get(f"https://{OTHER}/", bearer(session.env["OTHER_KEY"])).status == 503


FORBIDDEN = credential("other", "vault:secret/forbidden#key")


@pytest.mark.parametrize("method", [APPROLE, KUBERNETES], ids=["approle", "kubernetes"])
def test_serve_revokes_its_token_when_it_stops(gateway, vault, method):
    gateway.start({"vault": {**method, "namespace": "team"}}).session().use()
    gateway.reload()
    assert vault.live == {vault.issued[0]}
    gateway.stop()
    assert not vault.live and vault.calls(REVOKE)[0].header("X-Vault-Namespace") == "team"


def test_a_given_token_is_never_revoked(gateway, vault):
    tokens = [canary(gateway, "given") for _ in range(2)]
    vault.live.update(tokens)
    source = gateway.write_secret(tokens[0])
    session = gateway.start({"vault": {"approle": None, "token": source}}, FORBIDDEN).session()
    session.use()
    gateway.write_secret(tokens[1])
    ask_forbidden(session)
    gateway.reload({"vault": {"namespace": "team"}})
    session.use()
    gateway.stop()
    assert vault.live == set(tokens) and not vault.calls(REVOKE)


def test_p2_a_reload_revokes_a_token_where_it_was_made(gateway, vault, origin, authority):
    session = gateway.start({"vault": {"namespace": "first"}}).session()
    session.use()
    server = gateway.cleanup.enter_context(contextlib.closing(Origin(authority)))
    second = Vault(gateway, server, "second.example.test")
    gateway.reload({"vault": {"namespace": None}, "network": {"pin": {VAULT: None}}})
    assert sent(session, origin) == second.secret
    eventually(lambda: not vault.live, "the revocation")
    assert vault.calls(REVOKE)[0].header("X-Vault-Namespace") == "first"
    assert vault.issued[0].encode() not in server.received
    gateway.stop()
    assert not second.live


@pytest.mark.parametrize("event", ["stop", "reload"])
def test_a_login_that_is_under_way_is_revoked(gateway, vault, event):
    go = vault.hold("auth/approle/login")
    gateway.start()
    vault.server.wait()
    if event == "stop":
        threading.Timer(0.3, go.set).start()
        gateway.stop()
    else:
        gateway.reload({"vault": None}, credential(source="env:API_SECRET"))
        go.set()
    eventually(lambda: vault.issued and not vault.live, "the revocation")


def test_a_start_that_fails_leaves_no_token(gateway, vault):
    gateway.configure({"store": {"transit": "key"}}, credential(source="store:missing"))
    put(gateway, "another", canary(gateway, "stored"))
    assert "missing" in gateway.run("serve", "--listen", "127.0.0.1:0", status=2).stderr
    assert len(vault.issued) == 2 and not vault.live

    said = gateway.run("serve", "--listen", vault.server.address, status=None).stderr
    assert "in use" in said and "Vault" not in said and "reentrant" not in said
    assert not vault.live


def test_a_command_revokes_its_token_even_if_it_fails(gateway, vault):
    gateway.configure({"store": {"transit": "key"}})
    put(gateway, "api", canary(gateway, "stored"))
    gateway.run("secret", "rm", "missing", status=1)
    assert len(vault.issued) == 2 and not vault.live


def test_an_interrupted_login_revokes_its_token(gateway, vault):
    gateway.configure({"store": {"transit": "key"}}, credential(**{"from": None}, oauth2={
        "client_id": "app", "token_url": f"https://{LOGIN}/token",
        "authorize_url": f"https://{LOGIN}/authorize"}))
    with subprocess.Popen([BUILD / "postern", "login", "api", "--no-open"], text=True,
                          env=gateway._environment(gateway.env), stdin=subprocess.DEVNULL,
                          stderr=subprocess.PIPE) as command:
        try:
            next(line for line in command.stderr if line.startswith("https://"))
            eventually(lambda: catches(command.pid, signal.SIGTERM), "the wait for the browser")
            assert vault.live
            command.terminate()
            assert command.wait(TIMEOUT) == -signal.SIGTERM and not vault.live
        finally:
            command.kill()


def catches(pid, number):
    with open(f"/proc/{pid}/status") as status:
        mask = next(line.split()[1] for line in status if line.startswith("SigCgt"))
    return int(mask, 16) >> (number - 1) & 1


def test_a_vault_that_hangs_does_not_keep_serve_from_stopping(gateway, vault):
    gateway.start().session().use()
    go = vault.hold(REVOKE)
    gateway.stop()
    go.set()
    assert "Vault has not answered in time" in gateway.stderr
    gateway.run("audit", "verify")


def test_a_failed_revocation_is_logged(gateway, vault):
    gateway.start().session().use()
    vault.faults[REVOKE] = reply("", status="503 Sealed")
    gateway.stop()
    assert "cannot revoke Postern's Vault token" in gateway.stderr and "sealed" in gateway.stderr


@pytest.mark.parametrize("lookup", [None, reply("", status="500 Oops")], ids=["alive", "unknown"])
def test_a_forbidden_path_takes_no_login(gateway, vault, clock, lookup):
    vault.faults[LOOKUP] = lookup
    session = gateway.start(FORBIDDEN).session()
    session.use()
    for _ in range(3):
        ask_forbidden(session)
        clock.seconds_suspended += 31
    assert len(vault.calls(LOOKUP)) >= 3 and vault.live == set(vault.issued) == {vault.issued[0]}


def test_a_token_that_someone_revoked_is_replaced(gateway, vault):
    session = gateway.start(credential("other", "vault:secret/other#key")).session()
    session.use()
    vault.live.clear()
    session.use(OTHER, "OTHER_KEY")
    assert len(vault.issued) == 2 and len(vault.calls(LOOKUP)) == 1
    gateway.stop()
    assert "revoke" not in gateway.stderr


def test_a_role_that_may_not_look_up_logs_in_rarely(gateway, vault, clock):
    vault.policies = ["postern"]
    session = gateway.start(FORBIDDEN).session()
    session.use()
    for seconds, logins in [(0, 2), (31, 2), (270, 2), (310, 3)]:
        clock.seconds_suspended = seconds
        ask_forbidden(session)
        assert len(vault.issued) == logins, seconds
    gateway.wait_for_log(f"`update` on {REVOKE}")


def test_a_read_outlives_the_token_that_it_was_sent_with(gateway, vault, clock):
    """The read has waited for a login already, so it would take a 403 as Vault's last word."""
    session = gateway.start(FORBIDDEN).session("--ttl", "12h")
    ask_forbidden(session)
    clock.seconds_suspended = 3601
    go = vault.hold("secret/data/app")
    with ThreadPoolExecutor() as pool:
        request = pool.submit(attempt, session)
        eventually(lambda: vault.calls("secret/data/app"), "the read")
        vault.live.clear()
        ask_forbidden(session)
        go.set()
    assert request.result().status == 200 and len(vault.issued) == 3
