"""The rows that set Postern beside other proxies."""

import contextlib
from dataclasses import replace
from pathlib import Path

from client import ONE_AT_A_TIME, Entrance, Load, Route
from events import event_origin
from figure import Figure, each
from growth import connections
from origin import KEY, LARGE
from proxies import PROXIES
from rounds import Contender

BASELINE = "HAProxy"


def chosen(bench):
    return {name: PROXIES[name] for name in bench.options.proxies}


def cpu_figure(label, runs, at_most):
    return Figure(label, "µs", each(runs, lambda run: run.cpu), BASELINE, at_most)


def http1(bench):
    yield cpu_figure("CPU per request, HTTP/1.1", bench.race(chosen(bench), Load(), 25_000), 1.0)


def http2(bench):
    able = {name: proxy for name, proxy in chosen(bench).items() if proxy.has_http2}
    runs = bench.race(able, Load("http2", connections=4, streams=8), 25_000)
    yield cpu_figure("CPU per request, HTTP/2", runs, 1.0)


def connect(bench):
    runs = bench.race(chosen(bench), Load(connections=4, in_flight=4, reconnects=True), 600)
    yield cpu_figure("CPU per new connection", runs, 1.2)


def bulk(body, label, bench):
    runs = bench.race(chosen(bench), ONE_AT_A_TIME, 16, body)
    yield Figure(f"CPU per GiB, {label}", "s",
                 each(runs, lambda run: run.cpu / 1e6 * (1 << 30) / LARGE), BASELINE, 1.25)


@contextlib.contextmanager
def direct(directory, origin):
    yield Entrance(None, origin.port, origin.identity.ca, [Route(token=KEY)])


def race_with_direct(bench, *arguments):
    """Gives a function that makes the figure of what each proxy adds to a delay."""
    def figure(label, delay):
        added = {name: [delay(run) - delay(base) for run, base in zip(own, bare)]
                 for name, own in runs.items()}
        return Figure(label, "µs", added, BASELINE, 1.3)

    runs = bench.race({**chosen(bench), "direct": Contender(direct)}, *arguments)
    bare = runs.pop("direct")
    return figure


def latency(bench):
    added = race_with_direct(bench, ONE_AT_A_TIME, 3000)
    yield added("Added latency, p50", lambda run: run.p50)
    yield added("Added latency, p99", lambda run: run.p99)


def events(bench):
    with (bench.directory() as directory,
          event_origin(Path(directory), bench.origin.identity, bench.scaled(250, 10)) as origin):
        added = race_with_direct(bench, replace(ONE_AT_A_TIME, protocol="events"), 1, "events",
                                 origin)
    yield added("Added delay of an event, p50", lambda run: run.p50)


def idle(bench):
    """One round is enough, since memory does not vary as time does."""
    def cost(proxy):
        count = max(1, round(bench.options.large.connections / 5 * proxy.share ** 0.5))
        _, kibibytes = connections(bench, count, proxy.start)
        return kibibytes / count

    yield Figure("Memory per idle connection", "KiB",
                 {name: [cost(proxy)] for name, proxy in chosen(bench).items()}, at_most=20)
