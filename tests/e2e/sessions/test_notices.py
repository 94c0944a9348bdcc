"""The user hears at once of a refused host, on the terminal and through `notify`."""

import json
import shlex
import shutil
import subprocess

import pytest

from harness import API, OPEN, SECRET, UNLISTED, allow, eventually, refused
from harness.approvals import wait_for
from harness.live import LiveRun
from harness.sandbox import Box
from test_approvals import Screen

URL = f"https://{UNLISTED}/"
RECORDER = """#!/usr/bin/python3
import json, os, sys
notice = {**json.load(sys.stdin), "words": sys.argv[2:], "env": {**os.environ}}
with open(sys.argv[1], "a") as file:
    file.write(json.dumps(notice) + "\\n")
"""


class Recorder:
    """A `notify` command that keeps what it is told."""

    def __init__(self, gateway, path=None):
        self.program, self.log = path or gateway.home / "notify", gateway.home / "notices"
        self.program.write_text(RECORDER)
        self.program.chmod(0o755)
        self.log.touch()
        gateway.configure({"notify": [str(self.program), str(self.log)]})

    def all(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def wait(self, **fields):
        return eventually(lambda: [each for each in self.all() if fields.items() <= each.items()],
                          f"a notice: {fields}")


@pytest.fixture
def user(gateway, programs):
    return Box(gateway, programs, "user")


def test_the_command_hears_of_each_host_once_and_of_held_requests(gateway):
    recorder = Recorder(gateway)
    gateway.env.update(DISPLAY=":7", TZ=SECRET, UNRELATED="x")
    session = gateway.start(allow(deny=[API], ask=[OPEN]),
                            {"credentials": {"api": {"from": "env:TZ"}}}).session()
    for url in (URL, f"{URL}again", f"http://{UNLISTED}/", f"https://{API}/"):
        assert session.get(url).status == 403
    session.connect(OPEN).ask("GET", "/")
    recorder.wait(event="held", host=OPEN, approval=wait_for(gateway)["id"])
    recorder.wait(event="refused", host=API, error="denied", rule=None)
    gateway.stop()
    [notice] = recorder.wait(host=UNLISTED, rule=UNLISTED, session=session.id, agent="coder")
    assert notice["words"] == [notice["message"]]
    assert notice["message"].endswith(f"postern allow --session {session.id} {UNLISTED}")
    assert notice["env"]["DISPLAY"] == ":7"
    assert not notice["env"].keys() & {"TZ", "UNRELATED", "API_SECRET", "OTHER_SECRET"}
    assert gateway.stderr.count(f"was refused {UNLISTED}") == 1


@pytest.mark.parametrize("form", [
    lambda words: shlex.join(words), lambda words: f"command:{shlex.join(words)}",
    lambda words: {"command": words, "timeout": "1m"}], ids=["line", "source", "map"])
def test_the_command_is_written_like_a_source(gateway, form):
    recorder = Recorder(gateway)
    gateway.start({"notify": None}, {"notify": form(gateway.policy["notify"])}).session().get(URL)
    recorder.wait(host=UNLISTED)


@pytest.mark.parametrize("value, cause", [("a | b", "no shell"), ({"timeout": "1s"}, "a command"),
                                          ([["a"]], "not text"), ({"command": "a", "b": 1}, '"b"')])
def test_a_bad_command_is_a_policy_error(gateway, value, cause):
    gateway.configure({"notify": value})
    assert cause in gateway.run("check", status=2).stderr


def test_a_command_that_hangs_is_killed_and_holds_up_nothing(gateway):
    session = gateway.start({"notify": {"command": ["sh", "-c", "sleep 1000"],
                                        "timeout": "200ms"}}).session()
    refused(session.get(URL), 403, "not_allowed")
    session.use()
    gateway.wait_for_log("`notify` command failed: it did not end in time")


def test_a_flood_of_hosts_gives_few_notices(gateway, session):
    with session.dial() as client:
        for number in range(500):
            host = f"h{number}.example.test"
            refused(client.get(f"http://{host}/", {"Host": host}), 403, "not_allowed")
    gateway.stop()
    assert 20 <= gateway.stderr.count("was refused") < 100


def test_p1_a_command_that_an_agent_can_write_never_runs(user):
    recorder = Recorder(user.gateway, user.workspace / "notify")
    said = user.sh(f"curl -s {URL}").stderr
    assert "`notify` command will not run" in said and "an agent can write" in said
    assert not recorder.all()


def test_p1_a_reload_cannot_bring_a_command_whose_script_the_agent_can_write(user):
    run = LiveRun(user)
    user.gateway.configure({"notify": ["sh", str(user.workspace / "script")]})
    assert "Postern would run or trust" in run.postern("reload", status=2).stderr


def test_quiet_silences_the_terminal_and_not_the_command(box):
    recorder = Recorder(box.gateway)
    run = LiveRun(box, "--quiet")
    run.sh(f"curl -s {URL}")
    recorder.wait(host=UNLISTED)
    assert run.finish() == ""


def test_with_no_terminal_a_line_comes_while_the_command_runs(user):
    run = LiveRun(user)
    run.sh(f"curl -s {URL}")
    eventually(lambda: f"to allow it: postern allow --session {run.id} {UNLISTED}\n" in run.said(),
               "the notice")


@pytest.mark.parametrize("mode, has_line", [("icanon", True), ("-icanon", False)])
def test_a_terminal_gets_a_line_only_if_nothing_draws_on_it(user, mode, has_line):
    screen = Screen(user.gateway)
    user.start("sh", "-c", f"stty {mode}; echo begun; curl -so /dev/null {URL}; read a; echo over",
               **screen.streams)
    screen.see("begun\r\n")
    alert = screen.see("\x1b\\\a")
    assert alert.startswith(f"\x1b]9;Postern: agent coder was refused {UNLISTED}".encode())
    screen.type("\n")
    assert (b"postern allow" in screen.see("over")) == has_line


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_tmux_hears_the_bell_and_keeps_its_screen(user):
    def tmux(*words):
        return user.host("tmux", "-S", user.home / "tmux", *words, env={"SHELL": "/bin/sh"}).stdout

    script = f"stty -icanon; echo drawn; curl -so /dev/null {URL}; sleep 60"
    tmux("-f", "/dev/null", "new", "-d", shlex.join(user.words("sh", "-c", script)))
    user.gateway.cleanup.callback(subprocess.run, [*user.as_user, "tmux", "-S", user.home / "tmux",
                                                   "kill-server"])
    eventually(lambda: tmux("display", "-p", "#{window_bell_flag}") == "1\n", "the bell")
    assert tmux("capture-pane", "-p").split() == ["drawn"]
