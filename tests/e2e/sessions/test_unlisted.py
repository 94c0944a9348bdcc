"""`unlisted: ask` holds what no rule matches, and nothing else."""

import json
import socket

import pytest

from harness import API, OPEN, OTHER, PLAIN, UNLISTED, allow, chunked, refused
from harness.approvals import outcomes, wait_for, waiting
from harness.live import LiveRun
from test_grants import grant, grants, open_stream

ASKS = allow(OPEN, unlisted="ask")


@pytest.fixture
def session(gateway):
    return gateway.start(ASKS).session()


def send(session, host=UNLISTED, path="/", headers=None, **options):
    client = session.connect(host, **options)
    client.ask("GET", path, headers)
    return client


def test_one_approval_passes_one_request(gateway, session, origin):
    assert session.get(f"https://{OPEN}/").status == 200
    first = send(session)
    approval = wait_for(gateway, grants=UNLISTED)
    send(session)
    wait_for(gateway, 2)
    gateway.run("approve", approval["id"])
    assert first.response().status == 200
    assert len(waiting(gateway)) == 1 and not grants(gateway)
    assert gateway.records("request", unlisted=True, approval_id=approval["id"], verdict="allow")
    assert f'- "GET {UNLISTED}/{{$}}" # granted' in gateway.run("audit", "suggest").stdout


def test_an_approval_for_the_session_grants_that_host_alone(gateway, session):
    clients = [send(session, path=f"/{number}") for number in range(3)]
    approval = wait_for(gateway, 3)
    send(session, OTHER), send(session, way=PLAIN), send(session, port=8443)
    send(gateway.session())
    wait_for(gateway, 7)
    assert f"rule       {UNLISTED}\n" in gateway.run("approve", "--session", approval["id"]).stdout
    assert [client.response().status for client in clients] == [200] * 3
    assert session.request("PUT", f"https://{UNLISTED}/b").status == 200
    assert sorted(each["grants"] for each in waiting(gateway)) == sorted(
        [OTHER, f"http://{UNLISTED}", f"{UNLISTED}:8443", UNLISTED])
    assert [(each["kind"], each["rules"]) for each in grants(gateway)] == [("approval", [UNLISTED])]
    assert outcomes(gateway).count("covered") == 2


def test_a_grant_or_a_rejection_answers_all_that_wait_for_the_host(gateway, session):
    passing = [send(session) for _ in range(2)]
    wait_for(gateway, 2)
    failing = [send(session, OTHER) for _ in range(2)]
    gateway.run("reject", wait_for(gateway, 4)["id"])
    for client in failing:
        refused(client.response(), 403, "approval_denied")
    grant(gateway, UNLISTED)
    assert [client.response().status for client in passing] == [200] * 2


def test_p3_nothing_leaves_before_the_answer_and_no_answer_opens_an_address(gateway, session,
                                                                            origin, resolver):
    host = "inside.example.test"
    resolver.point(host, "127.0.0.1")
    client = send(session, host, way=PLAIN, port=origin.port)
    approval = wait_for(gateway)
    assert not resolver.queries
    gateway.run("approve", "--session", approval["id"])
    refused(client.response(), 403, "address_blocked")
    for local in (origin.host, "localhost", "[::1]"):
        refused(send(session, local, way=PLAIN, port=origin.port).response(), 403, "not_allowed")
    assert not origin.connections and outcomes(gateway) == ["held", "approved"]


def test_p3_this_machines_own_name_is_not_asked_about(gateway, session, origin, resolver):
    name = socket.gethostname().lower()
    if name.split(".")[-1] == "localhost":
        pytest.skip("this machine has no name of its own")
    resolver.point(name, "127.0.0.1")
    refused(send(session, name, way=PLAIN, port=origin.port).response(), 403, "not_allowed")
    assert not origin.connections


def test_the_question_warns_of_a_host_that_the_policy_limits(gateway, session):
    send(session, API)
    assert "opens all of it, with its credentials" in wait_for(gateway)["rules"][0]
    send(session)
    wait_for(gateway, 2)
    assert f"agent coder: unlisted host {UNLISTED}" in [a["rules"][0] for a in waiting(gateway)]


def test_p3_what_a_deny_a_role_or_a_scope_refuses_is_not_asked(gateway):
    gateway.start(allow(unlisted="ask", deny=[API]), {"roles": {"r": {"allow": ["PUT *"]}}})
    refused(send(gateway.session(), API).response(), 403, "denied")
    for flags in (["--role=r"], ["--scope", OPEN]):
        refused(send(gateway.session(*flags)).response(), 403, "not_allowed")
    assert not outcomes(gateway)


def test_an_ask_rule_is_no_unlisted_request(gateway):
    session = gateway.start(allow(unlisted="ask", ask=[f"GET {UNLISTED}"])).session()
    send(session)
    gateway.run("approve", "--session", wait_for(gateway, grants=None)["id"])
    send(session, headers={"X-HTTP-Method-Override": "DELETE"})
    assert len(wait_for(gateway, grants=UNLISTED)["rules"]) == 2


def test_p3_a_stream_ends_with_the_grant_or_rule_that_let_it_pass(gateway, session, origin):
    made = grant(gateway, UNLISTED)
    by_grant, by_rule = open_stream(session, origin), open_stream(session, origin, OPEN)
    gateway.run("allow", "--withdraw", made["id"])
    by_grant()
    gateway.reload(allow())
    by_rule()


def test_an_approved_stream_outlives_a_reload(gateway, session, origin):
    origin.answer(chunked())
    client = send(session)
    gateway.run("approve", wait_for(gateway)["id"])
    head = client.response_head()
    gateway.reload()
    origin.last.stream.send(b"2\r\nok\r\n0\r\n\r\n")
    assert client.read_body(head).body == b"ok"


def test_a_flood_of_hosts_is_bounded(gateway, session, resolver):
    for number in range(64):
        send(session, f"h{number}.example.test", way=PLAIN)
    wait_for(gateway, 64)
    refused(send(session, way=PLAIN).response(), 429, "rate_limited")
    assert not resolver.queries


def test_a_timeout_names_the_command(gateway):
    session = gateway.start(ASKS, {"limits": {"approval_timeout": "50ms"}}).session()
    body = refused(send(session).response(), 403, "approval_timeout")
    assert f"`postern allow --session {session.id} {UNLISTED}`" in body["message"]


def test_explain_knows_it(gateway):
    gateway.configure(ASKS)

    def explain(method, url):
        return json.loads(gateway.run("explain", "coder", method, url, "--json", status=1).stdout)

    answer = explain("GET", f"https://{UNLISTED}/a")
    assert answer["verdict"] == "ask" and "unlisted: ask" in answer["approval"]
    assert explain("CONNECT", f"{UNLISTED}:22")["verdict"] == "not_allowed"
    assert explain("GET", "https://10.0.0.1/")["verdict"] == "not_allowed"


def test_the_flag_of_a_run(box):
    run = LiveRun(box, "--unlisted", "ask")
    run.send(f"curl -s https://{UNLISTED}/")
    run.postern("approve", "--session", wait_for(box.gateway)["id"])
    assert run.answer() == "ok"
    run.postern("reload")
    assert run.sh(f"curl -s https://{UNLISTED}/again") == "ok"
    run.sh(f"curl -s http://{UNLISTED}/unanswered >/dev/null 2>&1 &")
    wait_for(box.gateway)
    assert run.finish().endswith(f"--allow 'GET http://{UNLISTED}/unanswered'\n")
