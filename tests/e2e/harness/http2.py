"""HTTP/2 frame by frame, for either side. It checks nothing that it sends, so it can be rude."""

import struct

import hpack

from .wire import Cut, Request, Response, as_bytes, format_head, pairs

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
(DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE,
 CONTINUATION) = range(10)
END_STREAM = ACK = 1
END_HEADERS = 4
(NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR, _, STREAM_CLOSED, FRAME_SIZE_ERROR,
 REFUSED_STREAM, CANCEL, COMPRESSION_ERROR, _, ENHANCE_YOUR_CALM, _,
 HTTP_1_1_REQUIRED) = range(14)
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4
FRAME_SIZE = 16384
FIRST_WINDOW = 65535


def frame(kind, flags, stream_id, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream_id) + payload


def word(number):
    return struct.pack(">I", number)


def lowered(headers):
    return [(name.lower(), str(value)) for name, value in pairs(headers)]


def _message(fields):
    """The same classes as for HTTP/1.1, so that one assertion serves both."""
    pseudo = {name: value for name, value in fields if name.startswith(":")}
    plain = [pair for pair in fields if not pair[0].startswith(":")]
    assert all(name == name.lower() for name, _ in fields), fields
    if ":status" in pseudo:
        return Response(format_head(f"HTTP/1.1 {pseudo[':status']} ", plain))
    return Request(format_head(f"{pseudo[':method']} {pseudo[':path']} HTTP/2",
                               [("host", pseudo[":authority"]), *plain]))


class H2Stream:
    """One stream. `message` is its final head, with the body and trailers so far."""

    def __init__(self, link, stream_id):
        self.link, self.id = link, stream_id
        self.window = link.settings.get(INITIAL_WINDOW_SIZE, FIRST_WINDOW)
        self.interim, self.message, self.never_indexed = [], None, set()
        self.ended, self.reset_code = False, None
        self.is_stalled = False  # its window is not opened again

    def send_head(self, fields, end=False):
        self.link.stream.send(self.link.format_head(self.id, fields, end))
        return self

    def send_some(self, data):
        """As much as one frame and the windows take. Returns how much."""
        size = min(len(data), FRAME_SIZE, self.window, self.link.window)
        if size:
            self.link.send(DATA, 0, self.id, bytes(data[:size]))
            self.window -= size
            self.link.window -= size
        return size

    def send(self, data, end=False):
        data = memoryview(as_bytes(data))
        while data:
            self._until(lambda: self.window and self.link.window)
            data = data[self.send_some(data):]
        if end:
            self.link.send(DATA, END_STREAM, self.id)
        return self

    def respond(self, body="ok", headers=None, status=200):
        return self.send_head([(":status", str(status)), *lowered(headers)]).send(body, end=True)

    def reset(self, code=CANCEL):
        self.link.send(RST_STREAM, 0, self.id, word(code))

    def resume(self):
        self.is_stalled = False
        self.link.send(WINDOW_UPDATE, 0, self.id, word(FIRST_WINDOW))

    def _until(self, condition):
        self.link.until(lambda: condition() or self.reset_code is not None)
        if not condition():
            raise Cut(f"the stream was reset with code {self.reset_code}")
        return self.message

    def head(self):
        return self._until(lambda: self.message)

    def at_least(self, size):
        return self._until(lambda: self.message and len(self.message.body) >= size).body

    def whole(self):
        return self._until(lambda: self.ended)

    def wait_for_reset(self):
        self.link.until(lambda: self.reset_code is not None)
        return self.reset_code

    def note_fields(self, decoded):
        fields = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in decoded]
        self.never_indexed |= {pair[0].decode() for pair in decoded if not pair.indexable}
        if self.message:
            self.message.trailers = fields
            return
        message = _message(fields)
        message.body, message.stream, message.h2_stream = bytearray(), self.link.stream, self
        if getattr(message, "status", 200) < 200:
            self.interim.append(message)
        else:
            self.message = message


