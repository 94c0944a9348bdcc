"""What the command cannot do or see: secrets (P1), capabilities and system calls."""

import json
import platform
import socket

import pytest

from harness import API, SECRET, credential, reply, stars

CONNECT = """if True:
    import socket, sys
    def reaches(address):
        return socket.socket(socket.AF_UNIX).connect_ex(address) == 0
    own = [socket.socket(socket.AF_UNIX) for _ in range(3)]
    for server, address in zip(own, ["own.sock", "/tmp/own.sock", "\\0own"]):
        server.bind(address)
        server.listen()
        assert reaches(address), address
    print("started", flush=True)
    input()
    print([reaches(address.replace("@", "\\0")) for address in sys.argv[1:]])"""

CALLS = """if True:
    import ctypes, errno, json, socket, termios
    libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
    def call(name, *given):
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        libc.syscall(number, *map(ctypes.c_long, [*given, 0, 0, 0, 0, 0][:5]))
        return errno.errorcode[ctypes.get_errno()]
    NEWUSER = 0x10000000
    # Each is malformed, so that without the filter it fails in another way and does nothing.
    print(json.dumps({
        "EPERM": [call("keyctl", -1), call("add_key"), call("bpf", -1), call("userfaultfd", -1),
                  call("perf_event_open"), call("mount"), call("setns", -1), call("umount2", 0, -1),
                  call("unshare", NEWUSER | 1), call("clone", NEWUSER | 0x200),
                  call("ioctl", -1, termios.TIOCSTI), call("ioctl", -1, termios.TIOCSTI | 1 << 32),
                  call("ioctl", -1, termios.TIOCLINUX)],
        "ENOSYS": [call("io_uring_setup"), call("clone3")],
        "EAFNOSUPPORT": [call("socket", family, -1) for family in
                         (socket.AF_VSOCK, socket.AF_ALG, socket.AF_PACKET, socket.AF_APPLETALK,
                          socket.AF_VSOCK | 1 << 32)],
    }))"""


def listen(box, address):
    server = box.gateway.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    server.bind(str(address).replace("@", "\0"))
    server.listen()
    return str(address)


def test_p1_no_secret_is_in_the_environment_files_proc_or_a_response(box, origin):
    in_file = "canary-in-a-file-7Hq2"
    box.gateway.canaries.add(in_file)
    box.gateway.configure(credential("other", f"file:{box.write('keys/other', in_file)}"))
    box.write(".env", f"KEY={SECRET}")
    box.write("~/notes", SECRET)
    box.write("decoy", "canary-decoy")
    origin.answer(lambda request, stream: stream.send(reply(request.header("Authorization"))))
    done = box.sh(f"""
        curl -fsS -H "Authorization: Bearer $API_KEY" https://{API}/; env
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true
        grep -rah 'canar[y]' /tmp /run /var "$HOME" || true""", isolated=True)
    assert f"Bearer {stars(SECRET).decode()}" in done.stdout and "canary-decoy" in done.stdout
    assert SECRET not in done.stdout and in_file not in done.stdout


def test_pid_1_and_descriptors_hold_nothing_of_the_callers(box):
    with open(box.write("~/inherited")) as inherited:
        done = box.sh("ls /proc/$$/fd; cat /proc/1/cmdline; cat /proc/1/environ || true; "
                      "readlink /proc/1/fd/3 || true", pass_fds=[inherited.fileno()], isolated=True)
    assert done.stdout == "0\n1\n2\n/run/postern-bin/postern\0sandbox-init\0"


def test_there_are_no_privileges_and_the_system_is_read_only(box):
    status = box.run("cat", "/proc/self/status", isolated=True).stdout
    for line in ("CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1",
                 "Seccomp:\t2"):
        assert line in status
    box.sh("for path in / /usr /etc /etc/hosts /run/postern /proc/sys/kernel/core_pattern "
           "/proc/sysrq-trigger; do test ! -w $path; done; echo >/dev/null", isolated=True)
    if box.is_root:
        box.python("import os; assert os.statvfs('/dev/null').f_flag & os.ST_RDONLY")


def test_private_settings_are_not_shown_even_to_root(box):
    box.sh("test ! -r /etc/shadow || test ! -s /etc/shadow; test -s /etc/os-release")


def test_the_filter_refuses_what_it_lists(box):
    for expected, got in json.loads(box.python(CALLS).stdout).items():
        assert set(got) == {expected}, got


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel has no x32 ABI")
def test_another_abi_is_fatal(box):
    box.python("import ctypes; ctypes.CDLL(None).syscall(0x40000000 | 39)", status=128 + 31)


def test_compilers_debuggers_and_threads_work(box):
    box.write("main.c", """
        #include <sys/ptrace.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            int child = fork();
            if (!child) pause();
            return ptrace(PTRACE_ATTACH, child, 0, 0) || wait(0) != child;
        }""")
    box.sh("cc main.c && ./a.out && mkdir a && ln a.out a/linked && whoami")
    box.python("import multiprocessing.pool as p; assert p.Pool(2).map(abs, [-1]) == [1]")


def test_the_hosts_sockets_are_out_of_reach_and_the_agents_own_work(box):
    shown = box.write("~/shown/file").parent
    early = [listen(box, path)
             for path in (shown / "a.sock", box.workspace / "b.sock", f"@{box.home}")]
    late = shown / "late.sock"
    run = box.start("/usr/bin/python3", "-c", CONNECT, *early, late, flags=["--read", shown])
    assert run.stdout.readline() == "started\n", run.stderr.read()
    listen(box, late)
    late.chmod(0o777)
    has_landlock = "landlock_sockets" in box.gateway.records("sandbox")[0]["applied"]
    assert run.communicate("\n")[0] == f"{[False, False, False, not has_landlock]}\n"


def test_sockets_that_are_found_are_covered_whatever_the_kernel(box):
    box.sh(f"test -f {listen(box, box.workspace / 'found.sock')}")


def test_a_missing_bwrap_is_named(box):
    done = box.run("/bin/touch", "ran", env={"PATH": "/nonexistent"}, status=125)
    assert "install bubblewrap" in done.stderr and not (box.workspace / "ran").exists()


def test_a_bwrap_in_the_workspace_is_never_run(box):
    box.write("bin/bwrap", f"#!/bin/sh\n: >{box.home}/escaped", 0o755)
    box.run("true", env={"PATH": f"{box.workspace}/bin:bin:/usr/bin"})
    assert not (box.home / "escaped").exists()


@pytest.mark.parametrize("spoil, cure", [
    ("echo 0 >/proc/sys/user/max_user_namespaces", "sysctl user.max_user_namespaces"),
    ("mount --bind /dev/null /proc/uptime", "systempaths=unconfined"),
    ("mount -t tmpfs tmpfs /proc/sys/kernel; echo 1 >/proc/sys/user/max_user_namespaces; "
     "echo 65534 | tee /proc/sys/kernel/overflowuid >/proc/sys/kernel/overflowgid; "
     "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "apparmor_parser"),
], ids=["no namespaces", "container", "apparmor"])
def test_a_machine_that_cannot_is_told_the_cure(box, spoil, cure):
    """Each is staged in namespaces of the test's own."""
    outer = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{spoil}; exec "$@"', "sh"]
    assert cure in box.host(*outer, *box.words("touch", "ran"), status=125).stderr
    assert not (box.workspace / "ran").exists()
    assert cure in box.host(*outer, box.postern, "doctor", status=1).stdout
