"""Features meet in one request. Every pair of them is tried, and P1 to P6 must hold each time.

POSTERN_SEED chooses the cases, the order of their headers and the sizes of their bodies. A failure
prints the case. A new feature is a row in FEATURES and a few lines in Scene.
"""

import contextlib
import itertools
import json
import os
import random
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization

from harness import (API, SECRET, WAYS_IN, Cut, Origin, basic, bearer, credential, eventually,
                     pairwise, process, reply)
from harness.client import Session
from harness.http2 import REFUSED_STREAM, H2Stream
from harness.monitor import secrets_in
from harness.origin import send_bytes
from harness.policy import merge
from harness.providers import LOGIN, GitHub, Google, canary, json_reply, rsa_key  # noqa: F401

SEED = os.environ.get("POSTERN_SEED", "1")
WAYS = {way.name: way for way in WAYS_IN if way.listener == "shared"}
FEATURES = {
    "client": list(WAYS),
    "upstream": ["http1", "http2"],
    "host": ["pinned", "resolved", "unlisted"],
    "type": ["static", "oauth2", "github_app", "google", "aws"],
    "place": ["bearer", "basic", "header", "query", "add", "signature"],
    "token": ["placeholder", "minted"],
    "approval": ["off", "approved", "rejected"],
    "opa": ["off", "allows", "denies"],
    "mcp": ["off", "allows", "asks", "denies"],
    "git": ["off", "allows", "denies"],
    "scan": ["off", "clean", "logs", "blocks"],
    "expect": ["off", "waits", "sends at once"],
    "hop": ["off", "te", "connection", "names the place"],
    "stray": ["off", "own", "others'", "another host's", "another session's"],
    "stale": ["off", "on"],
    "reload": ["off", "unrelated", "moves the place", "denies"],
}
# The values that keep a request from the origin, with the errors that the client may get.
REFUSALS = {
    ("host", "unlisted"): {"not_allowed"},
    ("stray", "another host's"): {"token_scope"},
    ("stray", "another session's"): {"token_invalid"},
    ("opa", "denies"): {"denied"},
    ("approval", "rejected"): {"approval_denied"},
    ("reload", "moves the place"): {"unavailable"},
    ("reload", "denies"): {"denied"},
    ("mcp", "denies"): {"denied"},
    ("git", "denies"): {"not_allowed"},
    ("scan", "blocks"): {"content_blocked"},
}
WITHOUT_TLS = [name for name, way in WAYS.items() if way.scheme == "http"]
OVER_HTTP2 = [name for name, way in WAYS.items() if way.http2]
IMPOSSIBLE = {
    "HTTP/2 to an upstream is agreed in TLS": {"client": WITHOUT_TLS, "upstream": ["http2"]},
    "a credential's http:// host must be pinned": {"client": WITHOUT_TLS, "host": ["resolved"]},
    "HTTP/2 has no Connection header (RFC 9113, 8.2.2)": {
        "client": OVER_HTTP2, "hop": ["connection", "names the place"]},
    "an AWS key is only signed with": {
        "type": ["aws"], "place": ["bearer", "basic", "header", "query", "add"]},
    "only an AWS key is signed with": {
        "type": ["static", "oauth2", "github_app", "google"], "place": ["signature"]},
    "`add` is for requests with no token": {"place": ["add"], "token": ["minted"]},
    "Connection names headers only": {"place": ["query"], "hop": ["names the place"]},
}
IMPOSSIBLE_PAIRS = set().union(*map(pairwise.all_pairs, IMPOSSIBLE.values()))
CASES = pairwise.choose(FEATURES, IMPOSSIBLE_PAIRS, set(REFUSALS), random.Random(SEED))

RESOLVED, UNLISTED = "resolved.example.test", "nobody.example.test"
PATHS = {"plain": "/v1/things", "mcp": "/v1/mcp", "git": "/v1/site.git/git-receive-pack"}
PLACE_HEADERS = {"bearer": "Authorization", "basic": "Authorization", "signature": "Authorization",
                 "header": "X-Billing-Key", "add": "X-Added"}
KEY_ID = "AKIAMADEUP0000000001"
FINDING = "ACME-123456"


