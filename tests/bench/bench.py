"""`make bench`: what Postern costs, beside other proxies. docs/performance.md has the method."""

import argparse
import resource
import sys
import tempfile
from collections import namedtuple
from dataclasses import replace
from functools import partial
from pathlib import Path

import compared
import growth
import own
import report
import results
from machine import CORES
from origin import DOMAIN, MOST_HOSTS, file_origin
from peers import LeftOut
from proxies import PROXIES
from publish import publish
from review import diff
from rounds import Bench
from scanning import scan
from selfcheck import selfcheck
from startup import sandbox, workspace
from support import Failure, make_identity

# A row is a function that gives Figures. The first word is their table in docs/performance.md.
ROWS = {
    "selfcheck": ("", selfcheck),
    "h1": ("compared", compared.http1),
    "h2": ("compared", compared.http2),
    "connect": ("compared", compared.connect),
    "bulk-random": ("compared", partial(compared.bulk, "random", "random bytes")),
    "bulk-json": ("compared", partial(compared.bulk, "json", "JSON")),
    "bulk-base64": ("compared", partial(compared.bulk, "base64", "base64")),
    "latency": ("compared", compared.latency),
    "events": ("compared", compared.events),
    "idle": ("compared", compared.idle),
    "mint": ("own", own.mint),
    "large": ("own", own.large),
    "opa": ("own", own.opa),
    "newhost": ("own", own.new_host),
    "sandbox": ("own", sandbox),
    "diff": ("own", diff),
    "workspace-files": ("own", partial(workspace, "files", (1000, 30_000, 300_000))),
    "workspace-repositories": ("own", partial(workspace, "repositories", (30, 300))),
    "footprint": ("own", own.footprint),
    "scan": ("scanning", scan),
    **{f"growth-{cost.__name__}": ("growth", partial(growth.growth, cost))
       for cost in (growth.rules, growth.sessions, growth.connections, growth.tokens)},
}

Size = namedtuple("Size", "sessions connections rules credentials")
LARGE = Size(1000, 10_000, 10_000, 709)
SMOKE = {"rounds": 1, "scale": 0.01, "large": Size(20, 100, 100, 10)}


def some_of(names):
    """Parses a list. A word also stands for all the names that start with it and a hyphen."""
    def parse(text):
        picked = set()
        for word in text.lower().split(","):
            matches = {name for name in names if word in (name.lower(), name.split("-")[0])}
            if not matches:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(names)}")
            picked |= matches
        return [name for name in names if name in picked]
    return parse


def positive(kind):
    def number(text):
        if not 0 < kind(text) <= 1000:
            raise argparse.ArgumentTypeError("it must be above 0 and at most 1000")
        return kind(text)
    return number


def size(text):
    counts = [int(word) for word in text.split(",")]
    if len(counts) != len(Size._fields) or min(counts) < 1 or counts[-1] > MOST_HOSTS:
        raise argparse.ArgumentTypeError(f"give four counts above 0, the last at most {MOST_HOSTS}")
    return Size(*counts)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=some_of(ROWS), default=list(ROWS), metavar="ROW,...",
                        help=f"of {', '.join(ROWS)}; or bulk, workspace or growth")
    parser.add_argument("--proxies", type=some_of(PROXIES), default=list(PROXIES),
                        metavar="NAME,...", help=f"of {', '.join(PROXIES)}")
    parser.add_argument("--rounds", type=positive(int), default=7, help="default: 7")
    parser.add_argument("--scale", type=positive(float), default=1,
                        help="multiplies the number of requests in a run")
    parser.add_argument("--large", type=size, default=LARGE, metavar="N,N,N,N",
                        help="the large case's sessions, connections, rules and credentials")
    parser.add_argument("--smoke", action="store_true",
                        help="run each row once, too briefly to give a figure")
    parser.add_argument("--perf", metavar="FILE",
                        help="record a profile of Postern's processes while one row is measured")
    parser.add_argument("--perf-flags", default="", metavar="FLAGS",
                        help="for `perf record`, such as --perf-flags='--call-graph dwarf'")
    parser.add_argument("--publish", action="store_true",
                        help="measure nothing, but write the last whole run into docs/")
    if parser.parse_args().smoke:
        parser.set_defaults(**SMOKE)
    options = parser.parse_args()
    if options.perf and (len(options.only) > 1 or "Postern" not in options.proxies):
        parser.error("--perf records Postern in one row; name it with --only")
    return options


def allow_files(options):
    """The large case has a socket for each connection and two for each session."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = max(options.large.connections + 2 * options.large.sessions, 8192) + 1000
    if most < needed:
        raise Failure(f"it needs {needed} open files and may have {most}; raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def measure(options):
    def leave_out(reason):
        left_out.append(str(reason))
        print(f"Left out: {reason}\n")

    figures, left_out = [], []
    if len(CORES) < 2:
        print("With one core, the client and the origin disturb these figures.\n")
    allow_files(options)
    if not any(ROWS[row][0] in ("", "compared") for row in options.only):
        options.proxies = ["Postern"]
    for name in list(options.proxies):
        try:
            PROXIES[name].program()
        except LeftOut as reason:
            options.proxies.remove(name)
            leave_out(reason)

    with (tempfile.TemporaryDirectory(prefix="postern-bench-") as name,
          file_origin(Path(name), make_identity(Path(name), f"*.{DOMAIN}")) as origin):
        for group, row in map(ROWS.get, options.only):
            try:
                for figure in row(Bench(options, Path(name), origin)):
                    figures.append(replace(figure, group=group))
                    report.show(figure)
                results.save(results.PARTIAL, options, left_out, figures)
            except LeftOut as reason:
                leave_out(reason)

    if not options.smoke:
        report.show_targets(figures)
    is_whole = options.only == list(ROWS) and options.large == LARGE and not options.smoke
    file = results.WHOLE if is_whole else results.PARTIAL
    results.save(file, options, left_out, figures)
    print(f"\nThe figures are in {file}")


def main():
    options = parse_options()
    try:
        if options.publish:
            publish(results.load(results.WHOLE))
        else:
            measure(options)
    except Failure as failure:
        sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
