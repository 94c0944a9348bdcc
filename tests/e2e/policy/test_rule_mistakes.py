"""A rule that looks right either does what it seems to, or is an error that shows what to write."""

import json

import pytest

from harness import API, OPEN, allow, credential, eventually, refused


def verdict(gateway, path, *flags, method="GET"):
    done = gateway.run("explain", "coder", method, f"https://{OPEN}{path}", "--json", *flags,
                       status=None)
    return json.loads(done.stdout)["verdict"]


def check_errors(gateway):
    done = gateway.run("check", status=None)
    assert done.returncode, done.stdout
    return done.stdout + done.stderr


def test_p3_a_deny_that_ends_in_a_slash_covers_all_below(gateway, origin):
    gateway.start(allow(OPEN, deny=[f"{OPEN}/admin/"]),
                  {"roles": {"careful": {"deny": ["DELETE */users/*/"]}}})
    session = gateway.session("--role", "careful")
    for path in ["/admin", "/admin/", "/admin/users", "/Admin/users/7/"]:
        refused(session.get(f"https://{OPEN}{path}"), 403, "denied")
        assert verdict(gateway, path) == "deny"
    refused(session.request("DELETE", f"https://{OPEN}/users/7/keys"), 403, "denied")
    assert not origin.connections
    assert session.get(f"https://{OPEN}/administrators").body == b"ok"


def test_an_ask_that_ends_in_a_slash_holds_all_below(gateway, origin):
    session = gateway.start(allow(OPEN, ask=[f"POST {OPEN}/charges/"])).session()
    connection = session.connect(OPEN)
    connection.ask("POST", "/charges/7/refunds", body="")
    [approval] = eventually(lambda: gateway.admin("GET", "/v1/approvals").json(), "an approval")
    assert not origin.connections
    gateway.run("approve", approval["id"])
    assert connection.response().body == b"ok"


def test_a_preset_and_a_flag_read_a_final_slash_alike(box, origin):
    services = box.gateway.home / "services"
    services.mkdir()
    (services / "mine.yaml").write_text(
        json.dumps({"agents": {"mine": {"allow": [OPEN], "deny": [f"{OPEN}/a/"]}}}))
    box.gateway.configure(allow(services=["mine"]))
    box.sh(f"curl -s https://{OPEN}/a/x https://{OPEN}/b/x https://{OPEN}/c/x",
           flags=["--deny", f"{OPEN}/b/"])
    assert origin.targets == ["/c/x"]


def test_a_final_slash_widens_no_grant(gateway):
    gateway.configure(allow(f"{OPEN}/a/", f"{OPEN}/b/**"))
    assert [verdict(gateway, path) for path in ["/a/", "/a/x"]] == ["allow", "not_allowed"]
    assert verdict(gateway, "/b/x", "--scope", f"{OPEN}/b/") == "not_allowed"


ONE_SEGMENT, ALL_BELOW = "write * for", "/a/** for all below"
FOREIGN = {
    **dict.fromkeys(["/charges/:id/refunds", "/a/b.:format", "/@:user", "/a/{id}", "/a/<int:id>",
                     "/a/$ID", "/a/$1", "/a/$userId", "/a/${ID}", "/a/$(ID)", "/a/%s/b", "/a/%d",
                     "/a/%(id)s", "/a/%"], ONE_SEGMENT),
    **dict.fromkeys(["/admin/.*", "/admin/.+", "/a/(.*)", "/a-.*/b", "/a/[0-9]+",
                     "/a/[^/]+", "/a/[id]", r"/a/\d+", "/(a|b)", "/a|b", "/(a)", "/!(a)", "/a$",
                     "/a/...", "/a/\u2026", "/a/*path"], ALL_BELOW),
    "/a,b.test/c": "one rule for each entry",
    "/a,/b": "one rule for each entry",
    "/a,https://b.test": "one rule for each entry",
    '/a"': "stray",
}
FOREIGN_RULES = {
    **{OPEN + path: said for path, said in FOREIGN.items()},
    f"^{OPEN}/a": "not a regular expression",
    r"open\.example\.test": "not a regular expression",
    f"WRITE {OPEN}": "POST,PUT",
    f"update {OPEN}": "POST,PUT",
    f"NOT GET {OPEN}": "under allow, ask or deny",
    f"https {OPEN}": "scheme",
    "v1/admin/**": "names the host v1",
}


