from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mesoq.errors import InputError
from mesoq.reservoir.arrays import save_arrays
from mesoq.reservoir.qfwp import QFWP, VARIANTS
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.progress import Checkpoint, load_state
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.requests import Errors
from mesoq.reservoir.qfwp.runners import DIGITAL, runner_for
from mesoq.reservoir.qfwp.training import Task, Training, train
from tests.reservoir.qfwp.engines import CountingEngine

SERIES = np.sin(0.3 * np.arange(120)) * np.cos(0.02 * np.arange(120))
TASK = Task(SERIES, window=6, split=97)  # 91 windows, so the last batch is short
COLUMNS = np.stack([SERIES, np.roll(SERIES, 3) ** 2, np.cos(0.7 * np.arange(120))], axis=1)
WIDE = Task(COLUMNS, 6, 97, targets=2 * COLUMNS[:, ::2], rows=np.r_[6:40, 56:120])
SMALL = Architecture(qubits=5, layers=3)


@pytest.mark.parametrize(
    ("variant", "task"),
    [(variant, TASK) for variant in VARIANTS] + [("bounded-full", WIDE), ("complementary", WIDE)],
)
def test_each_step_equals_the_module_under_torchs_adam(variant, task):
    columns = {"features": task.inputs.shape[1], "outputs": task.wanted.shape[1]}
    training = Training(Architecture(6, 3, variant, **columns), recipe_for("paper", 2), task, 1)
    training.runner.steps_at_once = 1
    model = QFWP(6, 3, variant, engine=CountingEngine(), **columns).double()
    model.load_flat(training.progress.state[0])
    optimiser, norms = torch.optim.Adam(model.parameters(), lr=1e-3), []

    def loss(rows):
        windows = torch.tensor(task.series[rows[:, None] + np.arange(-task.window, 0)])
        wanted = torch.tensor(task.wanted[rows]).squeeze(1)
        return torch.nn.functional.mse_loss(model(windows), wanted)

    while not training.finished:
        order = training.schedule.at(training.progress.epoch)[0]
        for first in range(0, len(order), 4):
            optimiser.zero_grad()
            loss(order[first : first + 4]).backward()
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            optimiser.step()
            training.advance()
            assert_allclose(training.progress.state[0], model.weights.detach(), rtol=0, atol=1e-11)
    assert min(norms) < 1 < max(norms), "some steps should be clipped, and some not"
    assert training.result().test_mse == pytest.approx(loss(task.test).item(), rel=1e-9)


@pytest.mark.parametrize("circuit", [None, DIGITAL])
def test_several_columns_are_learnt_from_each_other(circuit):
    """Two columns repeat the third's noise one and two steps later."""
    noise = np.random.default_rng(0).uniform(-1, 1, 402)
    series = np.stack([noise[2:], noise[1:-1], noise[:-2]], axis=1)
    task = Task(series, window=2, split=320, targets=series[:, 1:])
    model = Architecture(4, 2, features=3, outputs=2)
    assert train(model, recipe_for("tuned", 60), task, 0, circuit).test_mse < 1e-3 * noise.var()


def test_another_engine_takes_the_same_steps_with_several_columns():
    model, recipe = Architecture(5, 2, features=3, outputs=2), recipe_for("tuned", 40)
    ours, theirs = (train(model, recipe, WIDE, 0, circuit) for circuit in (None, CountingEngine()))
    assert_allclose(theirs.history, ours.history, rtol=1e-8)


@pytest.mark.parametrize("name", ["paper", "tuned"])
def test_no_window_reaches_into_a_gap(name):
    rows, recipe = np.r_[6:40, 56:120], recipe_for(name, 40)
    spoilt = SERIES.copy()
    spoilt[40:50] = SERIES[49:39:-1]  # which keeps the mean that the tuned recipe starts from
    ours, theirs = (train(SMALL, recipe, Task(s, 6, 97, rows=rows)) for s in (SERIES, spoilt))
    assert_allclose(ours.history, theirs.history, rtol=1e-6)
    assert not np.allclose(train(SMALL, recipe, Task(spoilt, 6, 97)).history, ours.history)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (WIDE, r"has \(1, 1\) inputs and outputs, and the task \(3, 2\)"),
        (Task(SERIES, 6, 97, rows=np.arange(5, 120)), "the 6 values before it"),
        (Task(SERIES, 6, 97, rows=np.arange(6, 121)), "needs a target"),
        (Task(SERIES, 6, 97, targets=SERIES[1:]), "119 targets do not fit 120 inputs"),
        (Task(SERIES, 6, 120), "no window to train on, or to test"),
    ],
)
def test_a_task_that_the_kernels_would_misread_is_refused(task, message):
    with pytest.raises(InputError, match=message):
        train(SMALL, recipe_for("paper", 1), task)


@pytest.mark.parametrize(
    ("name", "epochs"), [("paper", 3), ("tuned", 1), ("tuned", 6), ("tuned", 40)]
)
def test_another_engine_takes_the_same_steps_within_the_stated_count(name, epochs):
    recipe, engine = recipe_for(name, epochs), CountingEngine()
    ours, theirs = train(SMALL, recipe, TASK), train(SMALL, recipe, TASK, circuit=engine)
    assert_allclose(theirs.history, ours.history, rtol=1e-9)
    values, slopes = recipe.most_rows(91, 23)
    assert engine.slopes == slopes
    assert slopes < engine.values <= values


