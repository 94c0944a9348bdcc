"""An upstream's 401 renews a token that Postern has made, within limits."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import API, OPEN, OTHER, TIMEOUT, bearer, credential, eventually, reply, stars
from harness.client import HTTP2
from harness.faults import use_injector
from harness.origin import chunk, chunked, send_bytes
from harness.process import children
from harness.providers import (  # noqa: F401
    LOGIN, GitHub, Google, canary, form_of, issuer, json_reply, rsa_key)
from harness.sources import attempt, put, sent

MINUTE, HOUR, DAY = 60, 3600, 86400
UNAUTHORIZED = "401 Unauthorized"


class Provider:
    """An OAuth server that rotates refresh tokens."""

    def __init__(self, gateway, server):
        self.gateway, self.server = gateway, server
        self.issued, self.lifetime, self.padding = [], DAY, ""
        self.go = threading.Event()
        self.go.set()
        gateway.cleanup.callback(self.go.set)
        gateway.env["CLIENT_SECRET"] = canary(gateway, "client")
        gateway.configure(credential(**{"from": None}, oauth2={
            "token_url": f"https://{LOGIN}/token", "client_id": "app", "client_auth": "basic",
            "client_secret": "env:CLIENT_SECRET"}))
        server.answer(self.script)

    def script(self, request, stream):
        if "refresh_token" in form_of(request):
            assert form_of(request)["refresh_token"] == self.refresh_token
        self.refresh_token = canary(self.gateway, "refresh")
        token = canary(self.gateway, "access") + self.padding
        assert self.go.wait(TIMEOUT)
        self.issued.append(token)
        stream.send(json_reply({"access_token": token, "expires_in": self.lifetime,
                                "refresh_token": self.refresh_token}))


@pytest.fixture
def revoked(gateway, origin, issuer):  # noqa: F811
    """The tokens that the origin rejects. It rejects any at /401, as an agent can arrange."""
    tokens = set()

    def script(request, to):
        token = (request.header("Authorization") or "").removeprefix("Bearer ")
        is_rejected = token in tokens or request.target == "/401"
        send_bytes(reply("", status=UNAUTHORIZED if is_rejected else "200 OK"), request, to)

    gateway.configure({"network": {"pin": {LOGIN: issuer.address}}})
    origin.answer(script)
    return tokens


@pytest.fixture
def provider(gateway, issuer, revoked):  # noqa: F811
    return Provider(gateway, issuer)


@pytest.fixture
def clock(gateway):
    """Its `seconds_suspended` moves the broker's time."""
    return use_injector(gateway).broker


def key(session):
    return bearer(session.env["API_KEY"])


def provoke(session):
    """A 401, and then a request that waits for the renewal if there is one."""
    assert session.get(f"https://{API}/401", key(session)).status == 401
    session.use()


@pytest.mark.parametrize("kind", ["client", "refresh", "github_app", "google"])
def test_the_request_after_a_401_has_a_new_token(gateway, origin, issuer, rsa_key,  # noqa: F811
                                                 revoked, kind):
    if kind == "github_app":
        maker = GitHub(gateway, issuer, rsa_key)
        gateway.configure(credential(**{"from": None}, github_app={
            "app_id": 4242, "installation_id": 77, "private_key": f"file:{maker.file}",
            "api_url": f"https://{LOGIN}"}))
    elif kind == "google":
        maker = Google(gateway, issuer, rsa_key)
        gateway.configure(credential(**{"from": None}, google={"key": f"file:{maker.file}"}))
    else:
        maker = Provider(gateway, issuer)
    if kind == "refresh":
        maker.refresh_token = canary(gateway, "refresh")
        put(gateway, "grant", maker.refresh_token)
        gateway.configure(credential(oauth2={"refresh_token": "store:grant"}))

    session = gateway.start().session()
    revoked.add(sent(session, origin))
    with session.connect(API) as client:
        assert [client.get("/", key(session)).status for _ in range(2)] == [401, 200]
    assert sent(gateway.session(), origin) == maker.issued[1] and len(maker.issued) == 2
    assert len(origin.requests) == 4, "the rejected request was sent again"


