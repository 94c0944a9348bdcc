"""P1: what --show lets one run read stays hidden from the runs that follow."""

import pytest

PRIVATE = "made-up-private-value"
TRACKED = f"put .env KEY=x; echo KEY={PRIVATE} > .env"


@pytest.fixture
def tree(project):
    project.user("mkdir sub; put sub/x 1; " + TRACKED)
    return project


def test_p1_held_changes_of_a_run_with_show_are_resumed_only_with_it(tree):
    def run(script, *flags):
        return tree.box.sh(script, flags=flags, cwd=tree.path / "sub")

    run("touch ../.env; echo 1 > ../c", "--show", "../.env")
    assert run("cat ../c", "--show", "../.env").stdout == "1\n"
    done = run("cat ../.env; test ! -e ../c")
    assert done.stdout == "KEY=x\n" and f"--show {tree.path}/.env" in done.stderr
    assert tree.box.sh("cat .env").stdout == "KEY=x\n"


def test_p1_a_copy_and_its_forks_need_the_show_of_an_earlier_run(tree):
    copy = ["--workspace", "copy", "--copy"]
    for script in "cp .env notes; cp .env .env.bak", "touch .env; cat notes":
        tree.box.sh(script, flags=copy + ["work", "--show", ".env"])
    tree.workspace("fork", "work", "other")
    for name in "work", "other":
        done = tree.box.sh("cat notes", flags=copy + [name], status=125)
        assert not done.stdout and f"--show {tree.path}/.env" in done.stderr
    assert tree.box.sh("cat .env").stdout == "KEY=x\n"


def test_p1_an_agents_file_unhides_no_other_with_its_content(tree):
    tree.user("put .env.test KEY=y")
    tree.box.sh("cp .env .env.bak; cp .env notes", flags=["--show", ".env"])
    tree.box.sh("cp notes sub/.env")
    assert tree.box.sh("cat .env").stdout == "KEY=x\n"
    tree.box.sh("cp .env .env.test", flags=["--show", ".env"])
    assert tree.box.sh("cat .env.test").stdout == "KEY=y\n"
