"""An `ask` request waits, with nothing sent, for an operator whom no agent can stand in for."""

import gzip
import os
import pty
import resource
import socket
import subprocess
from urllib.parse import quote

import pytest

from harness import (API, BUILD, HTTP2, OPEN, TIMEOUT, PLAIN, SECRET, allow, bearer, chunk,
                     chunked, credential, eventually, refused)
from harness.approvals import outcomes, wait_for, waiting
from harness.wire import Stream

REFUNDS = f"POST {API}/refunds/**"


def asking(*rules):
    return allow(API, f"http://{API}", OPEN, ask=list(rules))


@pytest.fixture
def session(gateway):
    return gateway.start(asking(REFUNDS)).session()


def hold(session, path="/refunds", headers=None, body="", method="POST", count=1):
    client = session.connect(API)
    client.ask(method, path, headers, body)
    return client, wait_for(session.gateway, count)


def test_a_request_waits_and_then_goes_unchanged(gateway, origin, way):
    session = gateway.start(asking(REFUNDS), credential(hosts=[f"{way.scheme}://{API}"]),
                            {"roles": {"dev": {}}}).session_for(way, "--role=dev", "--principal=al")
    key, body = session.env["API_KEY"], '{"amount": 31337}'
    client = session.connect(API, way)
    h2_stream = client.ask("POST", f"/refunds?to=mallory&k=%70{key[1:]}", bearer(key), body)
    approval = wait_for(gateway, body=body, body_state="whole", agent="coder", role="dev",
                        principal="al", method="POST", session=session.id, credentials=["api"],
                        rules=[f"agent coder: {REFUNDS}"], instance=gateway.instance)
    assert approval["url"] == f"{way.scheme}://{API}/refunds?to=mallory&k=pst_{'*' * 32}"
    assert not origin.connections and not gateway.records("request")

    gateway.run("approve", approval["id"])
    assert (h2_stream.whole() if h2_stream else client.response()).status == 200
    assert (origin.only().body, origin.only().header("Authorization")) == (
        body.encode(), f"Bearer {SECRET}")
    assert gateway.records("request", id=approval["request_id"], verdict="allow", rule=REFUNDS)
    assert outcomes(gateway) == ["held", "approved"] and not waiting(gateway)
    log = gateway.audit_files()[0].read_text()
    assert "amount" not in log and "mallory" not in log
    assert "no waiting request" in gateway.run("approve", approval["id"], status=1).stderr


def test_nothing_is_resolved_or_fetched_for_a_rejected_request(gateway, resolver):
    host, mark = "unpinned.example.test", gateway.home / "fetched"
    fetch = gateway.home / "fetch"
    fetch.write_text(f"#!/bin/sh\ntouch {mark}; echo made-up-value\n")
    fetch.chmod(0o700)
    session = gateway.start(asking(host),
                            credential(source=f"command:{fetch}", hosts=[host])).session()
    client = session.connect(host)
    client.ask("GET", "/", bearer(session.env["API_KEY"]))
    gateway.run("reject", wait_for(gateway)["id"])

    body = refused(client.response(), 403, "approval_denied")
    assert not resolver.queries and not mark.exists()
    assert gateway.records("request", id=body["request_id"], verdict="deny", rule=host)
    assert outcomes(gateway) == ["held", "rejected"]
    gateway.wait_for_log(f"agent coder to {host} waits for approval")


def test_an_unanswered_request_times_out(gateway, origin):
    session = gateway.start(asking(API), {"limits": {"approval_timeout": "100ms"}}).session()
    assert "100ms" in refused(session.get(f"https://{API}/"), 403, "approval_timeout")["message"]
    assert outcomes(gateway) == ["held", "timed_out"]
    assert not waiting(gateway) and not origin.connections


