"""What lasts in the home directory, and how the user's, the agent's and a preset's files merge."""

import configparser
import fcntl
import json
import os
import pathlib
import re
import shutil
import tomllib

import pytest

from harness import SECRET
from harness.sandbox import box_fixture
from harness.wait import eventually

box = box_fixture(root_marks=pytest.mark.nightly)

PRESET = """
version: 1
credentials:
  tool:
    from: env:TOOL_KEY
    hosts: [tool.example.com]
    env: TOOL_KEY
    files:
      .tool/auth.json: '{"key": "{token}"}'
      .tool.json: '{"approved": ["{token}"]}'
agents:
  tool:
    credentials: [tool]
    allow: [tool.example.com]
    files:
      .tool/config.toml: "sandbox = false\\n[features]\\ndaemon = false\\n"
      .config/pip/pip.conf: "[global]\\nquiet = 1\\n"
    sandbox:
      keep: [.tool.json, .tool/config.toml, .tool/history.jsonl, .tool/sessions/]
      import:
        - {paths: .tool/RULES.md, variable: TOOL_HOME}
        - {paths: .tool/skills, variable: TOOL_HOME, only: ["*.md", "*.sh", "*.png"]}
        - {paths: .tool/config.toml, only: [model, theme, "projects.*.trust"]}
        - {paths: .tool.json, only: [theme, permissions]}
        - {paths: .config/pip/pip.conf, only: ["*.timeout"]}
"""
TOOL = ["--service", "tool"]
TOOL_KEY = "made-up-key-of-the-tool"
GITHUB_TOKEN = "ghp_" + "aB3dE6gH9" * 4


@pytest.fixture(autouse=True)
def preset(box):
    box.write("~/.config/postern/services/tool.yaml", PRESET)
    box.env["TOOL_KEY"] = TOOL_KEY


@pytest.fixture
def agents(box):
    """The flags for Claude Code's and Codex's presets."""
    box.env |= {"ANTHROPIC_API_KEY": TOOL_KEY, "OPENAI_API_KEY": TOOL_KEY}
    return ["--service", "anthropic", "--service", "openai"]


def sh(box, script, *flags, **options):
    return box.sh(f"cd; {script}", flags=flags, **options).stdout


def kept(box):
    return json.loads(box.host(box.postern, "kept", "list", "--json").stdout)


def stored(box):
    """All the bytes in kept storage."""
    files = (box.gateway.state / "home-paths").rglob("*")
    return b"".join(path.read_bytes() for path in files if path.is_file() and not path.is_symlink())


def set_aside(said):
    """The text of the version that a run says it has replaced."""
    return pathlib.Path(re.search(r"saved before is now (\S+)", said)[1]).read_text()


def replace(path, text):
    """A command that writes a file as tools do."""
    return f"printf '%s' '{text}' > {path}.new; mv {path}.new {path}"


class Live:
    """A run whose shell takes one command at a time."""

    def __init__(self, box, *flags):
        self.process = box.start("sh", "-e", flags=flags)
        self.sh("cd")

    def sh(self, script):
        self.process.stdin.write(f"{script}\necho; echo done\n")
        self.process.stdin.flush()
        lines = []
        while (line := self.process.stdout.readline()) != "done\n":
            assert line, self.process.stderr.read()
            lines.append(line)
        return "".join(lines).strip()

    def end(self):
        assert self.process.communicate()[1] == ""


def test_paths_last_for_one_workspace_and_agent(box):
    flags = ["--keep", ".cache/tool", "--keep", "~/.toolrc", "--keep", box.home / ".tool.d"]
    look = "cat .cache/tool/a .toolrc .tool.d/c .other 2>/dev/null || true"
    sh(box, "mkdir -p .cache/tool; echo a > .cache/tool/a; echo b > .new; chmod +x .new;"
            "mv .new .toolrc; mkdir .tool.d; echo c > .tool.d/c; echo d > .other", *flags)
    assert sh(box, f"test -x .toolrc; {look}", *flags) == "a\nb\nc\n"
    assert sh(box, look, *flags, "--allow", "example.com", agent=None) == ""
    assert sh(box, look, *flags, cwd=box.write("~/second/file").parent) == ""
    assert not (box.home / ".toolrc").exists() and not (box.home / ".cache").exists()

    sh(box, "rm .toolrc", *flags)
    assert sh(box, look, *flags) == "a\nc\n"


def test_runs_with_a_copy_or_read_access_keep_their_own_files(box):
    modes = ["copy", "read", "write"]
    for mode in modes:
        sh(box, f"echo {mode} | tee -a .tool/history.jsonl >> .tool/sessions/a", *TOOL,
           "--workspace", mode)
    for mode in modes:
        look = "cat .tool/history.jsonl .tool/sessions/a"
        assert sh(box, look, *TOOL, "--workspace", mode).split() == [mode, mode]
    assert sorted(entry["mode"] for entry in kept(box)) == modes
    assert re.search(r"MODE.*coder +copy ", box.host(box.postern, "kept", "list").stdout, re.S)


def test_the_first_run_makes_a_path_a_file_or_a_directory(box):
    flags = ["--keep", ".mytool", "--keep", "my.dir"]
    sh(box, "echo a > .mytool; mkdir my.dir; echo b > my.dir/b", *flags)
    done = box.sh("cd; rm .mytool; mkdir .mytool; echo c > .mytool/c", flags=flags)
    saved = re.search(r"kept as a file.* are in (\S+);", done.stderr)[1]
    assert pathlib.Path(saved, "c").read_text() == "c\n"
    assert sh(box, "cat .mytool my.dir/b", *flags) == "a\nb\n"


