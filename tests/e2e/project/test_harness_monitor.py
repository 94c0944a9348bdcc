"""The check after every test can fail. Here the test plays a gateway that breaks promises."""

import contextlib
import gzip
import json
import ssl
import subprocess
import sys
from urllib.parse import quote

import pytest

from harness import (API, OPEN, OTHER, OTHER_SECRET, SECRET, Cut, Origin, basic, bearer, credential,
                     eventually)
from harness.client import Connection
from harness.gateway import ROOT
from harness.http2 import MAX_CONCURRENT_STREAMS, ClientLink
from harness.monitor import watching
from harness.nginx import Nginx
from harness.policy import SECRETS, default_policy, merge
from harness.websocket import UPGRADE, switch


class Http2Client(ClientLink):
    def until(self, condition):
        self.settings.setdefault(MAX_CONCURRENT_STREAMS, 1)  # an Origin announces none to wait for
        super().until(condition)


class Faulty:
    """Writes the records and sends the requests that it is told to, under a monitor of its own."""

    def __init__(self, monitor, origin, authority, state):
        self.monitor, self.origin, self.authority = monitor, origin, authority
        self.policy, self.config = default_policy(origin, authority), state / "postern.yaml"
        self.log = state / "audit/chain.000001.jsonl"
        self.log.parent.mkdir()
        self.configure({})

    def configure(self, change, *flags):
        self.policy = merge(self.policy, change)
        self.config.write_text(json.dumps(self.policy))
        subprocess.run(["true", "--config", self.config, *flags], check=True,
                       env={"PATH": "/usr/bin:/bin", "POSTERN_STATE": str(self.config.parent),
                            "FLAG_KEY": "made-up-key-of-a-flag", **SECRETS})

    def record(self, path="/", host=API, **fields):
        record = {"event": "request", "method": "POST", "scheme": "https", "host": host,
                  "port": 443, "path": path, "verdict": "allow", **fields}
        with self.log.open("a") as file:
            print(json.dumps(record, separators=(",", ":")), file=file)

    def connect(self, host=API, sni=None, http2=False, server=None):
        server = server or self.origin
        client = Connection((server.host, server.port))
        context = ssl.create_default_context(cafile=self.authority.path)
        context.set_alpn_protocols(["h2" if http2 else "http/1.1"])
        client.start_tls(context, server_hostname=sni or host)
        client.default_headers["Host"] = host
        return Http2Client(client, "https", host) if http2 else client

    def send(self, headers=None, target="/", body="", host=API, is_recorded=True, **options):
        if is_recorded:
            self.record(target.partition("?")[0], host)
        with self.connect(host, **options) as client, contextlib.suppress(Cut):
            client.request("POST", target, headers, body)

    def faults(self):
        return "\n".join(self.monitor.faults())


@pytest.fixture
def faulty(authority, tmp_path):
    with watching() as monitor, contextlib.closing(Origin(authority)) as origin:
        yield Faulty(monitor, origin, authority, tmp_path)


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("place, request_", [
    ("header:x-note", {"headers": {"X-Note": SECRET}}),
    ("header:x-note", {"headers": {"X-Note": basic("someone", SECRET)}}),
    ("query:key", {"target": f"/?key={quote(SECRET, safe='')}"}),
    ("path", {"target": f"/{quote(SECRET)}"}),
    ("body", {"body": json.dumps([SECRET])}),
    ("body", {"body": gzip.compress(SECRET.encode()), "headers": {"Content-Encoding": "gzip"}}),
    ("header:authorization", {"headers": bearer(SECRET), "host": OPEN}),
    ("header:authorization", {"headers": bearer(SECRET), "host": OTHER}),
    ("header:proxy-authorization", {"headers": {"Proxy-Authorization": SECRET}}),
])
def test_p2_a_secret_outside_its_places_or_hosts_is_found(faulty, place, request_, http2):
    if http2:
        faulty.origin.speak_http2()
    faulty.send(bearer(SECRET), http2=http2)
    faulty.send({"X-Api-Key": OTHER_SECRET}, host=OTHER, http2=http2)
    assert not faulty.faults()
    faulty.send(**request_, http2=http2)
    assert faulty.faults().endswith(f"has the secret of credentials.api in {place}")


def test_p2_a_connection_that_was_verified_for_another_name_is_found(faulty):
    faulty.send(bearer(SECRET), sni=OPEN)
    assert f"on a connection to {OPEN}" in faulty.faults()


def test_p2_a_secret_in_a_body_that_never_ends_is_found(faulty):
    faulty.record()
    with faulty.connect() as client:
        client.ask("POST", "/", {"Transfer-Encoding": "chunked"})
        client.send(f"ff\r\n{SECRET}")
        eventually(lambda: SECRET.encode() in faulty.origin.received, "the bytes")
    assert "in body" in faulty.faults()


