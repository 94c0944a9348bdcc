"""P1 and P8: which files are hidden, what stands in for them, and what git makes of that."""

import os

import pytest

from harness import API, SECRET, credential
from sampling import as_both_users, as_user_only, sample

GIT = "git -c user.name=A -c user.email=a@example.test -c protocol.file.allow=always"
PRIVATE = "made-up-private-value"


def with_git(script):
    return f'git() {{ command {GIT} "$@"; }}\n{script}'


def host(box, script):
    return box.host("sh", "-ec", with_git(script)).stdout


def inside(box, script, **options):
    return box.sh(with_git(script), **options).stdout


def read_inside(box, paths, **options):
    done = box.python("import sys; print('\\0'.join(open(p).read() for p in sys.argv[1:]), end='')",
                      *paths, **options)
    return dict(zip(paths, done.stdout.split("\0"), strict=True))


@pytest.fixture
def repository(box):
    box.write("README", "A project\n")
    box.write(".env.development", "URL=http://localhost:3000/committed\n")
    host(box, "git init -q -b main; git add .; git commit -qm first")


def test_p1_credential_files_are_hidden_in_their_usual_spellings(box):
    hidden = [".env", ".env.local", "prod.env", ".env~", ".env.bak", "#.env#", ".env.swp",
              ".env-staging", ".env_prod", ".envrc", ".envrc.local", ".dev.vars", ".npmrc",
              ".npmrc.orig", ".netrc", ".pypirc", ".git-credentials", "a/b/c/.env.production",
              "node_modules/moved/.env", ".cache/.env", "deploy/id_ed25519", "deploy/.kube/config"]
    shown = [".env.example", "example.env", ".env.local.sample", ".environment", "env", "env.js",
             "id_ed25519.pub", "config", "credentials"]
    for name in hidden + shown:
        box.write(name, f"TOKEN={PRIVATE}\n")
    seen = read_inside(box, hidden + shown)
    assert [name for name, text in seen.items() if PRIVATE in text] == shown


def test_p1_login_files_are_hidden_in_any_directory_that_is_shown(box):
    logins = [box.write(name, PRIVATE) for name in (
        "~/.claude/.credentials.json", "~/.codex/auth.json", "~/.aws/credentials",
        "~/.aws/sso/cache/0a1b.json", "~/.config/gh/hosts.yml", "~/scripts/.env")]
    settings = box.write("~/.claude/settings.json", "{}")
    flags = ["--read", "~/.claude", "--write", "~/.codex", "--read", "~/.aws",
             "--read", "~/.config"]
    seen = read_inside(box, [*logins, settings], flags=flags,
                       env={"PATH": f"{box.home}/scripts:/usr/bin:/bin"})
    assert seen == {**dict.fromkeys(logins, ""), settings: "{}"}
    assert read_inside(box, logins[:1], flags=[*flags, "--show", logins[0]])[logins[0]] == PRIVATE


@as_user_only
@pytest.mark.parametrize("count", sample([5_001, 50_001], 0))
def test_p7_no_file_is_missed_in_a_large_tree(box, count):
    deep = box.write("many/a/b/c/.env", f"TOKEN={PRIVATE}\n")
    plain = box.write("many/file")
    for number in range(count):
        os.link(plain, plain.parent / str(number))
    assert box.run("cat", deep).stdout == "TOKEN=postern-hidden\n"


@as_user_only
def test_p7_a_tree_too_deep_to_search_is_refused(box):
    box.write("deep/.env", f"TOKEN={PRIVATE}\n")
    host(box, "for i in $(seq 20); do mkdir up; mv deep up/$(printf %0250d 0); mv up deep; done")
    try:
        assert "nested too deeply" in box.run("true", status=125).stderr
    finally:
        host(box, "rm -rf deep")


