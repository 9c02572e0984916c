"""Keeping a run from getting ahead of the test that watches it."""

import threading
from contextlib import contextmanager


@contextmanager
def pausing(cryostat, after):
    """Within the block, the lock-in answers no more once it has given so many readings."""
    lockin, ended = cryostat.lockin, threading.Event()

    def seconds_for(command):
        if lockin.readings >= after:
            ended.wait()
        return 0.0

    lockin.seconds_for = seconds_for
    try:
        yield
    finally:
        del lockin.seconds_for
        ended.set()
