import pytest

from mesoq.reservoir.trained import training


@pytest.fixture
def hasty(monkeypatch):
    """Trains for a few steps only."""
    descend = training._Learner.descend
    monkeypatch.setattr(
        training._Learner,
        "descend",
        lambda learner, cost, _, *rest: descend(learner, cost, 0.05, *rest),
    )
