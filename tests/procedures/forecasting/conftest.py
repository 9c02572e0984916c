import pytest

from mesoq.procedures import report
from mesoq.procedures.forecasting.conductor import ConductorLearner
from tests.reservoir.qfwp.conftest import finish  # noqa: F401
from tests.reservoir.trained.conftest import hasty  # noqa: F401


@pytest.fixture
def scores_only(monkeypatch):
    """Leaves out what bears on no score: the drawing, and the conductor's fits with other masks."""

    def blank(folder, figures):
        for figure in figures:
            (folder / f"{figure.name}.png").touch()

    monkeypatch.setattr(report, "draw_figures", blank)
    monkeypatch.setattr(ConductorLearner, "with_luck", lambda learner, run, losses: losses)
