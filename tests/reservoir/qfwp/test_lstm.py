"""The LSTM baseline, against torch's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.lstm import Lstm
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.training import Training, train
from mesoq.reservoir.windows import Windows, windows_before

STEPS = np.arange(60)
COLUMNS = np.stack([np.sin(0.3 * STEPS), np.cos(0.7 * STEPS)], axis=1)


def by_torch(model, weights, windows):
    part, features = model.split(weights), model.features
    given = {
        "weight_ih_l0": part["gates"][:features].T,
        "weight_hh_l0": part["gates"][features:-1].T,
        "bias_ih_l0": part["gates"][-1],
        "bias_hh_l0": 0 * part["gates"][-1],
    }
    peer = torch.nn.LSTM(features, model.units, batch_first=True).double()
    last = torch.func.functional_call(peer, given, torch.tensor(windows))[0][:, -1]
    return last @ part["output"][:, :-1].T + part["output"][:, -1]


@pytest.mark.parametrize("columns", [1, 2])
def test_an_epoch_equals_torchs_lstm_under_torchs_adam(columns):
    model = Lstm.like(Architecture(4, 2, features=columns, outputs=columns))
    examples = Windows(COLUMNS[:, :columns], 5, 47)
    training = Training(model, recipe_for("paper", 1), examples)
    weights = torch.tensor(training.progress.state[0], requires_grad=True)
    optimiser = torch.optim.Adam([weights], lr=1e-3)
    for rows in np.split(training.schedule.at(0)[0], range(4, 42, 4)):
        optimiser.zero_grad()
        found = by_torch(model, weights, windows_before(examples.inputs, rows, 5))
        torch.nn.functional.mse_loss(found, torch.tensor(examples.wanted[rows])).backward()
        torch.nn.utils.clip_grad_norm_([weights], 1.0)
        optimiser.step()
    assert_allclose(training.result().weights, weights.detach(), rtol=0, atol=1e-11)


@pytest.mark.parametrize("qubits", [4, 8, 14])
def test_it_has_about_as_many_weights_and_learns_by_the_tuned_recipe(qubits):
    model = Lstm.like(qfwp := Architecture(qubits))
    assert model.size == pytest.approx(qfwp.size, rel=0.2)
    assert train(model, recipe_for("tuned", 20), Windows(COLUMNS[:, 0], 4, 48)).test_mse < 1e-4