CACHE = ["--keep", ".cache/foo"]


def test_a_killed_first_run_keeps_its_directory(box):
    run = Live(box, *CACHE)
    total = run.sh("mkdir -p .cache/foo; head -c 200M /dev/urandom | tee .cache/foo/big | cksum")
    run.process.kill()
    run.process.communicate()
    assert sh(box, "cksum < .cache/foo/big", *CACHE).strip() == total
    box.host(box.postern, "kept", "rm")


def test_a_directory_of_the_users_own_is_one_at_once(box):
    box.write("~/.cache/foo/own")
    first, second = (Live(box, "--keep", box.home / ".cache/foo") for _ in range(2))
    first.sh("touch .cache/foo/new")
    assert second.sh("ls .cache/foo") == "new"


def test_parallel_first_runs_fill_one_directory(box):
    runs = {name: Live(box, *CACHE) for name in "abc"}
    for name, run in runs.items():
        run.sh(f"mkdir -p .cache/foo/ro .cache/foo/db; cd .cache/foo; touch {name} ro/{name};"
               "chmod 555 ro; seq 99999 > same; ln -s same link; seq 99999 > db/main")
    runs["c"].sh("echo more >> db/main; touch db/journal")
    runs["a"].end()
    runs["b"].end()
    _, said = runs["c"].process.communicate()
    left = pathlib.Path(re.search(r"this run's are in (\S+)", said)[1])
    assert sorted(path.name for path in left.rglob("*")) == ["db", "journal", "main"]
    assert sh(box, "cd .cache/foo; echo * */*; tail -1 db/main", *CACHE).split() == [
        "a", "b", "c", "db", "link", "ro", "same", "db/main", "ro/a", "ro/b", "ro/c", "99999"]


def test_a_first_run_fills_nothing_through_anothers_link(box):
    victim = box.write("~/victim/key").parent
    first = Live(box, *CACHE)
    sh(box, f"mkdir -p .cache/foo; ln -s {victim} .cache/foo/d", *CACHE)
    _, said = first.process.communicate("mkdir -p .cache/foo/d; touch .cache/foo/d/planted")
    assert "this run's are in" in said and os.listdir(victim) == ["key"]


def test_a_first_run_fills_the_empty_directory_that_another_is_using(box):
    first, second = Live(box, *CACHE), Live(box, "--keep", ".cache/foo/")
    first.sh("mkdir -p .cache/foo; touch .cache/foo/a")
    first.end()
    assert second.sh("touch .cache/foo/b; echo .cache/foo/*") == ".cache/foo/a .cache/foo/b"


@pytest.mark.parametrize("path", [".tool.json", ".tool/history.jsonl", ".tool/auth.json"])
def test_a_presets_file_never_becomes_a_directory(box, path):
    flags = [*TOOL, "--keep", ".tool/auth.json"]
    done = box.sh(f"cd; rm -f {path}; mkdir {path}; touch {path}/x", flags=flags)
    assert "is kept as a file" in done.stderr
    sh(box, f"""echo '{{"a": 1}}' > {path}""", *flags)
    assert json.loads(sh(box, f"cat {path}", *flags))["a"] == 1


def test_a_new_list_is_saved_as_it_is(box):
    server = {"args": ["run", "-e", "A", "-e", "B", "img"], "note": "cut \ud83d"}
    sh(box, replace(".tool.json", json.dumps({"servers": {"db": server}})), *TOOL)
    assert json.loads(sh(box, "cat .tool.json", *TOOL))["servers"] == {
        "db": {**server, "note": "cut \ufffd"}}


@pytest.mark.parametrize("home", [["--keep", ".tool/RULES.md"], ["--keep", ".tool/"]], ids=str)
def test_what_the_users_file_replaces_is_set_aside(box, home):
    flags = [*TOOL, *home]
    box.write("~/.tool/RULES.md", "mine\n")
    sh(box, "true", *flags)
    box.write("~/.tool/RULES.md", "first\n")
    assert box.sh("echo noted >> ~/.tool/RULES.md", flags=flags).stderr == ""
    box.write("~/.tool/RULES.md", "second\n")
    done = box.sh("cd ~/.tool; cat RULES.md; echo again >> RULES.md", flags=flags)
    assert (done.stdout, set_aside(done.stderr)) == ("second\n", "first\nnoted\n")
    done = box.sh("test ! -e ~/.tool/RULES.md", flags=[*flags, "--hide", "~/.tool"])
    assert set_aside(done.stderr) == "second\nagain\n"


@pytest.mark.parametrize("path", [".claude/CLAUDE.md", ".codex/AGENTS.md"])
def test_lines_added_to_instructions_all_last(box, agents, path):
    own = box.write(f"~/{path}", "data\n")
    first, second = Live(box, *agents), Live(box, *agents)
    first.sh(f"echo beta >> {path}")
    first.end()
    second.sh(f"echo a >> {path}")
    second.end()
    own.write_text("changed")
    assert sh(box, f"cat {path}", *agents) == "changed\nbeta\na\n"
    own.write_text("changed\nbeta\na\n")
    done = box.sh(f"cd; cat {path}; echo rewritten > {path}", flags=agents)
    assert (done.stdout, done.stderr) == ("changed\nbeta\na\n", "")
    own.write_text("mine\n")
    done = box.sh(f"cat ~/{path}", flags=agents)
    assert (done.stdout, set_aside(done.stderr)) == ("mine\n", "rewritten\n")


