"""From rows of numbers, such as the recent past of a series, to gate patterns.

An encoding turns rows (rows, signals) into pattern indices (rows, nodes). A node is one reading
for each row, and gives the readout one feature.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mesoq.reservoir.device.patterns import Grid, PatternChoice, nearest_pattern
from mesoq.reservoir.task import spreads
from mesoq.reservoir.threads import in_blocks, side_by_side
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers, Singles

_LOWEST_GAIN, _HIGHEST_GAIN = 0.3, 1.3  # the spread of a drive, in correlation voltages
_DRIVES_AT_ONCE = 2**17  # so many stay in the processor's cache
_LEAKS = (0.0, 0.5, 0.8, 0.92)  # running means over about 1, 2, 5 and 12 steps
_MOST_PAIRS = 60  # that one round picks
_NODES_A_PAIR = 5  # at least, on average: it takes several to approximate a product
_FOR_LINEAR = 0.4  # the share of nodes that carry the linear part, and average down its noise
_LEAKING = 0.4  # the share of those that may take a running mean
_FAVOUR = 1.2  # signals get those nodes by this power of their importance
_LEAST_VARIANCE = 1e-3  # of a product, so that a constant one is worth nothing


def delayed(values: Floats, count: int, starts: Integers | None = None) -> Floats:
    """Windows (steps, count * channels) of values (steps,) or (steps, channels), latest first.

    A window stops at the first value, and at the last of the ``starts`` that it has passed: that
    value is repeated in place of the earlier ones.
    """
    if starts is not None and len(cuts := starts[starts > 0]):
        return np.vstack([delayed(part, count) for part in np.split(values, cuts)])
    padded = np.pad(values.reshape(len(values), -1), [(count - 1, 0), (0, 0)], mode="edge")
    windows = sliding_window_view(padded, count, axis=0)[:, :, ::-1]
    return windows.transpose(0, 2, 1).reshape(len(values), -1)


class _Memoryless:
    """An encoding whose features are its readings."""

    def pool(self, readings: Singles, starts: Integers) -> Singles:
        """Readings (rows, nodes) as features."""
        return readings


@dataclass(frozen=True)
class Bits(_Memoryless):
    """The paper's: the last ``bits`` inputs switch as many gates, at each of several voltages."""

    bits: int
    voltages: int
    threshold: float

    @classmethod
    def fitted(cls, bits: int, voltages: int, seen: Floats) -> "Bits":
        """An input counts as a one above its mean in the training rows ``seen``."""
        return cls(bits, voltages, float(seen[:, 0].mean()))

    @property
    def grid(self) -> None:
        """Bits use no grid."""

    def words(self, signals: Floats) -> Integers:
        """The number that each row's bits spell."""
        recent = signals[:, : self.bits] > self.threshold
        return np.asarray(recent @ (1 << np.arange(recent.shape[1])))

    def uses(self, signals: Floats) -> Integers:
        """Each row's word at each voltage, as pattern indices."""
        ladder = np.arange(self.voltages, dtype=np.uint16) << self.bits
        return np.asarray(self.words(signals).astype(np.uint16)[:, None] + ladder)


