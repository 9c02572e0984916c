import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.simulators.circuit import expectations, gradients
from mesoq.simulators.engine import Shape
from tests.reservoir.qfwp.peer import pennylane_circuit


def random_batch(shape, rows, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.uniform(-1, 1, (rows, shape.features)),
        rng.uniform(-7, 7, (rows, shape.layers, shape.qubits)),
        rng.normal(size=(rows, shape.readout)),
    )


def assert_matches_pennylane(shape, rows):
    x, theta, weights = random_batch(shape, rows)
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, theta)]
    expected = torch.stack(pennylane_circuit(shape.qubits, shape.readout)(*leaves), dim=1)
    (expected * torch.tensor(weights)).sum().backward()
    ours = expectations(x, theta, shape.readout)
    np.testing.assert_allclose(ours, expected.detach(), rtol=0, atol=1e-13)
    for slope, leaf in zip(gradients(x, theta, weights), leaves, strict=True):
        np.testing.assert_allclose(slope, leaf.grad, rtol=0, atol=1e-13)


@pytest.mark.parametrize("qubits", range(4, 15))
@pytest.mark.parametrize("read_all", [False, True])
def test_the_papers_sizes_match_pennylane(qubits, read_all):
    assert_matches_pennylane(Shape(5, qubits, qubits if read_all else 4), rows=2)


@given(st.data())
def test_any_small_shape_matches_pennylane(data):
    qubits = data.draw(st.integers(1, 9))
    up_to_qubits = st.integers(1, qubits)
    shape = Shape(data.draw(st.integers(1, 7)), qubits, *data.draw(st.tuples(*[up_to_qubits] * 2)))
    assert_matches_pennylane(shape, rows=data.draw(st.integers(2, 19)))


def test_inputs_outside_the_cone_and_the_deepest_circuit_match_pennylane():
    assert_matches_pennylane(Shape(layers=1, qubits=9, readout=2, features=9), rows=2)
    assert_matches_pennylane(Shape(layers=10, qubits=3, readout=3), rows=2)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e3, 1e6, 1e12, 1e200])
def test_one_layer_has_a_closed_form_at_any_angle(scale):
    theta = scale * np.random.default_rng(1).uniform(-1, 1, (3000, 1, 4))
    x = np.zeros(len(theta))
    np.testing.assert_allclose(expectations(x, theta), -np.sin(theta[:, 0]), rtol=0, atol=1e-15)
    slopes = gradients(x, theta, np.ones((len(x), 4)))[1]
    np.testing.assert_allclose(slopes, -np.cos(theta), rtol=0, atol=1e-15)


def test_a_wide_circuit_agrees_with_the_narrow_one_that_holds_its_cone():
    x, theta, _ = random_batch(Shape(5, 100, 100), rows=3)
    narrow = torch.stack(
        pennylane_circuit(14, 4)(torch.tensor(x), torch.tensor(theta[..., :14])), 1
    )
    np.testing.assert_allclose(expectations(x, theta, 100)[:, :4], narrow, atol=1e-13)


def test_the_cone_is_exactly_where_gradients_live():
    shape = Shape(5, 14, 4)
    assert shape.cone_widths() == [12, 10, 8, 6, 4]
    slopes = gradients(*random_batch(shape, rows=8))[1]
    assert ((abs(slopes).max(axis=0) > 1e-9) == shape.cone()).all()


def test_an_empty_batch_gives_empty_results():
    assert expectations(np.zeros(0), np.zeros((0, 5, 6))).shape == (0, 4)


@pytest.mark.parametrize(
    ("x", "theta", "readout", "message"),
    [
        (np.zeros(2), np.zeros((3, 5, 4)), 4, r"not \(2,\) and \(3, 5, 4\)"),
        (np.zeros(2), np.zeros((2, 5, 3)), 4, "cannot read 4 qubits of 3"),
        (np.zeros((2, 5)), np.zeros((2, 5, 4)), 4, "5 input features"),
        (np.zeros(2), np.zeros((2, 0, 4)), 4, "layers must be at least 1"),
        (np.zeros(2), np.zeros((2, 11, 4)), 4, "at most 10 layers, not 11"),
        (np.zeros(2), np.zeros((2, 8, 99)), 99, "at most 7 layers with 99 qubits read"),
        (np.array([0, np.nan]), np.zeros((2, 5, 4)), 4, "x holds a NaN .* row 1"),
        (np.zeros(2), np.full((2, 5, 4), np.inf), 4, "theta holds a NaN or an infinite"),
    ],
)
def test_bad_input_is_named(x, theta, readout, message):
    with pytest.raises(InputError, match=message):
        expectations(x, theta, readout)
