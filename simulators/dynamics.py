"""Two quantum systems whose observables serve as series to forecast.

Both are a two-level system (first factor; index 0 is the ground state) beside a cavity mode
(second factor), evolved under the Lindblad equation

    d rho / dt = -i [H, rho] + C rho C+ - (C+ C rho + rho C+ C) / 2.

Frequencies are angular, in the inverse of the unit of ``duration``.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mesoq.errors import InputError

Matrix: TypeAlias = NDArray[np.complex128]

MAX_POINTS = 5_000_000
MAX_OPEN_LEVELS = 20
MAX_CLOSED_LEVELS = 200
MAX_PHASE = 1e9  # radians over the whole trace; rounding then stays below 1e-6
_LOST_WEIGHT = 1e-4  # of a coherent state, in the levels that are cut off
_STATES_AT_ONCE = 64


@dataclass(frozen=True)
class System:
    """What a solver needs. A closed system has no collapse operator."""

    hamiltonian: Matrix
    collapse: Matrix | None
    state: Matrix
    observable: Matrix


@dataclass(frozen=True)
class JaynesCummings:
    """H = cavity a+a + qubit s+s- + coupling (s- a+ + s+ a), with C = sqrt(decay) a.

    The qubit starts in its ground state beside ``photons`` photons. The series is <s+s->.
    """

    cavity: float = 2 * math.pi
    qubit: float = 2 * math.pi
    coupling: float = math.pi
    decay: float = 0.05
    photons: int = 1
    levels: int = 5
    duration: float = 50.0
    points: int = 3000

    def __post_init__(self) -> None:
        _check(self, MAX_OPEN_LEVELS)
        if self.decay < 0:
            raise InputError(f"decay must not be negative, got {self.decay}")
        if not 0 <= self.photons < self.levels:
            raise InputError(f"photons must lie between 0 and levels - 1, got {self.photons}")

    def system(self) -> System:
        """The operators and the first state, as matrices on the joint space."""
        lower, a = _ladders(self.levels)
        excited = lower.T @ lower
        exchange = lower @ a.T + lower.T @ a
        return System(
            hamiltonian=self.cavity * a.T @ a + self.qubit * excited + self.coupling * exchange,
            collapse=math.sqrt(self.decay) * a,
            state=np.eye(2 * self.levels, dtype=complex)[self.photons],
            observable=excited,
        )


@dataclass(frozen=True)
class Transmon:
    """H = (qubit + shift) sz / 2 + (resonator + shift sz) a+a, without loss; times in ns.

    The transmon starts in (|0> + |1>) / sqrt(2) and the resonator in the coherent state
    ``alpha``. The series is the quadrature <a + a+> / 2.
    """

    qubit: float = 3.0 * 2 * math.pi
    resonator: float = 2.0 * 2 * math.pi
    shift: float = 0.025 * 2 * math.pi
    alpha: float = 2.0
    levels: int = 20
    duration: float = 25.0
    points: int = 3000

    def __post_init__(self) -> None:
        _check(self, MAX_CLOSED_LEVELS)
        if (
            abs(self.alpha) > self.levels
            or np.linalg.norm(self._coherent()) ** 2 < 1 - _LOST_WEIGHT
        ):
            raise InputError(f"{self.levels} levels cannot hold alpha = {self.alpha}; raise levels")

    def _coherent(self) -> NDArray[np.float64]:
        ratios = self.alpha / np.sqrt(np.arange(1, self.levels))
        return np.cumprod(np.append(math.exp(-(self.alpha**2) / 2), ratios), dtype=np.float64)

    def system(self) -> System:
        """The operators and the first state, as matrices on the joint space."""
        lower, a = _ladders(self.levels)
        sz = lower.T @ lower - lower @ lower.T
        state = np.kron(np.ones(2, dtype=complex), self._coherent())
        return System(
            hamiltonian=(self.qubit + self.shift) / 2 * sz
            + self.resonator * a.T @ a
            + self.shift * sz @ a.T @ a,
            collapse=None,
            state=state / np.linalg.norm(state),
            observable=(a + a.T) / 2,
        )


Model: TypeAlias = JaynesCummings | Transmon
MODELS: dict[str, type[Model]] = {"jaynes-cummings": JaynesCummings, "transmon": Transmon}


def times(model: Model) -> NDArray[np.float64]:
    """The even times, from zero to ``duration``, at which a trace is sampled."""
    return np.linspace(0.0, model.duration, model.points)


def trace(model: Model) -> NDArray[np.float64]:
    """The observable at ``times(model)``, from the exact propagator of one step."""
    from scipy.linalg import expm

    with threadpool_limits(1, "blas"):  # the matrices are too small to share out
        return _stepped(model, expm)


def _stepped(model: Model, expm: Callable[[Matrix], Matrix]) -> NDArray[np.float64]:
    system = model.system()
    step = model.duration / (model.points - 1)
    h = system.hamiltonian
    c = system.collapse
    eye = np.eye(len(system.state))
    if c is None:
        propagator = expm(-1j * step * h)
        state = system.state
    else:
        # With rho flattened by rows, A rho B becomes kron(A, B.T).
        drift = -1j * h - c.conj().T @ c / 2
        liouvillian = np.kron(drift, eye) + np.kron(eye, drift.conj()) + np.kron(c, c.conj())
        propagator = expm(step * liouvillian)
        state = np.outer(system.state, system.state.conj()).ravel()

    # The first block of states is stepped one by one, and each later block in one product.
    block = min(_STATES_AT_ONCE, model.points)
    states = np.empty((len(state), block), dtype=complex)
    for column in range(block):
        states[:, column] = state
        state = propagator @ state
    leap = np.linalg.matrix_power(propagator, block)
    values = []
    for _ in range(-(-model.points // block)):
        if c is None:
            values.append((states.conj() * (system.observable @ states)).sum(axis=0).real)
        else:
            values.append((system.observable.T.ravel() @ states).real)
        states = leap @ states
    return np.concatenate(values)[: model.points]


def _ladders(levels: int) -> tuple[Matrix, Matrix]:
    """The lowering operators of the two-level system and of the cavity, on the joint space."""
    lower = np.array([[0, 1], [0, 0]], dtype=complex)
    a = np.diag(np.sqrt(np.arange(1, levels, dtype=complex)), 1)
    return np.kron(lower, np.eye(levels)).astype(complex), np.kron(np.eye(2), a).astype(complex)


def _check(model: Model, max_levels: int) -> None:
    settings = asdict(model)
    for name, value in settings.items():
        if not abs(value) <= MAX_PHASE:
            raise InputError(f"{name} must be finite and at most {MAX_PHASE:g}, got {value}")
    if not 2 <= model.levels <= max_levels:
        raise InputError(f"levels must lie between 2 and {max_levels}, got {model.levels}")
    if not 2 <= model.points <= MAX_POINTS:
        raise InputError(f"points must lie between 2 and {MAX_POINTS:,}, got {model.points}")
    if model.duration <= 0:
        raise InputError(f"duration must be positive, got {model.duration}")
    rates = (abs(settings[name]) for name in settings.keys() - {"duration", "points", "levels"})
    if max(rates) * model.duration > MAX_PHASE:
        raise InputError(f"a frequency times the duration exceeds {MAX_PHASE:g} radians")
