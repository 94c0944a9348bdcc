"""An upstream that says exactly what a test tells it to, and keeps exactly what it was sent."""

import functools
import queue
import socket
import ssl
import threading

from . import monitor
from .http2 import ServerLink
from .wait import TIMEOUT
from .wire import Cut, Request, Response, Stream, as_bytes, format_head, pairs

TLS_HANDSHAKE = b"\x16"


def reply(body=b"", headers=None, status="200 OK"):
    """The bytes of a response with a length."""
    length = [("Content-Length", len(body))]
    return format_head(f"HTTP/1.1 {status}", pairs(headers) + length) + as_bytes(body)


def chunked(headers=None, status="200 OK"):
    """The head of a chunked response."""
    return format_head(f"HTTP/1.1 {status}", pairs(headers) + [("Transfer-Encoding", "chunked")])


def chunk(data=b""):
    """One chunk; with no data, the end of the body."""
    return b"%x\r\n%s\r\n" % (len(data), as_bytes(data))


def send_bytes(data, _, to):
    """To an HTTP/2 stream, `data` must be a `reply`."""
    if isinstance(to, Stream):
        to.send(data)
        return
    head, mark, body = as_bytes(data).partition(b"\r\n\r\n")
    response = Response(head + mark)
    to.respond(body, response.headers, response.status)


class _Stream(Stream):
    """Counts what it sends, by which the monitor tells a retry from a second request."""

    def __init__(self, sock):
        super().__init__(sock)
        self.tls, self.sni, self.ended = False, None, threading.Event()
        self.arrivals, self.sends = [], 0

    def send(self, data):
        self.sends += 1
        super().send(data)


class _Link(ServerLink):
    """Reports each request as its head is read, whether the origin or the test is reading."""

    def __init__(self, report, stream, settings=None):
        self._report, self._latest, self._reported, self._answered = report, None, set(), set()
        super().__init__(stream, settings)

    def h2_stream(self, stream_id):
        self._latest = super().h2_stream(stream_id)
        return self._latest

    def format_head(self, stream_id, fields, end):
        self._answered.add(stream_id)
        return super().format_head(stream_id, fields, end)

    def step(self):
        ended = super().step()
        if (h2_stream := self._latest) and h2_stream.message and h2_stream.id not in self._reported:
            self._reported.add(h2_stream.id)
            self._report(h2_stream.message, self.stream, lambda: h2_stream.id in self._answered)
        return ended


class Origin:
    """One port that takes both TLS, for any name, and plain HTTP. It answers "ok" by default."""

    def __init__(self, authority, address="127.0.0.1", port=0):
        self.requests = []  # each with .stream, whose .tls and .sni say how it came
        self.connections = []
        self.context_for = authority.server_context
        self.answer(reply("ok"))
        self._authority, self._held_links = authority, queue.Queue()
        self._monitor = monitor.current
        self._failures = []
        self._threads = []
        self._changed = threading.Condition()
        self._listener = socket.create_server((address, port), backlog=256)
        self.host, self.port = self._listener.getsockname()
        self.address = f"{self.host}:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def answer(self, script, read_body=True):
        """`script` is bytes to send, or a function of (request, stream) that sends what it likes.

        Without `read_body` it runs as soon as the head has come.
        """
        self._script = script if callable(script) else functools.partial(send_bytes, script)
        self._read_body = read_body

    def hold(self):
        """Leaves requests unanswered, so that the test can write to `origin.wait().stream`."""
        self._script, self._read_body = None, True

    def speak_http2(self):
        """Over TLS. An answer is then a `reply`, or a function of (request, h2_stream)."""
        self.context_for = functools.partial(self._authority.server_context, protocol="h2")
        return self

    def take_link(self, settings=None):
        """After `speak_http2` and `hold`: the next connection, for the test to drive."""
        return _Link(self._report, self._held_links.get(timeout=TIMEOUT), settings)

    def wait(self, count=1):
        """Request number `count`, once it has come."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= count, TIMEOUT)
        assert arrived, f"the origin got only {self.requests}"
        return self.requests[count - 1]

    @property
    def last(self):
        return self.requests[-1]

    def only(self):
        assert len(self.requests) == 1, f"the origin got {self.requests}"
        return self.requests[0]

    @property
    def targets(self):
        return [request.target for request in self.requests]

    @property
    def received(self):
        return b"".join(stream.received for stream in self.connections)

    def close(self):
        if self._listener.fileno() < 0:
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for stream in self.connections:
            stream.shut(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(TIMEOUT)
        for stream in self.connections:
            stream.close()
        if self._failures:
            raise self._failures[0]

    def _accept(self):
        while True:
            try:
                stream = _Stream(self._listener.accept()[0])
            except OSError:
                return
            self.connections.append(stream)
            self._threads.append(threading.Thread(target=self._serve, args=[stream], daemon=True))
            self._threads[-1].start()

    def _serve(self, stream):
        try:
            stream.socket.settimeout(None)
            if stream.socket.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                self._shake_hands(stream)
            stream.socket.settimeout(TIMEOUT)
            if stream.tls and stream.socket.selected_alpn_protocol() == "h2":
                self._serve_http2(stream)
                return
            self._monitor.streams.append(stream)
            while self._exchange(stream):
                pass
            return
        except (Cut, OSError):
            stream.close()
        except Exception as failure:
            self._failures.append(failure)
            stream.close()
        stream.ended.set()

    def _shake_hands(self, stream):
        def choose(sock, name, _):
            stream.sni = name
            sock.context = self.context_for(name or self.host)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose
        stream.tls = True
        stream.start_tls(context, server_side=True, do_handshake_on_connect=False)
        stream.socket.do_handshake()

    def _serve_http2(self, stream):
        if not self._script:
            self._held_links.put(stream)
            return
        link = _Link(self._report, stream)
        while True:
            h2_stream = link.accept()
            self._note(h2_stream.whole() if self._read_body else h2_stream.message)
            self._script(h2_stream.message, h2_stream)

    def _report(self, request, stream, is_answered):
        stream.arrivals.append(monitor.Arrival(self, request, stream.tls, stream.sni, is_answered))
        self._monitor.note_arrival(stream.arrivals[-1])

    def _note(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()

    def _exchange(self, stream):
        request = stream.read_head(Request)
        request.stream = stream
        script, sends = self._script, stream.sends
        self._report(request, stream, lambda: stream.sends > sends)
        if self._read_body:
            stream.read_body(request)
        self._note(request)
        if script:
            script(request, stream)
        return script is not None
