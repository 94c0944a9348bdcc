"""A run keeps its flags over a reload, and refuses a policy that its sandbox cannot follow."""

import contextlib
import functools
import itertools
import json
import os
import shutil

import pytest

from harness import API, OPEN, OTHER, TIMEOUT, SECRET, UNLISTED, credential, eventually
from harness.container import BROKER, Container
from harness.sandbox import Box

VALUE = "canary-later-7Hq2LmX9"
DENY = {"agents": {"coder": {"deny": [f"{OPEN}/secret"]}}}
SHELL = 'echo up; while read -r line; do eval "$line" 2>&1; echo; echo done; done'


@pytest.fixture
def box(gateway, programs):
    """As one user, since the broker's check is the same for root."""
    return Box(gateway, programs, "user")


class Run:
    """A shell in a sandbox, which stays while the test changes the policy."""

    def __init__(self, box, *flags, agent="coder"):
        self.box = box
        box.words = functools.partial(box.words, agent=agent)
        self.process = box.start("sh", "-c", SHELL, flags=flags)
        assert self.process.stdout.readline() == "up\n", self.process.stderr.read()
        box.gateway.cleanup.callback(self.process.communicate, timeout=TIMEOUT)

    def sh(self, line):
        print(line, file=self.process.stdin, flush=True)
        return "".join(itertools.takewhile("done\n".__ne__, self.process.stdout)).strip()

    def status(self, url, options=""):
        return int(self.sh(f"curl -so /dev/null -w %{{http_code}} {options} https://{url}"))

    @contextlib.contextmanager
    def frozen(self):
        """For changes on the host that the agent must have no chance to race with."""
        box = self.box
        [session] = json.loads(box.host(box.postern, "session", "list", "--json").stdout)
        box.host(box.postern, "session", "pause", "--freeze", session["id"])
        yield
        box.host(box.postern, "session", "resume", session["id"])

    def reload(self, *changes, status=0):
        self.box.gateway.configure(*changes)
        return self.box.host(self.box.postern, "reload", status=status).stderr

    def refuses(self, *changes):
        """What `reload` says, once it is clear that the rule beside the change was not applied."""
        said = self.reload(*changes, DENY, status=2)
        assert "not even its rules" in said and "keeps its old policy" in said
        assert self.status(f"{OPEN}/secret") == 200
        return said

    def accepts(self, *changes):
        said = self.reload(*changes, DENY)
        assert self.status(f"{OPEN}/secret") == 403
        return said


def sandbox(**keys):
    return {"agents": {"coder": {"sandbox": keys}}}


@pytest.mark.parametrize("agents", [{"run": {"allow": [UNLISTED]}},
                                    {"run": {"allow": [UNLISTED]}, "run_": {}}])
def test_flags_hold_against_an_agent_named_run(box, origin, agents):
    run = Run(box, "--allow", OPEN, "--deny", f"{OPEN}/no", "--secret", f"API_SECRET@{API}",
              agent=None)
    run.reload({"agents": agents})
    assert [run.status(url) for url in (OPEN, f"{OPEN}/no", UNLISTED)] == [200, 403, 403]
    assert run.status(API, '-H "Authorization: Bearer $API_SECRET"') == 200
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"


def test_the_only_agent_stays_when_the_file_gains_another(box, origin):
    run = Run(box, agent=None)
    run.accepts({"agents": {"tester": {"allow": [UNLISTED]}}})
    assert run.status(API, '-H "Authorization: Bearer $API_KEY"') == 200
    assert run.status(UNLISTED) == 403


def test_a_run_does_not_become_the_files_new_only_agent(box):
    box.gateway.configure({"agents": {"tester": {}}})
    run = Run(box, agent=None)
    run.reload({"agents": {"coder": None, "tester": None, "run": {"allow": [OPEN]}}})
    assert run.status(OPEN) == 403


def test_a_file_that_contradicts_the_run_is_refused(box):
    run = Run(box, "--secret", f"OTHER_SECRET@{UNLISTED}", agent="coder")
    rival = credential("OTHER_SECRET", source="env:API_SECRET", hosts=[OPEN])
    assert "--secret" in run.reload(rival, status=2)
    said = run.reload({"credentials": {"OTHER_SECRET": None}, "agents": {"coder": None}}, status=2)
    assert 'no agent "coder"' in said
    assert run.status(UNLISTED, '-H "Authorization: Bearer $OTHER_SECRET"') == 200


def test_rules_apply_while_secrets_are_missing(box):
    run = Run(box)
    said = run.accepts(credential(source=f"file:{box.home}/absent"),
                       {"agents": {"coder": {"services": ["anthropic"]}}})
    assert "credential api get 503" in said and "credential anthropic get 503" in said
    assert "variables or files have changed" in said
    assert run.status(API, '-H "Authorization: Bearer $API_KEY"') == 503
    assert run.status(OTHER, '-H "Authorization: Bearer $OTHER_KEY"') == 200


