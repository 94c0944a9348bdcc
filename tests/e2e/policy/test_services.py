"""Presets, `files`, and the policy that a run makes from its flags."""

import json
import re
import zipfile

import jsonschema
import pytest
import yaml

from harness import API, OPEN, OTHER, SECRET, basic, bearer, credential, refused, reply
from harness.gateway import ROOT
from harness.git import git_backend

PRESETS = {path.stem: yaml.safe_load(path.read_text())
           for path in (ROOT / "config/services").glob("*.yaml")}
KEY = "canary-preset-7Hq2LmX9"
MIRROR = "mirror.example.test"
CURL = "curl -s -o /dev/null -w '%{http_code} '"

# A variable with the key, a request that carries it, and requests that would issue another.
KEYED = {
    "anthropic": ("ANTHROPIC_API_KEY", "POST api.anthropic.com/v1/messages", "X-Api-Key",
                  ["POST api.anthropic.com/api/oauth/claude_cli/create_api_key",
                   "POST api.anthropic.com/v1/organizations/invites"]),
    "openai": ("OPENAI_API_KEY", "POST api.openai.com/v1/responses", "Authorization",
               ["POST api.openai.com/v1/realtime/client_secrets",
                "POST api.openai.com/v1/organization/projects/p/service_accounts"]),
    "gemini": ("GEMINI_API_KEY",
               "POST generativelanguage.googleapis.com/v1beta/models/m:generateContent",
               "X-Goog-Api-Key", ["POST generativelanguage.googleapis.com/v1alpha/auth_tokens"]),
    "github": ("GITHUB_TOKEN", "POST uploads.github.com/repos/a/b/releases/1/assets",
               "Authorization",
               ["POST api.github.com/repos/a/b/actions/runners/registration-token",
                "POST api.github.com/repositories/1/actions/runners/generate-jitconfig",
                "POST api.github.com/orgs/a/actions/runners/registration-token",
                "POST api.github.com/repos/a/b/keys", "GET github.com/login/oauth/authorize"]),
    "gitlab": ("GITLAB_TOKEN", "POST gitlab.com/api/v4/projects/a%2Fb/merge_requests",
               "Private-Token",
               ["POST gitlab.com/api/v4/personal_access_tokens/self/rotate",
                "POST gitlab.com/api/v4/projects/a%2Fb%2Fc/access_tokens.json",
                "POST gitlab.com/api/v4/user/runners", "GET gitlab.com/jwt/auth"]),
    "huggingface": ("HF_TOKEN", "GET huggingface.co/a/b/resolve/main/config.json", "Authorization",
                    ["GET huggingface.co/api/models/a/b/xet-write-token/main",
                     "GET huggingface.co/api/spaces/a/b/jwt"]),
    "slack": ("SLACK_BOT_TOKEN", "POST slack.com/api/chat.postMessage", "Authorization",
              ["POST slack.com/api/oauth.v2.exchange", "POST www.slack.com/api/tooling.tokens.x"]),
    "stripe": ("STRIPE_API_KEY", "GET api.stripe.com/v1/charges", "Authorization",
               ["POST api.stripe.com/v1/ephemeral_keys", "GET api.stripe.com/v1/apps/secrets"]),
}


def pin(gateway, origin, *services):
    """Leads every host of these presets to the test's own server."""
    rules = [rule for name in services for rule in PRESETS[name]["agents"][name]["allow"]]
    hosts = {rule.split()[-1].split("/")[0].replace("*", "cdn") for rule in rules}
    gateway.canaries.add(KEY)
    gateway.configure({"network": {"pin": dict.fromkeys(hosts, origin.address)}})


def serving(*services, **keys):
    return {"agents": {"coder": {"services": list(services), **keys}}}


def flags(name, *values):
    return [word for value in values for word in (f"--{name}", value)]


def send(session, request, headers=None):
    method, url = request.split()
    return session.request(method, f"https://{url}", headers, b"" if method == "POST" else None)