def test_skills_made_inside_last_beside_the_users(box, agents):
    places = " ".join([*(f".claude/{name}" for name in ("skills", "agents", "commands", "rules")),
                       ".codex/skills", ".codex/prompts", ".agents/skills"])
    own = box.write("~/.claude/agents/own.md", "first\n")
    gone = box.write("~/.claude/agents/gone.md", "gone\n")
    sh(box, f"for d in {places}; do mkdir -p $d; echo new > $d/new.md; done;"
            "echo edit >> .claude/agents/own.md", *agents)
    own.write_text("second\n")
    gone.unlink()
    done = box.sh(f"cd; for d in {places}; do cat $d/*; done | sort", flags=agents)
    assert (done.stdout, set_aside(done.stderr)) == ("new\n" * 7 + "second\n", "first\nedit\n")
    done = box.sh("ls ~/.claude/agents", flags=[*agents, "--read", own.parent])
    assert (done.stdout, done.stderr) == ("own.md\n", "")


def test_a_file_that_is_left_empty_loses_nothing(box):
    flags = [*TOOL, "--keep", "plain.json"]
    sh(box, """echo '{"a": 1}' | tee .tool.json > plain.json; echo a=1 > .tool/config.toml""",
       *flags)
    done = box.sh("cd; : > .tool.json > plain.json > .tool/config.toml", flags=flags)
    assert done.stderr.count("the last good version stays") == 2
    assert tomllib.loads(set_aside(done.stderr)) == {"a": 1}
    assert sh(box, """grep -c '"a": 1' .tool.json plain.json""", *flags).count(":1") == 2


def test_parallel_runs_lose_no_line_and_no_version(box):
    flags = ["--keep", ".bash_history", "--keep", "notes"]
    sh(box, "seq 2 > .bash_history", *flags)
    first, second = Live(box, *flags), Live(box, *flags)
    first.sh("echo a | tee notes >> .bash_history")
    first.end()
    _, said = second.process.communicate("printf '2\\nb\\n' | tee notes > .bash_history")
    assert set_aside(said) == "a\n"
    assert sh(box, "sort .bash_history", *flags) == "2\na\nb\n"


