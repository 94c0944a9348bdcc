"""A client of the console, which knows no more than `postern console` prints."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit

from .wait import TIMEOUT

CONSOLE_ON = {"listen": {"console": "127.0.0.1:0"}}


class Console:
    def __init__(self, link, tls=None):
        self.link = link.strip()
        parts = urlsplit(self.link)
        self.address = ("127.0.0.1", parts.port)
        self.host, self.origin = parts.netloc, f"{parts.scheme}://{parts.netloc}"
        self.token = parts.fragment.removeprefix("token=")
        self.tls = tls

    def call(self, method, path, document=None, **changes):
        """Sends what the page would, but for `changes` to its headers. None leaves one out."""
        body = b"" if document is None else json.dumps(document).encode()
        headers = {"Host": self.host, "Origin": self.origin, "Content-Length": len(body),
                   "Authorization": f"Bearer {self.token}", **changes}
        connection = http.client.HTTPConnection(*self.address, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.connect()
            if self.tls:
                name = urlsplit(self.link).hostname
                connection.sock = self.tls.wrap_socket(connection.sock, server_hostname=name)
            connection.putrequest(method, path, skip_host=True)
            for name, value in headers.items():
                if value is not None:
                    connection.putheader(name, value)
            connection.endheaders(body)
            response = connection.getresponse()
            response.body = response.read()
        return response

    def read(self, path):
        response = self.call("GET", path)
        assert response.status == 200, response.body
        return json.loads(response.body)