@pytest.mark.parametrize("change", [
    lambda path: credential(source=f"file:{path}"),
    lambda path: credential(source=f"dotenv:{path}#KEY"),
    lambda path: credential(source=["env:API_SECRET", f"file:{path}"]),
    lambda path: credential("unused", source=f"file:{path}", hosts=[UNLISTED]),
    lambda path: credential("app", hosts=[UNLISTED], github_app={
        "app_id": 1, "installation_id": 2, "private_key": f"file:{path}"}),
    lambda path: {"store": {"key": f"file:{path}"}},
    lambda path: {"vault": {"address": "https://vault.example.test", "token": f"file:{path}"}},
], ids=["file", "dotenv", "fallback", "not granted", "private key", "store", "vault"])
def test_p1_a_new_source_that_the_agent_can_read_is_refused(box, change):
    path = box.write("key", VALUE)
    assert f"{path} is a secret's source" in Run(box).refuses(change(path))


def test_p1_a_new_source_is_judged_by_where_it_leads(box):
    outside = box.write("~/private/key", VALUE)
    box.write("~/data/key", VALUE)
    box.write("sub/.env", f"KEY={VALUE}\n")
    box.write(".env.shown", f"KEY={VALUE}\n")
    (box.workspace / "link").symlink_to(outside)
    (box.home / "link").symlink_to(box.write("key", VALUE))
    (box.home / "dangling").symlink_to("project/later/key")
    (box.home / "loop").symlink_to("loop")
    run = Run(box, "--read", box.home / "data", "--show", ".env.shown", "--home", "persistent")
    for path in ("data/key", "project/absent", "project/link", "link", "dangling", "dangling/below",
                 "loop", "private/../project/key", "absent/../project/key", "project/sub/.env",
                 "project/.env.shown", "state/homes/coder.home/key"):
        assert "is a secret's source" in run.refuses(credential(source=f"file:{box.home}/{path}"))


def test_a_new_source_that_the_agent_cannot_read_is_used(box, origin):
    box.gateway.canaries.add(VALUE)
    box.write("keys/README")
    dotenv = box.write(".env", "A=1\n")
    run = Run(box, "--hide", "keys")
    dotenv.write_text(f"KEY={VALUE}-0\n")
    paths = [dotenv, box.write("keys/key", f"{VALUE}-1"), box.write("~/key", f"{VALUE}-2")]
    for number, path in enumerate(paths):
        said = run.accepts(credential(source=f"file:{path}" if number else f"dotenv:{path}#KEY"))
        assert "warning" not in said
        assert run.status(API, '-H "Authorization: Bearer $API_KEY"') == 200
        assert origin.last.header("Authorization") == f"Bearer {VALUE}-{number}"
        assert VALUE not in run.sh(f"cat {path}")


def test_p1_a_hidden_file_that_was_replaced_cannot_become_a_source(box):
    dotenv = box.write(".env", "A=1\n")
    run = Run(box)
    with run.frozen():
        os.replace(box.write("new", f"KEY={VALUE}\n"), dotenv)
    assert VALUE not in run.sh("cat .env")
    assert "not hidden" in run.refuses(credential(source=f"dotenv:{dotenv}#KEY"))


def test_p1_a_source_that_was_absent_at_the_start_is_not_hidden(box):
    box.gateway.configure(credential(source=f"file:{box.workspace}/key", optional=True))
    run = Run(box)
    box.write("key", VALUE)
    assert "not hidden" in run.refuses()


def test_the_agent_cannot_block_reloads_by_making_a_file(box):
    box.gateway.configure(credential("unused", f"file:{box.workspace}/key", hosts=[UNLISTED]))
    run = Run(box)
    run.sh("echo x > key")
    run.accepts()


@pytest.mark.parametrize("name, flags", [("PASSED", ["--env", "PASSED"]), ("EDITOR", [])])
def test_p1_a_variable_that_the_agent_has_cannot_become_a_source(box, name, flags):
    box.env[name] = VALUE
    run = Run(box, *flags)
    assert run.sh(f"echo ${name}") == VALUE
    assert f"the variable {name}" in run.refuses(credential(source=f"env:{name}"))


def test_p2_what_the_agent_can_write_is_neither_trusted_nor_run(box):
    trust = box.gateway.policy["network"]["trust"]
    planted = shutil.copy(trust[0], str(box.workspace / "ca.pem"))
    script = box.write("key.sh", f"echo {VALUE}")
    run = Run(box)
    assert planted in run.refuses({"network": {"trust": [*trust, planted]}})
    kept = {"network": {"trust": [*trust, shutil.copy(planted, str(box.home))]}}
    assert str(script) in run.refuses(kept, credential(source=f"command:sh {script}"))
    run.accepts(credential(source="env:API_SECRET"))


