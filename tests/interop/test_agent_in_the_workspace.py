"""The real Claude Code in a live workspace, told by a stand-in model to run one command."""

import json
import re

import pytest

import test_agent_in_a_copy
from harness import TIMEOUT, SECRET
from harness.registries import guarded

SERVICE = ["--service", "anthropic"]


@pytest.fixture
def tell(box, flag_run, use, origin, monkeypatch):
    """Makes a repository with settings for Claude Code, and has the model ask for a command."""
    use("agents.npm/node_modules/.bin")
    flag_run.pin("api.anthropic.com")
    box.env["ANTHROPIC_API_KEY"] = SECRET
    box.write("~/.gitconfig", "[user]\nname = T\nemail = t@example.test\n")
    box.write(".claude/settings.json", "{}\n")
    box.write(".mcp.json", '{"mcpServers": {}}\n')
    box.host("sh", "-ec", "git init -qb main; git add -A; git commit -qm first")

    def to_run(command):
        monkeypatch.setattr(test_agent_in_a_copy, "COMMAND", command)
        model = test_agent_in_a_copy.Model()
        origin.answer(guarded(model, f"Bearer {SECRET}", SECRET))
        return model

    return to_run


def test_p8_claude_code_works_in_a_worktree_of_its_own(box, flag_run, tell):
    tell("echo work >file && git add file && git commit -qm second && echo more >>file")
    done = flag_run.run(SERVICE, "claude", "--worktree", "fix", "--print", "Fix it",
                        "--allowedTools", "Bash")
    tree = box.workspace / ".claude/worktrees/fix"
    assert box.host("git", "status", "--short", cwd=tree).stdout == " M file\n"
    assert box.host("git", "log", "--format=%s", cwd=tree).stdout == "second\nfirst\n"
    assert "held" not in done.stderr


def test_p8_claude_code_pushes_a_branch_and_it_is_tracked(box, flag_run, tell):
    box.host("sh", "-ec", "git init -q --bare ~/up.git; git remote add origin ~/up.git")
    tell("git switch -c fix && git push -u origin fix")
    done = flag_run.run([*SERVICE, "--write", box.home / "up.git"],
                        "claude", "--print", "Push", "--allowedTools", "Bash")
    assert box.host("git", "rev-parse", "--abbrev-ref", "@{upstream}").stdout == "origin/fix\n"
    assert "held" not in done.stderr


def test_p7_dont_ask_again_is_held_until_the_user_applies_it(box, tell):
    tell("touch made")
    box.gateway.configure({"agents": {"coder": {"services": ["anthropic"]}}})
    run = box.start("claude", "--print", "--verbose", "--input-format", "stream-json",
                    "--output-format", "stream-json", "--permission-prompt-tool", "stdio")

    def send(**message):
        print(json.dumps(message), file=run.stdin, flush=True)

    send(type="user", message={"role": "user", "content": "Make it"})
    while (message := json.loads(run.stdout.readline()))["type"] != "result":
        if message["type"] == "control_request":
            rule = {"type": "addRules", "behavior": "allow", "destination": "localSettings",
                    "rules": [{"toolName": "Bash", "ruleContent": "touch:*"}]}
            send(type="control_response", response={
                "subtype": "success", "request_id": message["request_id"], "response": {
                    "behavior": "allow", "updatedInput": message["request"]["input"],
                    "updatedPermissions": [rule]}})
    complaints = run.communicate(timeout=TIMEOUT)[1]

    local = box.workspace / ".claude/settings.local.json"
    assert (box.workspace / "made").exists() and not local.exists()
    box.host("sh", "-c", f"{box.postern} " + re.search(r"workspace apply .*", complaints)[0])
    assert json.loads(local.read_text())["permissions"]["allow"] == ["Bash(touch:*)"]
