from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.reservoir.trained.layer import ConductorLayer
from mesoq.simulators import Wire


@pytest.fixture(scope="module")
def conductor():
    with open_conductor(Path(__file__).parents[3] / "station.yaml") as opened:
        yield opened


@pytest.fixture(scope="module")
def layer(conductor):
    return ConductorLayer(conductor, ["g3", "g1"], amplitude=0.1)


def wire(volts):
    whole = np.zeros((len(volts), 4))
    whole[:, [2, 0]] = volts
    return Wire().conductance(whole)


@pytest.mark.parametrize("on_device", [False, True])
def test_outputs_and_gradients_are_those_of_the_wire(layer, monkeypatch, on_device):
    monkeypatch.setattr(layer, "on_device", on_device)
    points = np.random.default_rng(0).uniform(-0.09, 0.09, (300, 2))
    volts = torch.tensor(points.reshape(100, 3, 2), requires_grad=True)
    found = layer(volts)
    found.sum().backward()
    assert (layer.gates, found.shape) == (("g3", "g1"), (100, 3))
    assert found.detach().numpy().ravel() == pytest.approx(wire(points), abs=0.01)
    assert torch.equal(found, layer(volts)) != on_device  # real readings are noisy
    slopes = np.transpose([wire(points + step) - wire(points - step) for step in 1e-5 * np.eye(2)])
    error = volts.grad.numpy().reshape(-1, 2) - slopes / 2e-5
    assert error.std() < 0.1 * np.std(slopes / 2e-5)


@given(st.lists(st.floats(allow_nan=False, width=32), min_size=2, max_size=2))
def test_no_voltage_leaves_the_swing(layer, conductor, volts):
    sent, measure = [], conductor.measure
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer, "on_device", True)
        patch.setattr(conductor, "measure", lambda own, *a, **k: sent.append(own) or measure(own))
        assert layer(torch.tensor(volts)).isfinite()
    assert abs(sent[0]).max() <= 0.1
    assert sent[0][0, [2, 0]] == pytest.approx(np.clip(volts, -0.1, 0.1), abs=1e-7)


def test_bad_voltages_are_refused(layer):
    with pytest.raises(InputError, match=r"\(\.\.\., 2\) for g3, g1"):
        layer(torch.zeros(5, 4))
    with pytest.raises(InputError, match="NaN"):
        layer(torch.tensor([0.0, torch.nan]))
    with pytest.raises(InputError, match="open conductor"):
        ConductorLayer("station.yaml")


def test_a_network_learns_exclusive_or_on_the_device(conductor):
    torch.manual_seed(0)
    layer = ConductorLayer(conductor, "g2", on_device=True)
    masks, readout = torch.nn.Linear(2, 8), torch.nn.Linear(8, 1)
    optimiser = torch.optim.Adam([*masks.parameters(), *readout.parameters()], 0.05)
    inputs, wanted = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), torch.tensor([0.0, 1, 1, 0])
    for _ in range(150):
        volts = layer.centre_V + layer.correlation_V * masks(inputs)[..., None]
        loss = (readout(layer(volts) - layer.values.mean())[:, 0] - wanted).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.01  # a linear network stays at 0.25
