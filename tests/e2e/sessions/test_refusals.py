"""A refusal says what was refused, why, and which rule would allow it."""

import re

import pytest

from harness import API, BUILD, OPEN, UNLISTED, allow, bearer, refused


def test_a_refusal_names_its_record(gateway, session, key):
    response = session.get(f"https://{UNLISTED}/a/{key}?private=1")
    body = refused(response, 403, "not_allowed")
    assert body.keys() >= {"error", "message", "hint", "request_id"}
    assert response.header("Content-Type").startswith("application/json")
    assert response.header("Proxy-Status").startswith("postern;")
    [record] = gateway.records("request", id=body["request_id"])
    assert (record["session"], record["agent"], record["host"]) == (session.id, "coder", UNLISTED)
    assert record["path"].startswith("/a/") and "private" not in repr(record)


@pytest.mark.parametrize("method, url", [
    ("GET", f"https://{UNLISTED}/"),
    ("POST", f"https://{UNLISTED}/v1/things?page=2"),
    ("DELETE", f"http://{UNLISTED}/a/b/"),
    ("GET", f"http://{UNLISTED}:8080/a"),
    ("GET", f"https://{UNLISTED}/@scope%2fname"),
    ("PROPFIND", f"https://{UNLISTED}/a%20b/%7Ec;v=1"),
    ("GET", f"https://{UNLISTED}/a*b/**/c"),
])
def test_the_hint_is_a_rule_that_allows_the_request_and_not_all(gateway, session, method, url):
    hint = refused(session.request(method, url), 403, "not_allowed")["hint"]
    gateway.reload(allow(hint))
    assert session.request(method, url).status == 200
    refused(session.request("PUT", url), 403, "not_allowed")


def test_the_hint_of_a_refused_connect_opens_the_port(gateway, session):
    hint = refused(session.dial().tunnel(f"{UNLISTED}:8443"), 403, "not_allowed")["hint"]
    gateway.reload(allow(hint))
    assert session.get(f"https://{UNLISTED}:8443/").status == 200


def test_a_denial_records_the_deciding_rule(gateway):
    session = gateway.start(allow(API, deny=[f"{API}/admin/**"])).session()
    body = refused(session.get(f"https://{API}/admin/x"), 403, "denied")
    [record] = gateway.records("request", id=body["request_id"])
    assert record["verdict"] == "deny" and f"{API}/admin/**" in record["rule"]


def test_a_deny_rule_covers_every_scheme_and_port(gateway):
    session = gateway.start(allow(f"http://{API}", f"{API}:8443", deny=[API])).session()
    refused(session.get(f"http://{API}/"), 403, "denied")
    response = session.dial().tunnel(f"{API}:8443")
    if response.status == 200:
        response = session.get(f"https://{API}:8443/")
    refused(response, 403, "denied")


def test_what_the_agent_sent_stays_text_in_a_refusal(session):
    response = session.get(f'https://{UNLISTED}/"%0d%0aX-Evil:1/\xff<script>')
    assert response.json()["error"] == response.error and response.header("X-Evil") is None


def test_a_connection_outlives_a_refusal(session):
    client = session.connect(API)
    refused(client.get("/", bearer("theirs")), 403, "foreign_credential")
    assert client.get().status == 200


def test_trace_is_refused_even_as_an_override(session, origin):
    for method, headers in [("TRACE", {}), ("trace", {}), ("POST", {"X-HTTP-Method": "TRACE"})]:
        response = session.request(method, f"https://{OPEN}/", headers)
        assert response.status in (400, 403) and response.error
    assert not origin.connections


def paste(gateway, text):
    """Runs the command that a refusal or a notice gives, in a real shell."""
    [command] = re.findall(r"`(postern allow --session [^`]*)`", text)
    gateway.execute(["bash", "-c", command], {**gateway.env, "PATH": f"{BUILD}:/usr/bin:/bin"})


