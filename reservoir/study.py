"""A task fitted through the device and through every control, and the scores that compare them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mesoq.reservoir.comparison import (
    Comparison,
    accuracy_interval,
    compare_hits,
    compare_losses,
    time_blocks,
)
from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.controls import STAND_INS
from mesoq.reservoir.methods import choose_method, predictor
from mesoq.reservoir.rivals import RIVALS, RivalFit, fit_rival
from mesoq.reservoir.task import (
    Advance,
    Answered,
    Fit,
    Predictor,
    Settings,
    Task,
    spreads,
    unwatched,
)
from mesoq.typing import Integers

CONTROLS = STAND_INS | RIVALS
STEPS = 1 + len(CONTROLS)  # by which `Study.of` advances
# From the responders to a task for each of them and of the rivals. All have the same items, but
# each may see them in its own way, as a forecaster does through its window.
Reframe = Callable[[Mapping[str, Responder]], Mapping[str, Task]]


@dataclass(frozen=True)
class Study:
    """The fits of the device and of every control to one task."""

    task: Task
    responders: dict[str, Responder]
    fits: dict[str, Fit]  # of the responders
    rivals: dict[str, RivalFit]
    tasks: Mapping[str, Task]  # as each saw it

    @classmethod
    def of(
        cls,
        task: Task,
        settings: Settings,
        device: CalibratedDevice,
        advance: Advance = unwatched,
        reframe: Reframe | None = None,
    ) -> "Study":
        """Fit the device and its stand-ins by the method, and each rival by its own."""
        responders = device.responders()
        tasks = reframe(responders) if reframe else dict.fromkeys([*responders, *RIVALS], task)
        fits: dict[str, Fit] = {}
        for name in responders:
            if name not in fits:  # those that share a task are fitted side by side
                alike = {n: one for n, one in responders.items() if tasks[n] is tasks[name]}
                fits |= choose_method(tasks[name], settings).fit(tasks[name], alike, advance)
        rivals = {name: fit_rival(name, tasks[name], advance) for name in RIVALS}
        return cls(tasks["device"], responders, {n: fits[n] for n in responders}, rivals, tasks)

    @property
    def answers(self) -> dict[str, Answered]:
        """Every fit, the device's first."""
        return {**self.fits, **self.rivals}

    def predictor(self, name: str) -> Predictor:
        """A function from new inputs to the outputs of the device or of a control."""
        if name in self.rivals:
            return self.rivals[name].predict
        return predictor(self.fits[name].model, self.responders[name])

    def scores(self) -> dict[str, dict[str, Any]]:
        """The accuracies of each fit, or for values its errors."""
        score = class_scores if self.task.classes else value_scores
        return {name: score(self.task, fit) for name, fit in self.answers.items()}

    def comparisons(self) -> dict[str, Comparison]:
        """The device against each control, in accuracy or in squared error over the variance."""
        task, truth = self.task, self.task.targets[self.task.tested]
        tests = {name: fit.test for name, fit in self.answers.items()}
        if task.classes:
            hits = tests.pop("device") == truth
            return {
                n: compare_hits(hits, test == truth, _groups(task)) for n, test in tests.items()
            }
        losses = {n: (((t - truth) / spreads(truth)) ** 2).mean(axis=1) for n, t in tests.items()}
        ours = losses.pop("device")
        return {name: compare_losses(ours, loss, task.ordered) for name, loss in losses.items()}


def class_scores(task: Task, fit: Answered) -> dict[str, Any]:
    """The share of items that a fit gets right, on the test with its interval, and in training."""
    truth = task.targets[task.tested]
    hits = fit.test == truth
    seen = [task.targets[task.training(split)] for split in task.splits]
    return {
        "test_accuracy": float(hits.mean()),
        "test_accuracy_interval": accuracy_interval(hits, _groups(task)),
        "test_balanced_accuracy": float(np.mean([hits[truth == n].mean() for n in set(truth)])),
        "test_errors": int(np.sum(~hits)),
        f"test_{task.kind}": len(hits),
        "train_accuracy": float(np.mean([*map(np.mean, map(np.equal, fit.training, seen))])),
    }


def value_scores(task: Task, fit: Answered) -> dict[str, Any]:
    """R^2 = 1 - MSE / variance, and NRMSE = sqrt(MSE / variance), as means over the targets."""
    found: dict[str, Any] = {}
    trained = np.concatenate([task.training(split) for split in task.splits])
    for part, items, answers in (
        ("test", task.tested, fit.test),
        ("train", trained, np.vstack(fit.training)),
    ):
        rmse = np.sqrt(np.mean((answers - task.targets[items]) ** 2, axis=0))
        spread = spreads(task.targets[items])
        nrmse = np.where(np.isfinite(spread), rmse / spread, np.nan)
        found[f"{part}_r2"] = float(np.mean(1 - nrmse**2))
        found[f"{part}_nrmse"] = float(np.mean(nrmse))
        found[f"{part}_rmse"] = rmse.squeeze().tolist()
    return found | {f"test_{task.kind}": len(task.tested)}


def _groups(task: Task) -> Integers | None:
    """Of the test items, where only whole groups of them are independent."""
    if task.groups is not None:
        return task.groups[task.tested]
    return time_blocks(len(task.tested)) if task.ordered else None
