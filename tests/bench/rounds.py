"""Interleaved rounds.

One program varies a good deal from one moment to the next, so the contenders take turns, and a
ratio only ever compares runs of one round.
"""

import contextlib
import functools
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from client import Load, client
from machine import family, find_program
from support import Failure


@dataclass(frozen=True)
class Contender:
    """`start` takes a directory and the origin, and gives an Entrance for the length of a block."""

    start: Callable
    # The part of a row's requests that it is given, so that a slow one takes no longer.
    share: float = 1
    # In place of the row's.
    load: Load | None = None


@contextlib.contextmanager
def profile(pid, file, flags):
    """The processes rest between their turns, so the profile holds only those."""
    (orders, order), (answer, answers) = os.pipe(), os.pipe()
    command = [find_program("perf"), "record", "--quiet", "--output", file, "--delay=-1",
               f"--control=fd:{orders},{answers}", *shlex.split(flags),
               "--pid", ",".join(map(str, family(pid)))]
    with subprocess.Popen(command, pass_fds=(orders, answers)) as perf:
        try:
            os.close(answers)
            os.write(order, b"enable\n")
            if not os.read(answer, 16):
                raise Failure("perf cannot record; only root may profile Postern's processes")
            yield
        finally:
            perf.send_signal(signal.SIGINT)
            perf.wait()
            for descriptor in (orders, order, answer):
                os.close(descriptor)


class Bench:
    """What a row works with: the options, the origin, and a directory for scratch."""

    def __init__(self, options, directory, origin):
        self.options, self.scratch, self.origin = options, directory, origin

    def scaled(self, count, least=1):
        return max(least, round(count * self.options.scale))

    def directory(self):
        return tempfile.TemporaryDirectory(dir=self.scratch, prefix="")

    @contextlib.contextmanager
    def started(self, start, origin=None):
        with self.directory() as directory, \
                start(Path(directory), origin or self.origin) as entrance:
            yield entrance

    def take_turns(self, runners, rounds=None):
        """Calls each function once a round, and gives the lists of what they return, by name."""
        names = list(runners)
        results = {name: [] for name in names}
        for number in range(rounds or self.options.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                results[name].append(runners[name]())
        return results

    def race(self, contenders, load, requests, body="small", origin=None):
        """The Runs of each contender, by name. The first is the one that --perf records."""
        origin, runners, pids = origin or self.origin, {}, []
        with contextlib.ExitStack() as stack:
            for name, contender in contenders.items():
                own = contender.load or load
                entrance = stack.enter_context(self.started(contender.start, origin))
                run = stack.enter_context(client(entrance, own, origin.body(body)))
                count = self.scaled(requests * contender.share, own.in_flight)
                run(max(count // 10, (own.connections - own.idle) * own.streams))
                runners[name] = functools.partial(run, count)
                pids.append(entrance.pid)
            if self.options.perf:
                stack.enter_context(profile(pids[0], self.options.perf, self.options.perf_flags))
            return self.take_turns(runners)
