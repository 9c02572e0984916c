"""Take one programmer through a recipe, in pieces that can be stored and taken up again.

A training decides, and computes little itself. Its generators yield requests and are sent the
answers, so the same code serves a runner on the CPU and a GPU that answers a thousand at once.
"""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.newton import FIRST_DAMPING, NewtonStep
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.runners import WIDE, Circuit, Runner, runner_for
from mesoq.reservoir.qfwp.task import Descent, Errors, Products, Request, Task
from mesoq.typing import Floats, Integers

__all__ = ["Task", "Training", "train"]

Outcome = TypeVar("Outcome")
Asking = Generator[Request, Any, Outcome]
_CLEAR_WIN = 0.85


class Schedule:
    """Which windows a training fits, in what order, and at what rates. Like trainings share one."""

    def __init__(self, task: Task, recipe: Recipe, seed: int) -> None:
        self.recipe, self.seed = recipe, seed
        held = recipe.held_out(len(task.training))
        self.held_out = np.sort(np.random.default_rng([seed, 0]).choice(task.training, held, False))
        self.fitted = np.delete(task.training, np.searchsorted(task.training, self.held_out))
        self.steps = math.ceil(len(self.fitted) / recipe.batch)  # in an epoch
        # The kernels sum plain squares, so the training error is reported in the mean unit.
        self.area = float(np.mean(np.square(task.units_at(self.fitted))))
        self._latest: dict[int, tuple[Integers, int, Floats]] = {}

    def at(self, epoch: int) -> tuple[Integers, int, Floats]:
        """An epoch of Adam: its rows in order, the stage's steps before it, and its rates."""
        if (found := self._latest.get(epoch)) is None:
            recipe, index = self.recipe, self.recipe.stage_at(epoch)
            stage, done = recipe.stages[index], (epoch - recipe.starts[index]) * self.steps
            steps = done + np.arange(float(self.steps))
            order = np.random.default_rng([self.seed, 1, epoch]).permutation(self.fitted)
            found = order, done, recipe.rates(stage, steps, self.steps * stage.epochs)
            self._latest = {epoch: found}
        return found


_schedules: WeakValueDictionary[tuple[Task, Recipe, int], Schedule] = WeakValueDictionary()


