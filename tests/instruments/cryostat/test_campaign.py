"""A quick part of the fault campaign in ``benchmarks/faults.py``."""

import pytest

from benchmarks.fault_episodes import InThisProcess
from mesoq.instruments.guard.guard import Guard

SEEDS = [13, 6]  # lists, a magnet and a limit between gates; a stack of GS200s


def played(folder, seed, acts):
    """On a busy computer a rack may not open within its short timeout, so it is tried again."""
    for attempt in range(10):
        (folder / str(attempt)).mkdir()
        verdict = InThisProcess(folder / str(attempt), seed, acts).carry_out()
        if verdict.seen["steps"] or verdict.failures:
            return verdict
    raise AssertionError("the rack never opened")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_limit_is_broken_and_no_leaking_gate_stays_live(tmp_path, seed):
    verdict = played(tmp_path, seed, acts=2)
    assert verdict.failures == [], "\n".join(sorted(verdict.story))
    assert verdict.struck["leak"] + verdict.struck["warm"] > 0


def test_the_campaign_notices_a_guard_that_does_not_park(tmp_path, monkeypatch):
    monkeypatch.setattr(Guard, "start_parking", lambda self: None)
    monkeypatch.setattr(InThisProcess, "parking_patience_s", 0.5)
    failures = played(tmp_path, SEEDS[0], acts=2).failures
    assert "still live" in failures[0]
