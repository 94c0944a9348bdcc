"""What git's own files in a copy may not carry past `apply`, and what `undo` may not remove."""

from test_copy_commits import CLASH
from test_git_config_merge import HOOK, SUBMODULE


def test_p8_undo_follows_no_link_to_another_repository(project):
    project.agent("git init -q --template= lib; cd lib; rm .git/config;"
                  "git fetch -q --update-head-ok .. 'refs/*:refs/*' 2>&1")
    project.workspace("apply")
    project.user("rm -rf lib; ln -s . lib")
    # What an undo leaves when it is killed after it has put the user's link back.
    (project.box.gateway.state / "workspaces/work/apply/1/done").unlink()
    before = project.user("git for-each-ref; git ls-files; git fsck")
    project.workspace("undo")
    assert project.user("git for-each-ref; git ls-files; git fsck") == before


def test_p8_taking_back_a_killed_apply_keeps_a_later_commit(project):
    project.agent("put c 1")
    project.workspace("apply")
    (project.box.gateway.state / "workspaces/work/apply/1/done").unlink()
    project.user("put d 1")
    assert "changed meanwhile" in project.workspace("undo")
    assert project.user("git log -1 --format=%s") == "d is 1"


def test_p8_undo_keeps_a_new_repository_with_work_that_no_ref_holds(project):
    project.agent("git init -q lib; cd lib; put x 1")
    project.workspace("apply")
    project.user("cd lib; git switch -q --detach; put z 1; git switch -q main;"
                 "echo 1 > y; git add y; rm y")
    assert "what is staged for y" in project.workspace("undo", status=1)
    project.user("git -C lib reset -q")
    assert "your commit" in project.workspace("undo", status=1)
    project.user("cd lib; git reflog expire --expire=all HEAD; git worktree add -q --detach ~/mine")
    assert "your worktree mine" in project.workspace("undo", status=1)
    project.user("git -C lib worktree remove ~/mine; mkfifo lib/.git/pipe")
    kept = project.workspace("undo").partition("so it is kept in ")[2].split()[0]
    assert project.user(f"git --git-dir {kept} fsck --unreachable | grep -c commit") == "1"
    assert "pipe" not in project.user(f"ls {kept}")
    project.user("rm lib/.git/pipe; rmdir lib/.git lib")  # nothing else is left
    project.workspace("apply")
    assert "kept" not in project.workspace("undo")


def test_p1_the_index_carries_no_hidden_or_guarded_file_past_apply(project):
    project.user("put .gitignore .env; echo KEY=made-up-private > .env;"
                 "git config core.hooksPath hooks")
    project.agent("""
        mkdir hooks .vscode; put hooks/committed 1; echo 1 > KEPT.env; git add KEPT.env
        echo unseen > a; git add a; put c 1; echo 1 > a; git update-index --skip-worktree a
        : > .git/info/sparse-checkout; git add -N -f .env
        touch hooks/staged .vscode/tasks.json; git add hooks .vscode; rm -r hooks .vscode""")
    said = project.workspace("apply")
    for line in (".env is hidden", "staged for hooks/staged needs", "a new commit has hooks/commit",
                 "staged for .vscode/tasks.json needs"):
        assert line in said
    assert project.user("git ls-files").split() == [".gitignore", "KEPT.env", "a", "b", "c",
                                                    "hooks/committed"]
    assert project.user("git status -s a") == "M a"
    project.workspace("apply", "--guarded")
    assert project.user("git ls-files .env .vscode") == ".vscode/tasks.json"


def test_p7_guarded_files_in_stashes_and_tags_are_named_or_counted(project):
    project.agent("""
        mkdir .vscode; for i in $(seq 60); do touch .vscode/$i; done; git stash -qu
        git switch -q --detach; put .mcp.json 1; git tag t; git switch -q main""")
    assert "new commits have 11 more" in project.workspace("diff")


