import pytest

from mesoq.instruments import HardwareConductor


@pytest.fixture(autouse=True)
def _no_watcher(monkeypatch):
    """The watcher has tests of its own, and each one costs a process."""
    monkeypatch.setattr(HardwareConductor, "has_watcher", False)
