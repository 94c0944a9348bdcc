"""`postern workspace list`, `diff`, `discard`, `snapshot` and `fork`."""

import fcntl
import re
import subprocess
import threading

from harness.review import changed, contents, in_copy, listed, workspace


def test_git_applies_the_patch_to_the_same_effect(box):
    box.write("long", "".join(f"line {number % 7}\n\tindented\n" for number in range(200)))
    for name in ("gone", "with space", "script", "becomes-link", "cut"):
        box.write(name, "one\r\ntwo\n")
    in_copy(box, r"""sed -i '1d; 9s/e/E/; 16s/d/D/; 100,104d; 300a new' long; printf end >>long
        rm gone; echo three >>'with space'; chmod +x script; ln -sf long becomes-link; : >cut
        touch empty; echo é >'naïve "quoted"'; echo x >"$(printf 'tab\there')" """)
    patch = box.home / "patch"
    box.host("sh", "-c", f"{box.postern} workspace diff >{patch}")
    box.host("git", "apply", "--whitespace=nowarn", patch, umask=0o022)
    assert workspace(box, "diff", "--stat").stdout == "work: no changes\n"
    assert len(contents(box.workspace)) == 8


def test_names_and_contents_reach_the_terminal_as_text(box):
    box.write("seen", "x\n")
    in_copy(box, r"""name=$(printf 'a\033[2J\nadded     \342\200\256\377'); mkfifo "$name.pipe"
        printf 'safe\rhidden \033]0;title\007 \342\200\256 \302\233\n' | tee seen >"$name"
        printf '\357\273\277 \343\205\244 \357\270\201 \302\255 \363\240\204\200\n' >blank
        printf '\0\033[2J' >binary; ln -s "$name" link""")
    patch = workspace(box, "diff").stdout
    assert r"+safe\x0dhidden \x1b]0;title\x07 \xe2\x80\xae \xc2\x9b" in patch
    assert "Binary files /dev/null and b/binary differ" in patch
    assert changed(box)[0] == r'added "a\033[2J\012added \342\200\256\377" +1 -0'
    for words in (["diff"], ["diff", "--stat"], ["list"], ["apply"], ["undo"]):
        done = workspace(box, *words)
        assert re.fullmatch(r"[ -~\n\t]*", done.stdout + done.stderr)


def test_diff_reads_nothing_of_the_host_that_did_not_change(box):
    box.write("untouched/file")
    box.write("src/edited")
    in_copy(box, "echo x >src/edited")
    trace = box.home / "trace"
    box.gateway.execute(["strace", "-fyo", trace, "-e", "trace=%file,getdents64", *box.as_user,
                         box.postern, "workspace", "diff"],
                        {**box.gateway.env, **box.env, "ASAN_OPTIONS": "detect_leaks=0"},
                        cwd=box.workspace)
    calls = trace.read_text()
    assert "getdents64(" in calls and "untouched" not in calls
    assert not re.search(rf"getdents64\(\d+<{box.workspace}", calls)


def test_no_name_means_the_latest_of_this_directory(box):
    other = box.write("~/other/sub/file").parent
    assert "has no copy" in workspace(box, "diff", status=1).stderr
    in_copy(box, "touch first", "zebra")
    in_copy(box, "touch second", "apple")
    in_copy(box, "touch elsewhere", "other", cwd=other.parent)
    assert changed(box) == ["added second"]
    assert "elsewhere" in workspace(box, "diff", cwd=other).stdout
    workspace(box, "apply", "zebra")
    assert "zebra" in workspace(box, "undo").stdout
    assert workspace(box, "discard").stdout == (
        "Discarded apple, with its unapplied changes (1 added).\n")
    assert changed(box) == ["added first"]
    assert "belongs to" in in_copy(box, "true", "other", status=125).stderr


