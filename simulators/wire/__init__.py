"""A disordered quantum wire under gates."""

from functools import cached_property
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
from mesoq.simulators.compiled import in_threads
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.simulators.wire.dephasing import ensemble_mean
from mesoq.simulators.wire.transmission import (
    NO_KICKS,
    Chain,
    Kicks,
    by_impurities,
    by_modes,
    by_modes_in_field,
)
from mesoq.typing import Floats

MAX_MODES = 1_000
MAX_IMPURITIES = 100_000
MAX_GATES = 1_000
MAX_TERMINALS = 16
MAX_PHASES = 10_000_000  # modes times impurities
MAX_MEMBERS = 10_000_000
MAX_FIELD_T = 100.0
MAX_TEMPERATURE_K = 300.0

GATE_RADIANS_PER_VOLT = 15.0  # for a mode that moves at the Fermi velocity
KELVIN_PER_RADIAN = 150.0  # hbar v_F / k_B, over the mean distance between impurities
FLUX_RADIANS_PER_TESLA = 12.0  # the spread among the modes, over that distance
PINCH_OFF_WIDTH_V = 0.03
_THERMAL_REACH = 10.0  # in kT; the Fermi function's slope has 1e-4 of its weight beyond
_MOST_ENERGIES = 2000  # on each side of the Fermi level
_ROWS_AT_ONCE = 1 << 16
_LOCALISED = 1e-3  # below this transmission, M - |R|^2 has too few digits left
_SHORT = 1.1  # impurities for each mode, up to which the form for few impurities is the quicker
_LONG = 4  # localisation lengths, beyond which every pattern is localised
_THREAD_OPERATIONS = 10_000_000  # the least work that is worth a thread
_OVERHEAD = 100  # operations for each pattern
_SHUT = 200  # widths below a threshold; further on the exponential would overflow
_DEPHASED_RADIANS = 100  # a wider kick is no more random, and would lose digits