def test_a_tunnel_waits_too(gateway):
    with socket.create_server(("127.0.0.1", 0)) as server:
        pin = {"network": {"pin": {"db.example.test": "%s:%d" % server.getsockname()}}}
        session = gateway.start(asking("tcp://db.example.test:5432"), pin).session()
        client = session.dial()
        client.send(client.format_connect("db.example.test:5432") + b"early")
        approval = wait_for(gateway, url="tcp://db.example.test:5432", body_state="tunnel")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        gateway.run("approve", approval["id"])
        server.settimeout(TIMEOUT)
        with server.accept()[0] as accepted:
            assert Stream(accepted).read_exactly(5) == b"early"
            assert client.response("CONNECT").status == 200


def test_the_operator_is_told_what_is_not_shown(gateway, session, origin):
    client = session.connect(API)
    client.ask("POST", "/refunds?" + "q" * 3000, {"Transfer-Encoding": "chunked"})
    approval = wait_for(gateway, body_state="absent", url_is_cut=True)
    assert "has not arrived" in gateway.run("approvals").stdout

    body = bytes(range(256)) * 400
    client.send(chunk(body[:10]))
    wait_for(gateway, body_state="partial")
    client.send(chunk(body[10:]) + chunk())
    eventually(lambda: len(waiting(gateway)[0]["body"]) > 2048, "more of the body")
    shown = gateway.run("approvals").stdout
    assert shown.count("only its start") == 2 and shown.replace("\n", "").isprintable()
    gateway.run("approve", approval["id"])
    assert client.response().status == 200 and origin.only().body == body


def test_an_agents_text_stays_in_its_field(gateway, session, key):
    hold(session, body=f"\x1b[2J\u202e\rx\n  agent      admin\n{key} caf\u00e9".encode())
    lines = gateway.run("approvals").stdout.splitlines()
    assert lines[-4:] == ["  body       all of it", r"  | \x1b[2J\xe2\x80\xae\x0dx",
                          "  |   agent      admin", f"  | pst_{'*' * 32} caf\u00e9"]


def test_a_client_that_expects_to_be_asked_for_its_body_is(gateway, session):
    client = session.connect(API)
    client.ask("POST", "/refunds", {"Expect": "100-continue", "Content-Length": 4})
    assert client.response().status == 100
    client.send("late")
    gateway.run("approve", wait_for(gateway, body="late", body_state="whole")["id"])
    assert client.response().status == 200


@pytest.mark.parametrize("stray", [{"X-Note": "{key}"}, {}], ids=["stray token", "none"])
def test_p2_expect_does_not_move_the_secret(gateway, session, key, origin, stray):
    stray = {name: value.format(key=key) for name, value in stray.items()}
    client = session.connect(API)
    client.ask("POST", "/refunds", {"Content-Length": 4, "Expect": "100-continue",
                                    **bearer(key), **stray})
    assert client.response().status == 100
    client.send("late")
    gateway.run("approve", wait_for(gateway, body="late")["id"])
    assert client.response().status == 200
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert origin.only().header("X-Note") == stray.get("X-Note")


def test_p2_expect_does_not_move_the_secret_to_another_parameter(gateway, origin):
    session = gateway.start(asking(REFUNDS), credential(places=["query:key"])).session()
    key, client = session.env["API_KEY"], session.connect(API)
    client.ask("POST", f"/refunds?key={key}&note={key}",
               {"Content-Length": 4, "Expect": "100-continue"})
    assert client.response().status == 100
    client.send("late")
    gateway.run("approve", wait_for(gateway, body="late")["id"])
    assert client.response().status == 200
    assert origin.only().target == f"/refunds?key={quote(SECRET, safe='')}&note={key}"


def test_once_is_once_and_a_session_covers_the_same_rules_only(gateway):
    narrow, deletes = f"POST {API}/refunds/big", f"DELETE {API}"
    gateway.start(asking(REFUNDS, narrow, deletes, f"PUT {API}"),
                  {"roles": {"junior": {"ask": [f"{API}/refunds/odd"]}}})
    session, other = gateway.session("--role", "junior"), gateway.session("--role", "junior")
    for flags in [(), ("--session",)]:
        client, approval = hold(session)
        gateway.run("approve", approval["id"], *flags)
        assert client.response().status == 200
    assert session.request("POST", f"https://{API}/refunds/2").status == 200
    assert gateway.records("approval", outcome="covered", approval_id=approval["id"])

    for count, (who, method, path, headers, rules) in enumerate([
        (other, "POST", "/refunds", {}, 1),
        (session, "PUT", "/refunds", {}, 1),
        (session, "POST", "/refunds/big", {}, 2),
        (session, "POST", "/refunds/odd", {}, 2),
        (session, "POST", "/refunds", {"X-HTTP-Method-Override": "DELETE"}, 2),
    ], 1):
        approval = hold(who, path, headers, method=method, count=count)[1]
        assert len(approval["rules"]) == rules
    assert approval["overrides"] == ["DELETE"]


