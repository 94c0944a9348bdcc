"""The rows in which Postern has no rival: minting, the large case, OPA, new hosts and idling."""

import contextlib
import json
import os
import time
from dataclasses import replace
from functools import partial

from client import ONE_AT_A_TIME, Load, client
from figure import Figure, each
from gateway import postern
from machine import LOAD_CORE, cpu_seconds, daemon, free_port, kibibytes
from origin import HOST, MOST_HOSTS
from peers import ROOT, peer
from rounds import Contender
from support import Failure


def mint(bench):
    wish = {"credential": "api0", "scope": [f"GET {HOST}/v1/small"], "uses": 1}
    runs = bench.race({"Postern": Contender(postern)},
                      Load("mint and use", mint_body=json.dumps(wish)), 10_000)
    yield Figure("Mint a token and use it once", "pairs/s",
                 each(runs, lambda run: 1e6 / run.elapsed), at_least=10_000)
    yield Figure("CPU to mint a token and use it", "µs", each(runs, lambda run: run.cpu))


def large(bench):
    size = bench.options.large
    start = partial(postern, sessions=size.sessions, rules=size.rules, credentials=size.credentials)
    crowd = Load(connections=size.connections)
    few = replace(crowd, idle=max(0, size.connections - Load.connections))
    runs = bench.race({"large case": Contender(start, load=few), "small case": Contender(postern)},
                      Load(), 20_000)
    yield Figure("CPU per request, large case, 32 connections busy", "µs",
                 each(runs, lambda run: run.cpu), "small case", subject="large case", at_most=1.2)

    runs = bench.race({"large case": Contender(start, load=crowd),
                       "small case": Contender(postern)}, Load(), 20_000)
    yield Figure("CPU per request, large case, each connection in turn", "µs",
                 each(runs, lambda run: run.cpu), "small case", subject="large case", at_most=1.2)


def opa(bench):
    @contextlib.contextmanager
    def with_opa(directory, origin, counts_opa=False):
        port = free_port()
        with (daemon(directory, LOAD_CORE, port, program, "run", "--server", "--skip-version-check",
                     "--log-level=error", f"--addr=127.0.0.1:{port}",
                     ROOT / "config/opa/postern.rego") as pid,
              postern(directory, origin, opa={"url": f"http://127.0.0.1:{port}"}) as entrance):
            yield replace(entrance, pid=pid) if counts_opa else entrance

    program = peer("opa")
    both = {"with OPA": Contender(with_opa), "without": Contender(postern)}
    runs = bench.race({**both, "OPA's own": Contender(partial(with_opa, counts_opa=True))},
                      Load(), 1000)
    yield Figure("CPU per request, with OPA", "µs", each(runs, lambda run: run.cpu))
    runs = bench.race(both, ONE_AT_A_TIME, 500)
    yield Figure("Latency p50, with OPA", "µs", each(runs, lambda run: run.p50))


def new_host(bench):
    requests = 20
    # The warm-up takes one more turn.
    hosts = bench.scaled(requests) * (bench.options.rounds + 1)
    if hosts > MOST_HOSTS:
        raise Failure(f"the origin has only {MOST_HOSTS} hosts; lower --scale or --rounds")
    runs = bench.race({"new host": Contender(partial(postern, credentials=hosts)),
                       "known host": Contender(postern)},
                      replace(ONE_AT_A_TIME, reconnects=True), requests)
    yield Figure("Time to connect and get a response", "µs", each(runs, lambda run: run.elapsed))
    yield Figure("CPU to connect and get a response", "µs", each(runs, lambda run: run.cpu))


def footprint(bench):
    def look():
        since = time.monotonic()
        with bench.started(postern) as entrance:
            start = (time.monotonic() - since) * 1000, cpu_seconds(entrance.pid) * 1000
            with client(entrance, ONE_AT_A_TIME, bench.origin.body("small")) as run:
                run(1)
            memory = {"resident": kibibytes(entrance.pid, "VmRSS"),
                      "anonymous": kibibytes(entrance.pid)}
            # The processes are not dumpable, which hides this file from all but root.
            if os.getuid() == 0:
                memory["PSS"] = kibibytes(entrance.pid, "Pss", "smaps_rollup")
            return start, memory

    starts, memories = zip(*(look() for _ in range(bench.options.rounds)))
    yield Figure("Starting `serve` and one session", "ms",
                 dict(zip(("elapsed", "CPU"), map(list, zip(*starts)))))
    yield Figure("Memory of an idle `serve`", "MiB",
                 {name: [memory[name] / 1024 for memory in memories] for name in memories[0]})
