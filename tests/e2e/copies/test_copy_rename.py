"""Renaming and linking in a private copy give what they give in a plain directory (P8)."""

import shutil

COPY = ["--workspace", "copy"]

# Prints the outcome of each call, and then the whole tree.
RENAMES = """
import ctypes, errno, os, threading
libc = ctypes.CDLL(None, use_errno=True)

def rename2(old, new, flags):
    if libc.renameat2(-100, old.encode(), -100, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "")

def in_thread(*names):
    thread = threading.Thread(target=os.rename, args=names)
    thread.start()
    thread.join()

def merged():
    open("b/sub/new", "w").close()
    os.utime("b/sub/new", (5, 5))
    os.mkdir("b/fresh", 0o700)
    os.remove("b/file")
    os.rename("b", "b2")

top = os.open("d", os.O_RDONLY)
for attempt in [
    lambda: os.rename("a", "a2"), merged, lambda: os.rename("a2/", "c/inside/"),
    lambda: os.rename("sub", "renamed", src_dir_fd=top, dst_dir_fd=top),
    lambda: os.rename(os.path.abspath("e"), os.path.abspath("empty")),
    lambda: os.rename("f", "g"), lambda: os.rename("f", "f/sub/in"), lambda: os.rename("f", "f"),
    lambda: os.rename("f", "g/file"), lambda: os.rename("f", "no/where"),
    lambda: os.rename("f/.", "dot"), lambda: os.rename("link/", "through"),
    lambda: rename2("f", "g", 1), lambda: rename2("f", "h", 2), lambda: rename2("g/file", "i", 2),
    lambda: os.rename("link/sub", "out"), lambda: os.rename("link", "link2"),
    lambda: in_thread("k", "k2"), lambda: os.rename("k2", "k"), lambda: os.rename("odd", "odd2"),
]:
    try:
        print(attempt())
    except OSError as error:
        print(errno.errorcode[error.errno])
print(os.getxattr("odd2/shut", "user.note"), os.stat("odd2/shut").st_mtime)
for directory, directories, files in sorted(os.walk(".")):
    for path in sorted(os.path.join(directory, name) for name in directories + files):
        plain = os.path.isfile(path) and not os.path.islink(path)
        print(path, oct(os.lstat(path).st_mode),
              plain and (open(path).read(), os.stat(path).st_mtime))
"""

PREPARE = """
for d in a b c d e f g h i j k odd; do
    mkdir -p $d/sub/deep; echo $d > $d/file; echo deep $d > $d/sub/deep/file; ln -s file $d/link
done
mkdir empty odd/shut; ln -s j link; mkfifo odd/fifo; echo x > odd/shut/file; echo y > 'odd/a\nb'
/usr/bin/python3 -c 'import os; os.setxattr("odd/shut", "user.note", b"kept")'
chmod 444 odd/shut/file; chmod 555 odd/shut; chmod 2750 odd/sub
find . -exec touch -hd @1000 {} +
"""


def test_p8_every_kind_of_rename_has_the_result_that_it_has_outside(box):
    box.host("sh", "-ec", PREPARE)
    inside = box.python(RENAMES, flags=COPY)
    outside = box.host("/usr/bin/python3", "-c", RENAMES)
    assert "ENOTEMPTY" in outside.stdout and "./c/inside/sub/deep/file" in outside.stdout
    assert inside.stdout == outside.stdout


def test_git_mv_moves_a_directory(box):
    box.write("src/deep/a.c", "a\n")
    box.host("sh", "-ec", "git init -q; git add -A;"
             "git -c user.name=T -c user.email=t@example.test commit -qm first")
    done = box.sh("git mv src lib; git status --short", flags=COPY)
    assert done.stdout == "R  src/deep/a.c -> lib/deep/a.c\n"


def test_a_directory_still_cannot_be_renamed_to_another_file_system(box):
    box.write("src/a.c", "a\n")
    done = box.python("import os; os.rename('src', '/tmp/src')", flags=COPY, status=1)
    assert "cross-device" in done.stderr
    assert box.sh("mv src /tmp; ls; cat /tmp/src/a.c", flags=COPY).stdout == "a\n"


