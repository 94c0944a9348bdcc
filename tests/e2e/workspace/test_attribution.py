"""A change is the user's only on proof, and an agent that writes elsewhere casts no doubt."""

import contextlib
import fcntl
import signal
import time

from harness import eventually
from harness.live import LiveRun
from sampling import as_user_only
from test_host_races import CANARY, STAND_IN, URL, WRITE, python, repository, await_protection

pytestmark = as_user_only

CALLS = r'''
import ctypes, errno, os, resource
def show(call, *arguments, **options):
    try:
        call(*arguments, **options)
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
os.mkdir("t"); os.chdir("t"); os.umask(0o027)
NEW = os.O_CREAT | os.O_WRONLY | os.O_EXCL
fd = os.open("f", NEW | os.O_APPEND, 0o666)
print(fd, os.get_blocking(fd), os.get_inheritable(fd))
os.mkdir("d/"); os.symlink("f", "s"); os.symlink("made", "dangling"); os.mkdir("closed", 0o500)
for path in "f", "d", "d/", "f/", "f/x", "no/x", "closed/x", "s", "dangling", "", "x" * 300:
    for flags in NEW, os.O_WRONLY, os.O_CREAT | os.O_RDWR:
        show(lambda: os.close(os.open(path, flags)))
    show(os.mkdir, path); show(os.symlink, "f", path); show(os.link, "f", path)
    show(os.link, path, "l", follow_symlinks=False); show(os.rename, "l", "closed/l")
    show(os.rename, "l", "d/" + str(len(path)))
here = os.open(".", os.O_RDONLY)
show(os.link, f"/proc/self/fd/{os.open('.', os.O_TMPFILE | os.O_RDWR)}", "tmp", dst_dir_fd=here)
show(os.link, "s", "followed", dst_dir_fd=here)
show(open, f"/proc/self/fd/{here}/by-descriptor", "w")
with open("/proc/self/comm", "w") as name:
    name.write("mine")
print(open("/proc/self/comm").read(), flush=True)
os.system("find . -printf '%p %M %n\\n' | sort")
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
show(os.open, "full", NEW); print(os.path.exists("full"))
'''


@contextlib.contextmanager
def paused(run):
    run.postern("session", "pause", "--freeze", run.id)
    run.await_freeze()
    yield
    run.resume()
    eventually(lambda: not run.session()["frozen"], "the sandbox to go on")


def test_p8_calls_that_init_makes_have_the_kernels_results(box):
    outside = box.host("/usr/bin/python3", "-c", CALLS).stdout
    box.host("mv", "t", "outside")
    assert box.run("/usr/bin/python3", "-c", CALLS).stdout == outside


