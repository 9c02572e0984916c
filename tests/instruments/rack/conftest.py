import math

import pytest

from mesoq.instruments.rack import link


@pytest.fixture(autouse=True)
def _no_watcher(no_watcher):
    """The watcher has tests of its own, and each one costs a process."""


@pytest.fixture(autouse=True)
def _no_slow_bus(monkeypatch):
    """A busy computer would pass for a slow bus, whose settings are not asked every time."""
    monkeypatch.setattr(link, "_SLOW_S", math.inf)
