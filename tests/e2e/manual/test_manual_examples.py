"""The manual's examples, tried on the real loader and parser. Nothing here connects anywhere."""

import json
import re
import shlex

import jsonschema
import pytest
import yaml

from harness import BUILD, manual
from harness.gateway import ROOT

SCHEMA = json.loads((ROOT / "config/postern.schema.json").read_text())
PARSE = BUILD / "manual/parse"
# YAML that is not Postern's: a kustomization, a workflow.
FOREIGN_KEYS = {"resources", "jobs"}
# `postern` where a shell would run it, or after the `--` of another command, and the rest of it.
COMMAND = re.compile(r"""(?:^|\$\(|\(|[|;&] |\$ |\ --\ |sudo\ -u\ \S+\ )\ *(?:[A-Z_]+=\S+\ )*
                         postern\ ((?:'[^']*'|"[^"]*"|[^|;&>)#"'\n])*)""", re.M | re.X)


def as_policies(text):
    """A fragment gets the least that it needs around it. Lines of `from` are each an example."""
    if text.startswith("from:"):
        return [f"credentials:\n  one:\n    hosts: [a.test]\n    {line}\n"
                for line in text.splitlines()]
    if yaml.safe_load(text).keys() <= {"allow", "ask", "deny"}:
        return [json.dumps({"agents": {"one": yaml.safe_load(text)}})]
    return [text]


@pytest.mark.parametrize("page", sorted({block.place.partition(":")[0]
                                         for block in manual.blocks("yaml")}))
def test_policies_load_and_fit_the_schema(gateway, page):
    # The preset of a registry asks its client, which this stands in for.
    client = gateway.home / "bin/npm"
    client.parent.mkdir()
    client.write_text("#!/bin/sh\necho https://packages.example.test/\n")
    client.chmod(0o755)
    for block in manual.pages()[page].blocks:
        if block.language != "yaml" or FOREIGN_KEYS & yaml.safe_load(block.text).keys():
            continue
        for policy in as_policies(block.text):
            jsonschema.Draft202012Validator(SCHEMA).validate(yaml.safe_load(policy))
            gateway.config.write_text(policy)
            path = f"{client.parent}:/usr/bin:/bin"
            done = gateway.run("check", env={"PATH": path}, cwd="/", status=None)
            assert done.returncode == 0, f"{block.place}: {done.stderr}"


def test_json_parses():
    examples = manual.blocks("json")
    assert examples and all(json.loads(block.text) for block in examples)


def words_of(line):
    """A synopsis is read as if all that is optional in it were given, once."""
    return shlex.split(re.sub(r"\[FLAG\]|\.\.\.|[][]", "", line))


def complaint(gateway, line):
    if words_of(line) == ["--version"]:
        return ""
    return gateway.execute([PARSE, *words_of(line)], {}, status=None).stderr


def test_the_parser_does_complain(gateway):
    assert not complaint(gateway, "token NAME [--scope RULE]... [--uses N]")
    for line in ("tokn a", "token", "token a b", "token a --use 1", "token a --uses"):
        assert complaint(gateway, line)


def test_command_lines_parse(gateway):
    lines = [(block.place, line) for block in manual.blocks("", "sh", "yaml")
             for line in COMMAND.findall(re.sub(r"\\\n|\n +(?=\[)", " ", block.text))]
    assert len(lines) > 30
    assert not [f"{place}: {said}" for place, line in lines if (said := complaint(gateway, line))]


def test_commands_in_the_prose_exist_with_their_flags(gateway):
    """Prose may leave out operands and values, and says COMMAND for any command."""
    lines = {line for page in manual.pages().values() for span in page.spans
             for line in COMMAND.findall(span) if not line.startswith("COMMAND")}
    assert len(lines) > 20
    assert not [f"postern {line}: {said}" for line in lines
                if (said := complaint(gateway, line)) and " needs " not in said]
