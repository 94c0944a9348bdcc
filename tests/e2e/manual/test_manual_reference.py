"""The manual defines each name of the public interface once, and none that does not exist.

A name is defined by appearing in a table's column that has one of the titles used here, such as
"Key under `network`", "Flag of `serve`" or "Error code". The real names come from the programs'
help and output, the JSON Schema and the OpenAPI files. No program lists its audit events or the
variables that it reads, so those are taken from the C source.
"""

import collections
import json
import re

import pytest

from harness import BUILD, manual, openapi, source
from harness.console import CONSOLE_ON, Console
from harness.gateway import ROOT
from harness.manual import SPAN
from harness.sandbox import PROGRAMS

SCHEMA = json.loads((ROOT / "config/postern.schema.json").read_text())
SOURCE = "#/$defs/credential/properties/from"
DIRECTORIES = ("cli", "sandbox", "broker", "proxy", "audit", "ipc", "policy", "certs", "common")


def defined(title):
    return [name for cell in manual.column(title) for name in SPAN.findall(cell.text)]


def defined_for(title):
    """The same, with each of the owners that the column's title names."""
    return [(owner, name) for cell in manual.column(title)
            for owner in SPAN.findall(cell.title) for name in SPAN.findall(cell.text)]


def assert_defined_once(documented, real):
    counts = collections.Counter(documented)
    faults = {
        "not documented": sorted(real - counts.keys()),
        "documented, but not there": sorted(counts.keys() - real),
        "defined twice": sorted(name for name, count in counts.items() if count > 1),
    }
    said = "\n".join(f"{fault}: {names}" for fault, names in faults.items() if names)
    assert real
    if said:
        pytest.fail(f"{said}\nThe top of {__name__}.py says what defines a name.", pytrace=False)


def in_code(pattern, *directories):
    return {name for directory in directories for path in (ROOT / directory).rglob("*.[ch]")
            for name in re.findall(pattern, path.read_text())}


def keys(part, path=()):
    """Dotted, with NAME for a name of the user's. A source's own keys count under `from` alone."""
    if part.get("$ref", SOURCE) != SOURCE:
        yield from keys(SCHEMA["$defs"][part["$ref"].removeprefix("#/$defs/")], path)
    for choice in part.get("anyOf", []):
        yield from keys(choice, path)
    if isinstance(part.get("additionalProperties"), dict):
        yield from keys(part["additionalProperties"], (*path, "NAME"))
    for key, value in part.get("properties", {}).items():
        yield ".".join((*path, key))
        yield from keys(value, (*path, key))


def test_policy_keys():
    below = [f"{owner}.{key}" for owner, key in defined_for("Key under")]
    assert_defined_once(defined("Top-level key") + below, set(keys(SCHEMA)))


@pytest.mark.parametrize("page, titles", [
    ("docs/policy.md", ("Top-level key", "Key under")),
    ("docs/commands.md", ("Command of", "Flag of", "Shared flag")),
])
def test_one_page_is_the_whole_reference(page, titles):
    assert {cell.page for title in titles for cell in manual.column(title)} == {page}


def test_a_key_that_the_prose_names_by_its_path_exists():
    named = {span for page in manual.pages().values() for span in page.spans
             if re.fullmatch(r"(limits|network|listen|vault|opa)\.[a-z_.]+", span)}
    assert named and not named - set(keys(SCHEMA))


@pytest.fixture(scope="module")
def flags():
    """By command, those that its --help lists."""
    def listed(pattern, *words):
        return re.findall(pattern, source.run(BUILD / "postern", *words, "--help").stdout, re.M)

    return {command: listed(r"^  (--[\w-]+)", *command.split())
            for command in listed(r"^  (\w+(?: \w+)?)  ")}


def test_commands(flags):
    assert_defined_once(defined("Command of"), flags.keys())


def test_flags(flags):
    shared = [flag.split()[0] for flag in defined("Shared flag")]
    own = [f"{command} {flag.split()[0]}" for command, flag in defined_for("Flag of")]
    real = {flag if flag in shared else f"{command} {flag}"
            for command in flags for flag in flags[command]}
    assert_defined_once(shared + own, real)


def test_error_codes(gateway):
    schemas = openapi.load("shared.yaml")["components"]["schemas"]
    of_the_apis = {code for name in ("Refusal", "Error")
                   for code in schemas[name]["properties"]["error"]["enum"]}
    console = Console(gateway.start(CONSOLE_ON).run("console").stdout)
    of_the_console = {json.loads(console.call("GET", "/v1/instance", **{name: "x"}).body)["error"]
                      for name in ("Host", "Origin", "Authorization")}
    assert_defined_once(defined("Error code"), of_the_apis | of_the_console)


def test_audit_events():
    writers = "audit_begin|session_begin_record|begin_grant_record|chain_begin_line|record_for_run"
    arguments = in_code(rf'\b(?:{writers})\([^,;]+, ([^,;]+)', "broker", "audit")
    of_inspectors = in_code(r"char \*event\(.*\n\{([^}]*)", "broker")
    events = re.findall(r'"(\w+)"', "".join(arguments | of_inspectors))
    assert_defined_once(defined("Audit event"), set(events))


def test_variables_that_postern_reads():
    """Some are named in a table of the code, and not where they are read."""
    documented = defined("Variable that Postern reads")
    plainly_read = in_code(r'getenv\("(\w+)"\)', *DIRECTORIES)
    assert_defined_once(documented,
                        plainly_read | in_code(r'"(\w+)"', *DIRECTORIES) & set(documented))


def test_variables_of_a_session(session):
    assert_defined_once(defined("Variable of every session"),
                        session.env.keys() - {"API_KEY", "OTHER_KEY"})


def test_metrics(gateway):
    text = gateway.start().admin("GET", "/metrics").body.decode()
    assert_defined_once(defined("Metric"), set(re.findall(r"^# TYPE postern_(\w+)", text, re.M)))


def test_the_messages_in_troubleshooting_are_in_the_programs():
    """A message is quoted in part, and ... stands for what varies."""
    programs = b"".join((BUILD / name).read_bytes() for name in PROGRAMS)
    messages = defined("Message")
    assert len(messages) > 30
    assert not [message for message in messages
                if not all(part.strip().encode() in programs for part in message.split("..."))]
