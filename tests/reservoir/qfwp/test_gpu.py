"""The GPU's kernel against the CPU's trainer: on a card, or else in Numba's interpreter."""

import os
import sys
from dataclasses import replace
from itertools import count

import numba
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mesoq.errors import Aborted
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.runner import resume_run
from mesoq.reservoir.qfwp.adam import Adam
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.gpu import tape as tapes
from mesoq.reservoir.qfwp.recipes import Recipe, RecipeStage, recipe_for
from mesoq.reservoir.qfwp.runners import DIGITAL
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.qfwp.variants import VARIANTS
from mesoq.simulators.circuit import expectations, gradients
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines import torch_engine
from tests.simulators.engines.gpu import needs_gpu

INTERPRETED = not torch.cuda.is_available()
os.environ["NUMBA_ENABLE_CUDASIM"] = str(int(INTERPRETED))
numba.config.reload_config()

from mesoq.reservoir.qfwp.gpu import kernel, trainer  # noqa: E402

SERIES = np.sin(0.3 * np.arange(400)) * np.cos(0.11 * np.arange(400))
TINY = Task(SERIES[:11], 3, 9)  # six windows train, so the second batch is short
PAPER = recipe_for("paper", 1)


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    """Each is a Python thread in the interpreter, and another spins until all have arrived."""
    usual = sys.getswitchinterval()
    if INTERPRETED:
        monkeypatch.setattr(kernel, "THREADS", 8)
        sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def together(cells, **options):
    results = dict(trainer.train_together([Training(*cell) for cell in cells], **options))
    return [results[n] for n in range(len(cells))]


def assert_as_on_the_cpu(cells, tolerance=1e-9, **options):
    found = together(cells, **options)
    for cell, ours in zip(cells, found, strict=True):
        wanted = train(*cell)
        assert_allclose(ours.history, wanted.history, rtol=tolerance)
        assert_allclose(ours.weights, wanted.weights, rtol=0, atol=tolerance)
        assert (ours.stage, ours.diverged_at) == (wanted.stage, wanted.diverged_at)
    return found


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 7, 64]))
def test_a_tape_gives_the_engines_values_and_gradients(layers, qubits, readout, width):
    shape = Shape(layers, qubits, min(readout, qubits))
    rng, tape = np.random.default_rng(shape), tapes.tape_for(shape, False, width)
    x, theta, w = (rng.normal(size=size) for size in (1, (1, layers, qubits), (1, shape.readout)))
    inputs = [*tapes.CONSTANTS, *x, *theta[0, shape.cone()], *w[0]]
    slots = np.append(inputs, np.full(tape.slots - len(inputs), np.nan))
    for done, (a, b, c, d, out, wave) in enumerate(tape.rounds, 1):
        assert not set(out) & {*a, *b, *c, *d}, "threads of one round would race"
        value = slots[a] * slots[b] + slots[c] * slots[d]
        slots[out] = np.choose(wave, [value, np.sin(value), np.cos(value)])
        if done == tape.value_rounds:
            early = slots[tape.results[0]]
    z, by_theta = expectations(x, theta, shape.readout)[0], gradients(x, theta, w)[1][0]
    assert_allclose(slots[tape.results], [z @ w[0], *by_theta[shape.cone()], *z], atol=1e-13)
    assert early == slots[tape.results[0]]


def test_the_papers_circuit_fits_shared_memory():
    assert tapes.tape_for(Shape(5, 14, 4), False, 64).slots * kernel.TILE * 8 <= kernel.SHARED_BYTES


def test_each_variant_and_the_control_end_where_the_cpu_does():
    other = Task(SERIES[:15], 2, 12, np.linspace(1, 3, 15), SERIES[5:20], np.r_[2:5, 9:15])
    cells = [
        (Architecture(2 + n % 2, 2, variant, 2), PAPER, other if n % 3 else TINY, n, None)
        for n, variant in enumerate(VARIANTS)
    ]
    assert_as_on_the_cpu([*cells, (Architecture(5, 2, readout=3), PAPER, TINY, 0, DIGITAL)])


