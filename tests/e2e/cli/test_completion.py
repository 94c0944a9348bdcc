"""What `postern --complete` tells a shell. tests/interop has the shells themselves."""

import re

import pytest

from harness.gateway import ROOT


def complete(gateway, line):
    done = gateway.run("--complete", *line.split(" "))
    assert not done.stderr
    return [row.partition("\t")[0] for row in done.stdout.splitlines()]


@pytest.mark.parametrize("line, answer", [
    ("se", ["words", "serve", "session", "secret"]),
    ("help ses", ["words", "session"]),
    ("aud", ["words", "audit"]),
    ("audit v", ["words", "verify"]),
    ("--state audit session re", ["words", "renew", "resume"]),
    ("session --json l", ["words", "list"]),
    ("session end ", ["words"]),
    ("--v", ["words", "--version"]),
    ("session new coder --pr", ["words", "--principal"]),
    ("token -- --u", ["words"]),
    ("nonsense ", ["words"]),
    ("--nonsense=", ["words"]),
    ("check ", ["files"]),
    ("check a ", ["words"]),
    ("audit verify --key ", ["files"]),
    ("--state ", ["directories"]),
    ("serve --config=a", ["files"]),
    ("approve --session --sta", ["words", "--state"]),
    ("run --workspace ", ["words", "write", "copy", "read", "none"]),
    ("run --home=per", ["words", "persistent"]),
    ("run ", ["command 1"]),
    ("run --allow a -- git --", ["command 4"]),
    ("run --quiet git --qu", ["command 2"]),
    ("run --console git ", ["command 2"]),
    ("run --console 127.0.0.1:0 git ", ["command 3"]),
])
def test_answers(gateway, line, answer):
    assert complete(gateway, line) == answer


def test_no_words_at_all_is_the_first_word(gateway):
    assert gateway.run("--complete").stdout == gateway.run("--complete", "").stdout


def test_every_command_flag_and_service_is_offered(gateway):
    names = re.findall(r"^  (\w+(?: \w+)?)  ", gateway.run("--help").stdout, re.M)
    assert "session new" in names
    for name in names:
        assert name.split()[-1] in complete(gateway, name)
        flags = re.findall(r"^  (--[\w-]+)", gateway.run(*name.split(), "--help").stdout, re.M)
        assert complete(gateway, f"{name} --") == ["words", *flags]
    services = sorted(path.stem for path in (ROOT / "config/services").glob("*.yaml"))
    assert complete(gateway, "run --service ") == ["words", *services]


@pytest.mark.parametrize("flag", ["--workspace", "--home", "--backend"])
@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_each_choice_is_one_that_run_takes(box, flag):
    def said(value):
        return box.run("true", flags=[flag, value], status=None).stderr.replace(f'"{value}"', "")

    refusal, choices = said("nonsense"), complete(box.gateway, f"run {flag} ")[1:]
    assert refusal and choices
    assert not [value for value in choices if said(value) == refusal]
