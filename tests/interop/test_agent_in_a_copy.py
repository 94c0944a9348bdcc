"""The real Claude Code, told by a stand-in model to work in a private copy."""

import json

from harness import SECRET
from harness.origin import reply
from harness.registries import guarded
from harness.review import changed, workspace

# Claude Code itself refuses `rm -rf ./*`; test_copy_run.py removes everything with a shell.
COMMAND = "git mv src lib && ls && rm -rf lib && echo left: && ls"


class Model:
    """Asks for one shell command, and keeps what the agent says that it printed."""

    def __init__(self):
        self.results = []

    def __call__(self, request, stream):
        if request.target.split("?")[0] != "/v1/messages":
            return stream.send(reply("{}", status="404 Not Found"))
        asked = json.loads(request.body)
        self.results += [block["content"] for message in asked["messages"]
                         for block in message["content"]
                         if isinstance(block, dict) and block["type"] == "tool_result"]
        if self.results or not asked.get("tools"):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        else:
            block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
        usage = {"input_tokens": 1, "output_tokens": 1}
        stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
        events = {
            "message_start": {"message": {"id": f"msg_{stop}", "type": "message", "usage": usage,
                                          "role": "assistant", "model": "stand-in", "content": []}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
            "message_stop": {},
        }
        stream.send(reply("".join(f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"
                                  for name, fields in events.items()),
                          headers={"Content-Type": "text/event-stream"}))


def test_p8_claude_code_removes_a_directory_and_the_user_loses_nothing(box, flag_run, use, origin):
    use("agents.npm/node_modules/.bin")
    flag_run.pin("api.anthropic.com")
    box.env["ANTHROPIC_API_KEY"] = SECRET
    model = Model()
    origin.answer(guarded(model, f"Bearer {SECRET}", SECRET))
    box.write("src/main.c", "int main;\n")
    box.write(".claude/settings.json", "{}\n")
    box.host("sh", "-ec", "git init -q; git add -A;"
             "git -c user.name=T -c user.email=t@example.test commit -qm first")
    box.write(".env", "KEY=made-up-private-value\n")

    done = flag_run.run(["--service", "anthropic", "--workspace", "copy"],
                        "claude", "--print", "Tidy up", "--allowedTools", "Bash")
    assert model.results[0].split() == ["lib", "left:"]
    assert box.host("git", "status", "--short").stdout == "?? .env\n"
    assert "deleted" in done.stderr and "postern workspace diff" in done.stderr


def test_p8_claude_codes_worktree_is_applied_whole(box, flag_run, use, origin, monkeypatch):
    use("agents.npm/node_modules/.bin")
    flag_run.pin("api.anthropic.com")
    box.env["ANTHROPIC_API_KEY"] = SECRET
    monkeypatch.setitem(globals(), "COMMAND", "echo work >file && git add file && "
                        "git commit -qm second && echo more >>file && git status -sb")
    model = Model()
    origin.answer(guarded(model, f"Bearer {SECRET}", SECRET))
    box.write("~/.gitconfig", "[user]\nname = T\nemail = t@example.test\n")
    box.write(".claude/settings.json", "{}\n")
    box.write(".mcp.json", '{"mcpServers": {}}\n')
    box.write(".env.development", "PORT=1\n")
    box.host("sh", "-ec", "git init -qb main; git add -A; git commit -qm first")

    flag_run.run(["--service", "anthropic", "--workspace", "copy"], "claude", "--worktree", "fix",
                 "--print", "Fix it", "--allowedTools", "Bash")
    assert workspace(box, "apply").stderr == ""
    tree = box.workspace / ".claude/worktrees/fix"
    assert box.host("git", "status", "-sb", cwd=tree).stdout.strip() == model.results[0].strip()
    assert box.host("git", "log", "--format=%s", cwd=tree).stdout == "second\nfirst\n"
    assert changed(box) == []