@dataclass(frozen=True, kw_only=True)
class _OnGrid(_Memoryless):
    """Nodes that each drive two gates, rounded to a grid."""

    levels: int
    axes: int
    parts: int = 1
    shifts: Floats  # (2, nodes), in correlation voltages

    @property
    def grid(self) -> Grid:
        """The grid whose patterns the indices count."""
        return Grid(self.levels, self.axes, self.parts)

    def uses(self, signals: Floats) -> Integers:
        """Each node's pattern index for each row."""
        return in_blocks(self._nearest, signals, 1 + _DRIVES_AT_ONCE // self.shifts.shape[1])

    def _nearest(self, rows: Floats) -> Integers:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Pairs(_OnGrid):
    """Each node puts one signal on each of two gates: drive = gain * signal + shift.

    Its feature is a running mean of its readings, which keeps ``leaks`` of itself at each step.
    """

    signals: Integers  # (2, nodes)
    gains: Floats  # (2, nodes)
    leaks: Floats  # (nodes,)

    @classmethod
    def draw(cls, grid: Grid, signals: Integers, seen: Floats, rng: np.random.Generator) -> "Pairs":
        """Nodes for these pairs of columns, scaled to the training rows ``seen``."""
        gains = np.exp(rng.uniform(np.log(_LOWEST_GAIN), np.log(_HIGHEST_GAIN), signals.shape))
        gains *= rng.choice([-1, 1], signals.shape) / spreads(seen)[signals]
        shifts = grid.centres(signals.shape[1], rng) - gains * seen.mean(axis=0)[signals]
        leaks = np.zeros(signals.shape[1])
        return cls(**vars(grid), shifts=shifts, signals=signals, gains=gains, leaks=leaks)

    @classmethod
    def chosen(
        cls,
        grid: Grid,
        seen: Floats,
        errors: Floats,
        importance: Floats,
        nodes: int,
        memory: bool,
        rng: np.random.Generator,
    ) -> "Pairs":
        """Nodes for the signals that deserve them, judged on training rows without measuring.

        Most go to the pairs whose product, under some running mean, best explains the ``errors``
        (rows, outputs) that remain. The rest are drawn by each signal's linear ``importance``.
        """
        leaks = np.array(_LEAKS if memory else _LEAKS[:1])
        linear = int(nodes * _FOR_LINEAR)
        worth = _worth_of_products(seen, errors, leaks)
        most = min(_MOST_PAIRS, nodes // _NODES_A_PAIR + 1)
        best = np.argsort(-worth, axis=None, kind="stable")[:most]
        picks = best[_shared(worth.flat[best], nodes - linear)]
        leak, *pairs = np.unravel_index(picks, worth.shape)
        drawn = rng.permutation(_shared(importance**_FAVOUR, 2 * linear)).reshape(2, -1)
        drawn_leaks = np.where(rng.random(linear) < _LEAKING, rng.choice(leaks, linear), 0)
        found = cls.draw(grid, rng.permuted(np.hstack([pairs, drawn]), axis=0), seen, rng)
        return replace(found, leaks=np.append(leaks[leak], drawn_leaks))

    def pool(self, readings: Singles, starts: Integers) -> Singles:
        """The running means, in place. They begin anew at each of the ``starts``."""
        if self.leaks.any():
            for stretch in np.split(readings, starts):
                _running_means(stretch, self.leaks)
        return readings

    def _nearest(self, rows: Floats) -> Integers:
        grid = self.grid
        uses = _paired_uses(
            rows.T.copy(),
            self.signals,
            self.gains,
            self.shifts,
            grid.density,
            grid.points,
            grid.axes,
        )
        return uses.astype(grid.index_type, order="C")


@dataclass(frozen=True, kw_only=True)
class Mixes(_OnGrid):
    """Each node puts its own random mix of all inputs on each of two gates: drive = x W + shift."""

    masks: Floats  # (2, inputs, nodes)

    @classmethod
    def draw(
        cls, grid: Grid, seen: Floats, scales: Floats, gain: float, nodes: int, seed: int
    ) -> "Mixes":
        """Mixes of the inputs times ``scales``, whose spread over ``seen`` is near ``gain``."""
        rng = np.random.default_rng(seed)
        masks = rng.standard_normal((2, len(scales), nodes)) * scales[:, None]
        masks *= gain / (np.sqrt(seen.var(axis=0) @ scales**2) or 1.0)
        shifts = grid.centres(nodes, rng) - seen.mean(axis=0) @ masks
        return cls(**vars(grid), shifts=shifts, masks=masks)

    def _nearest(self, rows: Floats) -> Integers:
        drives = rows @ self.masks
        drives += self.shifts[:, None]
        return self.grid.nearest(drives)


RowEncoding = Bits | Pairs | Mixes


def untrained_encoding(choice: PatternChoice, gates: int, nodes: int, seen: Floats) -> Bits | Pairs:
    """An encoding that knows the scale of the rows ``seen``, and nothing of any target."""
    if choice.encoding == "pixels":
        bits = choice.bit_count(gates)
        return Bits.fitted(bits, choice.pattern_count(gates) >> bits, seen)
    rng = choice.rng("nodes")
    return Pairs.draw(choice.grid(gates), rng.integers(seen.shape[1], size=(2, nodes)), seen, rng)


def with_running_means(rows: Floats, window: int, starts: Integers) -> Floats:
    """Windows, and each running mean that a node can take of their latest step."""
    latest = rows[:, : rows.shape[1] // window]
    means = np.tile(latest, len(_LEAKS) - 1).astype(np.float32)
    for stretch in np.split(means, starts):
        _running_means(stretch, np.repeat(_LEAKS[1:], latest.shape[1]))
    return np.hstack([rows, means])


def _worth_of_products(signals: Floats, errors: Floats, leaks: Floats) -> Floats:
    """(leaks, signals, signals): how well each product's running mean follows the errors."""
    scaled = (signals - signals.mean(axis=0)) / spreads(signals)
    squares, rows = scaled**2, len(scaled)
    product_variance = squares.T @ squares / rows - (scaled.T @ scaled / rows) ** 2
    worth = np.zeros((len(leaks), *product_variance.shape))
    for error in errors.T:
        # A running mean of products meets the errors as the products meet a mean run backwards.
        backwards = np.tile((error - error.mean())[::-1, None], len(leaks))
        backwards[0] *= 1 - leaks
        means = backwards.astype(np.float32)
        _running_means(means, leaks)
        sums = side_by_side(lambda mean: (scaled * mean[:, None]).T @ scaled, list(means[::-1].T))
        worth = np.hypot(worth, sums)
    worth = np.triu(worth) * np.sqrt((1 + leaks) / (1 - leaks))[:, None, None]
    return np.asarray(worth / np.sqrt(product_variance.clip(0) + _LEAST_VARIANCE))


def _shared(weights: Floats, count: int) -> Integers:
    """``count`` indices, each as often as its share of the weights."""
    totals = np.cumsum(weights + 1e-300)
    return np.searchsorted(totals / totals[-1], (np.arange(count) + 0.5) / max(count, 1))


@kernel
def _running_means(values: Singles, leaks: Floats) -> None:
    for step in range(1, len(values)):
        before, now = values[step - 1], values[step]
        for k in range(len(leaks)):
            now[k] += leaks[k] * (before[k] - now[k])


@kernel
def _paired_uses(
    columns: Floats,
    signals: Integers,
    gains: Floats,
    shifts: Floats,
    density: float,
    points: int,
    axes: int,
) -> Integers:
    """`Grid.nearest` of the drives, node by node, so that each loop runs along one signal."""
    uses = np.empty((signals.shape[1], columns.shape[1]), np.uint32)
    for node in range(len(uses)):
        a, b = columns[signals[0, node]], columns[signals[1, node]]
        gain_a, gain_b = gains[:, node]
        shift_a, shift_b = shifts[:, node]
        for row in range(len(a)):
            x = a[row] * gain_a + shift_a
            y = b[row] * gain_b + shift_b
            uses[node, row] = nearest_pattern(x, y, density, points, axes)
    return uses.T
