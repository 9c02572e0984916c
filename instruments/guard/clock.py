"""The guard's one clock. Callers write ``clock.now()``, so that a test can replace it here."""

import time

now = time.perf_counter
sleep = time.sleep


def sleep_until(deadline: float) -> None:
    """Sleep until ``now()`` has reached ``deadline``."""
    if (seconds := deadline - now()) > 0:
        sleep(seconds)