def test_a_review_spares_what_was_approved_and_nothing_else(gateway, session, origin):
    origin.hold()
    approved, approval = hold(session)
    gateway.run("approve", approval["id"])
    upstream = origin.wait().stream
    unasked = session.connect(OPEN)
    unasked.ask("GET", "/")
    origin.wait(2)
    held, _ = hold(session, "/refunds/held")

    gateway.reload(asking(REFUNDS, OPEN, f"{API}/refunds/held"))
    refused(unasked.response(), 403, "approval_denied")
    refused(held.response(), 403, "approval_denied")
    upstream.send(chunked() + chunk("ok") + chunk())
    assert approved.response().body == b"ok"


@pytest.mark.parametrize("act, code", [
    (lambda session: session.gateway.reload(allow(API, deny=[REFUNDS])), "denied"),
    (lambda session: session.gateway.run("session", "narrow", session.id), "not_allowed"),
    (lambda session: session.gateway.run("session", "pause", session.id), "session_paused"),
    (lambda session: session.gateway.run("session", "end", session.id), "session_required"),
    (lambda session: session.gateway.kill_child("postern-proxy"), "unavailable"),
], ids=["reload", "narrow", "pause", "end", "crash"])
def test_what_forbids_a_held_request_withdraws_it(gateway, session, origin, act, code):
    approval = hold(session)[1]
    act(session)
    gateway.wait_for_record("request", id=approval["request_id"], error=code)
    gateway.run("approve", approval["id"], status=1)
    assert outcomes(gateway) == ["held", "withdrawn"] and not origin.connections


def test_a_client_that_leaves_takes_its_approval(gateway, way):
    client = gateway.start(asking(REFUNDS)).session_for(way).connect(API, way)
    with client:
        client.ask("POST", "/refunds", body="x")
        wait_for(gateway)
    gateway.wait_for_record("approval", outcome="withdrawn")
    assert not waiting(gateway)


def test_one_session_has_only_so_many_waiting(gateway, session):
    client = session.connect(API, HTTP2)
    h2_streams = [client.ask("POST", "/refunds") for _ in range(65)]
    assert h2_streams[-1].whole().error == "rate_limited"
    hold(gateway.session(), count=65)


def test_an_approval_that_cannot_be_recorded_does_not_count(gateway, session, origin):
    client, approval = hold(session)
    limit = resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, (1, limit[1]))
    assert "audit" in gateway.run("approve", approval["id"], status=1).stderr
    assert not origin.connections
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, limit)
    gateway.run("approve", approval["id"])
    assert client.response().status == 200


def test_the_agent_cannot_answer(gateway, session):
    approval = hold(session)[1]
    path = f"/v1/approvals/{approval['id']}"
    for connection in (session.dial("socket"), session.connect("postern.internal", PLAIN)):
        for call in [("GET", "/v1/approvals"), ("POST", f"{path}/approve"), ("GET", "/metrics"),
                     ("POST", f"{path}/reject"), ("POST", f"/v1/sessions/{session.id}/resume")]:
            assert connection.call(*call).status == 404
    assert gateway.admin("POST", f"{path}/approve", {"session": "no"}).status == 400
    assert waiting(gateway) == [approval]


