"""Shows that the benchmark measures what it claims to."""

from dataclasses import replace
from pathlib import Path

from client import ONE_AT_A_TIME, client
from gateway import postern
from origin import DOMAIN, KEY, file_origin
from proxies import PROXIES
from support import Failure, make_identity


def must_fail(what, complaint, entrance, load, body):
    try:
        with client(entrance, load, body) as run:
            run(1)
    except Failure as failure:
        if complaint not in str(failure):
            raise
    else:
        raise Failure(f"{what} went unnoticed")


def check_client(bench):
    small = bench.origin.body("small")
    echo = small.with_name("echo")
    echo.write_text(f"{KEY}\n")
    with bench.started(postern) as entrance, bench.directory() as directory:
        longer = Path(directory, small.name)
        longer.write_bytes(small.read_bytes() + b"more")
        wrong_token = replace(entrance, routes=[replace(entrance.routes[0], token="wrong")])
        for load in ONE_AT_A_TIME, replace(ONE_AT_A_TIME, protocol="http2"):
            must_fail("a refusal", "403", wrong_token, load, small)
            must_fail("a short body", "short body", entrance, load, longer)
            must_fail("scrubbing", "*" * len(KEY), entrance, load, echo)


def check_verification(bench):
    with (bench.directory() as directory,
          file_origin(Path(directory), make_identity(Path(directory), f"*.{DOMAIN}")) as unknown):
        impostor = replace(unknown, identity=bench.origin.identity)
        for name in bench.options.proxies:
            with bench.started(PROXIES[name].start, impostor) as entrance:
                must_fail(f"an unknown CA behind {name}", "HTTP/1.1 50", entrance, ONE_AT_A_TIME,
                          unknown.body("small"))


def check_pooling(bench):
    for proxy in map(PROXIES.get, bench.options.proxies):
        with bench.started(proxy.start) as entrance:
            for body in ["small", "reused"] if proxy.has_pool else ["small"]:
                with client(entrance, ONE_AT_A_TIME, bench.origin.body(body)) as run:
                    run(1)


def selfcheck(bench):
    check_pooling(bench)
    check_client(bench)
    check_verification(bench)
    print("The client notices refusals and wrong bodies, Postern scrubs, and the proxies verify "
          "and pool.\n")
    return []
