"""The logins that Claude Code, Codex and gh save, in place of a key."""

import base64
import json
import time

import pytest

from harness import API, bearer, refused, reply
from harness.container import BROKER, Container
from harness.models import ChatGptLogin, ClaudeLogin, GhLogin
from harness.wait import eventually

KEY = "canary-login-key-5Tq8ZmW2"
MESSAGES = "https://api.anthropic.com/v1/messages"
BACKEND = "https://chatgpt.com/backend-api"
MODELS = f"{BACKEND}/codex/models"
USER = "https://api.github.com/user"
HOSTS = ["api.anthropic.com", "api.openai.com", "chatgpt.com", "api.github.com"]
ALL = ["--service", "anthropic", "--service", "openai", "--service", "github"]
CURL = "curl -s -o /dev/null -w '%{http_code}\\n'"


@pytest.fixture(autouse=True)
def pins(gateway, origin):
    gateway.canaries.add(KEY)
    gateway.configure({"network": {"pin": dict.fromkeys(HOSTS, origin.address)}})


def serving(*services):
    return {"agents": {"coder": {"services": list(services)}}}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def fake_gh(gateway, script, directory="bin"):
    path = gateway.home / directory / "gh"
    write(path, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"{path.parent}:/usr/bin:/bin"


class Claude:
    """A session of `serve` that calls the API as Claude Code does."""

    service, renew, kind = "anthropic", "`claude`", ClaudeLogin

    def __init__(self, gateway):
        self.session = gateway.start(serving(self.service)).session()

    def call(self):
        return self.session.get(MESSAGES, {**bearer(self.session.env["CLAUDE_CODE_OAUTH_TOKEN"]),
                                           "Anthropic-Beta": "oauth-2025-04-20"})


class Codex(Claude):
    service, renew, kind = "openai", "`codex login`", ChatGptLogin

    def __init__(self, gateway):
        super().__init__(gateway)
        made = json.loads(gateway.run("session", "new", "coder", "--json").stdout)
        self.session = type(self.session)(gateway, made)
        self.file = json.loads(made["files"][".codex/auth.json"])
        self.tokens = self.file["tokens"]

    def call(self, url=MODELS, method="GET"):
        headers = {**bearer(self.tokens["access_token"]),
                   "ChatGPT-Account-ID": self.tokens["account_id"]}
        return self.session.request(method, url, headers, b"" if method == "POST" else None)


@pytest.fixture(params=[Claude, Codex])
def tool(request, gateway, origin):
    login = request.param.kind(gateway).save()
    origin.answer(login.guard(lambda _, stream: stream.send(reply(login.token))))
    client = request.param(gateway)
    client.login = login
    return client


def becomes(tool, status):
    return eventually(lambda: (got := tool.call()).status == status and got, f"a {status}")


def test_a_login_is_used_scrubbed_and_followed(gateway, tool):
    assert gateway.stderr.count(f"{tool.service} uses your") == 1
    for _ in range(2):
        assert tool.login.token.encode() not in becomes(tool, 200).body
        tool.login.save()


@pytest.mark.parametrize("end, said", [
    (lambda login: login.save(lifetime=-1), "has expired"),
    (lambda login: login.path.unlink(), "has ended"),
    (lambda login: login.path.write_text('{"tokens": null}'), "has ended"),
], ids=["expired", "removed", "emptied"])
def test_a_login_that_ends_says_what_to_run_and_recovers(gateway, tool, end, said):
    assert tool.call().status == 200
    end(tool.login)
    response = becomes(tool, 503)
    refused(response, 503, "login_expired")
    assert f"run {tool.renew} outside the sandbox".encode() in response.body
    gateway.wait_for_log(f"login {said}; run {tool.renew} outside the sandbox")
    tool.login.save()
    becomes(tool, 200)


def test_a_login_expires_though_its_file_does_not_change(gateway, origin):
    login = ClaudeLogin(gateway).save()
    claude = Claude(gateway)
    login.save(lifetime=1.5)
    expiry = json.loads(login.path.read_text())["claudeAiOauth"]["expiresAt"] / 1000
    eventually(lambda: claude.call() and time.time() > expiry, "the expiry")
    becomes(claude, 503)


def test_a_half_written_file_leaves_the_last_token_in_use(gateway, tool):
    tool.login.path.write_text(tool.login.path.read_text()[:40])
    eventually(lambda: tool.call().status == 200 and "is not valid" in gateway.stderr, "a read")
    assert tool.call().status == 200


def test_a_token_that_the_provider_refuses_is_reported_once(gateway, tool):
    tool.login.token = "revoked"
    assert [tool.call().status for _ in range(3)] == [401] * 3
    gateway.reload()
    gateway.wait_for_log("reloaded")
    assert gateway.stderr.count(f"401 and may have expired; run {tool.renew}") == 1


def test_another_account_is_not_used_unnoticed(gateway, origin):
    login = ChatGptLogin(gateway).save()
    codex, first = Codex(gateway), login.account
    login.account = "another-account"
    login.save()
    becomes(codex, 503)
    gateway.reload()
    assert codex.call().status == 503 and "is now for another account" in gateway.stderr
    assert login.token.encode() not in origin.received
    login.account = first
    login.save()
    becomes(codex, 200)


def test_the_choice_outlasts_a_reload_and_a_new_broker(gateway, tool):
    tool.login.path.unlink()
    gateway.run("reload", status=None)
    gateway.kill_child("postern-broker")
    tool.login.save()
    eventually(lambda: gateway.run("session", "list", status=None).returncode == 0, "the broker")
    becomes(tool, 200)


def test_codex_gets_its_account_and_an_unsigned_id_token(gateway):
    login = ChatGptLogin(gateway).save()
    codex = Codex(gateway)
    header, claims, _ = (base64.urlsafe_b64decode(part + "==")
                         for part in codex.tokens["id_token"].split("."))
    assert json.loads(header)["alg"] == "none" and codex.tokens["account_id"] == login.account
    assert json.loads(claims) == {"https://api.openai.com/auth": {
        "chatgpt_account_id": login.account, "chatgpt_plan_type": "plus"}}
    assert codex.tokens["refresh_token"] == "" and "OPENAI_API_KEY" not in codex.session.env


def test_a_chatgpt_login_opens_only_what_codex_needs(gateway, origin):
    ChatGptLogin(gateway).save()
    codex = Codex(gateway)
    others = [f"{BACKEND}/{path}" for path in ("conversations", "me", "memories", "wham/tasks")]
    for url in [*others, "https://api.openai.com/v1/models"]:
        refused(codex.call(url), 403, "not_allowed")
    refused(codex.call("https://auth.openai.com/oauth/token", "POST"), 403, "denied")
    refused(codex.session.get(MODELS, bearer("theirs")), 403, "foreign_credential")
    gateway.reload({"agents": {"coder": {"allow": ["chatgpt.com"]}}})
    refused(codex.call(others[0]), 403, "token_scope")
    assert not origin.requests


def test_a_claude_login_opens_no_cloud_session_and_renews_no_token(gateway, origin):
    ClaudeLogin(gateway).save()
    session = Claude(gateway).session
    token = bearer(session.env["CLAUDE_CODE_OAUTH_TOKEN"])
    refused(session.get("https://api.anthropic.com/v1/sessions", token), 403, "not_allowed")
    for url in ("platform.claude.com/v1/oauth/token", "api.anthropic.com/api/oauth/profile"):
        refused(session.request("POST", f"https://{url}", token, b""), 403, "denied")
    assert session.env["CLAUDE_CODE_SUBSCRIPTION_TYPE"] == "max" and not origin.requests


def test_an_api_key_in_codexs_file_is_used_as_one(gateway, origin, monitor):
    write(gateway.home / ".codex/auth.json",
          json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": KEY, "tokens": None}))
    gateway.configure({"credentials": {"openai": {"env": "MINE"}}})
    monitor.add_value("env:OPENAI_API_KEY", KEY)
    session = gateway.start(serving("openai")).session()
    refused(session.get(MODELS, bearer("theirs")), 403, "not_allowed")
    assert "Codex's API key" in gateway.stderr and "OPENAI_API_KEY" not in session.env
    session.get("https://api.openai.com/v1/models", bearer(session.env["MINE"]))
    assert origin.only().header("Authorization") == f"Bearer {KEY}"


@pytest.mark.parametrize("env, variable, said", [
    ({"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_OAUTH_TOKEN": KEY}, "ANTHROPIC_API_KEY",
     "the key in ANTHROPIC_API_KEY; unset that"),
    ({"CLAUDE_CODE_OAUTH_TOKEN": KEY}, "CLAUDE_CODE_OAUTH_TOKEN", "your Claude token"),
    ({"ANTHROPIC_API_KEY": ""}, "CLAUDE_CODE_OAUTH_TOKEN", "your Claude login"),
], ids=["key", "token", "file"])
def test_the_first_that_exists_is_used_and_named(box, env, variable, said):
    ClaudeLogin(box.gateway).save()
    done = box.run("env", agent=None, flags=["--service", "anthropic"], env=env)
    assert [line.split("=")[0] for line in done.stdout.split() if "pst_" in line] == [variable]
    assert done.stderr.startswith(f"postern: anthropic uses {said}")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("hosts", [{}, {"hosts": ["api.anthropic.com"]}], ids=["inherited", "own"])
def test_overriding_env_replaces_it(gateway, hosts):
    gateway.env["MINE"] = KEY
    own = {"from": "env:MINE", "env": "CLAUDE_CODE_OAUTH_TOKEN", **hosts}
    env = gateway.start({"credentials": {"anthropic": own}}, serving("anthropic")).session().env
    assert "pst_" in env["CLAUDE_CODE_OAUTH_TOKEN"] and "ANTHROPIC_API_KEY" not in env


@pytest.mark.parametrize("used", [True, False], ids=["in use", "beside keys"])
def test_no_token_is_in_the_sandbox_even_if_its_directory_is_shown(box, used):
    """The gateway fails the test if a canary is in the output."""
    variables = {ClaudeLogin: "CLAUDE_CONFIG_DIR", ChatGptLogin: "CODEX_HOME",
                 GhLogin: "GH_CONFIG_DIR"}
    logins = {kind: kind(box.gateway, f"tools/{name}").save() for kind, name in variables.items()}
    env = {variables[kind]: str(login.path.parent) for kind, login in logins.items()}
    env["PATH"] = fake_gh(box.gateway, "sed -n 's/.*oauth_token: //p' $GH_CONFIG_DIR/hosts.yml")
    if not used:
        env |= {"OPENAI_API_KEY": KEY, "GH_TOKEN": KEY, "MINE": KEY}
        box.gateway.configure({"credentials": {"anthropic": {"from": "env:MINE"}}})
    box.write("~/tools/CODEX_HOME/note", "shown")
    done = box.sh("env; grep -rs '' ~/tools ~/.codex ~/.claude.json || true", agent=None, env=env,
                  flags=[*ALL, "--read", box.home / "tools"])
    assert "note:shown" in done.stdout and done.stderr.count(" uses your ") == 3 * used


@pytest.mark.parametrize("words", [[], ALL[2:4]], ids=["no service", "own hosts"])
def test_every_run_hides_the_built_in_logins(box, words):
    variables = {ClaudeLogin: "CLAUDE_CONFIG_DIR", ChatGptLogin: "CODEX_HOME",
                 GhLogin: "GH_CONFIG_DIR"}
    paths = {name: kind(box.gateway, f"tools/{name}").save().path
             for kind, name in variables.items()}
    box.env |= {"MINE": KEY, **{name: str(path.parent) for name, path in paths.items()}}
    box.gateway.configure({"credentials": {"openai": {"from": "env:MINE", "hosts": HOSTS[1]}}})
    done = box.run("cat", *paths.values(), box.write("~/tools/note", "shown"), status=None,
                   flags=[*words, "--read", box.home / "tools"])
    assert done.stdout == "shown"


def test_the_login_of_an_own_service_is_hidden_beside_a_credential_with_hosts(box):
    path = box.write("~/tool/key.json", json.dumps({"a": KEY}))
    service = own(directory="~/tool")
    service["credentials"]["api"]["hosts"] = API
    box.write("~/.config/postern/services/tool.yaml", json.dumps({**service, "agents": {"a": {}}}))
    done = box.run("cat", path, box.write("~/tool/note", "shown"), status=None,
                   flags=["--service", "tool", "--read", path.parent])
    assert done.stdout == "shown"


@pytest.mark.parametrize("service, log_in, said", [
    ("anthropic", lambda gateway: gateway.env.update(CLAUDE_CODE_OAUTH_TOKEN=KEY),
     "your Claude token"),
    ("anthropic", lambda gateway: ClaudeLogin(gateway).save(), "your Claude login"),
    ("openai", lambda gateway: ChatGptLogin(gateway).save(), "your ChatGPT login"),
    ("openai", lambda gateway: write(gateway.home / ".codex/auth.json",
                                     json.dumps({"OPENAI_API_KEY": KEY})), "Codex's API key"),
    ("openai", lambda gateway: (ChatGptLogin(gateway).save(),
                                gateway.env.update(CODEX_API_KEY=KEY)),
     "the key in CODEX_API_KEY"),
    ("github", lambda gateway: GhLogin(gateway).save(), "your GitHub login"),
], ids=["token", "claude", "chatgpt", "codex key", "key first", "gh"])
def test_one_line_names_the_login_unless_the_run_is_quiet(box, service, log_in, said):
    log_in(box.gateway)
    box.gateway.configure(serving(service))
    (line,) = box.run("true", flags=["--service", service]).stderr.splitlines()
    assert line.startswith(f"postern: {service} uses {said}")
    assert box.run("true", flags=["--quiet"]).stderr == ""


def test_showing_codexs_directory_says_what_to_do_instead(box):
    directory = ChatGptLogin(box.gateway).save().path.parent
    words = ["--service", "openai", "--read"]
    said = box.run("true", flags=[*words, directory], status=125).stderr
    assert "leave out that --read or --write, or name only the files" in said
    note = box.write("~/.codex/notes/one", "shown")
    assert box.run("cat", note, flags=[*words, note.parent]).stdout == "shown"


def test_a_shown_login_stays_hidden_through_a_logout_and_a_login(box, origin):
    login = ClaudeLogin(box.gateway).save()
    origin.answer(login.api())
    run = box.start("sh", "-c", f"""echo up; while read line; do
            {CURL} -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" \
                -H 'Anthropic-Beta: oauth-2025-04-20' https://api.anthropic.com/v1/models
        done; cat {login.path}""", flags=["--service", "anthropic", "--read", login.path.parent])

    def status():
        print(file=run.stdin, flush=True)
        return run.stdout.readline().strip()

    assert run.stdout.readline() == "up\n" and status() == "200"
    login.path.unlink()
    eventually(lambda: status() == "503", "the logout")
    login.save()
    eventually(lambda: status() == "200", "the login")
    out, err = run.communicate("")
    assert out == "" and "has ended; run `claude`" in err


@pytest.mark.parametrize("kind, variable", [
    (ClaudeLogin, "CLAUDE_CONFIG_DIR"), (ChatGptLogin, "CODEX_HOME"), (GhLogin, "GH_CONFIG_DIR")])
def test_a_first_login_during_a_run_is_hidden_too(box, kind, variable):
    login = kind(box.gateway, "tool")
    login.path.parent.mkdir()
    box.env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, variable: str(login.path.parent)}
    script = f"echo up; read line; curl -s -o /dev/null {USER}; cat {login.path}"
    run = box.start("sh", "-c", script, flags=[*ALL, "--read", login.path.parent])
    assert run.stdout.readline() == "up\n"
    login.save()
    assert run.communicate("\n")[0] == ""


@pytest.mark.unsanitized
@pytest.mark.parametrize("box", ["root"], indirect=True)  # only root can read its memory
def test_only_the_broker_opens_a_logins_file(box):
    ChatGptLogin(box.gateway).save()
    trace = box.home / "trace"
    box.host("strace", "-f", "-Y", "-o", trace, "-e", "trace=open,openat,openat2",
             *box.words("true", flags=["--service", "openai"], agent=None), status=None)
    readers = {line.split("<")[1].split(">")[0] for line in trace.read_text().splitlines()
               if f'"{box.home}/.codex/auth.json", O_RDONLY' in line and "O_PATH" not in line}
    assert readers == {"postern-broker"}


def test_the_users_back_end_takes_a_login_that_only_the_broker_can_read(gateway, programs):
    container = Container(gateway, programs)
    text = ClaudeLogin(gateway).save().path.read_text()
    path = container.write("/login/.credentials.json", text, 0o600, BROKER)
    container.env["CLAUDE_CONFIG_DIR"] = "/login"
    words = ["run", "--service", "anthropic", "--", "printenv", "CLAUDE_CODE_OAUTH_TOKEN"]
    assert container.postern(*words).stdout.startswith("sk-ant-oat01-pst_")
    path.chmod(0o644)
    assert "/login/.credentials.json" in container.postern(*words, status=125).stderr


def test_verify_looks_for_the_login(box):
    ClaudeLogin(box.gateway).save()
    box.host(box.postern, "verify", "--service", "anthropic")
    box.write("notes", json.loads((box.home / ".claude/.credentials.json").read_text())
              ["claudeAiOauth"]["accessToken"])
    assert "anthropic" in box.host(box.postern, "verify", "--service", "anthropic", status=1).stdout


@pytest.mark.parametrize("text, said", [
    (None, "has found neither; export ANTHROPIC_API_KEY, log in with `claude`"),
    ('{"mcpOAuth": {}}', "has found neither"),
    ('{"claudeAiOauth": {"acc', "cannot use your Claude login: the JSON is not valid"),
    (json.dumps({"claudeAiOauth": {"accessToken": KEY, "expiresAt": 1700000000000}}),
     "your Claude login has expired; run `claude` outside"),
    (json.dumps({"claudeAiOauth": {"accessToken": KEY, "subscriptionType": KEY}}),
     "its plan is not a plain name"),
    (json.dumps({"claudeAiOauth": {"accessToken": KEY, "subscriptionType": 'a", "b'}}),
     "its plan is not a plain name"),
], ids=["none", "other", "cut", "expired", "secret field", "quote"])
def test_a_run_does_not_start_without_a_usable_login(gateway, text, said):
    if text:
        write(gateway.home / ".claude/.credentials.json", text)
    assert said in gateway.run("run", "--service", "anthropic", "--", "true", status=125).stderr


def test_check_warns_of_an_expired_login(gateway):
    ChatGptLogin(gateway).save(lifetime=-1)
    gateway.configure(serving("openai"))
    assert "has expired; run `codex login`" in gateway.run("check").stderr


def test_a_relative_directory_is_refused(gateway):
    ChatGptLogin(gateway, "planted").save()
    gateway.configure(serving("openai"))
    assert "CODEX_HOME is not an absolute" in gateway.run("check", env={"CODEX_HOME": "planted"},
                                                          status=2).stderr


@pytest.mark.parametrize("is_real", [True, False], ids=["real", "heeding GH_HOST"])
def test_gh_gives_the_token_of_github_com(gateway, origin, is_real):
    login = GhLogin(gateway).save()
    with login.path.open("a") as file:
        file.write(f"corp.example:\n  oauth_token: {KEY}\n")
    gateway.env["GH_HOST"] = "corp.example"
    if not is_real:  # as newer releases do
        gateway.env["PATH"] = fake_gh(gateway, 'exec /usr/bin/gh auth token -h "${4:-$GH_HOST}"')
    session = gateway.start(serving("github")).session()
    session.get(USER, bearer(session.env["GH_TOKEN"]))
    assert login.accepts(origin.only()) and "uses your GitHub login" in gateway.stderr


@pytest.mark.parametrize("script, directory", [("exit 1", "bin"), ("touch $HOME/ran", "project")],
                         ids=["logged out", "in the workspace"])
def test_without_gh_github_is_public(box, script, directory):
    path = fake_gh(box.gateway, script, directory).split(":")[0]
    done = box.run("/usr/bin/env", agent=None, flags=["--service", "github"],
                   env={"PATH": f"{path}:/usr/bin:/bin"})
    assert "log in with `gh auth login`" in done.stderr and "GH_TOKEN" not in done.stdout
    assert not (box.home / "ran").exists()


def own(**keys):
    login = {"name": "my login", "renew": "tool login", "from": "json:key.json#a", **keys}
    return {"credentials": {"api": {"from": "env:UNSET", "optional": True, "logins": [login]}}}


def test_a_login_from_a_command_ends_and_recovers(gateway, monitor):
    monitor.add_value("env:UNSET", KEY)
    path = gateway.home / "token"
    path.write_text(KEY)
    command = {"command": ["cat", str(path)], "cache": 0}
    session = gateway.start(own(**{"from": command})).session()

    def call():
        return session.get(f"https://{API}/", bearer(session.env["API_KEY"]))

    assert call().status == 200
    path.unlink()
    eventually(lambda: b"run `tool login`" in call().body, "the logout")
    gateway.wait_for_log("my login cannot be read: cat ended with status 1")
    path.write_text(KEY)
    eventually(lambda: call().status == 200, "the login")


def test_a_slow_command_is_passed_over(gateway):
    gateway.configure(own(**{"from": {"command": ["sleep", "60"], "timeout": "100ms"}}))
    assert "cannot use my login: sleep did not answer in time" in gateway.run("check").stderr


@pytest.mark.parametrize("keys, said", [
    ({"renew": None}, '"renew" is missing'),
    ({"from": "file:key"}, "a login comes from env:, json: or a command"),
    ({"from": "env:KEY", "expires": "at"}, "only a json: source"),
    ({"from": "json:key.json"}, "json: takes a file and a field"),
    ({"fields": {"token": "a"}}, "names other than token"),
    ({"directory": "${HOME}"}, "not a variable's name"),
])
def test_a_mistake_in_a_login_is_found(gateway, keys, said):
    gateway.configure(own(**keys))
    assert said in gateway.run("check", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_source_needs_no_login(gateway, origin, encoding):
    text = json.dumps({"a": {"b.c": {"key": KEY}}}, indent=1).replace("\n", "\r\n")
    (gateway.home / "key.json").write_bytes(text.encode(encoding))
    session = gateway.start({"credentials": {"api": {"from": "json:key.json#a.b.c.key"}}}).session()
    session.get(f"https://{API}/", bearer(session.env["API_KEY"]))
    assert origin.only().header("Authorization") == f"Bearer {KEY}"


@pytest.mark.parametrize("service, path, text", [
    ("anthropic", ".claude/.credentials.json",
     '{"claudeAiOauth": {"accessToken": "planted", "expiresAt": 4102444800000}}'),
    ("github", ".config/gh/config.yml", "hosts: {github.com: {oauth_token: planted, user: x}}")],
    ids=["claude", "gh"])
def test_p2_a_login_that_an_agent_could_plant_is_not_used(box, service, path, text):
    directory = (box.home / path).parent
    directory.mkdir(parents=True)
    box.run("sh", "-c", f'printf %s "$0" >~/{path}', text, flags=["--write", directory])
    said = box.run("true", agent=None, flags=["--service", service], status=None).stderr
    assert "could change in an earlier run" in said and "uses your" not in said

    # The error's advice works.
    listed = box.gateway.state / "writable"
    listed.write_text(listed.read_text().replace(f"{directory}\n", ""))
    assert "uses your" in box.run("true", agent=None, flags=["--service", service]).stderr


def test_p2_nor_is_one_whose_file_is_linked_into_the_workspace(box):
    planted = box.write("config.yml", "hosts: {github.com: {oauth_token: planted, user: x}}")
    (box.write("~/.config/gh/state.yml").parent / "config.yml").symlink_to(planted)
    for _ in range(2):
        said = box.run("true", agent=None, flags=["--service", "github"]).stderr
        assert "which the agent could change" in said and "uses your" not in said


def test_p1_show_does_not_open_a_login_of_a_service_in_use(box):
    path = ChatGptLogin(box.gateway, "tools").save().path
    flags = ["--read", path.parent, "--show", path, "--service", "openai"]
    done = box.run("cat", path, agent=None, flags=flags, env={"CODEX_HOME": str(path.parent)})
    assert done.stdout == ""


@pytest.mark.parametrize("name, is_open", [("../.codex/auth.json", True), ("link", False)])
def test_show_opens_an_unused_login_but_not_by_an_agents_link(box, name, is_open):
    path = box.write("~/.codex/auth.json", "{}")
    (box.workspace / "link").symlink_to(path)
    done = box.run("cat", path, flags=["--read", path.parent, "--show", name], status=None)
    assert (done.stdout == "{}") == is_open
