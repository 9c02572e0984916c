"""Telling quantum interference from a classical curve, against a gate or a magnetic field.

A classical conductance bends one way and then the other at most, like a pinch-off or a
magnetoresistance. Interference lays many reproducible ripples over such a background.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mesoq.reservoir.device.calibration import analyse_sweep
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.typing import Floats

_SIGMAS = 4
_FAINTEST = 1e-6  # e^2/h: rounding, in a simulator without noise
_LOBES = 8  # about a monotonic background; a pinch-off in two steps leaves fewer
_SYMMETRIC = 0.7  # the correlation of the ripples at B and -B


def smooth_background(passes: Floats) -> Floats:
    """The best curve with at most one inflection through each of (passes, points) readings."""
    points = passes.shape[1]
    along = np.linspace(-1, 1, points)
    line = np.linalg.qr(np.vander(along, 2))[0]
    kinks = np.maximum(along[:, None] - along[1:-1], 0)
    kinks -= line @ (line.T @ kinks)
    bent = passes - passes @ line @ line.T

    def fit(curve: Floats, inflection: int, sign: int) -> tuple[Floats, float]:
        allowed = kinks * np.where(np.arange(points - 2) < inflection, sign, -sign)
        weights, misfit = nnls(allowed, curve, maxiter=100 * points)
        return allowed @ weights, misfit

    def best(choices: list[tuple[int, int]]) -> tuple[int, int]:
        return min(choices, key=lambda choice: fit(bent.mean(axis=0), *choice)[1])

    rough, sign = best([(at, sign) for at in range(0, points, 6) for sign in (1, -1)])
    choice = best([(at, sign) for at in range(rough - 5, rough + 6)])
    return np.asarray(passes - bent + [fit(curve, *choice)[0] for curve in bent])


@dataclass(frozen=True)
class Curve:
    """Two or more passes over evenly spaced points, split into a background and ripples."""

    passes: Floats  # (passes, points), in e^2/h
    backgrounds: Floats  # likewise

    @classmethod
    def of(cls, passes: Floats) -> "Curve":
        """Each pass gets its own background, so that a drift or a lag leaves no ripple."""
        return cls(passes, smooth_background(passes))

    @property
    def ripples(self) -> Floats:
        """(passes, points): what the background does not explain."""
        return self.passes - self.backgrounds

    @property
    def ripple(self) -> float:
        """The RMS of the ripples that repeat from pass to pass, in e^2/h."""
        return float(np.sqrt(max(self.ripples.mean(axis=0).var() - self._error**2, 0)))

    @property
    def changes(self) -> bool:
        """Whether the conductance depends on the swept quantity at all."""
        return differ_beyond_noise(self.passes)

    @property
    def fluctuates(self) -> bool:
        """Whether the ripples repeat, and either turn the curve round twice or are many."""
        if self.ripple < _FAINTEST or not differ_beyond_noise(self.ripples):
            return False
        turns = _turns(self.passes.mean(axis=0), _SIGMAS * np.sqrt(2) * self._error)
        height = max(_SIGMAS * self._error, self.ripple)
        return turns >= 2 or _turns(self.ripples.mean(axis=0), height) >= _LOBES

    @property
    def _error(self) -> float:
        """The noise of the mean of the passes."""
        return float(np.sqrt(self.ripples.var(axis=0, ddof=1).mean() / len(self.passes)))


def _turns(curve: Floats, height: float) -> int:
    """How often a curve turns round by more than ``height``."""
    turns, direction, low, high = -1, 0, curve[0], curve[0]
    for value in curve:
        low, high = min(low, value), max(high, value)
        heading = 1 if value - low > height else -1 if high - value > height else 0
        if heading:
            turns, direction, low, high = turns + (heading != direction), heading, value, value
    return max(turns, 0)


@dataclass(frozen=True)
class FieldResponse:
    """The conductance against a magnetic field, swept up and down through zero."""

    field_T: Floats  # (points,), rising and symmetric about zero
    curve: Curve

    @classmethod
    def of(cls, field_T: Floats, passes: Floats) -> "FieldResponse":
        """``passes`` is (2, points). Each sign of the field gets a background of its own."""
        middle = len(field_T) // 2
        halves = smooth_background(passes[:, : middle + 1]), smooth_background(passes[:, middle:])
        return cls(field_T, Curve(passes, np.hstack([halves[0][:, :-1], halves[1]])))

    @property
    def symmetry(self) -> float | None:
        """The correlation of the ripples at B and -B, less noise. Onsager's relation gives 1."""
        if not self.curve.fluctuates:
            return None
        mean = self.curve.ripples.mean(axis=0)
        return float(np.clip(np.mean(mean * mean[::-1]) / self.curve.ripple**2, -1, 1))

    @property
    def fluctuation(self) -> float:
        """The RMS about a parabola, in e^2/h; zero for a smooth curve."""
        return analyse_sweep(self.field_T, self.curve.passes).fluctuation * self.curve.fluctuates

    @property
    def correlation_T(self) -> float | None:
        """The change of field over which the autocorrelation of the conductance halves."""
        if not self.curve.fluctuates:
            return None
        return analyse_sweep(self.field_T, self.curve.passes).correlation_V

    @property
    def shows_interference(self) -> bool:
        """Whether there are reproducible ripples that are the same at B and -B."""
        return (self.symmetry or 0) >= _SYMMETRIC
