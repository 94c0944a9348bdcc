"""The README's commands, as they are written. Pins lead its hosts to a server of the test's own."""

import yaml

from harness import OTHER_SECRET, SECRET, manual
from harness.live import LiveRun

README = manual.pages()["README.md"]


def block_with(text):
    (found,) = [block.text for block in README.blocks if text in block.text]
    return found


def agent(url, header):
    return f'#!/bin/sh\nexec curl -fsS -H "{header}" {url}\n'


def test_the_runs(box, flag_run, origin):
    flag_run.pin("api.anthropic.com", "api.stripe.com")
    box.write("~/tools/claude", agent("https://api.anthropic.com/v1/messages",
                                      "X-Api-Key: $ANTHROPIC_API_KEY"), 0o755)
    box.write("agent.py", "import os, urllib.request as http\n"
              "http.urlopen(http.Request('https://api.stripe.com/v1/charges',\n"
              "    headers={'Authorization': 'Bearer ' + os.environ['STRIPE_KEY']}))\n")
    lines = [line.replace("--publish ", "--publish 0:") for block in README.blocks
             for line in block.text.splitlines() if line.startswith("postern run ")]
    box.host("sh", "-ec", "\n".join(lines), env={
        "PATH": f"{box.programs}:{box.home}/tools:{box.env['PATH']}",
        "ANTHROPIC_API_KEY": SECRET, "GITHUB_TOKEN": "made-up", "STRIPE_KEY": OTHER_SECRET})
    *days, last = origin.requests
    assert [request.header("X-Api-Key") for request in days] == [SECRET, SECRET]
    assert last.header("Authorization") == f"Bearer {OTHER_SECRET}"


def test_the_other_terminal(box, origin):
    _, allow, shell, _ = block_with("postern allow").splitlines()
    host = allow.split()[2]
    box.gateway.configure({"network": {"pin": {host: origin.address}}})
    run = LiveRun(box)
    assert run.host(f"PATH={box.programs}:$PATH; export POSTERN_STATE={box.gateway.state}\n"
                    f"{allow}\necho curl -s https://{host}/ | {shell}").endswith("\nok")


def test_the_gateway(gateway, origin, programs):
    def shell(script):
        return gateway.execute(["sh", "-ec", script],
                               {**gateway.env, "PATH": f"{programs}:/usr/bin:/bin"}).stdout

    gateway.policy = {**yaml.safe_load(block_with("credentials:")), "network": {
        **gateway.policy["network"], "pin": {"api.billing.example": origin.address}}}
    gateway.configure()
    gateway.env["BILLING_KEY"] = SECRET
    *before, last = block_with("postern serve").splitlines()
    shell("\n".join(before))
    assert last.partition("#")[0].split() == ["postern", "serve"]
    gateway.start()
    del gateway.env["BILLING_KEY"]

    printed = shell(block_with("postern session new"))
    assert origin.only().header("Authorization") == f"Bearer {SECRET}"
    assert "request allow GET api.billing.example:443/v1/invoices" in printed
