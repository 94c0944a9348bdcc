"""Waiting, always with an end."""

import time

# Seconds. Only a failing test waits this long.
TIMEOUT = 20


def eventually(probe, what, timeout=TIMEOUT, longest_pause=0.1):
    """The first true value of `probe`, for changes that announce themselves in no other way."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(pause)
        pause = min(pause * 2, longest_pause)
    return value
