import copy
import io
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
from tests.instruments.rig import edit

STATION = Path(__file__).parents[3] / "station.yaml"


@pytest.fixture(scope="module")
def conductor():
    with open_conductor(STATION) as opened:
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


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_half_precision_only_rounds(layer, kind):
    volts = torch.linspace(-0.09, 0.09, 40).reshape(20, 2).to(kind)
    assert torch.equal(layer(volts), layer(volts.double()).to(kind))
    assert torch.equal(copy.deepcopy(layer).to(kind)(volts), layer(volts))


def station(tmp_path, *changes):
    (tmp_path / "station.yaml").write_bytes(STATION.read_bytes())
    return open_conductor(edit(tmp_path / "station.yaml", *changes))


def test_controls_are_trained_and_all_of_it_loads_without_a_rack(tmp_path):
    with station(tmp_path, ("modes: 30", "modes: 30\n        terminals: 3")) as rack:
        names = {"controls": ["g2"], "channels": ["terminal3"], "max_patterns": 1500}
        layer = ConductorLayer(rack, ["g4", "g1"], **names)
        volts = torch.tensor(np.random.default_rng(0).uniform(-0.03, 0.03, (50, 2)))
        whole = np.c_[volts[:, 1], np.full(50, 0.012), np.zeros(50), volts[:, 0]]
        wanted = torch.tensor(rack.measure_channels(whole, ["terminal3"]))
        optimiser = torch.optim.Adam(layer.parameters(), 0.03)
        for step in range(80):
            layer.on_device = step >= 75
            optimiser.zero_grad()
            (layer(volts) - wanted).square().mean().backward()
            optimiser.step()
        assert layer.control_V.item() == pytest.approx(0.012, abs=5e-4)
        assert rack.g2() == pytest.approx(0.012, abs=5e-4)
        assert copy.deepcopy(layer).conductor is rack
    layer.on_device = False
    whole, state = io.BytesIO(), io.BytesIO()
    torch.save(layer, whole)
    torch.save(torch.nn.Sequential(layer).state_dict(), state)
    empty = torch.nn.Sequential(ConductorLayer())
    empty.load_state_dict(torch.load(io.BytesIO(state.getvalue()), weights_only=True))
    for loaded in (torch.load(io.BytesIO(whole.getvalue()), weights_only=False), empty[0]):
        assert torch.equal(loaded(volts), layer(volts))
        loaded.on_device = True
        with pytest.raises(InputError, match="no conductor"):
            loaded(volts)


def test_the_state_of_other_gates_or_of_another_sample_is_refused(layer, conductor, tmp_path):
    state, few = layer.state_dict(), {"max_patterns": 400}
    with pytest.raises(InputError, match=r"'g3', 'g1'.*'g1', 'g3'"):
        ConductorLayer(conductor, ["g1", "g3"], **few).load_state_dict(state)
    ConductorLayer(conductor, ["g3", "g1"], **few).load_state_dict(state)
    for change in (("cooldown: none", "cooldown: next"), ("seed: 0", "seed: 1")):
        with station(tmp_path, change) as other, pytest.raises(InputError, match="sample"):
            ConductorLayer(other, ["g3", "g1"], **few).load_state_dict(state)


def test_a_loaded_layer_is_recalibrated_within_its_amplitude(conductor):
    loaded = ConductorLayer()
    first = ConductorLayer(conductor, ["g1", "g2"], amplitude=0.02, max_patterns=400)
    loaded.load_state_dict(first.state_dict())
    loaded.conductor = conductor
    loaded.recalibrate()
    assert loaded.high_V.tolist() == pytest.approx([0.02, 0.02])


def test_a_released_state_of_a_grid_loads():
    grid = torch.linspace(-0.1, 0.1, 257)
    box = {"low_V": grid[[0, 0]], "high_V": grid[[-1, -1]], "correlation_V": torch.ones(2)}
    layer = ConductorLayer(gates=["g1", "g2"])
    layer.load_state_dict(box | {"values": (40 * grid[:, None]).sin() + 5 * grid})
    assert layer(torch.tensor([0.02, -0.06])).item() == pytest.approx(np.sin(0.8) - 0.3, abs=1e-3)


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
