"""Between a series in its own units and a model that sees and gives numbers in [-1, 1].

Windows are (windows, values in view, columns), oldest first.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.typing import Floats, Integers

MAX_STEPS = 1_000_000
_FURTHEST_INPUT = 5.0  # two whole training ranges past either end
_VALUES_AT_ONCE = 500_000

Stepper = Callable[[Floats], Floats]  # windows -> what follows each, (windows, columns)


@dataclass(frozen=True)
class Scale:
    """Maps ``low`` to -1 and ``high`` to 1: of the values, or of their ``changes`` in one step.

    With a ``floor`` the changes are relative: (x[t] - x[t - 1]) / max(x[t - 1], floor).
    For several columns, ``low``, ``high`` and a ``floor`` are lists with a number for each.
    """

    low: Any
    high: Any
    changes: bool = False
    floor: Any = 0.0

    @property
    def half_range(self) -> Any:
        """What one scaled unit stands for."""
        return np.divide(self.high, 2) - np.divide(self.low, 2)

    @property
    def learnt(self) -> str:
        """values, changes or relative."""
        return "relative" if self.floor else "changes" if self.changes else "values"

    @property
    def noun(self) -> str:
        """What the model sees, for a sentence."""
        return "relative changes" if self.floor else self.learnt

    def base(self, values: Floats) -> Floats:
        """What the change from each of these values is divided by."""
        return np.maximum(values, self.floor) if self.floor else np.ones_like(values)

    def seen(self, values: Floats) -> Floats:
        """What a model sees, before scaling. Time runs along the first axis."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.diff(values, axis=0) / self.base(values[:-1]) if self.changes else values

    def apply(self, values: Floats) -> Floats:
        """What a model sees. There is one change fewer than there are values."""
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = self.seen(values) / 2 - np.divide(self.low, 2)
            return np.asarray(shifted / self.half_range * 2 - 1)

    def undo(self, scaled: Floats) -> Floats:
        """Scaled numbers as the values or changes that they stand for."""
        middle = np.divide(self.low, 2) + np.divide(self.high, 2)
        unscaled: Floats = scaled * self.half_range + middle
        return unscaled


def windows_before(values: Floats, rows: Integers, window: int) -> Floats:
    """The ``window`` values before each row, from a series (points,) or (points, columns)."""
    return np.take(values.reshape(len(values), -1), rows[:, None] + np.arange(-window, 0), axis=0)


