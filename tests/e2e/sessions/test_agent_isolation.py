"""What one agent's settings open stays closed to the others."""

import json

import pytest

from harness import API, OPEN, bearer, credential, refused

MIRROR = "mirror.corp.test"
UPLOADS = f"{API}/uploads/**"


def two_agents(first, **agents):
    """The order of the file must not matter."""
    return {"agents": {"coder": None, first: agents.pop(first), **agents}}


@pytest.mark.parametrize("first", ["a", "b"])
def test_p3_a_private_registry_is_open_to_its_own_agent_only(gateway, origin, first):
    gateway.resolver.point(MIRROR, "127.0.0.1")
    url = f"https://{MIRROR}:{origin.port}"
    gateway.start(two_agents(first, a={"registry": {"command": ["echo", f"{url}/npm/"]}},
                             b={"allow": [url]}))
    # The first request leaves a connection in the pool, and has had the name looked up.
    assert gateway.session(agent="a").get(f"{url}/npm/left-pad").body == b"ok"
    refused(gateway.session(agent="b").get(f"{url}/npm/left-pad"), 403, "address_blocked")
    assert len(origin.connections) == len(origin.requests) == 1


def test_p3_an_address_that_one_agent_or_a_role_names_is_closed_to_the_rest(gateway, origin):
    url = f"https://{origin.address}"
    gateway.start(two_agents("a", a={"registry": {"command": ["echo", url]}}, named={"allow": url},
                             b={"allow": [f"*:{origin.port}"]}), {"roles": {"r": {"allow": url}}})
    for agent in ["a", "named"]:
        assert gateway.session(agent=agent).get(url).body == b"ok"
    refused(gateway.session("--role", "r", "--scope", url, agent="b").get(url), 403,
            "address_blocked")
    assert "address_blocked" in gateway.run("explain", "b", "GET", url, status=1).stdout


def test_a_reload_that_moves_a_registry_moves_its_exception(gateway, origin):
    gateway.resolver.point(MIRROR, "127.0.0.1")
    url = f"https://{MIRROR}:{origin.port}"
    registry = {"command": ["echo", url]}
    gateway.start(two_agents("a", a={"registry": registry, "allow": url}, b={"allow": url}))
    a, b = gateway.session(agent="a"), gateway.session(agent="b")
    assert a.get(url).body == b"ok"
    gateway.reload({"agents": {"a": {"registry": None}, "b": {"registry": registry}}})
    assert b.get(url).body == b"ok"
    refused(a.get(url), 403, "address_blocked")


def sends_own_key(gateway, agent, host=API):
    response = gateway.session(agent=agent).get(f"https://{host}/uploads/1", bearer("their-own"))
    assert response.error in (None, "foreign_credential")
    return response.error is None


def write_service(gateway, host):
    (gateway.home / "services").mkdir()
    (gateway.home / "services" / "lax.yaml").write_text(json.dumps({
        "credentials": {"lax": {"from": "env:OTHER_SECRET", "hosts": [host], "env": "LAX_KEY",
                                "foreign_ok": [f"{host}/uploads/**"]}},
        "agents": {"lax": {"credentials": ["lax"], "allow": [host]}}}))


@pytest.mark.parametrize("first", ["a", "b"])
def test_the_foreign_ok_of_one_agents_service_lifts_no_guard_for_others(gateway, first):
    write_service(gateway, API)
    gateway.start(two_agents(first, a={"services": ["lax"]}, b={"allow": API},
                             c={"allow": API, "credentials": ["api"]}))
    assert [sends_own_key(gateway, agent) for agent in "abc"] == [True, False, False]


def test_a_service_that_alone_guards_a_host_keeps_its_exception_for_all(gateway):
    write_service(gateway, OPEN)
    gateway.start(two_agents("a", a={"services": ["lax"]}, b={"allow": OPEN}))
    assert sends_own_key(gateway, "b", OPEN)


def test_a_foreign_ok_does_not_lift_the_guard_of_another_agents_own_credential(gateway):
    granted = {"a": ["other"], "b": ["api"], "c": ["api", "other"], "d": []}
    gateway.start(credential("other", hosts=[API], foreign_ok=[UPLOADS]), two_agents(
        "a", **{name: {"allow": API, "credentials": names} for name, names in granted.items()}))
    assert [sends_own_key(gateway, agent) for agent in granted] == [True, False, True, True]


def test_p7_an_optional_credential_keeps_its_guard_while_its_secret_is_missing(gateway):
    gateway.start(credential(source=gateway.write_secret("canary-own-7Hq2LmX9"), optional=True),
                  credential("other", hosts=[API], foreign_ok=[UPLOADS]),
                  two_agents("a", a={"allow": API, "credentials": ["other"]},
                             b={"allow": API, "credentials": ["api"]}))
    assert not sends_own_key(gateway, "b")
    (gateway.home / "secret").unlink()
    gateway.reload()
    assert [sends_own_key(gateway, agent) for agent in "ab"] == [True, False]


def test_scanning_skips_no_place_for_another_agents_foreign_ok(gateway):
    scanning = {"allow": API, "scan": {"requests": "block", "patterns": {"mark": "MARK-[0-9]{4}"}}}
    gateway.start(credential(foreign_ok=[UPLOADS]),
                  credential("other", hosts=[API], foreign_ok=[UPLOADS], places=["header:X-Own"]),
                  two_agents("a", a={**scanning, "credentials": ["other"]},
                             b={**scanning, "credentials": ["api"]}))
    errors = [gateway.session(agent=agent).get(f"https://{API}/uploads/1",
                                               {"X-Own": "MARK-1234"}).error for agent in "ab"]
    assert errors == [None, "content_blocked"]
