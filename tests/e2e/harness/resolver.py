"""A DNS server that notes each question and can only ever point at loopback."""

import ipaddress
import socket
import struct
import threading

TYPE_OF_VERSION = {4: 1, 6: 28}
NO_SUCH_NAME = 3


def _is_loopback(address):
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Resolver:
    def __init__(self, address="127.0.0.1", port=0):
        self.is_silent = False
        self.queries = []  # (name, type)
        self._names = {}
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.bind((address, port))
        self.address = "%s:%d" % self._socket.getsockname()[:2]
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def point(self, name, *addresses):
        """Successive look-ups get successive addresses; the last one stays."""
        self._names[name] = [ipaddress.ip_address(address) for address in addresses]
        assert all(map(_is_loopback, self._names[name])), "tests stay on loopback"

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while True:
            query, peer = self._socket.recvfrom(4096)
            if not query:
                return
            answer = self._answer(query)
            if not self.is_silent:
                self._socket.sendto(answer, peer)

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode("latin-1"))
            at += 1 + length
        name, kind = ".".join(labels).lower(), int.from_bytes(query[at + 1:at + 3], "big")
        self.queries.append((name, kind))

        addresses, record = self._names.get(name), b""
        if addresses and TYPE_OF_VERSION[addresses[0].version] == kind:
            packed = (addresses.pop(0) if addresses[1:] else addresses[0]).packed
            record = struct.pack(">HHHIH", 0xC00C, kind, 1, 0, len(packed)) + packed
        flags = 0x8180 | (0 if addresses else NO_SUCH_NAME)
        counts = struct.pack(">HHHHH", flags, 1, bool(record), 0, 0)
        return query[:2] + counts + query[12:at + 5] + record
