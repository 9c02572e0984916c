"""Taking the smooth background off a measured line, map or table.

The readings are fitted as the sum of two Gaussian processes and white noise, by their marginal
likelihood. One is broad. The other has the autocorrelation (1 + x^2)^-2 of conductance
fluctuations, and a width of its own along each gate. The likelihood knows how much of the
fluctuations a background takes up by chance, so their size comes out unbiased. The background also
holds a plane, and logistic steps, such as a pinch-off, that stand far out of the fluctuations.

Other classical shapes have fine structure too, but they bend once or twice, where interference
keeps bending. So the fine part goes to the background unless the fit has many inflections.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from mesoq.errors import InputError
from mesoq.reservoir.cholesky import factor, invert, solve
from mesoq.reservoir.device.significance import differ_beyond_noise, residuals
from mesoq.reservoir.threads import one_blas_thread
from mesoq.typing import Floats, Integers

LEAST_POINTS = 16
_POINTS_FOR_SCALES = 200  # and as many again for every four gates: each try costs their cube
_POINTS_FOR_FIT = 1500
_CELLS = 8  # to a half range; points are kept evenly among them, so that a sparse sweep counts
_INFLECTIONS = 5  # a pinch-off in two steps has three
_CLEAR_BEND = 0.6  # of the fine part's RMS curvature; the fit rings less than that
_LINE_POINTS = 65  # a finer line would weigh the faintest ringing as much as a real bend
# Sizes are in units of the readings' spread, and widths in half ranges.
_NOISE = (1e-4, 2.0)  # with less, the covariance could not be factored
_BROAD_SIZE = (1e-4, 10.0)
_BROAD_WIDTH = (0.7, 30.0)
_FINE_SIZE = (1e-5, 3.0)
_FINE_WIDTH = (0.01, 30.0)
_WIDEST_FINE = 0.5  # fluctuations of this width have eight inflections across the range
_TREND_SIZE = 10.0
_STEP_PLACES = np.linspace(-1.2, 1.2, 49)  # the foot of a pinch-off may reach into the range
_STEP_WIDTHS = (0.025, 0.05, 0.075, 0.11, 0.16)
_STEP_SIGMAS = 5  # fluctuations alone reach 4 among so many candidates
_STEPS_PER_DIRECTION = 3
_STEP_ROUNDS = 2


@dataclass(frozen=True)
class _Scales:
    """What the likelihood chooses."""

    noise: float
    broad_size: float
    broad_width: float
    fine_size: float
    fine_widths: Floats
    steps: Floats  # (steps, 1 + columns): each logistic function's offset and slopes

    @classmethod
    def of(cls, logarithms: Floats, steps: Floats) -> "_Scales":
        noise, broad_size, broad_width, fine_size, *fine_widths = np.exp(logarithms)
        return cls(noise, broad_size, broad_width, fine_size, np.array(fine_widths), steps)

    def broad(self, squares: Floats) -> Floats:
        """The broad covariance at these squared distances."""
        return np.asarray(self.broad_size**2 * np.exp(squares * (-0.5 / self.broad_width**2)))

    def nearness(self, a: Floats, b: Floats) -> Floats:
        """1 / (1 + x^2) between two sets of points: the root of the fine autocorrelation."""
        return np.asarray(1 / (1 + _squares(a / self.fine_widths, b / self.fine_widths)))

    def covariance(self, a: Floats, b: Floats, with_fine: bool = True) -> Floats:
        smooth = self.broad(_squares(a, b)) + _trends(a, self.steps) @ _trends(b, self.steps).T
        return smooth + (self.fine_size * self.nearness(a, b)) ** 2 if with_fine else smooth

    def noisy_covariance(self, points: Floats) -> Floats:
        return self.covariance(points, points) + self.noise**2 * np.eye(len(points))


@dataclass(frozen=True)
class Separation:
    """A smooth background, and the size of the fine structure on it, in the readings' unit."""

    fluctuation: float  # RMS; zero for a classical sample
    box: Floats  # (2, columns): the centre and the half range of what was measured
    _scales: _Scales
    _points: Floats
    _weights: Floats
    _mean: float

    def background(self, volts: ArrayLike) -> Floats:
        """The smooth part (n,) at voltages (n, columns)."""
        points = _in_box(np.asarray(volts, dtype=float), self.box)
        parts = np.array_split(points, 1 + len(points) // _POINTS_FOR_SCALES)
        is_classical = not self.fluctuation
        rows = (self._scales.covariance(part, self._points, is_classical) for part in parts)
        return self._mean + np.concatenate([row @ self._weights for row in rows])


def separate(volts: ArrayLike, values: ArrayLike) -> Separation:
    """Split readings (n,) or (passes, n) at any voltages (n, columns). NaN is no reading.

    With two passes or more, only what repeats counts as fluctuations. Inflections are counted on
    lines through the middle, so a sparse or narrow table should come with sweeps of its gates.
    """
    passes = np.atleast_2d(np.asarray(values, dtype=float))
    is_read = np.isfinite(passes).all(axis=0)
    if is_read.sum() < LEAST_POINTS:
        raise InputError(f"a background needs {LEAST_POINTS} readings, not {is_read.sum()}")
    places = np.asarray(volts, dtype=float)[is_read]
    kept = _evenly_first(_in_box(places, _box_of(places)))[:_POINTS_FOR_FIT]
    places = places[kept]
    passes = passes[:, is_read][:, kept]
    with one_blas_thread():  # NumPy's and SciPy's threads would wait for each other
        whole, fine_size = _fitted(places, passes)
    if whole._scales.fine_widths.min() > _WIDEST_FINE:
        return whole

    split = replace(whole, fluctuation=float(fine_size))
    repeats = len(passes) == 1 or differ_beyond_noise(passes - split.background(places))
    return split if repeats and _most_inflections(places, whole, split) >= _INFLECTIONS else whole


def _fitted(volts: Floats, passes: Floats) -> tuple[Separation, float]:
    """The whole fit as a background, and the RMS of its fine part."""
    box = _box_of(volts)
    points = _in_box(volts, box)
    means = passes.mean(axis=0)
    spread = float(means.std()) or 1.0
    scaled = (means - means.mean()) / spread
    centred = passes - passes.mean(axis=1, keepdims=True)
    error = np.sqrt(centred.var(axis=0).mean() / max(len(passes) - 1, 1))
    few = _POINTS_FOR_SCALES * (4 + points.shape[1]) // 4
    some = points[:few], scaled[:few]
    scales = _likeliest(*some, np.empty((0, 1 + points.shape[1])), error / spread)
    for _ in range(_STEP_ROUNDS):
        if not (steps := _further_steps(*some, scales)):
            break
        scales = _likeliest(*some, np.vstack([scales.steps, *steps]), error / spread)
    weights = spread * solve(factor(scales.noisy_covariance(points)), scaled)
    return Separation(0.0, box, scales, points, weights, means.mean()), spread * scales.fine_size


def _box_of(volts: Floats) -> Floats:
    half_ranges = np.ptp(volts, axis=0) / 2
    return np.array([volts.min(axis=0) + half_ranges, half_ranges])


def _in_box(volts: Floats, box: Floats) -> Floats:
    """From -1 to 1 in each column that moves."""
    centre, half_ranges = box
    moves = half_ranges > 0
    return np.asarray((volts - centre)[:, moves] / half_ranges[moves])


def _evenly_first(points: Floats) -> Integers:
    """A fixed shuffle in which points come the later, the more crowded their cell is."""
    cells = np.rint(_CELLS * points)
    _, cell, crowd = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    return np.argsort(np.random.default_rng(0).random(len(points)) * crowd[cell])


def _squares(a: Floats, b: Floats) -> Floats:
    return np.asarray(cdist(a, b, "sqeuclidean"))


def _trends(points: Floats, steps: Floats) -> Floats:
    """An offset, slopes and steps, as columns that are scaled to the largest size they may have."""
    planar = np.column_stack([np.ones(len(points)), points])
    return np.asarray(_TREND_SIZE * np.column_stack([planar, expit(planar @ steps.T)]))


def _further_steps(points: Floats, values: Floats, scales: _Scales) -> list[Floats]:
    """Steps along a gate or along the mean slope that these scales cannot explain."""
    slope = np.linalg.lstsq(points - points.mean(axis=0), values)[0]
    directions = [*np.eye(len(slope)), slope / (np.abs(slope).sum() or 1)]
    choices = product(directions, _STEP_PLACES, _STEP_WIDTHS)
    steps = np.array([np.r_[-place, direction] / width for direction, place, width in choices])
    shapes = _trends(points, steps)[:, -len(steps) :]
    root = factor(scales.noisy_covariance(points)).T
    whitened = solve_triangular(root, np.column_stack([values, shapes]), lower=True)
    rest = whitened[:, 0]
    shapes = whitened[:, 1:]  # views, which each projection updates
    chosen = []
    for _ in range(_STEPS_PER_DIRECTION * len(directions)):
        lengths = np.sqrt(1 + np.sum(shapes**2, axis=0))
        sigmas = np.abs(rest @ shapes) / lengths
        best = np.argmax(sigmas)
        if sigmas[best] <= _STEP_SIGMAS * rest.std():
            break
        chosen.append(steps[best])
        unit = shapes[:, best] / lengths[best]
        whitened -= np.outer(unit, unit @ whitened)
    return chosen


def _likeliest(points: Floats, values: Floats, steps: Floats, least_noise: float) -> _Scales:
    squares = _squares(points, points)
    trends = _trends(points, steps)
    vague = trends @ trends.T
    identity = np.eye(len(points))

    def cost(logarithms: Floats) -> tuple[float, Floats]:
        """Minus the log likelihood, and its gradient."""
        scales = _Scales.of(logarithms, steps)
        broad = scales.broad(squares)
        nearness = scales.nearness(points, points)
        fine = (scales.fine_size * nearness) ** 2
        root = factor(vague + broad + fine + scales.noise**2 * identity)
        weights = solve(root, values)
        value = values @ weights / 2 + np.log(root.diagonal()).sum()
        inverse = np.triu(invert(root))
        pull = inverse + np.triu(inverse, 1).T - np.outer(weights, weights)
        broad *= pull
        fine *= pull
        widening = fine * nearness
        moments = widening.sum(axis=0) @ points**2 - np.sum(points * (widening @ points), axis=0)
        gradient = [
            scales.noise**2 * np.trace(pull),
            broad.sum(),
            np.vdot(broad, squares) / (2 * scales.broad_width**2),
            fine.sum(),
            *(4 * moments / scales.fine_widths**2),
        ]
        return value / len(values), np.array(gradient) / len(values)

    columns = points.shape[1]
    noise = (float(np.clip(least_noise, _NOISE[0], 1)), _NOISE[1])
    bounds = np.log([noise, _BROAD_SIZE, _BROAD_WIDTH, _FINE_SIZE, *[_FINE_WIDTH] * columns])
    size = max(float(np.std(residuals(trends, values))), _NOISE[0])
    start = np.log([max(size / 10, noise[0]), size, 2.0, size / 2, *[0.15] * columns])
    found = minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6, "maxfun": 60})
    return _Scales.of(found.x, steps)


def _most_inflections(volts: Floats, whole: Separation, split: Separation) -> int:
    """How often the fit turns from bending clearly one way to the other, along its busiest gate."""
    centre, half_ranges = whole.box
    levels = max(len(np.unique(column)) for column in volts.T)  # between them the fit may ring
    along = np.linspace(-1, 1, np.clip(levels, _INFLECTIONS, _LINE_POINTS))
    lines = [centre + np.outer(along, reach) for reach in np.diag(half_ranges)]
    bends = np.diff([whole.background(line) for line in lines], 2)
    fine_bends = bends - np.diff([split.background(line) for line in lines], 2)
    clear = _CLEAR_BEND * fine_bends.std(axis=1).max()
    signs = (np.sign(row[np.abs(row) > clear]) for row in bends)
    return max(int(np.count_nonzero(np.diff(sign))) for sign in signs)
