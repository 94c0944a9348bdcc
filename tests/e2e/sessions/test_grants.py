"""`postern allow` widens one live session, within all that restricts it."""

import contextlib
import json
import socket

import pytest

from harness import (API, OPEN, TIMEOUT, UNLISTED, Cut, allow, bearer, chunked, credential,
                     refused, reply)
from harness.approvals import wait_for
from harness.live import LiveRun
from harness.sandbox import Box
from test_mcp_other_urls import JSON, TOOLS, call, mcp
from test_opa import opa  # noqa: F401

URL = f"https://{UNLISTED}/a"
DATABASE = "db.example.test"


def grant(gateway, *words):
    return json.loads(gateway.run("allow", "--json", *words).stdout)


def grants(gateway):
    return json.loads(gateway.run("allow", "--list", "--json").stdout)


def open_stream(session, origin, host=UNLISTED):
    """Gives a function that waits for the stream to be cut."""
    origin.answer(chunked())
    client = session.connect(host)
    client.ask("GET", "/")
    head = client.response_head()
    assert head.status == 200

    def await_cut():
        with pytest.raises(Cut):
            client.read_body(head)

    return await_cut


@pytest.fixture
def database(gateway):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        gateway.configure({"network": {"pin": {DATABASE: "%s:%d" % server.getsockname()}}})
        yield server


def test_a_grant_is_listed_recorded_and_withdrawn(gateway, session, origin):
    refused(session.get(URL), 403, "not_allowed")
    made = grant(gateway, f"get {UNLISTED}")
    assert (made["kind"], made["rules"], made["expires_at"]) == ("allow", [f"GET {UNLISTED}"], None)
    assert session.get(URL).status == 200
    refused(session.request("POST", URL), 403, "not_allowed")
    assert session.call("GET", "/v1/session").json()["grants"] == [made]
    assert made["id"] in gateway.run("allow", "--list").stdout
    assert gateway.records("grant", grant=made["id"], session=session.id, rules=made["rules"])
    assert gateway.records("request", verdict="allow", grant=made["id"])
    suggested = gateway.run("audit", "suggest").stdout
    assert f'- "GET {UNLISTED}/a" # granted' in suggested

    await_cut = open_stream(session, origin)
    gateway.run("allow", "--withdraw", made["id"])
    await_cut()
    refused(session.get(URL), 403, "not_allowed")
    assert gateway.records("grant_end", grant=made["id"], reason="withdrawn")
    assert "no grant" in gateway.run("allow", "--withdraw", made["id"], status=1).stderr


def test_a_grant_is_for_one_session(gateway, session):
    other = gateway.session()
    said = gateway.run("allow", UNLISTED, status=2).stderr
    assert f"--session {session.id}" in said and f"--session {other.id}" in said
    assert "no session" in gateway.run("allow", UNLISTED, "--session", "0", status=1).stderr
    grant(gateway, UNLISTED, "--session", session.id)
    assert session.get(URL).status == 200
    refused(other.get(URL), 403, "not_allowed")


def test_expiry_ends_an_open_stream(gateway, session, origin):
    """The second grant holds until the stream is open, however slow the machine is."""
    lasting = grant(gateway, UNLISTED)
    await_cut = open_stream(session, origin)
    brief = grant(gateway, UNLISTED, "--for", "700ms")
    gateway.run("allow", "--withdraw", lasting["id"])
    await_cut()
    assert gateway.wait_for_record("grant_end", grant=brief["id"])["reason"] == "expired"
    refused(session.get(URL), 403, "not_allowed")


