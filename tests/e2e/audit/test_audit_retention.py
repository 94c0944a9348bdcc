"""`audit:` rotates the log, removes its oldest files, and copies it to standard output."""

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import threading

import pytest

from harness import BUILD, OPEN, TIMEOUT, eventually, refused
from harness.gateway import READY

KIB = 1024


def get_pages(session, count, path="/"):
    with session.connect(OPEN) as connection:
        for _ in range(count):
            assert connection.get(path).status == 200


def verify(gateway, status=0):
    return json.loads(gateway.run("audit", "verify", "--json", status=status).stdout)["chains"]


def size_of_log(gateway):
    size = 0
    for path in gateway.audit_files():
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def swell(gateway):
    """Makes the log's last file seem to hold 5 GiB, which takes no room."""
    path = gateway.audit_files()[-1]
    size = path.stat().st_size
    os.truncate(path, 5 << 30)
    return path, size


@pytest.mark.parametrize("audit", [None, {"rotate": "1M"}, {"max_age": "90d"}], ids=str)
def test_no_file_is_removed_for_its_size_unless_the_policy_says_so(gateway, audit):
    gateway.start({"audit": audit}).stop()
    path, size = swell(gateway)
    try:
        gateway.start().stop()
    finally:
        os.truncate(path, size)
    assert [chain["pruned"] for chain in verify(gateway)] == [0, 0]


def test_a_run_without_a_policy_removes_no_file(box):
    box.gateway.config.unlink()
    box.host(box.postern, "run", "--", "true", env={"POSTERN_CONFIG": None})
    path, size = swell(box.gateway)
    try:
        box.host(box.postern, "run", "--", "true", env={"POSTERN_CONFIG": None})
    finally:
        os.truncate(path, size)
    assert [record["policy"] for record in box.gateway.records("start")] == [None, None]


def test_check_warns_if_one_session_can_push_out_all_that_is_kept(gateway):
    gateway.configure({"audit": {"keep": "512M"}})
    assert "push out other sessions' records" in gateway.run("check").stderr
    gateway.configure({"limits": {"audit_bytes": "128M"}})
    assert "push out" not in gateway.run("check").stderr


def test_the_log_stays_within_keep_and_verifies_all_the_while(gateway):
    session = gateway.start({"audit": {"rotate": "4K", "keep": "24K"}}).session()
    get_pages(session, 150)
    eventually(lambda: verify(gateway) and size_of_log(gateway) <= 24 * KIB, "retention")
    gateway.stop()

    [chain] = verify(gateway)
    first = gateway.audit_files()[0]
    assert chain["state"] == "closed" and size_of_log(gateway) > 12 * KIB
    assert chain["pruned"] == gateway.records("prune")[-1]["last"] == int(first.suffixes[0][1:]) - 1
    assert "retention removed the files up to" in gateway.run("audit", "verify").stdout
    assert "request" in gateway.run("audit").stdout
    first.unlink()
    assert "not by retention" in verify(gateway, status=1)[0]["fault"]


def test_max_age_reaches_ended_instances_and_the_file_of_a_quiet_one(gateway, session):
    get_pages(session, 1, "/ended")
    gateway.restart()
    get_pages(session, 1, "/live")
    assert len(gateway.audit_files()) == 2
    gateway.reload({"audit": {"max_age": "1s"}})

    def is_gone():
        return not re.search("/ended|/live", gateway.run("audit").stdout)

    eventually(is_gone, "the old records to go")
    gateway.stop()
    [chain] = verify(gateway)
    assert chain["pruned"] and gateway.instance in chain["chain"]


def test_an_instance_with_another_policy_file_leaves_the_log_alone(gateway, session):
    get_pages(session, 10, "/kept")
    gateway.stop()
    kept = gateway.audit_files()
    assert gateway.records("start")[0]["policy"] == str(gateway.config)

    gateway.config = gateway.config.with_name("other.yaml")
    gateway.start({"audit": {"keep": "1K"}}, flags=["--config", gateway.config])
    get_pages(gateway.session(), 10)
    eventually(lambda: any(chain["pruned"] for chain in verify(gateway)), "retention")
    gateway.stop()
    assert all(path.exists() for path in kept)


def test_a_session_that_has_had_its_share_of_the_log_adds_only_counts(gateway, origin):
    noisy = gateway.start({"limits": {"audit_bytes": "64K"}}).session()
    client = noisy.connect(OPEN)
    answers = [client.get("/" + "x" * 8000) for _ in range(200)]
    assert [answer.status for answer in answers[:7]] == [200] * 7
    assert "limits.audit_bytes" in refused(answers[-1], 429, "rate_limited")["hint"]
    assert answers[-1].header("Retry-After") == "1"
    assert len(origin.requests) == len(gateway.records("request")) < 10
    eventually(lambda: sum(record["refused"] for record in gateway.records("refusals"))
               == 200 - len(origin.requests), "a count of the rest")
    assert size_of_log(gateway) < 96 * KIB
    gateway.session().use()


@pytest.fixture
def serve(gateway):
    """Starts `postern serve` with a pipe of one page as its standard output alone."""
    def start(**audit):
        gateway.configure({"audit": audit})
        process = gateway.cleanup.enter_context(subprocess.Popen(
            [BUILD / "postern", "serve", "--listen", "127.0.0.1:0"], cwd=gateway.home,
            env=gateway._environment(gateway.env), stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        gateway.cleanup.callback(process.terminate)
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4 * KIB)
        ready = next(filter(None, (re.search(READY, line.decode()) for line in process.stderr)))
        gateway.host, gateway.port, gateway.instance = ready[1], int(ready[2]), ready[3]
        return process
    return start


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(TIMEOUT) == 0
    return process.stderr.read().decode()


def test_standard_output_is_empty_unless_asked_for(gateway, serve):
    process = serve()
    get_pages(gateway.session(), 1)
    stop(process)
    assert process.stdout.read() == b""


def test_a_slow_reader_holds_nothing_up_and_gets_the_whole_chain(gateway, serve):
    process = serve(stdout=True, rotate="16K")
    get_pages(gateway.session(), 200)
    copy = []
    reader = threading.Thread(target=lambda: copy.append(process.stdout.read()))
    reader.start()
    assert "standard output" not in stop(process)
    reader.join()
    assert len(gateway.audit_files()) > 4
    assert copy == [b"".join(path.read_bytes() for path in gateway.audit_files())]


def test_a_reader_that_retention_overtakes_is_told_of_and_goes_on(gateway, serve):
    process = serve(stdout=True, rotate="4K", keep="16K")
    get_pages(gateway.session(), 100)
    get_pages(gateway.session(), 1, "/last")
    eventually(lambda: size_of_log(gateway) <= 16 * KIB, "retention")
    assert any(json.loads(line).get("path") == "/last" for line in process.stdout)
    assert "standard output lacks those audit records" in stop(process)


def test_a_reader_that_never_reads_does_not_hold_up_the_stop(gateway, serve):
    process = serve(stdout=True)
    get_pages(gateway.session(), 50)
    assert "standard output lacks the last audit records" in stop(process)
    assert verify(gateway)[0]["state"] == "closed"


def test_a_closed_reader_is_told_of_and_the_files_go_on(gateway, serve):
    process = serve(stdout=True)
    process.stdout.close()
    get_pages(gateway.session(), 50)
    assert stop(process).count("cannot write to standard output") == 1
    assert len(gateway.records("request")) == 50