@pytest.mark.parametrize("circuit", [None, DIGITAL])
@pytest.mark.parametrize(
    ("variant", "features", "outputs"),
    [("bounded-full", 1, 1), ("complementary", 1, 2), ("full", 3, 3)],
)
def test_the_jacobian_matches_finite_differences(variant, features, outputs, circuit):
    shape, targets = Architecture(7, 3, variant, 4, features, outputs), np.arange(6, 17)
    series = COLUMNS[:, :features].copy()
    runner = runner_for(shape, 6, 4, circuit)
    weights = recipe_for("paper", 1).initial_weights(0, shape, 6, seed=3, mean=0.0)
    lines = shape.as_lines(weights)

    def predict(at):
        return runner.predict(shape.from_lines(at), series, targets).ravel()

    assert_allclose(predict(lines), runner.predict(weights, series, targets).ravel(), atol=1e-14)
    expected = [(predict(lines + h) - predict(lines - h)) / 2e-6 for h in 1e-6 * np.eye(len(lines))]
    ((_, jacobian),) = runner.jacobians(weights, series, targets)
    assert_allclose(jacobian.T, expected, atol=1e-8)


@given(st.floats(-40, 40) | st.floats(-1e-3, 1e-3))
def test_the_gate_is_a_tanh_to_the_last_digits(gate):
    """Two steps with D = x and x = (1, 0) leave tanh(gate), of which the control takes the sine."""
    shape = Architecture(qubits=1, layers=1, variant="bounded-old", readout=1)
    weights = shape.from_lines(np.array([0, 1, gate, 1, 1, 0, 0, 0, 1, 0.0]))
    found = runner_for(shape, 2, 1, DIGITAL).predict(weights, np.array([1.0, 0]), np.array([2]))
    assert found.item() == pytest.approx(np.sin(np.tanh(gate)), rel=2e-15, abs=1e-300)


@pytest.mark.parametrize("name", ["paper", "tuned"])
def test_a_checkpoint_at_any_step_leads_to_the_same_end(name, tmp_path):
    recipe = recipe_for(name, 40 if name == "tuned" else 2, batch=32)
    training = Training(SMALL, recipe, TASK, seed=0)
    while not training.finished:
        training.runner.steps_at_once = 2
        training.advance()
        save_arrays(tmp_path / "checkpoint.npz", vars(training.progress))
        stored = load_state(Checkpoint, tmp_path / "checkpoint.npz", SMALL.size, recipe)
        training = Training(SMALL, recipe, TASK, seed=0, checkpoint=stored)
    assert_array_equal(training.result().weights, train(SMALL, recipe, TASK).weights)


def test_the_test_part_has_no_say_in_the_weights():
    other = np.concatenate([SERIES[: TASK.split], -(SERIES[TASK.split :] ** 2)])
    ours, theirs = (
        train(SMALL, recipe_for("tuned", 60), replace(TASK, series=s)) for s in (SERIES, other)
    )
    assert_array_equal(ours.weights, theirs.weights)
    assert ours.test_mse != theirs.test_mse


@given(st.integers(1, 2000))
def test_the_tuned_stages_add_up_to_the_epochs_asked_for(epochs):
    recipe = recipe_for("tuned", epochs)
    assert recipe.epochs == epochs
    assert min(stage.epochs for stage in recipe.stages) >= 1


@pytest.mark.parametrize("circuit", [None, CountingEngine()], ids=["compiled", "engine"])
def test_divergence_is_recorded_with_the_last_finite_value(circuit):
    shape, task = Architecture(4, 2, "old"), Task(SERIES, window=64, split=100)
    training = Training(shape, recipe_for("paper", 5), task, 0, circuit)
    while training.progress.epoch < 2:
        training.advance()
    before = training.progress.state[0].copy()
    shape.split(training.progress.state[0])["heads_bias"][:] = 3.0
    training.advance()
    result = training.result()
    assert training.finished
    assert result.diverged_at == 3
    assert_array_equal(result.weights, before)
    errors = training.runner.answer(task, Errors(before, task.test))
    assert result.test_mse == np.mean(errors**2)
    assert np.isnan(result.history[2:]).all()


def test_the_tuned_recipe_survives_starts_that_diverge():
    recipe = recipe_for("tuned", 40)
    reckless = [replace(s, rate=1e3) if s.name.startswith("start") else s for s in recipe.stages]
    task = Task(SERIES, window=64, split=100)
    result = train(Architecture(4, 2, "old"), replace(recipe, stages=tuple(reckless)), task)
    assert (result.diverged_at, result.stage) == (0, recipe.finalists[0])
    assert np.isnan(result.history[-1]).all()
    assert np.isfinite(result.test_mse)


@pytest.mark.parametrize("name", ["paper", "tuned"])
@pytest.mark.parametrize("variant", ["bounded-old", "bounded-full"])
def test_bounded_variants_train_at_a_window_of_4096(variant, name):
    task = Task(np.sin(0.1 * np.arange(4196)), window=4096, split=4176)
    result = train(Architecture(variant=variant), recipe_for(name, 4), task)
    assert not result.diverged_at
    assert result.history[-1, 0] < result.history[0, 0]


def test_runners_share_a_circuits_memory_only_within_a_thread():
    first, second = (runner_for(Architecture(qubits=6), 4, 1, None) for _ in range(2))
    assert first.circuit.work is second.circuit.work
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: first.circuit.work).result() is not first.circuit.work
