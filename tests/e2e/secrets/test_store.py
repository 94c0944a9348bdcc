"""`postern secret`, the store's locks, and what its file survives."""

import base64
import hashlib
import hmac
import itertools
import json
import os
import pty
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import BUILD, TIMEOUT, credential, process, reply, stars
from harness.sources import becomes_unavailable, follows, names, put, sent

FIRST, SECOND = "canary-stored-first-3Jd", "canary-stored-second-Xw81"
LOCK, WRONG = "canary-lock-7Gq2Lx9Bv4Nm6Rt1Zc8Hk3Wd", "canary-wrong-2Pf5Ys8Ju1Ke4Ua7Vb0Qn9"
FROM_STORE = credential(source="store:api")
DEFAULT_KEY = ".local/share/postern/store.key"


def store_file(gateway):
    return gateway.state / "store/secrets"


def lock_with(gateway, lock, value=LOCK):
    gateway.canaries.add(value)
    gateway.env["LOCK"] = value
    gateway.configure({"store": None}, {"store": {lock: "env:LOCK"}})


def decrypt(gateway):
    """The entries under the default key, read as docs/internals.md says that they can be."""
    def unseal(key, text, bound):
        raw = base64.b64decode(text)
        return AESGCM(key).decrypt(raw[:12], raw[12:], bound)

    line, sealed = store_file(gateway).read_bytes().splitlines()
    header = json.loads(line)
    own = (gateway.home / DEFAULT_KEY).read_bytes().strip()
    wrapping = hmac.digest(header["salt"].encode(), own, hashlib.sha256)
    rest = unseal(unseal(wrapping, header["wrapped"], b"postern-store"), sealed, line)
    entries = {}
    while rest:
        head, _, rest = rest.partition(b"\n")
        name, length = head.decode().split()
        entries[name], rest = rest[:int(length)].decode(), rest[int(length):]
    return entries


def test_it_works_with_no_policy_and_says_what_its_key_protects(gateway):
    gateway.env["POSTERN_CONFIG"] = None
    assert names(gateway) == [] and not (gateway.home / DEFAULT_KEY).exists()
    said = put(gateway, "b", FIRST).stderr
    assert DEFAULT_KEY in said and "does not protect" in said
    assert "protect" not in put(gateway, "a/x", SECOND).stderr
    assert decrypt(gateway) == {"a/x": SECOND, "b": FIRST}
    assert json.loads(gateway.run("secret", "list", "--json").stdout) == [
        {"name": "a/x"}, {"name": "b"}]
    for path in (store_file(gateway), gateway.home / DEFAULT_KEY):
        assert path.stat().st_mode & 0o777 == 0o600

    gateway.run("secret", "rm", "b")
    assert "no entry b" in gateway.run("secret", "rm", "b", status=1).stderr
    assert names(gateway) == ["a/x"]


def test_bad_input_stores_nothing(gateway):
    gateway.canaries.add(FIRST)
    for words in (["a", FIRST], [f"a={FIRST}"], ["a b"]):
        gateway.run("secret", "set", *words, input="value", status=2)
    for value, cause in [(" \n", "empty"), ("a\0b", "control"), ("x" * 300_000, "limit")]:
        assert cause in gateway.run("secret", "set", "a", input=value, status=1).stderr
    assert not store_file(gateway).exists()


def test_a_value_and_the_whole_store_have_a_size_limit(gateway):
    def load(prefix, count, size=256 * 1024, status=0):
        lines = "".join(f"{prefix}{number}={'x' * size}\n" for number in range(count))
        return gateway.run("secret", "import", "-", input=lines, status=status).stderr

    assert "262144" in load("A", 1, 256 * 1024 + 1, status=1)
    load("A", 15)
    load("B", 15)
    before = store_file(gateway).read_bytes()
    assert "remove some entries" in load("C", 2, status=1)
    assert store_file(gateway).read_bytes() == before


def test_a_terminal_shows_nothing_and_takes_a_long_paste(gateway):
    value = "x" * 5000 + "\nsecond line"
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb") as other_end, \
            subprocess.Popen([BUILD / "postern", "secret", "set", "pem"], stdin=other_end,
                             stderr=other_end, env=gateway._environment(gateway.env)) as command:
        shown = terminal.read(100)
        terminal.write(f"{value}!\x7f\n".encode())
        assert command.wait(TIMEOUT) == 0
        assert b"xx" not in shown + terminal.read(10000)
    assert decrypt(gateway) == {"pem": value}


DOTENV = """\
# A comment
export PLAIN=one#two # three
 SPACED = ' a # b ' # c
DOUBLE="a\\nb \\"c\\""
TICKS=`it's "so"`
LINES="first
# second"
EMPTY=
BLANK="" # nothing
TWICE=early
TWICE=late
PATHLIKE='C:\\new\\'
LITERAL='${HOME}'
COLON: value
stray words
"""
IMPORTED = {"PLAIN": "one#two", "SPACED": "a # b", "DOUBLE": 'a\nb "c"', "TICKS": 'it\'s "so"',
            "LINES": "first\n# second", "TWICE": "late", "PATHLIKE": "C:\\new\\",
            "LITERAL": "${HOME}", "COLON": "value"}


