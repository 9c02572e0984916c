"""Between a series in its own units and a model that sees and gives numbers in [-1, 1].

Windows are (windows, values in view, columns), oldest first.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.reservoir.windows import OneStepModel, Windows, blocks_of, rows_of, windows_before
from mesoq.typing import Floats

MAX_STEPS = 1_000_000
_FURTHEST_INPUT = 5.0  # two whole training ranges past either end
_LOST = 1e60  # an input whose powers would overflow; such a loop goes on as NaN
_SMALLEST_SINGULAR_VALUE = 1e-12  # of the largest; below it lies only rounding


@dataclass(frozen=True)
class Scale:
    """Maps ``low`` to -1 and ``high`` to 1: of the values, or of their ``changes`` in one step.

    With a ``floor`` the changes are relative: (x[t] - x[t - 1]) / max(x[t - 1], floor).
    For several columns, ``low``, ``high`` and a ``floor`` are lists with a number for each.
    Numbers are halved before they are subtracted, so that none overflows.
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
    def noun(self) -> str:
        """What the model sees, for a sentence."""
        if self.floor:
            return "relative changes"
        return "changes" if self.changes else "values"

    def base(self, values: Floats) -> Floats:
        """What the change from each of these values is divided by."""
        return np.maximum(values, self.floor) if self.floor else np.ones_like(values)

    @np.errstate(over="ignore", invalid="ignore")
    def seen(self, values: Floats) -> Floats:
        """What a model sees, before scaling. Time runs along the first axis."""
        return np.diff(values, axis=0) / self.base(values[:-1]) if self.changes else values

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, values: Floats) -> Any:
        """What a model sees. There is one change fewer than there are values."""
        return (self.seen(values) / 2 - np.divide(self.low, 2)) / self.half_range * 2 - 1

    def undo(self, scaled: Floats | float) -> Any:
        """Scaled numbers as the values or changes that they stand for."""
        return scaled * self.half_range + (self.low + self.half_range)


def fit_autoregression(examples: Windows) -> Any:
    """The least-squares weights of `autoregression`, by QR in blocks so that memory stays small."""
    width = 1 + examples.window * examples.inputs.shape[1]
    triangle: Any = np.zeros((0, width + examples.wanted.shape[1]))
    for rows in blocks_of(examples.training, width):
        lags = rows_of(windows_before(examples.inputs, rows, examples.window))
        block = np.column_stack([np.ones(len(rows)), lags, examples.wanted[rows]])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return np.linalg.lstsq(triangle[:, :width], triangle[:, width:], _SMALLEST_SINGULAR_VALUE)[0]


def autoregression(weights: Floats, rows: Floats) -> Any:
    """x[t] = w[0] + the sum of w[1 + k C + c] x[t - 1 - k, c], for C columns."""
    return weights[0] + rows @ weights[1:]


@dataclass(frozen=True, eq=False)
class LinearPart:
    """An autoregression of the values, to which a model adds only what that leaves unexplained.

    A model of the changes alone never sees the level. So it cannot know where a curve settles,
    and its least bias is summed at every step. The autoregression carries the level instead.
    Beside a model of the values, it leaves that only a small part, and so shrinks its noise.
    """

    scale: Scale  # of the values
    weights: Floats  # (1 + order * columns, columns)
    spread: Floats  # (columns,): the largest scaled residual in training, a model's output of 1

    @property
    def order(self) -> int:
        """How many past steps it draws on."""
        return (len(self.weights) - 1) // len(self.spread)


