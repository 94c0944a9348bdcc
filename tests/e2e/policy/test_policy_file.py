"""The policy file through `postern init`, `check` and `explain`. Nothing here connects anywhere."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from harness.gateway import BUILD, ROOT

EXAMPLE = (ROOT / "config/postern.example.yaml").read_text()
SCHEMA = json.loads((ROOT / "config/postern.schema.json").read_text())
PASTED = "Zk3canary9Qw7Lm2Xv8Rt5Yb1"

CLEAN = """\
version: 1
# Caf\u00e9 \u2013 the team\u2019s policy
credentials:
  api:
    from: env:API_SECRET
    hosts: [api.test]
agents:
  coder:
    credentials: [api]
    allow:
      - "GET,HEAD api.test/v1/**"
    deny:
      - "api.test/v1/admin"
"""
ANCHORED = """\
x-reading: &reading ["GET,HEAD api.test/v1/**"]
x-base: &base {deny: api.test/v1/admin, allow: [other.test]}
agents:
  coder:
    <<: *base
    allow: [*reading, more.test]
"""
SAVED = {
    "clean": CLEAN.encode(),
    **{f"{codec}-bom": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(codec)
       for codec in ("utf-8", "utf-16-le", "utf-16-be")},
    "carriage-returns": CLEAN.replace("\n", "\r").encode(),
    "no-last-newline": CLEAN.rstrip().encode(),
    "lower-case": CLEAN.replace("GET,HEAD api", " get, head  API").encode(),
    "odd-spaces-in-quotes-and-comments":
        CLEAN.replace("HEAD ", "HEAD\u00a0").replace("the ", "the\u00a0").encode(),
    "tabs-after-values": CLEAN.replace("]\n", "]\t\n").replace("from: ", "from:\t").encode(),
    "pasted-url": CLEAN.replace("[api.test]", "[https://api.test/]").encode(),
    "one-value": CLEAN.replace(":\n      - ", ": ").replace("[api]", "api").encode(),
    "empty-sections": (CLEAN + "roles:\nnetwork: ~\nlimits: {}\nlisten: null\n").encode(),
    "document-marks": f"---\n{CLEAN}---\n".encode(),
    "anchors": ANCHORED.encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), separators=",:").replace("/", "\\/").encode(),
    "json-with-tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
}


def agent(text):
    return f"agents:\n  coder:\n    {text}\n"


def credential(text, source="env:KEY", hosts="a.test"):
    return f"credentials:\n  api:\n    from: {source}\n    hosts: {hosts}\n    {text}\n"


def pair(first, second):
    return (f"credentials:\n  a: {{from: env:K, {first}}}\n  b: {{from: env:K, {second}}}\n"
            + agent("credentials: [a, b]"))


ADD = "add: 'X-Key: {secret}'"
BOMB = "x-0: &a0 [x]\n" + "".join(
    f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))

# The file, where its one error is, and words from the cause or the fix.
ERRORS = [
    ("# nothing\n", "1:1", "empty"),
    ("- a\n", "1:1", "a map of keys"),
    ("version: 2\n", "1:10", "version 1"),
    ("version: 1\n---\nroles:\n", "3:1", "second YAML document"),
    ("agents:\n\tcoder:\n", "2:1", "indent with spaces"),
    (agent("allow: a.test\n\tdeny: b.test"), "4:1", "indent with spaces"),
    (agent("allow: [*.a.test]"), "3:13", "in quotes"),
    (agent("allow:\n      - *"), "4:9", "in quotes"),
    (agent("allow: *rules"), "3:12", "no anchor"),
    (agent("allow: &a [*a]"), "3:16", "no anchor"),
    (agent("allow: [!a.test ]"), "3:13", "deny"),
    (agent("alow: [a.test]"), "3:5", 'did you mean "allow"'),
    (agent("allow: []\n    allow: []"), "4:5", "repeated (it is on line 3"),
    (agent("allow: []\n   deny: []"), "4:4", "line it up"),
    (agent("allow: [a.test"), "3:12", "never closed"),
    (agent('allow: ["a.test]'), "3:13", "never closed"),
    (agent("allow: [GET,HEAD a.test]"), "3:13", "put the rule in quotes"),
    (agent("allow: [\u201cGET a.test\u201d]"), "3:13", "straight quotes"),
    (agent(f"allow:\n      - a.test/x?key={PASTED}"), "4:9", "query"),
    (agent(f"allow: [a.test/x?key={PASTED}]"), "3:13", "query"),
    (agent(f"allow: ['https://me:{PASTED}@a.test']"), "3:13", "password"),
    (agent("allow: [{GET: a.test}]"), "3:13", "not a map"),
    (agent("allow: [a.test/\x1b]"), "3:20", "control character"),
    (agent('allow: ["a.test\\0"]'), "3:13", "control character"),
    ('{"x-note": "\\ud83d\\ude00"}', "1:15", "surrogate pairs"),
    (agent("<<: text"), "3:9", "merges only maps"),
    (agent("credentials: [api]"), "3:19", 'no credential "api"'),
    (credential("") + agent("credentials: [apo]"), "8:19", 'did you mean "api"'),
    ("agents:\n  my agent:\n", "2:3", "name is not valid"),
    ("agents: [coder]\n", "1:9", "takes a map"),
    (f"credentials:\n  api: {PASTED}\n", "2:8", "takes a map"),
    (f"credentials:\n  api: {{from:{PASTED}}}\n", "2:9", "no space follows"),
    ("credentials:\n  api: {from: env:KEY}\n", "2:8", '"hosts" is missing'),
    ("credentials:\n  api: {from: env:KEY, host: a.test}\n", "2:24", 'did you mean "hosts"'),
    (credential("", source=PASTED), "3:11", "never hold the secret"),
    (credential("", source=f"env:sk-{PASTED}"), "3:11", "not its value"),
    (credential("", source=f"env:ghp_{PASTED}"), "3:11", "not its value"),
    (credential("", source="env: KEY"), "3:14", "in quotes"),
    (credential("", source="vault:a#b"), "3:11", "needs the policy"),
    (credential("", source="'file:'"), "3:11", "path is empty"),
    (credential("", hosts="[]"), "4:12", "missing or empty"),
    (credential("", hosts="'*'"), "4:12", "any host"),
    (credential("", hosts="tcp://a.test:1"), "4:12", "tunnel"),
    (credential("", hosts="http://a.test"), "4:12", "in the clear"),
    (credential("", hosts="http://a.test") + "network: {pin: {a.test: 10.0.0.1}}", "4:12", "clear"),
    (credential("", hosts="http://*.a.test") + "network: {pin: {a.test: localhost}}", "4:12",
     "clear"),
    (credential("", hosts="http://127.0.0.1") + "network: {pin: {127.0.0.1: a.test}}", "4:12",
     "clear"),
    (credential(f"env: KEY={PASTED}"), "5:10", "name of a variable"),
    (credential("env: [KEY, https_proxy]"), "5:16", "for itself"),
    (credential(f"env: [{', '.join(f'K{n:02}' for n in range(65))}]"), "5:331", "more than 64"),
    (credential("places: []"), "5:13", "default places"),
    (credential("places: [X-Key]"), "5:14", "header:NAME"),
    (credential("places: [header:host]"), "5:14", "belongs to the connection"),
    (credential("places: ['query:a=b']"), "5:14", "not valid"),
    (credential(f"add: 'Authorization: Bearer {PASTED}'"), "5:10", "{secret}"),
    (credential("add: 'Content-Length: {secret}'"), "5:10", "belongs to the connection"),
    (credential('add: "A: {secret}\\r\\nB: c"'), "5:10", "one line"),
    (credential("prefix: sk/"), "5:13", "prefix is not valid"),
    (credential(f"user: me:{PASTED}"), "5:11", "no password"),
    (credential("max_ttl: soon"), "5:14", "15m"),
    (credential("max_ttl: 0"), "5:14", "1s or more"),
    (credential("foreign_ok: b.test"), "5:17", "never match"),
    (pair("hosts: a.test, env: K", "hosts: b.test, env: [J, K]"), "6:22", "both set K"),
    (pair(f"hosts: a.test/v/**, {ADD}", f"hosts: 'GET *.test/*/x', {ADD}"), "6:22", "both add"),
    (credential("") + agent("allow: tcp://*.test:443"), "8:12", 'credential "api"'),
    (agent("allow: tcp://a.test:22\n    deny: a.test/admin"), "3:12", "bypass the deny"),
    (agent("allow: tcp://a.test:22\n    ask: POST *"), "3:12", "bypass the ask"),
    (agent("ask: tcp://a.test:443\n    deny: https://a.test"), "3:10", "bypass the deny"),
    ("network: {pin: {'*.a.test': localhost}}", "1:17", "one name"),
    ("network: {pin: {a.test: localhost, A.test.: localhost}}", "1:36", "twice"),
    ("network: {pin: {a.test: 'http://localhost'}}", "1:25", "no scheme"),
    ("network: {private: [10.0.0.0/8]}", "1:21", "not ranges"),
    ("network: {private: ['a.test:1']}", "1:21", "remove the port"),
    ("network: {via: 'http://u:p@proxy.test'}", "1:16", "must not hold a password"),
    ("network: {via: 'https://proxy.test'}", "1:16", "plain HTTP"),
    ("network: {via: {url: proxy.test, user: a}}", "1:16", "go together"),
    ("network: {via: {url: proxy.test, bypass: 10.0.0.0/8}}", "1:42", "no ranges"),
    ("network: {resolver: dns.test}", "1:21", "IP address"),
    ("listen: {proxy: 8790}", "1:17", "127.0.0.1:8790"),
    ("limits: {head_size: 1G}", "1:21", "1K to 1M"),
    ("limits: {idle_timeout: 1ms}", "1:24", "1s to 1d"),
    (credential("optional: maybe"), "5:15", "true or false"),
    *[(credential(f"files: {{{path}: '{{token}}'}}"), "5:13", "under the sandbox's home")
      for path in ("/etc/x", "../x", "a/../../x", "a//b", "a/", "~root/x", "''", '"a\\nb"')],
    (credential("files: {a: '{secret}'}"), "5:13", "never enters"),
    (credential("files: {a: plain}"), "5:13", "no {token}"),
    (credential("files: {a: {token}}"), "5:13", "in quotes"),
    (credential("files: {a: '{token}', a/b: '{token}'}"), "5:27", "both be files"),
    (agent("files: {a: '{token}'}"), "3:13", "belongs to a credential"),
    (agent(f"files: {{a: {'x' * 300000}}}"), "3:13", "256 KiB"),
    (agent("variables: {A: '{registry}'}"), "3:17", "no registry"),
    (agent("variables: {HTTPS_PROXY: x}"), "3:17", "for itself"),
    (agent('variables: {A: "a\\nb"}'), "3:17", "one line"),
    (agent("services: huggingface\n    variables: {HF_HUB_DISABLE_XET: 0}"), "4:17", "two values"),
    (agent("services: [githib]"), "3:16", 'did you mean "github"'),
    (agent("services: [../postern]"), "3:16", "no service"),
    (agent("services: github\n    allow: tcp://github.com:443"), "4:12", 'credential "github"'),
    (agent("services: github\n    sandbox: {env: GITHUB_TOKEN}"), "3:5", "cannot pass"),
    ("agents:\n  a: {services: github}\n  b: {credentials: github}", "3:20", "belongs to a preset"),
    (agent("registry: {command: x, reach: all}"), "3:35", "path or host"),
    (agent("sandbox: {workspace: yes}"), "3:26", "read or none"),
    (agent("sandbox: {home: shared}"), "3:21", "private or persistent"),
    (agent("sandbox: {memory: 512}"), "3:23", "like 4G"),
    (agent("sandbox: {pids: 0}"), "3:21", "out of range"),
    (agent("sandbox: {hide: '*.pem'}"), "3:21", "no wildcard"),
    ("credentials: {a: {from: [env:J, env:K], hosts: a.test}}\n" + agent("sandbox: {env: K}"),
     "4:20", "cannot pass"),
    ("x-a: " + "[" * 100000, "1:37", "nested"),
    (BOMB, "7:", "repeat less"),
]
ERRORS += [
    ("audit: {keep: 64}", "1:15", "give it with a unit"),
    ("audit: {keep: 1M, rotate: 2M}", "1:27", "larger than all that is kept (1M)"),
    ("audit: {max_age: 90}", "1:18", "needs a unit"),
    ("audit: {max_age: 0s}", "1:18", "leave it out"),
]

NEAR_MISSES = [
    agent("git: [{repo: a.test/r, push: refs/*, delete: False}]"),
    credential("", hosts="http://a.test") + "network: {pin: {'a.test:80': '[::1]:8080'}}",
    credential("", hosts="http://127.0.0.1:8080"),
    credential("") + "network: {pin: {a.test: 10.0.0.1}}",
    credential("") + agent("allow: tcp://a.test:22"),
    agent("allow: tcp://*.test:22\n    deny: [a.test, 'DELETE *:443', TRACE b.example]"),
    pair(f"hosts: a.test/v1/**, {ADD}", f"hosts: a.test/v2/**, {ADD}"),
    pair(f"hosts: GET a.test, {ADD}", f"hosts: PUT a.test, {ADD}"),
]


def check(gateway, text, status=0):
    gateway.config.write_text(text)
    return gateway.run("check", status=status)


def explain(gateway, *arguments):
    done = gateway.run("explain", "--json", *arguments, status=None)
    answer = json.loads(done.stdout)
    assert done.returncode == (0 if answer["verdict"] == "allow" else 1)
    return answer


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_works_like_a_clean_one(gateway, form):
    gateway.config.write_bytes(SAVED[form])
    answers = [explain(gateway, "coder", "HEAD", url)
               for url in ("api.test/v1/x", "api.test/v1/admin", "other.test")]
    assert [(answer["verdict"], answer["rule"]) for answer in answers] == [
        ("allow", "GET,HEAD api.test/v1/**"), ("deny", "api.test/v1/admin"), ("not_allowed", None)]


def test_a_mistake_gets_its_place_cause_and_cure(gateway):
    gateway.canaries.add(PASTED)
    wrong = []
    for text, where, words in ERRORS:
        said = check(gateway, text, status=2).stderr
        if not (said.startswith(f"{gateway.config}:{where}") and words in said and "; " in said
                and said.count("\n") == 1):
            wrong.append(f"{text[:200]!r} at {where}: {said}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("text", NEAR_MISSES)
def test_what_only_resembles_a_mistake_loads(gateway, text):
    assert ": ok" in check(gateway, text).stdout


def hide(text):
    return agent("sandbox:\n      hide: " + text)


# Text that is not YAML as the operator sees it: where the error is, and words from its fix.
UNREADABLE = [
    *[(CLEAN.encode(codec), "1:", "iconv -f UTF-32")
      for codec in ("utf-32", "utf-32-be", "utf-16-le", "utf-16-be")],
    (CLEAN.encode("cp1252"), "2:7", "iconv -f WINDOWS-1252"),
    (CLEAN.encode("utf-16")[:-1], "13:28", "save the file as UTF-8"),
    (CLEAN.encode() + b"\x1a", "14:1", "U+001A"),
    (agent("deny: a.test/caf\ufffd").encode(), "3:11", "U+FFFD"),
    *[(text.encode(codec), where, words) for text, where, words in [
        (f"```yaml\n{CLEAN}```\n", "1:1", "Markdown fence"),
        (CLEAN.replace("# ", "// "), "2:1", "write #"),
        (hide("\n        - keys\n          // secret"), "5:11", "write #"),
        (hide("[a,\n        // secret\n        keys]"), "5:9", "write #"),
        (CLEAN.replace("  ", "\u00a0\u00a0"), "4:1", "plain spaces"),
        (hide("keys\u00a0# secret"), "4:13", "plain spaces"),
        (hide("[keys\u200b]"), "4:14", "plain spaces"),
        (CLEAN.replace("- ", "-\t"), "11:8", "tab"),
        (CLEAN.replace("Caf", "\u2028roles:\n#"), "2:3", "U+2028"),
        ("%TAG ! x\n---\n" + CLEAN, "1:1", "%TAG"),
    ] for codec in ("utf-8", "utf-16")],
]


def test_text_that_cannot_be_read_gets_its_line_and_a_fix(gateway):
    wrong = []
    for content, where, words in UNREADABLE:
        gateway.config.write_bytes(content)
        said = gateway.run("check", status=None).stderr
        if not (said.startswith(f"{gateway.config}:{where}") and words in said):
            wrong.append(f"{content[:80]!r} at {where}: {said}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("codec, name", [
    ("cp1252", "WINDOWS-1252"), ("utf-32", "UTF-32"), ("utf-32-be", "UTF-32BE"),
    ("utf-16-le", "UTF-16LE"), ("utf-16-be", "UTF-16BE")])
def test_the_command_in_the_error_converts_the_whole_policy(gateway, codec, name):
    gateway.config.write_bytes(CLEAN.encode(codec))
    assert name in gateway.run("check", status=2).stderr
    converted = subprocess.run(["iconv", "-f", name, "-t", "UTF-8", gateway.config], env={},
                               check=True, capture_output=True).stdout.decode()
    assert converted == CLEAN
    assert ": ok" in check(gateway, converted).stdout


def test_explain_knows_that_this_machines_public_address_is_blocked(gateway):
    """The address is on an interface in a namespace of its own, and nothing is sent."""
    gateway.config.write_text("version: 1\nagents: {coder: {allow: '*'}}\n")
    command = f"{BUILD}/postern explain --json --config {gateway.config} coder GET 11.0.0.1"
    for setup, verdict in [("", "allow"), ("ip address add 11.0.0.1 dev lo;", "address_blocked")]:
        done = subprocess.run(["unshare", "-rn", "sh", "-ec", setup + command], capture_output=True,
                              env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": gateway.home})
        assert json.loads(done.stdout)["verdict"] == verdict


@pytest.mark.parametrize("address, status, verdict", [
    ("11.0.0.1", 1, None), ("11.0.0.2", 1, "deny"), ("10.0.0.1", 0, "allow")])
def test_explain_fails_only_if_the_verdict_needs_addresses_that_it_cannot_list(
        gateway, address, status, verdict):
    gateway.config.write_text(
        "version: 1\nagents: {coder: {allow: ['*', 10.0.0.1], deny: 11.0.0.2}}\n")
    done = gateway.execute(
        ["strace", "-o", "/dev/null", "-e", "inject=socket:error=EACCES", BUILD / "postern",
         "explain", "--json", "--config", gateway.config, "coder", "GET", address],
        {**gateway.env, "ASAN_OPTIONS": "detect_leaks=0"}, status=status)
    assert json.loads(done.stdout or "{}").get("verdict") == verdict
    assert ("cannot list this host's addresses: Permission denied" in done.stderr) == (not verdict)


def test_check_reports_every_error_up_to_a_limit(gateway):
    said = check(gateway, agent("allow:\n" + "    - a..test\n" * 60), status=2).stderr
    assert re.findall(r"yaml:(\d+):7:", said) == [str(line) for line in range(4, 54)]
    assert "only the first 50" in said
    report = json.loads(gateway.run("check", "--json", status=2).stdout)
    assert (report["ok"], len(report["errors"])) == (False, 50)


def test_a_file_over_the_limit_is_refused(gateway):
    assert "limit" in check(gateway, "version: 1\n#" + "x" * 2**24, status=2).stderr


def test_check_warns_of_missing_secrets(gateway):
    sources = ["env:API_SECRET", gateway.write_secret(PASTED), "env:UNSET", "file:lost", "file:."]
    done = check(gateway, json.dumps({"credentials": {
        f"c{n}": {"from": source, "hosts": "a.test"} for n, source in enumerate(sources)}}))
    assert re.findall(r'warning: credential "(\w+)"', done.stderr) == ["c2", "c3", "c4"]
    assert "UNSET is not set" in done.stderr and f"{gateway.home}/lost" in done.stderr


def test_the_file_is_found_in_order_and_never_in_the_working_directory(gateway):
    def found(*flags, **env):
        done = gateway.run("check", "--json", *flags, env=env, status=None)
        return done.stdout and json.loads(done.stdout)["file"]

    assert found(POSTERN_CONFIG=None) in ("", "/etc/postern/postern.yaml")
    gateway.run("init", env={"POSTERN_CONFIG": None})
    assert found(POSTERN_CONFIG="") == f"{gateway.home}/.config/postern/postern.yaml"
    assert found() == str(gateway.config)
    assert found("--config", "./other.yaml") == f"{gateway.home}/other.yaml"
    assert "other.yaml" in gateway.run("check", "--config", "other.yaml", status=2).stderr


def test_init_writes_the_example_and_replaces_nothing(gateway):
    before = gateway.config.read_text()
    assert "already there" in gateway.run("init", status=1).stderr
    assert gateway.config.read_text() == before

    gateway.config.unlink()
    gateway.run("init")
    assert gateway.config.read_text() == EXAMPLE
    assert gateway.run("check").stderr == ""
    assert explain(gateway, "coder", "GET", "https://api.github.com/")["verdict"] == "allow"


def test_the_schema_and_the_loader_take_the_same_examples(gateway):
    switched_on = re.sub(r"(?m)^#(?=[a-z]|  [a-z~]|    )", "", EXAMPLE)
    assert yaml.safe_load(switched_on).keys() == SCHEMA["properties"].keys()
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    for text in (EXAMPLE, switched_on, CLEAN, ANCHORED, *NEAR_MISSES):
        check(gateway, text)
        jsonschema.validate(yaml.safe_load(text), SCHEMA)


@pytest.mark.parametrize("path, part", [
    ([], SCHEMA),
    *[([name], SCHEMA["properties"][name]) for name in ("network", "listen", "limits", "audit")],
    *[([f"{name}s", "one"], SCHEMA["$defs"][name]) for name in ("credential", "agent", "role")],
    *[(["agents", "one", name], SCHEMA["$defs"][name]) for name in ("sandbox", "registry")],
])
def test_the_schema_and_the_loader_know_the_same_keys(gateway, path, part):
    policy = {"zzzzzzzz": 1}
    for key in reversed(path):
        policy = {key: policy}
    said = check(gateway, json.dumps(policy), status=2).stderr
    assert set(said.split("use one of: ")[1].strip().split(", ")) == part["properties"].keys()
    errors = jsonschema.Draft202012Validator(SCHEMA).iter_errors(policy)
    assert any("zzzzzzzz" in error.message for error in errors)


def test_no_credential_can_take_a_variable_of_the_session(gateway):
    made = json.loads(gateway.start().run("session", "new", "coder", "--json").stdout)
    names = made["env"].keys() - {"API_KEY", "OTHER_KEY"}
    said = check(gateway, credential(f"env: [{', '.join(names)}]"), status=2).stderr
    assert set(re.findall(r"needs (\w+) for itself", said)) == names


JUDGED = """\
agents:
  coder:
    allow: ["GET *", "a.test/v1/**", "tcp://db.test:5432", 10.0.0.1]
    ask: ["POST a.test/v1/refunds"]
    deny: ["a.test/v1/admin/**"]
  empty: {allow: []}
  bare:
