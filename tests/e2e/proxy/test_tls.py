"""The certificates that we show, the ones that we accept, and names that disagree."""

import contextlib
import ctypes
import datetime
import os
import shutil
import ssl
from pathlib import Path

import pytest
from cryptography import x509

from harness import API, OPEN, OTHER, UNLISTED, allow, bearer, process, refused, reply
from harness.ca import Authority

LONGEST_NAME = ".".join(["a" * 63] * 3 + ["b" * 56, "test"])
IN_OPEN, IN_CLOSE_NOWRITE, INOTIFY_EVENT_SIZE = 0x20, 0x10, 16


def leaf_of(client):
    return x509.load_der_x509_certificate(client.socket.getpeercert(binary_form=True))


@pytest.mark.parametrize("host", [API, LONGEST_NAME, "127.0.0.1"], ids=["name", "253", "address"])
def test_our_chain_passes_strict_verification(gateway, origin, host):
    assert len(LONGEST_NAME) == 253
    pin = {"network": {"pin": {LONGEST_NAME: origin.address}}}
    session = gateway.start(allow(f"{host}:{origin.port}"), pin).session()
    client = session.connect(host, port=origin.port)
    assert client.get().body == b"ok"

    check = "-verify_ip" if host == "127.0.0.1" else "-verify_hostname"
    session.run("openssl", "verify", "-x509_strict", "-purpose", "sslserver", check, host,
                "-CAfile", session.env["SSL_CERT_FILE"],
                input=ssl.DER_cert_to_PEM_cert(client.socket.getpeercert(binary_form=True)))


def test_a_leaf_is_cached_and_lies_within_the_life_of_its_ca(session):
    leaf = leaf_of(session.connect(API))
    assert leaf_of(session.connect(API)) == leaf

    bundle = session.tls_context().get_ca_certs(binary_form=True)
    [ca] = [ca for ca in map(x509.load_der_x509_certificate, bundle) if ca.subject == leaf.issuer]
    now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
    assert leaf.not_valid_before < now < leaf.not_valid_after <= ca.not_valid_after


def test_no_leaf_outlives_its_ca(gateway, session):
    old = leaf_of(session.connect(API))
    gateway.stop()
    shutil.rmtree(gateway.state)
    new = leaf_of(gateway.start().session().connect(API))
    assert new != old


def test_the_cache_of_leaves_is_bounded(session):
    first = leaf_of(session.connect(API))
    for batch in range(21):
        clients = [session.dial() for _ in range(100)]
        for number, client in enumerate(clients):
            client.send(client.format_connect(f"n{batch}-{number}.example.test:443"))
        for client in clients:
            assert client.response("CONNECT").status == 200
            client.reset()
    assert leaf_of(session.connect(API)) != first


def test_the_bundle_holds_the_system_roots_and_no_key(session, public_authority):
    bundle = Path(session.env["SSL_CERT_FILE"]).read_text()
    assert public_authority.path.read_text().strip() in bundle
    assert "PRIVATE KEY" not in bundle


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_a_client_may_use_either_tls_version(session, version):
    context = session.tls_context()
    context.minimum_version = context.maximum_version = version
    context.set_alpn_protocols(["http/1.1"])
    client = session.dial()
    client.tunnel(f"{API}:443")
    client.start_tls(context, server_hostname=API)
    assert client.get("/", {"Host": API}).status == 200


@pytest.mark.parametrize("fault", ["wrong-name", "unknown-ca", "expired", "wildcard-too-shallow"])
def test_p2_no_secret_goes_to_an_upstream_that_is_not_verified(gateway, session, key, origin,
                                                               authority, tmp_path, fault):
    context = {
        "wrong-name": lambda: authority.server_context(OTHER),
        "unknown-ca": lambda: Authority(tmp_path).server_context(API),
        "expired": lambda: authority.server_context(API, days_left=-1),
        "wildcard-too-shallow": lambda: authority.server_context("*.test"),
    }[fault]()
    origin.context_for = lambda _: context
    body = refused(session.get(f"https://{API}/", bearer(key)), 502, "upstream_tls")
    assert API in body["message"]
    assert {"unknown-ca": "network.trust", "expired": "clock"}.get(fault, "name") in body["hint"]
    assert origin.connections and not origin.received
    assert gateway.wait_for_record("response")["error"] == "upstream_tls"


