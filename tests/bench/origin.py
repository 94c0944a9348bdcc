"""The origin, which answers only requests that carry their host's real key."""

import base64
import contextlib
import json
import random
import string
from dataclasses import dataclass
from pathlib import Path

from machine import LOAD_CORE, daemon, free_port
from support import Identity

DOMAIN = "bench.example"
# One suite everywhere, so that no proxy is measured with a cheaper cipher than another.
SUITE = "TLS_AES_256_GCM_SHA384"
MOST_HOSTS = 2000
MIB = 1 << 20
LARGE = 16 * MIB


def host(number):
    return f"api{number}.{DOMAIN}"


def key(number):
    letters = random.Random(number).choices(string.ascii_letters + string.digits, k=40)
    return "sk-bench-" + "".join(letters)


HOST, KEY = host(0), key(0)


def records(size):
    """JSON like an API's: ids, hashes, URLs, times and prose."""
    chance = random.Random(0)
    words = ("the of a to request agent returns value error when file is not in with for build "
             "test configuration \"quoted\" line\n repository should update dependency").split(" ")
    return json.dumps([{
        "id": chance.randrange(10**9), "sha": chance.randbytes(20).hex(), "draft": False,
        "url": f"https://{HOST}/repos/acme/{chance.choice(words[:12])}/issues/{number}",
        "created_at": f"2024-05-{chance.randrange(10, 29)}T12:{chance.randrange(10, 60)}:00Z",
        "body": " ".join(chance.choices(words, k=chance.randrange(5, 60))),
    } for number in range(size // 250)], separators=(",", ":")).encode()[:size]


BODIES = {
    "small": lambda: records(1024),
    "reused": lambda: b"The connection has carried a request before.",
    "random": lambda: random.Random(0).randbytes(LARGE),
    "json": lambda: records(MIB) * (LARGE // MIB),
    "base64": lambda: base64.b64encode(random.Random(0).randbytes(LARGE // 4 * 3)),
}


@dataclass(frozen=True)
class Origin:
    port: int
    identity: Identity
    root: Path
    # The first port has only HTTP/1.1.
    http2_port: int | None = None

    def body(self, name):
        """The file that the origin serves as /v1/NAME."""
        file = self.root / "v1" / name
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(BODIES[name]())
        return file


@contextlib.contextmanager
def nginx(directory, core, port, identity, http, server, listen=""):
    scratch = "".join(f"{kind}_temp_path {directory}/{kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {directory}/nginx.pid; error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            {scratch}
            keepalive_requests 1000000000; keepalive_timeout 1h; client_header_timeout 1h;
            {http}
            server {{
                listen 127.0.0.1:{port} ssl {listen};
                ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites {SUITE};
                ssl_certificate {identity.pem}; ssl_certificate_key {identity.pem};
                {server}
            }}
        }}
    """)
    with daemon(directory, core, port, "nginx", "-e", "stderr",
                "-c", directory / "nginx.conf") as pid:
        yield pid


@contextlib.contextmanager
def file_origin(directory, identity):
    port, http2_port = free_port(), free_port()
    while http2_port == port:
        http2_port = free_port()
    keys = "".join(f'{host(number)} "Bearer {key(number)}";' for number in range(MOST_HOSTS))
    with nginx(directory, LOAD_CORE, port, identity,
               "access_log off; open_file_cache max=8; default_type application/json;"
               "map_hash_max_size 32768; map_hash_bucket_size 256;"
               f"map $host $wanted {{ default none; {keys} }}",
               f"listen 127.0.0.1:{http2_port} ssl http2; root {directory};"
               "if ($http_authorization != $wanted) { return 401; }"
               "location = /v1/reused { if ($connection_requests = 1) { return 409; } }"):
        yield Origin(port, identity, directory, http2_port)
