"""An open that init makes for the agent works as the kernel's does, and casts no doubt."""

from harness.live import LiveRun
from sampling import as_user_only

pytestmark = as_user_only

OPENS = r'''
import errno, fcntl, os, resource, socket
from os import O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
def show(path, flags, **options):
    try:
        fd = os.open(path, flags, **options)
        print(oct(fcntl.fcntl(fd, fcntl.F_GETFL)), os.fstat(fd).st_size)
        os.close(fd)
    except OSError as error:
        print(errno.errorcode[error.errno])
def fill(name):
    with open(name, "w") as file:
        file.write("work")
os.mkdir("t"); os.chdir("t")
names = "f", ".env"
for name in names:
    show(name, O_CREAT | O_RDWR)
    for flags in O_WRONLY, O_RDWR | O_NOFOLLOW, O_WRONLY | O_TRUNC:
        fill(name); show(name, flags)
    fill(name)
show("f", O_RDONLY | O_TRUNC); fill("f")
closed = os.pipe()[1]; os.fchmod(closed, 0)
for fd in os.pipe()[1], closed, os.openpty()[1], socket.socketpair()[0].detach():
    os.dup2(fd, 0); show("", O_WRONLY, dir_fd=0)
    for path in "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0", "/dev/fd/0/", "/dev/fd/99":
        for flags in 0, O_CREAT | O_TRUNC, O_NOFOLLOW, O_CREAT | O_EXCL:
            show(path, O_WRONLY | flags)
reader, writer = os.pipe(); os.dup2(writer, 2)
fill("/dev/stderr"); print(os.read(reader, 9))
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
for name in names:
    show(name, O_WRONLY | O_TRUNC); print(os.stat(name).st_size)
'''

STREAMS = r'''
import os, socket, time
streams = os.pipe()[1], os.openpty()[1], os.open("/dev/null", 1), socket.socketpair()[0].detach()
open("started", "w").close()
while True:
    for fd in streams:
        os.dup2(fd, 2)
        for path in "/dev/stderr", f"/dev/fd/{fd}":
            try:
                open(path, "w").close()
            except OSError:
                pass
    time.sleep(.002)
'''


def test_p8_opens_have_the_kernels_flags_and_a_failed_one_truncates_nothing(box):
    outside = box.host("/usr/bin/python3", "-c", OPENS).stdout
    box.host("rm", "-r", "t")
    assert outside.endswith("EMFILE\n4\n" * 2)
    assert box.run("/usr/bin/python3", "-c", OPENS).stdout == outside


def test_p8_the_users_edit_stays_while_the_agent_reopens_its_streams(box):
    box.write(".mcp.json", "{}\n")
    box.write("streams.py", STREAMS)
    run = LiveRun(box)
    run.sh("/usr/bin/python3 streams.py >/dev/null 2>&1 &")
    run.sh("until [ -e started ]; do sleep .02; done; sleep .1")
    run.host("for i in 1 2 3; do echo mine$i >new; mv new .mcp.json; sleep .05; done")
    run.finish()
    assert (box.workspace / ".mcp.json").read_text() == "mine3\n"