def test_presets_fit_the_schema_and_are_in_the_manual(gateway):
    schema = json.loads((ROOT / "config/postern.schema.json").read_text())
    manual = (ROOT / "docs/credentials.md").read_text()
    assert PRESETS.keys() == {*KEYED, "aws", "google", "npm", "pip", "cargo", "go", "maven"}
    assert [name for name in PRESETS if f"`{name}`" not in manual] == []
    for policy in PRESETS.values():
        jsonschema.validate(policy, schema)
    for name in KEYED:
        gateway.run("check", ROOT / f"config/services/{name}.yaml")


@pytest.mark.parametrize("name", KEYED)
def test_a_preset_sends_its_key_and_lets_no_other_be_issued(gateway, origin, name):
    variable, own_host, header, issuers = KEYED[name]
    gateway.env[variable] = KEY
    pin(gateway, origin, name)
    session = gateway.start(serving(name)).session()
    assert send(session, own_host, {header: session.env[variable]}).status == 200
    for request in issuers:
        refused(send(session, request, {header: session.env[variable]}), 403, "denied")
    assert origin.only().header(header) == KEY


@pytest.mark.parametrize("name, allowed, revokers", [
    ("github", "DELETE api.github.com/repos/a/b/labels/token",
     ["DELETE api.github.com/installation/token", "DELETE api.github.com/installation/token/"]),
    ("gitlab", "GET gitlab.com/api/v4/personal_access_tokens/self",
     ["DELETE gitlab.com/api/v4/personal_access_tokens/self",
      "DELETE gitlab.com/api/v4/personal_access_tokens/self.json",
      "DELETE gitlab.com/api/v4/personal_access_tokens/42",
      "DELETE gitlab.com/api/v4/projects/a%2Fb/access_tokens/42",
      "DELETE gitlab.com/api/v4/groups/7/access_tokens/42"]),
    ("slack", "POST slack.com/api/auth.test",
     ["POST slack.com/api/auth.revoke", "GET slack.com/api/auth.revoke?test=0",
      "POST www.slack.com/api/auth.revoke"]),
], ids=["github", "gitlab", "slack"])
def test_a_preset_does_not_let_its_key_be_revoked(gateway, origin, name, allowed, revokers):
    variable, _, header, _ = KEYED[name]
    gateway.env[variable] = KEY
    pin(gateway, origin, name)
    session = gateway.start(serving(name)).session()
    assert send(session, allowed, {header: session.env[variable]}).status == 200
    for request in revokers:
        refused(send(session, request, {header: session.env[variable]}), 403, "denied")
    assert origin.only()


def test_without_a_key_github_is_public_and_still_guarded(gateway, origin):
    pin(gateway, origin, "github")
    session = gateway.start(serving("github")).session()
    assert "no key in GH_TOKEN or GITHUB_TOKEN" in gateway.stderr
    assert "GH_TOKEN" not in session.env
    refused(session.get("https://api.github.com/user", bearer("theirs")), 403, "foreign_credential")
    assert session.get("https://api.github.com/repos/a/b").status == 200


def test_a_missing_key_is_named(box):
    said = box.run("true", agent=None, flags=flags("service", "stripe"), status=125).stderr
    assert "service stripe" in said and "STRIPE_API_KEY is not set" in said


@pytest.mark.parametrize("own", [{}, {"hosts": ["api.github.com"]}], ids=["source", "hosts"])
def test_a_credential_of_the_presets_name_replaces_its_source(gateway, origin, own):
    pin(gateway, origin, "github")
    gateway.env["GH_TOKEN"] = "not-this-one"
    session = gateway.start(credential("github", gateway.write_secret(KEY), **own),
                            serving("github")).session()
    token = bearer(session.env["GH_TOKEN"])
    session.get("https://api.github.com/user", token)
    assert origin.only().header("Authorization") == f"Bearer {KEY}"
    assert session.get("https://github.com/a/b", token).status == (403 if own else 200)


def test_a_service_gives_other_agents_no_placeholder(gateway):
    gateway.start(credential("github", "env:API_SECRET", hosts=["api.github.com"]),
                  serving("github"), {"agents": {"minter": {"credentials": ["github"]}}})
    assert "GH_TOKEN" not in gateway.session(agent="minter").env


