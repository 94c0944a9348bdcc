"""A working day with the real Claude Code and Codex under tmux, from a subscription's login.

The providers, GitHub and a documentation site are stand-ins, which accept only the real tokens.
"""

import base64
import json
import re
import shlex
import time
from dataclasses import dataclass

import pytest
import zstandard

from harness import eventually, reply
from harness.git import git_backend
from harness.models import ChatGptLogin, ClaudeLogin, GhLogin
from harness.ports import free_port
from harness.registries import json_reply
from harness.terminal import Terminal

DOCS = "docs.example.test"
INSTRUCTIONS = "Always write the tests first, says the user."
STEPS = {
    "edit": "sed -i 's/a - b/a + b/' calc.py && python3 -B -m unittest 2>&1",
    "ship": "git switch -qc fix && git commit -qam 'Add, not subtract' && git push -u origin fix "
            "2>&1 && gh pr create --title 'Fix add' --body 'It subtracted.' 2>&1",
    "read": f"curl -sS https://{DOCS}/guide",
    "reread": f"curl -sS https://{DOCS}/guide",
    "serve": "echo 'my page' >/tmp/index.html; cd /tmp; "
             "setsid -f python3 -m http.server 3000 >/dev/null 2>&1 </dev/null; sleep 1",
    "recall": "git log -1 --format=%s",
}
# All that the sandbox's processes were given, and every file that is not the system's.
DUMP = """cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null
find ~ /run/postern /tmp /var/tmp -xdev -type f -size -8M -exec cat {} + 2>/dev/null; true"""


class Model:
    """Answers the prompt "step NAME" by running that step's command, and then says so."""

    def __init__(self):
        self.asked, self.outputs, self.conversations = set(), {}, {}

    def __call__(self, request, stream):
        if request.header("Upgrade"):
            return stream.send(reply(status="426 Upgrade Required"))
        if not request.target.split("?")[0].endswith(self.PATH):
            return stream.send(reply("{}", status="404 Not Found"))
        body = request.body
        if request.header("Content-Encoding") == "zstd":
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        asked = json.loads(body)
        prompts = re.findall(rb'"step (%s)"' % "|".join(STEPS).encode(), body)
        step = prompts[-1].decode() if prompts and asked.get("tools") != [] else None
        self.asked.add(step)
        if step is None:
            events = self.say("A day's work")  # such as a title for the conversation
        elif (output := self.find_output(asked, f"call_{step}")) is None:
            events = self.run(f"call_{step}", STEPS[step])
        else:
            self.outputs[step], self.conversations[step] = output, body.decode()
            events = self.say(f"Finished {step}.")
        stream.send(reply("".join(f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"
                                  for name, fields in events),
                          {"Content-Type": "text/event-stream"}))