@dataclass(frozen=True, eq=False)
class Framing:
    """What a model sees of the last ``window`` values, and what its outputs stand for."""

    window: int
    scale: Scale
    linear: LinearPart | None = None

    @property
    def columns(self) -> int:
        """How many columns the series has."""
        return np.size(self.scale.low)

    @property
    def input_window(self) -> int:
        """How many inputs the model sees: of changes there is one fewer than of values."""
        return self.window - 1 if self.scale.changes else self.window

    @property
    def learnt(self) -> str:
        """values, residuals, changes or relative."""
        return "residuals" if self.linear and not self.scale.changes else self.scale.noun.split()[0]

    def inputs(self, windows: Floats) -> Any:
        """The model's rows for these windows."""
        return rows_of(self.scale.apply(windows.swapaxes(0, 1)).swapaxes(0, 1))

    def zero(self, windows: Floats) -> Any:
        """The forecast after each window, if the model's output is 0."""
        if linear := self.linear:
            lags = rows_of(linear.scale.apply(windows[:, -linear.order :]))
            return linear.scale.undo(autoregression(linear.weights, lags))
        middle = self.scale.undo(0.0)
        last = windows[:, -1]
        return last + middle * self.scale.base(last) if self.scale.changes else middle

    def unit(self, last: Floats) -> Any:
        """What an output of 1 adds to that, after these last values."""
        if self.linear:
            return self.linear.spread * self.linear.scale.half_range
        return self.scale.base(last) * self.scale.half_range

    def last_window(self, values: ArrayLike, steps: int) -> Floats:
        """The end of a series as one window, if the model can go on from it for so many steps."""
        known = np.asarray(values, np.float64)
        needed = self.window
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"the number of steps must be from 1 to {MAX_STEPS:,}, not {steps}")
        if known.shape[1:] != np.shape(self.scale.low) or not known.ndim or len(known) < needed:
            wide = f" in each of {self.columns} columns" if self.columns > 1 else ""
            given = " by ".join(map(str, known.shape)) or "one number"
            raise InputError(f"the model needs a series of {needed} values{wide}, not {given}")
        window = known[-needed:].reshape(needed, -1)
        inputs = self.scale.apply(window)
        if not np.isfinite(inputs).all():
            raise InputError(f"the last {needed} values are not all finite")
        # Inputs are angles or voltages, so out there a model gives a plausible number by chance.
        for step, column in np.argwhere(abs(inputs) > _FURTHEST_INPUT):
            low, high = np.reshape([self.scale.low, self.scale.high], (2, -1))[:, column]
            raise InputError(
                f"the model learnt {self.scale.noun} from {low:.6g} to {high:.6g}, and "
                f"cannot go on from one of {self.scale.seen(window)[step, column]:.6g}; "
                "check the column and its unit, or train on this range"
            )
        return window[None]

    def stored(self) -> dict[str, Any]:
        """As JSON. Its ``window`` is the ``input_window``."""
        linear = self.linear and {
            "scale": vars(self.linear.scale),
            "weights": _lags_reversed(self.linear.weights).tolist(),
            "spread": self.linear.spread.tolist(),
        }
        return {"window": self.input_window, "scale": vars(self.scale), "linear": linear}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Framing":
        """The inverse of ``stored``. Raises ``ValueError`` for what makes no sense."""
        scale = Scale(**stored["scale"])
        window = stored["window"]
        linear = None
        ranges = np.ravel(scale.half_range)
        if not (type(window) is int and window > 0 and np.all((ranges > 0) & (ranges < np.inf))):
            raise ValueError("its window or its scale make no sense")
        if type(scale.changes) is not bool or not 0 <= np.min(scale.floor) < np.inf:
            raise ValueError("its scale is of neither values nor changes")
        if scale.changes:
            window += 1
        if part := stored.get("linear"):
            weights = np.array(part["weights"], float).reshape(-1, len(ranges))
            spread = np.array(part["spread"], float).reshape(len(ranges))
            linear = LinearPart(Scale(**part["scale"]), _lags_reversed(weights), spread)
            if linear.order > window or not np.isfinite(weights).all():
                raise ValueError("its linear part makes no sense")
        return cls(window, scale, linear)


def _lags_reversed(weights: Floats) -> Floats:
    """A stored model has the oldest lag first."""
    columns = weights.shape[1]
    return np.vstack([weights[:1], *weights[1:].reshape(-1, columns, columns)[::-1]])


@np.errstate(over="ignore", invalid="ignore")
def closed_loop(
    framing: Framing,
    model: OneStepModel,
    windows: Floats,
    steps: int,
    poll: Callable[[], object] = lambda: None,
) -> Floats:
    """(windows, steps, columns): what follows each window when forecasts feed on forecasts."""
    series = np.pad(windows, ((0, 0), (0, steps), (0, 0)))
    for now in range(framing.window, framing.window + steps):
        past = series[:, now - framing.window : now]
        inputs = framing.inputs(past)
        lost = ~(abs(inputs) < _LOST).all(axis=1, keepdims=True)
        outputs = np.where(lost, np.nan, model(np.where(lost, 0.0, inputs)))
        series[:, now] = framing.zero(past) + framing.unit(past[:, -1]) * outputs
        poll()
    return series[:, framing.window :]
