"""What the operator sees of a 401, and can do about it."""

from harness.providers import issuer  # noqa: F401
from test_token_renewal import clock, provider, provoke, revoked  # noqa: F401

RENEWED, IGNORED = "(401); renewing it", "(401), which is not renewed"


def test_renewals_and_ignored_rejections_are_logged_at_a_bounded_rate(
        gateway, provider, clock):  # noqa: F811
    session = gateway.start().session()
    for _ in range(2):
        for _ in range(5):
            provoke(session)
        clock.seconds_suspended += 61
    gateway.stop()
    assert (gateway.stderr.count(RENEWED), gateway.stderr.count(IGNORED)) == (2, 2)
    assert "credential api: " in gateway.stderr and "`postern reload`" in gateway.stderr


def test_a_reload_lifts_the_pause(gateway, provider):  # noqa: F811
    session = gateway.start().session()
    provoke(session)
    gateway.reload()
    provoke(session)
    provoke(session)
    assert len(provider.issued) == 3