@pytest.mark.parametrize("key", ["deny", "ask"])
def test_the_patterns_of_other_tools_are_errors_that_show_ours(gateway, key):
    for rule, said in FOREIGN_RULES.items():
        gateway.configure(allow(OPEN, **{key: [rule]}))
        assert said in check_errors(gateway), rule


def test_they_are_errors_wherever_a_rule_stands(gateway):
    rule, original = f"{API}/charges/:id", gateway.policy
    for change in [allow(rule), {"roles": {"r": {"deny": [rule]}}}, credential(hosts=[rule]),
                   credential(foreign_ok=[rule]), allow(mcp=[{"server": rule}]),
                   allow(git=[{"repo": rule}])]:
        gateway.policy = original
        gateway.configure(change)
        assert ONE_SEGMENT in check_errors(gateway), change
    gateway.policy = original
    gateway.configure({"roles": {"r": {"deny": ["admin/**"]}}})
    assert "names the host admin" in check_errors(gateway)

    gateway.policy = original
    gateway.configure()
    session = gateway.start().session()
    for words in [["run", "--ask", rule, "--", "true"],
                  ["session", "new", "coder", "--scope", rule],
                  ["explain", "coder", "GET", API, "--scope", rule]]:
        done = gateway.run(*words, status=None)
        assert done.returncode and ONE_SEGMENT in done.stderr, words
    for path, more in [("/v1/tokens", {"credential": "api"}), ("/v1/session/narrow", {})]:
        answer = session.call("POST", path, {"scope": [rule], **more})
        assert answer.status == 400 and ONE_SEGMENT in answer.json()["message"]


def test_a_glob_that_may_be_meant_as_a_regular_expression_draws_a_warning(gateway):
    def said(*changes):
        gateway.configure(*changes)
        done = gateway.run("check")
        return done.stdout + done.stderr

    assert "dot" not in said(allow(f"{OPEN}/a.*", deny=[f"{OPEN}/b%2E*", f"{OPEN}/.env.*"]))
    assert f"write {OPEN}/admin/** for" in said(allow(OPEN, deny=[f"{OPEN}/admin.*"]))
    assert verdict(gateway, "/admin.users") == "deny"
    assert "write */keys/** for" in said({"roles": {"r": {"ask": ["*/keys.*"]}}})


def test_p3_a_path_that_ends_in_a_dot_and_a_star_is_restricted_with_all_below(gateway, origin):
    gateway.start(allow(OPEN, deny=[f"GET {OPEN}/admin.*", f"{OPEN}/index%2E*"]),
                  {"roles": {"r": {"ask": ["*/keys.*"]}}})
    session = gateway.session()
    for path in ["/admin", "/admin/users", "/admin.users"]:
        refused(session.get(f"https://{OPEN}{path}"), 403, "denied")
    assert not origin.connections
    assert verdict(gateway, "/keys/7", "--role", "r") == "ask"
    assert verdict(gateway, "/admin/users", method="POST") == "allow"
    assert verdict(gateway, "/index/1") == "allow"


def test_a_denied_tool_is_covered_under_either_reading_of_a_dot_and_a_star(gateway, origin):
    tools = {"server": OPEN, "allow": ["delete*", "get.*"], "deny": ["delete.*"]}
    session = gateway.start(allow(OPEN, mcp=[tools])).session()
    errors = [session.connect(OPEN).call(
        "POST", "/", {"id": 1, "method": "tools/call", "params": {"name": name}}).error
        for name in ["delete", "delete_repo", "delete.repo", "get_repo", "get.repo"]]
    assert errors == ["denied"] * 3 + ["not_allowed", None]