ODD_PATHS = ["/", "/it's/$HOME/$(id)/`id`", "/a*b/**/c", "/:id/[x]/a\\b/!!", "/a,", "/{$}", "//a",
             "/caf%C3%A9;v=1/%2f", "/t/pst_" + "a" * 32]


@pytest.mark.parametrize("origin_of", [f"https://{UNLISTED}", f"http://{UNLISTED}:8080"])
def test_the_command_for_a_limited_host_allows_that_request_alone(gateway, origin_of):
    session = gateway.start(allow(f"GET {origin_of}/listed")).session()
    for path, headers in [*((path, {}) for path in ODD_PATHS), ("/o", {"X-HTTP-Method": "patch"})]:
        url = origin_of + path
        paste(gateway, refused(session.get(url, headers), 403, "not_allowed")["message"])
        assert session.get(url, headers).status == 200, path
        refused(session.get(f"{origin_of}/other"), 403, "not_allowed")
        refused(session.request("PUT", url), 403, "not_allowed")


@pytest.mark.parametrize("host", [UNLISTED, "get", "--x.example.test"])
def test_the_command_for_a_forgotten_host_allows_all_of_it(gateway, origin, host):
    session = gateway.start({"network": {"pin": {host: origin.address}}}).session()
    for scheme in ("http", "https")[:2 if host == UNLISTED else 1]:
        message = refused(session.get(f"{scheme}://{host}/a"), 403, "not_allowed")["message"]
        assert "Postern refused" in message and "ask the user" in message
        paste(gateway, message)
        assert session.request("PUT", f"{scheme}://{host}/b").status == 200
    paste(gateway, refused(session.dial().tunnel(f"{host}:8443"), 403, "not_allowed")["message"])
    assert session.dial().tunnel(f"{host}:8443").status == 200


def test_the_command_for_a_credentials_host_names_one_request(gateway):
    session = gateway.start(allow()).session()
    paste(gateway, refused(session.get(f"https://{API}/a"), 403, "not_allowed")["message"])
    assert [session.get(f"https://{API}/{path}").status for path in "ab"] == [200, 403]


def test_the_commands_for_localhost_reach_the_users_server(gateway, session, origin):
    place = f"localhost:{origin.port}"
    message = refused(session.dial().tunnel(place), 403, "not_allowed")["message"]
    assert message.endswith(f" tcp://{place}`")
    plain = refused(session.get(f"http://{place}/a"), 403, "not_allowed")["message"]
    assert plain.endswith(f" http://{place}`")
    paste(gateway, plain)
    assert session.get(f"http://{place}/b").status == 200
    paste(gateway, message)
    assert session.open_tunnel("localhost", origin.port).get().status == 200


def test_a_client_that_shows_only_the_status_line_shows_the_command(gateway, session):
    fetch = ["/usr/bin/python3", "-c",
             f"import urllib.request as u; u.urlopen('https://{UNLISTED}:8443/')"]
    paste(gateway, session.run(*fetch, status=1).stderr.splitlines()[-1])
    session.run(*fetch)


def test_no_command_is_offered_where_none_would_help(gateway):
    gateway.start(allow(deny=[API]), {"roles": {"r": {"allow": [OPEN]}}})
    plain, with_role = gateway.session(), gateway.session("--role=r")
    for response, why in [(plain.get(f"https://{API}/"), "beats a deny rule"),
                          (plain.dial().tunnel(f"{API}:8443"), "beats a deny rule"),
                          (with_role.get(f"https://{UNLISTED}/"), "beats a role"),
                          (plain.get("http://127.0.0.1:9/"), "suggests no rule"),
                          (with_role.dial().tunnel(f"{UNLISTED}:8443"), "beats a role")]:
        message = response.json()["message"]
        assert "Postern refused" in message and why in message and "--session" not in message
    assert not any("suggestion" in record for record in gateway.records("request"))
    assert gateway.records("request", by="role", method="GET")
