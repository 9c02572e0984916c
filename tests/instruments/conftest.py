import shutil
import time
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest

from mesoq.instruments.acquisition import rack
from mesoq.instruments.guard import clock
from tests.instruments.rig import ROOT, Rig


@pytest.fixture
def rig(tmp_path):
    """Starts virtual cryostats, and stops them after the test."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Rig(tmp_path / f"rig{next(numbers)}", **options)
        )


@pytest.fixture
def simulated_time(monkeypatch):
    """Time passes only by ``clock.sleep``, for the guard and for each cryostat started after it.

    Talk takes no time, so what a rack reads depends neither on the computer nor on its load.
    """
    state, epoch = SimpleNamespace(now=1000.0), time.time() - 1000  # one start, one rounding

    def sleep(seconds):
        state.now += seconds + 1e-6  # no rounding may leave it short of a deadline

    monkeypatch.setattr(time, "perf_counter", lambda: state.now)
    monkeypatch.setattr(clock, "now", time.perf_counter)
    monkeypatch.setattr(clock, "sleep", sleep)
    monkeypatch.setattr(rack, "time", SimpleNamespace(time=lambda: epoch + state.now))


@pytest.fixture
def simulator(tmp_path):
    """A copy of the shipped station."""
    return shutil.copy(ROOT / "station.yaml", tmp_path / "simulator.yaml")
