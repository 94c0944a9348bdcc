"""`postern run` as a command: its statuses, streams, signals, network and environment."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import API, OPEN, TIMEOUT, SECRET, UNLISTED, allow, eventually, process

WAIT = "echo started; read line"


def sandbox_keys(**keys):
    return {"agents": {"coder": {"sandbox": keys}}}


def descendants(pid):
    found = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return found + [below for child in found for below in descendants(child)]


def is_gone(pid):
    try:
        return process.status(pid)["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def started(box, script=WAIT, **options):
    run = box.start("sh", "-c", script, **options)
    assert run.stdout.readline() == "started\n", run.stderr.read()
    return run


def test_the_status_is_the_commands(box):
    box.write("plain", "text")
    assert box.run("true").stderr == ""
    box.sh("exit 7", status=7)
    box.sh("kill -TERM $$", status=128 + signal.SIGTERM)
    assert "Permission denied" in box.run("./plain", status=126).stderr
    assert "no-such-program: not found" in box.run("no-such-program", status=127).stderr


@pytest.mark.parametrize("flags, complaint", [
    (["--frobnicate"], "unknown flag"),
    (["--allow", "GET ht!tp://"], "--allow"),
    (["--workspace", "maybe"], "--workspace"),
    (["--memory", "lots"], "--memory"),
    (["--read", "absent"], "make it first"),
    (["--write", "/"], "narrower directory"),
    (["--env", "API_SECRET"], "API_SECRET"),
    (["--config", "absent.yaml"], "absent.yaml"),
    (["--secret", f"UNSET@{API}"], "UNSET"),
])
def test_our_own_failures_are_125_and_run_nothing(box, flags, complaint):
    assert complaint in box.run("touch", "ran", flags=flags, status=125).stderr
    assert not list(box.workspace.iterdir())


def test_flags_end_at_the_command(box):
    assert box.host(box.postern, "run", "echo", "--help", "-n").stdout == "--help -n\n"
    assert "COMMAND" in box.host(box.postern, "run", status=125).stderr


def test_streams_and_arguments_are_exact_and_apart(box):
    data = bytes(range(256)) * 4096
    word = os.fsdecode(b"\xff \n")
    run = box.start("sh", "-c", 'cat; printf "[%s][%s]" "$1" "$2" >&2', "sh", word, "", text=False)
    assert run.communicate(data, TIMEOUT) == (data, b"[\xff \n][]")


def test_a_redirected_file_is_no_more_open_than_it_was(box):
    source, target = box.write("~/source", "kept\n"), box.write("~/target")
    script = "cat >/dev/stdout; echo changed >/proc/self/fd/0"
    box.host("sh", "-c", f'"$@" <{source} >{target}', "sh", *box.words("sh", "-c", script),
             status=None)
    assert target.read_text() == "kept\n"
    if not box.gateway.records("sandbox")[0]["applied"].get("landlock_files"):
        pytest.skip("this kernel's Landlock is too old")
    assert source.read_text() == "kept\n"


def test_a_directory_is_refused_as_a_stream(box):
    done = box.host("sh", "-c", '"$@" <"$HOME"', "sh", *box.words("true"), status=125)
    assert "is a directory" in done.stderr


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_are_passed_on(box, name):
    run = started(box, f"trap 'exit 42' {name}; {WAIT}",
                  preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    run.send_signal(signal.Signals[f"SIG{name}"])
    assert run.wait(TIMEOUT) == 42


def test_a_killed_launcher_leaves_nothing(box):
    box.write("README")
    run = started(box, "setsid sleep 600 & echo started; sleep 600",
                  flags=["--pids", "50", "--protect", "ci"])
    family = descendants(run.pid)
    assert len(family) >= 6 and (box.workspace / "ci").exists()
    groups = list(Path("/sys/fs/cgroup").glob(f"pids/**/postern-{run.pid}"))
    run.kill()
    eventually(lambda: all(map(is_gone, family)), "every process to end")
    assert os.listdir(box.workspace) == ["README"]
    assert not any(group.exists() for group in groups)
    box.host(box.postern, "session", "list", status=1)


def test_a_launcher_that_is_killed_while_bwrap_sets_up_leaves_nothing(box):
    if not box.is_root:
        pytest.skip("only root's bwrap is run")
    # As bwrap's own child does for a moment, this one waits with no signal for its parent's death.
    fake = box.write("~/bin/bwrap", f"#!/bin/sh\nsleep 60 & : >{box.home}/waits; wait", 0o755)
    box.env["PATH"] = f"{fake.parent}:{box.env['PATH']}"
    run = box.start("true")
    eventually((box.home / "waits").exists, "bwrap to start")
    family = descendants(run.pid)
    run.kill()
    eventually(lambda: all(map(is_gone, family)), "every process to end")
    run.communicate(timeout=TIMEOUT)


def test_what_the_command_leaves_running_ends_with_it(box):
    run = started(box, f"setsid sleep 600 & {WAIT}")
    family = descendants(run.pid)
    run.communicate("\n", TIMEOUT)
    assert run.returncode == 0 and all(map(is_gone, family))


def test_a_dead_proxy_is_replaced_and_a_dead_broker_ends_the_run(box):
    run = started(box, f"{WAIT}; curl -fsS https://{OPEN}/; echo; sleep 600")
    proxy = process.children(run.pid)["postern-proxy"]
    os.kill(proxy, signal.SIGKILL)
    eventually(lambda: is_gone(proxy), "the proxy to die")
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "ok\n"
    os.kill(process.children(run.pid)["postern-broker"], signal.SIGKILL)
    assert run.wait(TIMEOUT) == 125


@pytest.mark.parametrize("curl", ["curl", "curl --noproxy '*'"], ids=["proxy", "captured"])
def test_both_ways_have_the_same_rules(box, origin, curl):
    done = box.sh(f'{curl} -fsS -H "Authorization: Bearer $API_KEY" https://{API}/; '
                  f"{curl} -sS https://{UNLISTED}/; {curl} -sS http://{UNLISTED}/")
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert done.stdout.count("not_allowed") == 2
    assert UNLISTED in done.stderr and "--allow" in done.stderr


def test_the_ports_addresses_and_tunnels_of_rules_are_captured(box, origin):
    box.gateway.configure(allow(f"{OPEN}:8443", f"http://{origin.address}", f"tcp://{UNLISTED}:81"))
    box.sh(f"curl --noproxy '*' -fsS https://{OPEN}:8443/a http://{origin.address}/b "
           f"http://{UNLISTED}:81/c")
    assert origin.targets == ["/a", "/b", "/c"]


def test_quiet_drops_the_summary(box):
    assert box.sh(f"curl -s https://{UNLISTED}/", flags=["--quiet"]).stderr == ""


def test_a_run_needs_no_file(box, origin):
    box.gateway.config.unlink()
    url = f"http://localhost:{origin.port}"
    done = box.sh(f"echo $API_SECRET; curl -s {url}/no", agent=None, env={"POSTERN_CONFIG": None},
                  flags=["--secret", f"API_SECRET@{API}", "--allow", url, "--deny", f"{url}/no"])
    assert done.stdout.startswith("pst_") and '"denied"' in done.stdout
    assert not origin.requests


def test_the_hosts_servers_are_out_of_reach_and_the_agents_own_work(box, origin):
    box.python(f"""if True:
        import socket
        assert socket.socket().connect_ex(("127.0.0.1", {origin.port})) != 0
        for port in (80, 443, 8790):
            with socket.create_server(("127.0.0.1", port)):
                socket.create_connection(("localhost", port)).close()
        assert len(open("/proc/net/route").readlines()) == 1""")
    assert not origin.connections


def test_postern_is_on_the_path_and_reaches_its_session(box):
    assert box.run("postern", "token", "api").stdout.startswith("pst_")


def test_the_environment_is_an_allowlist(box):
    box.gateway.configure(sandbox_keys(env=["BY_KEY"]))
    standard = dict.fromkeys("TERM LC_ALL TZ COLORTERM NO_COLOR CI SHELL EDITOR".split(), "C")
    done = box.run("bash", "-c", "env -0", flags=["--env", "BY_FLAG", "--env", "UNSET"],
                   env={**standard, "BY_KEY": "a=b\n", "BY_FLAG": "", "PRIVATE": "x"})
    inside = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])
    assert (inside["BY_KEY"], inside["BY_FLAG"], inside["TERM"]) == ("a=b\n", "", "C")
    assert not {"PRIVATE", "UNSET", "API_SECRET", "POSTERN_STATE"} & inside.keys()
    assert standard.items() <= inside.items() and "USER" in inside


def test_the_users_variables_pass_however_many_there_are(box):
    many = {f"EXTRA_{number}": "x" for number in range(200)}
    box.gateway.configure(sandbox_keys(env=list(many)))
    own = dict.fromkeys("SHELL EDITOR VISUAL PAGER LESS TERM_PROGRAM LC_TIME LANGUAGE".split(), "C")
    done = box.run("env", env={**many, **own, "LC_PRIVATE": "x", "SSH_AUTH_SOCK": "x"})
    inside = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert {**many, **own}.items() <= inside.items()
    assert not {"LC_PRIVATE", "SSH_AUTH_SOCK"} & inside.keys()


@pytest.mark.parametrize("variable", [None, "TERMINFO", "TERMINFO_DIRS"])
def test_a_terminal_that_only_the_user_has_described_works(box, variable):
    directory = box.home / ("described" if variable else ".terminfo")
    box.host("tic", "-o", directory, box.write("own.ti", "own-term|a terminal,\n cols#123,\n"))
    box.write("~/described/private")
    env = {"TERM": "own-term", **({variable: str(directory)} if variable else {})}
    assert box.sh("tput cols; test ! -e ~/described/private", env=env).stdout == "123\n"


def test_an_editor_outside_the_path_runs(box):
    editor = box.write("~/apps/editor", "#!/bin/sh\necho edited $1\n", 0o755)
    assert box.sh("$EDITOR", env={"EDITOR": f"{editor} -w"}).stdout == "edited -w\n"


def test_a_standard_variable_that_is_a_secrets_source_stays_out(box):
    box.gateway.configure({"credentials": {"other": {"from": "env:TERM"}}})
    assert "TERM=" not in box.run("env", env={"TERM": SECRET}).stdout


def test_no_placeholder_is_in_any_argv(box):
    run = started(box)
    for pid in descendants(run.pid):
        assert b"pst_" not in Path(f"/proc/{pid}/cmdline").read_bytes()


def test_the_log_has_the_controls_before_the_first_request(box):
    box.sh(f"curl -s https://{OPEN}/", flags=["--pids", "40"])
    events = [record["event"] for record in box.gateway.records()]
    assert events.index("sandbox") < events.index("request")
    record, = box.gateway.records("sandbox")
    assert record["requested"] == record["applied"]
    assert record["applied"]["pids"] == 40 and record["applied"]["seccomp"] is True


FORK = """if True:
    import os
    for made in range(50):
        try:
            os.fork() or os._exit(0)
        except BlockingIOError:
            break
    print(made)"""


def test_pids_are_limited(box):
    box.gateway.configure(sandbox_keys(pids=10))
    assert box.python(FORK).stdout == "9\n"
    assert box.python(FORK, flags=["--pids", "20"]).stdout == "19\n"


def test_memory_is_limited_or_nothing_runs(box):
    box.gateway.configure(sandbox_keys(memory="64M"))
    checks = json.loads(box.host(box.postern, "doctor", "--json").stdout)["checks"]
    program = "print('ran', flush=True); b'x' * (200 << 20)"
    if {check["name"]: check["status"] for check in checks}["memory"] == "ok":
        assert box.python(program, status=128 + signal.SIGKILL).stdout == "ran\n"
        box.python(program, flags=["--memory", "400M"])
    else:
        done = box.python(program, status=125)
        assert done.stdout == "" and "drop the limit" in done.stderr


def test_runs_side_by_side_do_not_meet(box):
    first = started(box, f"touch /tmp/mine; {WAIT}")
    box.sh("test ! -e /tmp/mine")
    with pytest.raises(subprocess.TimeoutExpired):
        first.wait(0)
