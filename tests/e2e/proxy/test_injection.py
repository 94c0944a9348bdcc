"""Where a token becomes the secret, and where it does not. See test_ways_in.py for the basics."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from harness import (API, OPEN, OTHER, OTHER_SECRET, SECRET, allow, basic, bearer, credential,
                     refused, reply)

URL = f"https://{API}"
PLACES = credential(places=["header:X-Billing-Key", "query:key"])
ADD = credential(add="Authorization: Bearer {secret}")


@pytest.mark.parametrize("host", [API, OPEN])
def test_a_placeholder_outside_its_places_passes_unchanged(session, key, origin, host):
    headers = {"User-Agent": f"agent/{key}", "Referer": key, "X-Other": f"Bearer {key}"}
    response = session.request("POST", f"https://{host}/{key}?key={key}", headers, f'"{key}"')
    assert response.status == 200
    request = origin.only()
    assert (request.target, request.body) == (f"/{key}?key={key}", f'"{key}"'.encode())
    assert {name: request.header(name) for name in headers} == headers


def test_other_tokens_in_a_conversation_are_no_reason_to_refuse(session, key, origin):
    history = f"{key} {session.env['OTHER_KEY']} pst_{'x' * 32}"
    assert session.request("POST", URL, {**bearer(key), "X-Note": history}, history).status == 200
    request = origin.only()
    assert request.body.decode() == request.header("X-Note") == history
    assert request.header("Authorization") == f"Bearer {SECRET}"


def test_each_token_serves_only_its_own_host(session, key, origin):
    other = session.env["OTHER_KEY"]
    refused(session.get(f"https://{OTHER}/", bearer(key)), 403, "token_scope")
    refused(session.get(URL, {**bearer(key), "X-Api-Key": other}), 403, "token_scope")
    assert not origin.connections
    session.use(OTHER, "OTHER_KEY")
    assert origin.only().header("Authorization") == f"Bearer {OTHER_SECRET}"


def test_p4_a_token_is_useless_in_another_session(gateway, session, key, origin):
    neighbour = gateway.session()
    assert neighbour.env["API_KEY"] != key
    for token in (key, session.mint()["token"]):
        refused(neighbour.get(URL, bearer(token)), 403, "token_invalid")
    assert not origin.connections


def test_p2_hosts_bind_the_method_path_port_and_scheme_too(gateway, origin):
    rules = allow(API, f"{API}:8443", f"http://{API}")
    session = gateway.start(rules, credential(hosts=[f"GET {API}/v1/**"])).session()
    token = bearer(session.env["API_KEY"])
    for method, url, more in [("POST", f"{URL}/v1/x", {}), ("GET", f"{URL}/v2", {}),
                              ("GET", f"{URL}:8443/v1/x", {}), ("GET", f"http://{API}/v1/x", {}),
                              ("GET", f"{URL}/v1/x", {"X-HTTP-Method-Override": "DELETE"})]:
        refused(session.request(method, url, {**token, **more}), 403, "token_scope")
    assert not origin.connections
    assert session.get(f"{URL}/v1/x", token).status == 200


def test_a_credential_opens_no_host(gateway):
    session = gateway.start(allow(OPEN)).session()
    refused(session.get(URL, bearer(session.env["API_KEY"])), 403, "not_allowed")


def test_a_foreign_key_is_refused_however_it_is_dressed(gateway, origin):
    session = gateway.start(credential(places=["header:Authorization", "query:key"])).session()
    key = session.env["API_KEY"]
    mine = ("Authorization", f"Bearer {key}")
    for target, headers in [
        ("/", {"Private-Token": "theirs"}),
        ("/", [mine, ("Authorization", "Bearer theirs")]),
        ("/", [("AUTHORIZATION", "Bearer theirs"), mine]),
        ("/", [mine, ("X-Goog-Api-Key", "theirs")]),
        ("/", bearer(f"sk-theirs {key}")),
        ("/", bearer(f"{key}, Bearer sk-theirs")),
        ("/", {"Authorization": "Basic !!!"}),
        ("/?key=theirs", [mine]),
        ("/?%6bey=theirs", [mine]),
        (f"/?key={key}&key=theirs", []),
    ]:
        print(target, headers)
        refused(session.get(URL + target, headers), 403, "foreign_credential")
    assert not origin.connections


@pytest.mark.parametrize("login", ["{}:{theirs}", "{theirs}:{}"])
def test_a_foreign_key_beside_the_token_inside_basic_is_refused(session, key, origin, login):
    user, password = login.format(key, theirs="ghp_" + "Ab3" * 12).split(":")
    refused(session.get(URL, {"Authorization": basic(user, password)}), 403, "foreign_credential")
    assert not origin.connections


def test_a_foreign_key_does_not_pass_as_a_trailer(session, key, origin):
    client = session.connect(API)
    client.ask("POST", "/", {**bearer(key), "Transfer-Encoding": "chunked"})
    client.send("1\r\nx\r\n0\r\nX-Api-Key: theirs\r\nCookie: theirs\r\n\r\n")
    client.response()
    assert b"theirs" not in origin.received


def test_a_foreign_key_is_refused_for_an_agent_that_has_no_credential(gateway):
    session = gateway.start({"agents": {"coder": {"credentials": None}}}).session()
    assert "API_KEY" not in session.env
    refused(session.get(URL, bearer("theirs")), 403, "foreign_credential")


@pytest.mark.parametrize("login", ["x-access-token:{}", "{}:", ":{}", "{}:x-oauth-basic"])
def test_basic_is_decoded_swapped_and_encoded_again(session, key, origin, login):
    assert session.get(URL, {"Authorization": basic(*login.format(key).split(":"))}).status == 200
    assert origin.only().header("Authorization") == basic(*login.format(SECRET).split(":"))


def test_a_damaged_token_is_invalid(session, key, origin):
    for token in (key[:-1], key + "x", key[:-1] + ("a" if key[-1] != "a" else "b")):
        refused(session.get(URL, bearer(token)), 403, "token_invalid")
    assert not origin.connections


def test_p2_connection_cannot_take_the_host_from_a_request(session, key, origin):
    response = session.get(URL, {**bearer(key), "Connection": "Host"})
    assert response.status == 400 or origin.only().header("Host") == API


def test_custom_places_replace_the_default_ones(gateway, origin):
    session = gateway.start(PLACES).session()
    key = session.env["API_KEY"]
    assert session.get(URL, bearer(key)).status == 403
    refused(session.get(URL, {"X-Billing-Key": "theirs"}), 403, "foreign_credential")
    assert session.get(URL, {"x-billing-key": key}).status == 200
    assert origin.only().header("X-Billing-Key") == SECRET


def test_a_query_place_gets_the_secret_escaped_and_the_rest_unchanged(gateway, origin):
    session = gateway.start(PLACES).session()
    key = session.env["API_KEY"]
    assert session.get(f"{URL}/p?a=%2f+&key={key}&note={key}").status == 200
    target = origin.only().target
    assert target.startswith("/p?a=%2f+&key=") and target.endswith(f"&note={key}")
    assert dict(parse_qsl(urlsplit(target).query))["key"] == SECRET


def test_add_supplies_the_secret_when_the_client_sends_no_token(gateway, origin):
    session = gateway.start(ADD, credential(hosts=[f"{API}/v1/**"])).session()
    origin.answer(reply(SECRET))
    assert session.get(f"{URL}/v1/x").body == b"*" * len(SECRET)
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"
    assert gateway.records("request")[-1]["credential"] == "api"

    session.get(f"{URL}/v1/x", {"X-Api-Key": session.env["API_KEY"]})
    assert (origin.last.header("X-Api-Key"), origin.last.header("Authorization")) == (SECRET, None)
    for url in (f"{URL}/v2", f"https://{OPEN}/v1/x", f"http://{API}/v1/x"):
        assert session.get(url).status == 200
        assert origin.last.header("Authorization") is None
    refused(session.get(f"{URL}/v1/x", bearer("theirs")), 403, "foreign_credential")


def test_add_serves_only_agents_that_have_the_credential(gateway, origin):
    session = gateway.start(ADD, {"agents": {"guest": {"allow": [API]}}}).session(agent="guest")
    assert session.get(URL).status == 200
    assert origin.only().header("Authorization") is None


def test_a_prefix_shapes_tokens_and_is_swapped_with_them(gateway, origin):
    session = gateway.start(credential(prefix="sk-ant-")).session()
    for token in (session.env["API_KEY"], session.mint()["token"]):
        assert token.startswith("sk-ant-pst_")
        assert session.get(URL, bearer(token)).status == 200
        assert origin.last.header("Authorization") == f"Bearer {SECRET}"


def test_env_may_be_a_list(gateway):
    session = gateway.start(credential(env=["ONE_KEY", "TWO_KEY"])).session()
    session.use(variable="ONE_KEY")
    session.use(variable="TWO_KEY")


@pytest.mark.parametrize("url, kept", [
    (f"{URL}/v1", False), (f"{URL}/uploads/a", True), (f"https://{OPEN}/", True)])
def test_cookies_are_dropped_both_ways_unless_foreign_ok(gateway, origin, url, kept):
    session = gateway.start(credential(foreign_ok=[f"{API}/uploads/**"])).session()
    origin.answer(reply("ok", [("Set-Cookie", "a=1"), ("set-cookie", "b=2")]))
    response = session.get(url, [("Cookie", "c=3"), ("cookie", "d=4")])
    assert origin.only().all("Cookie") == (["c=3", "d=4"] if kept else [])
    assert response.all("Set-Cookie") == (["a=1", "b=2"] if kept else [])


def test_foreign_ok_lets_a_foreign_key_pass_and_still_scrubs(gateway, origin):
    session = gateway.start(credential(foreign_ok=[f"{API}/uploads/**"])).session()
    session.use()
    origin.answer(reply(SECRET))
    assert session.get(f"{URL}/uploads/a", bearer("theirs")).body == b"*" * len(SECRET)
    assert origin.last.header("Authorization") == "Bearer theirs"
    refused(session.get(f"{URL}/v1", bearer("theirs")), 403, "foreign_credential")


def test_user_is_the_only_name_that_may_stand_beside_the_token(gateway, origin):
    user = "AC" + "0123456789abcdef" * 2
    session = gateway.start(credential(user=user)).session()
    key = session.env["API_KEY"]
    refused(session.get(URL, {"Authorization": basic("bob", key)}), 403, "foreign_credential")
    assert session.get(URL, {"Authorization": basic(user, key)}).status == 200
    assert origin.only().header("Authorization") == basic(user, SECRET)


@pytest.mark.parametrize("how, cookies", [
    ({"places": ["header:Cookie"]}, lambda key: {"Cookie": f"session={key}"}),
    ({"add": "Cookie: session={secret}"}, lambda key: {}),
], ids=["swapped", "added"])
def test_a_credential_can_be_a_cookie(gateway, origin, how, cookies):
    session = gateway.start(credential(**how)).session()
    assert session.get(URL, cookies(session.env["API_KEY"])).status == 200
    assert origin.only().header("Cookie") == f"session={SECRET}"