@pytest.mark.parametrize("encoding, end", [
    ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_import_reads_dotenv_files(gateway, encoding, end):
    (gateway.home / ".env").write_bytes(DOTENV.replace("\n", end).encode(encoding))
    said = gateway.run("secret", "import", ".env").stderr
    assert decrypt(gateway) == IMPORTED
    assert ":8: skipped EMPTY" in said and ":9: skipped BLANK" in said and ":15: skipped," in said


@pytest.mark.parametrize("line", [f'B="{FIRST}', f'B="{FIRST}"x', f"B={FIRST}${{A}}"])
def test_import_takes_nothing_from_a_doubtful_file(gateway, line):
    gateway.canaries.add(FIRST)
    assert "-:2: B:" in gateway.run("secret", "import", "-", input=f"A=1\n{line}", status=1).stderr
    assert names(gateway) == []


def test_what_is_overwritten_is_said_to_be_replaced(gateway):
    assert "stored B" in put(gateway, "B", FIRST).stderr
    said = gateway.run("secret", "import", "--force", "-", input="C=three\nB=two\nA=one\n").stderr
    assert all(each in said for each in ("stored A", "replaced B", "stored C"))
    assert "replaced C" in put(gateway, "C", SECOND).stderr


def test_a_running_gateway_follows_the_store(gateway, origin):
    gateway.configure(FROM_STORE)
    assert "postern secret set api" in gateway.run("serve", status=2).stderr
    put(gateway, "api", FIRST)
    session = gateway.start().session()
    assert sent(session, origin) == FIRST
    gateway.run("secret", "rekey")
    put(gateway, "api", SECOND)
    follows(session, origin, SECOND)
    origin.answer(reply(FIRST))
    assert session.use().body == stars(FIRST)
    gateway.run("secret", "rm", "api")
    becomes_unavailable(session)


@pytest.mark.parametrize("lock", ["key", "passphrase"])
def test_a_wrong_lock_opens_and_overwrites_nothing(gateway, lock):
    lock_with(gateway, lock)
    gateway.configure(FROM_STORE)
    put(gateway, "api", FIRST)
    before = store_file(gateway).read_bytes()
    lock_with(gateway, lock, WRONG)
    commands = [["set", "api"], ["list"], ["rm", "api"], ["rekey"], ["import", "-"]]
    for words in commands if lock == "key" else commands[:1]:
        assert "does not open" in gateway.run("secret", *words, input="A=1", status=1).stderr
    assert "does not open" in gateway.run("serve", "--listen", "127.0.0.1:0", status=2).stderr
    assert store_file(gateway).read_bytes() == before


def test_a_lost_key_is_not_made_again_and_a_short_one_is_refused(gateway):
    put(gateway, "api", FIRST)
    (gateway.home / DEFAULT_KEY).unlink()
    assert DEFAULT_KEY in put(gateway, "api", SECOND, status=1).stderr
    assert not (gateway.home / DEFAULT_KEY).exists()

    store_file(gateway).unlink()
    lock_with(gateway, "key", LOCK[:31])
    assert "too short" in put(gateway, "api", FIRST, status=1).stderr


def test_no_session_that_needs_the_store_starts_once_its_key_is_wrong(gateway, origin):
    put(gateway, "api", FIRST)
    session = gateway.start(FROM_STORE, {"agents": {"plain": {"credentials": ["other"]}}}).session()
    session.use()
    (gateway.home / DEFAULT_KEY).write_text(WRONG)
    assert "does not open" in gateway.run("session", "new", "coder", status=1).stderr
    becomes_unavailable(session)
    gateway.session(agent="plain")


def test_run_needs_the_right_passphrase(box):
    lock_with(box.gateway, "passphrase")
    box.gateway.configure(FROM_STORE)
    box.host(box.postern, "secret", "set", "api", input=FIRST)
    done = box.run("touch", "started", env={"LOCK": WRONG}, status=None)
    assert done.returncode and "does not open" in done.stderr
    assert not (box.workspace / "started").exists()


def test_rekey_changes_the_data_key_and_the_lock(gateway):
    put(gateway, "api", FIRST)
    before = store_file(gateway).read_bytes().splitlines()
    gateway.run("secret", "rekey")
    assert not set(before) & set(store_file(gateway).read_bytes().splitlines())
    assert decrypt(gateway) == {"api": FIRST}

    lock_with(gateway, "passphrase")
    assert "rekey" in gateway.run("secret", "list", status=1).stderr
    assert "locked with the passphrase in env:LOCK" in gateway.run("secret", "rekey").stderr
    gateway.configure({"store": None})
    gateway.run("secret", "list", status=1)
    said = gateway.run("secret", "rekey", "--old-passphrase", "env:LOCK").stderr
    assert f"locked with the key file ~/{DEFAULT_KEY}" in said
    assert decrypt(gateway) == {"api": FIRST}


@pytest.mark.parametrize("old, new, cause", [
    (b'"version":1', b'"version":2', "newer"), (b'{"format"', b'{ "format"', "altered"),
    (b"}\n", b"}\nAAAA", "altered"), (b"\n", b"\n\n", "damaged"), (b"{", b"", "damaged")])
def test_a_damaged_store_is_left_alone(gateway, old, new, cause):
    put(gateway, "api", FIRST)
    damaged = store_file(gateway).read_bytes().replace(old, new)
    store_file(gateway).write_bytes(damaged)
    assert cause in put(gateway, "b", SECOND, status=1).stderr
    assert store_file(gateway).read_bytes() == damaged


@pytest.mark.parametrize("frozen", sorted((Path(__file__).parents[1] / "stores").iterdir()),
                         ids=lambda path: path.name)
def test_every_release_opens_the_frozen_stores(gateway, origin, frozen):
    """These files are never written again."""
    gateway.state.mkdir(0o700)
    store_file(gateway).parent.mkdir(0o700)
    shutil.copy(frozen, store_file(gateway))
    lock_with(gateway, frozen.suffix[1:], "a-made-up-lock-for-the-frozen-stores")
    assert sent(gateway.start(FROM_STORE).session(), origin) == "canary-frozen-in-version-1"


def test_concurrent_writers_lose_nothing(gateway):
    def write(number):
        if number % 8 == 7:
            gateway.run("secret", "rekey", status=None)
        put(gateway, f"name{number}", f"canary-{number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    assert decrypt(gateway) == {f"name{number}": f"canary-{number}" for number in range(24)}


def tampered(gateway, call, fault, count, *words):
    """Runs `postern secret`, with a fault at that system call of each of its threads."""
    strace = ["strace", "-f", "-o", os.devnull, "-e", f"inject={call}:{fault}:when={count}"]
    env = {**gateway.env, "ASAN_OPTIONS": "detect_leaks=0"}  # LeakSanitizer is a tracer too
    return gateway.execute([*strace, BUILD / "postern", "secret", *words], env, input=SECOND,
                           status=None)


@pytest.mark.parametrize("words, before, after", [
    (["set", "b"], {}, {"b": SECOND}),
    (["set", "b"], {"a": FIRST}, {"a": FIRST, "b": SECOND}),
    (["rekey"], {"a": FIRST}, {"a": FIRST}),
], ids=["first", "set", "rekey"])
def test_a_kill_at_any_step_of_a_write_loses_nothing(gateway, words, before, after):
    kills = 0
    for call in ("flock", "unlinkat", "write", "fsync", "/^rename", "/^link"):
        for count in itertools.count(1):
            for directory in (gateway.state, gateway.home / ".local"):
                shutil.rmtree(directory, ignore_errors=True)
            for name, value in before.items():
                put(gateway, name, value)
            if tampered(gateway, call, "signal=KILL", count, *words).returncode != -signal.SIGKILL:
                assert decrypt(gateway) == after
                break
            kills += 1
            put(gateway, "later", FIRST)
            assert decrypt(gateway) in [{**each, "later": FIRST} for each in (before, after)]
            assert os.listdir(store_file(gateway).parent) == ["secrets"]
    assert kills >= 7


@pytest.mark.parametrize("call", ["fsync", "/^rename"])
def test_a_disk_that_is_found_full_late_loses_nothing(gateway, call):
    put(gateway, "a", FIRST)
    done = tampered(gateway, call, "error=ENOSPC", 1, "set", "a")
    assert done.returncode == 1 and "No space" in done.stderr
    assert decrypt(gateway) == {"a": FIRST}


def test_a_full_disk_loses_nothing(gateway):
    enter = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*enter, "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    script = """mkdir state && mount -t tmpfs -o size=64k,mode=700 none state
        echo first | "$0" secret set a
        cat /dev/zero > state/filler || true
        echo second | "$0" secret set b || "$0" secret rekey || "$0" secret list"""
    done = gateway.execute([*enter, "sh", "-ec", script, BUILD / "postern"], gateway.env)
    assert done.stdout == "a\n" and done.stderr.count("cannot be written: No space") == 2


def test_p5_the_proxy_has_no_key_of_the_store(gateway, origin):
    put(gateway, "api", FIRST)
    put(gateway, "unused", SECOND)
    gateway.start(FROM_STORE).session().use()
    process.require_access(gateway.proxy_pid)
    memory = process.memory(gateway.proxy_pid)
    assert FIRST.encode() in memory, "this is not the proxy's memory"
    assert SECOND.encode() not in memory
    assert (gateway.home / DEFAULT_KEY).read_bytes().strip() not in memory
