"""The session, token and reload commands, against a running gateway."""

import json
import re

import pytest

from harness import API, BUILD, OPEN, SECRET, bearer, refused

POSTERN = BUILD / "postern"


def listed(gateway, *flags):
    return json.loads(gateway.run("session", "list", "--json", *flags).stdout)


def test_a_shell_reads_the_variables_exactly(gateway):
    directory = "it's a $(touch planted) `directory`"
    made = gateway.start().run("session", "new", "coder", "--dir", directory)
    assert listed(gateway)[0]["id"] in made.stderr
    script = 'set -a; eval "$1"; test -S "$POSTERN_SOCKET" && printenv POSTERN_SOCKET'
    shown = gateway.execute(["sh", "-c", script, "sh", made.stdout], {}).stdout
    assert shown.startswith(f"{gateway.home}/{directory}/")
    assert not (gateway.home / "planted").exists()


def test_ordinary_variables_need_no_quotes_so_docker_reads_them_too(gateway):
    lines = gateway.start().run("session", "new", "coder").stdout.splitlines()
    assert any(line.startswith("API_KEY=pst_") for line in lines)
    assert [line for line in lines if not re.fullmatch(r"\w+=[^'\" ]*", line)] == []


def test_list_renew_and_end(gateway):
    session = gateway.start().session("--ttl", "1m", "--principal", "eve\u202egnp")
    [before] = listed(gateway, "--instance", gateway.instance)
    assert (before["id"], before["instance"]) == (session.id, gateway.instance)
    table = gateway.run("session", "list").stdout
    assert session.id in table and "eve" in table and table.isascii()

    renewed = json.loads(gateway.run("session", "renew", session.id, "--ttl=2h", "--json").stdout)
    assert renewed["expires_at"] == listed(gateway)[0]["expires_at"] > before["expires_at"]

    gateway.run("session", "end", session.id)
    assert listed(gateway) == []


@pytest.mark.parametrize("command", ["end", "renew", "narrow"])
def test_an_id_is_only_an_id(gateway, session, command):
    for wrong in ["nope", "", f"{session.id}?x", f"{session.id}/renew", f"{session.id} HTTP/1.0"]:
        assert "no session" in gateway.run("session", command, wrong, status=1).stderr
    assert session.get(f"https://{OPEN}/").status == 200


def test_a_refused_session_prints_no_variables(gateway):
    done = gateway.start().run("session", "new", "nobody", status=None)
    assert done.returncode and "nobody" in done.stderr and not done.stdout
    assert not gateway.run("session", "new", "coder", "--scope", "a.test:x", status=2).stdout
    assert listed(gateway) == []


@pytest.mark.parametrize("who", ["operator", "agent"])
def test_narrowing_to_scopes_and_then_to_nothing(gateway, session, who):
    def narrow(*flags):
        if who == "operator":
            return gateway.run("session", "narrow", session.id, *flags)
        return session.run(POSTERN, "session", "narrow", *flags)

    narrow("--scope", f"{OPEN}/a", "--scope", f"{OPEN}/b")
    assert [session.get(f"https://{OPEN}/{path}").status for path in "abc"] == [200, 200, 403]
    assert "closed" in narrow().stderr
    refused(session.get(f"https://{OPEN}/a"), 403, "not_allowed")


@pytest.mark.parametrize("changes", [
    {"HTTP_PROXY": None, "http_proxy": None}, {"POSTERN_SOCKET": "gone.sock"},
    {"POSTERN_SOCKET": None, "HTTP_PROXY": None},
], ids=["socket", "socket-gone", "lower-case-proxy"])
def test_an_agent_mints_with_no_home(gateway, session, origin, changes):
    command = [POSTERN, "token", "api", "--uses", "1", "--ttl", "2m", "--scope", f"{API}/one"]
    printed = gateway.execute(command, {**session.env, "HOME": None, **changes}).stdout
    token = bearer(printed.removesuffix("\n"))
    refused(session.get(f"https://{API}/two", token), 403, "token_scope")
    assert session.get(f"https://{API}/one", token).status == 200
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    refused(session.get(f"https://{API}/one", token), 403, "token_invalid")


def test_token_as_json_and_refused(session):
    minted = json.loads(session.run(POSTERN, "token", "api", "--json").stdout)
    assert session.call("DELETE", f"/v1/tokens/{minted['id']}").status == 204
    assert not session.run(POSTERN, "token", "api", "--ttl", "7d", status=1).stdout


def test_reloading_a_bad_file_is_status_2(gateway, session):
    gateway.config.write_text("version: 1\nagnets: {}\n")
    said = gateway.run("reload", status=2).stderr
    assert f"{gateway.config}:2:" in said and "keeps its old policy" in said
    assert session.get(f"https://{OPEN}/").status == 200


def test_a_deep_state_directory(gateway):
    gateway.state = gateway.home / ("deep " * 40) / ("er" * 100)
    gateway.env["POSTERN_STATE"] = str(gateway.state)
    session = gateway.start().session()
    alone = {"POSTERN_SOCKET": session.socket}
    assert "pst_" in gateway.execute([POSTERN, "token", "api"], alone).stdout
