"""One suite for every engine, against PennyLane on the whole circuit."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
import torch

from mesoq.errors import InputError
from mesoq.instruments.station.circuit_settings import CircuitSettings
from mesoq.simulators.engine import Shape
from tests.reservoir.qfwp.peer import pennylane_circuit
from tests.simulators.engines.gpu import needs_gpu

SHOTS = 20_000
ENGINES = {
    "mesoq": {},
    "torch": {"engine": "torch"},
    "torch fp32": {"engine": "torch", "precision": "fp32"},
    "qpp": {"engine": "cudaq"},
    "density matrix": {"engine": "cudaq", "target": "density-matrix-cpu"},
    "qpp shots": {"engine": "cudaq", "shots": SHOTS},
    "density matrix shots": {"engine": "cudaq", "target": "density-matrix-cpu", "shots": SHOTS},
    "emulated ionq": {"engine": "cudaq", "target": "ionq", "emulate": True, "shots": SHOTS},
}
ON_GPU = {
    "torch cuda": {"engine": "torch", "device": "cuda"},
    "nvidia": {"engine": "cudaq", "target": "nvidia"},
    "nvidia fp32": {"engine": "cudaq", "target": "nvidia", "options": {"option": "fp32"}},
    "nvidia shots": {"engine": "cudaq", "target": "nvidia", "shots": SHOTS},
    "tensornet": {"engine": "cudaq", "target": "tensornet"},
}
SHAPES = [Shape(1, 1, 1), Shape(2, 5, 4), Shape(2, 7, 1, 6), Shape(3, 4, 3, 2), Shape(5, 9, 4)]


@pytest.fixture(params=[*ENGINES, *(pytest.param(name, marks=pytest.mark.gpu) for name in ON_GPU)])
def engine(request):
    settings = (ENGINES | ON_GPU)[request.param]
    if request.param in ON_GPU:
        needs_gpu(settings["engine"])
    return CircuitSettings(**settings).build()


def shapes_for(engine):
    """An emulator compiles each circuit anew, and a density matrix of nine qubits is slow."""
    about = engine.describe()
    return SHAPES[: 4 if about.shots or about.target == "density-matrix-cpu" else None]


def tolerance(engine):
    """Five standard deviations of a reading, which are at most 1 / sqrt(shots)."""
    about = engine.describe()
    return (
        5 / np.sqrt(about.shots) if about.shots else {"fp64": 1e-10, "fp32": 2e-5}[about.precision]
    )


@cache
def case(shape):
    random = np.random.default_rng(shape)
    x = random.normal(size=(2, shape.features) if shape.features > 1 else 2)
    theta = random.normal(size=(2, shape.layers, shape.qubits))
    weights = random.normal(size=(2, shape.readout))
    weights /= np.abs(weights).sum(axis=1, keepdims=True)
    given = [torch.tensor(array, requires_grad=True) for array in (x, theta)]
    circuit = pennylane_circuit(shape.qubits, shape.readout)
    values = torch.stack(circuit(given[0].reshape(2, -1), given[1]), 1)
    slopes = torch.autograd.grad(values, given, torch.tensor(weights))
    return x, theta, weights, [tensor.detach().numpy() for tensor in (values, *slopes)]


def test_values(engine):
    for shape in shapes_for(engine):
        x, theta, _, (values, _, _) = case(shape)
        found = engine.expectations(x, theta, shape.readout)
        assert (found.shape, found.dtype) == ((2, shape.readout), np.float64)
        np.testing.assert_allclose(found, values, rtol=0, atol=tolerance(engine))


def test_gradients(engine):
    for shape in [SHAPES[2]] if engine.describe().processor else shapes_for(engine):
        x, theta, weights, (_, *slopes) = case(shape)
        rows = slice(1 if engine.describe().processor else 2)
        found = engine.gradients(x[rows], theta[rows], weights[rows])
        for got, wanted in zip(found, slopes, strict=True):
            np.testing.assert_allclose(
                got, wanted[rows], rtol=0, atol=tolerance(engine), strict=True
            )
        assert not found[1][:, ~shape.cone()].any()


def test_qubit_zero_comes_first(engine):
    theta = np.array([[[-1, 1, 1, 0]]]) * np.pi / 2
    values = engine.expectations([0.0], theta, 3)
    np.testing.assert_allclose(values, [[1, -1, -1]], atol=1e-6)


def test_an_empty_batch(engine):
    x, theta = np.zeros(0), np.zeros((0, 2, 4))
    assert engine.expectations(x, theta).shape == (0, 4)
    assert engine.gradients(x, theta, np.zeros((0, 4)))[1].shape == theta.shape


@pytest.mark.parametrize(
    ("x", "theta", "readout", "cause"),
    [
        ([0.0], np.full((1, 2, 4), np.nan), 4, "theta holds a NaN"),
        ([np.inf], np.zeros((1, 2, 4)), 4, "x holds a NaN or an infinite"),
        (0.5, np.zeros((3, 2, 4)), 4, "expected x as"),
        ([0.0, 0.0], np.zeros((3, 2, 4)), 4, "expected x as"),
        ([0.0], np.zeros((1, 7)), 4, "expected x as"),
        ([0.0], np.zeros((1, 2, 3)), 4, "cannot read 4 qubits of 3"),
        ([0.0], np.zeros((1, 5000, 4)), 4, "at most"),
    ],
)
def test_bad_angles_are_refused(engine, x, theta, readout, cause):
    with pytest.raises(InputError, match=cause):
        engine.expectations(x, theta, readout)
    with pytest.raises(InputError, match=cause):
        engine.gradients(x, theta, np.ones((len(theta), readout)))


def test_a_used_engine_can_be_copied_and_sent_to_a_worker(engine):
    x, theta, _, _ = case(SHAPES[1])
    engine.expectations(x, theta)
    copies = copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))
    wanted = engine.expectations(x, theta)
    for other in copies:
        assert other.describe() == engine.describe()
        np.testing.assert_allclose(other.expectations(x, theta), wanted, atol=1e-6)
