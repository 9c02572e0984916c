"""A disordered quantum wire under gates."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
from mesoq.simulators.compiled import in_threads
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.simulators.wire.dephasing import ensemble_mean
from mesoq.simulators.wire.transmission import NO_KICKS, Chain, Kicks, by_impurities, by_modes
from mesoq.typing import Floats

MAX_MODES = 1_000
MAX_IMPURITIES = 100_000
MAX_GATES = 1_000
MAX_PHASES = 10_000_000  # modes times impurities
MAX_MEMBERS = 10_000_000

GATE_RADIANS_PER_VOLT = 15.0  # for a mode that moves at the Fermi velocity
_LOCALISED = 1e-3  # below this transmission, M - |R|^2 has too few digits left


class Wire:
    """G = (2 e^2 / h) Tr(t^H t) for M modes that cross N point impurities.

    An impurity is S = I + beta E, with E all ones, beta = (exp(i theta) - 1) / 2M and
    theta = 2 asin sqrt(M / (1 + l_el)). Between neighbours, mode i gains the phase k_i d less
    15 rad/V * V k_F / k_i for each gate there, with k_i = k_F sqrt(1 - (i / (M + 1/2))^2).

    Lengths are in units of the mean distance between impurities; a gate is ``mean_free_path``
    long. With a ``coherence_length`` l_phi, each mode gains a Gaussian phase of width
    sqrt(length / l_phi) in each gap, and G is the mean over an ensemble of ``members``.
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
    ) -> None:
        self.modes = _whole("modes", modes, 1, MAX_MODES)
        self.impurities = _whole("impurities", impurities, 1, MAX_IMPURITIES)
        self.gates = _whole("gates", gates, 1, MAX_GATES)
        self.seed = _whole("seed", seed, 0, 2**64)
        self.members = _whole("members", members, 4, MAX_MEMBERS)
        self.mean_free_path = _positive("mean_free_path", mean_free_path)
        self.coherence_length = (
            None if coherence_length is None else _positive("coherence_length", coherence_length)
        )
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

    def conductance(self, volts: ArrayLike, rng: np.random.Generator | None = None) -> Floats:
        """(n, gates) -> (n,), in e^2/h with spin included."""
        return self.conductance_with_error(volts, rng)[0]

    def conductance_with_error(
        self, volts: ArrayLike, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        """The conductance and its Monte Carlo standard error, which is 0 for a coherent wire.

        Each pattern gets an ensemble of its own, drawn from ``rng`` or else from the wire's seed.
        A shared one would leave a residue that is smooth in V, and a readout would learn from it.
        """
        patterns = self._checked(volts)
        mean, error = np.empty(len(patterns)), np.zeros(len(patterns))
        if self.coherence_length is None:
            in_threads(
                lambda part: self._transmit(patterns[part], NO_KICKS, mean[part]),
                len(patterns),
                max(WIDTH, 10_000_000 // (self.modes**2 * self.impurities + 100)),
            )
            return mean, error

        widths = np.sqrt(self._lengths / self.coherence_length).clip(max=100) / (2 * np.pi)
        seeds = (rng or self._rng).integers(2**63, size=len(patterns))

        def average(part: slice) -> None:
            for n in range(part.start, part.stop):
                mean[n], error[n] = ensemble_mean(
                    self._transmit, patterns[n], widths, self.modes, self.members, int(seeds[n])
                )

        in_threads(average, len(patterns), 1)
        return mean, error

    def phases(self, volts: ArrayLike) -> Floats:
        """(n, gates) -> (n, impurities - 1, modes): the phase gained between neighbours."""
        gap_volts = self._checked(volts) @ self._gate_in_gap
        return np.asarray(self._resting_phases + gap_volts[:, :, None] * self._radians_per_volt)

    def scattering_matrix(self, volts: ArrayLike) -> NDArray[np.complex128]:
        """One pattern -> [[t, r'], [r, t']] of the coherent wire, between its outer impurities."""
        rows = _from_first_impurity(self.phases(np.reshape(volts, (1, -1)))[0])
        t = np.eye(self.modes, dtype=complex)
        near, far = np.zeros_like(t), np.zeros_like(t)
        for a in rows:
            w, source = a.conj() + far @ a, a @ t
            c = 1 / (1 / self._chain.beta - a @ far @ a)
            far += c * np.outer(w, w)
            near += c * np.outer(source, source)
            t += c * np.outer(w, source)
        t *= rows[-1][:, None]
        return np.block([[t, far * np.outer(rows[-1], rows[-1])], [near, t.T]])

    def _transmit(self, volts: Floats, kicks: Kicks, out: Floats) -> None:
        localisation_length = (self.modes + 1) * self.mean_free_path
        if self.impurities > 4 * localisation_length:
            by_modes(self._chain, kicks, volts, out, True)
        else:
            if self.impurities <= 1.1 * self.modes:
                by_impurities(self._chain, kicks, volts, out)
            else:
                by_modes(self._chain, kicks, volts, out, False)
            faint = ~(out > _LOCALISED)
            if faint.any():
                # Kicks are laid out by position, so with them the whole batch is redone.
                redo = np.ones_like(faint) if len(kicks.widths) else faint
                precise = np.empty(np.count_nonzero(redo))
                by_modes(self._chain, kicks, volts[redo], precise, True)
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


def _whole(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a finite length above zero, not {value!r}")
    return float(value)
