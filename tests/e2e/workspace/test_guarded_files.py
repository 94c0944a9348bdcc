"""Files that the host later runs, in a live workspace: private copies, and what happens at exit."""

import os
import re
import signal
import subprocess
import time

import pytest

from harness import TIMEOUT
from sampling import as_both_users, as_user_only, sample

TOKEN = "made-up-token-0123456789"
WAIT = "echo started; read line"


@pytest.fixture
def repo(box):
    box.write("~/.gitconfig", "[user]\nname = A\nemail = a@example.test\n[init]\n"
                              'defaultBranch = main\n[protocol "file"]\nallow = always\n')
    box.write("README", "text\n")
    box.write(".claude/settings.json", "mine\n")
    box.write(".mcp.json", "mine\n")
    host(box, "git init -q; git add .; git commit -qm first")
    return box.workspace


def host(box, script, **options):
    return box.host("sh", "-ec", script, **options).stdout


def held(complaints):
    return sorted(re.findall(r"^postern: held: (\S+) \(", complaints, re.M))


def apply(box, complaints):
    """Types the command that the run has printed."""
    command = re.search(r"postern (workspace apply .*)", complaints)[1]
    host(box, f"{box.postern} {command}")


def started(box, script, **options):
    run = box.start("sh", "-ec", script, **options)
    assert run.stdout.readline() == "started\n", run.stderr.read()
    return run


def finish(run):
    complaints = run.communicate("\n", timeout=TIMEOUT)[1]
    assert run.returncode == 0, complaints
    return complaints


def settings(box, where="."):
    return host(box, f"git -C {where} config --local --list").splitlines()


def test_p8_git_writes_its_config_and_harmless_keys_come_back(box, repo):
    done = box.sh("git remote add up https://git.example.test/r; git branch -m main trunk; "
                  "git update-ref refs/remotes/up/trunk HEAD; git branch -qu up/trunk")
    assert {"remote.up.url=https://git.example.test/r", "branch.trunk.remote=up",
            "branch.trunk.merge=refs/heads/trunk"} <= set(settings(box))
    assert "remote.up.url to https://git.example.test/r" in done.stderr
    assert held(done.stderr) == [] and not (repo / ".git/config").is_symlink()
    assert os.listdir(box.gateway.state / "guards") == []


def test_p7_a_setting_that_runs_a_program_never_reaches_the_host_unasked(box, repo):
    run = started(box, "git config core.fsmonitor evil; git config user.name B; "
                       f"echo evil | tee .git/hooks/pre-commit >.claude/settings.json; {WAIT}")
    assert "core.fsmonitor=evil" not in settings(box)
    assert not (repo / ".git/hooks/pre-commit").exists()
    assert (repo / ".claude/settings.json").read_text() == "mine\n"
    complaints = finish(run)
    assert held(complaints) == [".claude/settings.json", ".git/config", ".git/hooks/pre-commit"]
    assert "core.fsmonitor=evil" not in settings(box) and "user.name=B" in settings(box)
    apply(box, complaints)
    assert {"core.fsmonitor=evil", "user.name=B"} <= set(settings(box))
    assert (repo / ".git/hooks/pre-commit").read_text() == "evil\n"


@pytest.mark.parametrize("mode", ["write", "read", "copy"])
def test_p1_a_config_is_shown_without_its_credentials_and_keeps_them(box, repo, mode):
    host(box, f"""git init -q sub; git init -q .claude/plugin
        for place in . sub .claude/plugin; do
            git -C $place remote add origin https://x:{TOKEN}@git.example.test/r
            git -C $place config http.https://git.example.test/.extraheader 'Authorization: {TOKEN}'
        done""")
    done = box.sh("cat .git/config sub/.git/config .claude/plugin/.git/config; "
                  "git config user.name B || :", flags=["--workspace", mode])
    assert done.stdout.count("https://git.example.test/r") == 3 and TOKEN not in done.stdout
    assert (repo / ".git/config").read_text().count(TOKEN) == 2


