"""How CPU time and memory grow from a tenth of the large case to all of it.

Each function here gives what a number of things adds to a new instance: CPU seconds and KiB.
"""

import contextlib
from functools import partial
from pathlib import Path

from client import ONE_AT_A_TIME, Load, client
from figure import Figure
from gateway import instance, policy, postern
from machine import cpu_seconds, kibibytes

# Linear growth gives 10, and quadratic growth 100.
LINEAR = 15
MOST_ROUNDS = 3


def usage(pid):
    return cpu_seconds(pid), kibibytes(pid)


def added(before, after):
    return [now - then for then, now in zip(before, after)]


@contextlib.contextmanager
def fresh(bench, **settings):
    with bench.directory() as directory, \
            instance(Path(directory), policy(bench.origin, **settings)) as one:
        yield one


def rules(bench, count):
    with fresh(bench) as bare, fresh(bench, rules=count) as full:
        bare.session()
        full.session()
        return added(usage(bare.pid), usage(full.pid))


def sessions(bench, count):
    with fresh(bench) as running:
        running.session()
        before = usage(running.pid)
        for _ in range(count):
            running.session()
        return added(before, usage(running.pid))


def after_requests(bench, start, load, count):
    """The warm-up is light, so that it leaves little freed memory to be used again."""
    body = bench.origin.body("small")
    with bench.started(start) as entrance, client(entrance, ONE_AT_A_TIME, body) as warm_up:
        warm_up(10)
        before = usage(entrance.pid)
        with client(entrance, load, body) as run:
            run(count)
            return added(before, usage(entrance.pid))


def connections(bench, count, start=postern):
    return after_requests(bench, start, Load(connections=count, in_flight=1), count)


def tokens(bench, count):
    wish = '{"credential": "api0", "ttl": 900}'
    return after_requests(bench, postern, Load("mint", connections=4, mint_body=wish), count)


def growth(cost, bench):
    size, things = bench.options.large, cost.__name__
    count = 10 * size.connections if cost is tokens else getattr(size, things)
    base = max(1, count // 10)
    costs = bench.take_turns({"ten times": partial(cost, bench, 10 * base),
                              "usual size": partial(cost, bench, base)},
                             min(MOST_ROUNDS, bench.options.rounds))
    for index, what, unit, factor in (0, "CPU", "ms", 1000), (1, "Memory", "MiB", 1 / 1024):
        yield Figure(f"{what} for {10 * base:,} {things}", unit,
                     {name: [one[index] * factor for one in own] for name, own in costs.items()},
                     baseline="usual size", subject="ten times", at_most=LINEAR)
