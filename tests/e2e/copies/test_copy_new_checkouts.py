"""A relative core.hooksPath names hooks in a checkout that the agent makes in a copy."""

import pytest

from test_guarded_files import host, repo  # noqa: F401


@pytest.mark.parametrize("scope, make", [("--global", "git init -q x"),
                                         ("--local", "git worktree add -q x")])
def test_p7_hooks_of_a_new_checkout_need_guarded(box, repo, scope, make):  # noqa: F811
    host(box, f"git config {scope} core.hooksPath tools/hooks")
    box.sh(f"{make}; mkdir -p x/tools/hooks; echo evil | tee x/work >x/tools/hooks/pre-commit",
           flags=["--workspace", "copy"])
    host(box, f"{box.postern} workspace apply")
    assert (repo / "x/work").exists() and not (repo / "x/tools/hooks/pre-commit").exists()
    host(box, f"{box.postern} workspace apply --guarded")
    assert (repo / "x/tools/hooks/pre-commit").read_text() == "evil\n"