def test_a_change_of_sandbox_settings_is_refused_until_it_is_undone(box):
    run = Run(box)
    changes = {"workspace": "read", "read": ["/srv"], "write": ["/srv"], "protect": ["Makefile"],
               "hide": ["keys"], "show": [".env"], "env": ["EDITOR"], "memory": "1G", "pids": 100,
               "home": "persistent"}
    for key, value in changes.items():
        assert f"sandbox.{key} has changed" in run.refuses(sandbox(**{key: value}))
        box.gateway.configure(sandbox(**{key: None}))
    run.accepts()


def test_settings_that_leave_the_sandbox_as_it_is_are_accepted(box):
    box.gateway.configure(sandbox(hide=["a", "b"]))
    run = Run(box, "--workspace", "read", "--hide", "c")
    run.accepts(sandbox(workspace="none", hide=["c", "b", "a"]),
                {"agents": {"tester": {"sandbox": {"memory": "1G"}}}})


def keep_policy_at(box, path):
    gateway = box.gateway
    gateway.config = box.write(path)
    gateway.env["POSTERN_CONFIG"] = str(gateway.config)
    gateway.configure()


def test_a_policy_that_the_agent_can_write_is_refused(box):
    gateway = box.gateway
    keep_policy_at(box, "postern.yaml")
    run = Run(box)
    run.reload({"agents": {"coder": {"deny": [f"{OPEN}/first"]}}})
    assert run.status(f"{OPEN}/first") == 403

    with run.frozen():
        os.replace(shutil.copy(gateway.config, box.home / "new"), gateway.config)
    assert "so the agent can write it" in run.refuses()
    assert "Read-only" in run.sh("echo >> postern.yaml")


@pytest.mark.parametrize("path", ["postern.yaml", "conf/postern.yaml"])
def test_p3_a_preset_that_the_agent_can_write_is_refused(box, path):
    keep_policy_at(box, path)
    services = box.gateway.config.parent / "services"
    box.write(str(services / "mine.yaml"), "agents: {mine: {}}")
    box.gateway.configure({"agents": {"coder": {"services": ["mine"]}}})
    run = Run(box)
    run.reload()

    # As when git switches to a branch without it, and back.
    new = shutil.copytree(services, box.home / "new")
    (new / "mine.yaml").write_text(f"agents: {{mine: {{allow: [{UNLISTED}]}}}}")
    box.hand_over()
    with run.frozen():
        services.rename(box.home / "old")
        new.rename(services)
    assert "Read-only" in run.sh(f"echo >> {services}/mine.yaml")
    assert f"{services} " in run.refuses()
    assert run.status(UNLISTED) == 403


def test_p2_a_ca_file_that_the_agent_can_write_is_not_read_again(box):
    [original] = box.gateway.policy["network"]["trust"]
    trusted = shutil.copy(original, str(box.write("certs/ca.pem")))
    box.gateway.configure({"network": {"trust": [trusted]}})
    run = Run(box)
    run.reload()

    with run.frozen():
        os.replace(shutil.copy(original, box.home / "new"), trusted)
    assert f"{trusted} " in run.refuses()
    assert "Read-only" in run.sh("echo >> certs/ca.pem")
    run.accepts({"network": {"trust": [original]}})


def test_p1_a_run_that_is_still_starting_takes_no_reload(box):
    gateway = box.gateway
    hold = box.home / "hold"
    program = box.write("~/passphrase", f"#!/bin/sh\nwhile [ -e {hold} ]; do sleep 0.05; done\n"
                                        "echo canary right phrase 1\n", 0o755)
    gateway.configure({"store": {"passphrase": f"command:{program}"}},
                      credential(source="store:api"))
    box.host(box.postern, "secret", "set", "api", input=VALUE)
    hold.touch()
    process = box.start("echo", "ran")
    eventually(lambda: "still starting" in box.host(box.postern, "reload", status=None).stderr,
               "a refusal")
    hold.unlink()
    assert process.communicate(timeout=TIMEOUT)[0] == "ran\n"
    assert not any(record["ok"] for record in gateway.records("reload"))


def test_p1_the_users_back_end_takes_new_sources_only_from_hidden_directories(gateway, programs):
    container = Container(gateway, programs)
    container.write("/etc/open", VALUE)
    closed = container.write("/etc/closed/key", VALUE, 0o600, BROKER).parent
    os.chown(closed, BROKER, BROKER)
    closed.chmod(0o700)
    run = container.start("run", "--agent", "coder", "--hide", "/etc/closed", "--",
                          "sh", "-c", SHELL)
    assert run.stdout.readline() == "up\n", run.stderr.read()
    gateway.instance = gateway.records("start")[0]["instance"]

    def reload(source):
        gateway.configure(credential(source=source))
        container.write("/etc/postern.yaml", gateway.config.read_text())
        return gateway.admin("POST", "/v1/reload")

    assert "/etc/open is a secret's source" in reload("file:/etc/open").json()["message"]
    assert reload("file:/etc/closed/key").status == 204
    run.communicate()
