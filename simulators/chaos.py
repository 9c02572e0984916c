"""Two chaotic systems that are the usual tests of a forecaster, integrated by Runge-Kutta."""

import math
from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from mesoq.errors import InputError
from mesoq.simulators.compiled import kernel
from mesoq.simulators.dynamics import MAX_POINTS
from mesoq.typing import Floats

_MOST_SUBSTEPS = 200_000_000


@dataclass(frozen=True)
class Lorenz:
    """dx/dt = sigma (y - x), dy/dt = x (rho - z) - y, dz/dt = x y - beta z, sampled every ``step``.

    The ``seed`` picks the start, and the first 20 units of time are dropped.
    """

    columns: ClassVar[tuple[str, ...]] = ("x", "y", "z")

    sigma: float = 10.0
    rho: float = 28.0
    beta: float = 8 / 3
    step: float = 0.02
    points: int = 10_000
    seed: int = 0

    @property
    def lyapunov_time(self) -> float | None:
        """In which an error grows by e. It is known for the usual parameters."""
        return 1 / 0.9056 if (self.sigma, self.rho, self.beta) == (10, 28, 8 / 3) else None

    def trace(self) -> Floats:
        """(points, 3)."""
        substeps, dropped = _schedule(self, longest=0.002, transient=20)
        start = np.random.default_rng(self.seed).normal(1, 1, 3)
        rates = self.sigma, self.rho, self.beta, self.step / substeps
        return _finite(_lorenz(start, *rates, substeps, dropped + self.points)[dropped:])


@dataclass(frozen=True)
class MackeyGlass:
    """dx/dt = beta x(t - tau) / (1 + x(t - tau)^power) - gamma x, sampled every ``step``.

    The ``seed`` picks the constant past, and the first 500 units of time are dropped.
    """

    columns: ClassVar[tuple[str, ...]] = ("x",)
    lyapunov_time: ClassVar[None] = None

    tau: float = 17.0
    beta: float = 0.2
    gamma: float = 0.1
    power: float = 10.0
    step: float = 1.0
    points: int = 10_000
    seed: int = 0

    def trace(self) -> Floats:
        """(points, 1)."""
        substeps, dropped = _schedule(self, longest=0.1, transient=500)
        h = self.step / substeps
        if not h <= self.tau <= 1e6 * h:
            raise InputError(f"tau must lie between {h:g} and {1e6 * h:g}, got {self.tau}")
        past = 1.2 + 0.1 * np.random.default_rng(self.seed).uniform(-1, 1)
        rates = self.tau / h, self.beta, self.gamma, self.power, h
        values = _mackey_glass(past, *rates, substeps, dropped + self.points)
        return _finite(values[dropped:, None])


def _schedule(model: Lorenz | MackeyGlass, longest: float, transient: float) -> tuple[int, int]:
    """The integrator's steps for each point, and the points that are dropped."""
    for name, value in asdict(model).items():
        if not (0 <= value < 1e9 if name == "seed" else 1e-4 <= value < 1e9):
            raise InputError(f"{name} must be positive and finite, got {value}")
    substeps = math.ceil(model.step / longest - 1e-9)
    dropped = math.ceil(transient / model.step)
    most = min(MAX_POINTS, _MOST_SUBSTEPS // substeps)
    if not 2 <= model.points <= most:
        raise InputError(f"points must lie between 2 and {most:,}, got {model.points}")
    return substeps, dropped


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InputError("with these settings the integration diverges")
    return values


@kernel
def _lorenz(
    start: Floats, sigma: float, rho: float, beta: float, h: float, substeps: int, points: int
) -> Floats:
    values = np.empty((points, 3))
    x, y, z = start
    for point in range(points):
        values[point] = x, y, z
        for _ in range(substeps):
            dx = dy = dz = sum_x = sum_y = sum_z = 0.0
            for ahead, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
                u, v, w = x + ahead * h * dx, y + ahead * h * dy, z + ahead * h * dz
                dx, dy, dz = sigma * (v - u), u * (rho - w) - v, u * v - beta * w
                sum_x, sum_y, sum_z = sum_x + weight * dx, sum_y + weight * dy, sum_z + weight * dz
            x, y, z = x + h / 6 * sum_x, y + h / 6 * sum_y, z + h / 6 * sum_z
    return values


@kernel
def _mackey_glass(
    past: float,
    delay: float,
    beta: float,
    gamma: float,
    power: float,
    h: float,
    substeps: int,
    points: int,
) -> Floats:
    """The ``delay`` is in steps of ``h``. Between two of them the past is a straight line."""
    size = int(delay) + 3
    values = np.empty(points)
    ring = np.full(size, past)
    x = past
    for now in range(points * substeps):
        ring[now % size] = x
        if now % substeps == 0:
            values[now // substeps] = x
        slope = total = 0.0
        for ahead, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
            then = now + ahead - delay + size
            before, share = int(then), then % 1
            old = (1 - share) * ring[before % size] + share * ring[(before + 1) % size]
            slope = beta * old / (1 + old**power) - gamma * (x + ahead * h * slope)
            total += weight * slope
        x += h / 6 * total
    return values
