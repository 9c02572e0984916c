"""A table of conductances as a smooth function of one or two gate voltages."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.typing import Floats

POINTS = 257  # along each axis, so that straight lines between them err far less than the noise
_USUAL_WIDTH = 0.2  # of a half range, as the table was laid out


@dataclass(frozen=True)
class Surface:
    """The conductance over the box of voltages that a table covers.

    A *place* is a point of the box as two numbers from -1 to 1, one for each gate that moves. Where
    only one gate moves, the second number has no effect.
    """

    low_V: Floats  # (gates,); equal to ``high_V`` for a gate that does not move
    high_V: Floats
    values: Floats  # (POINTS, POINTS), in e^2/h
    noise: float  # by how much one reading of an unchanged sample differs from the surface, RMS
    responds: bool

    @classmethod
    def measured(cls, volts: Floats, table: MeasuredTable) -> Self:
        """The surface of a table over the grid ``volts``. That of a dead device is flat."""
        halves = [table.passes[half::2].mean(axis=0) for half in (0, 1)]
        means = [(halves[0] + halves[1]) / 2, (halves[0] - halves[1]) / 2]
        values, error = _smoothed(np.array(means), volts)
        if not table.responds:
            values, error = np.full_like(values, table.passes.mean()), 0 * error
        noise = float(np.hypot(table.noise, error.std()))
        return cls(volts.min(axis=0), volts.max(axis=0), values, noise, table.responds)

    @classmethod
    def exact(cls, volts: Floats, values: Floats) -> Self:
        """The surface of a control, whose value at each pattern of the grid is free of noise."""
        return cls(
            volts.min(axis=0), volts.max(axis=0), _smoothed(values[None], volts)[0], 0.0, True
        )

    @property
    def moving(self) -> list[int]:
        """The one or two gates that the table spans."""
        return [int(gate) for gate in np.flatnonzero(self.high_V > self.low_V)]

    def volts(self, places: Floats) -> Floats:
        """The voltages (n, gates) at places (n, 2). They never leave the box."""
        volts = np.tile(self.low_V, (len(places), 1))
        for axis, gate in enumerate(self.moving):
            ends = self.low_V[gate], self.high_V[gate]
            volts[:, gate] = np.interp(places[:, axis], (-1, 1), ends).clip(*ends)
        return volts

    def at(self, places: Floats) -> Floats:
        """The conductances (...) at places (..., 2)."""
        indices = (np.moveaxis(places, -1, 0).clip(-1, 1) + 1) * ((POINTS - 1) / 2)
        return np.asarray(map_coordinates(self.values, indices, order=1, mode="nearest"))

    @cached_property
    def widths(self) -> Floats:
        """For each axis, the step of a place over which the ripples' autocorrelation halves."""
        basis = np.vander(np.linspace(-1, 1, POINTS), 3)
        widths = np.full(2, _USUAL_WIDTH)
        for axis, lines in enumerate((self.values, self.values.T)):
            ripples = lines - basis @ np.linalg.lstsq(basis, lines)[0]
            if ripples.std() > 1e-3 * self.values.std() + 1e-12:
                power = (abs(np.fft.rfft(ripples, 2 * POINTS, axis=0)) ** 2).sum(axis=1)
                covariance = np.fft.irfft(power)
                widths[axis] = np.argmax(covariance < covariance[0] / 2) * 2 / (POINTS - 1)
        return widths

    @cached_property
    def height(self) -> float:
        """The typical change of the conductance over one width, in e^2/h.

        A steady slope counts for less than the ripples on it, since it is they that compute.
        """
        slopes = np.array(np.gradient(self.values, 2 / (POINTS - 1))) * self.widths[:, None, None]
        ripples, whole = slopes.var(axis=(1, 2)).sum(), (slopes**2).mean(axis=(1, 2)).sum()
        height = np.sqrt(max(ripples, whole / 4) / len(self.moving))
        return float(height) if self.responds else 1.0

    def bends(self, count: int, rng: np.random.Generator) -> Floats:
        """Random places (count, 2) away from the edges, most of them where the surface curves."""
        coarse, grid = self.values[::4, ::4], np.linspace(-1, 1, POINTS)[::4]
        blur = 0.6 * self.widths / (grid[1] - grid[0])
        curvature = sum(
            (gaussian_filter(coarse, blur, order=order, mode="nearest") * np.prod(blur**order)) ** 2
            for order in ((2, 0), (0, 2), (1, 1), (1, 1))
        )
        inner = [abs(grid) <= max(1 - 1.5 * width, 0.3) for width in self.widths]
        odds = ((curvature / self.height**2 + 1e-3) ** 2 * np.outer(*inner)).ravel()
        drawn = rng.choice(len(odds), count, p=odds / odds.sum())
        return np.asarray(grid[np.column_stack(np.unravel_index(drawn, coarse.shape))])


def _smoothed(tables: Floats, volts: Floats) -> Floats:
    """Tables (n, patterns) over an even grid, on the surface's finer one: (n, POINTS, POINTS).

    Each is the mean of a Gaussian process, with the length and the noise that are likeliest for
    the first table. The gradient of a raw table would be mostly noise.
    """
    axes = np.count_nonzero(np.ptp(volts, axis=0))
    levels = round(len(volts) ** (1 / axes))
    means = tables.mean(axis=1)[:, None, None]
    centred = tables.reshape(len(tables), levels, -1) - means
    knots, fine = np.linspace(0, 1, levels), np.linspace(0, 1, POINTS)
    noises, best = np.logspace(-10, 2, 25)[:, None, None], np.inf
    for length in np.geomspace(1.5 / levels, 2, 9):
        spectrum, modes = np.linalg.eigh(_matern(knots, knots, length))
        first = spectrum.clip(0), modes, _matern(fine, knots, length) @ modes
        second = first if axes == 2 else (np.ones(1), np.ones((1, 1)), np.ones((POINTS, 1)))
        parts, variances = modes.T @ centred @ second[1], np.outer(first[0], second[0]) + noises
        scale = (parts[0] ** 2 / variances).mean(axis=(1, 2)) + 1e-300
        costs = np.log(scale) + np.log(variances).mean(axis=(1, 2))
        if costs.min() < best:
            best, found = costs.min(), first[2] @ (parts / variances[costs.argmin()]) @ second[2].T
    return np.asarray(found + means)


def _matern(these: Floats, those: Floats, length: float) -> Floats:
    """The covariance of a twice differentiable process."""
    gaps = np.sqrt(5) * abs(np.subtract.outer(these, those)) / length
    return np.asarray((1 + gaps + gaps**2 / 3) * np.exp(-gaps))