def test_p7_only_what_git_writes_for_an_operation_is_harmless(project):
    operations = {"rebase-merge/refs-to-delete": "refs/heads/old",
                  "rebase-merge/update-refs": "refs/heads/../../config",
                  "rebase-merge/head-name": "refs/replace/x", "rebase-merge/strategy": "mine",
                  "rebase-apply/head-name": "refs/tags/v1",
                  "rebase-apply/apply-opt": "--unsafe-paths", "sequencer/opts": "strategy = true"}
    names = [f"r{i}" for i in range(len(operations))]
    project.agent("".join(
        f"git init -q --template= {name}; mkdir $(dirname {name}/.git/{file});"
        f"echo {text} > {name}/.git/{file};"
        for name, (file, text) in zip(names, operations.items())
    ) + "mkdir -p .git/BISECT_x .git/sequencer;"
        "touch .git/BISECT_x/.mcp.json .git/sequencer/.mcp.json")
    project.workspace("apply")
    for name, file in zip(names, operations):
        assert (project.path / name / ".git/HEAD").exists()
        assert not (project.path / name / ".git" / file).exists(), file
    assert project.user("find .git -name .mcp.json") == ""


def test_p7_a_held_setting_is_shown_whole(project):
    values = {"core.pager": "less http://;run;@example.test", "credential.helper": "!run"}
    project.agent("".join(f"git config {key} '{value}';" for key, value in values.items()))
    shown = project.workspace("diff")
    assert all(f"{key} = {value}" in shown for key, value in values.items())


def test_a_ref_that_leaves_commits_no_name_to_wait_under(project):
    project.agent("git update-ref refs/postern HEAD; put c 1")
    project.user("put d 1")
    assert "waits in" in project.workspace("diff")
    project.user("git update-ref refs/postern HEAD")
    assert "no name under refs/postern/ is free" in project.workspace("apply", status=1)


def test_what_is_read_from_all_repositories_has_one_limit(project):
    project.agent("for i in 1 2; do git init -q r$i; truncate -s 129M r$i/.git/index; done")
    assert "take over 256 MiB" in project.workspace("diff", "--stat")


def test_diff_names_what_is_committed_or_staged_and_not_in_the_patch(project):
    project.agent("put a unseen; git checkout -q HEAD~ a;"
                  "echo unseen > b; git add b; echo 2 > b; echo 1 > c; git add c")
    assert [line.split()[1] for line in project.workspace("diff").splitlines()
            if "with other contents" in line] == ["b", "a"]


def test_p7_hooks_are_guarded_in_a_tree_that_a_submodule_is_given(project):
    project.user(SUBMODULE + "git -C sub config core.hooksPath .githooks;"
                 "git submodule -q deinit sub")
    project.agent(HOOK + "echo gitdir: ../.git/modules/sub >docs/.git")
    project.workspace("apply")
    assert "PLANTED" not in project.user("git -C docs commit --allow-empty -m x 2>&1")


def test_p1_an_intent_to_add_names_one_file(project):
    project.user("put .gitignore .env; mkdir s; echo KEY=made-up-private | tee .env > s/.env")
    project.agent("""
        echo 1 > n; git add -N n; G=$PWD/.git
        mkdir /tmp/w; cd /tmp/w; touch s; git --git-dir=$G --work-tree=. add -N s""")
    project.workspace("apply")
    assert project.user("git ls-files").split() == [".gitignore", "a", "b", "n"]
    names = {",": ".", ",,,,": "s/..", ",,": "s/", ",,,,,,": "s/.GIT"}
    project.agent("".join(
        f"git init -q r{i}; cd r{i}; touch {old}; git add -N {old};"
        f"python3 -c \"import hashlib; f = open('.git/index', 'r+b');"
        f"b = f.read()[:-20].replace(b'{old}\\0', b'{new}\\0'); f.seek(0);"
        f"f.write(b + hashlib.sha1(b).digest())\"; cd ..;"
        for i, (old, new) in enumerate(names.items())), name="forged")
    said = project.workspace("apply", status=1) + project.workspace("diff", "--stat")
    assert all(f"in r{i}: cannot take the agent's commits: the index has a path that" in said
               for i in range(len(names)))


def test_p1_an_index_is_checked_wherever_its_files_are(empty):
    empty.user("git init -q --separate-git-dir ~/dir; put a 1; git worktree add -q ~/tree;"
               "echo KEY=made-up-private | tee .env > ~/tree/.env")
    empty.agent("""
        echo 1 > n; git add -f n .env; G=$(git rev-parse --absolute-git-dir)
        GIT_INDEX_FILE=$G/worktrees/tree/index git add -f n .env""")
    empty.workspace("apply")
    assert empty.user("git ls-files; git -C ~/tree ls-files").split() == ["a", "n", "a"]