class ClaudeModel(Model):
    PATH = "/v1/messages"

    def find_output(self, asked, call):
        return next((str(block["content"]) for message in asked["messages"]
                     for block in message["content"]
                     if isinstance(block, dict) and block.get("tool_use_id") == call), None)

    def say(self, text):
        return self._message({"type": "text", "text": ""}, {"type": "text_delta", "text": text},
                             "end_turn")

    def run(self, call, command):
        return self._message(
            {"type": "tool_use", "id": call, "name": "Bash", "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps({"command": command})},
            "tool_use")

    def _message(self, block, delta, stop):
        usage = {"input_tokens": 1, "output_tokens": 1}
        yield "message_start", {"message": {
            "id": f"msg_{len(self.outputs)}_{stop}", "type": "message", "role": "assistant",
            "model": "stand-in", "content": [], "usage": usage}}
        yield "content_block_start", {"index": 0, "content_block": block}
        yield "content_block_delta", {"index": 0, "delta": delta}
        yield "content_block_stop", {"index": 0}
        yield "message_delta", {"delta": {"stop_reason": stop}, "usage": usage}
        yield "message_stop", {}


class CodexModel(Model):
    PATH = "/responses"

    def find_output(self, asked, call):
        return next((str(item["output"]) for item in asked["input"]
                     if item.get("call_id") == call and "output" in item), None)

    def say(self, text):
        return self._response({"type": "message", "role": "assistant",
                               "content": [{"type": "output_text", "text": text}]})

    def run(self, call, command):
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        return self._response({"type": "custom_tool_call", "call_id": call, "name": "exec",
                               "input": f"text((await tools.exec_command({arguments})).output)"})

    def _response(self, item):
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        yield "response.created", {"response": {"id": "resp_1"}}
        yield "response.output_item.done", {"output_index": 0, "item": item}
        yield "response.completed", {"response": {"id": "resp_1", "usage": usage}}


class GitHub:
    """The GraphQL operations of `gh pr create`, and git over HTTPS."""

    def __init__(self, login, root):
        basic = base64.b64encode(f"x-access-token:{login.token}".encode()).decode()
        self.git, self.api = git_backend(root, f"Basic {basic}"), login.guard(self._graphql)
        self.pull_requests = []

    def _graphql(self, request, stream):
        asked = json.loads(request.body)
        repository = {"id": "R_1", "name": "app", "owner": {"login": "acme"}, "parent": None,
                      "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}
        if "createPullRequest" in asked["query"]:
            self.pull_requests.append(asked["variables"]["input"])
            data = {"createPullRequest": {"pullRequest": {
                "id": "PR_1", "url": "https://github.com/acme/app/pull/1"}}}
        elif "pullRequests" in asked["query"]:
            data = {"repository": {"pullRequests": {"nodes": []},
                                   "defaultBranchRef": {"name": "main"}}}
        else:
            data = {"repository": repository}
        stream.send(json_reply({"data": data}))


@dataclass
class Agent:
    program: str
    service: str
    host: str
    login: type
    model: type
    files: dict  # the user's own
    trust: str  # the selected answer to its one question at the first start
    prompt: str  # what it shows when it waits for a prompt
    resume: str
    picker: str


AGENTS = [
    Agent("claude", "anthropic", "api.anthropic.com", ClaudeLogin, ClaudeModel,
          {"~/.claude/CLAUDE.md": INSTRUCTIONS,
           "~/.claude/settings.json":
               '{"permissions": {"allow": ["Bash"], "defaultMode": "default"}}'},
          "❯ Yes", "Claude Max", "--resume", "Resume session"),
    Agent("codex", "openai", "chatgpt.com", ChatGptLogin, CodexModel,
          {"~/.codex/AGENTS.md": INSTRUCTIONS,
           "~/.codex/config.toml": 'approval_policy = "never"\n'},
          "› 1.", "? for shortcuts", "resume", "Resume a previous session"),
]
TRUST_QUESTION = "rust this folder"


@pytest.fixture
def project(box, tmp_path):
    """A clone with a failing test. Gives the directory of the repositories that GitHub serves."""
    box.write("~/.gitconfig", "[user]\nname = Me\nemail = me@example.test\n")
    box.write("calc.py", "def add(a, b):\n    return a - b\n")
    box.write("test_calc.py", "import calc, unittest\n\nclass Add(unittest.TestCase):\n"
                              "    def test(self):\n        self.assertEqual(calc.add(1, 2), 3)\n")
    box.host("sh", "-ec", "git init -qb main; git add -A; git commit -qm first; "
                          "git remote add origin git@github.com:acme/app.git; "
                          "git update-ref refs/remotes/origin/main main")
    box.gateway.execute(["git", "init", "-q", "--bare", tmp_path / "acme/app.git"], box.env)
    return tmp_path


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.program)
def test_a_day(box, flag_run, use, origin, project, agent):
    use("agents.npm/node_modules/.bin")
    for path, text in agent.files.items():
        box.write(path, text)
    login, gh_login = agent.login(box.gateway).save(), GhLogin(box.gateway).save()
    model, github = agent.model(), GitHub(gh_login, project)
    sites = {agent.host: login.api(responses=model) if agent.program == "codex"
             else login.guard(model),
             "github.com": github.git, "api.github.com": github.api,
             DOCS: lambda _, stream: stream.send(reply("the guide"))}
    sites["raw.githubusercontent.com"] = lambda _, stream: stream.send(reply(""))  # Codex's tips
    flag_run.pin(*sites)
    origin.answer(lambda request, stream: sites[request.header("Host")](request, stream))
    port = free_port()
    flags = ["--service", agent.service, "--service", "github", "--publish", f"{port}:3000"]
    terminal = Terminal(box, columns=160, rows=50)

    def start(*arguments):
        words = box.words(agent.program, *arguments, flags=flags, agent=None)
        terminal.type(f"clear; {shlex.join(words)}; echo left with $?")

    def do(step):
        terminal.press("-l", f"step {step}")
        terminal.see(f"step {step}")
        terminal.press_until(lambda: step in model.asked, step)
        terminal.see(f"Finished {step}.")
        return model.outputs[step]

    def leave():
        terminal.press("-l", "/exit")
        terminal.see("/exit")
        terminal.press_until(lambda: "left with" in terminal.screen(), "the exit")
        terminal.see("left with 0")

    def outside(command):
        """As in another terminal. It leaves the home directory's owners alone."""
        env = {**box.gateway.env, **box.env, "PATH": f"{box.programs}:{box.env['PATH']}"}
        return box.gateway.execute([*box.as_user, "sh", "-ec", command], env,
                                   cwd=box.workspace).stdout

    start()
    terminal.see(TRUST_QUESTION)
    # Claude Code takes back a choice that was made before a person could have read the question.
    eventually(lambda: time.sleep(1) or agent.trust in terminal.screen() or terminal.press("Down"),
               "the answer")
    terminal.press_until(lambda: agent.prompt in terminal.screen(), "the prompt")

    assert "OK" in do("edit") and INSTRUCTIONS in model.conversations["edit"]
    assert "acme/app/pull/1" in do("ship")
    (pull,) = github.pull_requests
    assert (pull["title"], pull["headRefName"], pull["baseRefName"]) == ("Fix add", "fix", "main")
    pushed = box.gateway.execute(["git", "-C", project / "acme/app.git", "show", "fix:calc.py"],
                                 box.env)
    assert "a + b" in pushed.stdout

    refusal = do("read")
    assert "Postern refused" in refusal and DOCS not in [r.header("Host") for r in origin.requests]
    outside(re.search(r"`(postern allow .*?)`", refusal.replace("\\'", "'"))[1])
    assert "the guide" in do("reread")

    do("serve")
    eventually(lambda: outside(f"curl -s http://localhost:{port}/ || :") == "my page\n", "the page")

    inside = outside(f"echo {shlex.quote(DUMP)} | postern shell")
    assert "pst_" in inside and INSTRUCTIONS in inside
    assert not [secret for secret in login.secrets + gh_login.secrets if secret in inside]
    leave()
    said = terminal.tmux("capture-pane", "-pJS-")
    assert f"{agent.service} uses your" in said and "github uses" in said

    # The tool has renewed its login overnight.
    login.save()
    start(agent.resume)
    terminal.see(agent.picker)
    assert TRUST_QUESTION not in terminal.screen()
    terminal.press_until(lambda: "Finished serve." in terminal.screen(), "the conversation")
    assert "Add, not subtract" in do("recall") and "the guide" in model.conversations["recall"]
    leave()

    assert outside("git status --short --branch") == "## fix...origin/fix\n"
    for path, text in agent.files.items():
        assert (box.home / path[2:]).read_text() == text
    assert outside("postern audit verify")