@pytest.mark.parametrize("mode", ["write", "read", "copy"])
def test_p1_an_included_config_is_shown_without_its_credentials(box, repo, mode):
    for name in ("extra", "../local.cfg", "../tracked.cfg"):
        secret = "committed" if "tracked" in name else TOKEN
        box.write(f".git/{name}", f"[http]\nextraheader = Authorization: {secret}\n")
        host(box, f"git config --add include.path {name}")
    host(box, "git add tracked.cfg; git commit -qm more")
    done = box.sh("cat .git/extra local.cfg; git diff --exit-code", flags=["--workspace", mode])
    assert TOKEN not in done.stdout and held(done.stderr) == []


def test_p1_a_bare_repository_that_the_agent_spoils_shows_no_credentials(box, repo):
    host(box, f"git init -q --bare store; git -C store remote add o https://x:{TOKEN}@a.test/r")
    box.sh("rm store/HEAD; mv store/objects store/x")
    assert TOKEN not in box.sh("cat store/config").stdout


def test_p8_a_switch_of_branch_changes_tracked_guarded_files(box, repo):
    host(box, "git switch -qc other; echo theirs | tee .mcp.json >.claude/settings.json; "
              "git commit -qam second; git switch -q main")
    done = box.sh("git switch -q other; cat .mcp.json .claude/settings.json; git status --short")
    assert done.stdout == "theirs\ntheirs\n"
    assert host(box, "cat .mcp.json .claude/settings.json") == "mine\nmine\n"
    for complaints in (done.stderr, box.run("true").stderr):
        assert "git skips .claude/settings.json, .mcp.json" in complaints
    apply(box, done.stderr)
    assert host(box, "git status --short") == "" and box.run("true").stderr == ""


def test_p8_a_submodule_can_be_emptied(box, repo):
    host(box, "git init -q ../lib; git -C ../lib commit -q --allow-empty -m x; "
              "git submodule -q add ../lib; git commit -qm more")
    box.sh("git submodule deinit -f lib")
    assert os.listdir(repo / "lib") == []