class Training:
    """Call ``advance`` until ``finished``, then ``result``. Test errors decide nothing."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        task: Task,
        seed: int,
        circuit: Circuit = None,
        progress: Progress | None = None,
    ) -> None:
        columns = task.inputs.shape[1:] + task.wanted.shape[1:]
        if columns != (needed := (architecture.features, architecture.outputs)):
            raise InputError(f"the model has {needed} inputs and outputs, and the task {columns}")
        if not (len(task.training) and len(task.test)):
            raise InputError(f"a split at {task.split} leaves no window to train on, or to test")
        self.architecture, self.recipe, self.task, self.seed = architecture, recipe, task, seed
        self.circuit, key = circuit, (task, recipe, seed)
        self.schedule = _schedules.get(key) or _schedules.setdefault(key, Schedule(*key))
        self.fitted, self.held_out, self.test = (
            self.schedule.fitted,
            self.schedule.held_out,
            task.test,
        )
        self._origins: dict[int, Floats] = {}
        self.progress = progress or self._opened(Progress.blank(architecture.size, recipe))

    @cached_property
    def runner(self) -> Runner:
        """What answers this training's requests on the CPU."""
        return runner_for(self.architecture, self.task.window, self.recipe.batch, self.circuit)

    @property
    def finished(self) -> bool:
        """Whether every epoch has been run, or skipped after a divergence."""
        return self.progress.epoch == self.recipe.epochs

    def advance(self) -> None:
        """Some steps, at most to the end of the epoch. An interruption spoils nothing."""
        if reseed := getattr(self.circuit, "reseed", None):
            reseed([self.seed, self.progress.epoch, self.progress.step])
        self._answered(self._piece(self.runner.steps_at_once))

    def result(self) -> Trained:
        """The weights to keep, with their test error and the history."""
        return self._answered(self._conclusion(self.runner.steps_at_once))

    def requests(self, most_steps: int) -> Asking[Trained]:
        """All that is left to do, for the caller to answer. ``progress`` follows the answers.

        A request holds about ``most_steps`` batches of windows at most.
        """
        while not self.finished:
            yield from self._piece(most_steps)
        return (yield from self._conclusion(most_steps))

    def _answered(self, asking: Asking[Outcome]) -> Outcome:
        answer = None
        while True:
            try:
                request = asking.send(answer)
            except StopIteration as end:
                outcome: Outcome = end.value
                return outcome
            answer = self.runner.answer(self.task, request)

    def _piece(self, most_steps: int) -> Asking[None]:
        now, index = self.progress, self.recipe.stage_at(self.progress.epoch)
        errors, untested = [], self._pieces(self.test, most_steps)
        if self.recipe.stages[index].rate is None:
            step = yield from self._newton_step(index, most_steps)
            state, loss, damping = np.vstack([step.weights, now.state[1:]]), step.loss, step.damping
        else:
            (order, done, rates), size = self.schedule.at(now.epoch), self.recipe.batch
            stop = now.step + most_steps
            ends = stop >= len(rates)
            rows, rates = _part(order, now.step * size, stop * size), rates[now.step : stop]
            tested = untested.pop(0) if ends else self.test[:0]
            asked = Descent(now.state, rows, rates, done + now.step, self.recipe.adam, tested)
            state, loss, *errors = yield asked
            loss, damping = now.loss + loss, FIRST_DAMPING
            if not ends and not math.isnan(loss):
                self.progress = replace(now, state=state, step=stop, loss=loss)
                return
        test_mse = math.nan
        if not math.isnan(loss):
            for rows in untested:
                errors.append((yield Errors(state[0], rows)))
            test_mse = self._test_mse(np.concatenate(errors))
        if math.isfinite(loss + test_mse):
            mse = loss * self.schedule.area / (len(self.fitted) * self.architecture.outputs)
            now = now.recorded(index, state, (mse, test_mse), damping)
        else:
            now = replace(now, epoch=self.recipe.span(index).stop, step=0, loss=0.0)
        self.progress = self._opened(now)

    def _newton_step(self, index: int, most_steps: int) -> Asking[NewtonStep]:
        model, stage, weights = self.architecture, self.recipe.stages[index], self.progress.state[0]
        if index not in self._origins:
            self._origins[index] = model.as_lines(self._fresh(index)) * (not stage.follows)
        first, *further = self._pieces(self.fitted, most_steps)
        total = yield Products(weights, first)
        for rows in further:
            more = yield Products(weights, rows)
            with np.errstate(all="ignore"):
                total = total + more
        start = model, weights, self._origins[index], self.progress.damping
        step = NewtonStep(*start, stage.ridge, len(self.fitted) * model.outputs, total)
        while step.trial is not None:
            step.judge((yield from self._errors(step.trial, self.fitted, most_steps)))
        return step

    def _conclusion(self, most_steps: int) -> Asking[Trained]:
        history, ends = self.progress.history, self.progress.ends
        whole = self._completed(self.progress, self.recipe.finalists)
        if not whole:
            last = int(np.argmax(np.isnan(history[:, 0])))
            index = self.recipe.stage_at(last)
            mse = history[last - 1, 1]
            if not last:
                mse = self._test_mse((yield from self._errors(ends[index], self.test, most_steps)))
            return Trained(ends[index], mse, last + 1, index, history)
        index, *rivals = whole
        held = {}
        for stage in whole if rivals and len(self.held_out) else ():
            # Absolute errors, since one rare event can decide a comparison of squares.
            held[stage] = abs(
                (yield from self._errors(ends[stage], self.held_out, most_steps))
            ).mean()
        for later in rivals if held else ():
            index = later if held[later] < _CLEAR_WIN * held[index] else index
        return Trained(ends[index], history[self.recipe.span(index)[-1], 1], 0, index, history)

    def _pieces(self, rows: Integers, most_steps: int) -> list[Integers]:
        size = max(WIDE, most_steps * self.recipe.batch)
        return [_part(rows, first, first + size) for first in range(0, len(rows), size)]

    def _errors(self, weights: Floats, rows: Integers, most_steps: int) -> Asking[Floats]:
        parts = []
        for piece in self._pieces(rows, most_steps):
            parts.append((yield Errors(weights, piece)))
        return np.concatenate(parts)

    @np.errstate(over="ignore", invalid="ignore")
    def _test_mse(self, errors: Floats) -> float:
        return float(np.square(errors * self._test_units).sum()) / errors.size

    @cached_property
    def _test_units(self) -> Floats | float:
        return self.task.units_at(self.test)

    def _fresh(self, stage: int) -> Floats:
        window, mean = self.task.window, self.task.mean
        return self.recipe.initial_weights(stage, self.architecture, window, self.seed, mean)

    def _completed(self, now: Progress, stages: tuple[int, ...]) -> dict[int, float]:
        """The last training error of each of these stages that did not diverge."""
        errors = {index: now.history[self.recipe.span(index)[-1], 0] for index in stages}
        return {index: error for index, error in errors.items() if math.isfinite(error)}

    def _opened(self, now: Progress) -> Progress:
        """Give a stage that begins here its weights, or skip it if all that it follows diverged."""
        for index, stage in enumerate(self.recipe.stages):
            if now.epoch != self.recipe.starts[index]:
                continue
            if not stage.follows:
                return now.begun(index, self._fresh(index))
            if errors := self._completed(now, stage.follows):
                return now.begun(index, now.ends[min(errors, key=errors.__getitem__)])
            now = replace(now, epoch=now.epoch + stage.epochs)
        return now


def _part(rows: Integers, first: int, stop: int) -> Integers:
    """The whole stays the very same array, so that a GPU is sent it once for all that share it."""
    return rows if first == 0 and stop >= len(rows) else rows[first:stop]


def train(
    architecture: Architecture, recipe: Recipe, task: Task, seed: int = 0, circuit: Circuit = None
) -> Trained:
    """Train a programmer from start to end on the CPU."""
    training = Training(architecture, recipe, task, seed, circuit)
    while not training.finished:
        training.advance()
    return training.result()
