"""A lead that is split into terminals, against the dense product."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.simulators import Wire
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.simulators.wire.transmission import Kicks
from tests.simulators.wire.star_product import dense_blocks, dense_terminals
from tests.simulators.wire.test_wire import patterns

SHORT, LONG = (30, 10, 4, 100 / 3), (11, 40, 4, 24)


@pytest.mark.parametrize("field", [0.0, 0.5])
@pytest.mark.parametrize("size", [SHORT, LONG])
def test_terminals_agree_with_the_star_product_and_add_up(size, field):
    wire, volts = Wire(*size, terminals=3), patterns(9)
    ours = wire.terminal_conductances(volts, field_T=field)
    assert ours == pytest.approx(dense_terminals(wire, volts, field), abs=1e-10)
    assert ours.sum(axis=1) == pytest.approx(wire.conductance(volts, field_T=field), abs=1e-10)


@pytest.mark.parametrize("size", [SHORT, LONG])
def test_a_terminal_holds_rows_of_r_and_neither_its_columns_nor_the_far_lead(size):
    wire, volts = Wire(*size, terminals=3), patterns(1)
    right, left = wire.phases(volts, 0.5)[0], wire.phases(volts, -0.5)[0]
    _, far, near, _ = dense_blocks(right, wire.mean_free_path, left)
    count = wire.modes // 3
    rows, *others = (2 * (count - np.sum(abs(r[:count]) ** 2)) for r in (near, near.T, far, far.T))
    ours = wire.terminal_conductances(volts, field_T=0.5)[0, 0]
    assert ours == pytest.approx(rows, abs=1e-10)
    assert np.abs(ours - np.array(others)).min() > 1e-3


@given(st.integers(2, 7), st.integers(1, 60), st.floats(0.01, 20), st.floats(-9, 9), st.data())
def test_any_wire_splits_rightly_even_when_it_is_localised(modes, impurities, slack, field, data):
    terminals = data.draw(st.integers(2, modes))
    wire = Wire(modes, impurities, 2, modes - 1 + slack, terminals=terminals)
    volts = patterns(3, 2)
    ours = wire.terminal_conductances(volts, field_T=field)
    assert ours == pytest.approx(dense_terminals(wire, volts, field), rel=1e-6, abs=0)


@pytest.mark.parametrize("size", [SHORT, LONG])
def test_each_member_of_a_dephased_ensemble_agrees_with_the_star_product(size):
    wire, volts = Wire(*size, terminals=3), patterns(WIDTH)
    turns = np.random.default_rng(0).normal(size=(wire.impurities - 1, wire.modes, WIDTH))
    kicks = Kicks(np.ones(len(turns)), turns.ravel(), np.arange(turns.size, dtype=np.uint16))
    ours = np.empty((WIDTH, 3))
    wire._transmit(np.column_stack([volts, np.full(WIDTH, 0.5), np.zeros(WIDTH)]), kicks, ours)
    kicked = 2 * np.pi * turns.transpose(2, 0, 1)
    assert ours == pytest.approx(dense_terminals(wire, volts, 0.5, kicked), abs=1e-10)


@pytest.mark.parametrize("options", [{"pinch_off": -0.3}, {"coherence_length": 50, "members": 20}])
def test_terminals_add_up_when_warm_dephased_or_pinched_off(options):
    volts, conditions = patterns(5), {"field_T": 0.2, "temperature_K": 0.5}
    shares = Wire(terminals=4, **options).terminal_conductances(volts, **conditions)
    whole = Wire(**options).conductance(volts, **conditions)
    assert shares.sum(axis=1) == pytest.approx(whole, abs=1e-10)


def test_a_terminal_needs_a_mode():
    with pytest.raises(InputError, match="terminals must be a whole number from 1 to 3"):
        Wire(modes=3, terminals=4)
