"""A quick part of the fault campaign in ``benchmarks/faults.py``."""

import time

import pytest

from benchmarks.fault_episodes import Episode, InThisProcess, go_live
from benchmarks.fault_neighbours import AmongNeighbours
from mesoq.instruments import open_conductor
from mesoq.instruments.guard.guard import Guard
from mesoq.instruments.guard.lifecycle import Gates
from mesoq.instruments.guard.parking import Parking
from tests.instruments.rig import edit

WITHIN_S = Episode.parking_within_s
SEEDS = [13, 6]  # lists, a magnet and a limit between gates; a stack of GS200s


@pytest.fixture(autouse=True)
def _on_any_computer(monkeypatch):
    """How soon parking begins is for the campaign itself to judge, on a computer that is free."""
    monkeypatch.setattr(Episode, "parking_within_s", 120.0)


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
    monkeypatch.setattr(Parking, "_park", lambda *arguments: None)
    monkeypatch.setattr(InThisProcess, "parking_patience_s", 0.5)
    failures = played(tmp_path, SEEDS[0], acts=2).failures
    assert "still live" in failures[0]


def test_the_campaign_notices_a_guard_that_parks_late(tmp_path, monkeypatch):
    prepare = Guard.stop_lists

    def dawdle(guard, gates, end=None):
        if guard.keeper.state.gates is Gates.PARKING:
            time.sleep(1.1)
        prepare(guard, gates, end)

    monkeypatch.setattr(Episode, "parking_within_s", WITHIN_S)
    monkeypatch.setattr(Guard, "stop_lists", dawdle)
    episode = InThisProcess(tmp_path, SEEDS[0])
    edit(episode.station, *[("timeout: 0.2", "timeout: 30")] * len(episode.rack.servers))
    with episode.rack, open_conductor(episode.station) as conductor:
        go_live(conductor)
        episode.strike("leak")
        episode.require_parking("the leak", timed=True)
    assert "s after the leak" in episode.verdict.failures[0]


def test_samples_that_share_a_source_park_one_by_one(tmp_path):
    verdict = AmongNeighbours(tmp_path, 3, kinds=["weaker_look", "weaker_park"]).carry_out()
    assert (verdict.failures, len(verdict.parking_began_s)) == ([], 2)
