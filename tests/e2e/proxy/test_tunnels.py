"""tcp:// rules, by CONNECT and by capture. Each name is pinned to a service on loopback."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import OPEN, TIMEOUT, allow, eventually, refused
from harness.capture import CapturedSession
from harness.sandbox import Box
from harness.wire import Stream

DATABASE, PINNED, PORT = "db.example.test", "pinned.example.test", 5432


@pytest.fixture
def listener(gateway, origin):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        pins = {DATABASE: "%s:%d" % server.getsockname(), PINNED: origin.address}
        gateway.configure(allow(f"tcp://{DATABASE}:{PORT}", f"tcp://{PINNED}:443", OPEN),
                          {"network": {"pin": pins}})
        yield server


@pytest.fixture(params=["connect", "capture"])
def agent(request, gateway, listener, programs):
    if request.param == "capture":
        return CapturedSession(Box(gateway, programs, "user"))
    return gateway.start().session()


@pytest.fixture
def open_both(gateway, listener):
    def open_ends(session):
        client = session.open_tunnel(DATABASE, PORT)
        server = Stream(listener.accept()[0])
        gateway.cleanup.callback(server.close)
        return client, server

    return open_ends


def hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def in_tiny_records(record):
    return b"".join(record[:3] + b"\0\1" + bytes([byte]) for byte in record[5:])


def test_the_server_may_speak_first_and_either_side_may_end_first(gateway, agent, open_both):
    for first, second in (open_both(agent), open_both(agent)[::-1]):
        second.send("greeting")
        assert first.read_exactly(8) == b"greeting"
        first.send("question")
        first.shut()
        assert second.read_to_end() == b"question"
        second.send("a late answer")
        second.shut()
        assert first.read_to_end() == b"a late answer"
        assert not first.broken and not second.broken
    record = gateway.wait_for_record("response", bytes_sent=8, bytes_received=21)
    assert not record.get("error")
    assert gateway.records("request", scheme="tcp", host=DATABASE, port=PORT)


def test_much_data_passes_both_ways_at_once(agent, open_both):
    data = b"x" + random.Random(0).randbytes(8 << 20)
    with ThreadPoolExecutor() as pool:
        ends = open_both(agent)
        for end in ends:
            pool.submit(lambda end=end: (end.send(data), end.shut()))
        assert [got == data for got in pool.map(Stream.read_to_end, ends)] == [True, True]


def test_a_reset_is_passed_on_as_one(agent, open_both):
    for first, second in (open_both(agent), open_both(agent)[::-1]):
        first.send("x")
        second.read_exactly(1)
        first.reset()
        assert second.read_to_end() == b"" and second.broken


def test_a_client_that_pins_certificates_sees_the_servers_own(agent, authority):
    client = agent.open_tunnel(PINNED, 443)
    client.start_tls(ssl.create_default_context(cafile=authority.path), server_hostname=PINNED)
    assert client.get().body == b"ok"


def test_a_hello_must_name_the_host_however_it_is_dressed(gateway, agent, open_both):
    for dress in (bytes, in_tiny_records, lambda record: b"\x16\0\0" + record[3:]):
        for name in (DATABASE, OPEN, None):
            client, server = open_both(agent)
            sent = dress(hello(name))
            for piece in (sent[:1], sent[1:4], sent[4:100], sent[100:]):
                client.send(piece)
            if name == DATABASE:
                assert server.read_exactly(len(sent)) == sent
            else:
                assert server.read_to_end() == client.read_to_end() == b""
    gateway.wait_for_record("response", error="host_mismatch")


def test_bytes_beside_the_connect_are_kept(gateway, listener):
    client = gateway.start().session().dial()
    client.send(client.format_connect(f"{DATABASE}:{PORT}") + b"early")
    with listener.accept()[0] as server:
        assert Stream(server).read_exactly(5) == b"early"


@pytest.mark.parametrize("order", [["narrow", "--scope", OPEN], ["end"]], ids=["narrow", "end"])
def test_a_tunnel_is_cut_when_its_leave_is_withdrawn(gateway, open_both, order):
    session = gateway.start().session()
    ends = open_both(session)
    gateway.run("session", order[0], session.id, *order[1:])
    assert [(end.read_to_end(), end.broken) for end in ends] == [(b"", True)] * 2


def test_a_tunnel_that_cannot_be_made_is_refused_and_takes_no_requests(gateway, listener):
    listener.close()
    client = gateway.start().session().dial()
    client.send(client.format_connect(f"{DATABASE}:{PORT}")
                + client.format("GET", "/", {"Host": DATABASE}))
    refused(client.response(), 502, "upstream_failed")
    assert client.read_to_end() == b""


def test_another_port_of_the_host_is_no_tunnel(gateway, listener):
    refused(gateway.start().session().dial().tunnel(f"{DATABASE}:{PORT + 1}"), 403, "not_allowed")


def test_p7_a_killed_proxy_resets_both_ends(gateway, open_both):
    client, server = ends = open_both(gateway.start().session())
    client.send("x")
    server.read_exactly(1)
    gateway.kill_child("postern-proxy")
    assert [(end.read_to_end(), end.broken) for end in ends] == [(b"", True)] * 2


def test_a_whole_answer_outlasts_the_tunnel(gateway, open_both):
    """The kernel still holds some of it when the proxy closes, and a reset would drop that."""
    session, answer = gateway.start().session(), b"x" * 400_000
    for count, (first, second) in enumerate((open_both(session), open_both(session)[::-1]), 1):
        first.shut()
        second.send(answer)
        second.shut()
        eventually(lambda: len(gateway.records("response")) == count, "the tunnel's end")
        assert first.read_to_end() == answer and not first.broken
