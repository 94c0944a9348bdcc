"""The wall clock steps, or the machine sleeps, as only the programs under test see it."""

import datetime
import ssl
import time

import pytest
from cryptography import x509

from harness import API, PLAIN, bearer, eventually, refused
from harness.faults import Checker, use_injector

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400

both_ways = pytest.mark.parametrize("step", [30 * DAY, -30 * DAY], ids=["forwards", "back"])


@pytest.fixture
def injector(gateway):
    return use_injector(gateway)


@pytest.fixture
def checker(injector, gateway, origin):
    return Checker(gateway.start(), origin)


def use(session, token):
    """Without TLS, for which the clocks of client and origin would have to step too."""
    return session.get(f"http://{API}/", bearer(token))


def seconds_off(moment):
    return moment.replace(tzinfo=datetime.timezone.utc).timestamp() - time.time()


def time_of(record):
    return datetime.datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S.%fZ")


def leaf_of(session):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with session.open_tunnel(API, 443) as client:
        client.start_tls(context, server_hostname=API)
        return x509.load_der_x509_certificate(client.socket.getpeercert(binary_form=True))


@both_ways
def test_tokens_and_sessions_last_as_long_as_they_were_given(checker, injector, step):
    session = checker.new_session(ttl=HOUR)
    token = session.mint(ttl=300)["token"]
    injector.seconds_stepped = step
    assert use(session, token).status == 200

    injector.broker.seconds_suspended = 301
    assert use(session, token).error == "token_invalid"
    assert use(session, session.env["API_KEY"]).status == 200
    injector.broker.seconds_suspended = HOUR + 1
    assert use(session, session.env["API_KEY"]).status == 407

    injector.seconds_stepped = 0
    assert use(session, session.env["API_KEY"]).status == 407
    checker.check()


def test_a_step_back_and_a_restart_revive_no_session(gateway, checker, injector):
    session = checker.new_session(ttl=HOUR)
    injector.broker.seconds_suspended = HOUR + 1
    assert use(session, session.env["API_KEY"]).status == 407
    injector.seconds_stepped = -600
    gateway.restart()
    assert use(session, session.env["API_KEY"]).status == 407
    checker.check()


def test_leaves_follow_the_clock_there_and_back(checker, injector):
    for step in (0, 30 * DAY, 10 * DAY, 0):
        injector.seconds_stepped = step
        leaf = leaf_of(checker.session)
        assert seconds_off(leaf.not_valid_before) < step < seconds_off(leaf.not_valid_after) - HOUR
    checker.check()


@pytest.mark.parametrize("step, said", [(11 * YEAR, "expired"), (-30 * DAY, "not valid until")])
def test_a_clock_outside_the_life_of_the_ca_is_named(checker, injector, step, said):
    injector.seconds_stepped = step
    message = refused(checker.session.dial().tunnel(f"{API}:443"), 503, "unavailable")["message"]
    assert said in message and "clock" in message
    injector.seconds_stepped = 0
    checker.check()


def test_p2_an_upstream_is_verified_by_the_present_time(checker, injector, origin):
    with checker.connect() as client:
        injector.seconds_stepped = 3 * DAY
        assert "expired" in client.get("/", checker.key).json()["message"]
    assert not origin.requests
    injector.seconds_stepped = 0
    checker.check()


@both_ways
def test_the_log_tells_the_clock_and_keeps_its_order(gateway, checker, injector, step):
    steps = [0, step, 0, step]
    for injector.seconds_stepped in steps:
        assert checker.is_served(PLAIN)
    records = gateway.records("request")
    assert [record["path"] for record in records] == ["/0", "/1", "/2", "/3"]
    for record, stepped in zip(records, steps):
        assert abs(seconds_off(time_of(record)) - stepped) < HOUR

    gateway.restart()
    injector.seconds_stepped = 0
    assert all(record["ms"] < 1000 * HOUR for record in gateway.records("response"))
    shown = gateway.run("audit").stdout
    assert sorted(records, key=lambda record: shown.index(f"{record['path']} ")) == records


def test_only_a_step_forwards_ages_the_log(gateway, checker, injector):
    gateway.restart()
    [ended, _] = gateway.audit_files()
    injector.seconds_stepped = -30 * DAY
    gateway.reload({"audit": {"max_age": "7d"}})
    injector.seconds_stepped = 30 * DAY
    gateway.reload()
    eventually(lambda: not ended.exists(), "the ended chain to be pruned")
    assert all(seconds_off(time_of(record)) > DAY for record in gateway.records("prune"))
    injector.seconds_stepped = 0
    checker.check()
