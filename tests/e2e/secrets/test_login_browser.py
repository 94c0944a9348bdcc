"""`postern login` by the browser flow. The test is the browser, and the server is a script."""

import base64
import contextlib
import hashlib
import subprocess
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from harness import BUILD, TIMEOUT, credential
from harness.client import Connection
from harness.providers import LOGIN, canary, form_of, issuer, json_reply  # noqa: F401
from harness.wait import eventually


@pytest.fixture
def login(gateway, issuer):  # noqa: F811
    """The running command, and the query of the link that it shows."""
    urls = {"token_url": f"https://{LOGIN}/token", "authorize_url": f"https://{LOGIN}/authorize"}
    gateway.configure({"network": {"pin": {LOGIN: issuer.address}}},
                      credential(**{"from": None}, oauth2={"client_id": "app", **urls}))
    with subprocess.Popen([BUILD / "postern", "login", "api", "--no-open"], text=True,
                          env=gateway._environment(gateway.env), stdin=subprocess.DEVNULL,
                          stderr=subprocess.PIPE) as command:
        with contextlib.ExitStack() as stack:
            stack.callback(command.kill)
            link = next(line for line in command.stderr if line.startswith(urls["authorize_url"]))
            yield command, dict(parse_qsl(urlsplit(link.strip()).query))


def come_back(asked, **query):
    redirect = urlsplit(asked["redirect_uri"])
    assert redirect.hostname == "127.0.0.1"
    with Connection((redirect.hostname, redirect.port)) as browser:
        return browser.get(f"{redirect.path}?{urlencode(query)}").status


def test_only_a_code_with_the_state_is_redeemed(gateway, login, issuer, origin):  # noqa: F811
    command, asked = login
    token = canary(gateway, "access")
    issuer.answer(json_reply({"access_token": token, "token_type": "bearer"}))
    for state in ("", asked["state"][:-1], asked["state"][:-1] + "!"):
        assert come_back(asked, state=state, code="planted") == 400
    assert come_back(asked, state=asked["state"], code="real") == 200
    assert command.wait(TIMEOUT) == 0 and token not in command.stderr.read()

    form = form_of(issuer.only())
    digest = hashlib.sha256(form["code_verifier"].encode()).digest()
    assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
    assert (form["code"], form["redirect_uri"]) == ("real", asked["redirect_uri"])
    gateway.start().session().use()
    assert origin.only().header("Authorization") == f"Bearer {token}"


def test_a_refusal_in_the_browser_ends_the_login(login, issuer):  # noqa: F811
    command, asked = login
    come_back(asked, state=asked["state"], error="access_denied")
    assert command.wait(TIMEOUT) == 1 and "refuses" in command.stderr.read()
    assert not issuer.requests


def test_no_browser_comes_from_the_workspace(gateway, issuer):  # noqa: F811
    urls = {"token_url": f"https://{LOGIN}/token", "authorize_url": f"https://{LOGIN}/authorize"}
    gateway.configure({"network": {"pin": {LOGIN: issuer.address}}},
                      credential(**{"from": None}, oauth2={"client_id": "app", **urls}))
    home, ran = gateway.home, gateway.home / "ran"
    for name in ("project", "own"):
        (home / name).mkdir()
        (home / name / "xdg-open").write_text(f"#!/bin/sh\necho {name} >{ran}\n")
        (home / name / "xdg-open").chmod(0o755)
    env = gateway._environment({**gateway.env, "PATH": f"{home}/project:{home}/own"})
    with subprocess.Popen([BUILD / "postern", "login", "api", "--browser"], env=env,
                          cwd=home / "project", stdin=subprocess.DEVNULL) as command:
        try:
            assert eventually(lambda: ran.exists() and ran.read_text(), "a browser") == "own\n"
        finally:
            command.kill()
