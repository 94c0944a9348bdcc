"""Unmodified programs, given only a session's environment, against real servers."""

import contextlib
import random
import sys

import pytest

from harness import API, SECRET, UNLISTED, basic, stars
from harness.git import git_backend
from harness.nginx import Nginx

URLLIB = """
import os, sys, urllib.request as u
request = u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["API_KEY"]})
print(u.urlopen(request).read().decode(), end="")
"""
REQUESTS = """
import os, sys, requests
response = requests.get(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["API_KEY"]})
print(response.text, end="")
"""
CLIENTS = {
    "curl": ["sh", "-c", 'curl -sSf --compressed -H "Authorization: Bearer $API_KEY" "$0"'],
    "urllib": [sys.executable, "-c", URLLIB],
    "requests": [sys.executable, "-c", REQUESTS],
}


@pytest.fixture
def nginx(tmp_path, authority):
    with contextlib.closing(Nginx(tmp_path, authority)) as server:
        yield server


@pytest.fixture
def agent(gateway, nginx):
    return gateway.start({"network": {"pin": {API: nginx.address}}}).session()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_calls_nginx_and_never_sees_the_key(agent, client):
    assert SECRET not in repr(agent.env)
    assert agent.run(*CLIENTS[client], f"https://{API}/v1/hello").stdout == "hello, GET"
    echo = agent.run(*CLIENTS[client], f"https://{API}/v1/echo").stdout
    assert echo.encode() == b"you sent Bearer " + stars(SECRET)


def test_nginx_refuses_a_request_with_no_token_and_a_token_that_goes_round_the_gateway(
        agent, nginx, authority, monitor):
    monitor.expect_unrecorded("GET", "/v1/hello")
    assert agent.run("curl", "-sS", f"https://{API}/v1/hello").stdout == "wrong key"
    direct = agent.run("curl", "-sS", "--noproxy", "*", "--connect-to", f"::{nginx.address}",
                       "--cacert", authority.path, "--oauth2-bearer", agent.env["API_KEY"],
                       f"https://{API}/v1/hello")
    assert direct.stdout == "wrong key"


def test_curl_shows_why_an_unlisted_host_is_refused(session):
    done = session.run("curl", "-sS", "--fail-with-body", f"https://{UNLISTED}/", status=22)
    assert "not_allowed" in done.stdout and UNLISTED in done.stdout


def test_curl_uploads_with_expect_and_over_plain_http(session, origin):
    session.run("curl", "-sSf", "-T", "-", f"http://{API}/up", input="x" * 2_000_000)
    assert origin.only().body == b"x" * 2_000_000


def test_curl_mints_a_token_on_the_socket(session):
    done = session.run("sh", "-c", 'curl -sSf --unix-socket "$POSTERN_SOCKET" -d "$0" "$1"',
                       '{"credential": "api"}', "http://localhost/v1/tokens")
    assert "pst_" in done.stdout


@pytest.mark.parametrize("login", ["x-access-token:{}", "{}:x-oauth-basic", "{}:"])
def test_git_clones_and_pushes_with_the_token_inside_basic(session, key, origin, tmp_path,
                                                           login):
    def git(*arguments):
        author = ["-c", "user.name=Agent", "-c", "user.email=agent@example.test"]
        return session.run("git", *author, *arguments, cwd=tmp_path).stdout

    git("init", "--bare", "--initial-branch=main", "served/repo.git")
    origin.answer(git_backend(tmp_path / "served", basic(*login.format(SECRET).split(":"))))
    url = f"https://{login.format(key)}@{API}/repo.git"

    git("clone", url, "first")
    # Larger than git's http.postBuffer, so that the push has no length.
    content = random.Random(0).randbytes(2 << 20)
    (tmp_path / "first/file").write_bytes(content)
    git("-C", "first", "add", "file")
    git("-C", "first", "commit", "-m", "Add a file")
    git("-C", "first", "push", "origin", "HEAD:main")
    git("clone", url, "second")

    assert (tmp_path / "second/file").read_bytes() == content
    assert key.encode() not in origin.received
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