class Wire:
    """G = (2 e^2 / h) Tr(t^H t) for M modes that cross N point impurities.

    An impurity is S = I + beta E, with E all ones, beta = (exp(i theta) - 1) / 2M and
    theta = 2 asin sqrt(M / (1 + l_el)). Between neighbours, mode i gains the phase k_i d less
    15 rad/V * V k_F / k_i for each gate there, with k_i = k_F sqrt(1 - (i / (M + 1/2))^2).

    Lengths are in units of the mean distance between impurities; a gate is ``mean_free_path``
    long. With a ``coherence_length`` l_phi, each mode gains a Gaussian phase of width
    sqrt(length / l_phi) in each gap, and G is the mean over an ensemble of ``members``.

    A field B adds the phase +a B going right and -a B going left, with a fixed random a for each
    mode and gap. An energy E adds E d / (hbar v_i), and a temperature averages G over E with the
    weight -df/dE. With a ``pinch_off`` voltage, each gate has a threshold V_g within a tenth of
    it, and G is divided by 1 + sum_g exp((V_g - V) / 30 mV).

    With ``terminals``, the modes of the lead before the first impurity are split, lowest first,
    into so many groups, each with an ammeter. Group a has G_a = (2 e^2 / h)(M_a - sum |r_ij|^2),
    over its outgoing modes i and all j.
    """

    def __init__(
        self,
        modes: int = 30,
        impurities: int = 10,
        gates: int = 4,
        mean_free_path: float = 100 / 3,
        seed: int = 0,
        coherence_length: float | None = None,
        members: int = 2000,
        pinch_off: float | None = None,
        terminals: int = 1,
    ) -> None:
        self.modes = _whole("modes", modes, 1, MAX_MODES)
        self.impurities = _whole("impurities", impurities, 1, MAX_IMPURITIES)
        self.gates = _whole("gates", gates, 1, MAX_GATES)
        self.terminals = _whole("terminals", terminals, 1, min(modes, MAX_TERMINALS))
        self.seed = _whole("seed", seed, 0, 2**64)
        self.members = _whole("members", members, 4, MAX_MEMBERS)
        self.mean_free_path = _positive("mean_free_path", mean_free_path)
        self.coherence_length = (
            None if coherence_length is None else _positive("coherence_length", coherence_length)
        )
        self.thresholds: Floats | None = None
        if pinch_off is not None:
            if not isinstance(pinch_off, Real) or not np.isfinite(pinch_off):
                raise InputError(f"pinch_off must be a finite voltage, not {pinch_off!r}")
            self.thresholds = pinch_off * np.random.default_rng([seed, 2]).uniform(0.9, 1.1, gates)
        if modes * impurities > MAX_PHASES:
            raise InputError(f"modes times impurities must be at most {MAX_PHASES:,}")
        if mean_free_path < modes - 1:
            raise InputError(
                f"mean_free_path must be at least modes - 1 = {modes - 1}, not {mean_free_path:g}: "
                "a point impurity cannot scatter more strongly"
            )

        self._rng = np.random.default_rng(seed)
        gaps = impurities - 1
        # A lone impurity has no gap; its gates lie in a lead, where they change nothing.
        gate_gaps = np.arange(1, gates + 1) * impurities // (gates + 1) - 1
        self._gate_in_gap = gate_gaps.clip(0, None)[:, None] == np.arange(gaps)
        gates_in_gap = self._gate_in_gap.sum(axis=0)
        self._lengths = self._rng.uniform(0.5, 1.5, gaps) + mean_free_path * gates_in_gap
        speeds = np.sqrt(1 - (np.arange(1, modes + 1) / (modes + 0.5)) ** 2)
        # k_F is so large that even the two lowest modes lose their relative phase within a gap.
        fermi_turns = 10 * (modes + 0.5) ** 2
        self._resting_phases = 2 * np.pi * (np.outer(self._lengths, fermi_turns * speeds) % 1)
        self._radians_per_volt = -GATE_RADIANS_PER_VOLT / speeds
        self._radians_per_kelvin = np.outer(self._lengths, 1 / (KELVIN_PER_RADIAN * speeds))
        theta = 2 * np.arcsin(np.sqrt(modes / (1 + mean_free_path)))
        self._chain = Chain(
            beta=complex(np.expm1(1j * theta) / (2 * modes)),
            resting=_from_first_impurity(self._resting_phases),
            turns_per_volt=self._radians_per_volt / (2 * np.pi),
            gates_before=np.concatenate([[0], np.cumsum(gates_in_gap)]).astype(np.int64),
        )

    @property
    def length(self) -> float:
        """From the first impurity to the last, gates included."""
        return float(self._lengths.sum())

    def conductance(
        self,
        volts: ArrayLike,
        rng: np.random.Generator | None = None,
        *,
        field_T: ArrayLike = 0.0,
        temperature_K: float = 0.0,
    ) -> Floats:
        """The conductance (n,) at gate voltages (n, gates), in e^2/h with spin included.

        ``field_T`` is one number, or one for each pattern.
        """
        return self._averaged(volts, rng, field_T, temperature_K, 1)[0].ravel()

    def terminal_conductances(
        self,
        volts: ArrayLike,
        rng: np.random.Generator | None = None,
        *,
        field_T: ArrayLike = 0.0,
        temperature_K: float = 0.0,
    ) -> Floats:
        """Each terminal's share (n, terminals) of the conductance, in e^2/h."""
        return self._averaged(volts, rng, field_T, temperature_K, self.terminals)[0]

    def conductance_with_error(
        self,
        volts: ArrayLike,
        rng: np.random.Generator | None = None,
        *,
        field_T: ArrayLike = 0.0,
        temperature_K: float = 0.0,
    ) -> tuple[Floats, Floats]:
        """The conductance and its Monte Carlo standard error, which is 0 for a coherent wire.

        Each pattern gets an ensemble of its own, drawn from ``rng`` or else from the wire's seed.
        A shared one would leave a residue that is smooth in V, and a readout would learn from it.
        """
        mean, error = self._averaged(volts, rng, field_T, temperature_K, 1)
        return mean[:, 0], error[:, 0]

    def _averaged(
        self,
        volts: ArrayLike,
        rng: np.random.Generator | None,
        field_T: ArrayLike,
        temperature_K: float,
        terminals: int,
    ) -> tuple[Floats, Floats]:
        """The mean (n, terminals) over energies and ensembles, and its standard error."""
        patterns = rows = self._checked(volts)
        kelvin = _checked_temperature(temperature_K)
        if kelvin or not (isinstance(field_T, float) and field_T == 0):
            fields = _checked_fields(field_T, len(patterns))
            if kelvin or fields.any():
                rows = np.column_stack([patterns, fields, np.zeros(len(patterns))])
        mean = np.empty((len(rows), terminals))
        error = np.zeros(mean.shape)
        if self.coherence_length is not None:
            self._dephased(rows, kelvin, self.coherence_length, rng or self._rng, mean, error)
        elif kelvin:
            self._thermal(rows, kelvin, mean)
        else:
            self._coherent(rows, mean)
        if self.thresholds is None:
            return mean, error
        closing = np.minimum((self.thresholds - patterns) / PINCH_OFF_WIDTH_V, _SHUT)
        openness = 1 / (1 + np.exp(closing).sum(axis=1, keepdims=True))
        return mean * openness, error * openness

    def phases(self, volts: ArrayLike, field_T: float = 0.0, energy_K: float = 0.0) -> Floats:
        """The phases (n, impurities - 1, modes) gained between neighbours, going right.

        Those going left are the same at the opposite field.
        """
        gap_volts = self._checked(volts) @ self._gate_in_gap
        tuned = field_T * self._radians_per_tesla + energy_K * self._radians_per_kelvin
        gated = self._resting_phases + gap_volts[:, :, None] * self._radians_per_volt
        return np.asarray(gated + tuned)

    def thermal_energies(self, temperature_K: float) -> tuple[Floats, Floats]:
        """The energies, in kelvin, over which a temperature averages G, and their weights.

        They lie close enough to resolve the slowest mode's dwell time, and the Fermi edge.
        """
        kelvin = _checked_temperature(temperature_K)
        if not kelvin:
            return np.zeros(1), np.ones(1)
        crossings = 2 + 2 * self.impurities / self.mean_free_path
        longest = crossings * self._radians_per_kelvin[:, -1].sum()
        spacing = 2 * np.pi / (longest * kelvin + 4)  # in kT
        count = min(int(np.ceil(_THERMAL_REACH / spacing)), _MOST_ENERGIES)
        steps = np.linspace(-_THERMAL_REACH, _THERMAL_REACH, 2 * count + 1)
        weights = np.cosh(steps / 2) ** -2
        return kelvin * steps, weights / weights.sum()

    def scattering_matrix(self, volts: ArrayLike) -> NDArray[np.complex128]:
        """[[t, r'], [r, t']] for one pattern, of the coherent, open wire at zero field."""
        rows = _from_first_impurity(self.phases(np.reshape(volts, (1, -1)))[0])
        t = np.eye(self.modes, dtype=complex)
        near, far = np.zeros_like(t), np.zeros_like(t)
        for a in rows:
            w = a.conj() + far @ a
            source = a @ t
            c = 1 / (1 / self._chain.beta - a @ far @ a)
            far += c * np.outer(w, w)
            near += c * np.outer(source, source)
            t += c * np.outer(w, source)
        t *= rows[-1][:, None]
        return np.block([[t, far * np.outer(rows[-1], rows[-1])], [near, t.T]])

    @cached_property
    def _radians_per_tesla(self) -> Floats:
        draws = np.random.default_rng([self.seed, 1]).standard_normal(self._resting_phases.shape)
        return np.asarray(FLUX_RADIANS_PER_TESLA * np.sqrt(self._lengths)[:, None] * draws)

    @cached_property
    def _chain_in_field(self) -> Chain:
        def turns(radians: Floats) -> Floats:
            return np.pad(np.cumsum(radians / (2 * np.pi), axis=0), [(1, 0), (0, 0)])

        flux = turns(self._radians_per_tesla)
        delay = turns(self._radians_per_kelvin)
        return self._chain._replace(flux=flux, delay=delay)

    def _coherent(self, rows: Floats, out: Floats) -> None:
        in_threads(
            lambda part: self._transmit(rows[part], NO_KICKS, out[part]),
            len(rows),
            max(WIDTH, _THREAD_OPERATIONS // (self.modes**2 * self.impurities + _OVERHEAD)),
        )

    def _thermal(self, rows: Floats, kelvin: float, out: Floats) -> None:
        energies, weights = self.thermal_energies(kelvin)
        step = _ROWS_AT_ONCE // len(energies)
        for first in range(0, len(rows), step):
            copies = np.repeat(rows[first : first + step, None], len(energies), axis=1)
            copies[:, :, -1] = energies
            values = np.empty((len(copies), len(energies), out.shape[1]))
            self._coherent(copies.reshape(-1, rows.shape[1]), values.reshape(-1, out.shape[1]))
            out[first : first + step] = weights @ values

    def _dephased(
        self,
        rows: Floats,
        kelvin: float,
        coherence_length: float,
        rng: np.random.Generator,
        mean: Floats,
        error: Floats,
    ) -> None:
        widths = np.sqrt(self._lengths / coherence_length).clip(max=_DEPHASED_RADIANS) / (2 * np.pi)
        seeds = rng.integers(2**63, size=len(rows)).tolist()
        ensemble = (widths, self.modes, self.members)

        def average(part: slice) -> None:
            for n in range(part.start, part.stop):
                mean[n], error[n] = ensemble_mean(
                    self._transmit, rows[n], *ensemble, seeds[n], kelvin, mean.shape[1]
                )

        in_threads(average, len(rows), 1)

    def _transmit(self, rows: Floats, kicks: Kicks, out: Floats) -> None:
        """Write the conductances (n, terminals), by the quickest form that keeps their digits."""
        chain = self._chain
        mode_form = by_modes
        if rows.shape[1] > self.gates:
            chain = self._chain_in_field
            mode_form = by_modes_in_field
        has_terminals = out.shape[1] > 1
        carrying = chain._replace(flux=-chain.flux) if has_terminals else chain
        is_short = self.impurities <= _SHORT * self.modes
        is_localised = self.impurities > _LONG * (self.modes + 1) * self.mean_free_path
        if is_localised or (has_terminals and not is_short):
            mode_form(carrying, kicks, rows, out, True)
        else:
            if is_short:
                by_impurities(chain, kicks, rows, out)
            else:
                mode_form(chain, kicks, rows, out, False)
            if not out.min(initial=1) > _LOCALISED:
                redo = np.asarray(~(out > _LOCALISED).all(axis=1))
                if len(kicks.widths):  # they are laid out by position in the batch
                    redo[:] = True
                precise = out[redo]
                mode_form(carrying, kicks, rows[redo], precise, True)
                out[redo] = precise
        out *= 2

    def _checked(self, volts: ArrayLike) -> Floats:
        try:
            patterns = np.asarray(volts).astype(float, order="C", casting="same_kind", copy=False)
        except (TypeError, ValueError):
            raise InputError("volts must be an array of real numbers") from None
        if patterns.ndim != 2 or patterns.shape[1] != self.gates:
            raise InputError(f"volts must have shape (n, {self.gates}), not {patterns.shape}")
        if not np.isfinite(patterns).all():
            row, gate = np.argwhere(~np.isfinite(patterns))[0]
            raise InputError(f"volts[{row}, {gate}] is {patterns[row, gate]}, not a finite number")
        return patterns


def _from_first_impurity(phases: Floats) -> NDArray[np.complex128]:
    """A[n, i], as a running product: a running sum of phases would lose digits in a long wire."""
    steps = np.vstack([np.ones(phases.shape[1]), np.exp(1j * phases)])
    rows = np.cumprod(steps, axis=0)
    return np.asarray(rows / np.abs(rows))


def _checked_fields(field_T: ArrayLike, count: int) -> Floats:
    try:
        fields = np.broadcast_to(np.asarray(field_T).astype(float, casting="same_kind"), count)
    except (TypeError, ValueError):
        raise InputError(f"field_T must be one real number, or {count}: one a pattern") from None
    if not (np.abs(fields) <= MAX_FIELD_T).all():
        raise InputError(f"field_T must be a finite field within {MAX_FIELD_T:g} T of zero")
    return fields


def _checked_temperature(kelvin: object) -> float:
    if not isinstance(kelvin, float | Real) or not 0 <= float(kelvin) <= MAX_TEMPERATURE_K:
        raise InputError(f"temperature_K must be from 0 to {MAX_TEMPERATURE_K:g}, not {kelvin!r}")
    return float(kelvin)


def _whole(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a finite length above zero, not {value!r}")
    return float(value)