def test_stages_of_newton_and_adam_in_several_launches(monkeypatch):
    monkeypatch.setattr(trainer, "ROUNDS_AT_ONCE", 1)
    stages = (
        RecipeStage("cautious", 1, ridge=200.0),
        RecipeStage("start", 1, rate=0.02),
        RecipeStage("close", 1, ridge=100.0, follows=(1,)),
    )
    recipe = Recipe("tuned", 5, Adam(beta2=0.99), stages, (0, 2))
    assert_as_on_the_cpu(
        [(Architecture(2, 1, "bounded-full", 2), recipe, Task(SERIES[:12], 2, 10), 0)]
    )


def test_a_tape_too_long_for_shared_memory_and_single_precision(monkeypatch):
    monkeypatch.setattr(trainer, "SHARED_BYTES", 0)
    cells = [(Architecture(2, 1, readout=2), PAPER, TINY, seed) for seed in range(5)]
    found = assert_as_on_the_cpu(cells, 1e-4, precision="fp32")
    assert found[0].test_mse != pytest.approx(train(*cells[0]).test_mse, rel=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_diverged_model_leaves_its_neighbours_alone():
    tasks = [replace(TINY, series=TINY.series * scale) for scale in (1e30, 1, 0.5, 1e30, 2)]
    found = assert_as_on_the_cpu(
        [(Architecture(1, 1, "full", 1), PAPER, task, 0) for task in tasks]
    )
    assert [one.diverged_at for one in found] == [1, 0, 0, 1, 0]


def test_a_grid_stops_and_resumes(finish, tmp_path, monkeypatch):
    def opened(engine, *arguments, usual=torch_engine.TorchEngine.__init__):
        usual(engine, *arguments)
        engine.gpu = 0

    monkeypatch.setattr(torch_engine.TorchEngine, "__init__", opened)
    entry = "{type: mesoq.instruments.Circuit, init: {engine: torch}}"
    (tmp_path / "gpu.yaml").write_text(f"instruments:\n  circuit: {entry}\n")
    grid = {"data": "transmon:points=14", "qubits": 2, "layers": 1, "window": 3, "epochs": 2}
    grid |= {"recipe": "paper", "variant": "old", "workers": 1}
    stopped, launches, launch = Grid(**grid), count(), trainer._Group._launch
    monkeypatch.setattr(trainer._Group, "_launch", lambda group: (next(launches), launch(group)))
    stopped.should_stop = lambda: repr(launches) == "count(4)"
    with pytest.raises(Aborted):
        finish(stopped, "gpu", station="gpu.yaml")
    kept = [np.load(path)["epoch"] for path in (tmp_path / "gpu/models").glob("*checkpoint.npz")]
    assert kept == [1, 1]
    resume_run("gpu")
    assert next(launches) == 6  # a launch for each model's epoch, and one epoch was kept
    finish(Grid(**grid), "cpu")
    found, wanted = (pd.read_csv(tmp_path / name / "runs.csv") for name in ("gpu", "cpu"))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", [recipe_for("paper", 3), recipe_for("tuned", 40, 7)])
def test_models_of_all_sizes_on_a_card(recipe):
    needs_gpu("torch")
    shapes = [(4, 5, 4), (14, 5, 4), (9, 6, 4), (1, 1, 1), (80, 2, 80), (7, 3, 7)]
    cells = [
        (Architecture(qubits, layers, variant, read), recipe, Task(SERIES, window, 330), 1, circuit)
        for (qubits, layers, read), window in zip(shapes, (1, 32, 5, 64, 4, 9), strict=True)
        for variant in ("bounded-old", "bounded-full", "complementary")
        for circuit in (None, DIGITAL)
    ]
    first, steady = together(cells), 0
    for (model, _, task, *rest), ours, again in zip(cells, first, together(cells), strict=True):
        assert_array_equal(ours.weights, again.weights)
        # Some trainings are chaotic: the CPU itself ends elsewhere if the series' last bit changes.
        nudged = replace(task, series=np.nextafter(task.series, 2))
        wanted, moved = (train(model, recipe, one, *rest).history for one in (task, nudged))
        unsteady = np.maximum.accumulate(abs(moved / wanted - 1).max(axis=1)) > 1e-12
        assert_allclose(ours.history[~unsteady], wanted[~unsteady], rtol=1e-9)
        steady += np.sum(~unsteady)
    assert steady > len(cells) * recipe.epochs / 3
