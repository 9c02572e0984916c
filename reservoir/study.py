"""A task fitted through the device and through every control, and the scores that compare them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.reservoir.comparison import (
    Comparison,
    accuracy_interval,
    compare_hits,
    compare_losses,
    time_blocks,
)
from mesoq.reservoir.device.calibrated import CalibratedDevice, Responder
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.speech.encodings import clip_encoding
from mesoq.reservoir.speech.recognition import ClipMethod
from mesoq.reservoir.task import Answers, Fit, Method, Task, spreads
from mesoq.reservoir.temporal.model import PILOT_NODES, PILOT_ROWS, RowMethod
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.reservoir.software import SoftwareFit

STEPS = 4  # by which `Study.of` advances
_PILOT_CLIPS = 400


def choose_method(
    task: Task,
    choice: PatternChoice,
    gates: int,
    nodes: int = 0,
    readings: int = 0,
    *,
    tuned: bool = False,
) -> Method:
    """The method that the encoding names, for this kind of inputs and so many driven gates.

    ``tuned`` is that of `RowMethod`.
    """
    if choice.encoding == "trained":
        from mesoq.reservoir.trained.method import TrainedMasks  # only these runs should pay for it

        return TrainedMasks(readings, choice.seed)
    if task.inputs.ndim == 3:
        return ClipMethod(clip_encoding(choice, gates, nodes))
    return RowMethod(choice, gates, nodes, tuned)


@dataclass(frozen=True)
class Study:
    """The fits of ``device``, ``no_device``, ``digital`` and ``software`` to one task."""

    task: Task
    responders: dict[str, Responder]
    fits: dict[str, Fit]  # of the responders
    software: "SoftwareFit"
    draw_errors: list[float]  # of each draw of `digital`: a small model's validation NRMSE
    rounding: float  # the share of such a model's error that is due to rounding to the grid

    @classmethod
    def of(
        cls,
        task: Task,
        method: Method,
        device: CalibratedDevice,
        advance: Callable[[int], None] = lambda count: None,
    ) -> "Study":
        """Choose the digital control's draw, then fit the device and each control."""
        from mesoq.reservoir.software import fit_software  # scikit-learn is slow to import

        draw_errors, rounding = _pilot_fits(task, method, device, lambda count: advance(0))
        responders = device.responders(int(np.argmin(draw_errors)) if draw_errors else 0)
        fits = method.fit(task, responders, advance)
        software = fit_software(task, lambda: advance(0))
        advance(1)
        return cls(task, responders, fits, software, draw_errors, rounding)

    @property
    def answers(self) -> dict[str, "Fit | SoftwareFit"]:
        """Every fit, the device's first."""
        return {**self.fits, "software": self.software}

    def scores(self) -> dict[str, dict[str, Any]]:
        """The accuracies of each fit, or for values its errors."""
        score = class_scores if self.task.classes else value_scores
        return {name: score(self.task, fit) for name, fit in self.answers.items()}

    def comparisons(self) -> dict[str, Comparison]:
        """The device against each control, in accuracy or in squared error over the variance."""
        truth = self.task.targets[self.task.tested]
        ours, *others = (fit.test for fit in self.answers.values())

        def against(theirs: Answers) -> Comparison:
            if self.task.classes:
                return compare_hits(ours == truth, theirs == truth, _groups(self.task))
            losses = (
                (((own - truth) / spreads(truth)) ** 2).mean(axis=1) for own in (ours, theirs)
            )
            return compare_losses(next(losses), next(losses), self.task.ordered)

        return dict(zip(list(self.answers)[1:], map(against, others), strict=True))


def class_scores(task: Task, fit: "Fit | SoftwareFit") -> dict[str, Any]:
    """The share of items that a fit gets right, on the test with its interval, and in training."""
    truth = task.targets[task.tested]
    hits, seen = fit.test == truth, zip(fit.training, task.splits, strict=True)
    return {
        "test_accuracy": float(hits.mean()),
        "test_accuracy_interval": accuracy_interval(hits, _groups(task)),
        "test_balanced_accuracy": float(np.mean([hits[truth == n].mean() for n in set(truth)])),
        "test_errors": int(np.sum(~hits)),
        "test_clips" if task.inputs.ndim == 3 else "test_rows": len(hits),
        "train_accuracy": float(
            np.mean([np.mean(own == task.targets[task.training(split)]) for own, split in seen])
        ),
    }


def value_scores(task: Task, fit: "Fit | SoftwareFit") -> dict[str, Any]:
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
        found[f"{part}_rmse"] = rmse.item() if len(rmse) == 1 else rmse.tolist()
    return found | {"test_rows": len(task.tested)}


def _groups(task: Task) -> Integers | None:
    """Of the test items, where only whole groups of them are independent."""
    if task.groups is not None:
        return task.groups[task.tested]
    return time_blocks(len(task.tested)) if task.ordered else None


def _pilot_fits(
    task: Task, method: Method, device: CalibratedDevice, advance: Callable[[int], None]
) -> tuple[list[float], float]:
    """Small models on the first split's training items: `Study.draw_errors` and ``rounding``."""
    if len(device.digital) == 1:
        return [], 0.0
    choice, gates, speech = device.choice, device.probe.gates, task.inputs.ndim == 3
    pilot = task.pilot(task.splits[0], _PILOT_CLIPS if speech else PILOT_ROWS)
    rounded = not (isinstance(method, RowMethod) and method.tuned)
    rows = RowMethod(choice, gates, PILOT_NODES, interpolated=not rounded)
    small = ClipMethod(clip_encoding(choice, gates, PILOT_NODES)) if speech else rows

    def errors(own: Method, responders: dict[str, Responder]) -> Floats:
        fits = own.fit(pilot, responders, advance)
        return np.sqrt([fit.details["test_loss"] for fit in fits.values()])

    draws = {str(n): device.responders(n)["digital"] for n in range(len(device.digital))}
    rounding = 0.0
    if isinstance(method, RowMethod) and rounded and device.table:
        own = {"device": device.responders()["device"]}
        (coarse,), (fine,) = errors(rows, own), errors(replace(rows, interpolated=True), own)
        rounding = max(1 - float(fine / coarse), 0.0) if coarse else 0.0
    return errors(small, draws).tolist(), rounding
