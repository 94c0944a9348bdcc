"""The user's git settings decide what is committed inside too, and bring no credential along."""

import pytest

IDENTITY = "[user]\nname = Home\nemail = home@example.test\n"
COMMIT = "git commit -q --allow-empty -m x; git log -1 --format=%ae"


@pytest.fixture
def settings(box):
    def write(text):
        box.write("~/.gitconfig", IDENTITY + text)
        box.host("git", "init", "-q", "-b", "main")
    return write


@pytest.mark.parametrize("place", ["default", "named", "linked", "xdg", "local", "shown",
                                   "conditional"])
def test_p8_ignored_files_stay_out_of_commits(box, settings, place):
    naming = box.write("~/naming", "[core]\nexcludesFile = ~/my ignore\n").read_text()
    settings({"named": naming, "linked": naming,
              "conditional": '[includeIf "onbranch:main"]\npath = naming\n'}.get(place, ""))
    path = {"default": ".config/git/ignore", "shown": ".config/git/ignore", "xdg": "xdg/git/ignore",
            "linked": "dotfiles/ignore"}.get(place, "my ignore")
    file = box.write(f"~/{path}", "*.private\n")
    if place == "linked":
        (box.home / "my ignore").symlink_to(file)
    if place == "xdg":
        box.env["XDG_CONFIG_HOME"] = f"{box.home}/xdg"
    if place == "local":
        box.host("git", "config", "core.excludesFile", "~/my ignore")
    box.write(".env", "KEY=made-up\n")  # a hidden file is ignored along with them
    done = box.sh(f"touch a b.private; git add -A; {COMMIT}; git ls-files",
                  flags=["--read", box.home / ".config/git"] if place == "shown" else [])
    assert done.stdout == "home@example.test\na\n"


@pytest.mark.parametrize("condition", [
    "gitdir:~/project/", "gitdir:./project/", "gitdir/i:~/PROJECT/", "gitdir:project/.git",
    "gitdir:~/pro*/", "onbranch:main", "hasconfig:remote.*.url:https://work.test/**"])
def test_p8_a_conditional_include_decides_the_author(box, settings, condition):
    settings(f'[includeIf "{condition}"]\npath = .work\n[includeIf "gitdir:~/other/"]\npath = .no\n'
             '[includeIf "onbranch:other"]\npath = .branch\n')
    box.write("~/other/file")
    for name in ("work", "no", "branch"):
        box.write(f"~/.{name}", f"[user]\nemail = {name}@example.test\n")
    box.host("git", "remote", "add", "origin", "https://work.test/a")
    assert box.host("sh", "-ec", COMMIT).stdout == "work@example.test\n"
    done = box.sh(f"{COMMIT}; git switch -qc other; {COMMIT}; grep -rs no@ ~/.config /run || true")
    assert done.stdout == "work@example.test\nbranch@example.test\n"


def test_p8_conditions_hold_for_each_repository_in_the_workspace(box):
    box.write("~/.gitconfig", IDENTITY + '[includeIf "gitdir:~/project/work/"]\npath = .work\n')
    box.write("~/.work", "[user]\nemail = work@example.test\n")
    done = box.sh(f"for name in work own; do git init -q $name; (cd $name; {COMMIT}); done")
    assert done.stdout == "work@example.test\nhome@example.test\n"


@pytest.mark.parametrize("source", ["include", "local include", "system", "variable", "count"])
def test_p8_the_author_comes_from_wherever_git_takes_it(box, settings, source):
    settings("[include]\npath = sub/one\n" if source == "include" else "")
    box.write("~/sub/one", "[include]\npath = two\n")
    file = box.write("~/sub/two", "\ufeff[Author]\r\n\tEMAIL = \"work@\\\r\nexample.test\" ; x\r\n")
    if source == "local include":
        box.host("git", "config", "include.path", "~/sub/two")
    box.env |= {"system": {"GIT_CONFIG_SYSTEM": str(file)},
                "variable": {"GIT_AUTHOR_EMAIL": "work@example.test"},
                "count": {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "User.Email",
                          "GIT_CONFIG_VALUE_0": "work@example.test"}}.get(source, {})
    assert box.host("sh", "-ec", COMMIT).stdout == box.sh(COMMIT).stdout == "work@example.test\n"


def test_p8_filters_attributes_and_hooks_shape_the_commit(box, settings):
    settings('[core]\nhooksPath = ~/hooks\nautocrlf = input\n'
             '[filter "up"]\nclean = sh \\"$HOME/my tools/up.sh\\"\n')
    box.write("~/my tools/up.sh", "tr a-z A-Z\n")
    box.write("~/my tools/private")
    box.write("~/hooks/commit-msg", '#!/bin/sh\necho Checked >>"$1"\n', mode=0o755)
    box.write("~/.config/git/attributes", "*.txt filter=up\n")
    box.write("a.txt", "one\r\n")
    done = box.sh("git add -A 2>&-; git commit -qm x; git log --format=%B; rm a.txt;"
                  "git checkout -q a.txt; od -An -c a.txt; ls ~/my*")
    assert done.stdout.split() == ["x", "Checked", "O", "N", "E", "\\n", "up.sh"]


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_filter_that_cannot_work_inside_commits_nothing(box, settings, scope):
    settings("")
    box.host("git", "config", scope, "filter.crypt.clean", "cat ~/key")
    box.write("~/key", "made-up-key")
    box.write(".gitattributes", "plain filter=crypt\n")
    box.write("plain", "text")
    done = box.sh("git add plain", status=128)
    assert "filter 'crypt' failed" in done.stderr
    assert box.host("git", "ls-files").stdout == ""