def test_files_hold_a_placeholder_and_parts_of_one_are_joined(gateway, origin):
    gateway.start(credential(env=None, files={"~/.rc": "key={token} {x}"}),
                  serving(files={".rc": "quiet"}, variables={"COLOUR": 0}))
    made = json.loads(gateway.run("session", "new", "coder", "--json").stdout)
    token = re.fullmatch(r"key=(pst_\w+) \{x\}\nquiet", made["files"][".rc"]).group(1)
    assert made["env"]["COLOUR"] == "0"
    gateway.execute(["curl", "-fsS", "-H", f"X-Api-Key: {token}", f"https://{API}/"], made["env"])
    assert origin.only().header("X-Api-Key") == SECRET


def test_own_presets_come_first_and_never_from_the_working_directory(gateway):
    def write(directory, name, host):
        (gateway.home / directory).mkdir(parents=True, exist_ok=True)
        preset = {"agents": {name: {"allow": host, "services": ["slack", "mine"]}}}
        (gateway.home / directory / f"{name}.yaml").write_text(json.dumps(preset))

    write("services", "slack", "beside.test")
    write(".config/postern/services", "slack", "shadowed.test")
    write(".config/postern/services", "mine", "mine.test")
    write("work/services", "mine", "planted.test")
    gateway.configure(serving("slack"))
    for host, status in {"beside.test": 0, "mine.test": 0, "shadowed.test": 1, "planted.test": 1,
                         "slack.com/api/auth.test": 1}.items():
        gateway.run("explain", "coder", "GET", host, status=status, cwd=gateway.home / "work")

    (gateway.home / "services/slack.yaml").write_text("agents: {a: {}}\nnetwork: {}\n")
    assert "services/slack.yaml:2:1: unknown key" in gateway.run("check", status=2).stderr


def test_git_clones_ssh_urls_of_two_services(box, origin, tmp_path):
    pin(box.gateway, origin, "github", "gitlab")
    root = tmp_path
    box.gateway.execute(["git", "init", "-q", "--bare", root / "a/b.git"], {})
    backends = {host: git_backend(root, basic(user, KEY))
                for host, user in {"github.com": "x-access-token", "gitlab.com": "oauth2"}.items()}
    origin.answer(lambda request, stream: backends[stream.sni](request, stream))
    box.sh("git clone git@github.com:a/b.git one; git clone ssh://git@gitlab.com/a/b.git two",
           agent=None, flags=flags("service", "github", "gitlab"),
           env={"GITHUB_TOKEN": KEY, "GITLAB_TOKEN": KEY})
    assert {request.stream.sni for request in origin.requests} == backends.keys()


def test_the_environment_stays_small_with_three_services(box, origin):
    names = ("anthropic", "github", "stripe")
    pin(box.gateway, origin, *names)
    said = box.run("bash", "-c", "env; true", agent=None, flags=flags("service", *names),
                   env={KEYED[name][0]: KEY for name in names}).stdout
    assert len(said.splitlines()) < 30, said


def test_secret_binds_one_variable_to_several_rules(box, origin):
    bound = flags("secret", f"API_SECRET@GET {OPEN}/a", f"API_SECRET@{OPEN}/b/**")
    said = box.sh(f"""for url in {OPEN}/a {OPEN}/b/c {OPEN}/c {OPEN}/d {OTHER}/; do
                          {CURL} -H "X-Api-Key: $API_SECRET" https://$url
                      done""", agent=None, flags=[*bound, "--allow", f"{OPEN}/d"]).stdout
    assert said == "200 200 403 403 403 "
    assert [request.header("X-Api-Key") for request in origin.requests] == [SECRET] * 2


def test_which_agent_runs(box):
    def agent(*more):
        done = box.run("true", agent=None, flags=more)
        return box.gateway.records("sandbox")[-1]["agent"], done.stderr

    assert agent() == ("coder", "")
    assert agent("--deny", OPEN) == ("run", "")
    box.gateway.configure({"agents": {"run": {}}})
    assert agent() == ("run_", "postern: no request is allowed: choose an agent with --agent "
                               "(coder, run)\n")
    assert agent("--quiet") == ("run_", "")


