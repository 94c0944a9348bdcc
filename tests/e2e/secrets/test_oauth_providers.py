"""What OAuth servers need and say beyond RFC 6749: `resource`, Slack's answers and error codes."""

import subprocess
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from harness import BUILD, TIMEOUT, credential, eventually
from harness.client import Connection
from harness.providers import LOGIN, canary, form_of, issuer, json_reply  # noqa: F401
from harness.sources import attempt, put, sent

RESOURCE = "https://mcp.example.test/mcp?a=b&c"
DEVICE = {"device_code": "device-1", "user_code": "AB-12", "verification_uri": "https://x.test",
          "interval": 1}


def oauth2(**keys):
    return credential(oauth2=keys)


@pytest.fixture
def server(gateway, issuer):  # noqa: F811
    gateway.env["CLIENT_SECRET"] = canary(gateway, "client")
    gateway.configure({"network": {"pin": {LOGIN: issuer.address}}}, credential(**{"from": None}),
                      oauth2(client_id="app", client_secret="env:CLIENT_SECRET",
                             token_url=f"https://{LOGIN}/token", refresh_token="store:grant",
                             authorize_url=f"https://{LOGIN}/authorize",
                             device_url=f"https://{LOGIN}/device"))
    return issuer


def answer_tokens(server, *documents, status="200 OK"):
    """The token endpoint gives these in turn, and then the last one again."""
    left = list(documents)

    def script(request, stream):
        if request.target == "/device":
            return stream.send(json_reply(DEVICE))
        stream.send(json_reply(left.pop(0) if len(left) > 1 else left[0], status))

    server.answer(script)


def log_in_by_browser(gateway, status=0, **query):
    """The query of the link, and what the command says afterwards."""
    with subprocess.Popen([BUILD / "postern", "login", "api", "--browser", "--no-open"], text=True,
                          env=gateway._environment(gateway.env), stdin=subprocess.DEVNULL,
                          stderr=subprocess.PIPE) as command:
        try:
            link = next(line for line in command.stderr if line.startswith("https://"))
            asked = dict(parse_qsl(urlsplit(link.strip()).query))
            back = urlsplit(asked["redirect_uri"])
            with Connection((back.hostname, back.port)) as browser:
                answer = {"state": asked["state"], **(query or {"code": "code-1"})}
                browser.get(f"{back.path}?{urlencode(answer)}")
            ended, said = command.wait(TIMEOUT), command.stderr.read()
            assert ended == status, said
            return asked, said
        finally:
            command.kill()


def complaint(gateway, pattern):
    """The line that tells the operator why a request was refused."""
    assert attempt(gateway.session()).status == 503
    return gateway.wait_for_log(f"credential api: .*{pattern}.*")[0]


@pytest.mark.parametrize("flow", ["authorization_code", "device_code"])
def test_resource_is_in_every_request_of_a_login(gateway, server, flow):
    gateway.configure(oauth2(scopes="read", params={"resource": RESOURCE, "prompt": "consent"}))
    answer_tokens(server, {"access_token": canary(gateway, "access"),
                           "refresh_token": canary(gateway, "refresh")})
    if flow == "device_code":
        gateway.run("login", "api", "--device")
        asked = form_of(server.requests.pop(0))
    else:
        asked, _ = log_in_by_browser(gateway)
    gateway.start().session().use()

    exchange, refresh = map(form_of, server.requests)
    assert exchange["grant_type"].endswith(flow) and refresh["grant_type"] == "refresh_token"
    assert [each.get("resource") for each in (asked, exchange, refresh)] == [RESOURCE] * 3
    assert not {"prompt", "scope"} & {*exchange, *refresh}


@pytest.mark.parametrize("grant", [None, "env:REFRESH"], ids=["client", "refresh"])
def test_resource_is_sent_once_without_a_login(gateway, server, grant):
    gateway.env["REFRESH"] = canary(gateway, "refresh")
    answer_tokens(server, {"access_token": canary(gateway, "access")})
    gateway.start(oauth2(authorize_url=None, device_url=None, refresh_token=grant,
                         params={"resource": RESOURCE})).session().use()
    fields = parse_qsl(server.only().body.decode())
    assert [value for name, value in fields if name == "resource"] == [RESOURCE]


def slack(user, **bot):
    """An answer of oauth.v2.access."""
    return {"ok": True, "app_id": "A1", "team": {"id": "T1"}, "enterprise": None, **bot,
            "authed_user": {"id": "U1", "scope": "search:read", "token_type": "user", **user}}