def test_p2_a_connection_verified_for_one_name_serves_no_other(session, key, origin, authority):
    origin.context_for = lambda _: authority.server_context(OPEN)
    assert session.get(f"https://{OPEN}/").status == 200
    refused(session.get(f"https://{API}/", bearer(key)), 502, "upstream_tls")


def test_a_wildcard_certificate_is_accepted(session, origin, authority):
    origin.context_for = lambda _: authority.server_context("*.example.test")
    session.use()


@pytest.mark.parametrize("named", [OTHER, UNLISTED, f"{API}:8443"])
@pytest.mark.parametrize("earlier", [0, 2], ids=["first-request", "later-request"])
def test_host_must_agree_with_the_connection(gateway, origin, way, named, earlier):
    session = gateway.start().session_for(way)
    token = bearer(session.env["API_KEY"])
    client = session.connect(API, way)
    for _ in range(earlier):
        assert client.get("/", token).status == 200
    refused(client.get("/", {**token, "Host": named}), 421, "host_mismatch")
    assert len(origin.requests) == earlier


def test_an_absolute_target_must_agree_with_the_connection(session, key, origin):
    refused(session.connect(API).get(f"https://{OTHER}/", bearer(key)), 421, "host_mismatch")
    assert not origin.connections


@pytest.mark.parametrize("host", [API, OPEN])
def test_sni_must_agree_with_connect(session, key, origin, host):
    context = session.tls_context()
    context.check_hostname = False
    client = session.dial()
    client.tunnel(f"{OPEN}:443")
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        client.start_tls(context, server_hostname=API)
        refused(client.get("/", {**bearer(key), "Host": host}), 421, "host_mismatch")
    assert not origin.connections


def test_there_is_no_connect_inside_connect(session, origin):
    assert session.connect(OPEN).tunnel(f"{API}:443").status in (400, 421)
    assert not origin.connections


def test_p2_plain_http_inside_a_tunnel_to_443_is_never_sent_in_the_clear(session, key, origin):
    client = session.dial()
    client.tunnel(f"{API}:443")
    client.ask("GET", "/", {**bearer(key), "Host": API, "Connection": "close"})
    client.read_to_end()
    assert all(stream.tls for stream in origin.connections)


@pytest.fixture
def roots_opened(gateway, public_authority):
    """Gives the gateway its own file of roots, and says how often it was opened since last asked.

    Closes are watched too, because the kernel merges equal events that follow each other.
    """
    roots = shutil.copy(public_authority.path, gateway.home / "roots.pem")
    gateway.env["SSL_CERT_FILE"] = str(roots)
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(roots), IN_OPEN | IN_CLOSE_NOWRITE) > 0
        yield lambda: (events.read(1 << 16) or b"")[4::INOTIFY_EVENT_SIZE].count(IN_OPEN)


def test_the_system_roots_are_not_read_per_connection(gateway, origin, public_authority,
                                                      roots_opened):
    origin.context_for = public_authority.server_context
    origin.answer(reply("ok", {"Connection": "close"}))
    session = gateway.start().session()
    session.use()
    assert roots_opened() > 0
    for _ in range(10):
        session.use()
    assert (len(origin.connections), roots_opened()) == (11, 0)


def test_system_roots_that_no_chain_needs_are_not_parsed(new_gateway, origin, public_authority):
    """Parsing them all takes about 12 times the memory of their text; keeping it takes 4."""
    origin.context_for = public_authority.server_context

    def memory_with(roots):
        gateway = new_gateway()
        gateway.env["SSL_CERT_FILE"] = str(gateway.home / "roots.pem")
        (gateway.home / "roots.pem").write_text(roots + public_authority.path.read_text())
        gateway.start().session().use()
        return process.private_memory(gateway.proxy_pid), process.is_sanitized(gateway.proxy_pid)

    unneeded = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    (many, sanitized), (few, _) = memory_with(unneeded), memory_with("")
    assert many - few < (80 if sanitized else 8) * len(unneeded)
