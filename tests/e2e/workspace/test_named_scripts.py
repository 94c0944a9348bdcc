"""P7: what git or an editor would run is guarded, also if it is missing or was linked later."""


def test_p7_apply_leaves_out_new_scripts_and_the_targets_of_later_links(project):
    project.user("""mkdir tools; put tools/clean cat; git config filter.c.clean 'sh tools/clean'
        git config alias.w '!./watch src/ origin/main..'; git config core.hooksPath .githooks""")
    guarded = "tools/clean wt/tools/clean watch hook named-hook tasks envrc".split()
    project.agent("git worktree add -q wt; git worktree add -q same; mkdir src;"
                  f"echo planted | tee src/plain {' '.join(guarded)}")
    project.user("""mkdir .githooks .vscode; ln -s ../../hook .git/hooks/pre-commit
        ln -s ../named-hook .githooks/pre-push; ln -s ../tasks .vscode/tasks.json
        ln -s envrc .envrc""")
    project.workspace("apply")
    assert project.user("grep -rl planted; cat same/tools/clean") == "src/plain\ncat"
    project.workspace("apply", "--guarded")
    assert project.user(f"cat {' '.join(guarded)}").split() == ["planted"] * len(guarded)


def test_p7_a_live_run_holds_a_script_that_was_missing(project):
    project.user("git config alias.w '!tools/watch'")
    done = project.box.sh("mkdir tools; touch tools/watch tools/plain")
    assert "held: tools/watch" in done.stderr and project.user("ls tools") == "plain"
