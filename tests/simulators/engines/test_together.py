import numpy as np
import pytest
import torch

from mesoq.errors import Aborted
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.cells import Cells
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.together import train_together
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.qfwp.variants import VARIANTS
from mesoq.simulators.engines.torch_engine import TorchEngine
from tests.simulators.engines.gpu import needs_gpu

SERIES = [np.sin(0.3 * np.arange(50) * pace) * np.cos(0.11 * np.arange(50)) for pace in (1, 1.7)]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def engine(request):
    if request.param == "cuda":
        needs_gpu("torch")
    return TorchEngine(request.param)


def trained_together(cells, engine):
    trainings = [Training(*cell, engine) for cell in cells]
    results = dict(train_together(trainings, engine))
    return [results[n] for n in range(len(cells))]


def test_each_cell_ends_where_the_compiled_trainer_does(engine):
    recipe = recipe_for("paper", 2)
    own = [(SERIES[0], 1.0), (SERIES[1], np.linspace(1, 3, len(SERIES[1])))]
    cells = [
        (Architecture(qubits, 3, variant), recipe, Task(series, window, 41, units), qubits)
        for qubits, (series, units) in zip((4, 5, 9), [*own, own[1]], strict=True)
        for variant in VARIANTS
        for window in (4, 6)[: 1 + (variant == "full")]
    ]
    for cell, found in zip(cells, trained_together(cells, engine), strict=True):
        wanted = train(*cell)
        np.testing.assert_allclose(found.history, wanted.history, rtol=1e-6)
        np.testing.assert_allclose(found.weights, wanted.weights, atol=1e-6)


def test_the_tuned_recipe_with_its_stages(engine, monkeypatch):
    recipe = recipe_for("tuned", 40)
    cells = [
        (Architecture(qubits, 2, variant), recipe, Task(series, window, 41), 0)
        for qubits, variant, series, window in [
            (4, "bounded-old", SERIES[1], 4),
            (5, "bounded-full", SERIES[0], 4),
            (7, "standard", SERIES[1], 4),
            (4, "complementary", SERIES[1], 7),
        ]
    ]
    monkeypatch.delattr(TorchEngine, "expectations")  # no cell is read alone
    found, wanted = trained_together(cells, engine), [train(*cell) for cell in cells]
    np.testing.assert_allclose([r.history for r in found], [r.history for r in wanted], rtol=1e-5)
    assert [r.stage for r in found] == [r.stage for r in wanted]


def test_a_cell_that_diverges_in_one_stage_joins_the_next(engine):
    recipe = recipe_for("tuned", 40)
    tasks = [Task(SERIES[0] * scale, 4, 41) for scale in (1, 1e30)]
    cells = [(Architecture(4, 2, "full"), recipe, task, 0) for task in tasks]
    found, wanted = trained_together(cells, engine), [train(*cell) for cell in cells]
    assert [r.diverged_at for r in found] == [0, 1]
    np.testing.assert_allclose([r.history for r in found], [r.history for r in wanted], rtol=1e-5)


def test_cells_resume_from_different_places(engine):
    cell = (Architecture(4, 2), recipe_for("paper", 3), Task(SERIES[0], 4, 41), 0)
    trainings = [Training(*cell, engine) for _ in range(4)]
    for training, steps in zip(trainings, (0, 3, 20, 30), strict=True):  # an epoch has ten
        for _ in range(steps):
            training.advance()
    found = [trained.history for _, trained in train_together(trainings, engine)]
    np.testing.assert_allclose(found, [train(*cell).history] * 4, rtol=1e-6)


