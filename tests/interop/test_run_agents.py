"""The providers' own SDKs and agents inside `postern run`, given a preset, and a key or a login."""

import shlex

import pytest

from harness import SECRET
from harness.models import ANSWER, WORDS, ChatGptLogin, ClaudeLogin, anthropic_api, openai_api
from harness.wait import eventually

PROVIDERS = {
    "anthropic": ("api.anthropic.com", "ANTHROPIC_API_KEY", anthropic_api),
    "openai": ("api.openai.com", "OPENAI_API_KEY", openai_api),
}
SDKS = {
    "anthropic": """
        import Anthropic from "@anthropic-ai/sdk";
        const client = new Anthropic({maxRetries: 0});
        const messages = [{role: "user", content: "Hello"}];
        const events = client.messages.stream({model: "stand-in", max_tokens: 9, messages});
        const wordOf = event => event.delta?.text;
    """,
    "openai": """
        import OpenAI from "openai";
        const client = new OpenAI({maxRetries: 0});
        const events = await client.responses.create(
            {model: "stand-in", input: "Hello", stream: true});
        const wordOf = event => event.delta;
    """,
}
PRINT_IN_LOCKSTEP = """
    for await (const event of events) {
        if (wordOf(event)) {
            console.log(wordOf(event));
            await client.models.list();
        }
    }
"""


@pytest.fixture
def sign_up(box, flag_run, origin):
    """Gives the user a key of a provider, whose stand-in it starts. Returns the flags to use it."""

    def at(provider, **options):
        host, variable, api = PROVIDERS[provider]
        flag_run.pin(host, "raw.githubusercontent.com")  # the second has Codex's announcements
        box.env[variable] = SECRET
        origin.answer(api(SECRET, **options))
        return ["--service", provider]

    return at


@pytest.mark.parametrize("provider", SDKS)
def test_an_sdk_streams(box, flag_run, use, installed, sign_up, provider):
    use("node.conda/bin")
    packages = installed / "sdks.npm/node_modules"
    (box.workspace / "node_modules").symlink_to(packages)
    box.write("agent.mjs", SDKS[provider] + PRINT_IN_LOCKSTEP)
    flags = [*sign_up(provider, lockstep=True), "--read", packages]
    assert flag_run.output(flags, "node", "agent.mjs").splitlines() == WORDS


@pytest.mark.parametrize("starter", [[], ["env"]], ids=["directly", "by another program"])
def test_claude_code_finishes_a_prompt(flag_run, use, sign_up, starter):
    use("agents.npm/node_modules/.bin")
    printed = flag_run.output(sign_up("anthropic"), *starter, "claude", "--print", "Hello")
    assert printed == f"{ANSWER}\n"


def refusals(box):
    return {(record["host"], record["path"])
            for record in box.gateway.records("request", verdict="deny")}


def test_codex_finishes_a_prompt(box, flag_run, use, sign_up):
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    assert flag_run.run(sign_up("openai"), "codex", "exec", "Hello").stdout == f"{ANSWER}\n"
    assert not refusals(box)


def test_claude_code_finishes_a_prompt_with_a_login(box, flag_run, use, origin):
    use("agents.npm/node_modules/.bin")
    flag_run.pin("api.anthropic.com")
    origin.answer(ClaudeLogin(box.gateway).save().api())
    done = flag_run.run(["--service", "anthropic"], "claude", "--print", "Hello")
    assert done.stdout == f"{ANSWER}\n" and not refusals(box)


@pytest.mark.parametrize("websocket", [False, True], ids=["http", "websocket"])
def test_codex_finishes_a_prompt_with_a_login(box, flag_run, use, origin, websocket):
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    flag_run.pin("chatgpt.com")
    origin.answer(ChatGptLogin(box.gateway).save().api(websocket=websocket))
    done = flag_run.run(["--service", "openai"], "codex", "exec", "Hello")
    assert done.stdout == f"{ANSWER}\n" and not refusals(box)
    assert any(request.method == "POST" for request in origin.requests) != websocket


@pytest.mark.nightly  # it retries for a while
def test_codex_does_not_try_to_refresh_a_login_that_is_refused(box, flag_run, use, origin):
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    flag_run.pin("chatgpt.com")
    login = ChatGptLogin(box.gateway).save()
    login.token = "revoked"
    origin.answer(login.api())
    done = flag_run.run(["--service", "openai"], "codex", "exec", "Hello", status=1, timeout=120)
    assert "run `codex login` outside" in done.stderr and not refusals(box)


def test_claude_code_does_not_ask_whether_to_use_the_key(box, use, sign_up):
    use("agents.npm/node_modules/.bin")
    words = box.words("claude", flags=sign_up("anthropic"), agent=None)

    def tmux(*command):
        return box.host("tmux", "-S", box.home / "tmux", *command).stdout

    def wait_for(text):
        eventually(lambda: text in tmux("capture-pane", "-p"), text)

    tmux("new-session", "-d", "-x", "120", "-y", "40", shlex.join(words))
    try:
        wait_for("I trust this folder")
        eventually(lambda: "❯ Yes" in tmux("send-keys", "Down", ";", "run-shell", "sleep 0.5", ";",
                                           "capture-pane", "-p"), "the choice to trust")
        tmux("send-keys", "Enter")
        wait_for("API Usage Billing")
    finally:
        tmux("kill-server")
    box.gateway.wait_for_record("session_end")


@pytest.mark.parametrize("kind, service, command, renew", [
    (ClaudeLogin, "anthropic", "claude --print", "`claude`"),
    pytest.param(ChatGptLogin, "openai", "codex exec", "`codex login`", marks=pytest.mark.nightly),
], ids=["claude", "codex"])
def test_an_agent_shows_what_to_run_when_its_login_expires(box, flag_run, use, origin, kind,
                                                           service, command, renew):
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    flag_run.pin("api.anthropic.com", "chatgpt.com")
    box.gateway.configure({"agents": {"coder": {"services": [service]}}})
    login = kind(box.gateway).save()
    origin.answer(login.api())
    run = box.start("sh", "-c", f"echo up; read line; {command} Hello 2>&1")
    assert run.stdout.readline() == "up\n"
    login.save(lifetime=-1)
    shown, told = run.communicate("\n", timeout=200)
    assert f"run {renew} outside" in shown and f"has expired; run {renew}" in told, shown