def test_the_repositorys_hooks_are_named_if_they_cannot_run(box, settings):
    settings("")
    hooks = box.write("~/hooks/pre-commit", "#!/bin/sh\nexit 1\n", mode=0o755).parent
    box.host("git", "config", "core.hooksPath", hooks)
    assert f"core.hooksPath names {hooks}, which is not shown" in box.run("true").stderr
    assert box.sh(COMMIT, flags=["--read", hooks], status=1).stderr == ""


def test_p1_no_credential_comes_in(box, settings):
    secrets = """
        [credential]
        helper = "!f() { echo password=made-up-1; }; f"
        [http "https://example.test/"]
        extraHeader = Authorization: Bearer made-up-2
        [url "https://me:made-up-3@example.test/"]
        insteadOf = https://example.test/
        [tool]
        unheardOf = made-up-4
        [alias]
        up = push https://made-up-5@example.test/a
        [lfs]
        url = https://me:made-up-6@example.test/lfs
        [user]
        password = made-up-7
        # made-up-8
    """
    settings(secrets + '[includeIf "onbranch:main"]\npath = more\n')
    box.write("~/more", secrets)
    box.write("~/local", secrets)
    box.host("git", "config", "include.path", "~/local")
    shown = box.sh("git config --list; cat ~/.config/git/config ~/local /run/postern-git/*").stdout
    assert "alias.up=push https://example.test/a" in shown and "made-up" not in shown


def test_p1_a_shown_config_file_loses_its_credentials(box, settings):
    settings("[http]\nextraHeader = made-up\n")
    shown = box.sh("cat ~/.gitconfig", flags=["--read", box.home / ".gitconfig"]).stdout
    assert "home@example.test" in shown and "made-up" not in shown


def test_p1_a_shown_included_file_loses_its_credentials(box, settings):
    settings('[include]\npath = dot/always\n[includeIf "gitdir:~/other/"]\npath = dot/other\n')
    box.host("git", "config", "include.path", "~/dot/local")
    for name in ("always", "other", "local", "nested"):
        box.write(f"~/dot/{name}", f"[http]\nextraHeader = made-up\n[user]\nname = {name}\n" +
                  "[include]\npath = nested\n" * (name == "other"))
    shown = box.sh("cat ~/dot/*", flags=["--read", box.home / "dot"]).stdout
    assert shown.count("name = ") == 4 and "made-up" not in shown


def test_settings_that_need_the_host_are_left_out(box, settings):
    settings('[commit]\ngpgSign = true\n[core]\neditor = code --wait\n[alias]\nst = status\n'
             '[url "git@example.test:"]\ninsteadOf = https://example.test/\n')
    done = box.sh(f"{COMMIT}; git ls-remote --get-url https://example.test/a; git st -s;"
                  "git config core.editor || true")
    assert done.stdout == "home@example.test\nhttps://example.test/a\n"
    assert "are not signed" in done.stderr


def test_a_hidden_config_file_is_not_copied(box, settings):
    settings("")
    box.run("git", "config", "user.name", flags=["--hide", box.home / ".gitconfig"], status=1)


@pytest.mark.parametrize("way", ["local", "local include", "link"])
def test_p1_a_key_cannot_be_named_as_an_ignore_file(box, settings, way):
    settings("[core]\nexcludesFile = ~/dotfiles/ignore\n" if way == "link" else "")
    box.write("~/.ssh/id", "made-up-key")
    box.write("~/download", "[core]\nexcludesFile = ~/.ssh/id\nhooksPath = ~/.ssh\n")
    if way == "link":
        box.sh("ln -sf ~/.ssh/id ignore", cwd=box.write("~/dotfiles/ignore").parent)
    else:
        box.host("git", "config", *(["core.excludesFile", "~/.ssh/id"] if way == "local" else
                                    ["include.path", "~/download"]))
    done = box.sh("grep -rs made-up-key ~ /run/postern-git || true")
    assert done.stdout == "" and "warning" in done.stderr


@pytest.mark.parametrize("text, cause", [("[user\n", "line 4 is not valid"),
                                         ("[include]\npath = .gitconfig\n", "includes itself")])
def test_a_broken_config_stops_the_launch_with_its_name(box, text, cause):
    box.write("~/.gitconfig", IDENTITY + text)
    complaint = box.run("true", status=125).stderr
    assert ".gitconfig" in complaint and cause in complaint


@pytest.mark.parametrize("key", ["filter.x.clean", "core.fsmonitor", "alias.x"])
def test_p7_a_script_that_a_setting_names_is_guarded(box, settings, key):
    settings("")
    script = box.write("tools/x.sh", "cat\n")
    box.host("git", "config", key, "!sh tools/x.sh" if key == "alias.x" else "sh tools/x.sh")
    box.sh("echo planted >tools/x.sh", status=None)
    assert script.read_text() == "cat\n"