def test_p7_an_open_that_waits_for_a_lease_is_still_the_agents(box):
    repository(box, **{".mcp.json": "{}\n"})
    run = LiveRun(box)
    assert "Invalid argument" in run.sh(python(
        'import fcntl; fcntl.fcntl(os.open("README", 0), fcntl.F_SETLEASE, fcntl.F_RDLCK)'))
    with open(box.workspace / ".mcp.json") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        await_protection(run)
        run.send("echo agent > .mcp.json; read go")
        eventually(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the open")
        time.sleep(0.1)
        run.process.send_signal(signal.SIGSTOP)
    eventually(lambda: "agent" in (box.workspace / ".mcp.json").read_text(), "the write")
    run.process.send_signal(signal.SIGCONT)
    run.send("go")
    run.answer()
    assert "held: .mcp.json" in run.finish()
    assert (box.workspace / ".mcp.json").read_text() == "{}\n"


def test_p7_the_users_edit_does_not_adopt_what_the_agent_wrote_unseen(box):
    names = ["link/.mcp.json", "renamed/.mcp.json", "earlier/.mcp.json", "mapped/.mcp.json"]
    repository(box, **dict.fromkeys(names, "12345\n"))
    box.host("ln", "earlier/.mcp.json", "old")
    run = LiveRun(box)
    run.sh("for d in link renamed; do ln $d/.mcp.json x; echo agent >> x; rm x; done; "
           "echo agent >> old; rm old")
    run.sh(python('mmap.mmap(os.open("mapped/.mcp.json", os.O_RDWR), 5)[:] = b"agent"'))
    await_protection(run)
    run.host("sed -i s/1/2/ renamed/.mcp.json; "
             "for d in link earlier mapped; do echo user >> $d/.mcp.json; done")
    await_protection(run)
    run.finish()
    assert [name for name in names if (box.workspace / name).read_text() != "12345\n"] == []


def test_p1_a_hidden_file_that_had_another_name_counts_as_read(box):
    repository(box, **{".env": "A=1\n"})
    run = LiveRun(box)
    run.sh("ln .env notes; exec 7<notes; rm notes")
    await_protection(run)
    with run.stalled():
        run.host(f"echo KEY={CANARY} >> .env")
        assert CANARY in run.sh("cat <&7; exec 7<&-")
    run.await_freeze()


def test_p8_the_users_changes_stay_while_the_agent_writes_other_files(box):
    repository(box, **{".mcp.json": "", ".pre-commit-config.yaml": ""})
    run = LiveRun(box, command=("/usr/bin/python3", "-c", """if 1:
        import os, select
        print("up", flush=True)
        while not select.select([0], [], [], 0.0005)[0]:
            open("busy", "w").close(); open(os.devnull, "w").close()
            os.link("busy", "a"); os.rename("a", "b"); os.unlink("b"); os.mkdir("d"); os.rmdir("d")
        """))
    run.host("echo user >> .mcp.json; "
             "echo user > new; mv new .pre-commit-config.yaml; "
             "mkdir .vscode; echo user > .vscode/tasks.json")
    time.sleep(0.1)
    assert "held" not in run.finish()
    for name in ".mcp.json", ".pre-commit-config.yaml", ".vscode/tasks.json":
        assert "user" in (box.workspace / name).read_text()


def test_p8_an_undumpable_program_casts_doubt_only_on_what_it_has_open(box):
    repository(box, **{".mcp.json": "", ".pre-commit-config.yaml": ""})
    run = LiveRun(box, command=("/usr/bin/python3", "-c", """if 1:
        import ctypes, sys, time
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
        open("log", "w").close()
        kept = open(".pre-commit-config.yaml")
        time.sleep(0.1)
        print("up", flush=True)
        sys.stdin.read()
        """))
    run.host("echo user | tee -a .mcp.json .pre-commit-config.yaml")
    time.sleep(0.2)
    assert "held: .pre-commit-config.yaml" in run.finish()
    assert (box.workspace / ".mcp.json").read_text() == "user\n"


def test_p7_a_token_of_the_agents_does_not_make_a_config_the_users(box):
    repository(box, **{"team.gitconfig": ""})
    box.host("git", "config", "include.path", "../team.gitconfig")
    run = LiveRun(box)
    run.sh("exec 7>>team.gitconfig")
    time.sleep(0.05)
    await_protection(run)
    with run.stalled():
        run.sh(r"printf '[core]\nfsmonitor = x\n[http]\nextraHeader = Authorization: x\n' >&7")
        run.sh("exec 7>&-")
    time.sleep(0.2)
    run.process.terminate()
    run.process.wait()
    assert (box.workspace / "team.gitconfig").read_text() == ""


def test_p1_what_the_user_writes_through_the_agents_link_is_hidden(box):
    run = LiveRun(box)
    run.sh("echo KEY=first > notes; ln -s notes .env; ln -s later .env.local")
    await_protection(run)
    run.sh("echo KEY=second > .env; sed -i s/second/third/ notes")
    await_protection(run)
    assert run.sh("cat .env") == "KEY=third"
    with paused(run):
        run.host(f"{WRITE} .env; {WRITE} .env.local")
    assert run.sh("cat notes later").split() == [STAND_IN] * 2


def test_p1_a_private_copy_does_not_follow_the_host_into_credentials(box):
    repository(box, **{".devcontainer/gitconfig": "", ".vscode/a": "", ".idea/a": ""})
    box.host("git", "config", "include.path", "../.devcontainer/gitconfig")
    run = LiveRun(box)
    with paused(run):
        run.host(f"git config -f .devcontainer/gitconfig remote.a.url {URL}; "
                 f"{WRITE} .devcontainer/vars; ln -s .devcontainer/vars .env; "
                 f"{WRITE} vars; ln -s ../vars .vscode/.env")
    assert run.sh(f"grep -rl {CANARY} .") == ""
    run.host("echo DB=swordfish > .idea/draft")
    run.sh(":")
    assert "swordfish" in run.sh("cat .idea/draft")
    run.host("mv .idea/draft .idea/.env")
    run.await_freeze()
