"""P8: after `apply` and `undo`, a build tool takes no stale output for fresh."""

import time


# Files are stamped by a clock that ticks every few milliseconds.
TICK = "sleep 0.02;"


def is_newer(project, first, second):
    return (project.path / first).stat().st_mtime_ns > (project.path / second).stat().st_mtime_ns


def test_p8_apply_leaves_each_source_newer_than_what_was_built_without_it(project):
    project.user("printf '*.o\\nvenv/\\n' > .gitignore; put c 1; put d 1; git add .; put e 1")
    project.agent(f"""
        mkdir new venv; echo 1 > new/x.o; echo 1 > venv/m.py; touch -d 2001-01-01 venv/m.py
        echo 1 > future.o; touch -d 2999-01-01 future.o; echo 1 > z.out; cp /bin/true program
        echo 1 > tracked.o; git add -f tracked.o
        echo 2 > c; echo 2 > d; {TICK} echo 2 > c.o; {TICK} echo 1 > c; echo 2 > a""")
    project.user(f"{TICK} echo 2 > b; echo 1 > a.o; {TICK}")
    project.workspace("apply", *"work .git a new venv future.o z.out program tracked.o c.o".split())
    for source, output in [("a", "z.out"), ("a", "a.o"), ("tracked.o", "a.o"), ("b", "new/x.o"),
                           ("b", "program"), ("c", "c.o"), ("d", "c.o")]:
        assert is_newer(project, source, output), (source, output)
    assert is_newer(project, "c.o", "e")
    assert time.gmtime((project.path / "venv/m.py").stat().st_mtime + 86400).tm_year == 2001
    assert (project.path / "future.o").stat().st_mtime < time.time()


def test_p8_undo_leaves_each_source_newer_than_what_was_built_without_it(project):
    project.user(f"echo '*.o' > .gitignore; put c 1; echo 1 | tee b.o A.out; {TICK} touch a")
    project.agent("echo 2 | tee a b.o A.out; rm c")
    project.workspace("apply")
    project.user(f"{TICK} echo 2 > b; echo 1 > later.o; {TICK}")
    project.workspace("undo")
    for source, output in [("a", "A.out"), ("a", "later.o"), ("c", "later.o"), ("b", "b.o")]:
        assert is_newer(project, source, output), (source, output)
    assert "conflict" not in project.workspace("diff")
