"""An origin that streams events as a model does: a few words at a time, with pauses between."""

import contextlib
import http.server
import json
import os
import ssl
import threading
import time

from machine import LOAD_CORE
from origin import KEY, Origin

PAUSE_SECONDS = 0.001
EVENT = b"event: content_block_delta\ndata: %b\n\n" % json.dumps(
    {"type": "content_block_delta", "index": 0, "delta": {"text": " a few words"}}).encode()


class Stream(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self.send_error(401)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                         b"X-Accel-Buffering: no\r\nTransfer-Encoding: chunked\r\n\r\n")
        for _ in range(self.server.count):
            time.sleep(PAUSE_SECONDS)
            event = b"id: %d\n%b" % (time.monotonic_ns(), EVENT)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        # Some proxies reset their idle connections when they stop.
        with contextlib.suppress(OSError):
            super().handle()


@contextlib.contextmanager
def event_origin(directory, identity, count):
    """It answers /v1/events with `count` events."""
    def serve():
        os.sched_setaffinity(threading.get_native_id(), [LOAD_CORE])
        server.serve_forever(0.05)

    (directory / "v1").mkdir()
    (directory / "v1/events").write_bytes(EVENT * count)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    context.load_cert_chain(identity.pem)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stream) as server:
        server.socket, server.count = context.wrap_socket(server.socket, server_side=True), count
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield Origin(server.server_port, identity, directory)
        finally:
            server.shutdown()
