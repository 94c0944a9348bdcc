"""`postern audit` and `audit verify`, on the logs of real instances."""

import hashlib
import json
import resource
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from harness import API, BUILD, OPEN, UNLISTED, bearer, eventually, refused, reply


def get_pages(session, *paths):
    with session.connect(OPEN) as connection:
        for path in paths:
            assert connection.get(path).status == 200


def lines_of(path):
    return path.read_bytes().splitlines(keepends=True)


def body_of(line):
    return line[:line.rindex(b',"hash":"')]


def rehash(lines):
    """What anyone can do without the key, written from docs/internals.md alone."""
    head, result = bytes(32), []
    for body in map(body_of, lines):
        head = hashlib.sha256(head + body).digest()
        result.append(b'%s,"hash":"%s"}\n' % (body, head.hex().encode()))
    return result


def place_of(text, lines):
    return next(index for index, line in enumerate(lines) if text in line)


def verify(gateway, *arguments, status=0):
    report = json.loads(gateway.run("audit", "verify", "--json", *arguments, status=status).stdout)
    assert report["ok"] == (status == 0)
    return report["chains"]


def seal_of(gateway):
    [path] = (gateway.state / "seals").iterdir()
    return path


@pytest.fixture
def log(gateway, session):
    """The one file of a cleanly stopped instance."""
    get_pages(session, "/first", "/second", "/third")
    gateway.stop()
    [path] = gateway.audit_files()
    return path


def test_the_format_is_as_documented(gateway, log):
    lines = lines_of(log)
    assert rehash(lines) == lines
    signed, _, signature = body_of(lines[-1]).partition(b',"signature":"')
    previous = bytes.fromhex(json.loads(lines[-2])["hash"])
    key = load_pem_public_key((gateway.state / "audit.pub").read_bytes())
    key.verify(bytes.fromhex(signature[:-1].decode()),
               b"postern-audit-1 checkpoint\n" + previous + signed)

    assert json.loads(seal_of(gateway).read_text())["line"] == len(lines)
    [chain] = verify(gateway)
    assert (chain["state"], chain["records"], chain["unsealed"]) == ("closed", len(lines), 0)
    assert gateway.run("audit", "--json").stdout == log.read_text()


def test_tampering_is_reported_with_its_file_and_line(gateway, log):
    lines = lines_of(log)
    at, end = place_of(b"/second", lines), len(lines)
    before, record, after = lines[:at], lines[at], lines[at + 1:]
    edited = [*before, record.replace(b"/second", b"/decoy"), *after]
    checkpoint = at + place_of(b'"checkpoint"', lines[at:])
    unsigned = [line for line in edited if b'"checkpoint"' not in line]
    cases = {
        "edited": (edited, at + 1),
        "removed": (before + after, at + 1),
        "first removed": (lines[1:], 1),
        "reordered": ([*before, after[0], record, *after[1:]], at + 1),
        "repeated": ([*before, record, record, *after], at + 2),
        "last edited": ([*lines[:-1], lines[-1].replace(b"stop", b"time")], end),
        "last edited and rehashed":
            (rehash([*lines[:-1], lines[-1].replace(b'"time":"2', b'"time":"3')]), end),
        "edited and rehashed": (rehash(edited), checkpoint + 1),
        "checkpoints dropped": (rehash(unsigned), len(unsigned) + 1),
        "checkpoints replaced": (rehash(unsigned + [record] * end), end),
        "appended and rehashed": (rehash([*lines, record]), end + 1),
        "cut within a line": ([*lines[:-1], lines[-1][:-20]], end),
        "last line cut": (lines[:-1], end),
        "many lines cut": (before, at + 1),
        "emptied": ([], 1),
    }
    for name, (tampered, line) in cases.items():
        log.write_bytes(b"".join(tampered))
        for arguments in ([], [log]):
            report = gateway.run("audit", "verify", *arguments, status=None)
            assert (report.returncode, report.stdout.split()[0]) == (1, f"{log}:{line}:"), name


def test_a_seal_cannot_be_dropped_or_wound_back(gateway, log):
    lines, seal = lines_of(log), seal_of(gateway)
    log.write_bytes(b"".join(lines[:-1]))
    seal.write_text(seal.read_text().replace(f" {len(lines)},", f" {len(lines) - 1},"))
    assert "seal was edited" in verify(gateway, status=1)[0]["fault"]
    seal.unlink()
    assert "seal is missing" in verify(gateway, status=1)[0]["fault"]


def test_a_removed_log_and_a_planted_file_are_faults(gateway, log):
    planted = log.rename(log.with_name("planted.jsonl"))
    assert [chain["file"] for chain in verify(gateway, status=1)] == [str(log), str(planted)]


