import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mesoq.errors import InputError
from mesoq.reservoir.qfwp import QFWP, VARIANTS
from mesoq.simulators.engines.torch_engine import TorchEngine
from tests.reservoir.qfwp.engines import CountingEngine
from tests.reservoir.qfwp.obvious import RULES, obvious_prediction
from tests.simulators.engines.gpu import needs_gpu


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def value_and_gradients(prediction, leaves):
    pulls = torch.linspace(-1, 2, prediction.numel(), dtype=prediction.dtype)
    return prediction, *torch.autograd.grad(prediction.ravel() @ pulls, list(leaves))


def assert_obeys_the_equations(model, x):
    leaves = [x, *model.parameters()]
    assert_close(
        value_and_gradients(model(x), leaves),
        value_and_gradients(obvious_prediction(model, x), leaves),
        rtol=0,
        atol=1e-12,
    )


def test_the_table_holds_the_seven_variants():
    assert VARIANTS.keys() == RULES.keys()


@pytest.mark.parametrize("engine", [None, CountingEngine()], ids=["compiled", "torch"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_values_and_gradients_match_the_papers_equations(variant, engine):
    model = QFWP(qubits=7, layers=3, variant=variant, engine=engine).double()
    x = torch.rand(11, 6, dtype=torch.float64) * 2 - 1
    assert_close(
        value_and_gradients(model(x), model.parameters()),
        value_and_gradients(obvious_prediction(model, x[..., None]), model.parameters()),
        rtol=0,
        atol=1e-12,
    )


@pytest.mark.parametrize(("features", "readout", "window"), [(3, 5, 4), (1, 5, 1), (5, 2, 2)])
def test_features_readouts_and_input_gradients(features, readout, window):
    model = QFWP(5, 2, "bounded-full", features=features, readout=readout).double()
    x = torch.rand(3, window, features, dtype=torch.float64, requires_grad=True)
    assert_obeys_the_equations(model, x)


@pytest.mark.parametrize("engine", [None, CountingEngine()], ids=["compiled", "torch"])
@pytest.mark.parametrize(("features", "outputs"), [(3, 3), (1, 2), (2, 1)])
def test_several_outputs(features, outputs, engine):
    model = QFWP(5, 3, "full", features=features, outputs=outputs, engine=engine).double()
    x = torch.rand(9, 4, features, dtype=torch.float64)
    assert model(x).shape == (9, outputs)[: 1 + (outputs > 1)]
    assert_close(
        value_and_gradients(model(x), model.parameters()),
        value_and_gradients(obvious_prediction(model, x), model.parameters()),
        rtol=0,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"variant": "new"}, "variant='new'"),  # as many weights as the default
        ({"qubits": 4, "layers": 10, "variant": "old"}, "qubits=4, layers=10"),
        ({"outputs": 2}, "outputs=2"),
        ({"cells": 3}, "cells=3"),
    ],
)
def test_another_models_state_is_refused(other, named):
    outer = torch.nn.Sequential(QFWP())
    before = outer[0].weights.clone()
    state = torch.nn.Sequential(QFWP(**other)).state_dict()
    with pytest.raises(InputError, match=f"is of QFWP.*{named}.*this model is .*'bounded-old'"):
        outer.load_state_dict(state, strict=False)
    assert torch.equal(outer[0].weights, before)


def test_a_saved_state_loads_and_so_do_bare_weights(tmp_path):
    model, x = QFWP(variant="new"), torch.rand(2, 3)
    torch.save(model.state_dict(), tmp_path / "state.pt")
    for state in (torch.load(tmp_path / "state.pt"), {"weights": model.weights}):
        other = QFWP(variant="new")
        other.load_state_dict(state)
        assert_close(other(x), model(x))
    with pytest.raises(InputError, match=r"has \(255,\) weights, and .*qubits=9.* has \(303,\)"):
        QFWP(qubits=9).load_state_dict({"weights": model.weights})


@pytest.mark.parametrize("window", range(1, 12))
def test_a_gate_that_is_shut_still_has_a_gradient(window):
    model = QFWP(4, 2, "old").double()
    with torch.no_grad():
        model.parts()["heads_weight"][-1] = model.parts()["heads_bias"][-1] = 0
    x = torch.rand(3, window, 1, dtype=torch.float64, requires_grad=True)
    assert_obeys_the_equations(model, x)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["cuda", None])
