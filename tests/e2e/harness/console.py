"""A client of the console, which knows no more than `postern console` prints."""

import contextlib
import http.client
import json
import re
import subprocess
from datetime import datetime, timezone
from urllib.parse import urlsplit

from .gateway import BUILD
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

    def read(self, path, document=None):
        response = self.call("GET" if document is None else "POST", path, document)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def instance(self):
        only, = self.read("/v1/instances")["instances"]
        return only


class Search:
    """A search of the log, kept up to date as the page does it."""

    def __init__(self, console, **wanted):
        self.console, self.filter, self.progress, self.found = console, wanted, {}, {}

    def step(self, older=0):
        self.progress = self.console.read("/v1/search", {
            "filter": self.filter, "cursor": self.progress.get("cursor"), "older": older,
            "newer": True})
        rows = {**({} if self.progress["is_new"] else self.found), **self.progress["rows"]}
        self.found = {key: row for key, row in rows.items() if row["matches"]}
        return self

    def finish(self):
        for _ in range(1000):
            if self.step(10**6).progress["is_complete"] and not self.progress["is_behind"]:
                return self
        raise AssertionError("the search does not end")

    @property
    def rows(self):
        """Oldest first."""
        return sorted(self.found.values(), key=lambda row: (row["request"]["time"], row["id"]))

    @property
    def paths(self):
        return [row["request"]["path"] for row in self.rows]

    @property
    def outcomes(self):
        return {row["request"]["path"]: row["outcome"] for row in self.rows}


def serve_console(gateway, *arguments, program=(BUILD / "postern",)):
    """Starts `postern console --serve`. Returns the process and its link."""
    process = subprocess.Popen([*program, "console", "--serve", *arguments], text=True,
                               env=gateway._environment(gateway.env), stdin=subprocess.DEVNULL,
                               stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def end():
        """The gateway then looks for secrets and sanitizers' reports in the output."""
        with process:
            process.kill()
            gateway._output.append("" if process.stdout.closed else process.stdout.read())

    gateway.cleanup.callback(end)
    origin = re.search(r"the console is at (\S+);", process.stdout.readline()).group(1)
    links = json.loads(gateway.run("console", "--json").stdout)
    link, = [each["url"] for each in links if each["url"].startswith(f"{origin}/")]
    return process, link


def write_chain(state, instance, records, file=1):
    """A file of the log with these (seconds since 1970, event, fields). Its hashes are made up."""
    def stamp(seconds):
        moment = datetime.fromtimestamp(seconds, timezone.utc)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    path = state / "audit" / f"20200101T000000000Z-{instance}.{file:06}.jsonl"
    path.parent.mkdir(0o700, exist_ok=True)
    with path.open("w") as out:
        for seconds, event, fields in records:
            record = {"time": stamp(seconds), "event": event, **fields, "hash": "0" * 64}
            out.write(json.dumps(record, separators=(",", ":")) + "\n")
    return path


def exchange_records(seconds, path, **fields):
    """The two records of a request, for `write_chain`."""
    key = {"id": f"req_{seconds}{path[:40]}"}
    request = {**key, "session": "0123456789ab", "agent": "old", "method": "GET", "scheme": "https",
               "host": "old.example.test", "port": 443, "path": path, "verdict": "allow", **fields}
    response = {**key, "status": 200, "bytes_sent": 0, "bytes_received": 2, "ms": 1,
                "error": fields.get("error")}
    return [(seconds, "request", request), (seconds, "response", response)]
