"""Exact bytes on a socket, and HTTP/1.1 messages read from them. Clients and origins share it."""

import contextlib
import json
import re
import socket
import ssl
import struct

from .wait import TIMEOUT


class Cut(Exception):
    """The connection ended inside a message."""


def as_bytes(data):
    return data.encode("latin-1") if isinstance(data, str) else data


def format_head(first_line, headers):
    """`headers` is a dict, or a list of pairs where names repeat."""
    lines = [first_line] + [f"{name}: {value}" for name, value in pairs(headers)]
    return as_bytes("\r\n".join(lines) + "\r\n\r\n")


def pairs(headers):
    return list(headers.items() if isinstance(headers, dict) else headers or ())


def _parse_field(line):
    name, colon, value = line.partition(":")
    assert colon and re.fullmatch(r"[!-9;-~]+", name), f"a malformed field: {line!r}"
    assert not re.search(r"[\r\n\0]", value), f"a malformed field: {line!r}"
    return name, value.strip(" \t")


class Message:
    def __init__(self, head):
        self.head = head
        self.first_line, *lines = head.decode("latin-1").split("\r\n")[:-2]
        self.headers = [_parse_field(line) for line in lines]
        self.body = b""
        self.trailers = []

    def __repr__(self):
        return f"<{self.head[:600]!r} {self.body[:600]!r}>"

    def all(self, name):
        return [value for key, value in self.headers if key.lower() == name.lower()]

    def header(self, name):
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated in {self}"
        return values[0] if values else None

    def json(self):
        return json.loads(self.body)

    @property
    def everything(self):
        return self.head + self.body + repr(self.trailers).encode()


class Request(Message):
    ends_at_close = False

    def __init__(self, head):
        super().__init__(head)
        self.method, self.target, self.version = self.first_line.split(" ")


class Response(Message):
    ends_at_close = True

    def __init__(self, head):
        super().__init__(head)
        match = re.fullmatch(r"HTTP/1\.[01] (\d{3}) (.*)", self.first_line)
        assert match, f"a malformed status line: {self.first_line!r}"
        self.status, self.reason = int(match[1]), match[2]

    @property
    def error(self):
        return self.header("Postern-Error")


class Stream:
    def __init__(self, sock):
        sock.settimeout(TIMEOUT)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.received = bytearray()  # its first MiB or so, after decryption
        self.broken = False  # it ended by a reset, or without TLS's close_notify
        self._unread = b""

    def start_tls(self, context, **options):
        assert not self._unread
        context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        self.socket = context.wrap_socket(self.socket, suppress_ragged_eofs=False, **options)

    def send(self, data):
        self.socket.sendall(as_bytes(data))

    def _receive(self):
        try:
            data = self.socket.recv(1 << 18)
        except ssl.SSLZeroReturnError:
            return b""
        except (ConnectionError, ssl.SSLError):
            self.broken = True
            return b""
        if len(self.received) < 1 << 20:
            self.received += data
        return data

    def read_some(self, most=1 << 18):
        """Empty at the end."""
        data = self._unread or self._receive()
        self._unread = data[most:]
        return data[:most]

    def read_exactly(self, size):
        return b"".join(self._counted(size))

    def read_through(self, mark):
        while mark not in self._unread:
            if not (data := self._receive()):
                raise Cut(f"the connection ended after {self._unread[-200:]!r}")
            self._unread += data
        text, _, self._unread = self._unread.partition(mark)
        return text + mark

    def read_to_end(self):
        return b"".join(iter(self.read_some, b""))

    def read_head(self, kind):
        return kind(self.read_through(b"\r\n\r\n"))

    def pieces(self, message):
        """The body as it arrives. Raises Cut unless it ends as its framing says."""
        coding, length = message.header("Transfer-Encoding"), message.header("Content-Length")
        assert coding in (None, "chunked") and not (coding and length), f"bad framing: {message}"
        if coding:
            yield from self._chunks(message)
        elif length:
            yield from self._counted(int(length))
        elif message.ends_at_close:
            yield from iter(self.read_some, b"")
            if self.broken:
                raise Cut("the connection broke")

    def read_body(self, message):
        for piece in self.pieces(message):
            message.body += piece
        return message

    def _counted(self, left):
        while left:
            if not (data := self.read_some(left)):
                raise Cut(f"{left} bytes are missing")
            left -= len(data)
            yield data

    def _chunks(self, message):
        while size := int(self.read_through(b"\r\n"), 16):
            yield from self._counted(size)
            assert self.read_through(b"\r\n") == b"\r\n"
        while line := self.read_through(b"\r\n")[:-2]:
            message.trailers.append(_parse_field(line.decode("latin-1")))

    def shut(self, how=socket.SHUT_WR):
        """A TCP FIN, of which TLS says nothing."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, how)

    def notify_close(self):
        """TLS's close_notify, with no wait for the peer's."""
        if isinstance(self.socket, ssl.SSLSocket):
            with contextlib.suppress(OSError, ValueError):
                self.socket.setblocking(False)
                self.socket.unwrap()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def close(self):
        self.socket.close()
