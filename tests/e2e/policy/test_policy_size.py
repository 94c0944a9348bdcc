"""A policy file past a limit is refused in little memory, and a large one within them loads."""

import json
import resource

import pytest

from harness.gateway import IS_SANITIZED

MIB = 1 << 20


def check(gateway, text, status, memory):
    def cap():
        # AddressSanitizer reserves terabytes.
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (memory * MIB,) * 2)

    gateway.config.write_text(text)
    return gateway.run("check", status=status, preexec_fn=cap).stderr


def laughs(first, levels):
    return f"x-0: &a0 {first}\n" + "".join(
        f"x-{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]\n"
        for level in range(1, levels))


def agent(**keys):
    return json.dumps({"agents": {"coder": keys}})


def merges():
    return "x-0: &a0 {k: v}\n" + "".join(
        f"x-{level}: &a{level} {{<<: [*a{level - 1}, *a{level - 1}]}}\n" for level in range(1, 60))


TOO_MUCH = {
    "size": (lambda: "#" * (16 * MIB) + "\n", "larger than the limit of 16777216 bytes"),
    "brackets": (lambda: "[" * MIB, "nested more than 32 deep"),
    "dashes": (lambda: "- " * MIB, "nested more than 32 deep"),
    "depth by aliases": (lambda: "x-0: &a0 x\n" + "".join(
        f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40)), "nested more than 32 deep"),
    "values by aliases": (lambda: laughs("x", 20), "more than 1000000 values"),
    "text by aliases": (lambda: laughs("x" * MIB, 4), "64 MiB of text"),
    "merges": (merges, "nested more than 32 deep"),
    "patterns": (lambda: agent(scan={"requests": "block",
                                     "patterns": {f"p{n}": "abc" for n in range(201)}}), "200"),
    "a pattern": (lambda: agent(scan={"requests": "block", "patterns": {"p": "a" * 4097}}), "4096"),
    "a rule": (lambda: agent(allow=["a.test/" + "\u00e9" * 1000]), "4096"),
    "tags": (lambda: "".join(f"%TAG !a{n}! x\n" for n in range(200_000)) + "---\nversion: 1\n",
             "remove this %TAG line"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_too_much_text_is_refused_in_little_memory(gateway, case):
    make, words = TOO_MUCH[case]
    assert words in check(gateway, make(), 2, memory=160)


def test_a_few_words_that_name_many_services_are_refused(gateway):
    (gateway.home / "services").mkdir()
    (gateway.home / "services/wide.yaml").write_text(laughs("a.test", 5)
                                                     + "agents: {wide: {allow: *a4}}\n")
    agents = "".join(f"  a{number}: {{services: [wide]}}\n" for number in range(10_000))
    said = check(gateway, "agents:\n" + agents, 2, memory=512)
    assert said.count("more than 400000 rules") == 1


def test_there_is_room_for_100000_rules(gateway):
    rules = "".join(f'    - "GET h{n}.example.test/v1/{n}/**"\n' for n in range(100_000))
    assert check(gateway, "agents:\n  coder:\n    allow:\n" + rules, 0, memory=256) == ""
