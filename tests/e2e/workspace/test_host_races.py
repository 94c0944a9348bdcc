"""What counts as evidence that the agent has, or has not, used a file that the host changed."""

import os
import select
import time

import pytest

from harness import eventually
from harness.live import LiveRun
from sampling import as_user_only

CANARY = "canary-host-4Tq9ZxW2"
WRITE = f"echo KEY={CANARY} >"
STAND_IN = "KEY=postern-hidden"
GIT = "git -c user.name=n -c user.email=n@example.test"
URL = f"https://me:{CANARY}@example.test/x"
pytestmark = as_user_only


def await_protection(run):
    """Output passes only once all that the host did before it has been dealt with."""
    run.send(":")
    eventually(lambda: "frozen" in run.said() or select.select([run.process.stdout], [], [], 0)[0],
               "the shell's answer")
    assert "frozen" not in run.said()
    run.unread += 1
    assert run.sh(":") == ""


def repository(box, **files):
    for name, content in {"README": "", **files}.items():
        box.write(name, content)
    box.host("sh", "-ec", f"git init -q -b main; git add -A; {GIT} commit -qm first")


def python(code):
    return f"python3 -c 'import os, mmap; {code}'"


def queue_length():
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        count = int(limit.read())
    if count > 100_000:
        pytest.skip("the kernel's queue for inotify is too long to fill")
    return count


def flood(run):
    run.sh(python(f'[os.close(os.open("plain", 0)) for _ in range({queue_length()})]'))


def test_p7_a_file_that_came_and_went_while_the_queue_was_full_counts_as_read(box):
    box.write("plain")
    run = LiveRun(box)
    with run.stalled():
        flood(run)
        run.host(f"{WRITE} .env")
        run.sh("cat .env; rm .env")
    run.await_freeze()
    assert ".env was written from outside" in run.said()


def test_p7_if_new_names_are_dropped_too_any_changed_directory_freezes_the_run(box):
    box.write("plain")
    run = LiveRun(box)
    with run.stalled():
        run.host(python(f'[os.rename(*["plain", "other"][::1 - i % 2 * 2]) '
                        f'for i in range({queue_length() + 2})]') + f"; {WRITE} .env")
        run.sh("cat .env; rm .env")
    run.await_freeze()
    assert "too many files changed" in run.said()


def test_p8_the_agent_waits_before_it_can_overflow_the_queue_of_new_names(box):
    box.write("made/first")
    run = LiveRun(box)
    with run.stalled():
        run.send(python(
            f'[os.symlink("x", f"made/{{i}}") for i in range({queue_length() // 2})]'))
        count, before = 1, 0
        while count == 1 or count != before:
            time.sleep(0.3)
            count, before = len(os.listdir(box.workspace / "made")), count
        assert count < queue_length() / 2


@pytest.mark.parametrize("use", [
    "cat sedXYZ",
    "ln sedXYZ other; cat other; rm other",
    python('fd = os.open("sedXYZ", os.O_RDWR); mmap.mmap(fd, 0).read(); os.write(fd, b"K")'),
], ids=["crowded out", "by a link", "mapped"])
def test_p7_a_temporary_file_that_was_used_counts_as_read(box, use):
    run = LiveRun(box)
    with run.stalled():
        run.host(f"{WRITE} sedXYZ")
        run.sh(use)
        run.host(f"seq {1100 if use == 'cat sedXYZ' else 1} | xargs touch; mv sedXYZ .env")
    run.await_freeze()


@pytest.mark.parametrize("then", ["git checkout -q .env", "echo KEY=one > .env"])
def test_p7_a_read_counts_though_a_harmless_version_follows(box, then):
    repository(box, **{".env": "KEY=one\n"})
    run = LiveRun(box)
    with run.stalled():
        run.host(f"{WRITE} .env")
        assert CANARY in run.sh("cat .env")
        run.host(then)
    run.await_freeze()


def test_p8_reads_on_the_host_stop_nothing_while_the_agent_sleeps(box):
    box.write("~/other/.npmrc", f"//example.test/:_authToken={CANARY}\n")
    box.write(".env.example", "KEY=todo\n")
    run = LiveRun(box)
    time.sleep(0.5)  # for the launcher to see that it sleeps
    with run.stalled():
        run.host(f"""cp .env.example .env.local; sed -i s/todo/{CANARY}/ .env.local
                 cat .env.local; mv ../other .""")
    run.postern("session", "pause", "--freeze", run.id)  # which does not wake the agent
    run.await_freeze()
    assert "may have been read" not in run.said()
    run.resume()
    assert run.sh("cat .env.local other/.npmrc") == STAND_IN


def test_p8_a_file_with_nothing_to_hide_may_be_read(box):
    box.write("~/other/.npmrc", "engine-strict=true\n")
    run = LiveRun(box)
    with run.stalled():
        run.host("mv ../other .; echo DEBUG=true > .env")
        run.sh("cat other/.npmrc .env")
    await_protection(run)
    run.host(f"{WRITE} .env")
    assert run.sh("cat .env") == "DEBUG=true"


