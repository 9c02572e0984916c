import numpy as np
import pytest

from mesoq.errors import FaultError, InputError
from mesoq.reservoir.series import load_series
from mesoq.simulators.dynamics import JaynesCummings, Transmon
from mesoq.simulators.engines import cudaq_dynamics
from mesoq.simulators.engines.cudaq_runtime import library
from tests.simulators.engines.gpu import needs_gpu


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("jaynes-cummings:duration=0.25:points=9", 5e-4),  # two steps for each point
        ("jaynes-cummings:decay=0:qubit=5:photons=2:duration=1:points=3", 1e-9),
        ("transmon:alpha=0.5:levels=5:duration=0.2:points=3", 1e-9),
    ],
)
def test_on_a_cpu(data, error):
    exact = load_series(data).values
    assert np.ptp(exact) > 0.3
    np.testing.assert_allclose(load_series(f"{data}:solver=cudaq-cpu").values, exact, atol=error)


@pytest.mark.gpu
@pytest.mark.parametrize("data", ["jaynes-cummings", "transmon"])
def test_the_full_systems_on_a_gpu(data):
    needs_gpu("cudaq")
    found = load_series(f"{data}:solver=cudaq-gpu").values
    np.testing.assert_allclose(found, load_series(data).values, atol=1e-5)


@pytest.mark.parametrize("model", [JaynesCummings(qubit=5.0), Transmon()])
def test_the_operators_for_a_gpu_follow_the_order_of_the_state(model):
    hamiltonian, collapse, observable = cudaq_dynamics.operators(library(), model)
    system, boson = model.system(), library().boson
    pairs = [(hamiltonian, system.hamiltonian), (observable, system.observable)]
    for operator, wanted in pairs + [(operator, system.collapse) for operator in collapse]:
        assert isinstance(
            operator, library().Operator
        )  # as the dynamics target checks and converts
        whole = library().MatrixOperator(operator) * boson.identity(0) * boson.identity(1)
        np.testing.assert_allclose(whole.to_matrix({0: model.levels, 1: 2}), wanted, atol=1e-10)
    assert len(collapse) == (system.collapse is not None)


def test_a_trace_that_diverged_is_refused(monkeypatch):
    monkeypatch.setattr(cudaq_dynamics, "_on_cpu", lambda model: np.full(model.points, 1e9))
    with pytest.raises(FaultError, match="off the exact trace"):
        load_series("transmon:solver=cudaq-cpu")


def test_what_cannot_run_here_is_refused(monkeypatch):
    with pytest.raises(InputError, match=r"would need .* steps"):
        load_series("transmon:duration=1000:solver=cudaq-cpu")
    monkeypatch.setattr(library(), "num_available_gpus", lambda: 0)
    with pytest.raises(InputError, match="dynamics needs an NVIDIA GPU"):
        load_series("transmon:solver=cudaq-gpu")