def test_a_token_that_is_added_is_renewed(gateway, origin, provider, revoked):
    session = gateway.start(credential(env=None, add="Authorization: Bearer {secret}")).session()
    assert session.get(f"https://{API}/").status == 200
    revoked.add(provider.issued[0])
    assert [session.get(f"https://{API}/").status for _ in range(2)] == [401, 200]


def test_a_401_that_is_kept_from_the_client_counts_too(gateway, origin, provider):
    session = gateway.start().session()
    origin.answer(lambda request, stream: stream.send(
        reply(gzip.compress(request.header("Authorization").encode()),
              {"Content-Encoding": "gzip"}, UNAUTHORIZED)
        if request.target == "/echo" else reply()))
    assert session.get(f"https://{API}/echo", key(session)).error == "secret_in_response"
    assert sent(session, origin) == provider.issued[-1] != provider.issued[0]


def test_the_head_of_a_401_is_enough(gateway, origin, provider):
    session = gateway.start().session()
    origin.answer(lambda request, stream: stream.send(
        chunked(status=UNAUTHORIZED) + chunk("more to come") if request.target == "/slow"
        else reply()))
    slow = session.connect(API)
    slow.ask("GET", "/slow", key(session))
    assert slow.response_head().status == 401
    assert sent(session, origin) == provider.issued[-1] != provider.issued[0]


@pytest.mark.parametrize("where, status, tokens", [
    ("head", "16", 2), ("trailers", "16", 2), ("trailers", "7", 1)])
def test_grpcs_unauthenticated_counts_as_a_401(gateway, origin, provider, where, status, tokens):
    def script(_, h2_stream):
        head = [(":status", "200"), ("content-type", "application/grpc")]
        if where == "trailers":
            h2_stream.send_head(head)
        h2_stream.send_head((head if where == "head" else []) + [("grpc-status", status)], end=True)

    origin.speak_http2().answer(script)
    session = gateway.start().session()
    with session.connect(API, HTTP2) as client:
        for _ in range(2):
            assert client.get("/", key(session)).status == 200
    assert len({request.header("Authorization") for request in origin.requests}) == tokens


def test_other_answers_and_other_credentials_renew_nothing(gateway, origin, provider):
    session = gateway.start().session()
    session.use()
    for host, headers in [(API, None), (OPEN, None), (OTHER, bearer(session.env["OTHER_KEY"]))]:
        assert session.get(f"https://{host}/401", headers).status == 401
    origin.answer(reply("", status="403 Forbidden"))
    assert [attempt(session).status for _ in range(2)] == [403, 403]
    assert provider.server.only()


def test_a_401_runs_no_secrets_command(gateway, origin, clock):
    runs, program = gateway.home / "runs", gateway.home / "print-key"
    program.write_text(f"#!/bin/sh\necho >> {runs}\necho {canary(gateway, 'key')}\n")
    program.chmod(0o755)
    gateway.configure(credential(**{"from": None}))
    session = gateway.start(credential(source={"command": [str(program)], "cache": 0})).session()
    origin.hold()
    connection = session.connect(API)
    connection.ask("GET", "/", key(session))
    upstream = origin.wait().stream
    clock.seconds_suspended = MINUTE
    upstream.send(reply("", status=UNAUTHORIZED))
    assert connection.response().status == 401
    gateway.wait_for_record("response")
    eventually(lambda: not children(gateway.broker_pid), "the end of any command")
    assert runs.read_text() == "\n"


def test_many_401s_at_once_cause_one_renewal(gateway, origin, provider):
    session = gateway.start().session()
    together = threading.Barrier(8, timeout=TIMEOUT)

    def script(request, stream):
        is_first = request.header("Authorization") == f"Bearer {provider.issued[0]}"
        if is_first:
            together.wait()
        stream.send(reply("", status=UNAUTHORIZED if is_first else "200 OK"))

    origin.answer(script)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(lambda: [attempt(session).status for _ in range(2)]) for _ in range(8)]
    assert [each.result() for each in tries] == [[401, 200]] * 8 and len(provider.issued) == 2