@as_both_users
def test_p7_one_run_cannot_uncover_a_file_for_the_next(box, repository):
    box.write("tools/.aws/credentials", PRIVATE)
    box.write("keys/live", f"TOKEN={PRIVATE}\n")
    (box.workspace / "linked").mkdir()
    (box.workspace / "linked/.env").symlink_to("../keys/live")
    for name in "a", ".git/refs/moved", ".git/objects/ab":
        box.write(f"{name}/prod.env", f"TOKEN={PRIVATE}\n")
    box.write("deploy/id_ed25519", PRIVATE)
    box.write("test/site-packages/tester/id_rsa", PRIVATE)
    box.write("vault/.vault-token", f"{'ab' * 20}\n{PRIVATE}")
    inside(box, """mkdir node_modules; mv a node_modules/a
        mv deploy node_modules/a/test || :; mv vault .git/refs || :
        mv tools/.aws tools/aws || :; rm linked/.env || :; mv linked node_modules/linked || :
        mv keys others || :""")
    assert PRIVATE in host(box, "cat node_modules/a/prod.env")
    assert box.run("grep", "-rl", PRIVATE, ".", status=1).stdout == ""


def test_a_hidden_dotenv_file_keeps_its_keys(box):
    box.write(".env", f"# old: {PRIVATE}\nDEBUG=true\nPORT = 8080 # web\nEMPTY=\nDB_PASSWORD=1234\n"
                      f"export URL='postgres://u:{PRIVATE}@db/app'\nACCOUNT=123456789\n")
    assert box.run("cat", ".env").stdout == (
        "DEBUG=true\nPORT=8080\nEMPTY=\nDB_PASSWORD=postern-hidden\nexport URL=postern-hidden\n"
        "ACCOUNT=postern-hidden\n")


@pytest.mark.parametrize("source", ["env:API_SECRET", "dotenv:{}/.env#MINE", "file:{}/../key",
                                    "dotenv:{}/keys.txt#MINE"])
def test_a_secret_that_postern_holds_reads_as_its_placeholder(box, origin, source):
    for name in ".env", "keys.txt" if "keys.txt" in source else "sub/.env.local":
        box.write(name, f'MINE="{SECRET}"\nAPI_KEY={PRIVATE}\n')
    box.write("~/key", SECRET + "\n")
    box.gateway.configure(credential(source=source.format(box.workspace)))
    done = box.sh(f"""for file in .env {name}; do
            test "$(cat $file)" = "MINE=$API_KEY\nAPI_KEY=postern-hidden"
        done
        . ./.env; curl -fsS -H "Authorization: Bearer $MINE" https://{API}/""")
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert SECRET not in done.stdout + done.stderr


@as_user_only
def test_a_secret_that_only_the_broker_reads_is_known_by_its_variable(box):
    box.gateway.configure(credential(source=f"command:/usr/bin/cat {box.write('~/key', SECRET)}"))
    box.write(".env", f"API_KEY={SECRET}\nOTHER={SECRET}\n")
    box.sh('test "$(cat .env)" = "API_KEY=$API_KEY\nOTHER=postern-hidden"')


@as_user_only
def test_p1_a_whole_file_secret_and_a_hide_path_keep_no_keys(box):
    source = box.write("token.env", "MADE_UP=whole-file-secret\n")
    box.write(".env", "DEBUG=1\n")
    box.gateway.configure(credential(source=f"file:{source}"))
    assert box.run("cat", source, ".env", flags=["--hide", ".env"]).stdout == ""


@as_user_only
def test_a_hidden_npmrc_keeps_its_settings(box):
    box.write(".npmrc", "legacy-peer-deps=true\n@corp:registry=https://npm.example.test/npm/\n"
                        f"//npm.example.test/npm/:_authToken={PRIVATE}\n"
                        f"registry=https://u:{PRIVATE}@npm.example.test/\n")
    assert box.run("cat", ".npmrc").stdout == (
        "legacy-peer-deps=true\n@corp:registry=https://npm.example.test/npm/\n"
        "registry=postern-hidden\n")


def test_p8_packages_with_harmless_files_of_such_names_can_be_removed(box):
    box.write("node_modules/a/.npmrc", "package-lock=false\n")
    box.write("node_modules/b/.env", "REDIS_HOST=127.0.0.1\nREDIS_PORT=6379\n")
    box.write("node_modules/c/test/fixtures/id_rsa", "a key for tests")
    assert box.run("rm", "-r", "node_modules").stderr == ""


