"""Postern as it is measured: with rules, injection, scrubbing and the audit log on."""

import base64
import contextlib
import http.client
import json
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit

from client import Entrance, Route, connect_head
from machine import PROXY_CORE, pinned
from origin import host, key
from support import Failure, Gateway


def policy(origin, credentials=1, rules=1, agent=None, **more):
    """One agent has all the rules and credentials. Each credential has a host of its own."""
    hosts = [host(number) for number in range(credentials)]
    others = [f"GET,POST {hosts[number % credentials]}/v1/area{number}/*/items/**"
              for number in range(rules - credentials)]
    denied = len(others) // 10
    entries = {f"api{number}": {"from": f"env:KEY{number}", "hosts": [name]}
               for number, name in enumerate(hosts)}
    entries["api0"]["env"] = "API_KEY"
    return {
        "version": 1,
        "credentials": entries,
        "agents": {"bench": {"credentials": list(entries), "deny": others[:denied],
                             "allow": others[denied:] + [f"GET {name}/v1/*" for name in hosts],
                             **(agent or {})}},
        "network": {"pin": {name: f"127.0.0.1:{origin.port}" for name in hosts},
                    "trust": [str(origin.identity.ca)]},
        # They are still counted, but one session here does the work of many.
        "limits": {"head_timeout": "1h", "idle_timeout": "1h", "rate": 10_000_000,
                   "audit_bytes": "1T", "tokens": 10_000_000},
        **more,
    }


def post(socket_file, path, body):
    with contextlib.closing(http.client.HTTPConnection("postern.internal")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(socket_file))
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 201:
            raise Failure(f"POST {path} failed: {response.read().decode()}")
        return json.load(response)


class Instance:
    def __init__(self, gateway, pid):
        self.pid = pid
        self.admin = next(gateway.state.glob("instances/*/admin.sock"))

    def session(self):
        """The environment of a new session."""
        return post(self.admin, "/v1/sessions", {"agent": "bench"})["env"]

    def route(self, env, number):
        """The first credential has a placeholder, and the others need a minted token."""
        token = env["API_KEY"]
        if number:
            wish = {"credential": f"api{number}", "ttl": 900}
            token = post(env["POSTERN_SOCKET"], "/v1/tokens", wish)["token"]
        url = urlsplit(env["HTTPS_PROXY"])
        login = base64.b64encode(unquote(f"{url.username}:{url.password}").encode()).decode()
        return Route(host(number), host(number), token,
                     connect_head(f"{host(number)}:443", f"Proxy-Authorization: Basic {login}"))

    def entrance(self, sessions=1, credentials=1):
        """Has a route for each session or each credential, whichever are more."""
        envs = [self.session() for _ in range(sessions)]
        routes = [self.route(envs[number % sessions], number % credentials)
                  for number in range(max(sessions, credentials))]
        return Entrance(self.pid, urlsplit(envs[0]["HTTPS_PROXY"]).port,
                        Path(envs[0]["SSL_CERT_FILE"]), routes, envs[0]["POSTERN_SOCKET"])


@contextlib.contextmanager
def instance(directory, settings):
    gateway = Gateway(directory, json.dumps(settings, indent=1))
    secrets = {f"KEY{number}": key(number) for number in range(len(settings["credentials"]))}
    with gateway.serve(secrets, pinned(PROXY_CORE)) as process:
        yield Instance(gateway, process.pid)
    gateway.run("audit", "verify")


@contextlib.contextmanager
def postern(directory, origin, sessions=1, credentials=1, **settings):
    with instance(directory, policy(origin, credentials, **settings)) as running:
        yield running.entrance(sessions, credentials)
