"""What `postern run` says of refusals after the command has ended."""

import shlex

from harness import API, OPEN, UNLISTED, credential, eventually
from harness.live import LiveRun
from test_mcp_other_urls import TOOLS, call, mcp
from test_refusals import ODD_PATHS


def test_each_cause_of_failure_at_one_url_has_its_own_line(box):
    box.gateway.configure(mcp({"server": f"{OPEN}/mcp", **TOOLS}),
                          {"limits": {"approval_timeout": "1s"}})
    said = box.sh("\n".join(f"curl -s --json '{call(tool).decode()}' https://{OPEN}/mcp"
                            for tool in ("get_secret", "send", "get_secret"))).stderr
    assert f"2 requests to {OPEN} refused by a deny rule" in said
    assert f"1 request to {OPEN} not approved in time" in said


def test_the_suggested_flags_work_when_pasted_into_a_shell(box):
    site = f"https://{UNLISTED}"
    requests = [[f"{site}{path}"] for path in ODD_PATHS[:4]] + [
        [f"{site}:8443/a"], [f"http://{UNLISTED}/"], [f"http://{UNLISTED}:8080/a,"],
        [f"{site}/o", "-d", "a", "-H", "X-HTTP-Method-Override: DELETE"]]
    script = "".join(f"curl -gso /dev/null -w '%{{http_code}} ' {shlex.join(words)}\n"
                     for words in requests) + "true"
    first = box.run("sh", "-c", script)
    assert "200" not in first.stdout
    flags = " ".join(first.stderr.partition("to allow them, add:\n")[2].split("\n"))
    script += f"; curl -so /dev/null -w %{{http_code}} {site}/other"
    second = box.host("bash", "-c", f"{box.postern} run {flags} -- sh -c {shlex.quote(script)}")
    assert second.stdout.split() == ["200"] * len(requests) + ["403"]


def test_a_flag_is_suggested_only_if_the_role_would_let_it_work(box):
    box.gateway.configure({"roles": {"reader": {"allow": ["GET *"]}}})
    said = box.sh(f"curl -s https://{UNLISTED}/a; curl -sX PUT https://{UNLISTED}/b",
                  flags=["--role", "reader"]).stderr
    assert f"1 request to {UNLISTED} refused by a role" in said
    assert said.endswith(f"--agent coder\n  --allow 'GET {UNLISTED}/a'\n")


def test_the_flags_for_the_users_own_server_work(box, origin):
    place = f"localhost:{origin.port}"
    for scheme, options in (("tcp", []), ("http", ["--noproxy", ""])):
        command = ["curl", "-fs", *options, f"http://{place}/a"]
        run = LiveRun(box)
        run.sh(shlex.join(command))
        eventually(lambda: f"--session {run.id} {scheme}://{place}\n" in run.said(), "the notice")
        assert run.finish().endswith(f"  --allow {scheme}://{place}\n")
        assert box.run(*command, flags=["--allow", f"{scheme}://{place}"]).stdout == "ok"


def test_a_tunnel_that_would_be_an_error_is_not_suggested(box):
    box.gateway.configure(credential(hosts=[f"{API}:8443"]))
    run = LiveRun(box)
    run.sh(f"curl -s --noproxy '*' https://{API}:8443/")
    eventually(lambda: f"was refused tcp://{API}:8443" in run.said(), "the notice")
    said = run.finish()
    assert "a tunnel there would bypass" in said
    assert "allow --" not in said and "--allow" not in said
