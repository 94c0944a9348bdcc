"""`oauth2:` and the broker's own calls, against a server that says what each test needs."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness import API, OTHER, Origin, basic, bearer, credential, eventually, process, reply
from harness.ca import Authority
from harness.providers import LOGIN, canary, form_of, issuer, json_reply  # noqa: F401

CLIENT_SECRET = "canary client+secret/%:&=7Hq2"


class Server:
    """With `rotates` it takes each refresh token once, and a second use ends the grant."""

    def __init__(self, gateway, origin):
        self.gateway, self.origin = gateway, origin
        self.issued, self.rotates, self.more = [], True, {"expires_in": 3600}
        self.current = canary(gateway, "refresh")
        self.go = threading.Event()
        self.go.set()
        gateway.canaries.add(CLIENT_SECRET)
        gateway.env.update(CLIENT_SECRET=CLIENT_SECRET, REFRESH=self.current)
        gateway.configure({"network": {"pin": {LOGIN: origin.address}}}, credential(**{
            "from": None, "oauth2": {"token_url": f"https://{LOGIN}/token", "client_id": "my app",
                                     "client_secret": "env:CLIENT_SECRET"}}))
        origin.answer(self.script)

    def script(self, request, stream):
        form, more = form_of(request), dict(self.more)
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.current:
                self.current = None
                return stream.send(json_reply({"error": "invalid_grant"}, "400 Bad Request"))
            if self.rotates:
                self.current = more["refresh_token"] = canary(self.gateway, "refresh")
        token = canary(self.gateway, "access")
        self.issued.append(token)
        assert self.go.wait(20)
        stream.send(json_reply({"access_token": token, "token_type": "bearer", **more}))


@pytest.fixture
def server(gateway, issuer):  # noqa: F811
    return Server(gateway, issuer)


def oauth2(**keys):
    return credential(oauth2=keys)


REFRESHING = oauth2(refresh_token="env:REFRESH")


def ask(session):
    return session.get(f"https://{API}/", bearer(session.env["API_KEY"]))


def unavailable(session, reason):
    """The agent learns which credential it is, and the operator why."""
    response = ask(session)
    assert response.status == 503 and "credential api" in response.json()["message"], response
    session.gateway.wait_for_log(reason)
    return response


def sent(origin):
    return origin.last.header("Authorization").removeprefix("Bearer ")


def test_one_exchange_serves_a_burst_and_delays_nothing_else(gateway, server, origin):
    server.go.clear()
    session = gateway.start(oauth2(scopes=["a b", "c"], params={"audience": "x&y"})).session()
    with ThreadPoolExecutor(12) as pool:
        burst = [pool.submit(session.use) for _ in range(12)]
        server.origin.wait()
        session.use(OTHER, "OTHER_KEY")
        assert not any(request.done() for request in burst)
        server.go.set()
    assert all(request.result() for request in burst) and sent(origin) == server.issued[0]
    request = server.origin.only()
    assert form_of(request) == {"grant_type": "client_credentials", "scope": "a b c",
                                "audience": "x&y"}
    assert request.header("Authorization") == basic("my%20app", quote(CLIENT_SECRET, safe=""))


def test_the_access_token_is_scrubbed(gateway, server, origin):
    origin.answer(lambda request, stream: stream.send(reply(request.header("Authorization"))))
    assert gateway.start().session().use().body == b"Bearer " + b"*" * len(server.issued[0])


def test_a_short_token_is_renewed_over_the_same_connection(gateway, server, origin):
    server.more = {"expires_in": "2"}
    session = gateway.start().session()
    eventually(lambda: session.use() and sent(origin) != server.issued[0], "a new token")
    assert len(server.origin.connections) == 1


def test_a_server_that_refuses_basic_gets_the_secret_in_the_body(gateway, server):
    def only_post(request, stream):
        if form_of(request).get("client_secret") == CLIENT_SECRET:
            return server.script(request, stream)
        stream.send(json_reply({"error": "invalid_client"}, "401 Unauthorized"))

    server.origin.answer(only_post)
    gateway.start().session().use()
    assert [bool(each.header("Authorization")) for each in server.origin.requests] == [True, False]
    gateway.reload(oauth2(client_auth="post"))
    gateway.session().use()
    assert len(server.origin.requests) == 3
    gateway.reload(oauth2(client_auth="basic"))
    unavailable(gateway.session(), "invalid_client")


def test_odd_answers_serve_or_fail_and_never_show(gateway, server, origin):
    token, words = canary(gateway, "access"), canary(gateway, "words")
    good = [json_reply({"access_token": token}, "201 Created"),
            json_reply({"access_token": token, "expires_in": None, "error": ""}),
            reply(f"scope=a+b&access_token={token.replace('-', '%2D')}&expires_in=60\r\n")]
    # The log does not repeat itself, so no two neighbours have one reason.
    bad = [(json_reply({"data": {"access_token": token}}), "has no access_token"),
           (json_reply({"access_token": f"{token}\r\nX: y"}), "line"),
           (json_reply([token]), "has no access_token"),
           (json_reply({"error": words, "access_token": token}), "no error code that can be"),
           (json_reply({"access_token": 7, "note": words}), "has no access_token"),
           (json_reply({"error": "invalid_scope", "error_description": words}, "400 No"), "scopes"),
           (reply(f"<html>{words}"), "has no access_token"),
           (reply(words, {"Location": f"https://{API}/moved"}, "307 Moved"), "status 307"),
           (reply(words * 40000), "is over 1048576 bytes"),
           (f"{words}\r\n\r\n".encode(), "cannot call")]
    gateway.start()
    for number, (answer, reason) in enumerate([(each, None) for each in good] + bad):
        server.origin.answer(answer)
        gateway.stderr = ""
        gateway.reload(oauth2(scopes=[f"try{number}"]))
        if reason:
            body = unavailable(gateway.session(), reason).body.decode()
            assert not any(each in body + gateway.stderr for each in (token, words))
        else:
            assert gateway.session().use() and sent(origin) == token
    assert origin.targets == ["/"] * len(good)


@pytest.mark.parametrize("status", ["429 Too Many Requests", "503 Unavailable"])
def test_a_busy_server_is_left_alone(gateway, server, status):
    server.origin.answer(reply("busy", {"Retry-After": 3600}, status))
    session = gateway.start().session()
    for pause in (0, 0, 1.2):  # Postern's own first back-off is a second
        time.sleep(pause)
        unavailable(session, f"status {status[:3]}")
    assert server.origin.only()


def test_a_server_that_was_down_is_tried_again(gateway, server, authority):
    server.origin.close()
    session = gateway.start().session()
    unavailable(session, f"cannot call {LOGIN}")
    with contextlib.closing(Origin(authority, port=server.origin.port)) as revived:
        revived.answer(server.script)
        eventually(lambda: ask(session).status == 200, "the credential to recover")


def test_a_rotated_token_outlives_a_crash_and_yields_to_a_new_one(gateway, server, origin):
    gateway.configure(REFRESHING, oauth2(client_secret=None))
    for _ in range(3):
        gateway.start().session().use()
        gateway.crash()
    assert sent(origin) == server.issued[2]
    assert form_of(server.origin.last)["client_id"] == "my app"
    gateway.env["REFRESH"] = server.current = canary(gateway, "refresh")
    gateway.start().session().use()


def test_a_token_that_does_not_rotate_is_not_copied(gateway, server):
    server.rotates = False
    gateway.start(REFRESHING).session().use()
    assert "oauth2" not in gateway.run("secret", "list").stdout


def test_a_token_that_the_user_stores_meanwhile_stays(gateway, server):
    gateway.run("secret", "set", "grant", input=server.current + "\n")
    session = gateway.start(oauth2(refresh_token="store:grant")).session()
    server.go.clear()
    with ThreadPoolExecutor() as pool:
        request = pool.submit(session.use)
        eventually(lambda: server.issued, "the exchange")
        server.current = canary(gateway, "refresh")
        gateway.run("secret", "set", "grant", input=server.current)
        server.go.set()
    assert request.result()
    gateway.restart()
    gateway.session().use()


def test_a_removed_or_replaced_grant_ends_its_access_token(gateway, server, origin):
    gateway.run("secret", "set", "grant", input=server.current)
    session = gateway.start(oauth2(refresh_token="store:grant")).session()
    session.use()
    server.current = canary(gateway, "refresh")
    gateway.run("secret", "set", "grant", input=server.current)
    eventually(lambda: session.use() and sent(origin) != server.issued[0], "the new user's token")
    gateway.run("secret", "rm", "grant")
    eventually(lambda: ask(session).status == 503, "the removal to count")
    assert len(server.issued) == 2


def test_a_new_token_in_a_file_ends_the_access_token(gateway, server, origin):
    session = gateway.start(oauth2(refresh_token=gateway.write_secret(server.current))).session()
    session.use()
    server.current = canary(gateway, "refresh")
    gateway.write_secret(server.current)
    eventually(lambda: session.use() and sent(origin) != server.issued[0], "the new user's token")


def test_a_grant_that_is_removed_during_a_refresh_stays_removed(gateway, server):
    gateway.run("secret", "set", "grant", input=server.current)
    session = gateway.start(oauth2(refresh_token="store:grant")).session()
    server.go.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, session)
        eventually(lambda: server.issued, "the exchange")
        gateway.run("secret", "rm", "grant")
        server.go.set()
    eventually(lambda: ask(session).status == 503, "the removal to count")
    assert gateway.run("secret", "list").stdout == ""


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_instances_do_not_answer_each_others_rotations(box, server, origin):
    box.gateway.configure(oauth2(refresh_token="store:grant"))
    box.host(box.postern, "secret", "set", "grant", input=server.current)
    curl = f'curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/'
    runs = [box.start("sh", "-ec", f"for i in 1 2 3 4 5 6; do {curl}; sleep 0.3; done")
            for _ in range(2)]
    assert [run.wait(30) for run in runs] == [0, 0] and len(server.issued) == 2


@pytest.mark.parametrize("lock", [{"key": "file:missing"}, {"passphrase": "env:MISSING"}, None])
def test_the_stores_key_is_tried_at_the_start_though_there_is_no_store(gateway, server, lock):
    (gateway.home / ".local").mkdir(exist_ok=True)
    (gateway.home / ".local/share").write_text("in the way of the usual key")
    gateway.configure(REFRESHING, {"store": lock})
    assert "the store" in gateway.run("serve", "--listen=127.0.0.1:0", status=2).stderr


def test_no_token_is_spent_while_the_store_cannot_be_written(gateway, server):
    session = gateway.start(REFRESHING).session()
    (gateway.state / "store/draft").mkdir(parents=True)
    unavailable(session, "the refresh token is not used")
    assert not server.origin.requests
    (gateway.state / "store/draft").rmdir()
    eventually(lambda: ask(session).status == 200, "the credential to recover")


def test_a_rotated_token_is_saved_though_the_rest_is_no_good(gateway, server):
    server.more = {"access_token": None}
    unavailable(gateway.start(REFRESHING).session(), "has no access_token")
    server.more = {}
    gateway.restart()
    gateway.session().use()


@pytest.mark.parametrize("event", ["stop", "reload"])
def test_a_refresh_under_way_is_finished(gateway, server, event):
    server.go.clear()
    session = gateway.start(REFRESHING).session()
    session.connect(API).ask("GET", "/", bearer(session.env["API_KEY"]))
    eventually(lambda: server.issued, "the exchange")
    threading.Timer(0.5, server.go.set).start()
    if event == "stop":
        gateway.restart()
    else:
        gateway.reload(oauth2(scopes=["other"]))
    gateway.session().use()
    assert len(server.issued) == 2


def test_nothing_is_used_until_the_rotated_token_is_saved(gateway, server, origin):
    server.go.clear()
    session = gateway.start(REFRESHING).session()
    with ThreadPoolExecutor() as pool:
        request = pool.submit(unavailable, session, "not saved yet")
        eventually(lambda: server.issued, "the exchange")
        (gateway.state / "store/draft").mkdir()
        server.go.set()
    assert request.result() and not origin.requests
    (gateway.state / "store/draft").rmdir()
    eventually(lambda: ask(session).status == 200, "the credential to recover")


@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_instances_take_turns_with_a_rotating_token(box, server, origin):
    box.gateway.configure(REFRESHING)
    server.go.clear()
    curl = f'curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/'
    runs = [box.start("sh", "-c", f"echo; read go; {curl}") for _ in range(3)]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.close()
    threading.Timer(0.5, server.go.set).start()
    assert [run.wait(20) for run in runs] == [0] * 3 and len(server.issued) == 3


def test_the_proxy_holds_nothing_that_lasts(gateway, server):
    first = server.current
    gateway.start(REFRESHING).session().use()
    process.require_access(gateway.proxy_pid)
    memory = process.memory(gateway.proxy_pid)
    assert server.issued[0].encode() in memory
    assert not any(each.encode() in memory for each in (first, server.current, CLIENT_SECRET))


def test_calls_verify_tls_and_follow_a_change_of_trust(gateway, server, authority, tmp_path,
                                                       public_authority):
    gateway.start().session().use()
    gateway.reload({"network": {"trust": [str(Authority(tmp_path).path)]}}, oauth2(scopes="b"))
    unavailable(gateway.session(), "network.trust")
    server.origin.context_for = lambda _: authority.server_context(OTHER)
    gateway.reload({"network": {"trust": [str(authority.path)]}}, oauth2(scopes="c"))
    unavailable(gateway.session(), "subject name")
    assert len(server.origin.requests) == 1
    server.origin.context_for = public_authority.server_context
    gateway.reload(oauth2(scopes="d"))
    gateway.session().use()


def test_calls_use_the_resolver_and_ignore_the_environment(gateway, server, origin):
    (gateway.home / ".netrc").write_text("default login someone password something\n")
    keys = gateway.home / "tls-keys"
    gateway.env.update(https_proxy=f"http://{origin.address}", SSLKEYLOGFILE=str(keys))
    gateway.start({"network": {"pin": {LOGIN: None}}},
                  oauth2(token_url=f"https://{LOGIN}:{server.origin.port}/", client_auth="post"))
    unavailable(gateway.session(), f"cannot resolve {LOGIN}")
    gateway.resolver.point(LOGIN, "127.0.0.1")
    gateway.reload(oauth2(scopes="b"))
    gateway.session().use()
    assert not server.origin.only().header("Authorization") and origin.targets == ["/"]
    assert not keys.exists() or not keys.read_text()


def test_calls_go_through_via(gateway, server, authority):
    def tunnel(request, stream):
        if request.header("Proxy-Authorization") != basic("build", password):
            return stream.send(reply("", {"Proxy-Authenticate": "Basic"}, "407 Who"))
        stream.send(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((server.origin.host, server.origin.port)) as far:
            back = threading.Thread(target=copy, args=[far, stream.socket])
            back.start()
            copy(stream.socket, far)
            back.join()

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    password = canary(gateway, "via")
    gateway.env.update(VIA=password, WRONG="not-the-password", no_proxy="*")
    gateway.resolver.point(LOGIN, "127.0.0.1")
    with contextlib.closing(Origin(authority)) as company:
        company.answer(tunnel)
        via = {"url": f"http://{company.address}", "user": "build", "password": "env:WRONG"}
        gateway.start({"network": {"pin": {LOGIN: None}, "via": via}},
                      oauth2(token_url=f"https://{LOGIN}:{server.origin.port}/"))
        unavailable(gateway.session(), "network.via answered 407")
        gateway.reload({"network": {"via": {"password": "env:VIA"}}}, oauth2(scopes="b"))
        gateway.session().use()
        assert company.targets == [f"{LOGIN}:{server.origin.port}"] * 2
        assert not gateway.resolver.queries
        gateway.reload({"network": {"via": {"bypass": [LOGIN]}}}, oauth2(scopes="c"))
        gateway.session().use()
        assert len(company.requests) == 2 and gateway.resolver.queries


def test_a_login_that_gives_no_refresh_token_keeps_the_access_token(gateway, server, origin):
    token = canary(gateway, "gho")
    server.origin.answer(lambda request, stream: stream.send(
        reply("device_code=d&user_code=AB-12%1B[2J&verification_uri=https://x.test&interval=1")
        if request.target == "/device" else reply(f"access_token={token}&token_type=bearer")))
    session = gateway.start(oauth2(device_url=f"https://{LOGIN}/device")).session()
    gateway.run("check")
    unavailable(session, "run `postern login api`")
    said = gateway.run("login", "api").stderr
    assert "AB-12" in said and "\x1b" not in said
    eventually(lambda: ask(session).status == 200, "the login to be noticed")
    assert sent(origin) == token and server.origin.targets == ["/device", "/token"]


def test_login_says_what_it_lacks(gateway, server):
    assert "no credential called nope" in gateway.run("login", "nope", status=2).stderr
    assert "no way to log in" in gateway.run("login", "other", status=2).stderr
    gateway.configure(oauth2(device_url=f"https://{LOGIN}/device"))
    assert "no authorize_url" in gateway.run("login", "api", "--browser", status=2).stderr
    gateway.configure(REFRESHING)
    assert "outside the store" in gateway.run("login", "api", status=2).stderr
    assert not server.origin.requests


@pytest.mark.parametrize("change, words", [
    (credential(source="env:API_SECRET"), "keep one"),
    (oauth2(token_url="http://unpinned.example.test/token"), "in the clear"),
    (oauth2(token_url=f"https://me:pw@{LOGIN}/"), "must not hold a user"),
    (oauth2(client_id=None), '"client_id" is missing'),
    (oauth2(client_secret=None), "nothing here can earn a token"),
    (oauth2(client_secret=CLIENT_SECRET), "never hold the secret itself"),
    (oauth2(client_auth="jwt"), "basic or post"),
    (oauth2(params={"state": "fixed"}), "sends state itself"),
    (oauth2(redirect_url=f"http://{LOGIN}/"), "back to this machine"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_mistakes(gateway, server, change, words):
    gateway.configure(change)
    assert words in gateway.run("check", status=2).stderr