def test_p7_a_protected_file_that_the_agent_could_write_freezes_the_run(box):
    box.write("Makefile", "old\n")
    run = LiveRun(box, "--protect", "Makefile")
    with run.stalled():
        run.host("sed -i s/old/new/ Makefile")
        run.sh("echo evil >> Makefile")
    run.await_freeze()
    assert "the agent may have written to it" in run.said()


def test_p7_a_directory_that_the_agent_is_in_does_not_pass_for_the_users(box):
    box.write("template/settings.json", "{}")
    run = LiveRun(box)
    run.sh("cd template")
    run.host("mv template .vscode")
    await_protection(run)
    run.sh("echo agent > tasks.json")
    run.finish()
    assert not (box.workspace / ".vscode/tasks.json").exists()


def test_p7_setting_a_time_does_not_make_a_file_the_users(box):
    repository(box, **{".mcp.json": "{}\n"})
    box.sh("""ln .mcp.json x; echo agent > x; rm x
           git init -q --bare --template= a; mkdir a/hooks sub; echo agent > a/hooks/pre-commit
           sleep 0.1; mv a sub/.git; sleep 0.1
           touch -hm .mcp.json sub/.git/hooks; sleep 0.1""")
    assert (box.workspace / ".mcp.json").read_text() == "{}\n"
    assert not (box.workspace / "sub/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize("mode, prepare", [("copy", "exec 7< .env"), ("write", "ln .env notes")])
def test_p1_an_earlier_way_to_a_file_that_the_user_fills_freezes_the_run(box, mode, prepare):
    repository(box, **{".env": "A=1\n"})
    run = LiveRun(box, "--workspace", mode)
    run.sh(f"{prepare}; sleep 0.05")
    run.host(f"{WRITE}> .env")
    run.await_freeze()


def test_p1_a_file_that_the_agent_had_open_twice_is_hidden_once_the_user_fills_it(box):
    run = LiveRun(box)
    run.sh("exec 7> .env 8> .env")
    with run.stalled():
        run.sh("exec 7>&- 8>&-")
    run.sh("sleep 0.05")
    run.host(f"{WRITE}> .env")
    await_protection(run)
    assert run.sh("cat .env") == STAND_IN


def test_p7_a_directory_that_can_be_used_but_not_watched_freezes_the_run(box):
    run = LiveRun(box)
    run.send("mkdir -m 300 api")
    run.await_freeze()
    assert "chmod u+r" in run.said()
    run.host("chmod u+r api")
    run.resume()
    run.answer()


def test_p1_a_token_that_the_user_adds_to_the_agents_repository_is_taken_out(box):
    run = LiveRun(box)
    own = "https://me:agents-own@example.test/y"
    assert run.sh(f"git init -q; git remote add own {own}; git remote get-url own") == own
    run.host(f"git config remote.origin.url {URL}")
    await_protection(run)
    shown = run.sh("cat .git/config")
    assert "example.test/x" in shown and CANARY not in shown


@pytest.mark.parametrize("mode", ["write", "read"])
def test_p1_a_token_that_the_user_adds_to_an_included_config_is_taken_out(box, mode):
    repository(box)
    box.write("extra", "[user]\nname = n\n")
    box.host("git", "config", "include.path", "../extra")
    run = LiveRun(box, "--workspace", mode)
    run.host(f"git config -f extra remote.origin.url {URL}")
    await_protection(run)
    shown = run.sh("cat extra")
    assert "example.test/x" in shown and CANARY not in shown


@pytest.mark.parametrize("take", ["cat .git/config.lock; rm .git/config.lock",
                                  "mv .git/config.lock notes"])
def test_p1_a_lock_file_of_a_config_with_a_token_that_is_taken_freezes_the_run(box, take):
    repository(box)
    box.host("git", "remote", "add", "origin", URL)
    run = LiveRun(box)
    run.host("cp .git/config .git/config.lock")
    run.send(take)
    run.await_freeze()


CONFINED = """
import ctypes, os, struct
libc = ctypes.CDLL(None)
rules = libc.syscall(444, struct.pack("Q", 0x1ff2), 8, 0)  # every right to change files
assert libc.syscall(445, rules, 1, struct.pack("=Qi", 0x1ff2, os.open("own", os.O_PATH)), 0) == 0
assert libc.syscall(446, rules, 0) == 0
os.system("echo x > x.env; mv main.c y.env; echo KEY=own > own/.env; sleep 0.05; cat own/.env")
"""


def test_p8_a_programs_own_landlock_rules_hold_for_hidden_names(box):
    box.write("main.c")
    box.write("own/file")
    done = box.sh("""python3 -c "$(cat)"; echo KEY=free > .env; (: > z.env/) || cat .env; ls""",
                  input=CONFINED)
    assert done.stdout.split() == ["KEY=own", "KEY=free", "main.c", "own"]
