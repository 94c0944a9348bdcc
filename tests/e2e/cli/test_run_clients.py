"""Unmodified clients inside `postern run`, against servers that accept only the real key."""

import pytest

from harness import API, SECRET, basic, reply
from harness.git import git_backend
from harness.flag_run import BEARER, WITH_KEY
from harness.registries import GREETING, guarded, json_reply, python_index, site
from test_real_clients import CLIENTS

GITHUB = ["--service", "github"]
WITHOUT_PROXY = ["env", "-u", "HTTPS_PROXY", "-u", "https_proxy"]


@pytest.mark.parametrize("prefix", [[], WITHOUT_PROXY], ids=["proxied", "captured"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gets_the_key_injected(flag_run, origin, client, prefix):
    origin.answer(guarded(site({"/hello": reply("hello")}), BEARER))
    assert flag_run.output(WITH_KEY, *prefix, *CLIENTS[client], f"https://{API}/hello") == "hello"


def test_pip_installs_from_a_private_index(flag_run, origin):
    origin.answer(guarded(python_index(), basic("__token__", SECRET)))
    script = f"""
        /usr/bin/python3 -m pip install --quiet --root-user-action=ignore --target . \
            --index-url "https://__token__:$API_KEY@{API}/simple" greet
        /usr/bin/python3 -c 'import greet; print(greet.GREETING)'
    """
    assert flag_run.output(WITH_KEY, "sh", "-ec", script) == f"{GREETING}\n"


@pytest.fixture
def repository(box, tmp_path):
    """The bare repository team/repo.git under `tmp_path`, and a user whom git knows."""
    box.write("~/.gitconfig", "[user]\nname = Agent\nemail = agent@example.test\n")
    path = tmp_path / "team/repo.git"
    box.gateway.execute(["git", "init", "--bare", "--initial-branch=main", path], {})
    return path


def clone_and_push(flag_run, flags, url, said=""):
    script = f"""
        git clone --quiet "{url}" clone 2>&1
        cd clone
        git commit --quiet --allow-empty --message 'From inside'
        git push --quiet origin HEAD:main
    """
    assert flag_run.run(flags, "sh", "-ec", script).stderr == said


def latest_commit(box, repository):
    return box.gateway.execute(["git", "-C", repository, "log", "--format=%an: %s"], {}).stdout


def test_git_clones_and_pushes(box, flag_run, origin, repository, tmp_path):
    origin.answer(git_backend(tmp_path, basic("agent", SECRET)))
    url = f"https://{API}/team/repo.git"
    clone_and_push(flag_run, WITH_KEY, url.replace("//", "//agent:$API_KEY@"),
                   f"postern: the agent set remote.origin.url to {url} (without its credential) "
                   "in clone/.git/config\n")
    assert box.host("git", "-C", "clone", "remote", "get-url", "origin").stdout == url + "\n"
    assert latest_commit(box, repository) == "Agent: From inside\n"


@pytest.fixture
def github(box, flag_run):
    flag_run.pin("github.com", "api.github.com")
    box.env["GITHUB_TOKEN"] = SECRET


@pytest.mark.parametrize("url", ["https://github.com/team/repo.git", "git@github.com:team/repo.git",
                                 "ssh://git@github.com/team/repo.git"])
def test_git_needs_only_the_github_preset(box, flag_run, github, origin, repository, tmp_path, url):
    origin.answer(git_backend(tmp_path, basic("x-access-token", SECRET)))
    clone_and_push(flag_run, GITHUB, url)
    assert latest_commit(box, repository) == "Agent: From inside\n"


def test_gh_calls_the_rest_and_graphql_apis(flag_run, github, origin):
    pages = {"/user": json_reply({"login": "octocat"}),
             "/graphql": json_reply({"data": {"repository": {"name": "repo"}}})}
    origin.answer(guarded(site(pages), f"token {SECRET}"))
    script = "gh api user --jq .login; gh repo view team/repo --json name --jq .name"
    assert flag_run.output(GITHUB, "sh", "-ec", script) == "octocat\nrepo\n"
