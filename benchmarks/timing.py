"""Timing that other work on the machine disturbs little."""

import time


def best_of(rounds, *calls, clock=time.perf_counter):
    """The shortest time of each call, taken in turns."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for n, call in enumerate(calls):
            start = clock()
            call()
            best[n] = min(best[n], clock() - start)
    return best