def test_a_copy_verifies_only_with_its_own_key(gateway, log, new_gateway):
    other = new_gateway().start()
    key = gateway.state / "audit.pub"
    copy = shutil.copy(log, other.home / "copy.jsonl")
    assert verify(other, copy, "--key", key)[0]["state"] == "closed"
    assert "another key" in verify(other, copy, status=1)[0]["fault"]
    assert verify(other, log.parent, "--key", key)[0]["state"] == "closed"

    copy.write_bytes(b"".join(lines_of(log)[:-1]))
    assert verify(other, copy, "--key", key)[0]["state"] == "unknown"


def test_an_unsealed_tail_is_reported_as_just_that(gateway, session):
    get_pages(session, "/first")
    eventually(lambda: gateway.records()[-1]["event"] == "checkpoint", "a checkpoint")
    assert verify(gateway)[0]["state"] == "live"
    gateway.crash()

    [log] = gateway.audit_files()
    lines = lines_of(log)
    record = lines[place_of(b"/first", lines)]
    log.write_bytes(b"".join(rehash([*lines, record])) + record[:40])
    assert verify(gateway)[0]["state"] == "crashed"
    assert "unsealed tail of" in gateway.run("audit", "verify").stdout


def test_a_restarted_broker_starts_a_chain_of_its_own(gateway, session):
    gateway.kill_child("postern-broker")
    eventually(lambda: len(gateway.records("start")) == 2, "a second chain")
    chains = verify(gateway, "--instance", gateway.instance)
    assert [chain["state"] for chain in chains] == ["crashed", "live"]


def test_a_full_disk_refuses_requests_and_leaves_a_sound_log(gateway, session, origin):
    get_pages(session, "/before")
    gateway.wait_for_record("response")
    [log] = gateway.audit_files()
    limits = resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE,
                     (log.stat().st_size + 50, limits[1]))
    refused(session.get(f"https://{OPEN}/during"), 503, "unavailable")
    verify(gateway)

    resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, limits)
    gateway.wait_for_record("lost")
    get_pages(session, "/after")
    gateway.stop()
    assert verify(gateway)[0]["state"] == "closed"
    allowed = [record["path"] for record in gateway.records("request", verdict="allow")]
    assert allowed == ["/before", "/after"]


def test_a_deleted_log_is_noticed(gateway, session):
    [log] = gateway.audit_files()
    log.unlink()
    gateway.wait_for_record("rotate", reason="disturbed")
    get_pages(session, "/after")
    assert gateway.records("request", path="/after")
    assert verify(gateway, status=1)[0]["file"] == str(log)


def test_the_readable_log_shows_requests_and_no_token(gateway, session, key):
    session.get(f"https://{API}/v1/{key}?query=private", bearer(key))
    session.get(f"https://{UNLISTED}/upload")
    shown = gateway.run("audit").stdout
    assert f" {gateway.instance} request allow GET {API}:443/v1/pst_****" in shown
    assert f" GET {UNLISTED}:443/upload " in shown
    assert key not in shown and "private" not in shown and "checkpoint" not in shown


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_hostile_log_cannot_drive_the_terminal(gateway, log, flags):
    text = "\x1b[2J\r\n\x7f\u009b\u202e x=y"
    record = {"time": "2030-01-01T00:00:00.000Z", "event": text, text: text, "list": [text]}
    log.write_bytes(b"\x1b[2J\n" + json.dumps(record, ensure_ascii=False).encode() + b"\n")
    shown = gateway.run("audit", *flags, status=1)
    [line] = shown.stdout.splitlines()
    assert line.isascii() and line.isprintable()
    assert f"{log}:1:" in shown.stderr


def test_instances_can_be_told_apart(gateway, log):
    first = gateway.instance
    get_pages(gateway.start().session(), "/later")
    both, one = gateway.run("audit").stdout, gateway.run("audit", "--instance", first).stdout
    assert both.index("/third") < both.index("/later")
    assert "/third" in one and "/later" not in one
    assert "no audit log" in gateway.run("audit", "--instance", "nosuch", status=1).stderr


def test_follow_sees_new_instances_and_files_and_ends_with_its_reader(gateway):
    command = ["timeout", "60", BUILD / "postern", "audit", "--follow", "--json",
               "--state", gateway.state]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        def wait_for(path):
            assert any(json.loads(line).get("path") == path for line in follower.stdout)

        get_pages(gateway.start().session(), "/first")
        wait_for("/first")
        gateway.audit_files()[0].unlink()
        gateway.wait_for_record("rotate")
        get_pages(gateway.session(), "/second")
        wait_for("/second")
        gateway.restart()
        get_pages(gateway.session(), "/third")
        wait_for("/third")
        follower.stdout.close()
        assert follower.wait() in (0, 1)


def test_nothing_to_verify_is_not_a_pass(gateway):
    assert "no audit log" in gateway.run("audit", "verify", status=1).stderr


def test_a_response_is_recorded_while_another_request_stays_open(gateway, origin, session):
    origin.hold()
    with session.connect(OPEN) as waiting, session.connect(OPEN) as client:
        waiting.ask("GET", "/waits")
        origin.wait()
        origin.answer(reply("ok"))
        assert client.get().status == 200
        assert gateway.wait_for_record("response")["status"] == 200
