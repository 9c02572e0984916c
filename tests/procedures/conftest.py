from dataclasses import fields
from pathlib import Path

import joblib
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from mesoq.cli import command_group
from mesoq.reservoir import study
from mesoq.reservoir.rivals import fit_rival
from tests.instruments.conftest import rig, simulated_time, simulator  # noqa: F401

PAINTED, FITTED = {}, {}


@pytest.fixture(autouse=True)
def _paint_each_file_once(monkeypatch):
    """Every figure is made and laid out, but only the first file of each name is painted."""
    paint = Figure.savefig

    def savefig(canvas, path, **options):
        path = Path(path)
        if path.name not in PAINTED:
            paint(canvas, path, **options)
            PAINTED[path.name] = path.read_bytes()
        path.write_bytes(PAINTED[path.name])

    monkeypatch.setattr(Figure, "savefig", savefig)


@pytest.fixture(autouse=True)
def _fit_each_rival_once(monkeypatch):
    """Many tests learn the same task, and these controls know nothing of the sample."""

    def remembering(name, task, advance):
        key = name, joblib.hash([getattr(task, field.name) for field in fields(task)])
        if key in FITTED:
            advance(1)
        else:
            FITTED[key] = fit_rival(name, task, advance)
        return FITTED[key]

    monkeypatch.setattr(study, "fit_rival", remembering)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command that must succeed, in this process and a fresh folder, for its output."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        done = CliRunner().invoke(command_group(), [*map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return call
