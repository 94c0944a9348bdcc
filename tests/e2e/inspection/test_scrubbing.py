"""An upstream echoes the secret, and the agent sees stars."""

import base64
import html
import json
import re
from urllib.parse import quote, unquote

import pytest

from harness import (API, OPEN, OTHER, SECRET, Cut, basic, bearer, chunk, chunked, credential,
                     reply, stars)

URL = f"https://{API}/"


def forms_of(secret):
    """By name. Of base64, the characters that nothing but the secret decides."""
    raw = secret.encode()
    forms = {
        "plain": raw,
        "percent": quote(secret, safe="").encode(),
        "json": json.dumps(secret)[1:-1].encode(),
        "json-slashes": json.dumps(secret)[1:-1].replace("/", "\\/").encode(),
        "hex": raw.hex().encode(),
        "HEX": raw.hex().upper().encode(),
    }
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        for shift, skipped in enumerate([0, 2, 3]):
            text = encode(b"x" * shift + raw)
            forms[f"{encode.__name__}+{shift}"] = text[skipped:(shift + len(raw)) * 8 // 6]
    return forms


FORMS = forms_of(SECRET)
ECHO = b" \n".join(FORMS.values())
SCRUBBED = b" \n".join(map(stars, FORMS.values()))


@pytest.fixture
def stream(session, key, origin):
    """Starts a chunked response, and returns its two ends."""

    def start(headers=None):
        origin.hold()
        client = session.connect(API)
        client.ask("GET", "/", bearer(key))
        origin.wait().stream.send(chunked(headers))
        return origin.wait().stream, client.pieces(client.response_head())

    return start


def take(pieces, count):
    seen = b""
    while len(seen) < count:
        seen += next(pieces)
    return seen


@pytest.mark.parametrize("secret", [SECRET, 'canary "quoted" \\ 100% & more', "canary-0a1b2c3d",
                                    "canary-" + "long/" * 600], ids=lambda secret: secret[:12])
def test_every_form_becomes_stars_everywhere(gateway, origin, secret):
    session = gateway.start(credential(source=gateway.write_secret(secret))).session()
    for name, form in forms_of(secret).items():
        origin.answer(b"HTTP/1.1 103 %s\r\nX-Echo: %s\r\n\r\n" % (form, form)
                      + chunked({"X-Echo": f"<{form.decode()}>"}, f"401 Bad {form.decode()}")
                      + chunk(b"%s%s %s" % (form, form, form))
                      + b"0\r\nX-Last: %s\r\n\r\n" % form)
        client = session.connect(API)
        early = client.request("GET", "/", bearer(session.env["API_KEY"]))
        response = client.response()
        hidden = stars(form).decode()
        assert early.header("X-Echo") == hidden and form not in early.head, name
        assert (response.reason, response.header("X-Echo")) == (f"Bad {hidden}", f"<{hidden}>")
        assert response.body.decode() == f"{hidden}{hidden} {hidden}", name
        assert response.trailers == [("X-Last", hidden)], name


@pytest.mark.parametrize("form", [
    quote(SECRET), quote(SECRET, safe="").replace("%2F", "%2f").replace("%3F", "%3f")
    .replace("%2B", "%2b").replace("%3E", "%3e"), SECRET.replace(">", "\\u003e"),
], ids=["percent-keeping-slashes", "percent-in-lower-case", "json-for-html"])
def test_the_spellings_of_common_encoders_become_stars(session, origin, form):
    origin.answer(reply(form))
    assert session.use().body == stars(form)


def in_lines(data, width, end="\n"):
    text = base64.b64encode(data).decode()
    return "".join(text[at:at + width] + end for at in range(0, len(text), width))


def as_php(value):
    return json.dumps(value).replace("/", "\\/")


def unwrap(text):
    """All that can be read of base64 with stars in it, at any alignment."""
    kept = re.sub(r"[\s=]", "", text).replace("*", "A") + "AAAA"
    aligned = (kept[shift:][:(len(kept) - shift) // 4 * 4] for shift in range(4))
    return b"".join(map(base64.b64decode, aligned)).decode("latin-1")


def html_by_number(text):
    return "".join(c if c.isalnum() else f"&#x{ord(c):X};" for c in text)


# How a server spells a text, and how a client reads it back.
ECHOES = {
    "github-contents": (lambda text: json.dumps({"content": in_lines(text.encode(), 60)}),
                        lambda body: unwrap(json.loads(body)["content"])),
    "mime": (lambda text: in_lines(text.encode(), 76, "\r\n"), unwrap),
    "pem-in-json": (lambda text: as_php(in_lines(text.encode(), 64)),
                    lambda body: unwrap(json.loads(body))),
    "html": (html.escape, html.unescape),
    "html-by-number": (html_by_number, html.unescape),
    "html-by-name": (lambda text: text.replace("/", "&sol;").replace("+", "&plus;"), html.unescape),
    "html-in-json": (lambda text: json.dumps(html.escape(text)).replace("&", "\\u0026"),
                     lambda body: html.unescape(json.loads(body))),
    "json-in-json": (lambda text: as_php(as_php(text)), lambda body: json.loads(json.loads(body))),
    "json-three-deep": (lambda text: json.dumps(json.dumps(as_php(text))),
                        lambda body: json.loads(json.loads(json.loads(body)))),
    "url-in-json": (lambda text: as_php(quote(text)), lambda body: unquote(json.loads(body))),
    "url-in-url": (lambda text: quote(quote(text)), lambda body: unquote(unquote(body))),
}


@pytest.mark.parametrize("name", ECHOES)
def test_p1_ordinary_echoes_are_scrubbed_but_parts_of_a_secret_are_not(session, origin, name):
    write, read = ECHOES[name]
    for before in range(0, 57, 4):
        origin.answer(reply(write("." * before + SECRET + "." * 90)))
        seen = read(session.use().body.decode())
        assert not any(SECRET[at:at + 3] in seen for at in range(len(SECRET) - 2)), before
        near = write("." * before + SECRET[:-2] + "." * 90)
        origin.answer(reply(near))
        assert session.use().body.decode() == near


def test_p1_base64_that_comes_line_by_line_is_scrubbed(stream):
    upstream, pieces = stream()
    lines = in_lines(b"." * 33 + SECRET.encode() + b"." * 33, 60).splitlines(keepends=True)
    upstream.send(chunk("begin\n" + lines[0]))
    assert next(pieces) == b"begin\n"
    upstream.send(chunk("".join(lines[1:])) + chunk())
    seen = b"".join(pieces).decode()
    assert seen.count("\n") == len(lines) and SECRET[:4] not in unwrap(seen)


def test_a_header_name_is_scrubbed(gateway, origin):
    session = gateway.start(credential(source=gateway.write_secret("canary-0a1b2c3d"))).session()
    origin.answer(reply("ok", {"X-canary-0a1b2c3d": "1"}))
    assert b"canary" not in session.use().head


def test_an_echo_of_basic_cannot_be_decoded(session, key, origin):
    origin.answer(lambda request, stream: stream.send(reply(request.header("Authorization"))))
    for user in ("a", "ab", "abc"):
        body = session.get(URL, {"Authorization": basic(user, key)}).body
        assert len(body) == len(basic(user, SECRET))
        assert body.count(b"*") >= len(SECRET) * 8 // 6 - 1


def test_a_split_at_any_byte_changes_nothing(stream):
    upstream, pieces = stream()
    for name, form in FORMS.items():
        for split in range(1, len(form)):
            # Once the line break has come out, the first part has gone in without the second.
            upstream.send(chunk(b"\n" + form[:split]))
            seen = take(pieces, 1)
            upstream.send(chunk(form[split:] + b"\n"))
            seen += take(pieces, len(form) + 2 - len(seen))
            assert seen == b"\n%s\n" % stars(form), (name, split)


def test_one_byte_chunks_change_nothing(gateway, session, origin):
    origin.answer(chunked() + b"".join(chunk(bytes([byte])) for byte in ECHO) + chunk())
    assert session.use().body == SCRUBBED
    assert gateway.wait_for_record("response")["redactions"] >= len(set(FORMS.values()))


def test_what_is_held_back_does_not_confirm_a_guess(stream):
    upstream, pieces = stream()
    released = []
    for guess in (b"canary", b"cbnbry", b"zzzzzz"):
        upstream.send(chunk(b"\n" + guess))
        released.append(len(next(pieces)))
        upstream.send(chunk(b"\n"))
        take(pieces, len(guess) + 2 - released[-1])
    assert len(set(released)) == 1


def test_what_only_resembles_the_secret_is_left_alone(session, origin):
    body = f"{SECRET[:-1]}! {SECRET[1:]} {SECRET[:-1]}"
    origin.answer(reply(body))
    response = session.use()
    assert (response.body.decode(), response.header("Content-Length")) == (body, str(len(body)))


def test_a_cut_releases_nothing_that_was_held_back(stream):
    upstream, pieces = stream()
    upstream.send(chunk(f"\n{SECRET[:-1]}"))
    assert next(pieces) == b"\n"
    upstream.shut()
    with pytest.raises(Cut):
        next(pieces)


def test_a_stored_secret_is_scrubbed_for_any_request_and_any_session(gateway, session, origin):
    session.use()
    origin.answer(reply(ECHO))
    for reader in (session, gateway.session()):
        for url in (URL, f"http://{API}/"):
            assert reader.get(url).body == SCRUBBED


def test_p8_another_hosts_secret_is_ordinary_text(gateway, origin):
    gateway.env["OTHER_SECRET"] = "postgres"
    session = gateway.start().session()
    session.get(f"https://{OTHER}/", bearer(session.env["OTHER_KEY"]))
    origin.answer(reply("image: postgres:16", {"X-Image": "postgres:16"}))
    response = session.use()
    assert (response.body, response.header("X-Image")) == (b"image: postgres:16", "postgres:16")
    assert session.get(f"https://{OTHER}/").body == b"image: ********:16"


def test_p1_a_secret_is_scrubbed_on_every_host_of_its_credential(gateway, origin):
    session = gateway.start(credential(hosts=[API, "*.example.test"])).session()
    session.use()
    origin.answer(reply(ECHO))
    assert session.get(f"https://{OPEN}/").body == SCRUBBED


def test_p1_a_host_that_a_reload_gives_a_credential_is_scrubbed_of_it(gateway, session, origin):
    session.use()
    origin.hold()
    client = session.connect(OTHER)
    client.ask("GET", "/log")
    origin.wait(2).stream.send(chunked())
    response = client.response_head()
    gateway.reload(credential(hosts=[OTHER]))
    origin.wait(2).stream.send(chunk(ECHO) + chunk())
    assert client.read_body(response).body == SCRUBBED
    origin.answer(reply(ECHO))
    assert session.get(URL).body == SCRUBBED


def test_a_stream_that_was_open_before_the_first_use_is_scrubbed(session, origin):
    origin.hold()
    client = session.connect(API)
    client.ask("GET", "/log")
    origin.wait().stream.send(chunked())
    response = client.response_head()
    origin.answer(reply("ok"))
    session.use()
    origin.wait().stream.send(chunk(ECHO) + chunk())
    assert client.read_body(response).body == SCRUBBED
