"""Each test gets servers and a gateway of its own, so tests run in any order and side by side."""

import contextlib
import signal

import pytest

from . import policy
from .ca import Authority
from .client import WAYS_IN
from .gateway import Gateway
from .monitor import watching
from .origin import Origin
from .resolver import Resolver
from .sandbox import box, programs  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def default_signals():
    """Under nohup or in a shell's background some signals are ignored, and children inherit that.

    A signal with a handler gets its default action back in a child.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def monitor():
    """Set up first and so torn down last, when every origin has had all that it will get."""
    with watching() as watcher:
        yield watcher
    if faults := watcher.faults():
        pytest.fail("\n".join(list(dict.fromkeys(faults))[:20]), pytrace=False)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """The CA in the policy's `network.trust`."""
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def public_authority(tmp_path_factory):
    """The CA that stands in for the system's roots."""
    return Authority(tmp_path_factory.mktemp("public"))


@pytest.fixture
def resolver():
    with contextlib.closing(Resolver()) as server:
        yield server


@pytest.fixture
def origin(authority):
    """The server that the default policy pins every host to."""
    with contextlib.closing(Origin(authority)) as server:
        yield server


@pytest.fixture
def new_gateway(origin, authority, public_authority, resolver):
    """Makes gateways that have the default policy and are not started."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(
            Gateway(policy.default_policy(origin, authority), resolver, public_authority.path)))


@pytest.fixture
def gateway(new_gateway):
    """Not started: call `gateway.start(CHANGE...)`, or use `session`."""
    return new_gateway()


@pytest.fixture
def session(gateway):
    """A session of the agent "coder" under the default policy."""
    return gateway.start().session()


@pytest.fixture
def key(session):
    """That session's placeholder for the credential "api"."""
    return session.env["API_KEY"]


@pytest.fixture(params=WAYS_IN, ids=str)
def way(request):
    """Runs the test once for each way in."""
    return request.param