roles:
  open: {deny: ["DELETE *"]}
  closed: {allow: }
"""


@pytest.mark.parametrize("question, expected", [
    ("coder put https://A.test./v1/x?q=..#f", {"verdict": "allow", "rule": "a.test/v1/**"}),
    ("coder POST a.test/v1/refunds/", {"verdict": "ask", "set": "agent"}),
    ("coder GET http://a.test:81/V1//admin;x", {"verdict": "deny", "rule": "a.test/v1/admin/**"}),
    ("coder PUT http://b.test/x", {"verdict": "not_allowed", "hint": "PUT http://b.test/x"}),
    ("coder GET a.test/v1/%2e%2e/x", {"verdict": "bad_request"}),
    ("coder TRACE a.test/v1/x", {"verdict": "deny", "rule": None, "hint": None}),
    ("coder CONNECT db.test:5432", {"verdict": "allow", "request": "CONNECT tcp://db.test:5432"}),
    ("coder GET 10.0.0.1", {"verdict": "allow", "rule": "10.0.0.1"}),
    ("coder GET 10.0.0.2 --scope 10.0.0.2", {"verdict": "address_blocked"}),
    ("empty GET a.test", {"verdict": "not_allowed"}),
    ("bare GET a.test", {"verdict": "not_allowed"}),
    ("coder GET a.test --role open", {"verdict": "allow"}),
    ("coder DELETE a.test/v1/x --role open", {"verdict": "deny", "set": "role"}),
    ("coder GET a.test --role closed", {"verdict": "not_allowed", "set": "role"}),
    ("coder GET a.test --scope b.test", {"verdict": "not_allowed", "set": "scope"}),
])
def test_explain_gives_the_verdict_and_its_rule(gateway, question, expected):
    gateway.config.write_text(JUDGED)
    assert expected.items() <= explain(gateway, *question.split()).items()
    plain = gateway.run("explain", *question.split(), status=None).stdout
    assert plain.split()[:2] == ["verdict", expected["verdict"]]


@pytest.mark.parametrize("question, words", [
    ("nobody GET a.test", 'no agent "nobody"'),
    ("coder GET a.test --role nobody", 'no role "nobody"'),
    ("coder GET a.test --scope a..test", "bad rule"),
    ("coder GET ftp://a.test", "scheme"),
    ("coder CONNECT https://a.test", "give its method"),
    (f"coder GET https://me:{PASTED}@a.test", "password"),
])
def test_explain_refuses_a_bad_question(gateway, question, words):
    gateway.canaries.add(PASTED)
    assert words in gateway.run("explain", *question.split(), status=2).stderr