def test_one_line_names_what_is_hidden(box, repository):
    assert box.run("true").stderr == ""
    box.write(".env")
    box.write(".env.development", "CHANGED=1\n")
    box.write("web/\x1b[2J.env")
    flags = ["--read", box.write("~/.aws/credentials").parent]
    assert box.run("true", flags=flags).stderr == (
        "postern: hidden from the agent: ~/.aws/credentials, .env, "
        ".env.development (its uncommitted changes), web/\\x1b[2J.env\n"
        "postern: until the run ends, git skips .env.development, outside the sandbox too: it "
        "commits no change to a hidden or protected file, and refuses a checkout or merge that "
        "would replace one (--show shows a hidden one)\n")
    assert box.run("true", flags=["--quiet"]).stderr == ""
    for number in range(20):
        box.write(f"many/{number}.env")
    assert box.run("true").stderr.splitlines()[0].endswith(" and 13 more")


def test_p8_a_tracked_file_is_not_hidden(box, repository):
    assert "committed" in box.run("cat", ".env.development").stdout
    inside(box, """echo more >>README; git commit -qam second
        echo NEW=1 >>.env.development; git stash -q; git stash pop -q; git commit -qam third
        git rebase -q --force-rebase HEAD~2""")
    assert host(box, "git show HEAD:.env.development").endswith("committed\nNEW=1\n")
    assert host(box, "git status --porcelain") == ""


def test_p1_a_tracked_file_with_local_changes_shows_its_committed_version(box, repository):
    committed = (box.workspace / ".env.development").read_text()
    box.write(".env.development", f"{committed}TOKEN={PRIVATE}\n")
    assert inside(box, "cat .env.development; git status --porcelain") == committed
    inside(box, "echo more >>README; git stash -q; git stash pop -q; git commit -qam second")
    assert host(box, "git show HEAD:.env.development") == committed
    assert host(box, "git status --porcelain") == " M .env.development\n"
    assert PRIVATE in (box.workspace / ".env.development").read_text()


@as_user_only
@pytest.mark.parametrize("script, path", [
    ("echo A=staged >.env.development; git add -A", ".env.development"),
    ("git config core.autocrlf true; rm .env.*; git checkout -q .", ".env.development"),
    ("git clone -q . ../lib; git submodule -q add ../lib lib", "lib/.env.development"),
    ("git worktree add -q trees/fix", "trees/fix/.env.development"),
    ("ln -s README .env", ".env"),
    ("git branch prod.env", ".git/refs/heads/prod.env"),
], ids=["staged", "crlf", "submodule", "worktree", "link", "branch"])
def test_p8_what_git_holds_is_not_hidden(box, repository, script, path):
    host(box, script)
    done = box.run("sha256sum", path)
    assert (done.stdout, done.stderr) == (host(box, f"sha256sum {path}"), "")


@as_user_only
@pytest.mark.parametrize("borrow", [
    "echo $HOME/private/.git/objects >.git/objects/info/alternates",
    "rm -rf .git/objects/pack; ln -s $HOME/private/.git/objects/pack .git/objects/pack",
], ids=["alternates", "link"])
def test_p1_no_committed_version_comes_from_a_repository_that_is_not_shown(box, repository, borrow):
    box.write("~/private/notes", PRIVATE)
    box.write(".env", "A=local\n")
    blob = host(box, "cd ~/private; git init -q; git add .; git commit -qm x; git gc -q; "
                     "git rev-parse HEAD:notes").strip()
    host(box, f"{borrow}; git update-index --add --cacheinfo 100644,{blob},.env")
    assert box.run("cat", ".env").stdout == "A=postern-hidden\n"


@pytest.mark.parametrize("setup", [
    "git init -q", "git init -q --template=", "",
    "git init -q; mkdir -p ~/.config/git; echo '*.log' >~/.config/git/ignore; touch a.log",
    "git init -q; git config --global core.excludesFile ~/absent",
    "git init -q; git config core.excludesFile /dev/null",
], ids=["usual", "no info directory", "no repository yet", "global list", "absent list",
        "own list"])
