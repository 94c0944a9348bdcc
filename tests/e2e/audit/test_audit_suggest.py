"""The summary at the end of a run, and `postern audit suggest`."""

import shlex
import shutil
import subprocess

import pytest
import yaml

from harness import API, BUILD, OPEN, PLAIN, UNLISTED, allow
from harness.approvals import wait_for
from harness.origin import chunked

CURL = "curl -sg -o /dev/null"


def suggestion(gateway, *flags):
    text = gateway.run("audit", "suggest", *flags).stdout
    (gateway.home / "suggested.yaml").write_text(text)
    gateway.run("check", "suggested.yaml")
    return text, yaml.safe_load(text)


def allows(gateway, method, url):
    return gateway.run("explain", "--config", "suggested.yaml", "coder", method, url,
                       status=None).returncode == 0


def test_the_summarys_flags_allow_what_was_refused(box, origin):
    script = f"""{CURL} https://{UNLISTED}/pages/1 https://{UNLISTED}/pages/2
                 {CURL} -d x "https://{UNLISTED}/it's;\\$(x)" """
    notice, *lines = box.sh(script, agent=None).stderr.splitlines()
    assert f"was refused {UNLISTED}" in notice
    assert "3 requests refused" in lines[0] and origin.requests == []
    flags = shlex.split(" ".join(lines[1:]))
    assert flags == ["--agent", "coder", "--allow", rf"POST {UNLISTED}/it's;\$(x)",
                     "--allow", f"GET {UNLISTED}/pages/*"]
    assert box.sh(script, agent=None, flags=flags).stderr == "" and len(origin.requests) == 3
    assert box.sh(script, flags=["--quiet"]).stderr == ""


def test_other_causes_get_words_of_their_own_and_no_flag(box):
    shutil.copy(box.gateway.env["SSL_CERT_FILE"], box.workspace / "roots.pem")
    said = box.sh(f"""{CURL} https://{OPEN}/no https://{OPEN}/no
                      {CURL} -H 'X-Api-Key: theirs' https://{API}/
                      {CURL} --cacert roots.pem --capath /none https://{API}/ || :
                      postern session narrow; {CURL} https://{OPEN}/""",
                  flags=["--deny", f"{OPEN}/no"]).stderr
    for words in (f"2 requests to {OPEN} refused by a deny rule", "(foreign_credential)",
                  "client's TLS handshake", "after the session was narrowed"):
        assert words in said
    assert "--allow" not in said


def test_p3_the_summary_offers_no_flag_for_a_private_address(box, origin):
    said = box.sh(f"{CURL} --noproxy '' http://{origin.address}/").stderr
    assert "the address is not public" in said and "--allow" not in said


def test_the_summary_stays_short(box):
    said = box.sh(f"for n in $(seq 20); do {CURL} https://host$n.test/; done").stderr
    said = said[said.index("20 requests refused"):]
    assert len(said.splitlines()) <= 11 and "postern audit suggest" in said


def test_suggest_takes_the_latest_run(box):
    box.sh(f"{CURL} https://{OPEN}/earlier")
    box.sh(f"""{CURL} -H "X-Api-Key: $API_KEY" https://{API}/v1/charges/ch_3MmlLrLkdIwHu7ix0snN
               {CURL} https://{UNLISTED}/tried https://{OPEN}/no""", flags=["--deny", f"{OPEN}/no"])
    text, policy = suggestion(box.gateway)
    assert policy["credentials"] == {
        "api": {"from": "env:API_KEY", "hosts": [API], "env": ["API_KEY"]}}
    assert policy["agents"] == {"coder": {
        "credentials": ["api"], "allow": [f"GET {API}/v1/charges/*", f"GET {UNLISTED}/tried"]}}
    assert f'  - "GET {UNLISTED}/tried" # refused' in text
    assert f'# - "GET {OPEN}/no" # refused' in text


def test_suggest_for_one_session_keeps_an_agents_text_literal(gateway):
    gateway.start(allow(OPEN)).session().get(f"https://{OPEN}/other")
    session = gateway.session()
    paths = ["/**", "/a/*", '/b"]:{x}', "/c/%0A%20-%20x,", f"/d/{session.env['API_KEY']}"]
    for path in paths:
        session.get(f"https://{OPEN}{path}")
    session.request("*", f"https://{OPEN}/star")
    _, policy = suggestion(gateway, "--session", gateway.records("session_new")[1]["session"])
    assert len(policy["agents"]["coder"]["allow"]) == len(paths)
    assert [path for path in paths if not allows(gateway, "GET", OPEN + path)] == []
    assert not any(allows(gateway, "GET", OPEN + path) for path in ("/other", "/a/b", "/star"))
    assert "no such session" in gateway.run("audit", "suggest", "--session", "x", status=1).stderr


