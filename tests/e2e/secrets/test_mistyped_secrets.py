"""A secret as people really type and save it works like a clean one, or gets an error."""

import pytest

from harness import credential, eventually
from harness.sources import names, sent
from test_store import LOCK, decrypt, lock_with

KEY = "canary-typed-7Hq2xW9"
PEM = f"-----BEGIN PRIVATE KEY-----\nMIIB{KEY}\n{KEY}=\n-----END PRIVATE KEY-----"
MISTAKES = {
    "curly quotes": (f"KEY=\u201c{KEY}\u201d", "starts with a curly quote"),
    "single curly quotes": (f"KEY=\u2018{KEY}\u2019", "curly quote"),
    "German quotes": (f"KEY=\u201e{KEY}\u201c", "curly quote"),
    "closed by a curly quote": (f'KEY="{KEY}\u201d', "ends with a curly quote"),
    "opened by a curly quote": (f'KEY=\u201c{KEY}"', "starts with a curly quote"),
    "Windows-1252 quotes": (f"KEY=\udc93{KEY}\udc94", "not UTF-8"),
    "zero-width space": (f"KEY={KEY}\u200b", "zero-width space (U+200B) at its end"),
    "zero-width space in quotes": (f"KEY='{KEY}\u200b'", "zero-width space"),
    "zero-width space after quotes": (f'KEY="{KEY}"\u200b', "zero-width space"),
    "no-break space": (f"KEY=\u00a0{KEY}", "no-break space (U+00A0) at its start"),
    "no-break space before a comment": (f"KEY={KEY}\u00a0# live", "no-break space"),
    "soft hyphen": (f"KEY={KEY}\u00adrest", "soft hyphen (U+00AD) inside"),
    "direction mark": (f"KEY={KEY}\u200e", "invisible character"),
    "no-break space before =": (f"KEY\u00a0={KEY}", "before the ="),
    "no-break space after export": (f"export\u00a0KEY={KEY}", "before the ="),
    "byte order mark of a joined file": (f"\ufeffKEY={KEY}", "before the ="),
    "variable": ("KEY=$OTHER", "expands no variables"),
    "variable in lower case": ("KEY=$other", "expands no variables"),
    "variable in quotes": ('KEY="$OTHER"', "expands no variables"),
    "variable inside": (f"KEY={KEY}:$OTHER@host", "expands no variables"),
    "variable in braces": ("KEY=${OTHER}", "expands no variables"),
    "command": (f"KEY=$(cat {KEY})", "expands no variables"),
    "escaped dollar": (f'KEY="{KEY}\\$x"', "expands no variables"),
    "PEM": (f"KEY={PEM}", "PEM key needs double quotes"),
    "PEM on one line": ("KEY=" + PEM.replace("\n", "\\n"), "PEM key needs double quotes"),
    "PEM below": (f"KEY=\n{PEM}", "PEM key needs double quotes"),
    "JSON": (f'KEY={{\n  "key": "{KEY}"\n}}', "JSON does not end"),
    "JSON cut": (f'KEY={{"key": "{KEY}",\n  "id": 1}}', "JSON does not end"),
    "wrapped": (f"KEY={KEY}\n{KEY}", "next line"),
    "wrapped base64": (f"KEY={KEY}\nab+{KEY}==", "next line"),
    "not closed": (f'KEY="{KEY}', "not closed"),
    "not opened": (f'KEY={KEY}"', "not opened"),
    "mixed quotes": (f"KEY=\"{KEY}'", "not closed"),
}
ONLY_OF_A_SOURCE = {
    "set": (f"set KEY={KEY}", "not KEY=VALUE"),
    "PowerShell": (f'$env:KEY="{KEY}"', "not KEY=VALUE"),
    "closed lines later": (f'KEY="{KEY}\nSIZE=5"', "line break"),
    "emptied": ("KEY=", "empty"),
}


@pytest.fixture(autouse=True)
def canaries(gateway):
    gateway.canaries.add(KEY)


def write(gateway, text, encoding="utf-8"):
    (gateway.home / ".env").write_bytes(text.encode(encoding, "surrogateescape"))


def refusal(gateway, source):
    """What `serve` says, as it does not start."""
    gateway.configure({"credentials": {"api": {"from": None}}}, credential(source=source))
    return gateway.run("serve", "--listen", "127.0.0.1:0", status=2, timeout=5).stderr


@pytest.mark.parametrize("name", [*MISTAKES, *ONLY_OF_A_SOURCE])
def test_a_mistake_in_a_dotenv_file_gets_its_line_and_cause(gateway, name):
    """The earlier line's value is not used in its place."""
    line, cause = {**MISTAKES, **ONLY_OF_A_SOURCE}[name]
    write(gateway, f"# keys\nKEY=earlier-value\n{line}\nLAST=1\n")
    said = refusal(gateway, "dotenv:.env#KEY")
    assert ".env:3: KEY: " in said and cause in said
    if name in MISTAKES:
        said = gateway.run("secret", "import", ".env", status=1).stderr
        assert ".env:3: " in said and cause in said and names(gateway) == []


def test_a_line_with_no_equals_sign_is_named_if_it_is_the_only_one(gateway):
    write(gateway, f"A=1\nKEY {KEY}\n")
    assert ".env:2: KEY: this line is not KEY=VALUE" in refusal(gateway, "dotenv:.env#KEY")


