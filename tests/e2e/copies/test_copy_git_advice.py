"""What `apply` says about git is true, and leaves a repository that works."""

import re

from test_git_config_merge import SUBMODULE


def test_p8_a_moved_submodule_comes_back_whole_or_not_at_all(project):
    project.user(SUBMODULE)
    project.round_trip("mkdir third; git mv sub third; git commit -qm moved")
    project.workspace("apply", "work", ".git", "third/sub/.git")
    project.user("git status; git commit -q --allow-empty -m works")
    assert not (project.path / "third/sub/.git").exists()


def test_the_printed_commands_merge_a_file_that_both_committed(project):
    project.user("seq 9 > f; git add f; git commit -qm f; git worktree add -q ~/tree")
    tree = project.box.home / "tree"
    project.agent("sed -i s/1/agent/ f; git commit -qam agent", cwd=tree)
    project.user("sed -i s/9/user/ f; git commit -qam user", cwd=tree)
    shown = project.workspace("diff", cwd=tree)
    assert "read-tree" not in shown
    command = re.search("undo.: postern workspace (.*)", shown)[1]
    said = project.workspace(*command.split(), cwd=tree)
    assert "uncommitted" not in said
    project.user(re.search("after the apply: (.*)", said)[1], cwd=tree)
    assert project.user("git status -s; grep -v [0-9] f", cwd=tree) == "agent\nuser"


def test_a_tracked_dotenv_file_gets_no_warning(project):
    project.user("put .env.development A=1")
    project.agent("put .env.development A=2; put .env B=1; rm .env")
    assert re.findall("commit has (.*?),", project.workspace("apply")) == [".env"]
    assert project.user("cat .env.development") == "A=2"