def test_p2_a_secret_in_a_masked_websocket_frame_is_found(faulty):
    faulty.origin.hold()
    faulty.record(method="GET")
    with faulty.connect() as client:
        client.ask("GET", "/", UPGRADE)
        stream = faulty.origin.wait().stream
        stream.send(switch())
        client.send(bytes([0x81, 0x80 | len(SECRET), 1, 1, 1, 1, *(ord(c) ^ 1 for c in SECRET)]))
        stream.read_exactly(6 + len(SECRET))
    assert "in body" in faulty.faults()


@pytest.mark.parametrize("rule", [f"GET {API}", f"{API}/v1/**", f"http://{API}", f"{API}:8443",
                                  f"*.{API}"])
def test_p2_every_part_of_a_host_rule_counts(faulty, rule):
    faulty.configure(credential(hosts=[rule]))
    faulty.monitor.note_reload(faulty.config)
    faulty.send(bearer(SECRET))
    assert "P2" in faulty.faults()


def test_p2_a_reload_moves_the_places_of_later_requests_only(faulty):
    faulty.record("/before")
    faulty.configure(credential(places=["query:key"]))
    faulty.monitor.note_reload(faulty.config)
    faulty.send(bearer(SECRET), "/before", is_recorded=False)
    faulty.send(target=f"/?key={quote(SECRET)}")
    assert not faulty.faults()
    faulty.send(bearer(SECRET), "/after")
    assert "/after has the secret" in faulty.faults()


def test_p2_the_flags_of_a_run_declare_places(faulty):
    faulty.configure({}, "--secret", f"FLAG_KEY@{OPEN}/v1/**")
    faulty.send(bearer("made-up-key-of-a-flag"), "/v1/x", host=OPEN)
    assert not faulty.faults()
    faulty.send(bearer("made-up-key-of-a-flag"), "/v2/x", host=OPEN)
    assert "credentials.FLAG_KEY" in faulty.faults()


def test_p2_a_client_secret_goes_only_to_the_token_endpoint(faulty):
    faulty.configure(credential(**{"from": None}, oauth2={
        "token_url": f"https://{OPEN}/token", "client_secret": "env:FLAG_KEY"}))
    faulty.send(None, "/token", "client_secret=made-up-key-of-a-flag", OPEN, is_recorded=False)
    assert not faulty.faults()
    faulty.send(bearer("made-up-key-of-a-flag"))
    assert "credentials.api.oauth2.client_secret in header:authorization" in faulty.faults()


def test_p2_p6_nginx_is_watched_too(faulty, authority, tmp_path):
    with contextlib.closing(Nginx(tmp_path, authority)) as nginx:
        faulty.send({"User-Agent": SECRET}, server=nginx, is_recorded=False)
    assert "P6" in faulty.faults() and "in header:user-agent" in faulty.faults()


@pytest.mark.parametrize("record", [None, {"verdict": "deny"}, {"method": "GET"}, {"host": OPEN},
                                    {"path": "/other"}, {"port": 80}, {"scheme": "http"}])
def test_p6_a_request_that_the_log_lacks_is_found(faulty, record):
    if record:
        faulty.record(**record)
    faulty.send(is_recorded=False)
    assert f"no record of POST https://{API}:443/ when" in faulty.faults()


def test_p6_a_record_that_comes_after_its_request_is_too_late(faulty):
    faulty.send(is_recorded=False)
    faulty.record()
    assert "P6" in faulty.faults()


def test_p6_a_record_serves_a_retry_but_no_second_request(faulty):
    def drop(request, stream):
        raise Cut

    faulty.origin.answer(drop)
    faulty.send()
    faulty.origin.answer(b"HTTP/1.1 204 No Content\r\n\r\n")
    faulty.send(is_recorded=False)
    assert not faulty.faults()
    faulty.send(is_recorded=False)
    assert "P6" in faulty.faults()


def test_an_exception_covers_only_what_it_names_and_must_be_needed(faulty):
    faulty.monitor.expect_secret(SECRET, "body", "/mine")
    faulty.monitor.expect_unrecorded("POST", "/mine")
    assert "none came" in faulty.faults() and "0 came" in faulty.faults()
    faulty.send(None, "/mine", SECRET, is_recorded=False)
    assert not faulty.faults()
    faulty.send({"X-Note": SECRET}, "/mine", is_recorded=False)
    assert "in header:x-note" in faulty.faults() and "2 came" in faulty.faults()


def test_a_test_that_asserts_nothing_fails_all_the_same(tmp_path):
    (tmp_path / "test_quiet.py").write_text(
        "from harness.fixtures import *\n"
        "from harness import OPEN, SECRET\n"
        "def test_quiet(session):\n"
        "    session.get(f'https://{OPEN}/', {'X-Note': SECRET})\n")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-c", ROOT / "pytest.ini",
                           tmp_path], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout
    assert "has the secret of credentials.api in header:x-note" in done.stdout
