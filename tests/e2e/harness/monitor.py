"""Checks, after every test, all that the test's origins received.

P2: a secret is only in a place that the test's policy declares, on that credential's hosts.
P6: the audit log had each request's record when the request's head arrived.

A test that sends a secret itself, or calls an origin with no gateway, says so with the `monitor`
fixture: see `expect_secret` and `expect_unrecorded`.
"""

import base64
import collections
import contextlib
import functools
import json
import math
import os
import re
import shlex
import string
import sys
import threading
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from . import declared
from .declared import DEFAULT_PORTS, VIA, Target, flag_values, host_name

# A source's value counts as a secret from this length on, since a shorter one may be a plain word
# that a test also sends as text. A gateway's canaries always count.
SHORTEST_SECRET = 12
# The log cuts text at 8 KiB, after escaping it.
COMPARED_PATH = 1024
LONGEST_INFLATED = 1 << 24
AFTER_HEAD = ("body", "trailer")
TOKEN = re.compile(r"pst_[A-Za-z0-9*]+")

current = None  # the running test's Monitor


@dataclass
class Arrival:
    """A request at an origin. Its body may still be on its way."""

    server: object  # has .host and .port
    request: object
    is_tls: bool
    sni: str
    is_answered: object = lambda: True
    record: int = None  # the number of its `request` record, among those read

    @functools.cached_property
    def target(self):
        request, scheme = self.request, "https" if self.is_tls else "http"
        authority, path = (request.all("Host") or [""])[0], request.target.partition("?")[0]
        if request.method == "CONNECT":
            authority, path = path, ""
        elif absolute := re.match(r"(\w+)://([^/]*)(.*)", path):
            scheme, authority, path = absolute.groups()
        name, port = re.fullmatch(r"(.*?)(?::(\d+))?", authority).groups()
        return Target(request.method, scheme, host_name(name), int(port or DEFAULT_PORTS[scheme]),
                      path)

    @property
    def proxy(self):
        """The server itself, if the request takes it for an HTTP proxy."""
        if self.request.target.startswith(("/", "*")):
            return None
        return Target(self.request.method, "https" if self.is_tls else "http",
                      self.sni or self.server.host, self.server.port, "/")

    def __str__(self):
        target = self.target
        return f"{target.method} {target.scheme}://{target.host}:{target.port}{target.path[:200]}"


@dataclass
class _Policy:
    text: bytes
    path: Path
    until: float = math.inf  # a reload replaced it when this many records had been written


@dataclass
class _Expected:
    what: tuple
    count: int = 1
    seen: list = field(default_factory=list)


def _record_key(method, scheme, host, port, path):
    """The log masks the tokens in a path, and decodes some of its escapes."""
    path = TOKEN.sub("pst_", unquote(path, "latin-1"))
    # Over plain HTTP, a Host header may spell loopback in another way than the rule does.
    host = host_name(host)
    if scheme == "http" and host in ("127.0.0.1", "::1", "0.0.0.0"):
        host = "localhost"
    return method, scheme, host, port, path[:COMPARED_PATH]


@functools.lru_cache(4096)
def _forms(secret):
    """As it is, in a JSON string, and the middle of its base64 at each alignment."""
    raw = secret.encode(errors="surrogateescape")
    forms = {raw, json.dumps(secret)[1:-1].encode()}
    for shift in range(3):
        whole = (len(raw) + shift) // 3 * 4
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.add(encode(bytes(shift) + raw)[4 if shift else 0:whole])
    return [form for form in forms if len(form) >= min(len(raw), 8)]


def secrets_in(data, secrets):
    if not secrets:
        return set()
    data = data.encode("latin-1") if isinstance(data, str) else bytes(data)
    readings = {data}
    if b"%" in data or b"+" in data:
        readings |= {unquote_to_bytes(data), unquote_to_bytes(data.replace(b"+", b" "))}
    return {secret for secret in secrets
            if any(form in reading for form in _forms(secret) for reading in readings)}


def _comes_from(secret, value):
    """A canary may be one line of a key file, or a password that is encoded for Basic."""
    if "\n" in value:
        return secret in value
    return secret == value or value not in secret and bool(secrets_in(secret.encode(), {value}))


