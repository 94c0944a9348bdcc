"""Connections that are made inside `postern run` with no proxy setting, for the test to use."""

import json
import socket
import ssl

from .client import Connection, Session
from .wait import TIMEOUT

# It resolves and connects as any program would, and hands each socket out on its standard input.
DIALLER = """
import json, os, socket
test = socket.socket(fileno=0)
ours = "".join(open(os.environ["SSL_CERT_FILE"]).read().partition("-----BEGIN")[1:])
test.send(json.dumps([dict(os.environ), ours]).encode())
while wanted := test.recv(1000):
    with socket.create_connection(tuple(json.loads(wanted))) as made:
        socket.send_fds(test, [b"."], [made.fileno()])
"""


class CapturedSession(Session):
    def __init__(self, box):
        self._dialler, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            run = box.start("/usr/bin/python3", "-c", DIALLER, stdin=theirs)
        box.gateway.cleanup.callback(self._stop, run)
        self._dialler.settimeout(TIMEOUT)
        said = self._dialler.recv(1 << 20)
        assert said, run.stderr.read()
        env, self._trusted = json.loads(said)
        [made] = box.gateway.records("session_new")
        super().__init__(box.gateway, {"id": made["session"], "socket": None, "env": env})

    def _stop(self, run):
        self._dialler.close()
        said = run.communicate(timeout=TIMEOUT)[1]
        assert run.returncode == 0 and "died" not in said and "Sanitizer" not in said, said

    def tls_context(self):
        return ssl.create_default_context(cadata=self._trusted)

    def open_tunnel(self, host, port, listener=None):
        self._dialler.send(json.dumps([host, port]).encode())
        [descriptor] = socket.recv_fds(self._dialler, 1, 1)[1]
        return self.gateway.cleanup.enter_context(Connection(socket.socket(fileno=descriptor)))
