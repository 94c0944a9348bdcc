"""Bodies far larger than memory may be, with scrubbing on."""

import random
import threading
import time
import zlib

import pytest

from harness import API, bearer, chunk, process, reply
from harness.wire import format_head

MIB = 1 << 20
# The length is prime, so no slip by a whole number of buffers goes unseen.
PATTERN = random.Random(4).randbytes(1_000_003)


class Transfer:
    """A body that is checked byte for byte as it arrives, which says more than a hash would."""

    def __init__(self, size, sized):
        self.size, self.sent, self.received = size, 0, 0
        self.headers = {"Content-Length": size} if sized else {"Transfer-Encoding": "chunked"}
        self._frame = bytes if sized else chunk
        self.may_read = threading.Event()

    def write(self, stream):
        whole = self._frame(PATTERN)
        while left := self.size - self.sent:
            stream.send(whole if left >= len(PATTERN) else self._frame(PATTERN[:left]))
            self.sent += min(left, len(PATTERN))
        stream.send(self._frame(b""))

    def read(self, stream, message):
        self.may_read.wait()
        twice = PATTERN * 2
        for piece in stream.pieces(message):
            if not twice.startswith(piece, self.received % len(PATTERN)):
                pytest.fail(f"the body differs soon after byte {self.received}")
            self.received += len(piece)


def download(transfer, client, origin, key):
    def script(_, stream):
        stream.send(format_head("HTTP/1.1 200 OK", transfer.headers))
        transfer.write(stream)

    origin.answer(script)
    client.ask("GET", "/", bearer(key))
    transfer.read(client, client.response_head())


def upload(transfer, client, origin, key):
    def script(request, stream):
        transfer.read(stream, request)
        stream.send(reply("stored"))

    origin.answer(script, read_body=False)
    client.ask("PUT", "/", {**bearer(key), **transfer.headers})
    transfer.write(client)
    assert client.response().body == b"stored"


@pytest.fixture
def flat_memory(gateway, session):
    session.use()
    before = {pid: process.peak_memory(pid) for pid in gateway.children.values()}
    yield
    for pid, peak in before.items():
        assert process.peak_memory(pid) - peak < (512 if process.is_sanitized(pid) else 8) * MIB


@pytest.mark.parametrize("sized", [True, False], ids=["sized", "chunked"])
@pytest.mark.parametrize("move", [download, upload])
@pytest.mark.parametrize("mib", [64, pytest.param(2048, marks=pytest.mark.nightly)])
def test_a_large_body_arrives_intact_in_flat_memory(gateway, session, key, origin, flat_memory,
                                                    move, sized, mib):
    transfer = Transfer(mib * MIB + 1, sized)
    transfer.may_read.set()
    move(transfer, session.connect(API), origin, key)
    assert transfer.received == transfer.size
    counted = "bytes_received" if move is download else "bytes_sent"
    gateway.wait_for_record("response", **{counted: transfer.size})


@pytest.mark.parametrize("move", [download, upload])
def test_a_reader_that_stalls_stops_the_writer(session, key, origin, flat_memory, move):
    transfer = Transfer(128 * MIB, sized=False)
    stopped_at = []

    def read_once_the_writer_stops():
        seen = None
        while not seen or seen != transfer.sent:
            seen = transfer.sent
            time.sleep(0.3)  # nothing announces that a writer is blocked
        stopped_at.append(seen)
        transfer.may_read.set()

    threading.Thread(target=read_once_the_writer_stops, daemon=True).start()
    move(transfer, session.connect(API), origin, key)
    assert transfer.received == transfer.size
    assert stopped_at[0] < transfer.size * 3 / 4  # the kernel's socket buffers take some


def test_a_small_gzip_of_a_large_body_is_checked_in_flat_memory(session, origin, flat_memory):
    packer = zlib.compressobj(1, wbits=31)
    packed = b"".join(packer.compress(bytes(MIB)) for _ in range(128)) + packer.flush()
    origin.answer(reply(packed, {"Content-Encoding": "gzip"}))
    client = session.connect(API)
    client.ask("GET", "/")
    assert b"".join(client.pieces(client.response_head())) == packed