@pytest.mark.parametrize("change, flags, rule, reason", [
    (allow(deny=["*.example.test"]), [], f"http://{UNLISTED}:81/a", "no grant beats a deny"),
    (allow(deny=[f"PUT,POST {UNLISTED}/a/"]), [], f"PUT {UNLISTED}/a/b", "no grant beats a deny"),
    ({"roles": {"r": {"deny": [UNLISTED]}}}, ["--role=r"], UNLISTED, "of role r denies"),
    ({"roles": {"r": {"allow": ["GET *"]}}}, ["--role=r"], f"PUT {UNLISTED}", "beats a role"),
    ({}, ["--scope", OPEN], UNLISTED, "beats a scope"),
    ({}, [], f"tcp://{API}:443", "would bypass the checks"),
    ({}, [], "tcp://*:443", "would bypass the checks"),
    (allow(deny=[f"{OPEN}/admin"]), [], f"tcp://{OPEN}:443", "would bypass the deny rule"),
    (allow(ask=[f"POST {OPEN}"]), [], f"tcp://{OPEN}:443", "would bypass the ask rule"),
    (mcp({"server": f"{OPEN}/mcp", **TOOLS}), [], f"tcp://{OPEN}:443", "bypass the mcp rules"),
    (allow(git=[{"repo": f"{OPEN}/a/b", "push": ["refs/heads/a"]}]), [], f"tcp://{OPEN}:22",
     "bypass the git rules"),
])
def test_a_useless_or_unsafe_rule_is_refused_with_its_reason(gateway, change, flags, rule, reason):
    gateway.start(change).session(*flags)
    assert reason in gateway.run("allow", f"GET {OPEN}/fine", rule, status=1).stderr
    assert not grants(gateway) and not gateway.records("grant")


def test_bad_usage_grants_nothing(gateway, session):
    for words in ([], ["a.test/?b"], ["TRACE a.test"], [OPEN, "--list"], [OPEN, "--for", "0"],
                  [OPEN, "--for", "soon"], [OPEN, "--for", "1h", "--save"], ["--list", "--save"]):
        gateway.run("allow", *words, status=2)
    assert not grants(gateway)


def test_p3_every_other_check_holds_within_a_grant(gateway, origin):
    session = gateway.start(
        allow(deny=[f"{UNLISTED}/denied"], ask=[f"{UNLISTED}/asked"]),
        mcp({"server": f"{UNLISTED}/mcp", **TOOLS}),
        {"roles": {"r": {"allow": ["GET,POST *"]}}}).session("--role=r", "--scope=GET,POST,PUT *")
    grant(gateway, "*")
    refused(session.get(f"https://{UNLISTED}/denied"), 403, "denied")
    assert "beats a role" in refused(session.request("PUT", URL), 403, "not_allowed")["message"]
    refused(session.get(URL, bearer(session.env["API_KEY"])), 403, "token_scope")
    answer = session.request("POST", f"https://{UNLISTED}/mcp", JSON, call("get_secret"))
    assert answer.json()["error"]["data"]["error"] == "denied"
    assert gateway.records("mcp_call", rule="get_secret")[0]["reason"]
    session.connect(UNLISTED).ask("GET", "/asked")
    wait_for(gateway, grants=None)
    gateway.run("session", "pause", session.id)
    refused(session.get(URL), 403, "session_paused")
    gateway.run("session", "resume", session.id)
    session.call("POST", "/v1/session/narrow", {"scope": [OPEN]})
    assert "beats a scope" in refused(session.get(URL), 403, "not_allowed")["message"]
    assert not origin.requests


def test_opa_still_decides(gateway, opa, origin):  # noqa: F811
    session = gateway.start().session()
    grant(gateway, UNLISTED)
    opa.answer(reply('{"result": false}'))
    refused(session.get(URL), 403, "denied")
    assert not origin.connections


def test_only_a_rule_that_names_an_address_opens_it(gateway, session, origin):
    grant(gateway, f"http://*:{origin.port}")
    refused(session.get(f"http://{origin.address}/"), 403, "address_blocked")
    grant(gateway, f"http://{origin.address}")
    assert session.get(f"http://{origin.address}/").status == 200


def test_a_withdrawal_closes_a_tunnel(gateway, database):
    session = gateway.start().session()
    made = grant(gateway, f"tcp://{DATABASE}:5432")
    session.open_tunnel(DATABASE, 5432)
    with database.accept()[0] as accepted, contextlib.suppress(ConnectionResetError):
        accepted.settimeout(TIMEOUT)
        gateway.run("allow", "--withdraw", made["id"])
        assert accepted.recv(1) == b""