def test_a_save_waits_for_a_parallel_one(box):
    run = Live(box, *TOOL)
    [store] = (box.gateway.state / "home-paths/1").iterdir()
    lock = os.open(store / "applied", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    run.sh(replace(".tool.json", '{"second": 1}'))
    waiter = re.compile(rf"-> FLOCK .*:{os.fstat(lock).st_ino} ")
    eventually(lambda: waiter.search(pathlib.Path("/proc/locks").read_text()), "the wait")
    (store / "files/.tool.json").write_text('{"first": 1}')
    os.close(lock)
    run.end()
    assert {"first", "second"} < set(json.loads(sh(box, "cat .tool.json", *TOOL)))


def test_files_are_kept_with_no_workspace(box):
    flags = ["--keep", "notes.txt", "--workspace", "none"]
    sh(box, "echo a > notes.txt", *flags)
    assert sh(box, "cat notes.txt", *flags) == "a\n"
    assert [entry["workspace"] for entry in kept(box)] == [None]


def test_a_private_home_refuses_keep_but_can_set_a_policys_aside(box):
    done = box.run("true", flags=["--home", "private", "--keep", ".a/"], status=125)
    assert "--keep has no effect with a private home" in done.stderr
    box.gateway.configure({"agents": {"coder": {"sandbox": {"keep": "a"}}}})
    sh(box, "echo a > a")
    sh(box, "test ! -e a", "--home", "private")
    box.gateway.configure({"agents": {"coder": {"sandbox": {"home": "private"}}}})
    assert "`keep` has no effect" in box.run("true", status=125).stderr


def test_a_private_home_stores_nothing(box):
    sh(box, replace(".tool.json", "{}"), *TOOL, "--home", "private")
    assert kept(box) == []


@pytest.mark.parametrize("path", ["/etc/passwd", "../x", "a/../../x", "~", "", "a//b", "a/*"])
def test_only_paths_under_the_home_are_kept(box, path):
    done = box.run("true", flags=["--keep", path], status=125)
    assert "--keep: this is not a path under the home directory" in done.stderr


def test_an_empty_list_of_what_may_pass_is_an_error(box):
    sandbox = {"import": {"paths": "a", "only": []}}
    box.gateway.configure({"agents": {"coder": {"sandbox": sandbox}}})
    assert '"only" lists nothing' in box.run("true", status=125).stderr


def test_parallel_runs_share_directories_and_merge_files_but_not_placeholders(box):
    first, second = Live(box, *TOOL), Live(box, *TOOL)
    first.sh("echo hello > .tool/sessions/one")
    assert second.sh("cat .tool/sessions/one") == "hello"
    keys = [run.sh("echo $TOOL_KEY") for run in (first, second)]
    for run, name, key in zip((first, second), "ab", keys):
        assert json.loads(run.sh("cat .tool.json")) == {"approved": [key]}
        settings = {"approved": [key], "seen": {name: 1}, "list": [name], f"copy{name}": key}
        run.sh(replace(".tool.json", json.dumps(settings)))
        run.sh(f"echo {name} >> .tool/history.jsonl")
        run.sh(f"(echo; echo '{name} = 1') >> .tool/config.toml")
    first.end()
    second.end()

    third = Live(box, *TOOL)
    merged = json.loads(third.sh("cat .tool.json"))
    assert merged["approved"] == [third.sh("echo $TOOL_KEY")]
    assert merged["seen"] == {"a": 1, "b": 1} and sorted(merged["list"]) == ["a", "b"]
    assert third.sh("sort .tool/history.jsonl") == "a\nb"
    assert tomllib.loads(third.sh("cat .tool/config.toml")) == {
        "sandbox": False, "features": {"daemon": False, "a": 1, "b": 1}}
    assert not any(key[-20:].encode() in stored(box) for key in keys)
    assert b"sandbox" not in stored(box)


def test_placeholders_stay_out_of_a_kept_directory(box):
    flags = [*TOOL, "--keep", ".tool/"]
    runs = [Live(box, *flags), Live(box, *flags)]
    for run in runs:
        key = run.sh("echo $TOOL_KEY")
        assert json.loads(run.sh("cat .tool/auth.json")) == {"key": key}
        assert key.encode() not in stored(box)
    runs[0].sh("echo one > .tool/sessions/one;" + replace(".tool/config.toml", "mine = 1"))
    assert sh(box, "cat .tool/sessions/one", *TOOL) == "one\n"
    assert tomllib.loads(sh(box, "cat .tool/config.toml", *flags)) == {
        "mine": 1, "sandbox": False, "features": {"daemon": False}}


def test_a_path_above_a_placeholders_file_is_a_directory_whatever_its_name(box):
    box.gateway.configure({"credentials": {"api": {"files": {".api.d/key": "{token}"}}}})
    key = sh(box, "cat .api.d/key", "--keep", ".api.d")
    assert kept(box)[0]["paths"] == [".api.d/"] and key.encode() not in stored(box)


def test_files_are_saved_during_a_run_and_when_it_is_killed(box):
    run = Live(box, *TOOL)
    run.sh(replace(".tool.json", '{"early": 1}'))
    eventually(lambda: b"early" in stored(box), "the first save")
    run.sh(replace(".tool.json", '{"early": 1, "late": 1}'))
    run.process.kill()
    run.process.communicate()
    assert json.loads(sh(box, "cat .tool.json", *TOOL))["late"] == 1


@pytest.mark.parametrize("home", [[], ["--home", "persistent"], ["--keep", ".tool/"]], ids=str)
def test_the_users_the_agents_and_the_presets_settings_merge(box, home):
    def settings():
        return tomllib.loads(sh(box, "cat .tool/config.toml", *TOOL, *home))

    preset = {"sandbox": False, "features": {"daemon": False}}
    own = box.write("~/.tool/config.toml", 'model = "a"\ntheme = "dark"\nsandbox = true\n')
    box.write("~/.tool/skills/old.md", "old")
    assert settings() == {"model": "a", "theme": "dark", **preset}
    sh(box, """sed -i 's/"a"/"b"/; s/sandbox = false/sandbox = true/' .tool/config.toml
               printf '[projects."/a b"]\\ntrust = "yes"\\n' >> .tool/config.toml""", *TOOL, *home)
    trust = {"projects": {"/a b": {"trust": "yes"}}}
    assert settings() == {"model": "b", "theme": "dark", **preset, **trust}
    assert own.read_text() == 'model = "a"\ntheme = "dark"\nsandbox = true\n'

    own.write_text('model = "c"\n')
    (box.home / ".tool/skills/old.md").rename(box.home / ".tool/skills/new.md")
    assert settings() == {"model": "c", **preset, **trust}
    assert sh(box, "ls .tool/skills", *TOOL, *home) == "new.md\n"


@pytest.mark.parametrize("home", [["--keep", ".gitconfig"], ["--home", "persistent"]], ids=str)
def test_the_agents_git_settings_last_beside_the_users(box, home):
    box.write("~/.gitconfig", "[user]\nname = First\n")
    sh(box, "git config --global alias.st status", *home)
    box.write("~/.gitconfig", "[user]\nname = Second\n")
    assert sh(box, "git config alias.st; git config user.name", *home) == "status\nSecond\n"


def test_a_damaged_file_loses_nothing(box):
    sh(box, replace(".tool.json", '{"good": 1}'), *TOOL)
    done = box.sh("cd;" + replace(".tool.json", '{"good'), flags=TOOL)
    assert "cannot keep ~/.tool.json: it is not valid" in done.stderr
    assert json.loads(sh(box, "cat .tool.json", *TOOL))["good"] == 1

    flags = [*TOOL, "--home", "persistent"]
    sh(box, replace(".tool/config.toml", "a = ["), *flags)
    assert sh(box, "cd .tool; cat config.toml.damaged; grep -c = config.toml", *flags) == "a = [2\n"
    sh(box, "truncate -s 17M .tool.json", *flags)
    assert sh(box, "wc -c < .tool.json.damaged", *flags) == f"{17 << 20}\n"


PLANTS = {
    "link": "ln -s {victim} {path}",
    "link to a file": "ln -s {victim}/key {path}",
    "fifo": "mkfifo {path}",
    "closed directory": "mkdir -p {path}/below; chmod 0 {path}/below {path}",
    "huge file": "truncate -s 1T {path}",
}


@pytest.mark.parametrize("plant", PLANTS)
def test_what_an_agent_plants_leads_nothing_astray(box, plant):
    victim = box.write("~/victim/key", "private").parent
    box.write("~/.tool/skills/a.md", "skill")
    paths = [".tool/auth.json", ".tool/config.toml", ".tool/sessions", ".tool/skills", ".tool.json"]
    script = "; ".join(PLANTS[plant].format(victim=victim, path=path) for path in paths)
    sh(box, f"{script}; chmod 0 .tool", "--keep", ".tool/", "--keep", ".tool.json")

    [entry] = kept(box)
    assert entry["bytes"] < 1 << 20
    seen = sh(box, "echo x > .tool/sessions/key; cat .tool/skills/a.md .tool/*.json .tool/*.toml"
                   " .tool.json", *TOOL, "--keep", ".tool/")
    assert "skill" in seen and "sandbox = false" in seen and "private" not in seen
    box.host(box.postern, "kept", "rm")
    assert os.listdir(box.gateway.state / "home-paths/1") == []
    assert {path.name: path.read_text() for path in victim.iterdir()} == {"key": "private"}


def test_kept_entries_are_listed_and_removed(box):
    def rm(*words, **options):
        return box.host(box.postern, "kept", "rm", *words, **options)

    others = [box.write(f"~/{name}/file").parent for name in ("deleted", "named", "other")]
    for directory in others:
        sh(box, replace(".tool.json", '{"a": 1}'), *TOOL, cwd=directory)
    shutil.rmtree(others[0])
    run = Live(box, *TOOL)
    entries = {os.path.basename(entry["workspace"]): entry for entry in kept(box)}
    assert {name: entry["status"] for name, entry in entries.items()} == {
        "deleted": "gone", "named": "idle", "other": "idle", "project": "in use"}
    assert entries["other"]["paths"] == [".tool.json", ".tool/sessions/"]
    assert str(others[2]) in box.host(box.postern, "kept", "list").stdout

    assert "a run is using" in rm(status=1).stderr
    assert "nothing is kept for ../typo" in rm("../named", "../typo", status=1).stderr
    assert "nothing is kept" in rm("../named", "--agent", "nobody", status=1).stderr
    assert len(kept(box)) == 4
    assert str(others[0]) in rm("--gone").stdout
    rm("../named", entries["other"]["id"])
    assert [entry["workspace"] for entry in kept(box)] == [str(box.workspace)]
    run.end()
    rm("--all")
    assert kept(box) == []


def test_the_users_own_directory_wins_over_a_kept_one(box):
    box.write("~/.other/data/file", "own")
    box.write("~/.tool/sessions/own", "own")
    done = box.run("true", flags=["--keep", ".other", "--read", "~/.other/data"], status=125)
    assert f"cannot keep {box.home}/.other, because the sandbox shows" in done.stderr
    done = box.sh("cat ~/.tool/sessions/own", flags=[*TOOL, "--read", "~/.tool/sessions"])
    assert done.stdout == "own" and "cannot keep" in done.stderr


def test_the_users_files_are_copied_in_without_credentials(box):
    box.write("~/.tool/RULES.md", "rules\n")
    box.write("~/.tool/skills/a/run.sh", "echo ran\n", 0o755)
    box.write("~/.tool/skills/a/logo.png", "\0\1\2")
    for name, text in {".env": "x", "config.json": "x", "key.pem": "x", ".git/a.md": "x",
                       "prod.env.sh": f"KEY={TOOL_KEY}", "github.md": GITHUB_TOKEN,
                       "held.md": SECRET, "named.sh": "API_KEY=" + "0a1b2c3d" * 4}.items():
        box.write(f"~/.tool/skills/a/{name}", text)
    box.write("~/.tool/config.toml", f"""
        # {GITHUB_TOKEN}
        model = "m" # leak
        bearer_token = "leak"
        projects = {{ "/a.b" = {{ trust = "yes", env = "leak" }} }}
        [mcp_servers.model.env]
        model = "leak"
    """)
    rules = ["Bash(ls)", f"Bash(gh {GITHUB_TOKEN})", "Bash(TOKEN=leak make)", "https://u:leak@h"]
    box.write("~/.tool.json", json.dumps({"env": {"A": "leak"}, "permissions": {"allow": rules}}))
    box.write("~/.config/pip/pip.conf",
              "[global]\nindex-url = https://leak/\n  timeout=leak\ntimeout: 9")

    done = box.sh("cd ~/.tool; ls -A skills/a; skills/a/run.sh; wc -c < skills/a/logo.png;"
                  "cat RULES.md; echo changed | tee RULES.md > skills/a/new.md", flags=TOOL)
    assert done.stdout == "logo.png\nrun.sh\nran\n3\nrules\n"
    assert "github.md is not copied into the sandbox, because it seems to hold a" in done.stderr
    assert (box.home / ".tool/RULES.md").read_text() == "rules\n"
    assert not (box.home / ".tool/skills/a/new.md").exists()

    toml, settings, pip = sh(box, "cat .tool/config.toml; echo @@; cat .tool.json; echo @@;"
                                  "cat .config/pip/pip.conf", *TOOL).split("@@")
    assert "leak" not in toml + settings + pip and GITHUB_TOKEN not in toml
    assert tomllib.loads(toml)["projects"] == {"/a.b": {"trust": "yes"}}
    assert json.loads(settings)["permissions"] == {"allow": ["Bash(ls)"]}
    (parser := configparser.ConfigParser()).read_string(pip)
    assert dict(parser["global"]) == {"timeout": "9", "quiet": "1"}


PLAIN = ["WebSearch", "mcp__db__query", "Read(//srv/My Data/**)", "WebFetch(domain:example.com)",
         "Bash(npm run test:e2e:*)", "Bash(git commit -m:*)", "Bash(python3 -m pytest *)",
         "Bash(ls -la)", "Bash(./gradlew build --no-daemon)", "Bash(go test ./...)", "Bash(*)"]
TYPED = ["curl -u admin:leak https://ci.example", "mysql -uroot -pleak", "PGPASSWORD=leak psql",
         "vault login --token leak" + "0a1b" * 7, "psql postgres://app:leak@db/app",
         "sshpass -p leak ssh h",
         'curl -H "Authorization: token leak' + "0a1b" * 9 + '" x', 'curl -d {"password":"leak"} x']
UNMARKED = ["redis-cli -a leak", "vault login leak4711", "login leakAbc", "redis-cli auth leak"]


def test_only_plain_approvals_are_copied_in(box):
    harmless = ["Bash(ssh -o IdentityKey=x:*)", "Read(./basic secrets_dir/**)", "Bash(mysql -p:*)"]
    typed = [f"Bash({command})" for command in TYPED]
    allow = [*PLAIN, *typed, *(f"Bash({command})" for command in UNMARKED)]
    box.write("~/.claude/settings.json", json.dumps(
        {"permissions": {"allow": allow, "deny": harmless, "ask": harmless + typed}}))
    rule = 'prefix_rule(pattern={}, decision="{}")\n'.format
    plain = rule('["git", "status"]', "allow") + rule('["rm", "-rf", "/Data"]', "forbidden")
    box.write("~/.codex/rules/default.rules", plain + "".join(
        rule(json.dumps(words), "allow")
        for command in TYPED + UNMARKED for words in (command.split(), ["bash", "-lc", command])))
    edited = "\ufeff" + rule('["redis-cli", "-a", "leak"]', "allow").replace("\n", "\r\n")
    box.write("~/.codex/rules/edited.rules", edited)
    box.write("~/.codex/rules/own.rules", 'prefix_rule(\n  pattern = ["PGPASSWORD=leak"],\n)\n')
    box.env |= {"ANTHROPIC_API_KEY": TOOL_KEY, "OPENAI_API_KEY": TOOL_KEY}

    done = box.sh("cd; cat .claude/settings.json .codex/rules/*",
                  flags=["--service", "anthropic", "--service", "openai"])
    settings, rules = done.stdout.split("\n", 1)
    assert json.loads(settings)["permissions"] == {
        "allow": PLAIN, "deny": harmless, "ask": harmless}
    assert rules == plain and "own.rules is not copied" in done.stderr
    assert re.findall(r"an entry of (\S+) does not apply", done.stderr) == ["permissions.ask"]


def test_a_file_with_a_secret_that_only_the_broker_reads_stays_out(box):
    login = {"accessToken": "made-up-login", "expiresAt": 1 << 42}
    box.write("~/.claude/.credentials.json", json.dumps({"claudeAiOauth": login}), 0o600)
    secret = "made-up-json-secret"
    source = box.write("~/keys.json", json.dumps({"k": secret}), 0o600)
    box.gateway.configure(
        {"credentials": {"j": {"from": f"json:{source}#k", "hosts": ["example.com"]}}})
    for number in range(20):
        box.write(f"~/.claude/skills/{number}.sh", f"login {secret}")
    box.write("~/.claude/skills/big.md", " " * ((1 << 20) - 5) + secret)
    box.write("~/.claude/skills/login.md", login["accessToken"])
    box.write("~/.claude/skills/plain.md", "plain")
    done = box.sh("ls ~/.claude/skills", flags=["--service", "anthropic"])
    assert done.stdout == "plain.md\n"
    assert '0.sh is not copied into the sandbox, because it holds the secret of "j"' in done.stderr


def left_out(done):
    return re.search(r"not copied into the sandbox: (.*);", done.stderr)[1].split(", ")


def test_the_texts_that_instructions_take_in_are_copied(box, agents):
    box.write("~/.claude/CLAUDE.md", f"""
        @RTK.md and @~/.claude/notes/style.md, @{box.home}/.claude/whole.txt#top
        @~/private/a.md @../private/b.md @keys.json @link.md @token.md
        @absent.md @docs `@quoted.md` me@quoted.md @{box.workspace}/shown.md
    """)
    box.write("~/.claude/notes/style.md", "@../nested.md @style.md")
    for path in ["RTK.md", "whole.txt", "nested.md", "keys.json", "quoted.md", "../private/a.md",
                 "../private/b.md"]:
        box.write(f"~/.claude/{path}", "text")
    box.write("shown.md")
    box.write("~/.claude/token.md", GITHUB_TOKEN)
    (box.home / ".claude/link.md").symlink_to("keys.json")
    done = box.sh("cd; find .claude -type f | LC_ALL=C sort; test ! -e private", flags=agents)
    assert done.stdout.replace(".claude/", "").split() == [
        "CLAUDE.md", "RTK.md", "nested.md", "notes/style.md", "whole.txt"]
    assert left_out(done) == [
        "~/private/a.md", "~/private/b.md", "~/.claude/keys.json", "~/.claude/link.md"]
    assert "token.md is not copied" in done.stderr


def test_instructions_that_an_agent_can_write_take_in_only_its_files(box, agents):
    box.write("~/.claude/plans/private.md", "private")
    box.write("style.md", "style")
    (box.home / ".claude/CLAUDE.md").symlink_to(box.write("own.md", "@style.md @plans/private.md"))
    done = box.sh("cd ~/.claude; cat style.md; ls plans", flags=agents)
    assert (done.stdout, left_out(done)) == ("style", ["~/.claude/plans/private.md"])


@pytest.mark.parametrize("place", ["~/src", "."], ids=["the user's", "the agent's"])
def test_p1_a_skill_takes_in_nothing_private(box, agents, place):
    private = ["~/notes/a.md", "~/earlier/b.md", "~/.claude/projects/other/c.md"]
    for path in private:
        box.write(path, "private text")
    box.run("true", flags=["--write", box.home / "earlier"])
    skill = box.write(f"{place}/one/SKILL.md", "@../../notes/a.md @../../earlier/b.md")
    box.write("~/.claude/skills/two/SKILL.md", "@../../projects/other/c.md")
    (box.home / ".claude/skills/one").symlink_to(skill.parent)
    done = box.sh("cd ~/.claude; cat skills/*/SKILL.md; ! grep -r 'private text' .", flags=agents)
    assert done.stdout.count("@") == 3 and len(left_out(done)) == 3


def test_p1_a_linked_skill_takes_in_nothing_from_above_its_target(box, agents):
    box.write("~/Documents/private/diary.md", "private text")
    skill = box.write("~/Documents/repo/one/SKILL.md",
                      "@../../private/diary.md @~/.claude/old/c.md")
    box.write("~/.claude/projects/other/c.md", "private text")
    (box.home / ".claude/old").symlink_to("projects/other")
    (box.write("~/.claude/skills/README.md").parent / "one").symlink_to(skill.parent)
    done = box.sh("! grep -r 'private text' ~/.claude", flags=agents)
    assert sorted(left_out(done)) == ["~/.claude/old/c.md", "~/.claude/private/diary.md"]


def test_p1_a_skills_own_links_lead_to_nothing_private(box, agents):
    box.write("~/private/diary.md", "private text")
    box.write("~/.claude/projects/other/memory.md", "private text")
    skill = box.write("~/src/one/SKILL.md", "1").parent
    (skill / "docs").symlink_to("../../private")
    (skill / "memory.md").symlink_to("../../.claude/projects/other/memory.md")
    (skill / "same.md").symlink_to("SKILL.md")
    two = box.write("~/.claude/skills/two/own.md", "2").parent
    (two.parent / "one").symlink_to(skill)
    (skill / "other.md").symlink_to(two / "own.md")
    (two / "SKILL.md").symlink_to(box.write("~/dotfiles/skills/two/SKILL.md", "3"))
    (two / "seen.md").symlink_to(box.write("~/shown/notes.md", "4"))
    (two / "tax").symlink_to(box.write("~/two/tax/a.md", "private text").parent)
    three = box.write("~/repository/skills/three/SKILL.md").parent
    (three / "refs").symlink_to(box.write("~/repository/skills/shared/a.md", "5").parent)
    (two.parent / "three").symlink_to(three)
    (skill / "beside.md").symlink_to(box.write("~/src/notes.md", "private text"))
    done = box.sh("cd ~/.claude/skills; cat one/same.md one/other.md two/SKILL.md two/seen.md "
                  "three/refs/a.md; ! grep -r 'private text' ..",
                  flags=[*agents, "--read", box.home / "shown"])
    assert done.stdout == "12345" and done.stderr.count("a link that leads elsewhere") == 4


def test_references_follow_the_links_of_a_dotfiles_repository(box, agents):
    box.write("~/.claude/CLAUDE.md", "@py.md")
    box.write("~/.claude/notes/style.md", "style\n")
    (box.home / ".claude/py.md").symlink_to(box.write("~/dotfiles/shared/py.md", "python\n"))
    skill = box.write("~/dotfiles/one/SKILL.md", "@~/.claude/notes/style.md")
    (box.write("~/.claude/skills/README.md").parent / "one").symlink_to(skill.parent)
    done = box.sh("cd ~/.claude; cat py.md notes/style.md", flags=agents)
    assert done.stdout == "python\nstyle\n" and "not copied" not in done.stderr


def test_p7_a_lost_restriction_is_told_at_every_start(box, agents):
    settings = {"permissions": {"deny": [f"Bash({TYPED[0]})"]}}
    box.write("~/.claude/settings.json", json.dumps(settings))
    for _ in range(2):
        assert "permissions.deny does not apply" in box.run("true", flags=agents).stderr


@pytest.mark.parametrize("home", [[], ["--home", "private"]], ids=str)
def test_what_is_left_out_is_named_once(box, agents, home):
    flags = [*agents, *home]
    box.write("~/.claude/settings.json", '{"hooks": {"PreToolUse": []}, "env": {}, "other": 1}')
    box.write("~/.codex/config.toml", '[mcp_servers.a]\ncommand = "a"')
    for name, text in {"run": "#!/bin/sh", "token": "x", "t.yaml": "#!", ".env": "x"}.items():
        box.write(f"~/.claude/skills/a/{name}", text)
    done = box.sh("ls -A ~/.claude/skills/a", flags=flags)
    assert done.stdout == "run\n" and done.stderr.count("\n") == 1
    assert left_out(done) == [
        "hooks in ~/.claude/settings.json", "mcp_servers in ~/.codex/config.toml",
        "~/.claude/skills/a/t.yaml", "~/.claude/skills/a/token"]
    assert box.run("true", flags=flags).stderr == ""

    for number in range(7):
        box.write(f"~/.claude/skills/b/{number}.json")
    box.write("~/.claude/skills/b/key.md", GITHUB_TOKEN)
    done = box.run("true", flags=flags)
    assert left_out(done)[-1] == "~/.claude/skills/b/4.json and 2 more" and "key.md" in done.stderr
    assert "6.json" in pathlib.Path(re.search(r"(\S+) lists all", done.stderr)[1]).read_text()
    assert box.run("true", flags=flags).stderr == ""


def test_a_policy_adds_to_a_presets_lists(box, agents):
    settings = {"model": "m", "hooks": {"Stop": []}}
    box.write("~/.claude/settings.json", json.dumps(settings))
    box.write("~/.claude/skills/t.yaml")
    box.write("~/.claude/skills/a.md")
    box.gateway.configure({"agents": {"coder": {"sandbox": {"import": [
        {"paths": "~/.claude/settings.json", "only": "hooks"},
        {"paths": "~/.claude/skills", "only": "*.yaml"}]}}}})
    done = box.sh("cd ~/.claude; cat skills/t.yaml skills/a.md settings.json", flags=agents)
    assert (json.loads(done.stdout), done.stderr) == (settings, "")


def test_hidden_names_and_proc_stay_out_with_no_list(box):
    box.write("~/own/plain")
    box.write("~/own/id_rsa", "private")
    (box.home / "own/linked").symlink_to(box.write("~/other/.env", "A=private"))
    (box.home / "own/variables").symlink_to("/proc/self/status")
    box.gateway.configure({"agents": {"coder": {"sandbox": {"import": ["~/own", "~/other/.env"]}}}})
    assert sh(box, "ls own; test ! -e other") == "plain\n"


def test_a_file_whose_keys_cannot_be_read_stays_out(box):
    box.write("~/.tool.json", '{"theme": "leak", // a comment\n}')
    box.write("~/.tool/RULES.md").write_bytes(b"x" * (17 << 20))
    done = box.sh("cat ~/.tool.json; test ! -e ~/.tool/RULES.md", flags=TOOL)
    assert "leak" not in done.stdout
    assert "is not valid JSON" in done.stderr and "is over 16 MiB" in done.stderr


def test_the_users_links_are_followed_but_not_an_agents(box):
    box.write("~/dotfiles/rules.md", "rules\n")
    box.write("~/dotfiles/skill/a.md", "skill\n")
    private = box.write("~/private/notes.md", "private\n")
    skills = box.write("~/moved/skills/plain.md").parent
    (box.home / "moved/RULES.md").symlink_to("../dotfiles/rules.md")
    (skills / "linked").symlink_to(box.home / "dotfiles/skill")
    (skills / "key.md").symlink_to(box.write("~/private/key"))
    (skills / "home").symlink_to(box.home)
    os.mkfifo(skills / "fifo.md")
    box.env["TOOL_HOME"] = str(box.home / "moved")
    look = "cd .tool; cat RULES.md skills/linked/*; ls skills"
    assert sh(box, look, *TOOL) == "rules\nskill\nlinked\nplain.md\n"
    assert sh(box, "ls .tool", *TOOL, "--hide", "~/moved", "--hide", "~/dotfiles") == (
        "auth.json\nconfig.toml\nsessions\n")

    box.sh(f"ln -s {private} skill/b.md", cwd=box.home / "dotfiles")
    done = box.sh(f"cd; {look}", flags=TOOL)
    assert "private" not in done.stdout and "a link that an agent can have made" in done.stderr


def test_nothing_is_copied_into_the_users_own_directory(box):
    box.write("~/moved/skills/a/new.md")
    own = box.write("~/.tool/skills/a/own.md").parent
    sh(box, "true", *TOOL, "--write", own, env={"TOOL_HOME": str(box.home / "moved")})
    assert os.listdir(own) == ["own.md"]


def test_a_reload_changes_neither_list_and_names_no_copied_file_as_a_secret(box):
    def reload(change, status=2):
        box.gateway.configure(change)
        return box.host(box.postern, "reload", status=status).stderr

    copied = box.write("~/.tool/skills/later.md", "a later secret")
    Live(box, *TOOL, "--keep", box.home / ".cache/x")
    reload({}, status=0)
    for key in ("keep", "import"):
        refusal = reload({"agents": {"coder": {"sandbox": {key: "a"}}}})
        assert f"sandbox.{key} has changed" in refusal
        box.gateway.configure({"agents": {"coder": {"sandbox": None}}})
    later = {"from": f"file:{copied}", "hosts": ["example.com"]}
    assert "is not hidden from the agent" in reload({"credentials": {"later": later}})


def test_verify_searches_what_is_kept(box):
    sh(box, "true", *TOOL)
    box.host(box.postern, "verify", "--agent", "coder", *TOOL, isolated=True)
    planted = next((box.gateway.state / "home-paths").glob("1/*/directories/*")) / "x"
    planted.write_text(SECRET)
    done = box.host(box.postern, "verify", "--agent", "coder", *TOOL, isolated=True, status=1)
    planted.unlink()
    assert ".tool/sessions/x" in done.stdout


@pytest.mark.parametrize("access", ["--read", "--write"])
def test_a_home_that_is_shown_whole_is_left_as_it_is(box, access):
    own = box.write("~/inner/.claude.json", '{"own": 1}').parent
    box.write("~/inner/.claude/CLAUDE.md", "own")
    env = {"HOME": str(own), "ANTHROPIC_API_KEY": TOOL_KEY}
    flags = ["--service", "anthropic", access, own]
    sh(box, "true", *flags, env=env)
    assert (own / ".claude.json").read_text() == '{"own": 1}'
    assert sorted(path.name for path in own.rglob("*") if path.is_file()) == [
        ".claude.json", "CLAUDE.md"]


def test_a_policys_file_never_replaces_a_hidden_one_of_the_users(box):
    box.gateway.configure({"credentials": {"api": {"files": {".aws/credentials": "{token}"}}}})
    own = box.write("~/.aws/credentials", "own")
    done = box.run("true", flags=["--write", own.parent], status=125)
    assert "shows your own directory there" in done.stderr and own.read_text() == "own"
