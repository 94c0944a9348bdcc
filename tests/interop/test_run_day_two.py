"""Claude Code and Codex at their second start, and with the user's own files."""

import json
import shlex
import tomllib

import pytest

from harness import SECRET
from harness.models import ANSWER
from harness.terminal import Terminal
from harness.wait import eventually
from test_run_agents import refusals, sign_up  # noqa: F401

AGENTS = {
    "claude": ("anthropic", "❯ Yes, I trust", "Down", "--resume", "/exit"),
    "codex": ("openai", "› 1. Trust", None, "resume", "/quit"),
}
PROMPT = "Remember the heron"


def press_until(terminal, key, text):
    """These programs drop keys that come too early."""
    def is_there():
        if text in terminal.screen():
            return True
        terminal.tmux("send-keys", key, ";", "run-shell", "sleep 0.7")

    try:
        eventually(is_there, text)
    finally:
        print(terminal.screen())


@pytest.mark.parametrize("program", AGENTS)
def test_a_conversation_is_resumed_with_no_dialog(box, use, sign_up, program):  # noqa: F811
    provider, choice, key, resume, leave = AGENTS[program]
    use("agents.npm/node_modules/.bin")
    box.env["LANG"] = "C.UTF-8"
    box.host("git", "init")
    start = shlex.join(box.words(program, flags=sign_up(provider), agent=None))
    terminal = Terminal(box)

    terminal.type(f"{start} '{PROMPT}'; echo ended $?")
    terminal.see("Trust this folder?")
    press_until(terminal, key or "Home", choice)
    press_until(terminal, "Enter", ANSWER)
    terminal.press("-l", leave)
    press_until(terminal, "Enter", "ended 0")
    assert not refusals(box)

    terminal.type(f"clear; {start} {resume}")
    eventually(lambda: PROMPT in terminal.screen() or ANSWER in terminal.screen(), "the list")
    press_until(terminal, "Enter", f" {ANSWER}")
    assert "Trust this folder?" not in terminal.screen()
    terminal.press("-l", leave)
    press_until(terminal, "Enter", "outer>")

    kept = b"".join(path.read_bytes() for path in (box.gateway.state / "home-paths").rglob("*")
                    if path.is_file())
    assert program != "codex" or list(box.gateway.state.glob("home-paths/**/state*.sqlite"))
    assert b"pst_" not in kept and not (box.home / f".{program}").exists()


def make_skill(directory):
    return (f"mkdir -p {directory}/skills/crane; printf -- '---\\nname: crane\\n"
            f"description: Feeds cranes\\n---\\nFeed.' > {directory}/skills/crane/SKILL.md")


def test_claude_code_follows_the_users_own_files(box, flag_run, origin, use, sign_up):  # noqa: F811
    use("agents.npm/node_modules/.bin")
    box.write("~/.claude/CLAUDE.md", "Always mention the heron.\n@~/.claude/style.md\n@RTK.md\n")
    box.write("~/.claude/style.md", "Write like an ibis.")
    box.write("~/.claude/RTK.md", "Think like a stork.")
    box.write("~/.claude/skills/egret/SKILL.md", "---\ndescription: Counts egrets\n---\nCount.")
    box.write("~/.claude/settings.json", json.dumps({
        "model": "own-model", "apiKeyHelper": "false", "env": {"ANTHROPIC_API_KEY": SECRET}}))
    flags = sign_up("anthropic")
    flag_run.run(flags, "sh", "-c", make_skill("~/.claude"))
    flag_run.run(flags, "claude", "--print", "Hello")
    sent = b"".join(request.body for request in origin.requests)
    for text in ("the heron", "an ibis", "a stork", "Counts egrets", "Feeds cranes", '"own-model"'):
        assert text.encode() in sent


def test_codex_follows_the_users_own_files(box, flag_run, origin, use, sign_up):  # noqa: F811
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    box.env["CODEX_HOME"] = str(box.write("~/moved/AGENTS.md", "Always mention the heron.").parent)
    box.write("~/moved/config.toml", f"""
        model = "own-model"
        sandbox_mode = "read-only"
        [mcp_servers.own]
        url = "https://mcp.example.test"
        http_headers = {{ Authorization = "Bearer {SECRET}" }}
    """)
    script = "codex exec Hello >&2 && cat ~/.codex/config.toml"
    flags = sign_up("openai")
    flag_run.run(flags, "sh", "-c", f"{make_skill('~/.codex')}; echo An ibis >> ~/.codex/AGENTS.md")
    settings = tomllib.loads(flag_run.run(flags, "sh", "-c", script).stdout)
    assert settings["sandbox_mode"] == "danger-full-access" and "mcp_servers" not in settings
    sent = b"".join(request.body for request in origin.requests)
    for text in ("mention the heron", "An ibis", "crane/SKILL.md", '"own-model"'):
        assert text.encode() in sent
    (box.home / "moved/config.toml").unlink()