@pytest.mark.parametrize("restarts", [False, True])
def test_p2_a_tunnel_ends_when_its_host_gets_a_credential(gateway, database, restarts):
    session = gateway.start().session()
    made = grant(gateway, f"tcp://{DATABASE}:5432")
    client = session.open_tunnel(DATABASE, 5432)
    with database.accept()[0] as accepted:
        client.send(b"hello")
        assert accepted.recv(5) == b"hello"
        gateway.configure(credential(hosts=[f"{DATABASE}:5432"]))
        gateway.restart() if restarts else gateway.run("reload")
    gateway.wait_for_log(f"grant {made['id']} .* would bypass")
    assert gateway.wait_for_record("grant_end", reason="policy") and not grants(gateway)
    refused(session.dial().tunnel(f"{DATABASE}:5432"), 403, "not_allowed")


def test_grants_last_over_reloads_and_restarts_and_withdrawals_do_too(gateway, session):
    kept = grant(gateway, UNLISTED, "--for", "1h")
    gone = grant(gateway, f"http://{UNLISTED}")
    gateway.run("allow", "--withdraw", gone["id"])
    for step in (gateway.reload, lambda: gateway.kill_child("postern-proxy"),
                 lambda: gateway.kill_child("postern-broker"), gateway.restart):
        step()
        assert grants(gateway)  # this waits for a new broker
        assert session.call("GET", "/v1/session").json()["grants"] == [kept]
        assert session.get(URL).status == 200
        refused(session.get(f"http://{UNLISTED}/"), 403, "not_allowed")


@pytest.mark.parametrize("expiry", ["2020-01-01T00:00:00.000Z", "damaged"])
def test_p4_a_restart_does_not_lengthen_a_grant(gateway, session, expiry):
    made = grant(gateway, UNLISTED, "--for", "1h")
    gateway.stop()
    (saved,) = gateway.state.rglob(f"{session.id}.json")
    saved.write_text(saved.read_text().replace(made["expires_at"], expiry))
    gateway.start()
    assert not grants(gateway)
    assert ("is damaged" in gateway.stderr) == (expiry == "damaged")


def test_a_standing_approval_is_listed_and_withdrawn(gateway, origin):
    session = gateway.start(allow(ask=[OPEN])).session()
    first = session.connect(OPEN)
    first.ask("GET", "/")
    approval = wait_for(gateway)
    gateway.run("approve", "--session", approval["id"])
    assert first.response().status == 200
    [standing] = grants(gateway)
    assert (standing["kind"], standing["rules"]) == ("approval", approval["rules"])
    await_cut = open_stream(session, origin, OPEN)
    assert len(gateway.records("request", approval_id=standing["id"])) == 2
    gateway.run("allow", "--withdraw", standing["id"])
    await_cut()
    session.connect(OPEN).ask("GET", "/")
    wait_for(gateway)


def test_the_grants_of_a_session_are_bounded(gateway, session):
    rules = [f"{UNLISTED}/{number}/{'x' * 900}" for number in range(256)]
    answers = [gateway.admin("POST", f"/v1/sessions/{session.id}/grants", {"rules": rules})
               for _ in range(5)]
    assert answers[0].status == 201 and "at most 1024 grants" in answers[-1].json()["message"]


def test_p4_only_the_user_outside_a_run_can_widen_it(box):
    run = LiveRun(box)
    status = f"curl -so /dev/null -w %{{http_code}} {URL}"
    assert "ask the user" in run.sh(f"postern allow {UNLISTED}")
    run.sh(f"postern --state {box.gateway.state} allow {UNLISTED}")
    for path in (f"sessions/{run.id}/grants", "session/grants"):
        assert "not_found" in run.sh(f"""curl -sd '{{"rules": ["*"]}}' """
                                     f"http://postern.internal/v1/{path}")
    assert run.sh(status) == "403"
    run.postern("allow", UNLISTED)
    assert run.sh(status) == "200"