def test_utf16_that_was_appended_is_found_at_its_line(gateway):
    (gateway.home / ".env").write_bytes(b"A=1\n" + f"KEY={KEY}\r\n".encode("utf-16-le"))
    assert "from line 2 on, perhaps UTF-16" in refusal(gateway, "dotenv:.env#KEY")


@pytest.mark.parametrize("encoding, end", [("utf-8", "\n"), ("utf-8-sig", "\r\n"),
                                           ("utf-16", "\r\n")])
def test_mistakes_on_other_lines_do_no_harm(gateway, origin, encoding, end):
    others = "\n".join(line.replace("KEY", "NOT", 1) for line, _ in MISTAKES.values()
                       if encoding != "utf-16" or "\udc93" not in line)
    text = f"{others}\nKEY={KEY}\nKEY is for billing\n{others}\n"
    write(gateway, text.replace("\n", end), encoding)
    assert sent(gateway.start(credential(source="dotenv:.env#KEY")).session(), origin) == KEY


@pytest.mark.parametrize("name", ["spring.datasource.password", "feature-flags-override-list"])
def test_a_long_name_with_no_value_is_not_the_rest_of_the_line_above(gateway, origin, name):
    write(gateway, f"KEY={KEY}\n{name}=\n")
    assert sent(gateway.start(credential(source="dotenv:.env#KEY")).session(), origin) == KEY


def test_values_that_only_look_mistyped_are_kept(gateway):
    values = {"DOLLAR": "pa$word$", "BCRYPT": "$2b$12$Ab.cdEF", "PRICE": "5$", "INCHES": 'a"b"',
              "APOSTROPHE": "it\u2019s", "ACCENT": "caf\u00e9", "BRACE": "{x7", "JSON": '{"a": 1}',
              "EMOJI": "\U0001f469\u200d\U0001f4bb"}
    text = "".join(f"{name}={value}\n" for name, value in values.items())
    write(gateway, f"""{text}A=one\nPASSED_ON\nB=two\nlower=\nC=three\n-----\nD=four\n[section]
LITERAL='$OTHER'\nQUOTED='"so"'\nPEM="{PEM}"\n""")
    gateway.run("secret", "import", ".env")
    assert decrypt(gateway) == {**values, "A": "one", "B": "two", "C": "three", "D": "four",
                                "LITERAL": "$OTHER", "QUOTED": '"so"', "PEM": PEM}


def test_quotes_in_a_dotenv_file_send_what_other_sources_refuse(gateway, origin):
    write(gateway, "KEY='$OTHER'")
    session = gateway.start(credential(source="dotenv:.env#KEY")).session()
    assert sent(session, origin) == "$OTHER"
    gateway.run("secret", "import", "-", input="KEY='\"quoted\"'")
    gateway.reload(credential(source="store:KEY"))
    assert sent(session, origin) == '"quoted"'


@pytest.mark.parametrize("value, cause", [
    (f"\u201c{KEY}\u201d", "curly quote"), (f"{KEY}\u200b\n", "zero-width space"),
    (f"{KEY}\u00a0", "no-break space"), (f'"{KEY}" \r\n', "quotes around it"),
    (f"'{KEY}'", "quotes around it"), ("$OTHER", "not expanded"), ("${OTHER}", "not expanded"),
    ("$(OTHER)", "not expanded"), ("%OTHER%", "not expanded"),
    (f"export KEY={KEY}\n", "line of a .env file")], ids=ascii)
def test_every_other_source_refuses_a_mistyped_secret(gateway, value, cause):
    gateway.env["TYPED"] = value
    (gateway.home / "key").write_bytes(value.encode())
    for source in ("env:TYPED", "file:key"):
        assert cause in refusal(gateway, source)
    assert cause in gateway.run("secret", "set", "a", input=value, status=1).stderr
    assert names(gateway) == []


def test_a_command_that_prints_json_quotes_sends_nothing(gateway, origin):
    gateway.env["TYPED"] = f'"{KEY}"'
    session = gateway.start(credential(source="command:printenv TYPED")).session()
    with pytest.raises(AssertionError, match="503"):
        session.use()
    gateway.wait_for_log("quotes around it")
    assert not origin.requests


def test_a_secret_of_many_lines_has_its_line_named(gateway):
    said = gateway.run("secret", "set", "a", input=PEM.replace("=", "=\u00a0"), status=1).stderr
    assert "no-break space (U+00A0) on its line 3" in said


def test_a_mistyped_rotation_leaves_the_last_value_in_use(gateway, origin):
    write(gateway, f"KEY={KEY}")
    session = gateway.start(credential(source="dotenv:.env#KEY")).session()
    write(gateway, "KEY=the-next-value\u200b")
    eventually(lambda: sent(session, origin) and ".env:1: KEY: " in gateway.stderr, "a complaint")
    assert {request.header("Authorization") for request in origin.requests} == {f"Bearer {KEY}"}


def test_a_mistyped_passphrase_locks_no_store(gateway):
    lock_with(gateway, "passphrase", LOCK + "\u200b")
    assert "zero-width space" in gateway.run("secret", "set", "a", input=KEY, status=1).stderr
