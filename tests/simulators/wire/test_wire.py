import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.simulators import Wire
from tests.simulators.wire.star_product import dense_blocks, dense_conductance


def patterns(count, gates=4, seed=0):
    return np.random.default_rng(seed).uniform(-0.4, 0.4, (count, gates))


def dense(wire, volts):
    return dense_conductance(wire.phases(volts), wire.mean_free_path)


@pytest.mark.parametrize(
    "size",
    [(30, 10, 4, 100 / 3), (30, 28, 5, 29), (30, 100, 4, 100 / 3), (61, 7, 9, 70), (8, 200, 3, 33)],
)
def test_agrees_with_the_star_product(size):
    wire = Wire(*size)
    volts = patterns(9, wire.gates)
    assert wire.conductance(volts) == pytest.approx(dense(wire, volts), abs=1e-10)


@given(
    st.integers(1, 9),
    st.integers(1, 25),
    st.integers(1, 12),
    st.floats(0.01, 20),
    st.integers(0, 99),
)
def test_any_wire_is_unitary_reciprocal_and_right(modes, impurities, gates, slack, seed):
    wire = Wire(modes, impurities, gates, modes - 1 + slack, seed)
    volts = patterns(3, gates, seed)
    s = wire.scattering_matrix(volts[0])
    t, rp, r, tp = dense_blocks(wire.phases(volts)[0], wire.mean_free_path)
    assert s == pytest.approx(np.block([[t, rp], [r, tp]]), abs=1e-9)
    assert s @ s.conj().T == pytest.approx(np.eye(2 * modes), abs=1e-9)
    swapped = np.roll(s, modes, axis=0)
    assert swapped == pytest.approx(swapped.T, abs=1e-9)
    assert wire.conductance(volts) == pytest.approx(dense(wire, volts), rel=1e-6, abs=0)


@pytest.mark.parametrize("size", [(3, 300, 4, 2), (2, 35, 4, 3), (4, 3000, 4, 8)])
def test_a_localised_wire_keeps_its_relative_precision(size):
    wire, volts = Wire(*size), patterns(10)
    expected = dense(wire, volts)
    assert expected.min() < 1e-3
    assert wire.conductance(volts) == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_gate_shifts_its_own_gap_by_the_transit_time():
    wire = Wire(modes=3, impurities=6, gates=2, mean_free_path=5)
    shift = (wire.phases([[0, 0.1]]) - wire.phases([[0, 0]]))[0]
    expected = np.zeros((5, 3))
    expected[3] = -1.5 / np.sqrt(1 - (np.array([1, 2, 3]) / 3.5) ** 2)
    assert shift == pytest.approx(expected)


def ensemble(impurities):
    """In units of 2 e^2/h."""
    wires = (Wire(impurities=impurities, seed=seed) for seed in range(300))
    return np.array([wire.conductance(patterns(8, seed=wire.seed)) for wire in wires]) / 2


def test_ohms_law():
    for impurities in (10, 30):
        assert ensemble(impurities).mean() == pytest.approx(30 / (1 + 0.03 * impurities), rel=0.01)


def test_weak_localisation_and_universal_fluctuations():
    values = ensemble(200)
    assert values.mean() - 30 / 7 == pytest.approx(-0.29, abs=0.05)  # -1/3 in the diffusive limit
    assert values.std() == pytest.approx(np.sqrt(2 / 15), rel=0.06)


@pytest.mark.parametrize(
    "options", [{}, {"impurities": 50}, {"coherence_length": 50, "members": 20}]
)
def test_threads_do_not_change_a_result(options):
    volts, most, found = patterns(3001), numba.get_num_threads(), []
    for threads in (1, most):
        numba.set_num_threads(threads)
        found.append(Wire(**options).conductance(volts))
    assert np.array_equal(*found)


def test_a_pattern_does_not_depend_on_its_batch():
    wire, volts = Wire(), patterns(13)
    assert [wire.conductance([one])[0] for one in volts] == wire.conductance(volts).tolist()
    assert wire.conductance(volts[:0]).shape == (0,)


def test_decoherence_agrees_with_a_dense_ensemble():
    size, volts, rng = (3, 3, 1, 2.5), [[0.05]], np.random.default_rng(0)
    wire = Wire(*size, coherence_length=5, members=40_000)
    free = np.random.default_rng(0).uniform(0.5, 1.5, 2)
    lengths = free + np.array([2.5, 0])
    assert wire.length == pytest.approx(lengths.sum())
    kicks = rng.normal(size=(3000, 2, 3)) * np.sqrt(lengths / 5)[:, None]
    members = dense_conductance(wire.phases(volts) + kicks, 2.5)
    error = members.std() / np.sqrt(len(members))
    assert abs(Wire(*size).conductance(volts)[0] - members.mean()) > 10 * error
    assert wire.conductance(volts)[0] == pytest.approx(members.mean(), abs=4 * error)


@pytest.mark.parametrize("coherence_length", [300, 0.01])
def test_two_monte_carlo_runs_differ_by_their_standard_error(coherence_length):
    wire, volts = Wire(coherence_length=coherence_length, members=200), patterns(400)
    (first, one), (second, other) = (wire.conductance_with_error(volts) for _ in range(2))
    assert np.std((first - second) / np.hypot(one, other)) == pytest.approx(1, abs=0.12)


def test_the_residue_of_a_dephased_wire_is_not_smooth_in_v():
    volts = np.outer(np.linspace(0, 0.01, 400), np.ones(4))
    values = Wire(coherence_length=1e-3, members=50).conductance(volts)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mean_free_path": 28.9}, "at least modes - 1"),
        ({"mean_free_path": np.nan}, "mean_free_path"),
        ({"modes": 0}, "modes"),
        ({"modes": 2.5}, "modes"),
        ({"impurities": 10**9}, "impurities"),
        ({"modes": 1000, "impurities": 10**5, "mean_free_path": 1e4}, "modes times impurities"),
        ({"coherence_length": -1}, "coherence_length"),
    ],
)
def test_impossible_physics_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Wire(**options)


@pytest.mark.parametrize(
    ("volts", "cause"),
    [
        ([0, 0, 0, 0], r"shape \(n, 4\), not \(4,\)"),
        ([[0, 0, np.nan, 0]], r"volts\[0, 2\] is nan"),
        ([["a"] * 4], "real numbers"),
        ([[1j] * 4], "real numbers"),
    ],
)
def test_bad_volts_are_refused(volts, cause):
    with pytest.raises(InputError, match=cause):
        Wire().conductance(volts)
