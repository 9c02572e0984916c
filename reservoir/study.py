"""A task fitted through the device and through every control, and the scores that compare them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mesoq.batches import SCATTERED, How
from mesoq.reservoir.comparison import DRAWS, Losses, accuracy_interval, compare, time_blocks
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
from mesoq.typing import Floats, Integers

CONTROLS = STAND_INS | RIVALS
STEPS = 1 + len(CONTROLS)  # by which `Study.of` advances
_DRAW_STRIDE = 1_000_003  # between the seeds of a run's draws, so that no other run has them
_KEPT_USES = 1000  # of a batch of applied readings: enough to fit a smooth background
# From the responders to a task for each of them and of the rivals. All have the same items, but
# each may see them in its own way, as a forecaster does through its window.
Reframe = Callable[[Mapping[str, Responder]], Mapping[str, Task]]


@dataclass(frozen=True)
class Study:
    """The fits of the device and of every control to one task."""

    tasks: Mapping[str, Task]  # as each fit saw it
    settings: Settings
    device: CalibratedDevice
    responders: dict[str, Responder]
    fits: dict[str, Fit]  # of the responders
    rivals: dict[str, RivalFit]
    redraws: bool = True  # false where other seeds will show the luck of the masks

    @classmethod
    def of(
        cls,
        task: Task,
        settings: Settings,
        device: CalibratedDevice,
        advance: Advance = unwatched,
        reframe: Reframe | None = None,
        rivals: dict[str, RivalFit] | None = None,
    ) -> "Study":
        """Fit the device and its stand-ins by the method, and each rival by its own.

        The ``rivals`` of an earlier study of the same task hold for any device.
        """
        responders = device.responders()
        fits: dict[str, Fit] = {}
        tasks = reframe(responders) if reframe else dict.fromkeys([*responders, *RIVALS], task)
        if device.table is None:  # most of what is known of it comes from the uses that it is given
            fits, device = _fitted_first(tasks, settings, device, advance)
            responders = device.responders()
        fits |= _fitted(
            tasks, settings, {n: responders[n] for n in responders if n not in fits}, advance
        )
        advance(len(rivals or ()))
        rivals = rivals or {name: fit_rival(name, tasks[name], advance) for name in RIVALS}
        return cls(tasks, settings, device, responders, fits, rivals)

    @property
    def task(self) -> Task:
        """As the device saw it."""
        return self.tasks["device"]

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

    def losses(self, advance: Advance = unwatched) -> Losses:
        """Each fit's loss on each test item, with the luck of the masks."""
        task = self.task
        by_fit = {name: task.losses(fit.test) for name, fit in self.answers.items()}
        truth, weights = task.targets[task.tested], task.weights_of(task.tested)
        if task.classes and weights is not None:  # so that a gain is one of balanced accuracy
            weights = 1 / np.bincount(truth)[truth]
        plain = Losses(task.tested, by_fit, _groups(task), weights, bool(task.classes))
        constant = np.bincount(truth, weights).argmax() if task.classes else truth.mean(axis=0)
        plain = replace(plain, guess=plain.level(task.losses(np.asarray(constant))))
        return self.with_luck(plain, lambda name, fit, predict: task.losses(fit.test), advance)

    def with_luck(
        self,
        losses: Losses,
        loss_of: Callable[[str, Fit, Predictor], Floats],
        advance: Advance = unwatched,
    ) -> Losses:
        """Add the luck of the masks to losses whose subject is the device. No reading is taken.

        Fits are made again with other masks, but only those on which a claim would rest.
        ``loss_of`` gives such a fit's losses, from its responder's name.
        It advances by one for each further draw.
        """
        reasons = {name: control.moot(self.device.survey) for name, control in CONTROLS.items()}
        losses = replace(losses, moot={name: why for name, why in reasons.items() if why})
        claims = [name for name, gain in compare([losses]).items() if gain.better or gain.worse]
        if not (claims and self.redraws):
            return losses
        # Without a table, other masks would cost readings. The device then has digital's luck.
        drawn_for = {name: name for name in claims if name in self.fits}
        drawn_for[losses.subject] = "digital" if self.device.table is None else "device"
        first = {"device": losses.by_fit[losses.subject], **losses.by_fit}
        levels = {name: [losses.level(first[name])] for name in drawn_for.values()}
        scored = {task: replace(task, final=None) for task in self.tasks.values()}
        tasks = {name: scored[task] for name, task in self.tasks.items()}
        for draw in range(1, DRAWS):
            settings = self.settings.reseeded(self.settings.choice.seed + draw * _DRAW_STRIDE)
            responders = {name: self.device.responder(name, draw).stand_in() for name in levels}
            fits = _fitted(tasks, settings, responders, lambda steps: advance(0))
            for name, fit in fits.items():
                redrawn = loss_of(name, fit, predictor(fit.model, responders[name]))
                levels[name].append(losses.level(redrawn))
            advance(1)
        luck = {name: float(np.std(levels[drawn], ddof=1)) for name, drawn in drawn_for.items()}
        return replace(losses, luck=luck)


def _fitted(
    tasks: Mapping[str, Task],
    settings: Settings,
    responders: Mapping[str, Responder],
    advance: Advance,
) -> dict[str, Fit]:
    """Responders that share a task are fitted side by side."""
    fits: dict[str, Fit] = {}
    for task in dict.fromkeys(tasks[name] for name in responders):
        alike = {name: responders[name] for name in responders if tasks[name] is task}
        fits |= choose_method(task, settings).fit(task, alike, advance)
    return {name: fits[name] for name in responders}


def _fitted_first(
    tasks: Mapping[str, Task], settings: Settings, device: CalibratedDevice, advance: Advance
) -> tuple[dict[str, Fit], CalibratedDevice]:
    """The fit of a device that measures every use, and the device with some of those readings."""
    batches = []

    def measure(stage: str, volts: Floats, /, how: How = SCATTERED) -> Floats:
        readings = device.probe.measure(stage, volts, how)
        batches.append((volts[:_KEPT_USES].copy(), readings[:_KEPT_USES].copy()))
        return readings

    watched = replace(device.responder(), probe=replace(device.probe, measure=measure))
    fits = _fitted(tasks, settings, {"device": watched}, advance)
    return fits, replace(device, applied=batches[0])


def class_scores(task: Task, fit: Answered) -> dict[str, Any]:
    """The share of items that a fit gets right, on the test with its interval, and in training."""
    truth = task.targets[task.tested]
    hits = fit.test == truth
    seen = [task.targets[task.training(split)] for split in task.splits]
    by_class = [truth == n for n in set(truth)]
    recalls = [hits[chosen].mean() for chosen in by_class]
    balanced: dict[str, Any] = {"test_balanced_accuracy": float(np.mean(recalls))}
    if task.weights is not None:
        # The reaches of the classes' own intervals add in squares.
        ends = np.transpose([accuracy_interval(hits[chosen]) for chosen in by_class])
        reach = np.linalg.norm(ends - recalls, axis=1) / len(recalls)
        balanced["test_balanced_accuracy_interval"] = (np.mean(recalls) + reach * [-1, 1]).tolist()
    return {
        "test_accuracy": float(hits.mean()),
        "test_accuracy_interval": accuracy_interval(hits, _groups(task)),
        **balanced,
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