class Link:
    """A connection. It reads only while it is asked to wait, so one thread has it at a time."""

    def __init__(self, stream, settings=None):
        self.stream, self.h2_streams, self.settings = stream, {}, {}
        self.window, self.goaway, self.pongs = FIRST_WINDOW, None, 0
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder(1 << 21)
        self._block, self._block_flags = b"", 0
        entries = [struct.pack(">HI", *entry) for entry in pairs(settings)]
        self.send(SETTINGS, 0, 0, b"".join(entries))

    def send(self, *parts):
        self.stream.send(frame(*parts))

    def format_head(self, stream_id, fields, end):
        block = self.encoder.encode([tuple(map(as_bytes, pair)) for pair in fields], huffman=False)
        starts = range(0, len(block) or 1, FRAME_SIZE)
        return b"".join(
            frame(CONTINUATION if at else HEADERS,
                  (at == starts[-1]) * END_HEADERS | (end and not at) * END_STREAM,
                  stream_id, block[at:at + FRAME_SIZE]) for at in starts)

    def h2_stream(self, stream_id):
        if stream_id not in self.h2_streams:
            self.h2_streams[stream_id] = H2Stream(self, stream_id)
        return self.h2_streams[stream_id]

    def until(self, condition):
        while not condition():
            self.step()

    def sync(self):
        """Returns once the peer has read all that was sent."""
        before = self.pongs
        self.send(PING, 0, 0, bytes(8))
        self.until(lambda: self.pongs > before)

    def wait_for_goaway(self):
        self.until(lambda: self.goaway is not None)
        return self.goaway

    def step(self):
        """Reads one frame, and returns its stream if it ended one."""
        header = self.stream.read_exactly(9)
        kind, flags, stream_id = struct.unpack(">BBI", header[3:])
        payload = self.stream.read_exactly(int.from_bytes(header[:3], "big"))
        if not stream_id:
            return self._note_connection_frame(kind, flags, payload)
        h2_stream = self.h2_stream(stream_id)
        if kind == RST_STREAM:
            h2_stream.reset_code = int.from_bytes(payload, "big")
        elif kind == WINDOW_UPDATE:
            h2_stream.window += int.from_bytes(payload, "big")
        elif kind == DATA:
            h2_stream.message.body += payload
            h2_stream.ended = bool(flags & END_STREAM)
            for target in [0] + [stream_id] * (not h2_stream.is_stalled and not h2_stream.ended):
                if payload:
                    self.send(WINDOW_UPDATE, 0, target, word(len(payload)))
        elif kind in (HEADERS, CONTINUATION):
            self._block, self._block_flags = self._block + payload, self._block_flags | flags
            if flags & END_HEADERS:
                h2_stream.note_fields(self.decoder.decode(self._block, raw=True))
                h2_stream.ended = bool(self._block_flags & END_STREAM)
                self._block, self._block_flags = b"", 0
        return h2_stream if h2_stream.ended and kind in (DATA, HEADERS, CONTINUATION) else None

    def _note_connection_frame(self, kind, flags, payload):
        if kind == SETTINGS and not flags & ACK:
            before = self.settings.get(INITIAL_WINDOW_SIZE, FIRST_WINDOW)
            self.settings.update(struct.iter_unpack(">HI", payload))
            for h2_stream in self.h2_streams.values():
                h2_stream.window += self.settings.get(INITIAL_WINDOW_SIZE, FIRST_WINDOW) - before
            self.send(SETTINGS, ACK, 0)
        elif kind == WINDOW_UPDATE:
            self.window += int.from_bytes(payload, "big")
        elif kind == PING:
            self.pongs += flags & ACK
        elif kind == GOAWAY:
            self.goaway = int.from_bytes(payload[4:8], "big")


class ClientLink(Link):
    def __init__(self, stream, scheme, authority):
        stream.send(PREFACE)
        super().__init__(stream)
        self.scheme, self.authority, self.last_id = scheme, authority, -1
        self.until(lambda: self.settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()

    def fields(self, method="GET", path="/", headers=None):
        return [(":method", method), (":scheme", self.scheme), (":authority", self.authority),
                (":path", path), *lowered(headers)]

    def new_h2_stream(self):
        self.last_id += 2
        return self.h2_stream(self.last_id)

    def begin(self, method="GET", path="/", headers=None, end=False):
        return self.new_h2_stream().send_head(self.fields(method, path, headers), end)

    def ask(self, method="GET", path="/", headers=None, body=None):
        h2_stream = self.begin(method, path, headers, end=body is None)
        return h2_stream if body is None else h2_stream.send(body, end=True)

    def request(self, method, path, headers=None, body=None):
        return self.ask(method, path, headers, body).whole()

    def get(self, path="/", headers=None):
        return self.request("GET", path, headers)


class ServerLink(Link):
    def __init__(self, stream, settings=None):
        assert stream.read_exactly(len(PREFACE)) == PREFACE
        super().__init__(stream, settings)
        self._taken = 0

    def accept(self):
        """The next stream whose head has come."""
        self._taken += 1
        self.until(lambda: len(self.h2_streams) >= self._taken)
        h2_stream = list(self.h2_streams.values())[self._taken - 1]
        h2_stream.head()
        return h2_stream

    def go_away(self, last_id, code=NO_ERROR):
        self.send(GOAWAY, 0, 0, word(last_id) + word(code))