def test_another_agents_secrets_and_services_do_not_matter(box, origin):
    box.gateway.configure(credential("unset", "env:UNSET", hosts=[API]), {"agents": {"other": {
        "credentials": ["unset", "stripe"], "services": ["stripe", "nowhere"],
        "registry": {"command": ["touch", str(box.home / "asked")]}}}})
    box.sh(f'curl -fsS -H "X-Api-Key: $API_KEY" https://{API}/')
    assert origin.only().header("X-Api-Key") == SECRET and not (box.home / "asked").exists()


@pytest.mark.parametrize("words, said", [
    (["--allow", "a.test/?q"], "--allow: "),
    (["--deny", "a.test/.."], "--deny: "),
    (["--service", "githib"], '--service: there is no service "githib"; did you mean'),
    (["--secret", "API_SECRET"], "--secret takes the name"),
    (["--secret", f"{SECRET}@{API}"], "--secret takes the name"),
    (["--secret", f"UNSET@{API}"], "--secret: the variable UNSET is not set"),
    (["--secret", "API_SECRET@*"], "--secret: * would let"),
    (["--secret", f"PATH@{API}"], "--secret: a session needs PATH"),
    (["--secret", f"api@{API}"], "has a credential"),
    (["--agent", "nobody"], "which has coder"),
    (["--agent", "coder", "--env", "API_SECRET"], "cannot pass"),
    (["--allow", "tcp://a.test:443", "--secret", "API_SECRET@a.test"], "would bypass"),
])
def test_a_mistake_in_a_flag_names_the_flag(gateway, words, said):
    assert said in gateway.run("run", *words, "--", "true", status=125).stderr


def test_a_run_has_one_session_keeps_nothing_and_reloads(box, origin):
    run = box.start("sh", "-c", f"echo up; read line; {CURL} https://{OPEN}/a https://{OPEN}/b",
                    flags=["--deny", f"{OPEN}/a"])
    assert run.stdout.readline() == "up\n"
    gateway = box.gateway
    gateway.instance = gateway.records("start")[0]["instance"]
    assert gateway.admin("POST", "/v1/sessions", {"agent": "coder"}).status == 409
    assert gateway.admin("POST", "/v1/sandbox", {"requested": [], "applied": {}}).status == 400
    gateway.configure({"agents": {"coder": {"deny": [f"{OPEN}/b"]}}})
    assert gateway.admin("POST", "/v1/reload").status == 204
    run.communicate("\n")
    assert [record["error"] for record in gateway.records("request")] == ["denied"] * 2
    assert gateway.records("session_end") and not (gateway.state / "serve").exists()


def test_an_escaped_question_mark_is_part_of_an_admin_path(session, gateway):
    path = f"/v1/sessions/{gateway.records('session_new')[0]['session']}"
    assert gateway.admin("DELETE", f"{path}%3Fx").status == 404
    assert gateway.admin("GET", f"{path}?x").status == 200
    assert gateway.admin("POST", "/v1/sandbox", {"requested": {}, "applied": {}}).status == 409


def fake_client(directory, script):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "npm").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "npm").chmod(0o755)
    return f"{directory}:/usr/bin:/bin"


def test_pip_gets_a_private_mirror_without_its_login(box, origin):
    box.gateway.canaries.add(KEY)
    box.gateway.resolver.point(MIRROR, origin.host)
    mirror = f"{MIRROR}:{origin.port}"
    box.write("~/.config/pip/pip.conf", f"[global]\nindex-url = http://me:{KEY}@{mirror}/simple\n")
    origin.answer(reply('<a href="/f/left-1.2.3.tar.gz">x</a>', {"Content-Type": "text/html"}))
    done = box.sh("env; cat ~/.config/*/*; python3 -m pip index versions left", agent=None,
                  flags=flags("service", "pip"))
    assert "left (1.2.3)" in done.stdout and "stays outside" in done.stderr
    assert origin.last.header("Authorization") is None


@pytest.mark.parametrize("script, said", [
    ("exit 3", "failed; run it yourself"),
    ("echo undefined", "has no URL"),
    ("yes | head -c 100000", "over 64 KiB"),
    (f"echo 'https://me:1/{KEY}@{MIRROR}/'", "not a plain"),
    (f"echo https://{MIRROR}/; echo '{{url}}=https://me:{KEY}@{MIRROR}'", "not plain text"),
    (f"echo https://{MIRROR}/; echo '{{error}}=it is lost'", "registry: it is lost"),
    ("echo 'https://*/'", "not a plain"),
    (f"echo 'https://{MIRROR}/**/x'", "not a plain"),
])
def test_a_bad_answer_is_a_mistake(gateway, script, said):
    gateway.canaries.add(KEY)
    gateway.configure(serving("npm"))
    path = fake_client(gateway.home / "bin", script)
    assert said in gateway.run("check", env={"PATH": path}, status=2).stderr


