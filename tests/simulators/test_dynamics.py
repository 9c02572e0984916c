import numpy as np
import pytest
import qutip
from scipy.integrate import solve_ivp

from mesoq.errors import InputError
from mesoq.reservoir.series import load_series
from mesoq.simulators.dynamics import JaynesCummings, Transmon, times, trace

TIGHT = {"atol": 1e-13, "rtol": 1e-12, "nsteps": 100_000}


@pytest.mark.parametrize(
    "model",
    [
        JaynesCummings(),
        JaynesCummings(5.0, 6.5, 1.1, decay=0.4, photons=3, levels=6, duration=7.0, points=130),
    ],
)
def test_jaynes_cummings_agrees_with_qutip(model):
    a = qutip.tensor(qutip.destroy(model.levels), qutip.qeye(2))
    s = qutip.tensor(qutip.qeye(model.levels), qutip.destroy(2))
    h = model.cavity * a.dag() * a + model.qubit * s.dag() * s
    h += model.coupling * (s * a.dag() + s.dag() * a)
    state = qutip.basis([model.levels, 2], [model.photons, 0])
    peer = qutip.mesolve(
        h, state, times(model), [np.sqrt(model.decay) * a], e_ops=[s.dag() * s], options=TIGHT
    )
    np.testing.assert_allclose(trace(model), peer.expect[0], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "model", [Transmon(), Transmon(9.0, 4.0, 0.7, alpha=-1.2, levels=12, duration=5.0, points=63)]
)
def test_transmon_agrees_with_qutip(model):
    a = qutip.tensor(qutip.destroy(model.levels), qutip.qeye(2))
    sz = qutip.tensor(qutip.qeye(model.levels), qutip.sigmaz())
    h = (model.qubit + model.shift) / 2 * sz + (model.resonator + model.shift * sz) * a.dag() * a
    cavity = qutip.coherent(model.levels, model.alpha, method="analytic")
    state = qutip.tensor(cavity, qutip.basis(2, 0) + qutip.basis(2, 1)).unit()
    peer = qutip.sesolve(h, state, times(model), e_ops=[(a + a.dag()) / 2], options=TIGHT)
    np.testing.assert_allclose(trace(model), peer.expect[0], rtol=0, atol=1e-7)


def test_closed_forms():
    series = load_series("transmon")
    t = series.times
    wanted = 2 * np.cos(4 * np.pi * t) * np.cos(0.05 * np.pi * t)
    np.testing.assert_allclose(series.values, wanted, atol=2e-7)
    rabi = load_series("Jaynes-Cummings: decay=0 :coupling=0.7:points=77")
    np.testing.assert_allclose(rabi.values, np.sin(0.7 * rabi.times) ** 2, atol=1e-12)
    assert len(rabi.values) == 77


def test_the_authors_traces(data):
    published = load_series(data / "dynamics/jaynes_cummings.csv").values
    assert np.abs(trace(JaynesCummings()) - published).max() < 1e-4
    published = load_series(data / "dynamics/transmon.csv").values
    assert np.abs(trace(Transmon()) - published).max() == pytest.approx(0.0277, abs=1e-4)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("transmon:gamma=1", "no setting 'gamma'; it has qubit"),
        ("transmon:points=1e3", "points must be a whole number"),
        ("transmon:points=1", "points must lie between"),
        ("transmon:points=999999999", "points must lie between"),
        ("transmon:alpha=5", "20 levels cannot hold"),
        ("transmon:shift=nan", "shift must be finite"),
        ("transmon:alpha=1:alpha=2", "twice"),
        ("transmon:solver=qutip", "solver is one of"),
        ("jaynes-cummings:decay=-1", "decay must not be negative"),
        ("jaynes-cummings:photons=5", "photons must lie"),
        ("jaynes-cummings:levels=500", "levels must lie"),
        ("jaynes-cummings:duration=0", "duration must be positive"),
        ("jaynes", "neither a file nor one of jaynes-cummings, transmon"),
    ],
)
def test_bad_settings_are_named(data, cause):
    with pytest.raises(InputError, match=cause):
        load_series(data)


def test_lorenz_follows_scipy_from_each_of_its_points():
    def rates(_, v):
        return 10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]

    series = load_series("lorenz:points=50:seed=3")
    peer = solve_ivp(rates, (0, 1), series.values[0], t_eval=series.times, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(series.values, peer.y.T, atol=1e-5)
    np.testing.assert_array_equal(
        load_series("lorenz:points=50:seed=3", "z").values, series.values[:, 2]
    )


def test_mackey_glass_obeys_its_equation():
    x = load_series("mackey-glass:step=0.1:points=3000").values
    old, now = x[1:-171], x[171:-1]
    slopes = (x[172:] - x[170:-2]) / 0.2
    np.testing.assert_allclose(slopes, 0.2 * old / (1 + old**10) - 0.1 * now, atol=1e-4)
    assert x.std() > 0.2


@pytest.mark.parametrize(
    ("data", "column", "cause"),
    [
        ("lorenz", "x,w", "has the columns x, y, z"),
        ("lorenz:step=0", "", "step must be positive"),
        ("lorenz:rho=1e8", "", "diverges"),
        ("mackey-glass:tau=0.01", "", "tau must lie between"),
        ("mackey-glass:points=1", "", "points must lie between 2 and"),
    ],
)
def test_chaotic_settings_are_checked(data, column, cause):
    with pytest.raises(InputError, match=cause):
        load_series(data, column)
