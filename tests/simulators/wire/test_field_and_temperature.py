"""The wire in a magnetic field, at a temperature and near pinch-off, against theory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.simulators import Wire
from tests.simulators.wire.star_product import dense_in_field
from tests.simulators.wire.test_wire import patterns


def test_the_default_wire_gives_the_numbers_that_stored_models_rest_on():
    expected = [46.115430253750795, 45.921604214320006, 46.061133349318354]
    assert Wire().conductance(patterns(3)) == pytest.approx(expected, abs=1e-11)
    assert Wire().conductance(patterns(3), field_T=1e-15) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("size", [(30, 10, 4, 100 / 3), (20, 22, 5, 29), (12, 72, 4, 24)])
def test_a_wire_in_a_field_agrees_with_the_star_product(size):
    wire = Wire(*size)
    volts = patterns(3, wire.gates)
    ours = wire.conductance(volts, field_T=0.5)
    assert ours == pytest.approx(dense_in_field(wire, volts, 0.5), abs=1e-10)
    assert np.abs(ours - wire.conductance(volts)).max() > 0.05


@given(st.integers(1, 7), st.integers(1, 25), st.floats(0.01, 20), st.floats(-9, 9))
def test_any_wire_is_right_and_even_in_the_field(modes, impurities, slack, field):
    wire, volts = Wire(modes, impurities, 2, modes - 1 + slack, seed=modes), patterns(3, 2)
    ours = wire.conductance(volts, field_T=field)
    assert ours == pytest.approx(dense_in_field(wire, volts, field), rel=1e-6, abs=0)
    assert ours == pytest.approx(wire.conductance(volts, field_T=-field), rel=1e-6, abs=0)


def test_a_localised_wire_in_a_field_keeps_its_relative_precision():
    wire, volts = Wire(3, 300, 4, 2), patterns(3)
    expected = dense_in_field(wire, volts, 0.3)
    assert expected.max() < 1e-3
    assert wire.conductance(volts, field_T=0.3) == pytest.approx(expected, rel=1e-6, abs=0)


def test_each_pattern_may_have_a_field_of_its_own():
    wire, volts, fields = Wire(), patterns(11), np.linspace(-0.1, 0.1, 11)
    singly = [wire.conductance([v], field_T=b)[0] for v, b in zip(volts, fields, strict=True)]
    assert wire.conductance(volts, field_T=fields) == pytest.approx(singly, abs=1e-11)


def test_a_field_lifts_weak_localisation_and_halves_the_variance():
    wires = [Wire(12, 72, 4, 24, seed) for seed in range(150)]
    without, strong = (
        np.array([wire.conductance(patterns(24, seed=wire.seed), field_T=b) for wire in wires]) / 2
        for b in (0.0, 2.0)
    )
    assert strong.mean() == pytest.approx(12 / (1 + 72 / 24), abs=0.03)  # Ohm's law
    assert 0.12 < strong.mean() - without.mean() < 1 / 3
    assert strong.var() / without.var() == pytest.approx(0.5, abs=0.07)
    assert strong.std() == pytest.approx(np.sqrt(1 / 15), rel=0.08)


def test_the_correlation_field_is_near_ten_millitesla():
    fields = 0.1 + 1e-3 * np.arange(3000)
    g = Wire().conductance(np.zeros((len(fields), 4)), field_T=fields)
    correlation = [np.corrcoef(g[lag:], g[:-lag])[0, 1] for lag in (5, 15)]
    assert correlation[0] > 0.5 > correlation[1]


@pytest.mark.parametrize(("kelvin", "field"), [(0.1, 0.0), (1.5, 0.2)])
def test_a_temperature_averages_over_the_fermi_edge(kelvin, field):
    wire, volts = Wire(4, 4, 2, 30), patterns(1, 2)
    energies = kelvin * np.linspace(-14, 14, 401)
    fermi = 1 / (1 + np.exp(energies / kelvin))
    at_each = [dense_in_field(wire, volts, field, energy)[0] for energy in energies]
    expected = np.average(at_each, weights=fermi * (1 - fermi))
    ours = wire.conductance(volts, field_T=field, temperature_K=kelvin)
    assert ours[0] == pytest.approx(expected, abs=5e-4)


def test_above_the_thouless_energy_the_variance_falls_as_one_over_the_temperature():
    """Each gap has a gate, so that every interfering path decorrelates as the gates move."""
    wire, volts = Wire(6, 6, 5, 6.0, seed=1), 5 * patterns(500, 5)
    variances = [wire.conductance(volts, temperature_K=kelvin).var() for kelvin in (0, 30, 120)]
    assert variances[1] < 0.3 * variances[0]
    assert variances[2] / variances[1] == pytest.approx(1 / 4, rel=0.3)


def test_decoherence_combines_with_a_field_and_a_temperature():
    volts, conditions = patterns(4), {"field_T": 0.2, "temperature_K": 1.0}
    mean, error = Wire(coherence_length=1e12).conductance_with_error(volts, **conditions)
    assert (np.abs(mean - Wire().conductance(volts, **conditions)) < 4 * error).all()
    assert error.max() < 0.02


def test_any_gate_pinches_the_wire_off_and_none_matters_far_above_its_threshold():
    wire, volts = Wire(pinch_off=-0.7), patterns(5) / 2
    assert wire.conductance(volts) == pytest.approx(Wire().conductance(volts), abs=1e-3)
    assert (wire.conductance(-np.eye(4)) < 0.03).all()
    at_threshold = np.diag(wire.thresholds)
    halved = Wire().conductance(at_threshold) / 2
    assert wire.conductance(at_threshold) == pytest.approx(halved, rel=1e-6)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"field_T": np.nan}, "finite field"),
        ({"field_T": "0.5"}, "one real number"),
        ({"field_T": [0.1, 0.2, 0.3]}, "or 2"),
        ({"temperature_K": -1}, "from 0 to 300"),
        ({"temperature_K": np.nan}, "from 0 to 300"),
    ],
)
def test_impossible_conditions_are_refused(conditions, message):
    with pytest.raises(InputError, match=message):
        Wire().conductance(patterns(2), **conditions)