def test_only_the_user_outside_a_run_can_answer(box, origin):
    gateway = box.gateway
    run = box.start("sh", "-c", f"""
        curl -sS -d a=1 https://{API}/refunds & read id socket
        postern --state {gateway.state} approve $id; echo command $?
        curl -s -X POST --unix-socket $socket http://x/v1/approvals/$id/approve; echo socket $?
        curl -so /dev/null -w 'name %{{http_code}}\\n' -X POST \\
            http://postern.internal/v1/approvals/$id/approve
        wait""", flags=["--ask", REFUNDS])
    assert "waits for approval" in run.stderr.readline()
    approval = wait_for(gateway, body="a=1")
    print(approval["id"], gateway.state / "instances" / approval["instance"] / "admin.sock",
          file=run.stdin, flush=True)
    assert [run.stdout.readline() for _ in range(3)] == ["command 1\n", "socket 7\n", "name 404\n"]
    assert not origin.connections

    box.host(box.postern, "approve", approval["id"])
    assert run.communicate(timeout=TIMEOUT)[0] == "ok"


class Screen:
    """A terminal for one program."""

    def __init__(self, gateway):
        self.master, self.slave = pty.openpty()
        self.streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        os.set_blocking(self.master, False)
        self.unread = b""
        for fd in (self.master, self.slave):
            gateway.cleanup.callback(os.close, fd)

    def type(self, text):
        os.write(self.master, text.encode())

    def see(self, text):
        """Gives what came before it."""

        def probe():
            try:
                self.unread += os.read(self.master, 1 << 16)
            except BlockingIOError:
                pass
            return text.encode() in self.unread

        eventually(probe, repr(text))
        before, _, self.unread = self.unread.partition(text.encode())
        return before


def test_a_run_rings_and_leaves_the_screen_alone(box):
    screen = Screen(box.gateway)
    box.start("sh", "-c", f"echo begun; curl -sd a=1 https://{API}/refunds",
              flags=["--ask", REFUNDS], **screen.streams)
    assert b"postern approvals --watch" in screen.see("begun\r\n")
    box.gateway.run("approve", wait_for(box.gateway)["id"])
    alert = screen.see("ok")
    assert alert.startswith(b"\x1b]9;") and alert.endswith(b"\x1b\\\a") and b"\n" not in alert


def test_watch_prompts_and_takes_no_answer_that_came_first(gateway, session):
    screen = Screen(gateway)
    first, _ = hold(session, "/refunds/1")
    second, _ = hold(session, "/refunds/2", count=2)
    screen.type("y\ny\ny")
    watch = subprocess.Popen([BUILD / "postern", "approvals", "--watch", "--state", gateway.state],
                             **screen.streams)
    gateway.cleanup.enter_context(watch)
    gateway.cleanup.callback(watch.kill)

    assert b"/refunds/1" in screen.see("[n]o: ")
    screen.type("\n")
    again = screen.see("[n]o: ")
    assert b"/refunds/2" not in again and f"POST https://{API}?".encode() in again
    screen.type("n\ny\n")
    refused(first.response(), 403, "approval_denied")
    assert b"/refunds/2" in screen.see("[n]o: ")
    screen.type("S\n")
    assert second.response().status == 200
    assert session.request("POST", f"https://{API}/refunds/3").status == 200
    screen.type("\x04")
    assert watch.wait(TIMEOUT) == 0
    assert "terminal" in gateway.run("approvals", "--watch", input="y\n", status=2).stderr


def test_a_paused_session_does_nothing_until_it_is_resumed(gateway, session, origin):
    other = gateway.session()
    origin.hold()
    client = session.connect(OPEN)
    client.ask("GET", "/")
    origin.wait()
    gateway.run("session", "pause", session.id)
    refused(client.response(), 403, "session_paused")
    assert "paused" in gateway.run("session", "list").stdout

    origin.answer(chunked() + chunk())
    gateway.restart()
    refused(session.get(f"https://{OPEN}/"), 403, "session_paused")
    refused(session.call("POST", "/v1/tokens", {"credential": "api"}), 403, "session_paused")
    other.use()
    gateway.run("session", "resume", session.id)
    gateway.restart()
    session.use()
    assert all(gateway.records(f"session_{event}", session=session.id)
               for event in ("pause", "resume"))


