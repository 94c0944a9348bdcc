"""P1: a run reads its policy once, so its sandbox and its broker cannot hold different ones."""

from harness import OPEN, SECRET, UNLISTED, allow

CURL = "\n".join(f"curl -so /dev/null -w '%{{http_code}} ' https://{host}/"
                 for host in (OPEN, UNLISTED))


def edit_during_start(box, path, text):
    """The launcher asks npm after it has read the policy, and before the broker starts."""
    new = box.write("~/edited", text)
    npm = box.write("~/bin/npm", f"#!/bin/sh\ncat {new} > {path}\necho https://npm.example.test/\n",
                    0o755)
    box.env["PATH"] = f"{npm.parent}:{box.env['PATH']}"
    return ["--service", "npm"]


def test_the_broker_has_the_policy_file_that_the_launcher_read(box):
    config = box.gateway.config
    first = config.read_text()
    box.gateway.configure(allow(UNLISTED))
    edited = config.read_text()
    config.write_text(first)
    assert box.sh(CURL, flags=edit_during_start(box, config, edited)).stdout == "200 403 "
    assert config.read_text() == edited


def test_the_broker_has_the_preset_that_the_launcher_read(box):
    def preset(host):
        return f"version: 1\nagents: {{own: {{deny: [{host}]}}}}\n"

    path = box.write("~/.config/postern/services/own.yaml", preset(UNLISTED))
    flags = ["--service", "own", *edit_during_start(box, path, preset(OPEN))]
    assert box.sh(CURL, flags=flags).stdout == "200 403 "
    assert path.read_text() == preset(OPEN)


def test_the_history_is_searched_for_the_secrets_of_that_policy(box):
    box.write("old", SECRET)
    box.host("sh", "-ec", "git init -q; git add old; rm old")
    flags = edit_during_start(box, box.gateway.config, "version: 1\nagents: {coder: {}}\n")
    done = box.run("true", flags=flags, status=125)
    assert 'the secret of credential "api" is in the history' in done.stderr