def test_a_run_repeats_to_the_last_bit(engine):
    cells = [
        (Architecture(9, 5, variant), recipe_for("paper", 2), Task(SERIES[0], window, 41), 0)
        for variant in ("bounded-full", "new")
        for window in (3, 8, 21)
    ]
    first, second = (trained_together(cells, engine) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        assert np.array_equal(one.weights, other.weights)


def test_newtons_matrices_keep_to_the_memory(engine, monkeypatch):
    cell = (Architecture(20, 1, "full", 20), recipe_for("tuned", 1, 1), Task(SERIES[0], 2, 41))
    cells, sizes, products = [(*cell, seed) for seed in range(8)], [], Cells.products

    def counted(*arguments):
        found = products(*arguments)
        sizes.append(np.size(found))
        return found

    monkeypatch.setattr(Cells, "products", counted)
    engine.numbers_at_once = 100_000
    found = [result.test_mse for result in trained_together(cells, engine)]
    assert max(sizes) <= engine.numbers_at_once < sum(sizes)
    np.testing.assert_allclose(found, [train(*cell).test_mse for cell in cells], rtol=1e-6)


@pytest.mark.gpu
def test_a_recording_outlives_many_others():
    needs_gpu("torch")
    engine = TorchEngine("cuda")
    matrix, total = engine.tensor(np.eye(64)), engine.tensor(np.zeros((64, 64)))
    lasting = engine.record(lambda: total.add_(matrix @ matrix))
    for _ in range(40):
        assert engine.record(lambda: matrix @ matrix).stream != lasting.stream
    engine.replay({lasting: 4}, lambda: None)
    assert torch.equal(total, 5 * matrix)


def test_single_precision_follows_double(engine):
    cell = (Architecture(6, 3), recipe_for("paper", 2), Task(SERIES[0], 4, 41), 0)
    (found,) = trained_together([cell], TorchEngine(str(engine.device), "fp32"))
    np.testing.assert_allclose(found.history, train(*cell).history, rtol=1e-4)


def test_hundreds_of_models_share_each_circuit_call(engine, monkeypatch):
    cells = [
        (
            Architecture(4 + seed % 3, 2, variant),
            recipe_for("paper", 1),
            Task(SERIES[0], 4, 12),
            seed,
        )
        for seed in range(40)
        for variant in VARIANTS
    ]
    rows, forward = [], engine.forward_torch
    monkeypatch.setattr(
        engine, "forward_torch", lambda x, *a: rows.append(x.numel()) or forward(x, *a)
    )
    whole = [result.test_mse for result in trained_together(cells, engine)]
    assert rows[:2] == [280 * 4] * 2
    engine.numbers_at_once = 100_000  # a small card takes them in parts
    parts = [result.test_mse for result in trained_together(cells, engine)]
    np.testing.assert_allclose(parts, whole, rtol=1e-10)


def test_a_diverged_cell_leaves_its_neighbours_alone(engine):
    tasks = [Task(SERIES[0] * scale, 16, 41) for scale in (1, 1e12, 0.5)]
    cells = [(Architecture(4, 2, "full"), recipe_for("paper", 2), task, 0) for task in tasks]
    found, wanted = trained_together(cells, engine), [train(*cell) for cell in cells]
    assert [r.diverged_at for r in found] == [r.diverged_at for r in wanted] == [0, 1, 0]
    np.testing.assert_allclose([r.history for r in found], [r.history for r in wanted], rtol=1e-6)


def test_a_stop_loses_only_the_epoch_under_way(engine):
    cell = (Architecture(4, 2), recipe_for("paper", 2), Task(SERIES[0], 4, 41), 0)
    training = Training(*cell, engine)

    def stop():
        if training.progress.epoch:
            raise Aborted

    with pytest.raises(Aborted):
        list(train_together([training], engine, stop))
    assert training.progress.epoch == 1
    ((_, trained),) = train_together([training], engine)
    assert trained.test_mse == pytest.approx(train(*cell).test_mse, rel=1e-6)


def test_an_epoch_stays_on_its_device_and_never_waits_for_it():
    """Torch's meta device refuses what a GPU refuses, a stray CPU tensor, and also any read."""
    engine, steps = TorchEngine(), []
    engine.device = torch.device("meta")
    task, recipe = Task(SERIES[0], 4, 12), recipe_for("paper", 1)
    cells = [Training(Architecture(5, 3, variant), recipe, task, 0, engine) for variant in VARIANTS]
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta tensor"):
        list(train_together(cells, engine, lambda: steps.append(None)))
    assert len(steps) == 2
