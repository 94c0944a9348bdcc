"""A server of TLS 1.2 that renegotiates, as IIS and Apache do to ask for a client certificate."""

import contextlib
import select
import socket
import struct

import pytest
from OpenSSL import SSL

from harness import API, OPEN, TIMEOUT, SECRET, bearer, refused, reply
from harness.ca import Authority
from harness.wire import Request, Stream


class Server(Stream):
    """One connection, by pyOpenSSL, since Python's own ssl cannot renegotiate."""

    def __init__(self, sock, certificates):
        super().__init__(sock)
        sock.settimeout(None)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(TIMEOUT), 0))
        self._contexts, self.handshakes = [self._context(each) for each in certificates], 0
        self.socket = SSL.Connection(self._contexts[0], sock)
        self.socket.set_accept_state()

    def _context(self, certificate):
        context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_max_proto_version(SSL.TLS1_2_VERSION)
        context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
        context.use_certificate_file(str(certificate))
        context.use_privatekey_file(str(certificate))
        context.set_tlsext_servername_callback(self._choose_certificate)
        return context

    def _choose_certificate(self, connection):
        connection.set_context(self._contexts[self.handshakes])
        self.handshakes += 1

    def ask_to_renegotiate(self):
        self.socket.renegotiate()
        self.socket.do_handshake()

    def finish_renegotiating(self):
        """A read carries the handshake on. OpenSSL has no call that waits only for its end."""
        self.socket.setblocking(False)
        while self.socket.renegotiate_pending():
            assert select.select([self.socket], [], [], TIMEOUT)[0], "the handshake hangs"
            with contextlib.suppress(SSL.WantReadError):
                self._unread += self._receive()
        self.socket.setblocking(True)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        sock.settimeout(TIMEOUT)
        yield sock


@pytest.fixture
def session(gateway, listener):
    return gateway.start({"network": {"pin": {API: "%s:%d" % listener.getsockname()}}}).session()


@pytest.fixture
def accept(gateway, listener):
    """Takes the certificates for the first handshake and the later ones."""
    return lambda *certificates: Server(gateway.cleanup.enter_context(listener.accept()[0]),
                                        certificates)


def test_a_renegotiation_before_and_inside_a_response_is_carried_out(session, accept, authority):
    client = session.connect(API)
    client.ask("GET", "/")
    server = accept(*(authority.issue(API) for _ in range(3)))
    server.read_head(Request)
    for piece in (reply("okay")[:-2], "ay"):
        server.ask_to_renegotiate()
        server.finish_renegotiating()
        server.send(piece)
    assert client.response().body == b"okay" and server.handshakes == 3


def start_renegotiation_in_a_pause(session, accept, certificates):
    """Gives a connection that waits for the server's hello, and has served one request."""
    client = session.connect(API)
    client.ask("GET", "/")
    server = accept(*certificates)
    server.read_head(Request)
    server.send(reply("first"))
    client.response()
    server.ask_to_renegotiate()
    assert select.select([server.socket], [], [], TIMEOUT)[0], "no new hello came"
    return client, server


def test_a_request_waits_for_the_end_of_a_renegotiation(gateway, session, key, accept, authority):
    client, server = start_renegotiation_in_a_pause(session, accept, [authority.issue(API)] * 2)
    client.ask("POST", "/second", bearer(key), "x" * 10_000)
    gateway.wait_for_record("request", path="/second")
    session.call("GET", "/v1/session")  # the proxy has had its lease
    request = server.read_body(server.read_head(Request))
    server.send(reply("second"))
    assert client.response().body == b"second" and server.handshakes == 2
    assert (request.header("Authorization"), request.body) == (f"Bearer {SECRET}", b"x" * 10_000)


@pytest.mark.parametrize("flaw", ["name", "issuer", "date"])
def test_p2_no_secret_follows_a_renegotiation_with_a_bad_certificate(gateway, session, key, accept,
                                                                     authority, tmp_path, flaw):
    bad = {"name": authority.issue(OPEN), "issuer": Authority(tmp_path).issue(API),
           "date": authority.issue(API, days_left=-1)}[flaw]
    client, server = start_renegotiation_in_a_pause(session, accept, [authority.issue(API), bad])
    client.ask("POST", "/second", bearer(key), "")
    gateway.wait_for_record("request", path="/second")
    session.call("GET", "/v1/session")
    with pytest.raises(SSL.Error):
        server.read_head(Request)
    said = refused(client.response(), 502, "upstream_failed")
    assert "renegotiated TLS with a certificate that is not accepted" in said["message"]
    assert server.handshakes == 2 and SECRET.encode() not in server.received