def test_p7_nothing_is_written_in_a_removed_worktree(project):
    project.user("git worktree add -q wt")
    project.agent("rm -r wt; cd .git/worktrees/wt; rm -r *; mkdir .vscode; touch .vscode/x config")
    project.workspace("apply")
    assert project.user("find .git/worktrees -type f") == ""


def test_p7_files_the_index_and_commits_have_one_rule(project):
    project.user("git config core.hooksPath tools/bin/hooks;"
                 "git config --global core.hooksPath .githooks; git init -q --bare own")
    project.agent("""
        mkdir tools; ln -s x tools/bin; ln -s a same; git add tools same; git commit -qm links
        git switch -qc side old; put c 1; git switch -q main; git merge -q --no-commit side
        mkdir m; touch m/HEAD; git add m; git commit -qm merge; rm -r m tools
        ln -s x tools; mkdir -p d/objects d/refs; touch d/objects/k d/refs/k d/config d/HEAD
        git add tools d own/config; rm -r tools d/HEAD d/refs; mkdir e; touch e/HEAD
        git init -q new; cd new; mkdir .githooks; put .githooks/post-checkout 1; rm -r .githooks""")
    shown = project.workspace("diff")
    assert "tools/bin is committed or staged with other" in shown and "git: same" not in shown
    said = project.workspace("apply")
    for line in ("staged for tools needs", "staged for d/HEAD needs", "staged for own/config needs",
                 "commit has tools/bin,", "commit has m/HEAD,", "has .githooks/post-checkout,"):
        assert line in said
    assert project.user("git ls-files tools d/HEAD own; find . -path ./e/HEAD") == ""


def test_p7_what_an_operation_would_apply_later_is_guarded(project):
    files = ["MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/0002"]
    project.agent("".join(f"git init -q r{i}; mkdir -p $(dirname r{i}/.git/{file});"
                          f"echo 1234abcd > r{i}/.git/{file};"
                          for i, file in enumerate(files)) + """
        touch .git/MERGE_MODE .git/BISECT_LOG; git switch -qc s; put a 2; put c 1
        git format-patch -q -2 -o /tmp/p; git switch -q main; put a 3; ! git am /tmp/p/* 2>&1""")
    assert "apply a patch" in project.workspace("apply")
    found = "find . -name MERGE_AUTOSTASH -o -name autostash -o -name 0002"
    assert project.user(found + "; git fsck --no-dangling; git log -1 --format=%s") == "b is 1"
    project.workspace("apply", "--guarded")
    assert len(project.user(found).split()) == len(files) + 1
    assert project.user("git am -q --skip >&2; git log -2 --format=%s") == "c is 1\na is 3"


def test_p8_aborting_the_agents_rebase_drops_no_commit(project):
    project.user("git switch -q old; put mine 1; git switch -q main")
    project.agent(CLASH + """
        git worktree add -q wt side; git -C wt rebase main >&2 || git rebase side >&2 || true
        echo refs/heads/old | tee .git/rebase-merge/head-name .git/*/wt/rebase-merge/head-name""")
    assert project.workspace("apply").count("rebase is left out") == 2
    assert project.user("find .git -name head-name") == ""


def test_p8_a_skip_worktree_bit_needs_a_sparse_checkout_and_no_file(project):
    project.user("mkdir .vscode x; put .vscode/s 1; put x/f 1")
    project.agent(": > .git/info/sparse-checkout; git update-index --skip-worktree a; rm a")
    project.workspace("apply")
    assert project.user("git status -s; git checkout -q a") == "D a"
    project.agent("git sparse-checkout set y", name="sparse")
    skipped = "git ls-files -t | grep ^S; git status -s"
    assert "staged for .vscode/s needs" in project.workspace("apply")
    project.workspace("apply", "--guarded")
    assert project.user(skipped) == "S .vscode/s\nS x/f"


def test_p7_a_forged_tree_does_not_pass_a_staged_file_for_committed(project):
    project.user("mkdir d; put d/x 1")
    project.agent("""
        touch d/.mcp.json; git add d; rm d/.mcp.json
        cp -f $(loose $(git write-tree --prefix=d/)) $(loose $(git rev-parse HEAD:d))""")
    assert "forged" in project.workspace("apply", status=1)
    assert project.user("git ls-files d") == "d/x"
