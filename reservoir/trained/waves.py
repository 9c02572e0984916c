"""A function of a few variables as a sum of plane waves, and its fit to scattered readings.

    f(x) = b + x B + sum_k [ a_k cos(x . w_k) + s_k sin(x . w_k) ]

On one or two axes, a lattice of wave vectors w_k covers all that the points can resolve. On more,
no lattice is small enough, so the vectors are learnt. The amplitudes are those of a Bayesian
regression, in which each group of waves has the variance that the evidence favours (MacKay 1992).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.cholesky import factor, inverse_diagonal, solve
from mesoq.reservoir.trained.adam import Adam
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Singles

_MOST_WAVES = 768
_FINEST = 0.75  # times the points along an axis: the longest vectors that they can pin down
_COARSEST = 1 / 8  # of that; normal draws of this length cover all that is shorter
_STRAIGHT = 1e-5  # of their spread: values that a plane fits this well need no waves
_STEPS = 1000
_BATCH = 192
_WARMING = 0.9  # what the rates still lack falls by this factor with each step
_AMPLITUDE_RATE = 0.004  # for values with a spread of one
_VECTOR_RATE = 0.015  # of the longest vectors
_SHRINKAGE = 5e-4  # of each wave's size, so that idle waves fade and wander on
_WIDEST_SPACING = 2.5  # of a lattice, whose period must exceed the box by a few widths
_FEWEST_LATTICE_WAVES = 96  # and one for every two points; the cost is the cube of their number
_GROUP = 16  # waves that share a variance
_REWEIGHTINGS = 3
_FIRST_UNEXPLAINED = 1e-3  # of the variance
_LEAST_PENALTY = 1e-10  # for each point, so that rounding never decides
_POINTS_AT_ONCE = 1024  # so that their sines stay in the processor's cache
_MOST_NODES = 2**18  # of the grid behind `Waves.tangents`
_FEWEST_LEVELS = 20  # on a coarser grid, tangents are off by over 1% of a sample's fluctuations
_MOST_LEVELS = 257  # here they are off by far less than any noise


@dataclass(frozen=True, eq=False)
class Waves:
    """Places (..., axes), whose numbers run from -1 to 1 -> values (..., channels)."""

    vectors: Floats  # (axes, waves)
    amplitudes: Floats  # (2 * waves + axes, channels): of the cosines, the sines and the axes
    offset: Floats  # (channels,)

    @classmethod
    def fits(cls, places: Floats, values: Floats, held: NDArray[np.bool_]) -> Iterator[Self]:
        """The fit to values (n, channels) without the ``held`` ones, and then the fit to all.

        Only the amplitudes of the second rest on the held values. The same values fit alike.
        """
        planar = np.c_[places, np.ones(len(places))]
        plane = np.linalg.lstsq(planar[~held], values[~held])[0]
        rest = values - planar @ plane
        spread = rest[~held].std(axis=0) + 1e-100
        rest /= spread
        vectors = np.empty((places.shape[1], 0))
        if (spread > _STRAIGHT * values.std(axis=0) + 1e-100).any():
            choose = _lattice if places.shape[1] <= 2 else _learnt
            vectors = choose(places[~held], rest[~held])
        design = _terms(places, vectors).astype(float)
        gram = _penalised_gram(design[~held], rest[~held], vectors.shape[1])
        for seen, added in ((~held, design[:0]), (slice(None), design[held])):
            amplitudes = spread * solve(factor(gram + added.T @ added), design[seen].T @ rest[seen])
            amplitudes[-len(plane) :] += plane
            yield cls(vectors, amplitudes[:-1], amplitudes[-1])

    def at(self, places: Floats) -> Floats:
        """The values at these places."""
        return self.with_slopes(places)[..., 0, :] + self.offset

    def quickly_at(self, places: Floats) -> Floats:
        """`at` along the `tangents`, as training reads it."""
        return np.asarray(self.tangents(places)[..., 0, :] + self.offset)

    def with_slopes(self, places: NDArray[Any]) -> Singles:
        """(..., 1 + axes, channels): the values less the offset, then the slope along each axis."""
        flat = places.reshape(-1, len(self.vectors))
        parts = np.array_split(flat, len(flat) // _POINTS_AT_ONCE + 1)
        found = np.vstack([_terms(part, self.vectors) @ self._derivatives for part in parts])
        return found.reshape(*places.shape[:-1], len(self.vectors) + 1, len(self.offset))

    def tangents(self, places: NDArray[Any]) -> NDArray[Any]:
        """`with_slopes` within the box. On up to four axes it follows the tangents of a grid."""
        axes = len(self.vectors)
        levels = min(int(_MOST_NODES ** (1 / axes)), _MOST_LEVELS)
        if levels < _FEWEST_LEVELS:
            return self.with_slopes(places)
        found = _along_tangents(_grid(self, levels), levels, places.reshape(-1, axes))
        return found.reshape(*places.shape[:-1], *found.shape[1:])

    @cached_property
    def _derivatives(self) -> Singles:
        """The amplitudes of the function and of each of its slopes, side by side."""
        waves = self.vectors.shape[1]
        cosines, sines, slopes = np.split(self.amplitudes, [waves, 2 * waves])
        columns = [np.vstack([self.amplitudes, 0 * self.offset])]
        for vector, slope in zip(self.vectors[..., None], slopes, strict=True):
            columns.append(np.vstack([vector * sines, -vector * cosines, 0 * slopes, slope]))
        return np.hstack(columns, dtype=np.float32)


@lru_cache(maxsize=12)  # a device and its controls, on each of a few threads
def _grid(waves: Waves, levels: int) -> Singles:
    """`with_slopes` on an even grid, whose first axis counts fastest."""
    cells = np.indices([levels] * len(waves.vectors))[::-1].reshape(len(waves.vectors), -1).T
    return waves.with_slopes(np.linspace(-1, 1, levels)[cells])


@kernel
def _along_tangents(grid: Singles, levels: int, places: NDArray[Any]) -> NDArray[Any]:
    """The slopes at the nearest node of the `_grid`, and the values to which they lead."""
    _, rows, channels = grid.shape
    density = (levels - 1) / 2
    found = np.empty((len(places), rows, channels), places.dtype)
    offsets = np.empty(rows - 1)
    for n in range(len(places)):
        node = 0
        for axis in range(rows - 2, -1, -1):
            step = min(max(int((places[n, axis] + 1) * density + 0.5), 0), levels - 1)
            offsets[axis] = places[n, axis] + 1 - step / density
            node = node * levels + step
        for channel in range(channels):
            value = grid[node, 0, channel]
            for axis in range(rows - 1):
                slope = found[n, 1 + axis, channel] = grid[node, 1 + axis, channel]
                value += offsets[axis] * slope
            found[n, 0, channel] = value
    return found


def _terms(places: NDArray[Any], vectors: Floats) -> Singles:
    """Each cosine, each sine, each axis and a one. Sines in single precision are far quicker."""
    phases = np.matmul(places, vectors, dtype=np.float32)
    waves = vectors.shape[1]
    terms = np.ones((len(places), 2 * waves + len(vectors) + 1), np.float32)
    np.cos(phases, out=terms[:, :waves])
    np.sin(phases, out=terms[:, waves : 2 * waves])
    terms[:, 2 * waves : -1] = places
    return terms


def _penalised_gram(design: Floats, values: Floats, waves: int) -> Floats:
    """D^T D plus the penalties that the evidence favours, for values with a spread of one."""
    gram = design.T @ design
    shared = design.T @ values
    groups = np.tile(np.arange(waves) // _GROUP, 2)
    least = np.full(len(gram), _LEAST_PENALTY * len(values))
    penalties = least.copy()
    penalties[: 2 * waves] += _FIRST_UNEXPLAINED * _GROUP * (1.0 + groups) ** 3
    for _ in range(_REWEIGHTINGS):
        root = factor(gram + np.diag(penalties))
        amplitudes = solve(root, shared)
        determined = 1 - penalties * inverse_diagonal(root)
        squares = (amplitudes[: 2 * waves] ** 2).mean(axis=1)
        variances = np.bincount(groups, squares) / np.bincount(groups, determined[: 2 * waves])
        misfit = ((values - design @ amplitudes) ** 2).mean(axis=1).sum()
        unexplained = misfit / max(len(values) - determined.sum(), 1)
        penalties = least.copy()
        penalties[: 2 * waves] += unexplained / np.nan_to_num(variances).clip(1e-20)[groups]
    return gram + np.diag(penalties)


def _lattice(places: Floats, values: Floats) -> Floats:
    """Half of a square lattice, from its centre outwards, as far as the points can resolve."""
    count, axes = places.shape
    waves = min(_FEWEST_LATTICE_WAVES + count // 2, _MOST_WAVES)
    steps = np.indices([2 * int(waves ** (1 / axes)) + 1] * axes).reshape(axes, -1)
    steps = steps[:, steps.shape[1] // 2 + 1 :] - steps.max() // 2
    lengths = np.linalg.norm(steps, axis=0)
    order = np.argsort(lengths, kind="stable")[:waves]
    resolved = 2 * count ** (1 / axes)
    return np.asarray(steps[:, order] * min(resolved / lengths[order[-1]], _WIDEST_SPACING))


def _learnt(places: Floats, values: Floats) -> Floats:
    """Vectors by Adam, for values with a spread of one. The strongest come first."""
    count, axes = places.shape
    rng = np.random.default_rng(0)
    waves = min(count // 2, _MOST_WAVES)
    longest = _FINEST * count ** (1 / axes)
    lengths = longest * np.geomspace(_COARSEST, 1, waves)
    vectors = (rng.normal(size=(axes, waves)) * lengths).astype(np.float32)
    amplitudes = np.zeros((2, waves, values.shape[1]), np.float32)
    moving = [Adam(amplitudes, _AMPLITUDE_RATE), Adam(vectors, _VECTOR_RATE * longest)]
    for step in range(_STEPS):
        batch = rng.integers(count, size=_BATCH)
        seen = places[batch].astype(np.float32)
        phases = seen @ vectors
        cosines = np.cos(phases)
        sines = np.sin(phases)
        errors = cosines @ amplitudes[0] + sines @ amplitudes[1] - values[batch].astype(np.float32)
        by_phase = cosines * (errors @ amplitudes[1].T) - sines * (errors @ amplitudes[0].T)
        by_amplitude = np.array([cosines.T @ errors, sines.T @ errors]) / _BATCH
        sizes = np.sqrt(np.square(amplitudes).mean(axis=(0, 2)) + 1e-12)
        pace = (1 - _WARMING ** (step + 1)) * (1 - step / _STEPS)
        moving[0].descend(by_amplitude + _SHRINKAGE * amplitudes / sizes[:, None], pace)
        moving[1].descend(seen.T @ by_phase, pace)
    return np.asarray(vectors[:, np.argsort(-sizes)], float)
