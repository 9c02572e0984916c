"""How a model is to see a series, chosen by closed loops of small models on the training part.

A model that is best one step ahead can be lost within a few steps of its own forecasts. A long
window of a smooth series shows it only a thin sheet of all possible windows, and it has never
learnt the way back from beside that sheet. A shorter window thickens the sheet, and so does noise
on the training inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from mesoq.reservoir.task import spread_out
from mesoq.reservoir.temporal.forecaster import Stepper, evenly, normalised_losses
from mesoq.reservoir.temporal.windowed import View, WindowedSeries
from mesoq.reservoir.threads import side_by_side
from mesoq.reservoir.windows import Learning

_NOISES = (0.01, 0.05, 0.25)
_FEWEST_STEPS = 16  # even for a shorter horizon, since a stored model may be asked for more
_MOST_STEPS = 100  # by then a loop that will be lost has shown it
_FEWEST_ROWS = 200  # in the backtest; on fewer, the best of many views is mostly the luckiest
_STARTS = 48
_FINALISTS = 2
_LOST = 100.0  # a normalised squared error; past it, a loop counts as no worse
_ROUNDING = 1e-24  # one that is zero but for rounding
_CLEAR_WIN = 0.85  # of the simpler view's error; less could be luck


def candidate_views(data: WindowedSeries, usual: View, learn: str) -> list[View]:
    """Shorter windows, and unless ``learn`` names one, other things to learn."""
    windows = [*(2**power for power in range((data.window - 1).bit_length())), data.window]
    views = [
        usual._replace(window=window, order=min(usual.order, window))
        for window in windows
        if window > 1 or usual.sees == "values"
    ]
    if learn == "auto":
        views += [View("values", window, 1) for window in windows]
        views += [View("values", window, window) for window in (4, data.window)]
    return views


@dataclass(frozen=True)
class Trials:
    """Closed loops of so many ``steps`` on the end of the training part."""

    past: WindowedSeries  # whose test targets are the loops' starts
    steps: int

    @classmethod
    def of(cls, data: WindowedSeries, horizon: int) -> "Trials | None":
        """Those for a horizon, unless the training part is too short to tell views apart."""
        past = data.earlier()
        left = past.steps_left(past.test)
        if len(left) < _FEWEST_ROWS:
            return None
        steps = min(max(horizon, _FEWEST_STEPS), _MOST_STEPS, int(np.median(left)))
        starts = evenly(past.test[left >= steps], _STARTS)
        return cls(replace(past, rows=np.append(past.training, starts)), steps)

    def thinned(self, rows: int) -> "Trials":
        """With at most so many rows to train on."""
        kept = np.append(spread_out(self.past.training, rows), self.past.test)
        return replace(self, past=replace(self.past, rows=kept))

    def error(self, stepper: Stepper) -> float:
        """The NRMSE's geometric mean over the steps, in which late ones count most."""
        errors = stepper.errors(self.past, self.past.test, self.steps)
        weights = np.arange(1, self.steps + 1) ** 2
        losses = normalised_losses(self.past, errors).clip(_ROUNDING, _LOST)
        return float(np.exp(np.average(np.log(losses.mean(axis=0)), weights=weights) / 2))

    def best(
        self,
        pilots: Sequence[Learning],
        usual: View,
        views: Sequence[View],
        poll: Callable[[], object] = lambda: None,
    ) -> View:
        """The usual view, unless another is clearly better, or again clearly better with noise.

        A view is as good as the best of the ``pilots``, which are small models, does with it.
        """

        @cache
        def error(view: View) -> float:
            poll()
            framing, examples = self.past.prepared(view)
            return min(self.error(Stepper(framing, pilot(examples))) for pilot in pilots)

        def best_first(some: Sequence[View]) -> list[View]:
            return [some[n] for n in np.argsort(side_by_side(error, some), kind="stable")]

        ranked = best_first(views)
        # A long linear part is the most exact, and the least stable until noise tames it.
        finalists = [*ranked[:_FINALISTS], *(view for view in views if view.order > 1)]
        blurred = [view._replace(noise=noise) for view, noise in product(finalists, _NOISES)]
        kept = usual
        for best in (ranked[0], best_first(blurred)[0]):
            if error(best) < _CLEAR_WIN * error(kept):
                kept = best
        return kept