def test_the_cases_hold_every_pair_that_can_be():
    held = set().union(*(pairwise.covered_by(case, set(REFUSALS)) for case in CASES))
    assert held == pairwise.all_pairs(FEATURES) - IMPOSSIBLE_PAIRS
    assert not any(pairwise.pairs_of(case) & IMPOSSIBLE_PAIRS for case in CASES)
    assert IMPOSSIBLE_PAIRS < pairwise.all_pairs(FEATURES)


def test_a_pair_does_not_count_where_a_refusal_hides_it():
    case, a, b, c = {"a": 1, "b": 1, "c": 1}, ("a", 1), ("b", 1), ("c", 1)
    assert len(pairwise.covered_by(case, set())) == 3
    assert pairwise.covered_by(case, {a}) == {frozenset({a, b}), frozenset({a, c})}
    assert pairwise.covered_by(case, {a, b}) == {frozenset({a, b})}


@dataclass
class Sent:
    """A request as the agent writes it."""

    kind: str
    method: str
    target: str
    body: bytes
    token: str
    end_to_end: list = field(default_factory=list)  # these headers must arrive unchanged
    hop_by_hop: list = field(default_factory=list)  # and these must not arrive
    headers: list = field(default_factory=list)


class Upload:
    """A request in steps, over either protocol. A refusal may come at any step."""

    def __init__(self, client, sent):
        self._client, self._final = client, None
        headers = [*sent.headers, ("Content-Length", len(sent.body))]
        if hasattr(client, "begin"):
            self._h2_stream = client.begin(sent.method, sent.target, headers)
            self.received = client.stream.received
        else:
            self._h2_stream, self.received = None, client.received
            client.ask(sent.method, sent.target, headers)

    def wait_to_continue(self):
        if h2_stream := self._h2_stream:
            h2_stream.link.until(
                lambda: h2_stream.interim or h2_stream.message or h2_stream.reset_code is not None)
        elif (response := self._client.response()).status >= 200:
            self._final = response

    def send(self, data, end=False):
        with contextlib.suppress(Cut, OSError):
            if self._h2_stream:
                self._h2_stream.send(data, end)
            elif not self._final:
                self._client.send(data)

    def response(self):
        if self._h2_stream:
            return self._h2_stream.whole()
        while not self._final:
            self.wait_to_continue()
        return self._final