def test_a_copy_that_is_running_is_left_alone(box):
    run = box.start("sh", "-c", "touch new; echo ready; read _",
                    flags=["--workspace", "copy", "--copy", "work"])
    assert run.stdout.readline() == "ready\n"
    assert listed(box)["work"]["state"] == "running"
    for words in (["diff"], ["apply"], ["undo"], ["discard"], ["snapshot", "work"],
                  ["fork", "work", "new"]):
        assert "in use" in workspace(box, *words, status=1).stderr
    run.communicate("\n")
    assert listed(box)["work"]["changes"] == "1 added"


def test_a_reader_only_delays_an_apply(box):
    in_copy(box, "touch new")
    with open(next(box.home.rglob("work/lock"))) as lock:
        fcntl.lockf(lock, fcntl.LOCK_SH)
        release = threading.Timer(0.3, fcntl.lockf, (lock, fcntl.LOCK_UN))
        release.start()
        workspace(box, "apply")
        release.join()
    assert (box.workspace / "new").exists()


def test_snapshots_and_forks_share_their_data(box):
    for path in ("old/file", "kept", "later"):
        box.write(path, "host\n")
    in_copy(box, "echo 1 >log; echo big >big; rm -r old")
    assert workspace(box, "snapshot", "work", "first").stdout == "work@first\n"
    in_copy(box, "echo 2 >>log; mkdir old; echo 2 >old/new; rm big; echo 2 >>later")
    assert workspace(box, "snapshot", "work").stdout == "work@2\n"
    workspace(box, "fork", "work@first", "early")
    workspace(box, "fork", "work", "late")
    assert len([path for path in box.home.rglob("big") if path.is_file()]) == 1
    assert listed(box)["work"]["snapshots"] == ["first", "2"]

    box.write("later", "user\n")
    in_copy(box, "echo 3 >>log", "work")
    workspace(box, "discard", "work")
    assert in_copy(box, "cat log; ls old", "late").stdout == "1\n2\nnew\n"
    assert changed(box, "late") == ["modified later +2 -1 (conflict: you changed it too)",
                                    "added log +2 -0", "deleted old/file +0 -1",
                                    "added old/new +1 -0"]
    in_copy(box, "echo early >>later", "early")
    workspace(box, "apply", "early")
    assert {path: data for path, (_, data) in contents(box.workspace).items()} == {
        "kept": b"host\n", "later": b"user\nearly\n", "log": b"1\n", "big": b"big\n"}

    workspace(box, "discard", "early")
    workspace(box, "discard", "late")
    layers = next(box.home.rglob(".layers"))
    assert subprocess.check_output(["find", layers.parent, "-mindepth", "1"]).split() == [
        bytes(layers)]


def test_a_fork_builds_on_what_was_applied_and_spares_what_was_hidden(box):
    box.write(".env", "KEY=made-up-value\n")
    in_copy(box, "echo 1 >log; rm .env")
    workspace(box, "apply")
    workspace(box, "fork", "work", "next")
    assert "deleted .env (hidden: never applied)" in changed(box, "next")
    in_copy(box, "echo 2 >>log", "next")
    workspace(box, "apply", "next")
    assert (box.workspace / "log").read_text() == "1\n2\n" and (box.workspace / ".env").exists()


def test_bad_names_and_damaged_copies_get_a_clear_error(box):
    in_copy(box, "touch new")
    workspace(box, "snapshot", "work", "one")
    for words, cause in [(["snapshot", "work", "one"], "exists"),
                         (["snapshot", "work", "two words"], "cannot name a snapshot"),
                         (["fork", "work", "../up"], "cannot name a copy"),
                         (["fork", "work", "work"], "exists"),
                         (["fork", "work@none", "new"], "has no snapshot none"),
                         (["discard", ".."], "no copy named")]:
        assert cause in workspace(box, *words, status=1).stderr
    assert list(listed(box)) == ["work"]

    moved = box.workspace.rename(box.home / "moved")
    assert "is gone" in workspace(box, "apply", "work", cwd=moved, status=1).stderr
    moved.rename(box.workspace)
    description = next(box.home.rglob("work/copy"))
    description.write_bytes(description.read_bytes().replace(b"postern-copy 1", b"postern-copy 2"))
    assert "later Postern" in workspace(box, "apply", status=1).stderr