def test_a_host_with_a_short_name_is_no_mistake(gateway):
    gateway.configure(allow("http://git:3000", deny=["git/admin/", "wiki/admin/", "localhost/a"]),
                      {"network": {"private": ["wiki"]}, "roles": {"r": {"deny": ["git/a"]}}})
    gateway.run("check")


REAL = {
    "/v1/*:cancel": "/v1/job:cancel", "/v1/projects/-:search": "/v1/projects/-:search",
    "/$batch": "/$batch", "/Products(1)/$*": "/Products(1)/$value", "/@scope/*": "/@scope/name",
    "/:x:/r": "/:x:/r", "/root:/a.txt:/content": "/root:/a.txt:/content", "/.env.*": "/.env.local",
    "/f/*.*": "/f/a.b", "/compare/a...b": "/compare/a...b", "/r/+/main": "/r/+/main",
    "/13.3,52.5/x": "/13.3,52.5/x", r"/q/\:id": "/q/:id", "/d/**/%2E*": "/d/e/.git",
    r"/\[a]/\$HOME": "/[a]/$HOME", "/100%25": "/100%25", r"/report\.*": "/report.pdf",
}


@pytest.mark.parametrize("key", ["allow", "deny"])
def test_real_paths_with_such_characters_can_be_written(gateway, key):
    gateway.configure({"agents": {"coder": {key: [OPEN + rule for rule in REAL]}}})
    for path in REAL.values():
        assert verdict(gateway, path) == key, path
    assert verdict(gateway, "/q/7") != key and verdict(gateway, "/d/e/git") != key


def test_hints_and_suggestions_quote_what_would_be_a_mistake(gateway):
    session = gateway.start(allow(API)).session()
    paths = ["/a/:id", "/[b]/$X", "/c/.../d,e.test/f"]
    hints = [refused(session.get(f"https://{OPEN}{path}"), 403, "not_allowed")["hint"]
             for path in paths]
    assert hints[0] == rf"GET {OPEN}/a/\:id"
    suggested = gateway.run("audit", "suggest").stdout
    assert all(json.dumps(hint) in suggested for hint in hints)
    gateway.reload(allow(*hints))
    assert [session.get(f"https://{OPEN}{path}").status for path in paths] == [200] * 3


def test_a_session_saved_with_such_a_scope_keeps_it_as_plain_text(gateway):
    session = gateway.start().session("--scope", f"{OPEN}/placeholder")
    gateway.stop()
    [saved] = gateway.state.rglob(f"{session.id}.json")
    saved.write_text(saved.read_text().replace("/placeholder", "/:id/.*"))
    gateway.start(listen=f"{gateway.host}:{gateway.port}")
    assert session.get(f"https://{OPEN}/:id/.x").body == b"ok"
    refused(session.get(f"https://{OPEN}/7/x"), 403, "not_allowed")


def test_patterns_for_tools_and_refs_are_held_to_the_same(gateway):
    for tool, said in [("delete_.*", "write * for any text"),
                       ("rm$", "write * for any text"), ("rm, mv", "one entry for each tool"),
                       ("mcp__github__rm", "write only TOOL")]:
        for key in ["deny", "ask"]:
            gateway.configure(allow(OPEN, mcp=[{"server": f"{OPEN}/mcp", key: [tool]}]))
            assert said in check_errors(gateway), tool
    gateway.configure(allow(OPEN, mcp=[{"server": OPEN, "allow": "admin.*", "deny": "admin.rm*"}]))
    gateway.run("check")
    for ref, said in [("refs/heads/a/", "write refs/heads/a/*"), ("refs/heads/.*", "write * for")]:
        gateway.configure(allow(OPEN, git=[{"repo": f"{OPEN}/r", "push": [ref]}]))
        assert said in check_errors(gateway), ref
