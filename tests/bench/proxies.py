"""The proxies that are compared. A new rival is a function and a row in PROXIES.

Each ends TLS 1.3, puts the real key in the request, sends it over a verified and pooled TLS 1.3
connection, and logs it. mitmproxy has no pool, but keeps a connection for each of the client's.
"""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from client import Entrance, Route, connect_head
from gateway import postern
from machine import PROXY_CORE, daemon, find_program, free_port
from origin import HOST, KEY, SUITE, nginx
from peers import peer
from rounds import Contender
from support import BUILD


@contextlib.contextmanager
def haproxy(directory, origin):
    port, identity = free_port(), origin.identity
    tls = f"ssl ssl-min-ver TLSv1.3 ciphersuites {SUITE}"
    (directory / "haproxy.cfg").write_text(f"""
        global
            nbthread 1
            maxconn 4000
            log stdout format raw local0
        listen bench
            mode http
            log global
            option httplog
            timeout connect 30s
            timeout client 1h
            timeout server 1h
            bind 127.0.0.1:{port} {tls} crt {identity.pem} alpn h2,http/1.1
            http-reuse always
            http-request set-header Authorization "Bearer {KEY}"
            default-server verify required ca-file {identity.ca} verifyhost {HOST}
            server origin 127.0.0.1:{origin.port} {tls} pool-purge-delay 1h
    """.rstrip() + "\n")
    with daemon(directory, PROXY_CORE, port, "haproxy", "-db",
                "-f", directory / "haproxy.cfg") as pid:
        yield Entrance(pid, port, identity.ca)


@contextlib.contextmanager
def nginx_proxy(directory, origin):
    port, identity = free_port(), origin.identity
    with nginx(directory, PROXY_CORE, port, identity, listen="http2", http=f"""
        access_log {directory}/access.log;
        upstream origin {{
            server 127.0.0.1:{origin.port};
            keepalive 64; keepalive_requests 1000000000; keepalive_timeout 1h;
        }}
    """, server=f"""
        location / {{
            proxy_pass https://origin; proxy_http_version 1.1;
            proxy_set_header Connection ""; proxy_set_header Host $host;
            proxy_set_header Authorization "Bearer {KEY}";
            proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name {HOST};
            proxy_ssl_trusted_certificate {identity.ca};
            proxy_buffer_size 16k; proxy_buffers 8 16k; proxy_max_temp_file_size 0;
        }}
    """) as pid:
        yield Entrance(pid, port, identity.ca)


@contextlib.contextmanager
def squid(directory, origin):
    port, identity, authority = free_port(), origin.identity, f"{HOST}:{origin.port}"
    (directory / "hosts").write_text(f"127.0.0.1 {HOST}\n")
    (directory / "squid.conf").write_text(f"""
        http_port 127.0.0.1:{port} ssl-bump tls-cert={identity.pem} generate-host-certificates=off
        ssl_bump bump all
        tls_outgoing_options cafile={identity.ca} default-ca=off
        acl origin dstdomain -n {HOST}
        http_access allow origin
        http_access deny all
        request_header_access Authorization deny all
        request_header_add Authorization "Bearer {KEY}" all
        access_log stdio:{directory}/access.log
        cache deny all
        cache_mem 0
        cache_log /dev/null
        hosts_file {directory}/hosts
        visible_hostname bench
        pid_filename none
        netdb_filename none
        pinger_enable off
        max_filedescriptors 8192
        client_idle_pconn_timeout 1 hour
        server_idle_pconn_timeout 1 hour
        shutdown_lifetime 0 seconds
    """)
    # As root it would change to a user who cannot read the directory.
    unprivileged = ["unshare", "--map-user=1", "--map-group=1"] if os.getuid() == 0 else []
    with daemon(directory, PROXY_CORE, port, *unprivileged, find_program("squid"), "-N", "-d1",
                "-n", f"bench{port}", "-f", directory / "squid.conf") as pid:
        yield Entrance(pid, port, identity.ca,
                       [Route(authority=authority, connect_head=connect_head(authority))])


@contextlib.contextmanager
def mitmproxy(directory, origin):
    """It speaks the client's version of HTTP upstream, and reuses no connection otherwise."""
    port, identity, upstream = free_port(), origin.identity, origin.http2_port or origin.port
    (directory / "addon.py").write_text(
        f"def requestheaders(flow): flow.request.headers['Authorization'] = 'Bearer {KEY}'\n"
        "def responseheaders(flow): flow.response.stream = True\n")
    settings = {"confdir": directory, "certs": identity.pem, "keep_host_header": "true",
                "ssl_verify_upstream_trusted_ca": identity.ca, "connection_strategy": "lazy"}
    with daemon(directory, PROXY_CORE, port, peer("mitmdump"), "--scripts", directory / "addon.py",
                "--mode", f"reverse:https://127.0.0.1:{upstream}@127.0.0.1:{port}",
                *(f"--set={name}={value}" for name, value in settings.items())) as pid:
        yield Entrance(pid, port, identity.ca)


@dataclass(frozen=True, kw_only=True)
class Proxy(Contender):
    program: Callable
    version_flag: str = "-v"
    has_http2: bool = True
    has_pool: bool = True

    def version_command(self):
        return [self.program(), self.version_flag]


PROXIES = {
    "Postern": Proxy(postern, program=lambda: BUILD / "postern", version_flag="--version"),
    "HAProxy": Proxy(haproxy, program=lambda: find_program("haproxy")),
    "nginx": Proxy(nginx_proxy, program=lambda: find_program("nginx")),
    "Squid": Proxy(squid, 0.3, program=lambda: find_program("squid"), has_http2=False),
    "mitmproxy": Proxy(mitmproxy, 0.02, program=lambda: peer("mitmdump"), version_flag="--version",
                       has_pool=False),
}
