import pytest

from mesoq.reservoir.trained.descent import Learner


@pytest.fixture
def hasty(monkeypatch):
    """Trains for a few steps only."""
    descend = Learner.descend
    monkeypatch.setattr(
        Learner,
        "descend",
        lambda learner, cost, _, *rest: descend(learner, cost, 0.05, *rest),
    )
