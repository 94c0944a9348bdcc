"""P7: one allocation fails, in the proxy or the broker, somewhere on a main path.

POSTERN_ALLOCATIONS is how many to fail for each path, program and allocator, or "all".
POSTERN_SEED picks them.
"""

import contextlib
import itertools
import os
import random
import time

import pytest

from harness import API, HTTP2, OPEN, PLAIN, TLS, allow, eventually, refused
from harness.faults import BROKEN, Checker, echo, use_injector

HOW_MANY = os.environ.get("POSTERN_ALLOCATIONS", "2")
SEED = os.environ.get("POSTERN_SEED", "1")
# Then comes a new gateway, because each new broker adds a chain to verify.
BATCH = 250
INNER = "inner.example.test"  # not pinned, so it is looked up


def http1(checker, way=TLS):
    with checker.connect(way) as client:
        checker.ask(client)


def http2(checker):
    http1(checker, HTTP2)


def look_up(checker):
    with checker.connect(PLAIN, INNER, checker.origin.port) as client:
        assert client.get(checker.path()).status in (200, 502, 503)


def mint(checker):
    terms = {"scope": [f"GET {API}/minted"], "uses": 1}
    response = checker.session.call("POST", "/v1/tokens", {"credential": "api", **terms})
    assert response.status == 503 or terms.items() <= response.json().items()


def new_session(checker):
    admin, scope = checker.gateway.admin, [f"{API}/only"]
    response = admin("POST", "/v1/sessions", {"agent": "coder", "scope": scope})
    if response.status == 201:
        assert response.json()["scopes"] == [scope]
        admin("DELETE", f"/v1/sessions/{response.json()['id']}")
    else:
        assert b"memory" in response.body, "the cause is not named"


def reload(checker):
    response = checker.gateway.admin("POST", "/v1/reload")
    assert response.status == 204 or b"memory" in response.body, "the cause is not named"
    with checker.connect(PLAIN, OPEN) as client:
        refused(client.get("/denied"), 403, "denied")


def echo_and_leave(request, to):
    """So that each request needs a new connection on both legs."""
    if request.version == "HTTP/2":
        to.link.go_away(to.id)
    echo(request, to, {"Connection": "close"} if request.version != "HTTP/2" else {})


class Subject:
    """A warm gateway with the fault injector."""

    def __init__(self, gateway, origin, path):
        self.injector, self.path = use_injector(gateway), path
        rules = allow(API, f"http://{OPEN}", f"http://{INNER}:{origin.port}",
                      deny=[f"http://{OPEN}/denied"])
        self.checker = Checker(gateway.start(rules, {"network": {"private": [INNER]}}), origin)
        origin.answer(echo_and_leave)
        self.warm_up()

    def warm_up(self):
        self.checker.recover()
        if self.path is look_up:
            look_up(self.checker)

    def allocator(self, program, whose):
        return getattr(getattr(self.injector, program), whose)

    def count(self, keys):
        """How many allocations the path takes, with what follows its answer."""
        def counts():
            return [self.allocator(*key).count for key in keys]

        def at_rest():
            before = counts()
            time.sleep(0.03)
            return before == counts() and before

        self.path(self.checker)
        before = eventually(at_rest, "rest")
        self.path(self.checker)
        after = eventually(at_rest, "rest")
        return {key: end - start for key, start, end in zip(keys, before, after)}

    def fail(self, program, whose, number):
        """False if the path did not get so far this time."""
        state, allocator = getattr(self.injector, program), self.allocator(program, whose)
        failures, deaths = state.failures, self.deaths()
        # Or the supervisor would give up on children that die so soon after they start.
        self.injector.supervisor.seconds_suspended += 60
        allocator.fail_at = allocator.count + number
        for _ in range(2):
            with contextlib.suppress(*BROKEN):
                self.path(self.checker)
            if state.failures > failures:
                break
        allocator.fail_at = 0
        has_failed = state.failures > failures
        if has_failed and whose == "ours":
            eventually(lambda: self.deaths() > deaths, f"the end of the {program}")
        self.warm_up()
        return has_failed

    def deaths(self):
        return self.checker.gateway.stderr.count("exited with status")

    def finish(self):
        gateway = self.checker.gateway
        self.checker.check()
        gateway.stop()
        assert gateway.stderr.count(": out of memory\n") >= self.deaths(), "a death has no cause"
        gateway.cleanup.close()


@pytest.mark.parametrize("path", [http1, http2, look_up, mint, new_session, reload])
def test_p7_an_allocation_fails(new_gateway, origin, resolver, path):
    resolver.point(INNER, "127.0.0.1")
    if path is http2:
        origin.speak_http2()
    subject = Subject(new_gateway(), origin, path)
    counts = subject.count(list(itertools.product(["proxy", "broker"], ["ours", "libraries"])))

    attempts = []
    for key, count in counts.items():
        numbers = range(1, count + 1)
        if HOW_MANY != "all":
            numbers = random.Random(SEED).sample(numbers, min(int(HOW_MANY), count))
        attempts += [(*key, number) for number in numbers]

    failed = 0
    for done, attempt in enumerate(attempts, 1):
        try:
            failed += subject.fail(*attempt)
        except BaseException:
            print("while failing", attempt)
            raise
        if done % BATCH == 0:
            subject.finish()
            subject = Subject(new_gateway(), origin, path)
    subject.finish()
    print(f"{path.__name__}: failed {failed} of {len(attempts)} tried; the path has {counts}")
    assert failed > len(attempts) // 3