def test_the_module_on_a_gpu(engine):
    needs_gpu("torch")
    model = QFWP(5, 3, features=2).double()
    moved = QFWP(5, 3, features=2, engine=engine and TorchEngine(engine)).double().cuda()
    moved.load_state_dict(model.state_dict())
    x = torch.rand(6, 7, 2, dtype=torch.float64)
    value, slope = value_and_gradients(model(x), model.parameters())
    found = moved(x.cuda())
    found.backward(torch.linspace(-1, 2, 6, dtype=torch.float64).cuda())
    assert_close((found, moved.weights.grad), (value.cuda(), slope.cuda()), rtol=0, atol=1e-12)


@pytest.mark.parametrize("engine", [None, CountingEngine(), TorchEngine()])
def test_second_derivatives_are_refused(engine):
    model = QFWP(4, 2, engine=engine)
    with pytest.raises(InputError, match="no second derivatives"):
        torch.autograd.grad(model(torch.rand(2, 3)).sum(), model.weights, create_graph=True)


def test_an_export_leaves_the_model_working():
    model, x = QFWP(11, 2, readout=7, engine=TorchEngine()).double(), torch.rand(2, 3, 1).double()
    exported = torch.export.export(model, (x,)).module()
    assert_close([exported(x), model(x)], [obvious_prediction(model, x)] * 2)


def test_cells_are_independent_models_and_one_may_overflow():
    many = QFWP(4, 2, "old", cells=3).double()
    with torch.no_grad():
        many.parts()["heads_bias"][2] = 1e100
    x = torch.rand(3, 5, 8, dtype=torch.float64)
    together = many(x)
    together[:2].sum().backward()
    for cell in range(2):
        one = QFWP(4, 2, "old").double()
        one.load_state_dict({name: value[cell] for name, value in many.state_dict().items()})
        one(x[cell]).sum().backward()
        assert_close(one(x[cell]), together[cell])
        assert_close(one.weights.grad, many.weights.grad[cell])
    assert together[2].isnan().all()


def test_two_forward_passes_before_one_backward_pass():
    model, x = QFWP(4, 2).double(), torch.rand(6, 5, dtype=torch.float64)
    assert_close(
        value_and_gradients(torch.cat([model(x[:3]), model(x[3:])]), model.parameters()),
        value_and_gradients(model(x), model.parameters()),
    )


def test_it_trains_in_single_precision_and_can_be_copied():
    model, series = QFWP(), torch.sin(0.4 * torch.arange(40.0))
    windows, wanted = series[:-1].unfold(0, 8, 1), series[8:]
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(200):
        optimiser.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(windows), wanted)).backward()
        optimiser.step()
    assert loss.dtype == torch.float32
    assert loss < 1e-3
    assert_close(copy.deepcopy(model)(windows), model(windows))
    assert model(windows[:0]).shape == (0,)


@pytest.mark.parametrize("engine", [None, CountingEngine()], ids=["compiled", "torch"])
@pytest.mark.parametrize("variant", ["bounded-old", "bounded-full", "complementary"])
def test_bounded_variants_stay_finite_at_a_window_of_4096(variant, engine):
    model = QFWP(variant=variant, engine=engine)
    with torch.no_grad():
        model.parts()["heads_bias"].mul_(10)
    found = value_and_gradients(model(torch.rand(2, 4096) * 2 - 1), model.parameters())
    assert all(tensor.isfinite().all() for tensor in found)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: QFWP(variant="newest"), "no variant 'newest'; there are bounded-old"),
        (lambda: QFWP(layers=11), "at most 10 layers"),
        (lambda: QFWP(outputs=0), r"from \(batch, 1\) to \(batch, 4\), not \(batch, 0\)"),
        (lambda: QFWP(qubits=3, readout=4), "cannot read 4 qubits of 3"),
        (lambda: QFWP()(torch.zeros(5)), r"\(batch, steps\), not \(5,\)"),
        (lambda: QFWP(features=2)(torch.zeros(5, 3)), r"\(batch, steps, 2\), not \(5, 3\)"),
        (lambda: QFWP(cells=2)(torch.zeros(3, 5, 4)), r"\(2, batch, steps\), not"),
        (lambda: QFWP().load_flat(np.zeros(3)), r"has \(3,\) weights, and .* has \(255,\)"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