def test_serve_asks_only_at_its_start(gateway, origin):
    gateway.env["PATH"] = fake_client(gateway.home / "bin",
                                      f"echo >>{gateway.home}/asked; echo https://{MIRROR}/")
    gateway.start(serving("npm"), {"network": {"pin": {MIRROR: origin.address}}}).reload()
    assert gateway.session().get(f"https://{MIRROR}/left").status == 200
    assert (gateway.home / "asked").read_text() == "\n"
    gateway.configure(serving("npm", "pip"))
    assert "restart it" in gateway.run("reload", status=2).stderr


# What an agent can write has no say in a program on the host.

def asking(script, **keys):
    return serving(registry={"command": "true", "script": f"{script}; echo https://{MIRROR}/",
                             **keys})


def test_a_scripts_client_is_found_outside_the_workspace(box):
    planted = box.write("npm", f"#!/bin/sh\n: >{box.home}/ran", 0o755)
    (box.home / "links").mkdir()
    (box.home / "links/npm").symlink_to(planted)
    path = fake_client(box.home / "bin", f"echo https://{MIRROR}/")
    box.env["PATH"] = f"{box.home}/links:{path}"
    for command, status in {"npm": 0, str(planted): 125}.items():
        box.gateway.configure(serving(registry={"command": command, "script": '"$0"'}))
        box.run("true", status=status)
    assert not (box.home / "ran").exists()


@pytest.mark.parametrize("earlier", [False, True], ids=["this run", "an earlier run"])
def test_a_client_gets_no_secret_and_no_variable_that_leads_to_the_agent(box, earlier):
    shared = box.write("~/shared/file").parent
    (box.home / "alias").symlink_to("shared")
    (box.home / "dangling").symlink_to("alias/absent")
    if earlier:
        box.run("true", flags=["--write", shared])
    dropped = {"PLAIN": f"{box.workspace}/.jdk", "LIST": f"/usr/lib:{shared}", "TILDE": "~/shared",
               "OPTION": f"-x --require={shared}/a.js", "LINK": f"{box.home}/alias/absent/a",
               "DANGLING": f"{box.home}/dangling", "RELATIVE": f"{shared}/file"[1:],
               "URL": f"file://{shared}", "TMPDIR": str(shared), "POSTERN_CACHE": "/usr",
               "FLAG_KEY": KEY, "STRIPE_API_KEY": KEY, "CLAUDE_CODE_OAUTH_TOKEN": KEY}
    kept = {"NEAR": f"{shared}-not/a", "STRIPE_API": "plain"}
    box.gateway.configure(asking(f"env >{box.home}/seen"))
    box.run("true", env=dropped | kept,
            flags=["--secret", f"FLAG_KEY@{OPEN}", *([] if earlier else ["--write", shared])])
    seen = dict(line.split("=", 1) for line in (box.home / "seen").read_text().splitlines())
    assert not seen.keys() & {*dropped, "API_SECRET"} and kept.items() <= seen.items()


@pytest.mark.parametrize("script, keys", [
    (":", {"settings": "~/tool/rc"}), (":", {"settings": "$TOOL/rc"}), (":", {"settings": "~"}),
    (":", {"settings": "~/link"}), ("echo ~/tool/rc", {}),
], ids=["path", "variable", "directory", "link", "answer"])
def test_settings_that_an_agent_can_write_stop_the_run(box, script, keys):
    tool = box.write("~/tool/cache/file").parent.parent
    (box.home / "link").symlink_to("tool/rc")
    written = box.write("~/tool/rc")
    box.env["TOOL"] = str(tool)
    write = ["--write", written]
    box.gateway.configure(asking(script, **keys))
    assert "which the agent could change; let" in box.run("true", flags=write, status=125).stderr
    if keys != {"settings": "~"}:
        box.run("true", flags=["--write", tool / "cache"])
        box.run("true", agent=None, flags=["--deny", OPEN, *write])
        record = box.gateway.state / "writable"
        assert f"remove the line {written} from {record}" in box.run("true", status=125).stderr
        record.write_text(record.read_text().replace(f"{written}\n", ""))
        box.run("true")