def in_blocks(rows: Integers, width: int) -> Iterator[Integers]:
    """The rows, so many at once that ``width`` values for each take little memory."""
    size = max(_VALUES_AT_ONCE // width, min(4 * width, 4096), 1)
    return (rows[first : first + size] for first in range(0, len(rows), size))


@dataclass(frozen=True, eq=False)
class Autoregression:
    """x[t] = w[0] + the sum of w[1 + k C + c] x[t - order + k, c], for C columns."""

    weights: Floats  # (1 + order * columns, columns)

    @classmethod
    def fitted(cls, values: Floats, rows: Integers, order: int) -> "Autoregression":
        """By least squares on these rows, with QR in blocks so that memory stays small."""
        columns = values[0].size
        triangle = np.zeros((0, 1 + (order + 1) * columns))
        for block in in_blocks(rows, triangle.shape[1]):
            lags = windows_before(values, block + 1, order + 1).reshape(len(block), -1)
            stacked = np.vstack([triangle, np.insert(lags, 0, 1.0, axis=1)])
            triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
        return cls(np.linalg.lstsq(triangle[:, :-columns], triangle[:, -columns:], rcond=1e-12)[0])

    @property
    def order(self) -> int:
        """How many past steps it draws on."""
        return int((len(self.weights) - 1) // self.weights.shape[1])

    def __call__(self, windows: Floats) -> Floats:
        lags = windows[:, windows.shape[1] - self.order :].reshape(len(windows), -1)
        return np.asarray(self.weights[0] + lags @ self.weights[1:])

    def at(self, values: Floats, rows: Integers) -> Floats:
        """Its forecasts for these rows of a series, (rows, columns)."""
        blocks = in_blocks(rows, len(self.weights))
        return np.vstack([self(windows_before(values, block, self.order)) for block in blocks])


@dataclass(frozen=True, eq=False)
class LinearPart:
    """An autoregression of the values, to which a model adds only what that leaves unexplained.

    A model of the changes alone never sees the level. So it cannot know where a curve settles,
    and its least bias is summed at every step. The autoregression carries the level instead.
    Beside a model of the values, it leaves that only a small part, and so shrinks its noise.
    """

    scale: Scale  # of the values
    autoregression: Autoregression
    spread: Floats  # (columns,): the largest scaled residual in training, a model's output of 1


@dataclass(frozen=True, eq=False)
class Framing:
    """What a model sees of the last ``window`` values, and what its outputs stand for."""

    window: int
    scale: Scale
    linear: LinearPart | None = None

    @property
    def columns(self) -> int:
        """How many columns the series has."""
        return int(np.size(self.scale.low))

    @property
    def input_window(self) -> int:
        """How many inputs the model sees: of changes there is one fewer than of values."""
        return self.window - self.scale.changes

    def inputs(self, windows: Floats) -> Floats:
        """The model's windows for these."""
        return self.scale.apply(windows.swapaxes(0, 1)).swapaxes(0, 1)

    def stepper(self, model: Stepper) -> Stepper:
        """From a model's inputs and outputs to the series' own units."""

        def step(windows: Floats) -> Floats:
            windows = windows[:, -self.window :]
            outputs, last = model(self.inputs(windows)), windows[:, -1]
            if own := self.linear:
                expected = own.autoregression(own.scale.apply(windows))
                return own.scale.undo(expected + own.spread * outputs)
            ahead = self.scale.undo(outputs)
            return last + ahead * self.scale.base(last) if self.scale.changes else ahead

        return step

    def last_window(self, values: ArrayLike, steps: int) -> Floats:
        """The end of a series as one window, if the model can go on from it for so many steps."""
        known, needed = np.asarray(values, np.float64), self.window
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.shape[1:] != np.shape(self.scale.low) or not known.ndim or len(known) < needed:
            wide = f" in each of {self.columns} columns" * (self.columns > 1)
            given = " by ".join(map(str, known.shape)) or "one number"
            raise InputError(f"the model needs a series of {needed} values{wide}, not {given}")
        window = known[-needed:].reshape(1, needed, -1)
        inputs = self.inputs(window)[0]
        if not np.isfinite(inputs).all():
            raise InputError(f"the last {needed} values are not all finite")
        # Inputs are angles or voltages, so out there a model gives a plausible number by chance.
        if abs(inputs).max() > _FURTHEST_INPUT:
            at = np.unravel_index(abs(inputs).argmax(), inputs.shape)
            low, high = (np.ravel(end)[at[1]] for end in (self.scale.low, self.scale.high))
            raise InputError(
                f"the model learnt {self.scale.noun} from {low:.6g} to {high:.6g}, and "
                f"cannot go on from one of {self.scale.undo(inputs)[at]:.6g}; "
                "check the column and its unit, or train on this range"
            )
        return window

    def stored(self) -> dict[str, Any]:
        """As JSON. Its ``window`` is the ``input_window``."""
        own = self.linear
        linear = own and {
            "scale": vars(own.scale),
            "weights": own.autoregression.weights.tolist(),
            "spread": own.spread.tolist(),
        }
        return {"window": self.input_window, "scale": vars(self.scale), "linear": linear}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Framing":
        """The inverse of ``stored``. Raises ``ValueError`` for what makes no sense."""
        scale, window, linear = Scale(**stored["scale"]), stored["window"], None
        ranges = np.ravel(scale.half_range)
        if not (type(window) is int and window > 0 and np.all((ranges > 0) & (ranges < np.inf))):
            raise ValueError("its window or its scale make no sense")
        if type(scale.changes) is not bool or not 0 <= np.min(scale.floor) < np.inf:
            raise ValueError("its scale is of neither values nor changes")
        if own := stored.get("linear"):
            fit = Autoregression(np.array(own["weights"], float).reshape(-1, len(ranges)))
            spread = np.array(own["spread"], float).reshape(len(ranges))
            linear = LinearPart(Scale(**own["scale"]), fit, spread)
            if not fit.order <= window + scale.changes or not np.isfinite(fit.weights).all():
                raise ValueError("its linear part makes no sense")
        return cls(window + scale.changes, scale, linear)


def closed_loop(
    step: Stepper, windows: Floats, steps: int, advance: Callable[[int], None] = lambda count: None
) -> Floats:
    """(windows, steps, columns): what follows each window when forecasts feed on forecasts."""
    window = windows.shape[1]
    series = np.pad(windows, ((0, 0), (0, steps), (0, 0)))
    with np.errstate(over="ignore", invalid="ignore"):
        for done in range(steps):
            series[:, window + done] = step(series[:, done : window + done])
            advance(1)
    return series[:, window:]
