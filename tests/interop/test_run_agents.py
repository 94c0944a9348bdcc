"""The providers' own SDKs and agents inside `postern run`, given nothing but a preset."""

import pytest

from harness import SECRET
from harness.models import ANSWER, WORDS, anthropic_api, openai_api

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
# These turn off update checks and telemetry, as the anthropic preset does for Claude Code.
CODEX = ["codex", "-c", "check_for_update_on_startup=false", "-c", "analytics.enabled=false"]


@pytest.fixture
def sign_up(box, flag_run, origin):
    """Gives the user a key of a provider, whose stand-in it starts. Returns the flags to use it."""

    def at(provider, **options):
        host, variable, api = PROVIDERS[provider]
        flag_run.pin(host)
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


def test_codex_finishes_a_prompt(box, flag_run, use, sign_up):
    use("agents.npm/node_modules/.bin")
    box.host("git", "init")
    done = flag_run.run(sign_up("openai"), *CODEX, "exec", "Hello")
    assert done.stdout == f"{ANSWER}\n"
    # It also looks for plug-ins and a list of models elsewhere, and does without them.
    refused = {record["host"] for record in box.gateway.records("request", verdict="deny")}
    assert "api.openai.com" not in refused
    summary = done.stderr.rpartition(ANSWER)[2]
    assert refused and all(host in summary for host in refused), summary
