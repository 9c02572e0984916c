"""The NARMA systems, and the errors by which a fit to them is judged."""

from dataclasses import dataclass

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.task import Answered, Task
from mesoq.reservoir.temporal.encodings import Bits, delayed
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats

WASHOUT = 100  # steps; the start-up transient would widen the range
_MOST_DRAWS = 200


@dataclass(frozen=True)
class NarmaSeries:
    """A system's inputs u and outputs y. The first half trains, less the washout."""

    order: int
    inputs: Floats
    targets: Floats
    discarded: int  # draws that diverged

    @property
    def training(self) -> slice:
        """The steps that train."""
        return slice(WASHOUT, len(self.inputs) // 2)

    @property
    def test(self) -> slice:
        """The steps that test."""
        return slice(len(self.inputs) // 2, None)

    def scores(self, predicted: Floats) -> dict[str, float]:
        """The RMSE over the standard deviation and over the range, and |error|^2 / |y|^2."""
        found = {}
        for name, part in (("test", self.test), ("train", self.training)):
            wanted = self.targets[part]
            mse = np.mean((predicted[part] - wanted) ** 2)
            found[f"{name}_nrmse"] = float(np.sqrt(mse) / wanted.std())
            found[f"{name}_nrmse_range"] = float(np.sqrt(mse) / np.ptp(wanted))
            found[f"{name}_nmse"] = float(mse / np.mean(wanted**2))
        return found

    def task(self, window: int) -> Task:
        """To give y(t) from the last ``window`` inputs."""
        rows, washout = delayed(self.inputs, window), np.arange(WASHOUT)
        return Task.in_time(
            rows, self.targets[:, None], self.test.start, unused=washout, memory=True, window=window
        )

    def outputs(self, fit: Answered) -> Floats:
        """A fit's answers as one value for each step, with NaN in the washout."""
        return np.concatenate([np.full(WASHOUT, np.nan), fit.training[0][:, 0], fit.test[:, 0]])

    def floor(self, bits: Bits) -> dict[str, float]:
        """The scores of the mean of y for each word: no function of those bits does better."""
        words, means = bits.words(delayed(self.inputs, bits.bits)), np.zeros(len(self.inputs))
        for part in (self.training, self.test):
            counts = np.bincount(words[part]).clip(1)
            means[part] = (np.bincount(words[part], self.targets[part]) / counts)[words[part]]
        return self.scores(means)


def draw_narma(order: int, steps: int, rng: np.random.Generator) -> NarmaSeries:
    """Order 2: y(t) = 0.4 y(t-1) + 0.4 y(t-1) y(t-2) + 0.6 u(t)^3 + 0.1, with u either 0 or 0.5.

    Order 10: y(t) = 0.3 y(t-1) + 0.05 y(t-1) (y(t-1) + ... + y(t-10)) + 1.5 u(t) u(t-9) + 0.1,
    with u uniform on [0, 0.5]. It diverges about once in 200,000 steps, and is then drawn again.
    """
    for discarded in range(_MOST_DRAWS):
        inputs = rng.integers(2, size=steps) / 2 if order == 2 else rng.uniform(0, 0.5, steps)
        targets = _respond(order, np.concatenate([np.zeros(10), inputs]))[10:]
        if np.all(targets < 2):
            return NarmaSeries(order, inputs, targets, discarded)
    raise InputError(f"NARMA{order} diverged in {_MOST_DRAWS} draws of {steps:,} steps; take fewer")


@kernel
def _respond(order: int, u: Floats) -> Floats:
    y = np.zeros(len(u))
    for t in range(10, len(u)):
        if order == 2:
            y[t] = 0.4 * y[t - 1] + 0.4 * y[t - 1] * y[t - 2] + 0.6 * u[t] ** 3 + 0.1
        else:
            y[t] = (0.3 + 0.05 * y[t - 10 : t].sum()) * y[t - 1] + 1.5 * u[t] * u[t - 9] + 0.1
    return y
