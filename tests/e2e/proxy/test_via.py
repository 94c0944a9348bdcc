"""`network.via`: upstreams are reached through a company's proxy, whose password no agent sees."""

import contextlib

import pytest

from harness import (API, HTTP2, OPEN, SECRET, allow, basic, bearer, credential, refused, reply,
                     stars)
from harness.sandbox import Box
from harness.tinyproxy import PASSWORD, USER, Tinyproxy
from harness.websocket import TEXT, UPGRADE, frame, read_message, switch

DATABASE = "db.example.test"
LOGIN = basic(USER, PASSWORD)


@pytest.fixture
def company(tmp_path):
    with contextlib.closing(Tinyproxy(tmp_path, API, OPEN, DATABASE)) as proxy:
        yield proxy


@pytest.fixture
def via(gateway, origin):
    """Configures the gateway. No name has a pin, and the gateway's resolver knows none."""
    def configure(url, password=PASSWORD, **keys):
        gateway.env["VIA_PASSWORD"] = password
        gateway.canaries |= {password, LOGIN}
        port = origin.port
        gateway.configure(
            {"credentials": {"other": None}}, credential(hosts=[f"{API}:{port}"]),
            allow(f"{API}:{port}", f"http://{OPEN}:{port}", f"tcp://{DATABASE}:{port}",
                  credentials=["api"]),
            {"network": {"pin": None, "via": {"url": url, "user": USER,
                                              "password": "env:VIA_PASSWORD", **keys}}})
        return gateway

    return configure


def test_https_plain_http_and_tunnels_all_go_through_it(via, company, origin, resolver):
    session, port = via(company.url).start().session(), origin.port
    origin.speak_http2().answer(reply(SECRET))
    client = session.connect(API, HTTP2, port)
    for _ in range(2):
        assert client.get("/", bearer(session.env["API_KEY"])).body == stars(SECRET)
    assert origin.last.header("Authorization") == f"Bearer {SECRET}"

    origin.answer(reply("ok"))
    assert session.get(f"http://{OPEN}:{port}/a?b").body == b"ok"
    assert session.open_tunnel(DATABASE, port).get("/opaque").body == b"ok"
    assert origin.targets == ["/", "/", "/a?b", "/opaque"]
    assert company.requests == [
        f"CONNECT {API}:{port}", f"GET http://{OPEN}:{port}/a?b", f"CONNECT {DATABASE}:{port}"]
    assert not resolver.queries
    assert not [request for request in origin.requests if request.header("Proxy-Authorization")]


def test_a_plain_websocket_gets_a_tunnel(via, company, origin):
    origin.answer(switch() + frame(TEXT, "hello"))
    session = via(company.url).start().session()
    client = session.open_tunnel(OPEN, origin.port)
    assert client.get("/", {"Host": f"{OPEN}:{origin.port}", **UPGRADE}).status == 101
    assert read_message(client) == (TEXT, b"hello")
    assert company.requests == [f"CONNECT {OPEN}:{origin.port}"]


def test_a_wrong_password_is_explained(via, company, origin):
    session = via(company.url, "canary-wrong-password").start().session()
    body = refused(session.get(f"https://{API}:{origin.port}/"), 502, "upstream_failed")
    assert "password" in body["hint"] and "network.via" in body["message"]
    refused(session.dial().tunnel(f"{DATABASE}:{origin.port}"), 502, "upstream_failed")
    assert not origin.connections


def test_a_host_that_bypasses_it_is_dialled_and_guarded_as_usual(via, company, origin, resolver):
    resolver.point(API, "127.0.0.1")
    gateway = via(company.url, bypass=[API]).start()
    session, url = gateway.session(), f"https://{API}:{origin.port}/"
    assert session.get(url).error == "address_blocked"
    gateway.reload({"network": {"private": [API]}})
    assert session.get(url).body == b"ok"
    assert company.requests == []


def test_no_answer_of_the_proxy_shows_its_password(via, origin):
    """The origin plays a proxy whose error pages quote the request."""
    session = via(f"http://{origin.address}").start().session()
    for status in ("407 Login", "503 Sorry"):
        origin.answer(reply(f"{LOGIN} {PASSWORD}", {"Proxy-Authenticate": "Basic"}, status))
        for url in (f"http://{OPEN}", f"https://{API}"):
            response = session.get(f"{url}:{origin.port}/")
            assert origin.last.header("Proxy-Authorization") == LOGIN
            assert response.status in (502, 503) and not response.header("Proxy-Authenticate")
            assert PASSWORD.encode() not in response.everything
            assert LOGIN[-16:].encode() not in response.everything


def test_the_certificate_behind_it_is_still_verified(via, company, origin, authority):
    origin.context_for = lambda _: authority.server_context(OPEN)
    session = via(company.url).start().session()
    refused(session.get(f"https://{API}:{origin.port}/"), 502, "upstream_tls")


def test_a_run_goes_through_it_and_cannot_see_its_password(via, company, origin, programs):
    box = Box(via(company.url), programs, "user")
    done = box.sh(f'env; curl -fsS --oauth2-bearer "$API_KEY" https://{API}:{origin.port}/')
    assert done.stdout.endswith("ok") and PASSWORD not in done.stdout
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert company.requests == [f"CONNECT {API}:{origin.port}"]