# --save

def test_save_adds_one_line_and_keeps_the_file(gateway, session):
    real = gateway.home / "real.yaml"
    before = f"# mine\r\n{gateway.config.read_text()}".replace("\r", "").replace("\n", "\r\n")
    real.write_bytes(before.encode())
    real.chmod(0o640)
    gateway.config.unlink()
    gateway.config.symlink_to(real)
    status = real.stat()
    for _ in range(2):
        assert "saved in" in gateway.run("allow", UNLISTED, "--save").stderr
    assert real.read_bytes().decode() == before.replace(
        f"http://{OPEN}\r\n", f'http://{OPEN}\r\n    - "{UNLISTED}"\r\n')
    assert (real.stat().st_ino, real.stat().st_mode) == (status.st_ino, status.st_mode)
    assert gateway.config.is_symlink()
    assert (gateway.state / "policy-before-save").read_bytes().decode() == before
    gateway.restart()
    assert gateway.session().get(URL).status == 200


@pytest.mark.parametrize("spoil, rule, cause", [
    (lambda text: text.replace("  coder:", "  coder: &all")
     .replace("network:", "  b: *all\nnetwork:").encode(), UNLISTED, "anchor"),
    (lambda text: text.encode("utf-16"), UNLISTED, "UTF-8"),
    (lambda text: f"{text}limitz: 1\n".encode(), UNLISTED, "limitz"),
    (lambda text: text.replace("  coder:", f"  coder:\n    deny: [{OPEN}/a]").encode(),
     f"tcp://{OPEN}:443", "would bypass"),
], ids=["shared", "utf-16", "broken", "conflict"])
def test_a_file_that_cannot_take_the_rule_stays_as_it_is(gateway, session, spoil, rule, cause):
    before = spoil(gateway.config.read_text())
    gateway.config.write_bytes(before)
    said = gateway.run("allow", rule, "--save", status=1).stderr
    assert cause in said and said.endswith(f'  "{rule}"\n')
    assert gateway.config.read_bytes() == before and grants(gateway)


def test_p8_a_write_that_fails_leaves_the_old_text(gateway, session):
    before = gateway.config.read_bytes()
    limit = f"--fsize={len(before) + 3}"
    done = gateway.execute(["prlimit", limit, gateway.process.args[0], "allow", UNLISTED, "--save"],
                           gateway.env, status=1)
    assert "not saved" in done.stderr and gateway.config.read_bytes() == before


@pytest.mark.parametrize("flags", [[], ["--workspace", "copy"]], ids=["write", "copy"])
def test_a_policy_in_the_workspace_stays_protected_and_reloads(gateway, programs, flags):
    box = Box(gateway, programs, "user")
    gateway.config = box.workspace / "postern.yaml"
    gateway.env["POSTERN_CONFIG"] = str(gateway.config)
    gateway.configure()
    run = LiveRun(box, *flags)
    made = json.loads(run.postern("allow", "--save", "--json", UNLISTED).stdout)
    assert "Read-only" in run.sh("echo >> postern.yaml")
    run.postern("reload")
    run.postern("allow", "--withdraw", made["id"])
    assert run.sh(f"curl -s {URL}") == "ok"
    assert run.finish() == ""
    assert box.sh(f"curl -s {URL}").stdout == "ok"


def test_an_agent_that_has_left_the_file_is_not_put_back(gateway, session):
    gateway.config.write_text("version: 1\n")
    assert "has no agent coder" in gateway.run("allow", UNLISTED, "--save", status=1).stderr
    assert gateway.config.read_text() == "version: 1\n"


@pytest.fixture
def flags_box(gateway, programs):
    """Its runs name no agent."""
    box = Box(gateway, programs, "user")
    box.words = lambda *words, flags, agent=None: Box.words(box, *words, flags=flags, agent=None)
    return box


def reaches(box, *flags, **options):
    return box.run("curl", "-s", URL, flags=flags, **options).stdout == "ok"


