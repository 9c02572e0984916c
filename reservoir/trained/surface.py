"""The one model of a sample: a smooth function from its active gates to its channels."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.noise import Fluctuator, Noise
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.lines import LINE_POINTS
from mesoq.reservoir.device.significance import agree_beyond_chance, residuals
from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.reservoir.trained.waves import Waves
from mesoq.typing import Floats

EDGE = 0.9  # masks keep to places within this, so that clipping at the box does no computing
_STORED = ("low_V", "high_V", "white", "noise")
_HELD_OUT = 8  # one line or pattern in so many measures the fit's error
_PROBES = 2000  # random places, from which the surface's scales are taken
_HALVING = 1.25  # times ripple over slope: the step over which a sample's autocorrelation halves
_USUAL_WIDTH = 0.2  # for a surface without ripples
_FAINT = 1e-3  # of the whole variation: ripples below it are rounding
_GRID_POINTS = 65  # along an axis, of a fine grid that is fitted


@dataclass(frozen=True)
class Surface:
    """The conductance and any further channels, over a box of gate voltages.

    A *place* is a point of the box: a number from -1 to 1 for each gate that moves.
    """

    low_V: Floats  # (gates,); equal to ``high_V`` for a gate that does not move
    high_V: Floats
    white: Floats  # (channels,): the standard deviation of a reading that is repeated at once
    noise: Floats  # (channels,): the RMS by which readings that the fit never saw differ from it
    waves: Waves

    @classmethod
    def measured(cls, volts: Floats, table: MeasuredTable, judged: int = 0) -> Self:
        """The fit to a table. A channel that does not follow the gates is flat.

        The error is taken among the patterns from ``judged`` on, within the `EDGE`.
        """
        low, high, places = _box(volts)
        readings = table.readings
        values = readings.mean(axis=0)
        together = LINE_POINTS if table.on_lines else 1
        held = np.arange(len(volts)) // together % _HELD_OUT == 1
        unseeing, waves = Waves.fits(places, values, held)
        predicted = unseeing.at(places[held])
        live = np.full(values.shape[1], table.responds)
        if table.on_lines:
            pairs = np.stack([predicted.T, values[held].T], axis=1)
            live &= [agree_beyond_chance(pair) for pair in pairs]
        mean = values.mean(axis=0)
        errors = readings[:, held] - np.where(live, predicted, mean)
        counted = (abs(places).max(axis=1) < EDGE) & (np.arange(len(volts)) >= judged)
        error = np.sqrt(np.average(errors**2, axis=1, weights=counted[held] + 1e-9).mean(axis=0))
        waves = Waves(waves.vectors, waves.amplitudes * live, np.where(live, waves.offset, mean))
        return cls(low, high, table.white, np.maximum(error, table.white), waves)

    @classmethod
    def exact(cls, volts: Floats, values: Floats, noise: Any = 0.0) -> Self:
        """The surface through exact values (patterns, ...), to which a reading adds ``noise``."""
        low, high, places = _box(volts)
        waves = next(Waves.fits(places, values.reshape(len(volts), -1), np.zeros(len(volts), bool)))
        noise = np.full_like(waves.offset, noise)
        return cls(low, high, noise, noise, waves)

    @classmethod
    def of_grid(cls, low_V: Floats, high_V: Floats, values: Floats, noise: float) -> Self:
        """The surface through a fine square grid, whose axes are the one or two gates that move."""
        moving = np.flatnonzero(high_V > low_V)
        coarse = (len(values) - 1) // (_GRID_POINTS - 1)
        values = values[::coarse, ::coarse] if len(moving) == 2 else values[:, 0]
        shares = np.indices(values.shape).reshape(len(moving), -1).T / (len(values) - 1)
        return cls.exact(low_V + shares @ np.diag(high_V - low_V)[moving], values, noise)

    @property
    def moving(self) -> NDArray[np.intp]:
        """The gates that the box spans."""
        return np.flatnonzero(self.high_V > self.low_V)

    @property
    def reach_V(self) -> Floats:
        """Half of the box's side along each axis."""
        return (self.high_V - self.low_V)[self.moving] / 2

    @cached_property
    def probes(self) -> Floats:
        """Random places all over the box."""
        return np.random.default_rng(0).uniform(-1, 1, (_PROBES, len(self.moving)))

    @property
    def live(self) -> NDArray[np.bool_]:
        """Which channels follow the gates."""
        return np.asarray(self.waves.amplitudes.any(axis=0))

    @property
    def error(self) -> Floats:
        """For each channel, the part of `noise` that is not white: the fit's, and slow noise."""
        return np.sqrt(self.noise**2 - self.white**2)

    @cached_property
    def noises(self) -> list[Noise]:
        """Each channel's noise. Its `error` counts as a wander of the gates, at its worst."""
        slopes = self.slope(self.probes).mean(axis=0)
        sizes_V = np.divide(2 * self.error, slopes, out=0 * slopes, where=slopes > 0)
        pairs = zip(self.white, sizes_V, strict=True)
        return [Noise(white, fluctuators=(Fluctuator(size, np.inf),)) for white, size in pairs]

    @property
    def wander_V(self) -> float:
        """The RMS wander of the gates that every live channel's `error` has room for."""
        return min((one.spread_V(1) for one in compress(self.noises, self.live)), default=0.0)

    def volts(self, places: Floats) -> Floats:
        """The voltages (n, gates) at places (n, axes). They never leave the box."""
        volts = np.tile(self.low_V, (len(places), 1))
        volts[:, self.moving] += (places + 1) * self.reach_V
        return volts.clip(self.low_V, self.high_V)

    def slope(self, places: Floats) -> Floats:
        """The length of each channel's gradient (n, channels), per volt."""
        gradients = self.waves.with_slopes(places)[:, 1:] / self.reach_V[:, None]
        return np.asarray(np.linalg.norm(gradients, axis=1))

    @property
    def widths_V(self) -> Floats:
        """The `widths` in volts."""
        return self.widths * self.reach_V

    @cached_property
    def widths(self) -> Floats:
        """For each axis, the step of a place over which the ripples' autocorrelation halves."""
        plane = np.c_[self.probes, np.ones(_PROBES)]
        found = self.waves.with_slopes(self.probes).astype(float)
        # The ripples lie about a paraboloid, and so their slopes about a plane.
        ripples = _variance_left(plane[:, :, None] * plane[:, None], found[:, 0])
        rippled = ripples > _FAINT**2 * found[:, 0].var(axis=0)
        if not rippled.any():
            return np.full(len(self.moving), _USUAL_WIDTH)
        steepness = _variance_left(plane, found[:, 1:])[:, rippled] / ripples[rippled]
        return np.asarray(np.minimum(_HALVING / np.sqrt(steepness.mean(axis=1) + 1e-12), 1))

    @cached_property
    def height(self) -> Floats:
        """For each channel, its typical change over one width.

        A steady slope counts for less than the ripples on it, since it is they that compute.
        """
        slopes = self.waves.with_slopes(self.probes)[:, 1:] * self.widths[:, None]
        variances = np.maximum(slopes.var(axis=0), (slopes**2).mean(axis=0) / 4)
        return np.where(self.live, np.sqrt(variances.mean(axis=0)), 1.0)

    def bends(self, count: int, rng: np.random.Generator) -> Floats:
        """Random places (count, axes) away from the edges, most of them where the surface curves.

        Under one seed, two fits of a sample give nearly the same places.
        """
        places = self.probes * np.maximum(1 - 1.5 * self.widths, 0.3)
        fineness = ((self.waves.vectors * self.widths[:, None]) ** 2).sum(axis=0)
        gains = fineness * np.exp(-fineness / 5)  # curvature, blurred over about a width
        gains = np.r_[gains, gains, 0 * self.widths][:, None] / self.height
        curving = replace(self.waves, amplitudes=self.waves.amplitudes * gains)
        curvature = (curving.with_slopes(places)[:, 0] ** 2).sum(axis=1)
        luck = rng.gumbel(size=(count, _PROBES))
        return np.asarray(places[np.argmax(np.log(curvature + _FAINT) + luck, axis=1)])

    def distance(self, other: "Surface") -> float:
        """The RMS difference from another on the same gates, near this one's centre, in heights."""
        places = self.probes / 3
        theirs = (self.volts(places) - other.low_V)[:, other.moving] / other.reach_V - 1
        differences = (self.waves.at(places) - other.waves.at(theirs.clip(-1, 1))) / self.height
        return float(np.sqrt(np.mean(differences[:, self.live] ** 2)))

    def arrays(self) -> Arrays:
        """Everything that `from_arrays` needs."""
        box = {name: getattr(self, name) for name in _STORED}
        return prefixed("surface", box) | prefixed("waves", asdict(self.waves))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        box = {name: arrays[f"surface.{name}"] for name in _STORED}
        return cls(**box, waves=Waves(**section("waves", arrays)))


def _box(volts: Floats) -> tuple[Floats, Floats, Floats]:
    """The lowest and the highest voltage of each gate, and the patterns as places between them."""
    low, high = volts.min(axis=0), volts.max(axis=0)
    moving = high > low
    return low, high, 2 * (volts - low)[:, moving] / (high - low)[moving] - 1


def _variance_left(terms: Floats, values: Floats) -> Floats:
    """Of values (n, ...), once the best mix of the terms (n, ...) is taken off."""
    rest = residuals(terms.reshape(len(terms), -1), values.reshape(len(values), -1))
    return np.asarray(rest.var(axis=0).reshape(values.shape[1:]))