def test_p8_git_add_takes_no_hidden_file(box, setup):
    for name in ".env", "a b/[x]*.env", "web/.npmrc", "notes", "key", "web/index.js":
        box.write(name, f"{SECRET}\n")
    box.write("web/index.js")
    box.gateway.configure(credential(source=f"file:{box.workspace}/key"))
    host(box, setup)
    listed = inside(box, """test -d .git || git init -q
        echo A=1 >web/.env; git add -A; git commit -qm first; git ls-files
        touch loose; git stash -qu; git clean -qfd""", flags=["--hide", "notes"])
    assert listed.split() == ["web/.env", "web/index.js"]


@as_user_only
def test_hiding_a_tracked_file_by_hand_is_warned_of(box, repository):
    done = box.run("cat", "README", flags=["--hide", "README"])
    assert done.stdout == "" and "git tracks" in done.stderr


@as_user_only
@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_a_stand_in_is_not_added_after_a_move_or_untracking(box, repository, mode):
    box.write("api/index.js")
    host(box, "git add -A; git commit -qm api")
    box.write("api/.npmrc", f"_auth={PRIVATE}\n")
    box.write(".env.development", f"TOKEN={PRIVATE}\n")
    listed = inside(box, """git mv api server; git rm -q --cached --sparse .env.development
        git commit -qm moved; git add -A; git ls-files""", flags=["--workspace", mode])
    assert listed.split() == ["README", "server/index.js"]


@as_user_only
def test_a_private_copy_has_the_same_stand_ins(box):
    box.write(".env", f"MINE={SECRET}\nPORT=80\n")
    box.sh('test "$(cat .env)" = "MINE=$API_KEY\nPORT=80"', flags=["--workspace", "copy"])


@as_user_only
@pytest.mark.parametrize("setup", [
    "printf '.env*\\n!.env.local\\n' >.gitignore; git add .gitignore; git commit -qm list",
    "printf '*\\r\\n!*/\\r\\n!new\\r\\n!**/.env.l*\\r\\n' >web/.gitignore",
    "echo '!.env.local' >.git/info/exclude",
], ids=["tracked list", "untracked list", "exclude"])
@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p8_no_negated_pattern_lets_git_add_a_hidden_file(box, repository, setup, mode):
    for name in "web/.env.local", "web/api/.env.local":
        box.write(name, f"TOKEN={PRIVATE}\n")
    host(box, setup)
    before = host(box, "git status --short -uall; git ls-files -v")
    inside(box, "touch new; git add -A; git commit -qam new", flags=["--workspace", mode])
    if mode == "copy":
        host(box, f"{box.postern} workspace apply")
    assert host(box, "git show --format= --name-only") == "new\n"
    assert host(box, "git status --short -uall; git ls-files -v | grep -v new") == before


@as_user_only
def test_p8_a_name_is_not_ignored_everywhere_for_a_directory_that_cannot_move(box, repository):
    shown = box.write("~/other/api/.env", f"TOKEN={PRIVATE}\n").parent.parent
    listed = inside(box, "mkdir web; touch web/.env; git status -s -uall", flags=["--read", shown])
    assert listed == "?? web/.env\n"


@as_user_only
def test_p8_git_that_is_forced_onto_a_hidden_file_loses_nothing_and_is_explained(box, repository):
    real = box.write(".env", f"TOKEN={PRIVATE}\n")
    assert "git" not in box.sh(with_git("touch a; git stash -qu; ! git clean -qfx 2>&-")).stderr
    done = box.sh(with_git("echo work >new; ! git stash -qa"))
    assert "`git stash apply` brings back" in done.stderr
    assert host(box, "git stash apply >&2 || :; cat new") == "work\n"
    assert "it is untracked again" in box.sh("git add -f .env").stderr
    assert PRIVATE in real.read_text()


@as_user_only
def test_git_is_started_only_where_the_index_leaves_a_doubt(box, repository):
    """A git that opened this pipe would wait for 10 seconds, and then hide the file."""
    host(box, """for name in same crlf v4 split unstaged; do git clone -q . $name; done
        cd crlf; git config core.autocrlf true; rm .env.*; git checkout -q .
        cd ../v4; git update-index --index-version 4; cd ../split; git update-index --split-index
        cd ../unstaged; git rm -q --cached .env.development
        cd ../same; rm .git/refs/heads/main .git/packed-refs; mkfifo .git/packed-refs
        touch .env""")
    assert box.run("true").stderr == "postern: hidden from the agent: same/.env\n"