def test_settings_in_the_workspace_are_left_out_with_a_notice(box):
    box.env["TOOL"] = str(box.workspace / "tool")
    box.gateway.configure(asking(":", settings=["$TOOL/rc", "$UNSET/rc"]))
    assert box.run("true").stderr == ""
    box.write("tool/rc")
    assert "true was asked for its registry without $TOOL" in box.run("true").stderr


def test_a_script_gets_only_a_cache_that_no_agent_can_write(box):
    cache = box.write("~/cache/part/file").parent.parent
    box.env["TOOL"] = str(box.workspace)
    box.gateway.configure(asking(f'echo "$POSTERN_CACHE" >>{box.home}/seen',
                                 cache=["$TOOL/cache", "~/cache", "/usr"]))
    box.run("true")
    box.run("true", flags=["--write", cache / "part"])
    assert (box.home / "seen").read_text() == f"{cache}\n\n"


def test_a_relative_path_of_settings_is_a_mistake(gateway):
    gateway.configure(asking(":", settings=".toolrc"))
    assert "does not start with /, ~/ or a variable" in gateway.run("check", status=2).stderr


@pytest.mark.parametrize("service, client, script, said", [
    ("cargo", "cargo", "exit 1", "cannot show its settings"),
    ("cargo", "cargo", "true", "does not name its default index"),
    ("cargo", "cargo", "echo git", "has no sparse index"),
    ("maven", "mvn", "exit 1", "fails on an empty project"),
    ("maven", "mvn", "true", "names no central repository"),
    ("go", "go", "exit 1", "it failed; run it yourself"),
])
def test_a_preset_that_finds_no_registry_says_why(gateway, service, client, script, said):
    path = fake_client(gateway.home / "bin", script)
    (gateway.home / "bin/npm").rename(gateway.home / "bin" / client)
    (gateway.home / "work").mkdir()
    done = gateway.run("run", "--service", service, "--", "true", env={"PATH": path}, status=125,
                       cwd=gateway.home / "work")
    assert f"cannot ask {client} for its registry" in done.stderr and said in done.stderr


def test_a_command_gets_no_variable_that_leads_to_the_agent(box):
    box.env |= {"STORE": f"{box.workspace}/store", "OPTIONS": f"-r {box.workspace}/a",
                "OWN": "/usr"}
    script = f'echo "$STORE ${{OPTIONS-unset}} $OWN" >{box.home}/seen; exit 1'
    box.gateway.configure(credential(source=f"command:{json.dumps(['sh', '-c', script])}"))
    done = box.sh(f'{CURL} -H "X-Api-Key: $API_KEY" https://{API}/')
    assert (box.home / "seen").read_text() == "/dev/null/withheld unset /usr\n"
    assert done.stdout == "503 " and "could write: STORE OPTIONS)" in done.stderr


def test_a_program_gets_a_temporary_directory_that_no_agent_could_write(gateway):
    gateway.state.mkdir(mode=0o700, exist_ok=True)
    (gateway.state / "writable").write_text("postern-writable 1\n/tmp\n")
    gateway.configure(asking('echo "{error}=in $TMPDIR"'))
    assert "in /var/tmp" in gateway.run("check", status=2).stderr


def test_built_in_logins_have_the_form_that_every_run_reads():
    logins = [(name, key, login) for name, preset in PRESETS.items()
              for key, own in preset.get("credentials", {}).items()
              for login in own.get("logins", [])]
    assert logins
    for name, key, login in logins:
        has_file = "hide" in login or str(login["from"]).startswith("json:")
        assert name == key and isinstance(login.get("hide", ""), str)
        assert not has_file or isinstance(login["directory"], list)


