"""Take one programmer through a recipe, in pieces that can be stored and taken up again.

A training decides, and computes little itself. Its generators yield requests and are sent the
answers, so the same code serves a runner on the CPU and a GPU that answers a thousand at once.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.newton import FIRST_DAMPING, newton_step
from mesoq.reservoir.qfwp.progress import Checkpoint, Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.qfwp.requests import Asking, Descent, Errors, Products, Result
from mesoq.reservoir.qfwp.runners import WIDE, Circuit, Runner, reseed, runner_for
from mesoq.reservoir.windows import OneStepModel, Windows
from mesoq.typing import Floats, Integers

Task = Windows  # its name in the manual of version 0.2
_FEWEST_FOR_FULL_RIDGE = 2500  # errors; on a shorter series it would keep the model from learning
_CLEAR_WIN = 0.85  # a later finalist's held-out error over an earlier one's; less could be luck


class Schedule:
    """Which windows a training fits, in what order, and at what rates. Like trainings share one."""

    def __init__(self, examples: Windows, recipe: Recipe, seed: int) -> None:
        self.recipe = recipe
        self.seed = seed
        rows = examples.training
        rng = np.random.default_rng([seed, 0])
        self.held_out = np.sort(rng.choice(rows, recipe.held_out(len(rows)), replace=False))
        self.fitted = np.setdiff1d(rows, self.held_out, assume_unique=True)
        self.steps = math.ceil(len(self.fitted) / recipe.batch)  # in an epoch
        # The kernels sum plain squares, so the training error is reported in the mean unit.
        self.area = float(np.mean(np.square(examples.units_at(self.fitted))))
        self._latest: dict[int, tuple[Integers, int, Floats]] = {}

    def at(self, epoch: int) -> tuple[Integers, int, Floats]:
        """An epoch of Adam: its rows in order, the stage's steps before it, and its rates."""
        if (found := self._latest.get(epoch)) is None:
            index = self.recipe.stage_at(epoch)
            stage = self.recipe.stages[index]
            done = (epoch - self.recipe.starts[index]) * self.steps
            steps = done + np.arange(float(self.steps))
            order = np.random.default_rng([self.seed, 1, epoch]).permutation(self.fitted)
            found = order, done, self.recipe.rates(stage, steps, self.steps * stage.epochs)
            self._latest = {epoch: found}
        return found


_schedules: WeakValueDictionary[tuple[Windows, Recipe, int], Schedule] = WeakValueDictionary()