def test_suggest_keeps_asking_for_what_needed_approval(gateway):
    session = gateway.start(allow(OPEN, ask=[f"POST {OPEN}/**"])).session()
    for path, answer in [("/refund", ["approve"]), ("/delete", ["reject"]),
                         ("/pay", ["approve", "--session"]), ("/covered", None)]:
        client = session.connect(OPEN)
        client.ask("POST", path, None, "")
        if answer:
            gateway.run(*answer, wait_for(gateway)["id"])
        client.response()
    session.get(f"https://{OPEN}/refund")
    assert suggestion(gateway)[1]["agents"]["coder"] == {
        "allow": [f"GET {OPEN}/refund"],
        "ask": [f"POST {OPEN}/{name}" for name in ("covered", "delete", "pay", "refund")]}


def test_suggest_leaves_out_a_held_request_that_a_new_rule_denied(gateway):
    session = gateway.start(allow(ask=[OPEN])).session()
    client = session.connect(OPEN)
    client.ask("GET", "/x")
    wait_for(gateway)
    gateway.reload(allow(deny=[OPEN]))
    assert client.response().error == "denied"
    assert suggestion(gateway)[1]["agents"]["coder"] == {"allow": None}


def test_p3_suggest_opens_no_private_address(gateway, origin):
    star, named = f"http://*:{origin.port}", f"GET http://{origin.address}/named"
    session = gateway.start(allow(star, named, ask=[f"{star}/asked"])).session()
    for path, error in [("/named", None), ("/star", "address_blocked"),
                        ("/asked", "approval_denied")]:
        client = session.connect("127.0.0.1", PLAIN, origin.port)
        client.ask("GET", path)
        if path == "/asked":
            gateway.run("reject", wait_for(gateway)["id"])
        assert client.response().error == error
    text, policy = suggestion(gateway)
    assert policy["agents"]["coder"] == {"allow": None} and f'# - "{named}"' in text


def test_suggest_leaves_out_a_name_that_led_to_a_private_address(gateway, origin, resolver):
    resolver.point("inner.example.test", "127.0.0.1")
    session = gateway.start(allow(f"http://*:{origin.port}")).session()
    assert session.get(f"http://inner.example.test:{origin.port}/").error == "address_blocked"
    resolver.point("inner.example.test")
    assert session.get(f"http://inner.example.test:{origin.port}/").error == "upstream_failed"
    gateway.wait_for_record("response", error="upstream_failed")
    assert suggestion(gateway)[1]["agents"]["coder"] == {"allow": None}


@pytest.mark.parametrize("error", [None, "client_closed"])
def test_suggest_keeps_a_name_that_was_blocked_only_until_the_policy_opened_it(
        gateway, origin, resolver, error):
    resolver.point("inner.example.test", "127.0.0.1")
    url = f"http://inner.example.test:{origin.port}/x"
    session = gateway.start(allow(f"http://*:{origin.port}")).session()
    assert session.get(url).error == "address_blocked"
    gateway.reload({"network": {"private": ["inner.example.test"]}})
    if error:
        origin.hold()
        client = session.connect("inner.example.test", PLAIN, origin.port)
        client.ask("GET", "/x")
        origin.wait().stream.send(chunked())
        client.response_head()
        client.reset()
    else:
        session.get(url)
    gateway.wait_for_record("response", status=200, error=error)
    assert suggestion(gateway)[1]["agents"]["coder"] == {"allow": [f"GET {url}"]}


def test_p3_suggest_opens_no_public_address_of_this_machine(gateway):
    """The address is only ever text in a log, and on an interface in a namespace of its own."""
    gateway.start(allow(OPEN)).session().get(f"https://{OPEN}/x")
    gateway.stop()
    (log,) = gateway.audit_files()
    log.write_text(log.read_text().replace(OPEN, "11.0.0.1"))
    suggest = f"{BUILD}/postern audit suggest --state {gateway.state}"
    for setup, rules in [("", ["GET 11.0.0.1/x"]), ("ip address add 11.0.0.1 dev lo;", None)]:
        text = subprocess.check_output(["unshare", "-rn", "sh", "-ec", setup + suggest],
                                       env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
        assert yaml.safe_load(text)["agents"]["coder"]["allow"] == rules


def test_suggest_with_no_log_or_no_request(gateway):
    assert "no audit log yet" in gateway.run("audit", "suggest", status=1).stderr
    gateway.start().session()
    assert suggestion(gateway)[1] == {"version": 1, "agents": {}}