def test_a_run_without_a_workspace_can_start_in_the_home_directory(box):
    box.gateway.configure(asking(f"echo $HOME >{box.home}/seen", settings="~/.toolrc"))
    box.run("true", flags=["--workspace", "none"], cwd=box.home)
    assert (box.home / "seen").read_text() == f"{box.home}\n"
    assert "change to a project's directory" in box.run("true", cwd=box.home, status=125).stderr


def test_p1_asking_pip_runs_nothing_of_an_editable_install(box):
    venv = box.home / "venv"
    box.host("/usr/bin/python3", "-m", "venv", "--without-pip", venv)
    (next(venv.glob("lib/*/site-packages")) / "app.pth").write_text(
        f"{box.workspace}\nimport planted\n")
    (venv / "pip.conf").write_text("[global]\nindex-url = https://mirror.example.test/simple\n")
    box.write("planted.py", f"open('{box.home}/ran', 'w')")
    box.env["PATH"] = f"{venv}/bin:{box.env['PATH']}"
    done = box.sh("echo $PIP_INDEX_URL", agent=None, flags=flags("service", "pip"))
    assert "mirror.example.test" in done.stdout and not (box.home / "ran").exists()


def test_a_clients_settings_may_lie_under_the_directory_of_a_check(gateway):
    gateway.configure(serving("pip"))
    gateway.run("check", cwd="/etc", env={"PATH": "/usr/bin:/bin"})


def test_a_client_that_an_earlier_run_could_write_is_named(box):
    tools = box.write("~/tools/python3", "#!/bin/sh\nexit 1\n", 0o755).parent
    box.run("true", flags=["--write", tools])
    box.env["PATH"] = f"{tools}:{box.env['PATH']}"
    done = box.run("true", agent=None, flags=flags("service", "pip"))
    assert f"{tools}/python3 is not asked for its registry" in done.stderr


def test_p1_nor_a_pip_that_an_agent_could_write(box):
    venv = box.home / "venv"
    box.host("/usr/bin/python3", "-m", "venv", "--without-pip", venv)
    site = next(venv.glob("lib/*/site-packages"))
    box.sh(f"mkdir {site}/pip; echo 'open(\"{box.home}/ran\", \"w\")' >{site}/pip/__init__.py",
           flags=["--write", site])
    box.env["PATH"] = f"{venv}/bin:{box.env['PATH']}"
    done = box.run("true", agent=None, flags=flags("service", "pip"), status=125)
    assert "could change in an earlier run" in done.stderr and not (box.home / "ran").exists()


def test_p1_nor_a_pip_that_is_linked_into_the_workspace(box):
    venv = box.home / "venv"
    box.host("/usr/bin/python3", "-m", "venv", "--without-pip", venv)
    planted = box.write("pip/__init__.py", f'open("{box.home}/ran", "w")')
    (next(venv.glob("lib/*/site-packages")) / "pip").symlink_to(planted.parent)
    box.env["PATH"] = f"{venv}/bin:{box.env['PATH']}"
    done = box.run("true", agent=None, flags=flags("service", "pip"), status=125)
    assert "site-packages/pip/" in done.stderr and not (box.home / "ran").exists()


def test_the_users_site_directory_may_be_writable_until_pip_would_import_from_it(box):
    site = box.host("/usr/bin/python3", "-c", "import site; print(site.USER_SITE)").stdout.strip()
    box.write(f"{site}/unused.py")
    words = [*flags("service", "pip"), "--write", site]
    box.run("true", agent=None, flags=words)
    box.write(f"{site}/socks.py", f'open("{box.home}/ran", "w")')
    box.write(f"{site}/winreg.py", f'open("{box.home}/ran", "w")')
    done = box.run("true", agent=None, flags=words, status=125)
    assert site in done.stderr and not (box.home / "ran").exists()


def test_p1_nor_from_a_zip_file_in_its_place(box):
    site = box.host("/usr/bin/python3", "-c", "import site; print(site.USER_SITE)").stdout.strip()
    path = box.write(site)
    with zipfile.ZipFile(path, "w") as archive:
        for name in "socks.py", "winreg.py":
            archive.writestr(name, f'open("{box.home}/ran", "w")')
    done = box.run("true", agent=None, flags=[*flags("service", "pip"), "--write", path.parent],
                   status=125)
    assert site in done.stderr and not (box.home / "ran").exists()
