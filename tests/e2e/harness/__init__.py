"""What end-to-end tests are made of: the real programs, between a client and servers of our own.

    def test_a_placeholder_becomes_the_secret(session, origin):
        session.get(f"https://{API}/", bearer(session.env["API_KEY"]))
        assert origin.only().header("Authorization") == f"Bearer {SECRET}"

fixtures.py lists the fixtures, and policy.py holds the policy that tests start from. Everything
listens on loopback, every secret is made up, and the only resolver is the test's own.
"""

from .client import HTTP2, PLAIN, TLS, WAYS_IN, basic, bearer, both_schemes, refused, stars
from .gateway import BUILD, Gateway
from .origin import Origin, chunk, chunked, reply
from .policy import API, OPEN, OTHER, OTHER_SECRET, SECRET, UNLISTED, allow, credential
from .wait import TIMEOUT, eventually
from .wire import Cut

__all__ = [
    "API", "BUILD", "Cut", "Gateway", "HTTP2", "OPEN", "OTHER", "OTHER_SECRET", "Origin",
    "TIMEOUT", "PLAIN", "SECRET", "TLS", "UNLISTED", "WAYS_IN", "allow", "basic", "bearer",
    "both_schemes", "chunk", "chunked", "credential", "eventually", "refused", "reply", "stars",
]
