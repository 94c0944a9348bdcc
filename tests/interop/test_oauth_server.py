"""`oauth2:` and `postern login` against oidc-provider, which demands PKCE, rotates refresh tokens
and revokes a grant whose token is used twice."""

import contextlib
import re
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from harness import BUILD, TIMEOUT, credential, eventually

CLIENT_SECRET = "canary client+secret/%:&=7Hq2"


@pytest.fixture(scope="module")
def issuer(peers):
    command = ["node", Path(__file__).with_name("oauth_server.mjs"), peers / "oauth.npm",
               CLIENT_SECRET]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[-1] for line in server.stdout if line.startswith("listening"))
        finally:
            server.kill()


@pytest.fixture
def browser():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def configure(gateway, issuer, **keys):
    gateway.canaries.add(CLIENT_SECRET)
    gateway.env["CLIENT_SECRET"] = CLIENT_SECRET
    gateway.configure(credential(**{"from": None}, oauth2={"token_url": f"{issuer}/token", **keys}))


def introspect(gateway, origin, issuer, browser):
    """What the server says of the token that a new instance sends upstream."""
    gateway.start().session().use()
    gateway.stop()
    token = origin.last.header("Authorization").removeprefix("Bearer ")
    gateway.canaries.add(token)
    return browser.post(f"{issuer}/token/introspection", {
        "token": token, "client_id": "post", "client_secret": CLIENT_SECRET}).json()


def click_through(browser, page):
    """Submits each page's form, as a user who signs in as "ada" and agrees to all."""
    for _ in range(6):
        action = re.search(r'<form[^>]* action="([^"]+)"', page.text)
        if not action:
            break
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
        page = browser.post(urljoin(page.url, action[1]),
                            {**hidden, "login": "ada", "password": "any"})
    return page


@contextlib.contextmanager
def login(gateway, issuer, *flags, scopes="openid offline_access", **params):
    configure(gateway, issuer, client_id="public", device_url=f"{issuer}/device/auth",
              authorize_url=f"{issuer}/auth", scopes=scopes,
              params={"prompt": "consent", **params})
    with subprocess.Popen([BUILD / "postern", "login", "api", *flags], stderr=subprocess.PIPE,
                          env=gateway._environment(gateway.env), text=True) as command:
        try:
            yield command
        finally:
            command.kill()


def read_link(command):
    return next(line.strip() for line in command.stderr if line.startswith("http://127.0.0.1"))


@pytest.mark.parametrize("client", ["basic", "post"])
def test_client_credentials(gateway, origin, issuer, browser, client):
    configure(gateway, issuer, client_id=client, client_secret="env:CLIENT_SECRET",
              scopes="invoices", client_auth=client)
    facts = introspect(gateway, origin, issuer, browser)
    assert (facts["active"], facts["client_id"], facts["scope"]) == (True, client, "invoices")


def enter_code(command, browser):
    prompt = next(line for line in command.stderr if "enter the code" in line)
    page, code = re.search(r"open (\S+) and enter the code (\S+)", prompt).groups()
    click_through(browser, browser.get(page, params={"user_code": code}))


def test_the_device_flow(gateway, origin, issuer, browser):
    with login(gateway, issuer) as command:
        enter_code(command, browser)
        assert command.wait(TIMEOUT) == 0, command.stderr.read()
    assert introspect(gateway, origin, issuer, browser)["sub"] == "ada"


def test_the_browser_flow_and_rotation(gateway, origin, issuer, browser):
    with login(gateway, issuer, "--browser", "--no-open") as command:
        link = read_link(command)
        back = requests.utils.unquote(re.search(r"redirect_uri=([^&]+)", link)[1])
        assert browser.get(back, params={"code": "x", "state": "y" * 64}).status_code == 400
        assert "Go back to the terminal" in click_through(browser, browser.get(link)).text
        assert command.wait(TIMEOUT) == 0, command.stderr.read()
    for _ in range(3):
        assert introspect(gateway, origin, issuer, browser)["sub"] == "ada"


@pytest.mark.parametrize("flow, scopes", [
    ("--browser", "openid invoices"),  # the exchange's own access token is kept
    ("--browser", "openid invoices offline_access"),
    ("--device", "openid invoices"),
], ids=["exchange", "refresh", "device"])
def test_a_logins_token_is_for_its_resource(gateway, origin, issuer, browser, flow, scopes):
    """A token request that names no resource gets a token for the server's own userinfo."""
    resource = "https://mcp.example.test/mcp"
    with login(gateway, issuer, flow, "--no-open", scopes=scopes, resource=resource) as command:
        if flow == "--device":
            enter_code(command, browser)
        else:
            click_through(browser, browser.get(read_link(command)))
        assert command.wait(TIMEOUT) == 0, command.stderr.read()
    assert introspect(gateway, origin, issuer, browser).get("aud") == resource


def test_a_user_who_declines(gateway, issuer, browser):
    opener, link = gateway.home / "xdg-open", gateway.home / "link"
    opener.write_text(f'#!/bin/sh\nprintf %s "$1" >{link}\n')
    opener.chmod(0o755)
    gateway.env["PATH"] = str(gateway.home)
    with login(gateway, issuer, "--browser") as command:
        opened = eventually(lambda: link.exists() and link.read_text(), "the browser")
        browser.get(browser.get(opened).url + "/abort")
        assert command.wait(TIMEOUT) == 1 and "access_denied" in command.stderr.read()
    assert "oauth2" not in gateway.run("secret", "list").stdout
