"""Timing that other work on the machine disturbs little."""

import os
import time


def processor_time():
    """Of this process, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def best_of(rounds, *calls, clock=time.perf_counter):
    """The shortest time of each call, taken in turns."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for n, call in enumerate(calls):
            start = clock()
            call()
            best[n] = min(best[n], clock() - start)
    return best