@dataclass(eq=False)
class Training:
    """Call ``advance`` until ``finished``, then ``result``. Test errors decide nothing.

    It begins afresh or at a ``checkpoint``, and takes no memory until then. A ``judge`` gives the
    error of some weights; it then chooses among all stages, in place of the held-out windows.
    """

    architecture: Architecture
    recipe: Recipe
    examples: Windows
    seed: int = 0
    circuit: Circuit = None
    checkpoint: Checkpoint | None = None
    judge: Callable[[Floats], float] | None = None

    def __post_init__(self) -> None:
        model = self.architecture
        examples = self.examples
        columns = examples.inputs.shape[1:] + examples.wanted.shape[1:]
        if columns != (needed := (model.features, model.outputs)):
            raise InputError(f"the model has {needed} inputs and outputs, and the task {columns}")
        if not (len(examples.training) and len(examples.test)):
            raise InputError(
                f"a split at {examples.split} leaves no window to train on, or to test"
            )

    @cached_property
    def progress(self) -> Checkpoint:
        """Where it stands."""
        blank = Checkpoint.blank(self.architecture.size, self.recipe)
        return self.checkpoint or self._opened(blank)

    @cached_property
    def schedule(self) -> Schedule:
        """Its windows and rates."""
        key = self.examples, self.recipe, self.seed
        return _schedules.get(key) or _schedules.setdefault(key, Schedule(*key))

    @cached_property
    def runner(self) -> Runner:
        """What answers this training's requests on the CPU."""
        return runner_for(self.architecture, self.examples.window, self.recipe.batch, self.circuit)

    @property
    def finished(self) -> bool:
        """Whether every epoch has been run, or skipped after a divergence."""
        return self.progress.epoch == self.recipe.epochs

    def model(self, weights: Floats) -> OneStepModel:
        """Its architecture on its circuit, with these weights."""
        return partial(self.runner.one_step, weights)

    def advance(self) -> None:
        """Some steps, at most to the end of the epoch. An interruption spoils nothing."""
        reseed(self.circuit, self.seed, self.progress.epoch, self.progress.step)
        self._answered(self._piece(self.runner.steps_at_once))

    def result(self) -> Trained:
        """Do what is left, and give the weights to keep, with their test error and the history."""
        while not self.finished:
            self.advance()
        return self._answered(self._conclusion(self.runner.steps_at_once))

    def requests(self, most_steps: int) -> Asking[Trained]:
        """All that is left to do, for the caller to answer. ``progress`` follows the answers.

        A request holds about ``most_steps`` batches of windows at most.
        """
        while not self.finished:
            yield from self._piece(most_steps)
        return (yield from self._conclusion(most_steps))

    def _answered(self, asking: Asking[Result]) -> Result:
        try:
            request = next(asking)
            while True:
                request = asking.send(self.runner.answer(self.examples, request))
        except StopIteration as end:
            result: Result = end.value
            return result

    def _piece(self, most_steps: int) -> Asking[None]:
        now = self.progress
        index = self.recipe.stage_at(now.epoch)
        untested = self._pieces(self.examples.test, most_steps)
        errors = []
        if self.recipe.stages[index].rate is None:
            weights, loss, damping = yield from self._newton_step(index, most_steps)
            state = np.vstack([weights, now.state[1:]])
        else:
            order, done, rates = self.schedule.at(now.epoch)
            stop = now.step + most_steps
            ends_epoch = stop >= len(rates)
            state, loss, *errors = yield Descent(
                now.state,
                _part(order, now.step * self.recipe.batch, stop * self.recipe.batch),
                rates[now.step : stop],
                done + now.step,
                self.recipe.adam,
                untested.pop(0) if ends_epoch else order[:0],
            )
            loss += now.loss
            damping = FIRST_DAMPING
            if not ends_epoch and not math.isnan(loss):
                self.progress = replace(now, state=state, step=stop, loss=loss)
                return
        test_mse = math.nan
        if not math.isnan(loss):
            for rows in untested:
                errors.append((yield Errors(state[0], rows)))
            test_mse = self._test_mse(np.concatenate(errors))
        if math.isfinite(loss + test_mse):
            training_mse = loss * self.schedule.area / self._count
            now = now.recorded(index, state, (training_mse, test_mse), damping)
        else:
            now = replace(now, epoch=self.recipe.starts[index + 1], step=0, loss=0.0)
        self.progress = self._opened(now)

    @property
    def _count(self) -> int:
        """How many errors a loss sums."""
        return len(self.schedule.fitted) * self.architecture.outputs

    def _newton_step(self, index: int, most_steps: int) -> Asking[tuple[Floats, float, float]]:
        stage = self.recipe.stages[index]
        weights = self.progress.state[0]
        products: Any = 0.0
        for rows in self._pieces(self.schedule.fitted, most_steps):
            part = yield Products(weights, rows)
            with np.errstate(all="ignore"):
                products += part
        # It fades as the fit improves, so it restrains the model only on a noisy series.
        penalty = stage.ridge * float(products[-1, -1]) / max(self._count, _FEWEST_FOR_FULL_RIDGE)
        origin = 0.0 if stage.follows else self._first_lines
        errors_of = partial(self._errors, rows=self.schedule.fitted, most_steps=most_steps)
        damping = self.progress.damping
        step = newton_step(
            self.architecture, weights, origin, damping, penalty, products, errors_of
        )
        return (yield from step)

    def _conclusion(self, most_steps: int) -> Asking[Trained]:
        history = self.progress.history
        ends = self.progress.ends
        finalists = self._completed(self.progress, self.recipe.finalists)
        if not finalists:
            last = int(np.argmax(np.isnan(history[:, 0])))
            kept = self.recipe.stage_at(last)
            mse = history[last - 1, 1]
            if not last:
                errors = yield from self._errors(ends[kept], self.examples.test, most_steps)
                mse = self._test_mse(errors)
            return Trained(ends[kept], mse, last + 1, kept, history)
        kept = min(finalists)
        least = math.inf
        if self.judge:
            finalists |= self._completed(self.progress, range(len(ends)))
        has_choice = len(finalists) > 1 and len(self.schedule.held_out)
        for stage in finalists if has_choice else ():
            if self.judge:
                error = self.judge(ends[stage])
            else:  # absolute errors, since one rare event can decide a comparison of squares
                errors = yield from self._errors(ends[stage], self.schedule.held_out, most_steps)
                error = abs(errors).mean()
            if error < _CLEAR_WIN * least:
                kept = stage
                least = error
        return Trained(ends[kept], history[self.recipe.starts[kept + 1] - 1, 1], 0, kept, history)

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
        return float(np.square(errors * self.examples.units_at(self.examples.test)).mean())

    def _fresh(self, stage: int) -> Floats:
        mean = [column.mean() for column in self.examples.inputs[: self.examples.split].T]
        window = self.examples.window
        return self.recipe.initial_weights(stage, self.architecture, window, self.seed, mean)

    @cached_property
    def _first_lines(self) -> Floats:
        return self.architecture.as_lines(self._fresh(0))

    def _completed(self, now: Checkpoint, stages: Iterable[int]) -> dict[int, float]:
        """The last training error of each of these stages that did not diverge."""
        errors = {index: now.history[self.recipe.starts[index + 1] - 1, 0] for index in stages}
        return {index: error for index, error in errors.items() if math.isfinite(error)}

    def _opened(self, now: Checkpoint) -> Checkpoint:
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
    architecture: Architecture,
    recipe: Recipe,
    task: Windows,
    seed: int = 0,
    circuit: Circuit = None,
) -> Trained:
    """Train a programmer from start to end on the CPU."""
    return Training(architecture, recipe, task, seed, circuit).result()
