"""Take one programmer through a recipe, in pieces that can be stored and taken up again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.newton import FIRST_DAMPING, NewtonStep, products_of
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import Circuit, runner_for
from mesoq.typing import Floats, Integers

AdamEpoch = tuple[Integers, int, Floats]
_CLEAR_WIN = 0.85


@dataclass(frozen=True, eq=False)
class Task:
    """Predict each value of ``series`` from the ``window`` before it; from ``split`` on is test."""

    series: Floats
    window: int
    split: int
    units: Floats | float = 1.0  # each value's error is reported times this

    def units_at(self, targets: Integers) -> Floats:
        return np.broadcast_to(self.units, self.series.shape)[targets]


class Training:
    """Call ``advance`` until ``finished``. Test errors are recorded, and decide nothing."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        task: Task,
        seed: int,
        circuit: Circuit = None,
        progress: Progress | None = None,
    ) -> None:
        self.architecture, self.recipe, self.task, self.seed = architecture, recipe, task, seed
        self.circuit = circuit
        self.runner = runner_for(architecture, task.window, recipe.batch, circuit)
        training = np.arange(task.window, task.split)
        held = recipe.held_out(len(training))
        self.held_out = np.sort(np.random.default_rng([seed, 0]).choice(training, held, False))
        self.fitted = np.setdiff1d(training, self.held_out)
        self.test = np.arange(task.split, len(task.series))
        # The kernels sum plain squares, so the training error is reported in the mean unit.
        self._area = float(np.mean(task.units_at(self.fitted) ** 2))
        self.steps_per_epoch = math.ceil(len(self.fitted) / recipe.batch)
        self._shuffled: tuple[int, AdamEpoch | None] = -1, None
        self.progress = progress or self._opened(Progress.blank(architecture.size, recipe))

    @property
    def finished(self) -> bool:
        return self.progress.epoch == self.recipe.epochs

    @property
    def stage_index(self) -> int:
        return self.recipe.stage_at(self.progress.epoch)

    def adam_epoch(self) -> AdamEpoch | None:
        """This epoch's targets in order, Adam's steps before it, and its rates, if it is Adam's."""
        stage, steps = self.recipe.stages[self.stage_index], self.steps_per_epoch
        if stage.rate is None:
            return None
        epoch = self.progress.epoch
        if self._shuffled[0] != epoch:
            rng = np.random.default_rng([self.seed, 1, epoch])
            done = (epoch - self.recipe.span(self.stage_index).start) * steps
            rates = self.recipe.rates(stage, done + np.arange(float(steps)), steps * stage.epochs)
            self._shuffled = epoch, (rng.permutation(self.fitted), done, rates)
        return self._shuffled[1]

    def advance(self) -> None:
        """Some steps, at most to the end of the epoch. An interruption spoils nothing."""
        now, series, size = self.progress, self.task.series, self.recipe.batch
        if reseed := getattr(self.circuit, "reseed", None):
            reseed([self.seed, now.epoch, now.step])
        if (epoch := self.adam_epoch()) is None:
            step = self.newton_step(products_of(self.runner, now.state[0], series, self.fitted))
            while step.trial is not None:
                step.judge(self._errors(step.trial, self.fitted))
            self.close_newton(step)
            return
        state = now.state.copy()
        order, done, rates = epoch
        stop = min(now.step + self.runner.steps_at_once, self.steps_per_epoch)
        batches = (rates[now.step : stop], series, order[now.step * size : stop * size])
        loss = now.loss + self.runner.train(self.recipe.adam, state, done + now.step, *batches)
        if stop == self.steps_per_epoch or math.isnan(loss):
            self.close_epoch(state, loss)
        else:
            self.progress = replace(now, state=state, step=stop, loss=loss)

    def newton_step(self, products: Floats) -> NewtonStep:
        now, stage = self.progress, self.recipe.stages[self.stage_index]
        origin = 0 * now.state[0] if stage.follows else self._fresh(self.stage_index)
        start = self.architecture, now.state[0], origin, now.damping
        return NewtonStep(*start, stage.ridge, len(self.fitted), products)

    def close_newton(self, step: NewtonStep, test_mse: float | None = None) -> None:
        state = np.vstack([step.weights, self.progress.state[1:]])
        self.close_epoch(state, step.loss, test_mse, step.damping)

    def close_epoch(
        self,
        state: Floats,
        loss: float,
        test_mse: float | None = None,
        damping: float = FIRST_DAMPING,
    ) -> None:
        """Record an epoch, from its last state and its summed squared error (NaN: diverged)."""
        now, index = self.progress, self.stage_index
        if test_mse is None:
            test_mse = math.nan if math.isnan(loss) else self.mse(state[0], self.test)
        if math.isfinite(loss + test_mse):
            now = now.recorded(
                index, state, (loss * self._area / len(self.fitted), test_mse), damping
            )
        else:
            now = replace(now, epoch=self.recipe.span(index).stop, step=0, loss=0.0)
        self.progress = self._opened(now)

    def mse(self, weights: Floats, targets: Integers) -> float:
        return self.mse_of(self._errors(weights, targets), targets)

    def mse_of(self, errors: Floats, targets: Integers) -> float:
        return float(np.mean((errors * self.task.units_at(targets)) ** 2))

    def result(self, held_out_errors: Mapping[int, Floats] | None = None) -> Trained:
        """The finalists' errors on the held-out windows are computed here unless given."""
        history, ends = self.progress.history, self.progress.ends
        whole = self._completed(self.progress, self.recipe.finalists)
        if not whole:
            last = int(np.argmax(np.isnan(history[:, 0])))
            index = self.recipe.stage_at(last)
            test_mse = history[last - 1, 1] if last else self.mse(ends[index], self.test)
            return Trained(ends[index], test_mse, last + 1, index, history)
        index, *rivals = whole
        held = dict(held_out_errors or {})
        if rivals and not held:
            held = {stage: self._errors(ends[stage], self.held_out) for stage in whole}
        for later in rivals:
            # Absolute errors, since one rare event can decide a comparison of squares.
            errors = [abs(held[i]).mean() for i in (later, index)]
            index = later if errors[0] < _CLEAR_WIN * errors[1] else index
        return Trained(ends[index], history[self.recipe.span(index)[-1], 1], 0, index, history)

    def _errors(self, weights: Floats, targets: Integers) -> Floats:
        return self.runner.predict(weights, self.task.series, targets) - self.task.series[targets]

    def _fresh(self, stage: int) -> Floats:
        window, mean = self.task.window, float(self.task.series[: self.task.split].mean())
        return self.recipe.initial_weights(stage, self.architecture, window, self.seed, mean)

    def _completed(self, now: Progress, stages: tuple[int, ...]) -> dict[int, float]:
        """The last training error of each of these stages that did not diverge."""
        errors = {index: now.history[self.recipe.span(index)[-1], 0] for index in stages}
        return {index: error for index, error in errors.items() if math.isfinite(error)}

    def _opened(self, now: Progress) -> Progress:
        """Give a stage that begins here its weights, or skip it if all that it follows diverged."""
        for index, stage in enumerate(self.recipe.stages):
            if now.epoch != self.recipe.span(index).start:
                continue
            if not stage.follows:
                return now.begun(index, self._fresh(index))
            if errors := self._completed(now, stage.follows):
                return now.begun(index, now.ends[min(errors, key=errors.__getitem__)])
            now = replace(now, epoch=now.epoch + stage.epochs)
        return now


def train(
    architecture: Architecture, recipe: Recipe, task: Task, seed: int = 0, circuit: Circuit = None
) -> Trained:
    training = Training(architecture, recipe, task, seed, circuit)
    while not training.finished:
        training.advance()
    return training.result()