def test_a_run_of_flags_saves_for_its_directory(gateway, flags_box):
    box, before = flags_box, gateway.config.read_text()
    run = LiveRun(box, "--allow", OPEN)
    assert not reaches(box, "--allow", OPEN)
    made = json.loads(run.postern("allow", "--save", "--json", UNLISTED).stdout)
    assert gateway.config.read_text() == (
        f'{before}directories:\n  "{box.workspace}":\n    allow: ["{UNLISTED}"]\n')
    run.postern("reload")
    run.postern("allow", "--withdraw", made["id"])
    assert run.sh(f"curl -s {URL}") == "ok"
    run.finish()

    assert reaches(box, "--allow", OPEN)
    assert "rules for its directory" in box.run("true", flags=["--allow", OPEN]).stderr
    assert not reaches(box, "--deny", UNLISTED)
    assert not reaches(box, "--agent", "coder") and not reaches(box)
    for other in "sub/file", "../project2/file":
        assert not reaches(box, "--allow", OPEN, cwd=box.write(other).parent)


def test_save_makes_the_first_policy_file(gateway, flags_box):
    box, server = flags_box, gateway.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    del gateway.env["POSTERN_CONFIG"]
    rule = f"tcp://localhost:{server.getsockname()[1]}"
    run = LiveRun(box, "--allow", OPEN)
    run.postern("allow", "--save", rule)
    assert "only later runs read one" in run.postern("reload").stderr
    run.finish()
    made = box.home / ".config/postern/postern.yaml"
    assert made.stat().st_mode & 0o777 == 0o600
    box.host(box.postern, "check")
    box.run("bash", "-c", f"echo hello >/dev/tcp/127.0.0.1/{server.getsockname()[1]}; sleep 0.2")
    server.settimeout(TIMEOUT)
    with server.accept()[0] as connection:
        assert connection.recv(9) == b"hello\n"


def test_a_directory_is_known_by_name_and_not_through_a_link(gateway, flags_box):
    box = flags_box
    (box.home / "link").symlink_to(box.workspace)
    gateway.configure({"agents": None, "directories": {"~/link/": {"allow": UNLISTED}, "/": None}})
    assert not reaches(box)
    assert reaches(box, env={"PWD": str(box.home / "link")})

    box.sh("ln -s . planted")
    gateway.configure({"directories": {"~/project/planted": {"allow": UNLISTED}}})
    assert not reaches(box, env={"PWD": str(box.workspace / "planted")})


def test_a_directorys_rules_apply_while_no_agent_of_several_is_chosen(gateway, flags_box):
    gateway.configure({"agents": {"second": {}}, "directories": {"~/project": {"allow": UNLISTED}}})
    done = flags_box.run("curl", "-s", URL)
    assert done.stdout == "ok" and "no request is allowed" not in done.stderr


def test_a_directory_that_has_moved_is_told_what_to_add(gateway, flags_box):
    before = gateway.config.read_bytes()
    run = LiveRun(flags_box, "--allow", OPEN)
    flags_box.workspace.rename(flags_box.home / "moved")
    flags_box.workspace.symlink_to("moved")
    said = run.postern("allow", "--save", f"GET {UNLISTED}/*", status=1).stderr
    assert said.endswith(f"  --allow 'GET {UNLISTED}/*'\n")
    assert gateway.config.read_bytes() == before


@pytest.mark.parametrize("text, said", [
    ("{site: {}}", "start it with / or ~/"), ("{/site: [a.test]}", "takes a map"),
    *((f"{{'{path}': {{}}}}", "`pwd`") for path in ("~//a", "~/a/.", "/a/../b", "~/*")),
    ("{/site: {deny: [a.test]}}", "deny"), ("{/site: {allow: ['a.test:x']}}", "port"),
])
def test_a_wrong_directory_is_an_error(gateway, text, said):
    gateway.config.write_text(f"directories: {text}\n")
    error = gateway.run("check", status=2).stderr
    assert said in error and ".yaml:1:" in error
