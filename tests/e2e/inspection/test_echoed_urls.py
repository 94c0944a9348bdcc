"""A URL in a response's header that repeats the secret gets a token, so the next step works."""

import base64
from urllib.parse import quote

import pytest

from harness import API, OPEN, SECRET, bearer, credential, reply, stars

QUOTED = quote(SECRET, safe="")


@pytest.fixture
def session(gateway):
    return gateway.start(credential(places=["header:Authorization", "query:key"])).session()


def test_the_second_step_of_an_upload_works(gateway, session, key, origin):
    def start_upload(request, stream):
        url = f"https://{API}{request.target}&upload_id=7"
        stream.send(reply("", {"X-Goog-Upload-URL": url}))

    origin.answer(start_upload)
    url = session.request("POST", f"https://{API}/upload?key={key}").header("X-Goog-Upload-URL")
    assert url == f"https://{API}/upload?key={key}&upload_id=7"
    assert gateway.wait_for_record("response")["redactions"] == 1
    assert session.request("PUT", url, {}, "data").status == 200
    assert origin.last.target == f"/upload?key={QUOTED}&upload_id=7"


@pytest.mark.parametrize("name, value", [
    ("Location", "/next?key={}"),
    ("Location", "next?a=1&key={}#top"),
    ("Link", f'<https://{API}/2?key={{0}}>; rel="next", <https://{API}/9?key={{0}}>; rel="last"'),
    ("Location", f"https://git:{{}}@{API}/repo"),
    ("Refresh", f"0; url=https://{API}/?key={{}}"),
])
@pytest.mark.parametrize("spelling", [SECRET, QUOTED], ids=["plain", "percent"])
def test_any_headers_url_gets_the_placeholder(session, key, origin, name, value, spelling):
    origin.answer(reply("", {name: value.format(spelling)}))
    assert session.use().header(name) == value.format(key)


def test_p1_all_else_gets_stars(session, origin):
    url = f"https://{API}/?key="
    encoded = base64.b64encode(SECRET.encode()).decode()
    origin.answer(reply(url + SECRET, {"X-Echo": f"{url}1 {SECRET}", "Location": url + encoded}))
    response = session.use()
    assert response.body == url.encode() + stars(SECRET)
    assert response.header("X-Echo") == f"{url}1 {stars(SECRET).decode()}"
    assert response.header("Location") == url + stars(encoded).decode()


@pytest.mark.parametrize("start", ["https://", "//"])
def test_a_redirect_to_another_host_gets_stars_and_works(session, origin, start):
    origin.answer(reply("", {"Location": f"{start}{OPEN}/file?key={QUOTED}"}))
    location = session.use().header("Location")
    assert location == f"{start}{OPEN}/file?key={stars(QUOTED).decode()}"
    assert session.get("https://" + location.removeprefix(start)).status == 200


def test_a_token_that_is_used_up_leads_to_the_placeholder(session, key, origin):
    origin.answer(reply("", {"Location": f"/next?key={QUOTED}"}))
    token = session.mint(uses=1)["token"]
    assert session.get(f"https://{API}/", bearer(token)).header("Location") == f"/next?key={key}"


def test_p4_a_revoked_placeholder_is_not_handed_out(gateway, session, origin):
    session.use()
    token = session.mint()["token"]
    placeholder = gateway.wait_for_record("request", credential="api")["token_id"]
    assert gateway.admin("DELETE", f"/v1/tokens/{placeholder}").status == 204
    origin.answer(reply("", {"Location": f"/next?key={QUOTED}"}))
    assert session.get(f"https://{API}/", bearer(token)).header("Location") == f"/next?key={token}"


def test_it_works_after_a_restart(gateway, session, key, origin):
    gateway.restart()
    origin.answer(reply("", {"Location": f"/next?key={QUOTED}"}))
    assert session.use().header("Location") == f"/next?key={key}"
