"""/metrics counts what happened. tests/interop has promtool check its form."""

from harness import API, OPEN, SECRET, UNLISTED, allow, bearer, eventually, reply
from harness.approvals import wait_for


def scrape(gateway):
    response = gateway.admin("GET", "/metrics")
    assert response.header("Content-Type").startswith("text/plain; version=0.0.4")
    lines = [line.split() for line in response.body.decode().splitlines() if line[0] != "#"]
    series = {name.removeprefix("postern_"): float(value) for name, value in lines}
    assert len(series) == len(lines)
    return series


def test_traffic_changes_the_numbers_and_adds_no_series(gateway, origin):
    before = scrape(gateway.start(allow(API, ask=[OPEN])))
    session = gateway.session()
    gateway.run("session", "pause", gateway.session().id)
    origin.answer(reply(SECRET))
    session.request("PUT", f"https://{API}/", bearer(session.mint()["token"]), "12345")
    session.get(f"https://{UNLISTED}/")
    session.connect(OPEN).ask("GET", "/")
    wait_for(gateway)
    eventually(lambda: len(gateway.records("response")) == 2, "both responses")

    after = scrape(gateway)
    assert after.keys() == before.keys()
    assert after.items() >= {
        'requests_total{verdict="allow",code="none"}': 1,
        'requests_total{verdict="deny",code="not_allowed"}': 1,
        'responses_total{status="2xx"}': 1,
        'responses_total{status="4xx"}': 1,
        'errors_total{code="not_allowed"}': 1,
        'request_duration_seconds_bucket{le="600"}': 2,
        "request_duration_seconds_count": 2,
        'body_bytes_total{direction="sent"}': 5,
        'body_bytes_total{direction="received"}': len(SECRET),
        "redactions_total": 1,
        'approvals_total{outcome="held"}': 1,
        "approvals_pending": 1,
        'sessions{state="active"}': 1,
        'sessions{state="paused"}': 1,
        "tokens": 1,
        "requests_open": 1,
        "audit_up": 1,
        "proxy_up": 1,
        "proxy_starts_total": 1,
    }.items()