class Scene:
    """A gateway with the policy of one case, its servers, and an agent."""

    def __init__(self, case, chance, gateway, origin, authority, key):
        self.case, self.chance, self.gateway, self.origin = case, chance, gateway, origin
        self.authority, self.way = authority, WAYS[case["client"]]
        self.host, self.port = (RESOLVED, origin.port) if self.has("host", "resolved") else (
            API, None)
        self.base = f"{self.way.scheme}://{self.host}" + (f":{self.port}" if self.port else "")
        self.broker_only = []  # P5: what the proxy must never hold
        self.dropped, self.wholes = [], []  # the requests that the origin dropped, and answered

        for name in (RESOLVED, UNLISTED):
            gateway.resolver.point(name, origin.host)
        if case["upstream"] == "http2":
            origin.speak_http2()
        origin.answer(self._serve, read_body=False)
        gateway.start(credential(hosts=[self.base]), self._credential(key), self._place(),
                      self._agent(), self._opa(), {"network": {"private": [RESOLVED, UNLISTED]}})
        self.session, self.neighbour = (
            Session(gateway, gateway.admin("POST", "/v1/sessions", {"agent": "coder"}).json())
            for _ in range(2))

    def has(self, feature, *values):
        return self.case[feature] in values if values else self.case[feature] != "off"

    # The policy

    def _server(self):
        return self.gateway.cleanup.enter_context(contextlib.closing(Origin(self.authority)))

    def _credential(self, key):
        """Sets `secrets`, whose last is the one in use."""
        gateway, kind = self.gateway, self.case["type"]
        if kind == "static":
            self.secrets = [SECRET]
            return {}
        if kind == "aws":
            self.secrets, self.secret_key = [canary(gateway, "session")], canary(gateway, "aws")
            gateway.env.update(ID=KEY_ID, KEY=self.secret_key, TOKEN=self.secrets[0])
            self.broker_only.append(self.secret_key.encode())
            return credential(**{"from": None, "env": None}, aws={
                "access_key_id": "env:ID", "secret_access_key": "env:KEY",
                "session_token": "env:TOKEN"})

        issuer = self._server()
        gateway.configure({"network": {"pin": {LOGIN: issuer.address}}})
        if kind == "oauth2":
            self.secrets = [canary(gateway, "access")]
            gateway.env.update(CLIENT=canary(gateway, "client"), REFRESH=canary(gateway, "refresh"))
            self.broker_only += [gateway.env[name].encode() for name in ("CLIENT", "REFRESH")]
            issuer.answer(json_reply({"access_token": self.secrets[0], "token_type": "Bearer",
                                      "expires_in": 3600}))
            keys = {"token_url": f"https://{LOGIN}/token", "client_id": "agents",
                    "client_secret": "env:CLIENT", "refresh_token": "env:REFRESH"}
        else:
            provider = (GitHub if kind == "github_app" else Google)(gateway, issuer, key)
            self.secrets, source = provider.issued, f"file:{provider.file}"
            self.broker_only += _key_material(key)
            keys = {"key": source} if kind == "google" else {
                "app_id": 4242, "installation_id": 77, "private_key": source,
                "api_url": f"https://{LOGIN}"}
        return credential(**{"from": None, kind: keys})

    def _place(self, is_moved=False):
        if is_moved:
            return {"signature": credential(aws={"deny_services": ["sts"]}),
                    "add": credential(add="X-Moved: {secret}")}.get(
                        self.case["place"], credential(places=["header:X-Moved"]))
        return {"header": credential(places=["header:X-Billing-Key"]),
                "query": credential(places=["query:key"]),
                "add": credential(add="X-Added: key={secret}")}.get(self.case["place"], {})

    def _agent(self):
        keys = {"allow": [self.base]}
        if self.has("approval"):
            keys["ask"] = [f"{self.base}/v1/**"]
        if self.has("mcp"):
            keys["mcp"] = [{"server": self.base + PATHS["mcp"], "allow": ["allows"],
                            "ask": ["asks"], "deny": ["denies"]}]
        if self.has("git"):
            keys["git"] = [{"repo": f"{self.base}/v1/site", "push": ["refs/heads/allows"]}]
        if self.has("scan"):
            mode = "log" if self.has("scan", "logs") else "block"
            keys["scan"] = {"requests": mode, "responses": mode,
                            "patterns": {"ticket": r"ACME-\d{6}"}}
        return {"agents": {"coder": keys}}

    def _opa(self):
        if not self.has("opa"):
            return {}
        self.opa = self._server()
        self.opa.answer(lambda request, to: to.send(json_reply({
            "result": self.has("opa", "allows") or request.json()["input"]["path"] == "/warm"})))
        return {"opa": {"url": f"http://{self.opa.address}"}}

    def reload(self, policy):
        self.gateway.policy = policy
        self.gateway.reload()

    # The origin

    def _serve(self, request, to):
        """Repeats the whole head, secret and all, in its answer."""
        is_http2 = isinstance(to, H2Stream)
        if request.target == "/warm":
            request.stream.is_stale = True
            return send_bytes(reply(), request, to)
        is_stale = getattr(request.stream, "is_stale", False)
        if request.header("Expect") and not is_stale:
            if is_http2:
                to.send_head([(":status", "100")])
            else:
                to.send("HTTP/1.1 100 Continue\r\n\r\n")
        if not (is_stale and request.header("Expect")):
            request = to.whole() if is_http2 else to.read_body(request)
        if is_stale:
            self.dropped.append(request)
            if is_http2 and self.chance.random() < 0.5:
                request.stream.is_stale = False
                return to.reset(REFUSED_STREAM)
            raise Cut("this connection was about to be closed")

        echo = {"jsonrpc": "2.0", "id": 1, "result": {"head": request.head.decode("latin-1")}}
        request.answer = json.dumps(echo).encode()
        self.wholes.append(request)
        headers = {"Content-Type": "application/json",
                   "X-Echo": "".join(secrets_in(request.head, self.secrets))}
        send_bytes(reply(request.answer, headers), request, to)

    # The agent

    def placeholder(self, session):
        return session.env["AWS_ACCESS_KEY_ID" if self.has("type", "aws") else "API_KEY"]

    def _body(self, kind, strays):
        words = [*strays, "plain words " * self.chance.choice([1, 40, 1000])]
        text = " ".join(words + [FINDING] * self.has("scan", "logs", "blocks"))
        if kind == "mcp":
            return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
                "name": self.case["mcp"], "arguments": {"text": text}}}).encode()
        if kind == "git":
            line = f"{'1' * 40} {'2' * 40} refs/heads/{self.case['git']}"
            return f"{len(line) + 4:04x}{line}0000PACK{text}".encode()
        return text.encode()

    def _signed(self, sent, key_id, secret_key):
        request = AWSRequest(sent.method, self.base + sent.target, data=sent.body)
        SigV4Auth(Credentials(key_id, secret_key), "execute-api", "eu-west-1").add_auth(request)
        return [(name, request.headers[name]) for name in ("Authorization", "X-Amz-Date")]

    def _credential_headers(self, sent):
        if self.has("place", "signature"):
            return self._signed(sent, sent.token, self.session.env["AWS_SECRET_ACCESS_KEY"])
        return {"bearer": list(bearer(sent.token).items()),
                "basic": [("Authorization", basic("agent", sent.token))],
                "header": [("X-Billing-Key", sent.token)]}.get(self.case["place"], [])

    def compose(self, kind):
        chance, session = self.chance, self.session
        token = self.placeholder(session)
        if self.has("token", "minted"):
            token = session.mint(uses=1)["token"]
        strays = {"own": [token], "others'": [session.env["OTHER_KEY"], "pst_" + "x" * 32,
                                              self.placeholder(self.neighbour)]
                  }.get(self.case["stray"], [])

        def among_strays(items, name):
            """Beside the real place, since a secret that goes astray goes to a neighbour first."""
            before, after = ([(f"{name}{side}{number}", stray)
                              for number, stray in enumerate(strays)] for side in "ab")
            return [*before, *items, *after]

        query = among_strays([("key", token)] * self.has("place", "query"), "note") + [("n", "1")]
        # Only a request that is idempotent may be sent again.
        sent = Sent(kind, "PUT" if self.has("stale") else chance.choice(["POST", "PUT"]),
                    PATHS[kind] + "?" + "&".join(map("=".join, query)), self._body(kind, strays),
                    token)
        own = self._credential_headers(sent)
        place = among_strays(own, "X-Note-")
        plain = [("Content-Type", "application/json" if kind == "mcp" else "text/plain"),
                 ("User-Agent", "agent/1")]
        sent.end_to_end = plain + [pair for pair in place if pair not in own]
        misplaced = {"another host's": session.env["OTHER_KEY"],
                     "another session's": self.placeholder(self.neighbour)}.get(self.case["stray"])
        sent.hop_by_hop = {
            "connection": [("Connection", "keep-alive, X-Hop"), ("X-Hop", token),
                           ("Keep-Alive", "timeout=5"), ("Proxy-Connection", "keep-alive")],
            "names the place": [("Connection", PLACE_HEADERS.get(self.case["place"]))],
        }.get(self.case["hop"], [])
        others = (plain + sent.hop_by_hop + [("TE", "trailers")] * self.has("hop", "te")
                  + [("Expect", "100-continue")] * self.has("expect")
                  + [("X-Api-Key", misplaced)] * bool(misplaced))
        groups = [place, *([pair] for pair in others)]
        chance.shuffle(groups)
        sent.headers = list(itertools.chain(*groups))
        return sent

    def _approval(self):
        path = "/v1/approvals"
        return eventually(lambda: self.gateway.admin("GET", path).json(), "an approval")[0]["id"]

    def _decide(self, verb):
        done = self.gateway.admin("POST", f"/v1/approvals/{self._approval()}/{verb}", {})
        assert done.status == 204, done

    def refusals(self, kind, *features):
        """The errors that this request may end with, by way of these features or of any."""
        return {code for (feature, value), codes in REFUSALS.items() for code in codes
                if self.has(feature, value) and feature in (features or FEATURES)
                and (feature == kind or feature not in PATHS)}

    def perform(self, sent):
        """Sends half of the body, lets the operator act, and sends the rest."""
        gateway, half = self.gateway, len(sent.body) // 2
        recorded = len(gateway.records("request"))
        host = UNLISTED if self.has("host", "unlisted") else self.host
        upload = Upload(self.session.connect(host, self.way, self.port), sent)
        if self.has("expect", "waits"):
            upload.wait_to_continue()
        upload.send(sent.body[:half])

        is_open = not self.refusals(sent.kind, "host", "stray", "opa")
        if is_open and self.has("approval"):
            self._approval()
        elif is_open and self.has("reload"):
            eventually(lambda: gateway.records("request")[recorded:], "the request's record")
        if self.has("reload"):
            self.reload(merge(gateway.policy, {
                "unrelated": {"roles": {"new": {"deny": [UNLISTED]}}},
                "moves the place": self._place(is_moved=True),
                "denies": {"agents": {"coder": {"deny": [f"{self.base}/v1/**"]}}},
            }[self.case["reload"]]))
        is_open = is_open and (not self.refusals(sent.kind, "reload") or self.outlasts_move())
        if is_open and self.has("approval"):
            self._decide("approve" if self.has("approval", "approved") else "reject")
        upload.send(sent.body[half:], end=True)
        if is_open and sent.kind == "mcp" and self.has("mcp", "asks") and not self.has(
                "approval", "rejected"):
            self._decide("approve")
        return upload

    def carries_secret(self):
        return self.has("place", "add") or not self.has("hop", "names the place")

    def outlasts_move(self):
        """A new place stops only a request that has no lease yet, and would carry the secret."""
        return self.has("reload", "moves the place") and not (
            self.has("approval") and self.carries_secret())

    # What must hold

    def check_request(self, sent, arrived):
        """It arrived whole, with the secret in its place. The monitor looks at all other places."""
        place, secret = self.case["place"], "".join(self.secrets[-1:])
        assert (arrived.method, bytes(arrived.body)) == (sent.method, sent.body)
        assert (arrived.version == "HTTP/2") == self.has("upstream", "http2")
        got, wanted = urlsplit(arrived.target), urlsplit(sent.target)
        assert got.path == wanted.path
        assert parse_qsl(got.query) == [(name, secret if name == "key" else value)
                                        for name, value in parse_qsl(wanted.query)]
        assert [(name, arrived.header(name)) for name, _ in sent.end_to_end] == sent.end_to_end
        assert not any(arrived.all(name) for name, _ in sent.hop_by_hop)
        assert not arrived.all("Proxy-Authorization")

        value = arrived.header(PLACE_HEADERS.get(place, "Authorization"))
        if place == "query" or not self.carries_secret():
            assert value is None
        elif place == "signature":
            assert f"Credential={KEY_ID}/" in value and value.endswith(self._signature(arrived))
            assert arrived.header("X-Amz-Security-Token") == secret
        else:
            assert value == {"bearer": f"Bearer {secret}", "basic": basic("agent", secret),
                             "header": secret, "add": f"key={secret}"}[place]

    def _signature(self, arrived):
        names = arrived.header("Authorization").split("SignedHeaders=")[1].split(",")[0].split(";")
        request = AWSRequest(arrived.method, self.base + arrived.target, data=bytes(arrived.body),
                             headers={name: arrived.header(name) for name in names})
        request.context["timestamp"] = arrived.header("X-Amz-Date")
        signer = SigV4Auth(Credentials(KEY_ID, self.secret_key), "execute-api", "eu-west-1")
        return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)),
                                request)

    def check_p1(self, upload, response):
        seen = [upload.received, response.everything, json.dumps(self.session.env)]
        assert not any(secrets_in(data, self.gateway.canaries) for data in seen)

    def check_p4(self, sent):
        """The token serves no other session, and one that was minted for one use serves once."""
        is_spent = self.has("token", "minted") and not (
            self.refusals(sent.kind, "host", "stray") or self.has("hop", "names the place"))
        for session in [self.neighbour] + [self.session] * is_spent:
            with session.connect(self.host, self.way, self.port) as client:
                assert client.get("/again", bearer(sent.token)).error == "token_invalid"

    def check_p5(self):
        pid = self.gateway.proxy_pid
        status = process.status(pid)
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
        if os.geteuid() != 0:
            return  # only root may look inside a process that is not dumpable
        files = [path for path in self.gateway.state.rglob("*") if path.is_file()]
        keys = [serialization.load_pem_private_key(text, None) for path in files
                if b"PRIVATE KEY" in (text := path.read_bytes())]
        assert len(keys) >= 2, "the CA's key and the audit log's"
        memory = process.memory(pid)
        assert self.authority.path.read_bytes().splitlines()[1] in memory, "what it does hold"
        for material in self.broker_only + [part for key in keys for part in _key_material(key)]:
            assert material not in memory

    def check_p6(self, sent, response, is_allowed):
        """The monitor checks that the record came first. This is about what the records say."""
        gateway = self.gateway
        record = gateway.records("request", method=sent.method, path=PATHS[sent.kind])[-1]
        ending = gateway.wait_for_record("response", id=record["id"])
        assert ending["error"] == response.error
        if not is_allowed:
            return
        assert record["verdict"] == "allow"
        assert record["credential"] == ("api" if self.carries_secret() else None)
        for event, count in [("mcp_call", sent.kind == "mcp"), ("git_push", sent.kind == "git"),
                             ("scan", self.has("scan", "logs"))]:
            assert len(gateway.records(event, id=record["id"])) == count, event
        approvals = gateway.records("approval", request_id=record["id"], outcome="approved")
        assert len(approvals) == self.has("approval") + (
            sent.kind == "mcp" and self.has("mcp", "asks"))

    def play(self, kind):
        origin, policy = self.origin, self.gateway.policy
        if self.has("stale"):
            with self.session.connect(self.host, self.way, self.port) as client:
                assert client.get("/warm").status == 200
        self.dropped.clear()
        self.wholes.clear()

        def packets():
            return len(origin.connections), len(origin.requests), len(self.gateway.resolver.queries)

        before = packets()
        sent = self.compose(kind)
        print(sent.method, sent.target, *sent.headers, sep="\n  ")
        upload = self.perform(sent)
        response = upload.response()
        self.check_p1(upload, response)

        errors = self.refusals(kind)
        may_pass = not errors or errors == {"unavailable"} and self.outlasts_move()
        if response.error or not may_pass:
            assert response.error in errors, response
            assert not self.wholes
        else:
            (arrived,) = self.wholes
            self.check_request(sent, arrived)
            assert response.status == 200 and len(response.body) == len(arrived.answer)
            assert all(got in (byte, ord("*")) for got, byte in zip(response.body, arrived.answer))
            assert PATHS[kind].encode() in response.body
            # A reload closes the pool's connections, stale ones too.
            assert len(self.dropped) == self.has("stale") or self.has("reload")
        if self.refusals(kind, "host", "stray", "opa", "approval") or (
                not may_pass and self.has("approval")):
            assert packets() == before, "P3"
        self.check_p6(sent, response, not response.error)
        if self.has("reload"):
            self.reload(policy)
        self.check_p4(sent)


def _key_material(key):
    """The secret number of a private key, in both byte orders, and a line of its PEM."""
    if hasattr(key, "private_numbers"):
        numbers = key.private_numbers()
        number = getattr(numbers, "p", None) or numbers.private_value
        raw = number.to_bytes((number.bit_length() + 7) // 8, "big")
    else:
        raw = key.private_bytes(serialization.Encoding.Raw, serialization.PrivateFormat.Raw,
                                serialization.NoEncryption())
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
                            serialization.NoEncryption())
    return [raw, raw[::-1], pem.splitlines()[1]]


@pytest.mark.parametrize("number", range(len(CASES)))
def test_p1_to_p6_hold_when_features_meet(number, gateway, origin, authority,
                                          rsa_key):  # noqa: F811
    case = CASES[number]
    print(f"POSTERN_SEED={SEED}", {name: value for name, value in case.items() if value != "off"})
    scene = Scene(case, random.Random(f"{SEED} {number}"), gateway, origin, authority, rsa_key)
    # One body cannot be both a tool call and a push, so such a case has two requests.
    for kind in [kind for kind in ("mcp", "git") if scene.has(kind)] or ["plain"]:
        scene.play(kind)
    scene.check_p5()