def test_p8_a_tree_too_deep_to_move_is_left_whole(box):
    box.write("top/" + "d/" * 300 + "file", "deep\n")
    box.write("top/a")
    done = box.sh("""find . | sort | cksum
        /usr/bin/python3 -c 'import os; os.rename("top", "new")' || find . | sort | cksum""",
                  flags=COPY)
    before, after = done.stdout.splitlines()
    assert before == after
    shutil.rmtree(box.workspace / "top")


def test_p8_git_clones_the_hosts_repository_and_ln_still_links(box):
    box.write("file", "a\n")
    commit = "git -c user.name=T -c user.email=t@example.test commit -q --allow-empty -m"
    box.host("sh", "-ec", f"git init -q; git add -A; {commit} first")
    done = box.sh(f"{commit} second; git clone -q . nested; git -C nested fsck;"
                  "git -C nested log --format=%s; ln file linked; stat -c %h file", flags=COPY)
    assert done.stdout == "second\nfirst\n2\n"


ACROSS = """
import errno, os
for old, new in [("a", "live/a"), ("live/a/sub", "back"), ("b/file", "live/file"),
                 ("live/file", "c/file"), ("c/link", "live/link"), ("d", "live/a"),
                 ("d/file", "live/a"), ("live/a", "e/file"), ("missing", "live/x"),
                 ("live/a", "empty")]:
    try:
        os.rename(old, new)
    except OSError as error:
        print(old, errno.errorcode[error.errno])
os.system("find . -type d -printf '%p %m\\\\n' -o -printf '%p %m %s %T@ %l\\\\n' | sort")
"""


def test_p8_renames_between_the_copy_and_a_live_directory_in_it_are_as_outside(box):
    box.host("sh", "-ec", PREPARE + "mkdir live")
    inside = box.python(ACROSS, flags=[*COPY, "--write", "live"])
    box.host("rm", "live/link")
    outside = box.host("/usr/bin/python3", "-c", ACROSS)
    assert "d ENOTEMPTY" in outside.stdout and "./back/deep/file" in outside.stdout
    assert inside.stdout == outside.stdout


def test_p8_mv_fails_whole_on_a_directory_that_holds_a_live_one(box):
    box.write("above/live/file", "mine\n")
    done = box.sh("! mv above moved; find .", flags=[*COPY, "--write", "above/live"])
    assert done.stdout.split() == [".", "./above", "./above/live", "./above/live/file"]


LANDLOCKED = """
import ctypes, os, struct
libc = ctypes.CDLL(None)
os.mkdir("own")
rules = libc.syscall(444, struct.pack("Q", 0x1ff2), 8, 0)  # no right to change any file
assert rules >= 0 and libc.syscall(446, rules, 0) == 0
libc.prctl(15, b"git")  # PR_SET_NAME
for call, old, new in [(os.rename, "own", "new"), (os.rename, "src", "new"),
                       (os.link, "own.txt", "new"), (os.rename, "src", "live/new")]:
    try:
        call(old, new)
    except OSError:
        pass
print(*sorted(os.listdir() + os.listdir("live")))
"""


def test_a_process_that_has_given_up_its_rights_renames_and_links_nothing(box):
    box.write("src/a.c")
    box.write("live/file")
    done = box.run("sh", "-c", 'touch own.txt; exec /usr/bin/python3 -c "$0"', LANDLOCKED,
                   flags=[*COPY, "--write", "live"])
    assert done.stdout == "file live own own.txt src\n"


def test_p8_git_mv_crosses_the_edge_of_a_guarded_directory_in_a_live_run(box):
    box.write(".claude/commands/out", "out\n")
    box.write("docs/in", "in\n")
    box.host("sh", "-ec", "git init -q; git add -A;"
             "git -c user.name=T -c user.email=t@example.test commit -qm first")
    box.sh("git mv .claude/commands docs/; git mv docs/in .claude/")
    assert not (box.workspace / ".claude/in").exists()
    box.host(box.postern, "workspace", "apply", "--guarded")
    assert box.host("git", "status", "--short").stdout == (
        "R  docs/in -> .claude/in\nR  .claude/commands/out -> docs/commands/out\n")