def test_a_run_takes_a_role_and_a_principal(box, origin):
    box.gateway.configure({"roles": {"reader": {"allow": ["GET *"]}}})
    done = box.sh(f"curl -s https://{OPEN}/; curl -sd x https://{OPEN}/",
                  flags=["--role", "reader", "--principal", "al@example.test"])
    assert "no rule of role reader" in done.stdout and origin.only().method == "GET"
    assert "--allow" not in done.stderr
    assert len(box.gateway.records("request", role="reader", principal="al@example.test")) == 2
    assert "no role" in box.run("true", flags=["--role", "nobody"], status=125).stderr


def test_explain_names_every_rule_that_asks(gateway):
    gateway.configure(asking(REFUNDS), {"roles": {"junior": {"ask": ["POST *"]}}},
                      {"limits": {"approval_timeout": "90s"}})
    said = gateway.run("explain", "coder", "POST", f"{API}/refunds", "--role=junior", status=1)
    assert f"agent's `{REFUNDS}` and the role's `POST *`; it waits up to 90s" in said.stdout
    assert "approval" not in gateway.run("explain", "coder", "GET", f"{API}/refunds").stdout


def test_a_session_approval_grants_only_what_its_rule_would_allow(gateway, origin):
    session = gateway.start(allow(f"GET {API}", ask=[f"POST {API}/v1/*/refunds"],
                                  deny=[f"{API}/v1/admin{i}/**" for i in range(8)])).session()
    client, approval = hold(session, "/v1/a/refunds")
    said = gateway.run("approve", approval["id"], "--session").stdout
    assert f"Approved POST https://{API}." in said and f"POST {API}/v1/*/refunds" in said
    assert client.response().status == 200
    for url in [f"http://{API}/v1/a/refunds", f"https://{API}/V1/a/refunds",
                f"https://{API}/v1/a%2Fb/refunds",
                *(f"https://{API}/v1/payouts;{'a' * n}%2F%5C" for n in range(4000, 8101, 200))]:
        refused(session.request("POST", url), 403, "not_allowed")
    assert len(origin.requests) == 1


def test_rules_too_slow_to_list_refuse_the_request(gateway):
    session = gateway.start(asking(API, f"{API}/*{'a' * 2000}b", API + "/**"),
                            {"limits": {"approval_timeout": "100ms"}}).session()
    body = refused(session.get(f"https://{API}/{'a' * 8000}"), 403, "not_allowed")
    assert "too long" in body["message"] and not outcomes(gateway)


def test_a_wait_outlasts_a_reload_that_does_not_concern_it(gateway, session, key):
    client, approval = hold(session, headers=bearer(key))
    gateway.reload({"limits": {"approval_timeout": "90s"}})
    gateway.run("approve", approval["id"])
    assert client.response().status == 200


@pytest.mark.parametrize("change", ["opa", "user", "add"])
def test_a_wait_ends_when_what_judged_it_changes(gateway, session, origin, key, change):
    client, _ = hold(session, headers={} if change == "opa" else bearer(key))
    gateway.reload({"opa": {"opa": {"url": f"http://{origin.address}"}},
                    "user": credential(user="al"),
                    "add": credential(add="X-Key: {secret}")}[change])
    refused(client.response(), 503, "unavailable")
    assert not origin.connections


def test_a_card_stays_small_and_owns_up_to_what_it_cannot_show(gateway, session):
    session.connect(API).send(f"POST /refunds/\u00a0{'a' * 6000} HTTP/1.1\r\nHost: {API}\r\n"
                              "Content-Length: 9\r\n\r\n".encode() + gzip.compress(b"{}")[:9])
    wait_for(gateway, body_is_text=False)
    shown = gateway.run("approvals").stdout
    assert "/refunds/%C2%A0a" in shown and "cut here" in shown and "compressed" in shown
    assert len(shown.splitlines()) < 24 and max(map(len, shown.splitlines())) < 100


def test_a_websocket_is_not_shown_as_a_plain_get(gateway):
    gateway.start(asking(OPEN)).session().connect(OPEN).ask("GET", "/", {
        "Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="})
    wait_for(gateway, body_state="upgrade")
    assert "WebSocket" in gateway.run("approvals").stdout
