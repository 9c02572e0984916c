"""The trace, the module that carries its state, the classical twin, and torch's own tools."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close

from mesoq.errors import InputError
from mesoq.reservoir.qfwp import QFWP, VARIANTS, RecurrentQFWP
from mesoq.reservoir.qfwp.runners import DIGITAL, runner_for
from mesoq.reservoir.qfwp.trace import trace
from mesoq.simulators.circuit import expectations
from tests.reservoir.qfwp.engines import CountingEngine

EXACT = {"rtol": 0, "atol": 1e-12}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def twins(*sizes, **options):
    whole, stream = (kind(*sizes, **options).double() for kind in (QFWP, RecurrentQFWP))
    stream.load_state_dict(whole.state_dict())
    return whole, stream


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_trace_obeys_its_equation_and_ends_in_the_models_answer(variant):
    model, x = QFWP(6, 3, variant).double(), torch.rand(4, 9, dtype=torch.float64)
    with torch.no_grad():
        weights, update, write, keep = found = model.trace(x)
        parts = {name: part.numpy() for name, part in model.parts().items()}
        assert all(one.shape == (4, 9, 3, 6) for one in found)
        assert_close(weights[:, 1:], (update * write)[:, 1:] + weights[:, :-1] * keep[:, 1:])
        readings = expectations(x[:, -1], weights[:, -1])
        answers = readings @ parts["output_weight"][0] + parts["output_bias"]
        assert_close(model(x).numpy(), answers, **EXACT)
    without_torch = trace(model.architecture, parts, x[..., None].numpy())
    np.testing.assert_allclose(without_torch, np.array(found), **EXACT)


@settings(max_examples=25)
@given(
    st.sampled_from(list(VARIANTS)),
    st.sampled_from([None, DIGITAL]),
    st.sampled_from([{}, {"features": 2, "outputs": 3}, {"cells": 2}]),
    st.sets(st.integers(1, 7), max_size=3),
)
def test_a_stream_cut_anywhere_gives_each_windows_answer_and_gradient(variant, engine, sizes, cuts):
    torch.manual_seed(len(cuts))
    whole, stream = twins(5, 2, variant, engine=engine, **sizes)
    x = torch.rand(*whole.leading, 3, 8, whole.architecture.features, dtype=torch.float64)
    pieces, state, axis = [], None, x.ndim - 2
    for piece in x.tensor_split(sorted(cuts), axis):
        outputs, state = stream(piece, state)
        pieces.append(outputs)
    found = torch.cat(pieces, axis)
    expected = torch.stack([whole(x[..., :end, :]) for end in range(1, 9)], axis)
    assert_close(found, expected, **EXACT)
    assert_close(state, whole.trace(x).weights[..., -1, :, :], **EXACT)
    (found.sum() + expected.sum()).backward()
    assert_close(stream.weights.grad, whole.weights.grad, **EXACT)


def test_each_new_value_costs_one_circuit():
    model, state = RecurrentQFWP(4, 2, engine=CountingEngine()), None
    for value in torch.rand(20, 1, 1):
        _, state = model(value, state)
    assert model.engine.values == 20


def test_the_twin_is_the_digital_control_of_the_commands():
    twin, x = QFWP(7, 3, features=2, engine="digital").double(), torch.rand(5, 2).double()
    runner = runner_for(twin.architecture, 5, 1, DIGITAL)
    expected = runner.predict(twin.weights.detach().numpy(), x.numpy(), np.array([5]))
    assert twin(x[None]).item() == pytest.approx(expected.item(), abs=1e-12)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script. is deprecated")
@pytest.mark.parametrize("engine", [None, DIGITAL])
def test_torch_func_agrees_with_autograd(engine):
    (whole, stream), x = twins(5, 2, engine=engine), torch.rand(3, 6, dtype=torch.float64)
    expected = torch.autograd.functional.jacobian(whole, x)
    assert_close(torch.func.jacrev(whole)(x), expected, **EXACT)
    assert_close(torch.func.jacfwd(lambda x: stream(x)[0][:, -1])(x), expected, **EXACT)

    def answer(weights, window):
        return torch.func.functional_call(whole, {"weights": weights}, window[None]).sum()

    each = torch.func.vmap(torch.func.grad(answer), (None, 0))(whole.weights, x)
    assert_close(each[1], torch.autograd.grad(whole(x)[1], whole.weights)[0], **EXACT)
    assert_close(torch.export.export(whole, (x,)).module()(x), whole(x), **EXACT)


@pytest.mark.parametrize("kind", [QFWP, RecurrentQFWP])
def test_averaged_weights_load(kind):
    model = kind(4, 2)
    mean = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    first = model.weights.detach().clone()
    for _ in range(2):
        mean.update_parameters(model)
        model.weights.data += 1
    model.load_state_dict(mean.module.state_dict())
    assert_close(model.weights, first + 0.1)


def test_seven_outputs_have_rank_seven():
    answers = QFWP(features=7, outputs=7).double()(torch.rand(50, 4, 7))
    assert torch.linalg.matrix_rank(answers - answers.mean(0)) == 7


def test_a_state_that_read_four_qubits_for_five_outputs_gives_the_same_answers():
    four, x = QFWP(6, 2, outputs=4).double(), torch.rand(3, 4)
    slow, gains, biases = four.weights.detach().tensor_split([-20, -4])
    weights = torch.cat([slow, gains, gains[:4], biases, biases[:1]])
    five = QFWP(6, 2, outputs=5).double()
    five.load_state_dict({"weights": weights, "signature": torch.tensor([0, 3, 6, 2, 4, 1, 5])})
    assert_close(five(x), four(x)[:, [0, 1, 2, 3, 0]], **EXACT)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is (deprecated|not supported)")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: RecurrentQFWP()(x, torch.zeros(2, 5, 8)), r"\(3, 5, 8\) .* not \(2, 5, 8\)"),
        (lambda x: RecurrentQFWP()(x, RecurrentQFWP(6)(x)[1]), r"\(3, 5, 8\) .* not \(3, 5, 6\)"),
        (lambda x: RecurrentQFWP()(x, RecurrentQFWP()(x)), r"\(3, 5, 8\) .* not a tuple"),
        (lambda x: QFWP(4, outputs=7), r"to \(batch, 4\), not \(batch, 7\)"),
        (lambda x: QFWP(outputs=7, readout=5), r"5 of 8 qubits read, .* not \(batch, 7\)"),
        (lambda x: QFWP(engine="classical"), "'digital' or None, not 'classical'"),
        (lambda x: torch.jit.trace(QFWP(), x), "torch.jit.trace cannot record"),
        (lambda x: torch.func.jacrev(QFWP(engine=CountingEngine()))(x), "need the built-in or"),
    ],
)
def test_what_cannot_work_is_refused_in_a_line(call, message):
    with pytest.raises(InputError, match=message):
        call(torch.rand(3, 4))