def _parts(request):
    """(place, text) for all of a request."""
    path, _, query = request.target.partition("?")
    yield "path", f"{request.method} {path}"
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        yield "name", name
        yield f"query:{unquote_to_bytes(name).decode('latin-1')}", value
    for name, value in request.headers:
        yield "name", name
        yield f"header:{name.lower()}", value
    for name, value in request.trailers:
        yield "trailer", f"{name}: {value}"
    yield "body", request.body
    if request.all("Content-Encoding"):
        with contextlib.suppress(zlib.error):  # gzip or deflate, as far as it has come
            yield "body", zlib.decompressobj(47).decompress(request.body, LONGEST_INFLATED)


def _unmasked(frames):
    """The payloads of a WebSocket client's frames (RFC 6455, 5.2)."""
    payloads, at = bytearray(), 0
    while at + 2 <= len(frames):
        length, at = frames[at + 1] & 0x7f, at + 2
        if width := {126: 2, 127: 8}.get(length):
            length, at = int.from_bytes(frames[at:at + width], "big"), at + width
        mask, payload = frames[at:at + 4], frames[at + 4:at + 4 + length]
        payloads += bytes(byte ^ mask[i % 4] for i, byte in enumerate(payload))
        at += 4 + length
    return payloads


class Monitor:
    def __init__(self):
        self.gateways, self.arrivals = [], []
        self.streams = []  # of HTTP/1.1 origins, each with .arrivals and .received
        self._lock = threading.RLock()
        self._policies, self._flags = [], {()}
        self._values = collections.defaultdict(set)  # by source, all that it has held
        self._states, self._offsets = set(), {}
        self._unclaimed = collections.defaultdict(collections.deque)  # record numbers, by key
        self._claimed = collections.defaultdict(list)  # arrivals that may be retried, by key
        self._tunnels, self._recorded_hosts, self._record_count = [], set(), 0
        self._expected_secrets, self._expected_unrecorded = [], []

    # What a test may say.

    def expect_secret(self, secret, place, path="/"):
        """The test itself sends `secret` in `place` (as in `_parts`) of a request for `path`."""
        self._expected_secrets.append(_Expected((secret, place, path)))

    def expect_unrecorded(self, method, path, count=1):
        """Exactly this many such requests do not come through a gateway, or lose their record."""
        self._expected_unrecorded.append(_Expected((method, path), count))

    def add_policy(self, text, path=Path("/")):
        """For a policy that is in no file of this machine's, such as a container's."""
        with self._lock:
            text = text.encode() if isinstance(text, str) else text
            if not any((each.text, each.path, each.until) == (text, path, math.inf)
                       for each in self._policies):
                self._policies.append(_Policy(text, path))

    def add_state(self, path):
        """For a state directory that no command line, variable or Gateway names."""
        with self._lock:
            self._states.add(Path(path))

    def add_value(self, source, value):
        """For a source that cannot be read from here, such as "systemd:api-key"."""
        self._values[source].add(value)

    # What the harness tells it.

    def read_policy(self, path):
        with contextlib.suppress(OSError):
            if Path(path).is_file():
                self.add_policy(Path(path).read_bytes(), Path(path))

    def note_reload(self, path):
        """Requests that are recorded from here on must follow the policy that `path` has now."""
        with self._lock:
            self._read_logs()
            for policy in self._policies:
                if policy.path == path:
                    policy.until = min(policy.until, self._record_count)
            self.read_policy(path)

    def note_command(self, arguments, cwd, env):
        """Any program that the test starts may be, or may start, `postern`."""
        cwd, env = Path(os.fsdecode(cwd or ".")), dict(env or {})
        words = []
        for argument in map(os.fsdecode, arguments):
            words.append(argument)
            if re.search(r"postern\S* .*--", argument, re.DOTALL):
                with contextlib.suppress(ValueError):
                    words += shlex.split(string.Template(argument).safe_substitute(env))
        env.update(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word))
        with self._lock:
            for name, value in env.items():
                self.add_value(f"env:{os.fsdecode(name)}", os.fsdecode(value))
            self._flags.add(tuple(f"{flag}={value}" for flag in ("--secret", "--service")
                                  for value in flag_values(words, flag)))
            home = Path(env.get("HOME", "/nonexistent"))
            for path in (*flag_values(words, "--state"),
                         env.get("POSTERN_STATE") or home / ".local/state/postern"):
                self.add_state(cwd / path)
            for path in (*flag_values(words, "--config"),
                         env.get("POSTERN_CONFIG") or home / ".config/postern/postern.yaml"):
                self.read_policy(cwd / path)

    def note_arrival(self, arrival):
        with self._lock:
            self._read_logs()
            self.arrivals.append(arrival)
            self._claim_record(arrival)

    def note_end(self, gateway):
        """Keeps what the check needs from a gateway's home, which is about to be removed."""
        with self._lock:
            self.read_policy(gateway.config)
            self._read_logs()
            if self.arrivals or self.streams:
                self._read_source_files()

    # P6

    def _read_logs(self):
        for state in self._states | {gateway.state for gateway in self.gateways}:
            with contextlib.suppress(OSError):
                for name in sorted(os.listdir(state / "audit")):
                    if name.endswith(".jsonl"):
                        self._read_log(name, f"{state}/audit/{name}")

    def _read_log(self, name, path):
        """Offsets go by name, so that a copy of a log file adds no records."""
        offset = self._offsets.get(name, 0)
        with contextlib.suppress(OSError):
            if os.stat(path).st_size <= offset:
                return
            with open(path, "rb") as file:
                file.seek(offset)
                *lines, _ = file.read().split(b"\n")
            self._offsets[name] = offset + sum(len(line) + 1 for line in lines)
            for line in lines:
                if b'"event":"request"' in line or b'"event":"resend"' in line:
                    with contextlib.suppress(ValueError, KeyError):
                        self._add_record(json.loads(line))

    def _add_record(self, record):
        if record["event"] == "request" and record["verdict"] != "allow":
            return
        self._recorded_hosts.add((host_name(record["host"]), record["port"]))
        if record["scheme"] == "tcp":
            self._tunnels.append((host_name(record["host"]), record["port"]))
        else:
            key = _record_key(*(record[name] for name in "method scheme host port path".split()))
            self._unclaimed[key].append(self._record_count)
        self._record_count += 1

    def _claim_record(self, arrival):
        """A record serves one request, and its retries if the origin left it unanswered."""
        key = _record_key(*vars(arrival.target).values())
        if self._unclaimed[key]:
            # The newest, since older ones may be of requests that never reached an origin.
            arrival.record = self._unclaimed[key].pop()
        elif earlier := next((each for each in self._claimed[key] if not each.is_answered()), None):
            self._claimed[key].remove(earlier)
            arrival.record = earlier.record
        else:
            return
        self._claimed[key].append(arrival)

    def _is_tunnelled(self, arrival, pins):
        """Whether the log has a tunnel to this server. What goes through one has no records."""
        address = f"{arrival.server.host}:{arrival.server.port}"
        return any(port == arrival.server.port or (host, address) in pins
                   or (f"{host}:{port}", address) in pins for host, port in self._tunnels)

    # P2

    def _grants(self):
        """[(policy, its grants)]. A run needs no file, so an empty policy is among them."""
        return [(policy, {grant for flags in self._flags
                          for grant in declared.grants(_parsed(policy.text), flags)})
                for policy in (_Policy(b"", Path("/")), *self._policies)]

    def _read_source_files(self):
        for policy, grants in self._grants():
            for source in {source for grant in grants for source in grant.sources}:
                kind, _, name = source.partition(":")
                name, _, key = name.partition("#") if kind == "dotenv" else (name, "", "")
                path = policy.path.parent / name
                with contextlib.suppress(OSError, ValueError):
                    if kind in ("file", "dotenv") and path.is_file():
                        text = path.read_text(errors="replace")
                        lines = re.findall(rf"(?m)^\W*(?:export )?{re.escape(key)} *=(.*)", text)
                        for value in lines if key else [text]:
                            self.add_value(source, value.strip().strip("\"'"))

    def _owners(self, grants):
        """For each secret, the owners whose sources are known to have held it."""
        held = {(grant.owner, value) for grant in grants for source in grant.sources
                for value in self._values.get(source, ())}
        secrets = {canary for gateway in self.gateways for canary in gateway.canaries}
        secrets |= {value.strip() for _, value in held if len(value.strip()) >= SHORTEST_SECRET}
        return {secret: {owner for owner, value in held if _comes_from(secret, value.strip())}
                for secret in secrets if secret}

    @staticmethod
    def _is_declared(owners, place, target, grants):
        """A secret that no variable or file is known to have held may be any other source's."""
        return any(
            place in grant.places and grant.covers(target)
            and (grant.owner in owners if owners else
                 not grant.sources or not all(text.startswith("env:") for text in grant.sources))
            for grant in grants)

    def _check_secrets(self, arrival, found, owners, grants):
        """`found` has (secret, place), and `grants` are those in force."""
        target = arrival.target
        grants = [grant for grant in grants if arrival.record is None or not grant.is_own_call]
        for secret, place in found:
            whose = " or ".join(sorted(owners[secret])) or "a credential"
            if expected := [each for each in self._expected_secrets
                            if each.what == (secret, place, target.path)]:
                expected[0].seen.append(arrival)
                continue
            receiver = arrival.proxy if place == "header:proxy-authorization" else target
            if not receiver or not self._is_declared(owners[secret], place, receiver, grants):
                yield f"P2: {arrival} has the secret of {whose} in {place}"
            elif arrival.sni and host_name(arrival.sni) != receiver.host:
                yield f"P2: {arrival} has the secret of {whose}, on a connection to {arrival.sni}"

    def _outside_messages(self, secrets):
        """(stream, secrets) for bytes that no parsed request holds: cut bodies, WebSockets."""
        for stream in self.streams:
            rest = bytes(stream.received)
            for arrival in stream.arrivals:
                rest = rest.replace(arrival.request.head, b"", 1)
            if any(each.request.all("Upgrade") for each in stream.arrivals):
                rest += _unmasked(rest)
            found = secrets_in(rest, secrets)
            for arrival in stream.arrivals if found else ():
                request = arrival.request
                found -= secrets_in(request.body + repr(request.trailers).encode(), found)
            if found:
                yield stream, found

    def faults(self):
        """A sentence for each broken promise, and for each exception that the test did not need."""
        if not (self.arrivals or self.streams or self._expected_secrets
                or self._expected_unrecorded):
            return []
        for expected in self._expected_secrets + self._expected_unrecorded:
            expected.seen.clear()
        for gateway in self.gateways:
            self.read_policy(gateway.config)
        self._read_source_files()
        policies = self._grants()
        every_grant = {grant for _, grants in policies for grant in grants}
        owners = self._owners(every_grant)
        pins = {(str(host).lower(), str(address)) for policy, _ in policies
                for host, address in declared.pins(_parsed(policy.text)).items()}
        faults, extra = [], collections.defaultdict(set)

        for stream, found in self._outside_messages(owners):
            if stream.arrivals:
                extra[id(stream.arrivals[-1])] = {(secret, "body") for secret in found}
            else:
                faults.append("P2: a secret came in bytes that are no request")

        for arrival in self.arrivals:
            if arrival.record is None:
                faults += self._check_unrecorded(arrival, every_grant, pins)
            request = arrival.request
            inside = secrets_in(request.head, owners)
            found = {(secret, place) for place, text in _parts(request)
                     for secret in secrets_in(text, owners if place in AFTER_HEAD else inside)}
            # One that spans two parts, such as a secret with & in it that was not escaped.
            found |= {(secret, "head") for secret in inside - {secret for secret, _ in found}}
            in_force = {grant for policy, grants in policies for grant in grants
                        if (arrival.record or 0) < policy.until or arrival.record is None}
            faults += self._check_secrets(arrival, sorted(found | extra[id(arrival)]), owners,
                                          in_force)

        faults += [f"the test expects a secret in {each.what[1]} of {each.what[2]}, and none came"
                   for each in self._expected_secrets if not each.seen]
        faults += [f"the test expects {each.count} of {' '.join(each.what)} with no record, and "
                   f"{len(each.seen)} came" for each in self._expected_unrecorded
                   if len(each.seen) != each.count]
        return faults

    def _check_unrecorded(self, arrival, grants, pins):
        target = arrival.target
        for expected in self._expected_unrecorded:
            if expected.what == (target.method, target.path):
                expected.seen.append(arrival)
                return
        if target.method == "CONNECT" and any(grant.owner == VIA and grant.covers(arrival.proxy)
                                              for grant in grants):
            # It opens the way for a request, or for a call of Postern's own, to that host.
            if (target.host, target.port) in self._recorded_hosts or any(
                    grant.is_own_call and grant.names(target.host) for grant in grants):
                return
        if not (any(grant.is_own_call and grant.covers(target) for grant in grants)
                or self._is_tunnelled(arrival, pins)):
            yield f"P6: the audit log had no record of {arrival} when it arrived"


@functools.lru_cache(16)
def _parsed(text):
    return declared.parse(text)


@contextlib.contextmanager
def watching():
    """Origins, gateways and commands report to a new Monitor meanwhile."""
    global current
    outer, current = current, Monitor()
    try:
        yield current
    finally:
        current = outer


def _on_audit_event(event, arguments):
    """Tests start `postern` in many ways (in terminals, shells, namespaces), and all end here."""
    if event == "subprocess.Popen" and current:
        _, words, cwd, env = arguments
        current.note_command([words] if isinstance(words, (str, bytes)) else words, cwd, env)


sys.addaudithook(_on_audit_event)
