import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines.torch_engine import TorchEngine


@st.composite
def shapes(draw):
    qubits = draw(st.integers(1, 20))
    some = st.integers(1, qubits)
    return Shape(draw(st.integers(1, 5)), qubits, draw(some), draw(st.just(1) | some))


@settings(max_examples=60)
@given(shapes())
@example(Shape(7, 17, 2))
@example(Shape(3, 100, 100))
def test_any_shape_agrees_with_the_built_in_engine(shape):
    random = np.random.default_rng(shape)
    x, theta = random.normal(size=(2, shape.features)), random.normal(size=(2, *shape[:2]))
    weights = random.normal(size=(2, shape.readout))
    found, wanted = (
        (engine.expectations(x, theta, shape.readout), *engine.gradients(x, theta, weights))
        for engine in (TorchEngine(), ExactEngine())
    )
    for ours, exact in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("shape", "most"), [(Shape(9, 4, 4), 8), (Shape(8, 4, 4, 2), 7)])
def test_too_deep_a_circuit_is_refused(shape, most):
    with pytest.raises(InputError, match=f"at most {most} layers"):
        TorchEngine().circuits(shape)
