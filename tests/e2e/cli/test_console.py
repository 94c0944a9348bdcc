"""The console at the level of HTTP. tests/interop has the browser's side."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import ssl

import pytest

from harness import API, OPEN, TIMEOUT, UNLISTED, allow, eventually, process, refused
from harness.console import CONSOLE_ON, Console
from harness.container import Container
from harness.gateway import ROOT
from harness.namespace import enter_own_network

PAGE = sorted((ROOT / "cli/console/page").iterdir())


@pytest.fixture
def console(gateway):
    """The token is a canary from here on, so the test fails if a log or a file has it."""
    gateway.start(CONSOLE_ON)
    console = Console(gateway.admin("GET", "/v1/console").json()["url"])
    gateway.canaries.add(console.token)
    return console


def error_of(response):
    return response.status, json.loads(response.body)["error"]


def requests_in(recent):
    return [record for record in recent["records"] if record["event"] == "request"]


def test_it_is_off_unless_it_is_set(gateway):
    assert "listen: {console:" in gateway.start().run("console", status=1).stderr
    assert "console" not in gateway.stderr


def test_the_command_prints_a_link_that_lasts_until_a_restart(gateway):
    gateway.start(CONSOLE_ON)
    link = gateway.run("console").stdout
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#token=[A-Za-z0-9]{40}\n", link)
    assert json.loads(gateway.run("console", "--json").stdout) == [
        {"instance": gateway.instance, "url": link.strip()}]
    old = Console(link)
    assert old.read("/v1/instance")["id"] == gateway.instance
    assert f"{old.origin}; `postern console" in gateway.stderr and old.token not in gateway.stderr

    gateway.restart()
    new = Console(gateway.run("console").stdout)
    assert new.call("GET", "/v1/instance", Authorization=f"Bearer {old.token}").status == 401


def test_all_but_the_page_needs_the_token_in_its_header(gateway, console):
    session, token = gateway.session(), console.token
    near = token[:-1] + ("a" if token[-1] != "a" else "b")
    for given in (None, "", "Bearer", token, f"Basic {token}", f"Bearer {near}",
                  f"Bearer {token[:-1]}", f"Bearer {token}a"):
        for method, path in [("GET", "/v1/recent/0"), ("GET", f"/v1/sessions?token={token}"),
                             ("DELETE", f"/v1/sessions/{session.id}"), ("POST", "/")]:
            response = console.call(method, path, Authorization=given, Cookie=f"token={token}")
            assert error_of(response) == (401, "login_required")
    session.use()


def test_only_its_own_host_is_served(console):
    port = console.address[1]
    for host in (None, "", f"rebound.example.test:{port}", f"localhost.example.test:{port}",
                 "127.0.0.1", f"127.0.0.1:{port - 1}", f"127.0.0.2:{port}"):
        for path in ("/", "/v1/sessions"):
            response = console.call("GET", path, Host=host, Origin=None)
            assert error_of(response) == (403, "wrong_host")
    assert console.call("GET", "/", Host=f"localhost:{port}", Origin=None).status == 200


def test_only_its_own_origin_may_act(gateway, console):
    path = f"/v1/sessions/{gateway.session().id}"
    for origin in ("null", "http://127.0.0.1", f"https://{console.host}", f"{console.origin}0",
                   f"http://other.example.test:{console.address[1]}"):
        for method in ("GET", "DELETE", "OPTIONS"):
            assert error_of(console.call(method, path, Origin=origin)) == (403, "wrong_origin")
    assert error_of(console.call("DELETE", path, Origin=None)) == (403, "wrong_origin")
    assert console.call("DELETE", path).status == 204
    assert console.read("/v1/sessions") == []


def test_every_answer_has_the_strict_headers_and_no_cookie(console):
    for response in (console.call("GET", "/"), console.call("GET", "/v1/sessions"),
                     console.call("GET", "/nothing"), console.call("GET", "/", Host="other.test")):
        policy = dict(part.split(" ", 1)
                      for part in response.headers["Content-Security-Policy"].split("; "))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert set(policy.values()) == {"'self'", "'none'"}
        for name in ("default-src", "frame-ancestors", "base-uri", "form-action"):
            assert policy[name] == "'none'"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["Cache-Control"] == "no-store"
        assert not re.search("set-cookie|access-control", str(response.headers), re.I)


def test_the_page_is_embedded_and_names_no_other_site(console):
    for path in PAGE:
        response = console.call("GET", f"/{path.name}", Authorization=None, Origin=None)
        assert response.body == path.read_bytes()
        assert not re.search(rb"//(?!www\.w3\.org/2000/svg)\w", response.body)


def test_the_rest_of_the_admin_api_is_out_of_reach(gateway, console):
    session = f"/v1/sessions/{gateway.session().id}"
    for method, path in [("POST", "/v1/sessions"), ("GET", session), ("POST", f"{session}/renew"),
                         ("POST", f"{session}/narrow"), ("POST", "/v1/reload"),
                         ("GET", "/v1/console"), ("POST", "/v1/sandbox"), ("GET", "/metrics")]:
        response = console.call(method, path)
        assert response.status in (404, 405), path
    assert b"pst_" not in console.call("GET", "/v1/sessions").body


def test_it_pauses_resumes_approves_and_rejects(gateway, console, origin):
    gateway.reload(allow(API, ask=[f"POST {API}"]))
    session = gateway.session()
    for verb, is_paused in (("pause", True), ("resume", False)):
        assert console.call("POST", f"/v1/sessions/{session.id}/{verb}").status == 204
        assert console.read("/v1/sessions")[0]["paused"] == is_paused

    for verb, status in (("reject", 403), ("approve", 200)):
        client = session.connect(API)
        client.ask("POST", f"/{verb}", body="hello")
        held, = eventually(lambda: console.read("/v1/approvals"), "a held request")
        assert console.call("POST", f"/v1/approvals/{held['id']}/{verb}").status == 204
        assert client.response().status == status
    assert origin.only().target == "/approve"


def test_an_agent_that_may_reach_the_address_cannot_use_it(gateway, console):
    gateway.reload(allow(f"http://{console.host}"),
                   {"network": {"pin": {console.host: console.host}}})
    session = gateway.session()
    headers = {"Host": console.host, "Origin": console.origin}
    for method, path in (("GET", "/v1/approvals"), ("POST", f"/v1/sessions/{session.id}/resume")):
        response = session.dial().request(method, console.origin + path, headers)
        assert (response.status, response.json()["error"]) == (401, "login_required")
    assert session.call("GET", "/v1/console").status == 404


def test_recent_requests_come_once_with_counts_and_a_rule(gateway, console):
    session = gateway.session()
    session.get(f"https://{OPEN}/{session.env['API_KEY']}?private")
    refused(session.get(f'https://{UNLISTED}/,"verdict":"allow"'), 403, "not_allowed")
    hint = refused(session.get(f"https://{UNLISTED}/a/*"), 403, "not_allowed")["hint"]

    recent = console.read("/v1/recent/0")
    first, _, last = requests_in(recent)
    assert (first["path"], "hint" in first) == ("/pst_" + "*" * 32, False)
    assert last["hint"] == hint == f"GET {UNLISTED}/a/%2A"
    assert [sum(column) for column in zip(*recent["traffic"])] == [1, 2]
    assert requests_in(console.read(f"/v1/recent/{recent['next']}")) == []


@pytest.mark.parametrize("count, path", [(2100, "/"), (300, "/" + "a" * 8000)], ids=["many", "big"])
def test_it_keeps_only_the_latest_records(gateway, console, count, path):
    client = gateway.session().connect(OPEN)
    for _ in range(count):
        client.get(path)
    client.get("/last")
    response = console.call("GET", "/v1/recent/0")
    recent = json.loads(response.body)
    assert recent["first"] > 0 and requests_in(recent)[-1]["path"] == "/last"
    assert len(recent["records"]) <= 4096 and len(response.body) < 2.01 * 2**20
    assert sum(allowed for allowed, _ in recent["traffic"]) == count + 1


def test_a_large_body_is_dropped(console):
    with pytest.raises(ConnectionError):
        console.call("POST", "/v1/approvals/none/approve", "a" * 2000)
    assert console.read("/v1/sessions") == []


def test_connections_over_the_limit_wait_and_agents_do_not(gateway, console):
    session = gateway.session()
    request = f"HEAD / HTTP/1.1\r\nHost: {console.host}\r\n\r\n".encode()
    with contextlib.ExitStack() as stack:
        *served, extra = [stack.enter_context(socket.create_connection(console.address, TIMEOUT))
                          for _ in range(65)]
        for sock in (extra, *served):
            sock.sendall(request)
        assert all(sock.recv(4096).startswith(b"HTTP/1.1 200") for sock in served)
        session.use()
        with pytest.raises(BlockingIOError):
            extra.setblocking(False)
            extra.recv(1)
        # The server finds them all gone in one turn, after which no event wakes it.
        os.kill(gateway.children["postern-console"], signal.SIGSTOP)
        for sock in served:
            sock.close()
        os.kill(gateway.children["postern-console"], signal.SIGCONT)
        extra.settimeout(8)  # the idle timer wakes it after 10 seconds in any case
        assert extra.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_dead_web_server_is_replaced_and_keeps_its_link(gateway, console):
    session = gateway.session()
    session.use()
    os.kill(gateway.children["postern-console"], signal.SIGKILL)
    gateway.wait_for_log("the console's web server died, and has been started again")
    assert len(requests_in(console.read("/v1/recent/0"))) == 1
    gateway.children["postern-console"] = process.children(gateway.process.pid)["postern-console"]
    session.use()


def test_the_page_is_served_while_the_broker_is_stopped(gateway, console):
    os.kill(gateway.broker_pid, signal.SIGSTOP)
    try:
        assert console.call("GET", "/").status == 200
    finally:
        os.kill(gateway.broker_pid, signal.SIGCONT)


def test_a_new_broker_gets_a_new_link(gateway, console):
    gateway.kill_child("postern-broker")
    gateway.wait_for_log("(?s)ready on.*ready on")
    gateway.children = process.children(gateway.process.pid)
    new = Console(gateway.run("console").stdout)
    assert new.token != console.token and new.read("/v1/sessions") == []


def test_an_id_cannot_name_another_call(gateway, console):
    session = gateway.session()
    for path in (f"/v1/sessions/{session.id}%2Fpause", f"/v1/sessions/{session.id}/renew#/pause"):
        assert b"the console has no such path" in console.call("POST", path).body


def test_recent_requests_follow_the_log_into_its_next_file(gateway, console):
    gateway.reload({"audit": {"rotate": "64K"}})
    client = gateway.session().connect(OPEN)
    paths = [f"/{number}/{'a' * 8000}" for number in range(20)]
    for path in paths:
        client.get(path)
    assert len(list((gateway.state / "audit").iterdir())) > 1
    assert [request["path"] for request in requests_in(console.read("/v1/recent/0"))] == paths


def with_tls(cert, key):
    return {"listen": {"console": {"address": "127.0.0.1:0", "cert": str(cert), "key": str(key)}}}


@pytest.mark.parametrize("name", ["console.example.test", "127.0.0.1"])
def test_with_tls_it_answers_to_the_names_of_its_certificate(gateway, authority, name):
    pem = authority.issue("*.wild.example.test", name)
    link = gateway.start(with_tls(pem, pem)).run("console").stdout
    assert link.startswith(f"https://{name}:")
    console = Console(link, ssl.create_default_context(cafile=authority.path))
    assert console.read("/v1/sessions") == []
    assert console.call("GET", "/v1/sessions", Authorization=None).status == 401
    assert error_of(console.call("GET", "/", Host="other.example.test")) == (403, "wrong_host")
    plain = f"http://{console.host}"
    assert error_of(console.call("GET", "/", Origin=plain)) == (403, "wrong_origin")
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        Console(link).call("GET", "/")


def test_a_console_that_cannot_start_stops_serve(gateway, authority):
    def said(change):
        gateway.configure({"listen": None}, change)
        return gateway.run("serve", "--listen", "127.0.0.1:0", status=1).stderr

    pem = authority.issue("localhost")
    assert "is not the key of" in said(with_tls(pem, authority.issue("localhost")))
    assert "holds no certificate" in said(with_tls(gateway.config, pem))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"console: cannot listen on {address}" in said({"listen": {"console": address}})


@pytest.mark.parametrize("setting, error", [
    ("0.0.0.0:8791", "needs TLS"),
    ({"address": "[::]:8791"}, "needs TLS"),
    ({"address": "0.0.0.0:8791", "cert": "a.pem"}, "go together"),
    ({"cert": "a.pem", "key": "a.key"}, "address"),
    ("8791", "not an IP address and a port"),
])
def test_check_finds_errors(gateway, setting, error):
    gateway.configure({"listen": {"console": setting}})
    assert error in gateway.run("check", status=2).stderr


PROBE = """
import socket, sys
print("up", flush=True)
print(socket.socket().connect_ex(("127.0.0.1", int(input()))) != 0)
"""


@pytest.mark.parametrize("flags", [["--console"], ["--console", "localhost:0"]], ids=" ".join)
def test_a_run_has_a_console_that_its_sandbox_cannot_reach(box, flags):
    run = box.start("/usr/bin/python3", "-c", PROBE, flags=flags)
    assert run.stdout.readline() == "up\n"
    console = Console(box.host(box.postern, "console").stdout)
    assert console.read("/v1/instance")["mode"] == "run"
    out, said = run.communicate(f"{console.address[1]}\n", TIMEOUT)
    assert out == "True\n" and console.origin in said and console.token not in said


def test_a_run_ignores_the_policy_s_console_and_hides_its_key(box):
    key = box.write("console.key", "made-up key")
    box.gateway.configure(with_tls(key, key))
    done = box.run("cat", key)
    assert done.stdout == "" and "the console is at" not in done.stderr


def test_the_flag_does_not_take_the_command_for_an_address(box):
    done = box.host(box.postern, "run", "--agent", "coder", "--console", "echo", "a:1")
    assert done.stdout == "a:1\n" and "the console is at" in done.stderr


def test_a_run_s_console_stays_on_loopback(request, tmp_path, gateway):
    if enter_own_network(request, tmp_path):
        done = gateway.run("run", "--workspace=none", "--console=192.0.2.1:0", "true", status=125)
        assert "not on loopback" in done.stderr


def test_an_agent_that_shares_a_container_s_network_cannot_reach_it(gateway, programs):
    container = Container(gateway, programs)
    run = container.start("run", "--agent", "coder", "--console", "127.0.0.1:8791", "--",
                          "/usr/bin/python3", "-ISc", PROBE)
    assert run.stdout.readline() == "up\n"
    neighbour = container.neighbour("/usr/bin/python3", "-ISc", PROBE)
    assert neighbour.communicate("8791\n", TIMEOUT)[0] == "up\nFalse\n"
    assert run.communicate("8791\n", TIMEOUT)[0] == "True\n"
