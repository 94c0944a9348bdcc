"""Someone who gives `postern run` only flags. The policy file only leads names to our servers."""

import pytest

from .policy import API, SECRET

WITH_KEY = ["--secret", f"API_KEY@{API}"]
BEARER = f"Bearer {SECRET}"


class FlagRun:
    """Has SECRET in API_KEY. Takes the options of Box.run."""

    def __init__(self, box, origin):
        self._box, self._origin = box, origin
        box.gateway.configure({"credentials": None, "agents": None})
        box.env["API_KEY"] = SECRET

    def pin(self, *hosts, to=None):
        pins = dict.fromkeys(hosts, to or self._origin.address)
        self._box.gateway.configure({"network": {"pin": pins}})

    def run(self, flags, *command, **options):
        return self._box.run(*command, flags=flags, agent=None, **options)

    def output(self, flags, *command, **options):
        """What a run prints, in which neither the command nor Postern may complain of anything."""
        done = self.run(flags, *command, **options)
        assert done.stderr == ""
        return done.stdout


@pytest.fixture
def flag_run(box, origin):
    return FlagRun(box, origin)
