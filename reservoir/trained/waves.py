"""A function of a few variables as a sum of plane waves, and its fit to scattered readings.

    f(x) = b + x B + sum_k [ a_k cos(x . w_k) + s_k sin(x . w_k) ]

On one or two axes, a lattice of wave vectors w_k covers all that the points can resolve. On more,
no lattice is small enough, so the vectors are learnt. The amplitudes are those of a Bayesian
regression, in which each group of waves has the variance that the evidence favours (MacKay 1992).
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, lapack

from mesoq.typing import Floats, Singles

_MOST_WAVES = 768
_FINEST = 0.75  # times the points along an axis: the longest vectors that they can pin down
_COARSEST = 1 / 8  # of that; normal draws of this length cover all that is shorter
_STRAIGHT = 1e-5  # of their spread: values that a plane fits this well need no waves
_STEPS = 1000
_BATCH = 192
_AMPLITUDE_RATE = 0.004  # for values with a spread of one
_VECTOR_RATE = 0.015  # of the longest vectors
_SHRINKAGE = 5e-4  # of each wave's size, so that idle waves fade and wander on
_WIDEST_SPACING = 2.5  # of a lattice, whose period must exceed the box by a few widths
_FEWEST_LATTICE_WAVES = 96  # and one for every two points; the cost is the cube of their number
_GROUP = 16  # waves that share a variance
_REWEIGHTINGS = 4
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
    def fitted(cls, places: Floats, values: Floats) -> Self:
        """The fit to values (n, channels). The same values give the same fit."""
        plane, rest = _plane_and_rest(places, values)
        if (rest.std(axis=0) <= _STRAIGHT * values.std(axis=0)).all():
            return cls(np.empty((places.shape[1], 0)), plane[:-1], plane[-1])
        choose = _lattice if places.shape[1] <= 2 else _learnt
        return cls.of(choose(places, rest / _spread(rest)), places, values)

    @classmethod
    def of(cls, vectors: Floats, places: Floats, values: Floats) -> Self:
        """The fit with these vectors, of which the strongest come first."""
        plane, rest = _plane_and_rest(places, values)
        amplitudes = _regression(_terms(places, vectors), rest / _spread(rest), vectors.shape[1])
        amplitudes *= _spread(rest)
        amplitudes[-len(plane) :] += plane
        return cls(vectors, amplitudes[:-1], amplitudes[-1])

    def at(self, places: Floats) -> Floats:
        """The values at these places."""
        return self.with_slopes(places)[..., 0, :] + self.offset

    def quickly_at(self, places: Floats) -> Floats:
        """`at` along the `tangents`, as training reads it."""
        near, found = self.tangents(places)
        rise = np.einsum("...a,...ac->...c", places - near, found[..., 1:, :])
        return np.asarray(found[..., 0, :] + rise + self.offset)

    def with_slopes(self, places: NDArray[Any]) -> Singles:
        """(..., 1 + axes, channels): the values less the offset, then the slope along each axis."""
        flat = places.reshape(-1, len(self.vectors))
        parts = np.array_split(flat, len(flat) // _POINTS_AT_ONCE + 1)
        found = np.vstack([_terms(part, self.vectors) @ self._derivatives for part in parts])
        return found.reshape(*places.shape[:-1], len(self.vectors) + 1, len(self.offset))

    def tangents(self, places: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Places close to these, and `with_slopes` there. On up to four axes a grid has them."""
        axes = len(self.vectors)
        levels = min(int(_MOST_NODES ** (1 / axes)), _MOST_LEVELS)
        if levels < _FEWEST_LEVELS:
            return places, self.with_slopes(places)
        density = (levels - 1) / 2
        steps = np.rint((places + 1) * density)
        nodes = (steps @ np.float32(levels ** np.arange(axes))).astype(int)
        return steps / density - 1, _grid(self, levels).take(nodes, axis=0)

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


def _terms(places: NDArray[Any], vectors: Floats) -> Singles:
    """Each cosine, each sine, each axis and a one. Sines in single precision are far quicker."""
    phases = np.matmul(places, vectors, dtype=np.float32)
    terms = [np.cos(phases), np.sin(phases), places, np.ones((len(places), 1))]
    return np.hstack(terms, dtype=np.float32)


def _plane_and_rest(places: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The slopes and the offset of the best plane, and what that leaves of the values."""
    terms = np.c_[places, np.ones(len(places))]
    plane: Any = np.linalg.lstsq(terms, values)[0]
    return plane, values - terms @ plane


def _spread(values: Floats) -> Floats:
    return np.asarray(values.std(axis=0) + 1e-100)


def _regression(terms: Singles, values: Floats, waves: int) -> Floats:
    """The amplitudes of the terms, for values with a spread of one."""
    design = terms.astype(float)
    gram, shared = design.T @ design, design.T @ values
    groups = np.tile(np.arange(waves) // _GROUP, 2)
    variances = 1 / (_GROUP * (1 + np.arange(waves // _GROUP + 1.0)) ** 3)
    unexplained = _FIRST_UNEXPLAINED
    for _ in range(_REWEIGHTINGS):
        penalties = np.full(len(gram), _LEAST_PENALTY * len(values))
        penalties[: 2 * waves] += unexplained / variances[groups]
        root = lapack.dtrtri(cholesky(gram + np.diag(penalties), lower=True), lower=True)[0]
        amplitudes = root.T @ (root @ shared)
        determined = 1 - penalties * np.einsum("ij,ij->j", root, root)
        squares = (amplitudes[: 2 * waves] ** 2).mean(axis=1)
        variances = np.bincount(groups, squares) / np.bincount(groups, determined[: 2 * waves])
        variances = np.nan_to_num(variances).clip(1e-20)
        misfit = ((values - design @ amplitudes) ** 2).mean(axis=1).sum()
        unexplained = misfit / max(len(values) - determined.sum(), 1)
    return np.asarray(amplitudes)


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
    moving = [_Adam(amplitudes, _AMPLITUDE_RATE), _Adam(vectors, _VECTOR_RATE * longest)]
    for step in range(_STEPS):
        batch = rng.integers(count, size=_BATCH)
        seen = places[batch].astype(np.float32)
        phases = seen @ vectors
        cosines, sines = np.cos(phases), np.sin(phases)
        errors = values[batch].astype(np.float32) - cosines @ amplitudes[0] - sines @ amplitudes[1]
        by_phase = cosines * (errors @ amplitudes[1].T) - sines * (errors @ amplitudes[0].T)
        by_amplitude = np.array([cosines.T @ errors, sines.T @ errors]) / _BATCH
        sizes = np.sqrt(np.square(amplitudes).mean(axis=(0, 2)) + 1e-12)
        moving[0].follow(by_amplitude - _SHRINKAGE * amplitudes / sizes[:, None], step)
        moving[1].follow(seen.T @ by_phase, step)
    return np.asarray(vectors[:, np.argsort(-sizes)], float)


@dataclass
class _Adam:
    """An array that follows a noisy pull, at a rate that falls to nothing. It needs no torch."""

    array: Any
    rate: float
    mean: Any = 0.0
    square: Any = 0.0

    def follow(self, pull: Any, step: int) -> None:
        self.mean = 0.9 * self.mean + 0.1 * pull
        self.square = 0.99 * self.square + 0.01 * pull**2
        typical = np.sqrt(self.square / (1 - 0.99 ** (step + 1))) + 1e-12
        self.array += self.rate * (1 - step / _STEPS) * self.mean / typical