def test_a_401_for_a_replaced_token_leaves_the_new_one(gateway, origin, provider, clock):
    provider.lifetime = 10 * MINUTE
    session = gateway.start().session()
    origin.hold()
    late = session.connect(API)
    late.ask("GET", "/", key(session))
    upstream = origin.wait().stream
    origin.answer(reply())
    clock.seconds_suspended = 11 * MINUTE
    assert sent(session, origin) == provider.issued[1]

    upstream.send(reply("", {"Connection": "close"}, UNAUTHORIZED))
    assert late.response().status == 401
    assert sent(session, origin) == provider.issued[1] and len(provider.issued) == 2


def test_the_pause_between_renewals_grows_and_ends(gateway, provider, clock):
    session = gateway.start().session("--ttl", "12h")
    provoke(session)
    for pause in (1, 2, 4, 8, 15, 15, 60, 1):
        count = len(provider.issued)
        clock.seconds_suspended += min(pause, 15) * MINUTE - 20
        provoke(session)
        assert len(provider.issued) == count, pause
        clock.seconds_suspended += max(pause - 15, 0) * MINUTE + 20
        provoke(session)
        assert len(provider.issued) == count + 1, pause


def test_a_new_session_does_not_lift_the_pause(gateway, provider):
    first = gateway.start().session()
    provoke(first)
    gateway.run("session", "end", first.id)
    provoke(gateway.session())
    assert len(provider.issued) == 2


@pytest.mark.parametrize("answer, minutes", [
    (json_reply({"error": "invalid_grant"}, "400 Bad Request"), 1),
    (reply("", {"Retry-After": 10 * MINUTE}, "429 Too Many Requests"), 10),
], ids=["refused", "busy"])
def test_a_failed_renewal_is_not_repeated_and_takes_nothing_away(gateway, origin, provider, clock,
                                                                 answer, minutes):
    agent, other = gateway.start().session(), gateway.session()
    token = sent(other, origin)
    provider.server.answer(answer)
    provoke(agent)
    gateway.wait_for_log("credential api: the OAuth server")
    clock.seconds_suspended = minutes * MINUTE - 20
    provoke(agent)
    assert sent(other, origin) == token and len(provider.server.requests) == 2

    provider.server.answer(provider.script)
    clock.seconds_suspended += 20
    assert sent(other, origin) == token
    provoke(agent)
    assert sent(other, origin) == provider.issued[1]


def test_requests_wait_only_so_long_for_a_provider_that_hangs(gateway, origin, provider, clock):
    agent, other = gateway.start().session(), gateway.session()
    token = sent(other, origin)
    provider.go.clear()
    assert agent.get(f"https://{API}/401", key(agent)).status == 401
    provider.server.wait(2)
    clock.seconds_suspended = 9
    assert sent(other, origin) == token
    provider.go.set()
    eventually(lambda: sent(other, origin) != token, "the new token")


def test_p1_a_replaced_token_is_scrubbed_for_a_later_session(gateway, origin, provider, clock):
    first = gateway.start().session()
    provoke(first)
    gateway.run("session", "end", first.id)
    clock.seconds_suspended = 2 * HOUR
    origin.answer(reply(provider.issued[0]))
    assert gateway.session().use().body == stars(provider.issued[0])


def test_p1_a_token_that_is_replaced_after_its_session_is_scrubbed(gateway, origin, provider):
    first = gateway.start().session()
    first.use()
    provider.go.clear()
    assert first.get(f"https://{API}/401", key(first)).status == 401
    gateway.run("session", "end", first.id)
    provider.go.set()
    origin.answer(reply(provider.issued[0]))
    assert gateway.session().use().body == stars(provider.issued[0])
    assert len(provider.issued) == 2


def test_p1_401s_push_no_valid_token_out_of_the_scrubber(gateway, origin, provider, clock):
    """Seventeen of these tokens would be more than a credential keeps."""
    provider.padding, provider.lifetime = "x" * 15500, 2 * DAY
    session = gateway.start().session("--ttl", "72h")
    for _ in range(20):
        provoke(session)
        clock.seconds_suspended += HOUR + 1
    assert len(provider.issued) == 5
    origin.answer(reply(provider.issued[0]))
    assert session.use().body == stars(provider.issued[0])

    clock.seconds_suspended += 2 * DAY
    assert sent(session, origin) == provider.issued[5], "no room was left for the usual renewal"
