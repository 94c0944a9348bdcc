"""Rounds of mixed traffic, all kinds at once, each with a reload and a new secret in its midst."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import traffic
from harness import API, OTHER, allow, credential, eventually, process
from harness.nginx import Nginx
from harness.providers import write_private

ROUND = sum(traffic.MIX.values())
ROUNDS = max(int(os.environ.get("SOAK_REQUESTS", 0)) // ROUND, 4)
# The heap keeps its highest mark, which depends on how the kinds happen to overlap. In a short run
# it has not yet found that mark.
GROWTH_MAX = (4 if ROUNDS >= 40 else 16) << 20


@pytest.fixture
def pins(tmp_path, authority):
    template = Path(__file__).with_name("nginx.conf").read_text()
    with contextlib.ExitStack() as stack:
        addresses = {}
        for host in traffic.HOSTS:
            directory = tmp_path / host
            directory.mkdir()
            (directory / "large").write_bytes(traffic.LARGE)
            (directory / "stream").write_bytes(traffic.EVENT * traffic.EVENTS)
            server = Nginx(directory, authority, host == OTHER, template, [host])
            addresses[host] = stack.enter_context(contextlib.closing(server)).address
        yield {"network": {"pin": addresses}}


def reload(gateway):
    assert gateway.admin("POST", "/v1/reload").status == 204


def run_round(gateway, session, number):
    with ThreadPoolExecutor(len(traffic.MIX)) as pool:
        kinds = [pool.submit(kind, session, count) for kind, count in traffic.MIX.items()]
        time.sleep(0.05)
        write_private(gateway, "next", traffic.secret(number)).replace(gateway.home / "secret")
        reload(gateway)
        for kind in kinds:
            kind.result()
    assert int(session.get(f"https://{API}/generation", traffic.key(session)).body) == number


def test_soak(gateway, pins):
    gateway.start(
        pins, {"credentials": {"other": None}},
        credential(source=gateway.write_secret(traffic.secret(0)), hosts=list(traffic.HOSTS)),
        allow(*traffic.HOSTS, deny=[f"{API}/denied"], credentials=["api"]),
        {"limits": {"rate": 10_000_000, "audit_bytes": "1T"},
         "audit": {"rotate": "16M", "keep": "64M"}})
    gateway.canaries = {traffic.CANARY}
    session = gateway.session()
    pids = {"postern": gateway.process.pid, **gateway.children}

    def descriptors():
        return {name: len(process.descriptors(pid)) for name, pid in pids.items()}

    def are_given_back(counts):
        """The first count may include one that was just being closed."""
        return all(counts[name] <= at_first[name] for name in pids)

    at_first, memory, started = descriptors(), {name: [] for name in pids}, time.monotonic()
    for number in range(1, ROUNDS + 1):
        run_round(gateway, session, number)
        for name, pid in pids.items():
            memory[name].append(process.private_memory(pid))
        print(f"round {number} of {ROUNDS}, KiB:", *(each[-1] >> 10 for each in memory.values()))
    seconds = time.monotonic() - started

    # Clients leave, and a reload closes the idle upstream connections.
    gateway.cleanup.close()
    reload(gateway)
    with contextlib.suppress(AssertionError):
        eventually(lambda: are_given_back(descriptors()), "descriptors to be closed")
    at_last = descriptors()

    print(f"\n{ROUNDS * ROUND:,} requests, {ROUNDS} reloads and rotations in {seconds:.0f} s")
    print(f"{'':16}{'Most KiB in each quarter':>32}{'Descriptors':>16}")
    peaks = {name: [max(sizes[ROUNDS * n // 4:ROUNDS * (n + 1) // 4]) for n in range(4)]
             for name, sizes in memory.items()}
    for name in pids:
        quarters = "".join(f"{size >> 10:8}" for size in peaks[name])
        print(f"{name:16}{quarters}{at_first[name]:8} to {at_last[name]:4}")

    assert are_given_back(at_last)
    for name, (_, warm, *later) in peaks.items():
        assert max(later) - warm <= GROWTH_MAX, f"{name} grows"
    gateway.stop()
    gateway.run("audit", "verify", timeout=600)
    expected = ("reloaded", "ready", "limits.audit_bytes lets one session")
    assert all(any(map(line.count, expected)) for line in gateway.stderr.splitlines())
