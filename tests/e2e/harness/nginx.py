"""A real nginx that serves an API to the holder of the real key and to nobody else."""

import collections
import json
import os
import shutil
import socket
import subprocess

from . import monitor
from .policy import API, SECRET
from .wait import TIMEOUT
from .wire import Request, format_head

# nginx can log only the headers that it is told the names of.
LOGGED_HEADERS = ("Host", "Authorization", "X-Api-Key", "Cookie", "User-Agent", "Accept")
# A load test repeats one request, and to check each would take longer than the test.
REPEATS_CHECKED = 1000
LOG_FORMAT = json.dumps(["$request", "$ssl_server_name", *(
    "$http_" + name.lower().replace("-", "_") for name in LOGGED_HEADERS)])
CONFIG = """
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    log_format requests escape=json '{log_format}';
    access_log requests.log requests;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    server {{
        listen {address} ssl{http2};
        ssl_certificate {certificate};
        ssl_certificate_key {certificate};
        gzip on;
        gzip_min_length 1;
        gzip_types *;
        if ($http_authorization != "Bearer {secret}") {{ return 401 "wrong key"; }}
        location = /v1/hello {{ return 200 "hello, $request_method"; }}
        location = /v1/echo {{ return 200 "you sent $http_authorization"; }}
    }}
}}
"""


class Nginx:
    def __init__(self, directory, authority, http2=False, template=CONFIG, hosts=(API,)):
        program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "nginx is not installed"
        self._log, self._monitor = directory / "requests.log", monitor.current
        # It inherits a socket that already listens, so there is no port to race for and no wait.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            self.host, self.port = listener.getsockname()
            self.address = f"{self.host}:{self.port}"
            config = directory / "nginx.conf"
            config.write_text(template.format(address=self.address, secret=SECRET,
                                              http2=" http2" * http2, log_format=LOG_FORMAT,
                                              certificate=authority.issue(*hosts)))
            self._process = subprocess.Popen(
                [program, "-p", directory, "-c", config, "-e", "stderr"],
                env={"NGINX": f"{listener.fileno()};"}, pass_fds=[listener.fileno()])

    def close(self):
        self._process.terminate()
        self._process.wait(TIMEOUT)
        # The monitor hears of these only now, so it cannot check that their records came first.
        lines = self._log.read_text("latin-1").splitlines() if self._log.exists() else ()
        counts = collections.Counter(lines)
        for line in (each for each in counts for _ in range(min(counts[each], REPEATS_CHECKED))):
            first_line, sni, *values = json.loads(line)
            if first_line:
                request = Request(format_head(first_line, list(zip(LOGGED_HEADERS, values))))
                self._monitor.note_arrival(monitor.Arrival(self, request, True, sni))