def test_a_slack_users_token_is_used(gateway, server, origin):
    token = canary(gateway, "xoxp")
    answer_tokens(server, slack({"access_token": token}))
    log_in_by_browser(gateway)
    assert sent(gateway.start().session(), origin) == token


def test_a_slack_users_token_rotates_and_expires(gateway, server, origin):
    access = [canary(gateway, "xoxp") for _ in range(3)]
    refresh = [canary(gateway, "xoxe") for _ in range(3)]
    grants = [{"access_token": token, "refresh_token": successor, "expires_in": seconds}
              for token, successor, seconds in zip(access, refresh, (43200, 1, 43200))]
    answer_tokens(server, slack(grants[0]), slack(grants[1]),
                  {"ok": True, "token_type": "user", **grants[2]})
    log_in_by_browser(gateway)
    session = gateway.start().session()
    eventually(lambda: sent(session, origin) == access[2], "the second refresh")
    assert [form_of(each)["refresh_token"] for each in server.requests[1:]] == refresh[:2]


def test_a_slack_bots_token_takes_nothing_from_the_users(gateway, server, origin):
    bot = canary(gateway, "xoxb")
    answer_tokens(server, slack({"access_token": canary(gateway, "xoxp"), "expires_in": 1,
                                 "refresh_token": canary(gateway, "xoxe")}, access_token=bot))
    log_in_by_browser(gateway)
    assert sent(gateway.start().session(), origin) == bot and server.only()


@pytest.mark.parametrize("more, words", [({"error": "invalid_code"}, "invalid_code"),
                                         ({}, "refuses (status 200)")], ids=["code", "bare"])
def test_ok_false_is_a_refusal_whatever_else_is_there(gateway, server, more, words):
    token = canary(gateway, "xoxb")
    answer_tokens(server, {**slack({"access_token": token}, access_token=token), "ok": False,
                           **more})
    assert words in log_in_by_browser(gateway, status=1)[1]
    assert gateway.run("secret", "list").stdout == ""


@pytest.mark.parametrize("code, status", [
    ("invalid_grant", "400 Bad Request"), ("interaction_required", "400 Bad Request"),
    ("bad_refresh_token", "200 OK"), ("invalid_refresh_token", "200 OK")])
def test_a_login_that_has_ended_says_to_log_in_again(gateway, server, code, status):
    put(gateway, "grant", canary(gateway, "refresh"))
    answer_tokens(server, {"error": code}, status=status)
    assert "run `postern login api`" in complaint(gateway.start(), code)
    assert server.only(), "the refresh token was sent twice"


def test_a_declined_device_login_ends_at_once(gateway, server):
    answer_tokens(server, {"error": "authorization_declined"}, status="400 Bad Request")
    said = gateway.run("login", "api", "--device", status=1).stderr
    assert "authorization_declined: the user has declined" in said
    assert server.targets == ["/device", "/token"]


@pytest.mark.parametrize("status", ["400 Bad Request", "503 Unavailable"])
def test_an_unknown_error_code_is_shown(gateway, server, status):
    put(gateway, "grant", canary(gateway, "refresh"))
    answer_tokens(server, {"error": "refresh_token_tenant_suspended",
                           "error_description": canary(gateway, "words")}, status=status)
    assert f"status {status[:3]}" in complaint(gateway.start(), "refresh_token_tenant_suspended")


def test_an_unknown_error_code_from_the_browser_is_shown(gateway, server):
    assert "admin_must_agree" in log_in_by_browser(gateway, 1, error="admin_must_agree")[1]


def test_p1_an_error_code_that_could_be_a_secret_is_not_shown(gateway, server):
    client, refresh, access = "correct_horse_battery", "staple_of_the_user", "given_and_refused"
    gateway.env["CLIENT_SECRET"] = client
    put(gateway, "grant", refresh)
    gateway.start()
    codes = [client, f"bad_secret_{client}", client[3:-3], refresh, access, "qwertyuiopasdfghjklzx",
             "too_long_" * 8, "has_digit_7", "Upper_case", "two words", "escape\x1b[2J"]
    for number, code in enumerate(codes):
        # The log does not repeat itself, so each has a status of its own.
        answer_tokens(server, {"error": code, "access_token": access}, status=f"{400 + number} No")
        gateway.reload()
        assert "no error code that can be shown" in complaint(gateway, f"status {400 + number}")
        assert code not in gateway.stderr