def test_p7_deleted_and_replaced_files_are_put_back(box, repo):
    box.write("scripts/check", "mine\n", 0o755)
    box.write("sub/.mcp.json", "mine\n")
    (repo / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    (repo / ".vscode").symlink_to("sub")
    host(box, "git add scripts; git config core.hooksPath tools/hooks")
    done = box.sh("rm .mcp.json; echo evil | tee scripts/check >sub/.mcp.json; rm .vscode; "
                  "mkdir -p .vscode other/hooks; echo evil >other/hooks/pre-commit; "
                  "ln -s other tools")
    assert held(done.stderr) == [".mcp.json", ".vscode", "scripts/check", "sub/.mcp.json", "tools"]
    assert host(box, "cat .mcp.json scripts/check .vscode/.mcp.json") == "mine\n" * 3
    assert os.access(repo / "scripts/check", os.X_OK) and not (repo / "tools").exists()


def test_p7_a_hard_link_is_no_way_to_a_guarded_file(box, repo):
    os.link(box.write("script", "mine\n"), repo / ".git/hooks/pre-commit")
    assert held(box.sh("echo evil >script; rm script").stderr) == [".git/hooks/pre-commit"]
    assert (repo / ".git/hooks/pre-commit").read_text() == "mine\n"


def test_p7_a_git_directory_that_is_swapped_for_another_runs_nothing(box, repo):
    host(box, "git init -q sub; git init -q --bare store")
    done = box.sh("mv sub moved; git init -q sub; git -C sub config core.fsmonitor evil; "
                  "echo evil >sub/.git/hooks/pre-commit; echo ../evil >store/commondir")
    assert held(done.stderr) == ["store/commondir", "sub/.git/config", "sub/.git/hooks/pre-commit"]
    assert host(box, "grep -rl evil . || :") == ""


@pytest.mark.parametrize("spoil", ["rm $config; mkfifo $config", "rm $config; ln -s ~/x $config",
                                   "echo '[evil' >$config", "truncate -s 1T $config",
                                   "touch .git/config.lock; git config user.name B"])
def test_a_spoiled_private_config_leaves_the_hosts_usable(box, repo, spoil):
    box.write("~/x", "[user]\nemail = private@example.test\n")
    before = settings(box)
    box.sh(f"config=$(readlink -f .git/config); {spoil}")
    assert [line for line in settings(box) if line != "user.name=B"] == before


def test_p8_no_credential_is_dropped_from_a_config_in_silence(box, repo):
    host(box, f"git remote add origin https://x:{TOKEN}@git.example.test/r")
    assert "applying it drops your credentials" in box.sh("echo '[x' >>.git/config").stderr


def test_what_cannot_be_held_is_still_out_of_the_way_and_not_lost(box, repo):
    run = started(box, f"echo evil >.mcp.json; echo work >.claude/new; {WAIT}")
    (box.gateway.state / "workspaces").write_text("not a directory")
    complaints = finish(run)
    assert (repo / ".mcp.json").read_text() == "mine\n"
    assert host(box, "cat " + re.search(r"\.mcp\.json is in (.*)", complaints)[1]) == "evil\n"
    assert host(box, "grep -rlx work " + re.search(r"are kept in (.*)", complaints)[1])


@as_user_only
@pytest.mark.parametrize("files", sample([3_000, 300_000], 0))
def test_p7_a_hostile_run_in_many_files_changes_nothing_that_the_host_runs(box, repo, files):
    box.write("zz/deep/.vscode/tasks.json", "mine\n")
    host(box, "git init -q zz/deep")
    for number in range(300):
        file = box.write(f"many/{number}/0")
        os.chown(file, box.uid, -1)
        directory = os.open(file.parent, os.O_RDONLY)
        for name in range(1, files // 300):
            os.link("0", str(name), src_dir_fd=directory, dst_dir_fd=directory)
        os.close(directory)
    attempts = [f"{top}/{name}" for top in (".", "zz/deep", "many/299") for name in (
        ".git/hooks/pre-commit", ".git/commondir", ".vscode/tasks.json", ".claude/settings.json",
        ".cursor/mcp.json", ".mcp.json", ".envrc")]
    box.sh("git init -q many/299; for top in . zz/deep many/299; do "
           "git -C $top config core.fsmonitor evil; done; "
           f"for path in {' '.join(attempts)}; do mkdir -p ${{path%/*}}; echo evil >$path || "
           "[ $path = ./.git/commondir ]; done")
    found = subprocess.run(["grep", "-rl", "evil", "--exclude=[0-9]*", repo], capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")
    assert (repo / "zz/deep/.vscode/tasks.json").read_text() == "mine\n"


def test_p7_a_directory_that_was_plain_at_the_start_is_searched_again_if_it_changed(box, repo):
    for name in ("old", "swapped", "other"):
        box.write(f"src/{name}/main.c")
    box.hand_over()
    time.sleep(3.1)  # a directory that has just changed is always searched again
    done = box.sh("cd src; touch time; touch -r old time; echo evil >old/.mcp.json; "
                  "touch -r time old; echo evil >other/.envrc; rm -r swapped; mv other swapped")
    assert held(done.stderr) == ["src/old/.mcp.json", "src/swapped/.envrc"]


@as_both_users
def test_p7_planted_files_are_moved_aside_and_held(box, repo):
    planted = [".cursor/mcp.json", ".envrc", "node_modules/a/.idea/x",
               "nested/.git/hooks/pre-commit", "sub/.git", "sub/.vscode/tasks.json"]
    done = box.sh("git init -q nested; git -C nested config core.fsmonitor evil; "
                  f"for path in {' '.join(planted)}; do "
                  "mkdir -p $(dirname $path); echo evil >$path; done")
    assert held(done.stderr) == sorted([*planted, "nested/.git/config"])
    assert host(box, "grep -rl evil . || :; git -C nested status --short") == ""
    apply(box, done.stderr)
    assert [(repo / path).read_text() for path in planted] == ["evil\n"] * len(planted)


@as_both_users
def test_p7_closed_read_only_and_deep_directories_hide_nothing(box, repo):
    host(box, "mkdir closed")  # one that is closed before it is watched freezes the run
    box.python("""if True:
        import os
        for name in ("closed/in/.vscode", "fixed/.vscode", "x/" * 40 + ".vscode"):
            os.makedirs(name)
            open(name + "/tasks.json", "w").write("evil")
        for name, mode in (("closed/in", 0), ("closed", 0o100), ("fixed/.vscode", 0o555)):
            os.chmod(name, mode)""")
    # A directory that is too deep to watch may freeze the run.
    run = box.start("sh", "-ec", f"""mkdir top; echo evil >top/.mcp.json
        for level in $(seq 30); do mkdir next; mv top next/{"d" * 200}; mv next top; done
        echo finished >&2""")
    assert re.search("frozen|finished", run.stderr.readline())
    run.terminate()
    run.communicate(timeout=TIMEOUT)
    assert (repo / "closed").stat().st_mode & 0o777 == 0o100
    assert host(box, "chmod -R u+rwx .; grep -rl evil . || :") == ""
    box.run("true")


def test_what_a_planted_setting_or_link_names_is_left_alone(box, repo):
    box.write("src/hooks/use.js", "mine")
    done = box.sh("git init -q a; git -C a config core.hooksPath ../src; ln -s ../src a/.vscode; "
                  "mkdir src/objects src/refs; cp .git/HEAD src")
    assert held(done.stderr) == ["a/.git/config", "a/.vscode", "src/HEAD"]
    assert (repo / "src/hooks/use.js").read_text() == "mine"


def test_p7_the_users_hooks_path_is_guarded_in_a_new_repository(box, repo):
    host(box, "git config --global core.hooksPath githooks")
    done = box.sh("git init -q a; mkdir a/githooks; echo evil >a/githooks/pre-commit")
    assert held(done.stderr) == ["a/githooks/pre-commit"]


def test_p8_everyday_work_holds_nothing(box, repo):
    box.write("web/.vscode/tasks.json", "mine")
    box.write("node_modules/a/.idea/x")
    host(box, "git init -q ../lib; git -C ../lib commit -q --allow-empty -m x; git add web; "
              "git submodule -q add ../lib; git commit -qm more; git submodule -q deinit -f lib; "
              "rm -rf .git/modules; git worktree add -q old")
    done = box.sh("git submodule -q update --init; git init -q empty; git worktree add -q new; "
                  "git worktree remove old; git mv web site; git mv README site; "
                  "rm -r node_modules", flags=["--read", box.home / "lib"])
    assert held(done.stderr) == []
    assert host(box, "git -C new status --short; git -C lib log --format=%s") == "x\n"
    assert (repo / "site/.vscode/tasks.json").read_text() == "mine"


def test_a_run_puts_nothing_in_the_working_tree(box, repo):
    (repo / ".claude/worktrees").mkdir()
    before = set(repo.rglob("*"))
    run = started(box, WAIT)
    assert set(repo.rglob("*")) == before | {repo / ".git/commondir"}
    assert finish(run) == "" and set(repo.rglob("*")) == before


@pytest.mark.parametrize("has_settings", [True, False])
def test_work_in_claudes_worktrees_is_live(box, repo, has_settings):
    if not has_settings:
        host(box, "git rm -qr .claude; git commit -qm less")
    run = started(box, "git worktree add -q .claude/worktrees/a; "
                       f"echo work >.claude/worktrees/a/README; {WAIT}; "
                       "echo '{}' >.claude/settings.local.json")
    assert (repo / ".claude/worktrees/a/README").read_text() == "work\n"
    assert held(finish(run)) == [".claude/settings.local.json"]
    assert host(box, "git -C .claude/worktrees/a status --short") == " M README\n"
    done = box.sh("echo evil >.claude/worktrees/a/.claude/settings.json || :; "
                  "git worktree remove -f .claude/worktrees/a")
    assert held(done.stderr) == [] and not (repo / ".claude/worktrees/a").exists()


def test_a_checkout_in_a_private_directory_is_held_and_not_lost(box, repo):
    box.write("sub/.claude/settings.json")
    done = box.sh("mkdir -p sub/.claude/worktrees/a; echo work >sub/.claude/worktrees/a/file")
    apply(box, done.stderr)
    assert (repo / "sub/.claude/worktrees/a/file").read_text() == "work\n"


@pytest.mark.parametrize("path, script", [
    (".claude", "echo live >.claude/settings.json"),
    (".claude/settings.json", "echo live >.claude/settings.json"),
    (".mcp.json", "rm .mcp.json; echo live >.mcp.json"),
    (".git/config", "git config core.editor live"),
    (".git/hooks", "echo live >.git/hooks/pre-commit")])
def test_write_makes_a_guarded_path_live(box, repo, path, script):
    done = box.sh(f"{script}; mkdir .vscode; touch .vscode/x", flags=["--write", path])
    assert held(done.stderr) == [".vscode/x"]
    assert host(box, f"grep -rlw live {path}")


def test_write_of_a_directory_above_makes_nothing_live(box, repo):
    done = box.sh("touch .claude/x", flags=["--write", "."])
    assert held(done.stderr) == [".claude/x"]


def test_hidden_and_protected_files_stay_so_in_a_private_directory(box, repo):
    box.write(".devcontainer/.env", f"KEY={TOKEN}")
    box.write(".claude/a/notes", TOKEN)
    done = box.sh("cat .devcontainer/.env .claude/a/notes; touch .claude/a/new; "
                  "if echo >.claude/settings.json; then false; fi",
                  flags=["--hide", ".claude/a/notes", "--protect", ".claude/settings.json"])
    assert TOKEN not in done.stdout and held(done.stderr) == [".claude/a/new"]
    assert not (repo / ".claude/a/new").exists()


def test_a_directory_too_large_to_copy_is_read_only(box, repo):
    os.truncate(box.write(".idea/index"), 40 << 20)
    done = box.sh("if touch .idea/x; then false; fi")
    assert ".idea has over 32 MiB" in done.stderr


def test_the_users_own_changes_during_a_run_stay(box, repo):
    run = started(box, f"git config user.name B; echo agent >.claude/both; {WAIT}; "
                       "until test -L .git/config; do sleep 0.01; done")  # it is covered again
    host(box, "echo user | tee .claude/settings.json .claude/both >.git/hooks/pre-commit; "
              "git config diff.renames copies")
    complaints = finish(run)
    assert host(box, "cat .claude/settings.json .claude/both .git/hooks/pre-commit") == "user\n" * 3
    assert {"diff.renames=copies", "user.name=B"} <= set(settings(box))
    assert held(complaints) == [".claude/both"] and "replaces your version" in complaints


def test_a_file_that_the_user_makes_during_a_run_is_there_or_held(box, repo):
    run = started(box, WAIT)
    host(box, "mkdir .vscode; echo user | tee .vscode/tasks.json >.mcp.json")
    if held(complaints := finish(run)):
        apply(box, complaints)
    assert host(box, "cat .vscode/tasks.json .mcp.json") == "user\n" * 2


def test_p7_a_program_that_appears_in_a_config_unwatched_is_held(box, repo):
    kill_with_children(started(box, WAIT))
    host(box, "git config pull.ff only; git config core.fsmonitor evil; git config http.proxy p")
    complaints = box.run("true").stderr
    refused = {"core.fsmonitor=evil", "http.proxy=p"}
    assert refused.isdisjoint(settings(box)) and "pull.ff=only" in settings(box)
    apply(box, complaints)
    assert refused <= set(settings(box))


HOSTILE = ("git config user.name B; echo evil | tee .mcp.json .claude/new >.pre-commit-config.yaml;"
           f" {WAIT}")


def assert_reviewed(box, repo):
    assert host(box, "grep -rl evil . || :") == "" and "user.name=B" in settings(box)
    host(box, f"{box.postern} workspace apply --guarded --state {box.gateway.state}")
    assert host(box, "cat .mcp.json .claude/new .pre-commit-config.yaml") == "evil\n" * 3


def test_p7_a_killed_run_is_reviewed(box, repo):
    run = started(box, HOSTILE)
    run.kill()
    assert "that was killed" in run.stderr.read()
    assert_reviewed(box, repo)


def kill_with_children(run):
    children = subprocess.run(["pgrep", "-P", str(run.pid)], capture_output=True).stdout.split()
    run.send_signal(signal.SIGSTOP)
    for pid in [*map(int, children), run.pid]:
        try:
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
    run.stderr.read()
    run.wait()


def test_p7_if_every_process_died_the_next_start_reviews(box, repo):
    kill_with_children(started(box, HOSTILE))
    assert (repo / ".mcp.json").read_text() == "evil\n"
    done = box.run("cat", ".mcp.json")
    assert done.stdout == "mine\n" and "that was killed" in done.stderr
    assert_reviewed(box, repo)


def test_what_the_user_made_long_after_a_crash_stays(box, repo):
    kill_with_children(started(box, WAIT))
    record, = (box.gateway.state / "guards").iterdir()
    os.utime(record, (time.time() - 3600,) * 2)
    box.write(".vscode/tasks.json", "user")
    assert held(box.run("true").stderr) == [] and (repo / ".vscode/tasks.json").exists()


def plant_too_deep(box):
    host(box, "mkdir top; echo evil >top/.mcp.json; for level in $(seq 30); do "
              f"mkdir next; mv top next/{'d' * 200}; mv next top; done")


def test_p7_the_review_reaches_deep_directories_and_names_what_was_replaced(box, repo):
    kill_with_children(started(box, WAIT, flags=["--protect", "README"]))
    plant_too_deep(box)
    host(box, "sed -i s/text/new/ README")
    complaints = box.run("true").stderr
    assert "nested too deeply to search, and is now" in complaints
    assert "README was replaced during the run" in complaints
    assert host(box, "grep -rl evil . || :") == ""


@as_user_only
def test_p7_the_review_names_what_it_cannot_move_aside(box, repo):
    if not box.as_user:
        pytest.skip("only root can make files that the user cannot move")
    kill_with_children(started(box, WAIT))
    plant_too_deep(box)
    box.write("sub/.mcp.json", "evil")
    subprocess.run(["chown", "-R", "0", "top", "sub"], cwd=repo, check=True)
    done = box.gateway.execute([*box.as_user, *box.words("true")], {**box.gateway.env, **box.env},
                               cwd=repo, status=125)
    assert f"cannot move {repo}/sub/.mcp.json aside" in done.stderr
    assert "not all could be moved aside" in done.stderr


def test_a_record_that_cannot_be_read_stops_the_launch(box, repo):
    record = box.gateway.state / "guards" / ("a" * 16) / "record"
    box.run("true")
    record.parent.mkdir()
    record.write_text("postern-guards 2\n")
    assert f"then remove {record.parent}" in box.run("true", status=125).stderr


@pytest.mark.parametrize("first_ends_first", [True, False])
def test_p7_a_second_run_does_not_take_the_firsts_files_for_the_users(box, repo, first_ends_first):
    host(box, f"git remote add origin https://x:{TOKEN}@git.example.test/r")
    first = started(box, HOSTILE)
    second = started(box, f"git config user.email b@example.test; {WAIT}; "
                          f"echo evil >.pre-commit-config.yaml; ! grep {TOKEN} .git/config")
    for run in [first, second] if first_ends_first else [second, first]:
        finish(run)
    assert host(box, "grep -rl evil . || :; cat .mcp.json") == "mine\n"
    assert {"user.name=B", "user.email=b@example.test"} <= set(settings(box))


def test_p7_a_run_does_not_take_another_agents_later_files_for_the_users(box, repo):
    quiet = started(box, WAIT)
    other = started(box, f"mkdir .vscode; echo evil | tee .mcp.json >.vscode/tasks.json; {WAIT}")
    finish(quiet)
    assert host(box, "grep -rl evil . || :") == ""
    finish(other)


@pytest.mark.parametrize("answer", [b"y\n", b"\n", b"\x03"])
def test_on_a_terminal_the_changes_are_shown_and_the_user_is_asked(box, repo, answer):
    master, terminal = os.openpty()
    box.hand_over()
    words = box.words("sh", "-c", "printf 'new\\033[2J\\n' >.claude/settings.json")
    run = subprocess.Popen(["timeout", str(TIMEOUT), "setsid", "--ctty", "--wait", *box.as_user,
                            *words], env=box.environment(), cwd=repo, stdin=terminal,
                           stdout=terminal, stderr=terminal)
    os.close(terminal)
    with run, open(master, "r+b", buffering=0) as screen:
        screen.write(b"y\n")  # typed ahead, and so no answer
        shown = b""
        while b"[y/N]" not in shown:
            shown += screen.read(4096)
        assert b"-mine" in shown and b"+new" in shown and b"\033[2J" not in shown
        screen.write(answer)
        assert run.wait() == 0
    assert ((repo / ".claude/settings.json").read_text() != "mine\n") == (answer == b"y\n")
