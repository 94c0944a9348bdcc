"""Content scanning's false alarms and cost, on the files of installed Debian packages.

Each text file goes through a real gateway to an origin that echoes it, and the audit log says what
was found. The cost is the gateway's CPU time, with scanning on and off.
"""

import collections
import contextlib
import gzip
import http.client
import http.server
import json
import random
import subprocess
import threading
from base64 import b64encode
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from figure import Figure
from machine import PROXY_CORE, cpu_seconds, pinned
from support import Failure, Gateway

HOST = "echo.example.test"
MIB = 1 << 20
CORPORA = {"docs": "/usr/share/doc/", "C headers": "/usr/include/", "Python": "/usr/lib/python3",
           "Perl": "/usr/share/perl"}
AGENTS = """
    plain: {allow: &echo ["http://HOST"]}
    both: {allow: *echo, scan: {requests: log, responses: log}}
    requests: {allow: *echo, scan: {requests: log}}
    responses: {allow: *echo, scan: {responses: log}}
    own: {allow: *echo, scan: {requests: log, patterns: {own: '\\bemp-\\d{6}\\b'}}}
""".replace("HOST", HOST)
COSTS = {"no scanning": "plain", "requests": "requests", "responses": "responses",
         "requests, own pattern": "own"}


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


@contextlib.contextmanager
def serve(directory):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        gateway = Gateway(directory, f"version: 1\nagents:{AGENTS}"
                          f"network: {{pin: {{{HOST}: '127.0.0.1:{origin.server_port}'}}}}\n")
        with gateway.serve({}, pinned(PROXY_CORE)) as process:
            yield gateway, process.pid
        origin.shutdown()


def sender(gateway, agent):
    url = urlsplit(gateway.session_env(agent)["HTTP_PROXY"])
    login = b64encode(unquote(f"{url.username}:{url.password}").encode()).decode()
    connection = http.client.HTTPConnection(url.hostname, url.port)

    def send(path, body):
        connection.request("POST", f"http://{HOST}/{path}", body,
                           {"Proxy-Authorization": f"Basic {login}"})
        if connection.getresponse().read() != body:
            raise Failure(f"/{path} did not come back")

    return send


def packaged_files():
    """Only what a package has installed, so that nothing of this machine's own is read."""
    listing = subprocess.run(["dpkg-query", "-W", "-f", "${Package}\n${db-fsys:Files}"],
                             capture_output=True, text=True, check=True).stdout
    owners, package = {}, None
    for line in listing.splitlines():
        if line.startswith(" "):
            owners[line.strip()] = package
        else:
            package = line
    return owners


def texts(owners, prefix, every):
    for path in map(Path, [name for name in owners if name.startswith(prefix)][::every]):
        with contextlib.suppress(OSError, UnicodeError):
            if not path.is_symlink():
                data = path.read_bytes()
                data = gzip.decompress(data) if path.suffix == ".gz" else data
                if data.decode() and b"\0" not in data:
                    yield str(path), data


def alarms(gateway):
    """Pairs of a request's path and a pattern."""
    paths = {}
    for log in sorted(gateway.state.glob("audit/**/*.jsonl")):
        for record in map(json.loads, log.read_text().splitlines()):
            if record["event"] == "request":
                paths[record["id"]] = record["path"]
            elif record["event"] == "scan":
                yield paths[record["id"]], record["pattern"]


def report_alarms(gateway, every):
    """Tries one file in `every`, and returns a sample of the texts."""
    owners, send, sent, sample = packaged_files(), sender(gateway, "both"), [], []
    print(f"False alarms of content scanning\n\n  {'':12}{'packages':>10}{'files':>8}{'MiB':>6}")
    for corpus, prefix in CORPORA.items():
        first, size = len(sent), 0
        for path, data in texts(owners, prefix, every):
            send(len(sent), data)
            sent.append(path)
            size += len(data)
            if len(sent) % 8 == 1:
                sample.append(data[:MIB // 8])
        packages = collections.Counter(owners[path] for path in sent[first:])
        most = ", ".join(name for name, _ in packages.most_common(4))
        print(f"  {corpus:12}{len(packages):10}{len(sent) - first:8}{size // MIB:6}  most: {most}")
    print()
    for pattern, path in sorted((name, sent[int(at[1:])]) for at, name in alarms(gateway)):
        print(f"  {pattern:22}{owners[path]:28}{path}")
    print()
    return sample


def scan(bench):
    def cost(send, body):
        count, before = bench.scaled(32 * MIB / len(body)), cpu_seconds(pid)
        for _ in range(count):
            send("", body)
        return (cpu_seconds(pid) - before) * 1024 * MIB / (count * len(body))

    with bench.directory() as directory, serve(Path(directory)) as (gateway, pid):
        sample = report_alarms(gateway, every=max(1, round(1 / bench.options.scale)))
        random.Random(0).shuffle(sample)
        text = b"".join(sample)[:4 * MIB].decode(errors="ignore")
        senders = {name: sender(gateway, agent) for name, agent in COSTS.items()}
        for name, body in (("text in JSON", json.dumps(text).encode()),
                           ("random bytes", random.Random(0).randbytes(4 * MIB))):
            yield Figure(f"CPU per GiB echoed, {name}", "s", bench.take_turns(
                {way: partial(cost, send, body) for way, send in senders.items()}))
