"""`serve --session` and `postern enter`: a gateway and an agent that share only a directory."""

import contextlib
import json
import random
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from harness import API, BUILD, TIMEOUT, SECRET, UNLISTED, eventually, reply

FETCH = f'curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/'


class Pair:
    def __init__(self, gateway):
        self.gateway, self.dir = gateway, gateway.home / "session"
        self.note = self.dir / "postern-session.json"

    @contextlib.contextmanager
    def serving(self):
        command = [BUILD / "postern", "serve", "--listen", "127.0.0.1:0", "--session", "coder",
                   "--session-dir", self.dir]
        with subprocess.Popen(command, env=self.gateway._environment(self.gateway.env), text=True,
                              stderr=subprocess.PIPE) as serve:
            try:
                assert any("ready on" in line for line in serve.stderr)
                yield
            finally:
                serve.terminate()
                said = serve.stderr.read()
        assert serve.returncode == 0, said

    def words(self, *command, flags=()):
        return [BUILD / "postern", "enter", *(flags or ["--dir", self.dir]), "--", *command]

    def enter(self, *command, flags=(), **options):
        return self.gateway.execute(self.words(*command, flags=flags), {}, **options)

    def sh(self, script, **options):
        return self.enter("sh", "-ec", script, **options)

    def start(self, script):
        return subprocess.Popen(self.words("sh", "-ec", script), env=self.gateway._environment({}),
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def pair(new_gateway):
    return Pair(new_gateway())


@pytest.fixture
def served(pair):
    with pair.serving():
        yield pair


def test_curl_gets_the_secret_added_and_other_hosts_refused(served, origin):
    served.sh(FETCH)
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert json.loads(served.sh(f"curl -sS https://{UNLISTED}/").stdout)["error"] == "not_allowed"
    assert SECRET not in served.note.read_text()


def test_large_bodies_cross_whole_in_both_directions(served, origin):
    body = random.Random(9).randbytes(8 << 20)
    (served.gateway.home / "up").write_bytes(body)
    origin.answer(reply(body=body))
    served.sh(f"{FETCH} --data-binary @up -H Expect: -o down")
    assert origin.only().body == body == (served.gateway.home / "down").read_bytes()


def test_paths_follow_the_mount(served):
    (elsewhere := served.gateway.home / "mounted").symlink_to(served.dir)
    done = served.sh(f'{FETCH} >&2; echo "$SSL_CERT_FILE"', flags=["--dir", elsewhere])
    assert done.stdout == f"{elsewhere}/postern-ca.pem\n"


def test_the_status_is_the_commands_own(served):
    served.sh("exit 7", status=7)
    served.sh("kill -PIPE $$", status=-13)
    assert "cannot run absent" in served.enter("absent", status=127).stderr
    served.enter("/dev/null", status=126)


def test_the_bridge_is_no_child_of_the_command_and_ends_with_it(served):
    program = "import os; print(os.environ['HTTPS_PROXY'], flush=True); os.wait()"
    done = served.enter("/usr/bin/python3", "-c", program, status=1)
    assert "No child processes" in done.stderr

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(done.stdout.strip()).port)) != 0
    eventually(is_closed, "the bridge to end")


def test_an_agent_may_start_first_and_outlive_a_restart(pair, origin):
    with pair.start(f"{FETCH} >&2; echo once; read -r _; {FETCH} >&2") as agent:
        with pair.serving():
            assert agent.stdout.readline() == "once\n"
        with pair.serving():
            agent.communicate("\n", timeout=TIMEOUT)
    assert agent.returncode == 0 and len(origin.targets) == 2


def test_a_session_whose_note_is_lost_is_replaced(pair):
    with pair.serving():
        stale = pair.note.read_text()
    pair.note.unlink()
    with pair.serving():
        pair.sh(FETCH)
        assert len(json.loads(pair.gateway.run("session", "list", "--json").stdout)) == 1
        pair.note.write_text(stale)
        done = pair.enter("true", flags=["--dir", pair.dir, "--wait", "0"], status=125)
        assert "another session" in done.stderr


def test_files_are_placed_but_never_replaced(pair):
    pair.gateway.configure({"credentials": {"api": {"files": {".tool/key": "key={token}"}}}})
    with pair.serving():
        pair.sh('test "$(cat ~/.tool/key)" = "key=$API_KEY"; echo mine > ~/.tool/key')
        done = pair.sh("cat ~/.tool/key")
    assert done.stdout == "mine\n" and "is kept as it is" in done.stderr


def test_mistakes_name_their_cure(pair):
    run = pair.gateway.run
    assert "give both" in run("serve", "--session", "coder", status=2).stderr
    done = run("serve", "--listen", "127.0.0.1:0", "--session", "nobody", "--session-dir", pair.dir,
               status=1)
    assert "--session nobody" in done.stderr and "ready" not in done.stderr
    done = pair.enter("true", flags=["--dir", pair.dir, "--wait", "0"], status=125)
    assert "postern serve --session" in done.stderr
