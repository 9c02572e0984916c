"""The one task behind every command and estimator that learns through a conductor.

A `Task` holds inputs, targets and splits. A `Method` fits it through the device and through each
control, and gives a `Fit` for each: a `Model`, and its answers for the test items.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.readout.ridge import Split
from mesoq.typing import Floats, Integers

Answers = NDArray[Any]  # class numbers (items,), or values (items, targets)


def no_rows() -> Integers:
    """An empty list of item numbers."""
    return np.zeros(0, int)


def spread_out(items: Integers, most: int) -> Integers:
    """At most ``most`` of the items, in their order, drawn alike on every call."""
    return items[np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def spreads(values: Floats) -> Floats:
    """Each column's standard deviation; infinite where it is constant, so that dividing gives 0."""
    centred = values - values[0]  # a constant column becomes exactly zero
    variance = np.einsum("nd,nd->d", centred, centred) / len(values) - centred.mean(axis=0) ** 2
    return np.asarray(np.sqrt(np.where(variance > 0, variance, np.inf)))


def input_scales(seen: Floats) -> list[Floats]:
    """Factors that make columns alike: by their spread, and if that differs, by their range."""
    by_spread = 1 / spreads(seen)
    by_range = (by_spread > 0) / (np.ptp(seen, axis=0) + (by_spread == 0))
    alike = np.allclose(by_range * by_spread.max(), by_spread * by_range.max(), 0.2, 0)
    return [by_spread] if alike else [by_spread, by_range]


@dataclass(frozen=True)
class Task:
    """What is to be learnt, and which items test it.

    ``inputs`` are rows (items, columns) or cochleagrams (items, 64, 40). ``targets`` are class
    numbers (items,) or values (items, targets). Each split trains on the items that it does not
    test, less the ``unused`` ones.
    """

    inputs: NDArray[Any]
    targets: Answers
    splits: Sequence[Split]
    final: Split | None = None  # trains the model that is kept; without it, the first split does
    unused: Integers = field(default_factory=no_rows)  # in view, but neither trained on nor tested
    groups: Integers | None = None  # of each item, where whole groups are tested: its speaker
    ordered: bool = False  # the items are in time order, so their errors are not independent
    memory: bool = False  # a row's answer may draw on the rows before it
    starts: Integers = field(default_factory=no_rows)  # rows that follow a gap, where memory ends

    @classmethod
    def in_time(
        cls,
        inputs: Floats,
        targets: Answers,
        first_test: int,
        *,
        unused: Integers | None = None,
        memory: bool = False,
        starts: Integers | None = None,
    ) -> "Task":
        """Rows in time order: those from ``first_test`` on are the test, and may be none."""
        unused = no_rows() if unused is None else unused
        training = np.setdiff1d(np.arange(first_test), unused)
        test = np.setdiff1d(np.arange(first_test, len(targets)), unused)
        split = Split(test, [training[len(training) * 4 // 5 :]])
        starts = no_rows() if starts is None else starts
        return cls(inputs, targets, [split], None, unused, None, True, memory, starts)

    @property
    def classes(self) -> int:
        """How many classes there are; 0 where the targets are values."""
        return int(self.targets.max()) + 1 if self.targets.ndim == 1 else 0

    @property
    def wanted(self) -> Floats:
        """What a readout is fitted to, (items, outputs): the values, or a 1 for the class."""
        return np.eye(self.classes)[self.targets] if self.classes else self.targets

    @property
    def tested(self) -> Integers:
        """The test items, split after split."""
        return np.concatenate([split.test for split in self.splits])

    @property
    def all_splits(self) -> list[Split]:
        """The splits that are tested, and then the final one if there is one."""
        return [*self.splits, *([self.final] if self.final else [])]

    def training(self, split: Split) -> Integers:
        """The items that a split trains on, in order."""
        kept = np.ones(len(self.targets), bool)
        kept[split.test] = kept[self.unused] = False
        return np.flatnonzero(kept)

    def pilot(self, split: Split, most: int) -> "Task":
        """A small task from a split's training items alone, on which settings can be tried.

        It uses at most ``most`` items. It tests on some of those that the split validates on, or
        with ``memory`` on the latest.
        """
        training = self.training(split)
        if self.memory:
            # One stretch of time, in which the split's test rows may lie. They stay unused.
            rows = np.arange(training[-most:][0], training[-1] + 1)
            unused = np.flatnonzero(~np.isin(rows, training))
            starts = np.flatnonzero(np.isin(rows, self.starts))
            first_test = int(
                np.searchsorted(rows, training[-max(min(len(training), most) // 5, 1)])
            )
            inputs, targets = self.inputs[rows], self.targets[rows]
            return Task.in_time(
                inputs, targets, first_test, unused=unused, memory=True, starts=starts
            )
        test, others = split.validations[0], np.setdiff1d(training, split.validations[0])
        test, others = spread_out(test, most // 4), spread_out(others, most - most // 4)
        rows, places = np.concatenate([others, test]), np.arange(len(others) + len(test))
        held: Integers = places[len(others) * 4 // 5 : len(others)]
        if self.classes or not self.ordered:  # such items may come sorted
            held = spread_out(places[: len(others)], len(held))
        return Task(self.inputs[rows], self.targets[rows], [Split(places[len(others) :], [held])])

    def thinned(self, split: Split, most: int) -> "Task":
        """At most ``most`` of a split's training items, with its validation groups and no test."""
        rows = spread_out(self.training(split), most)
        groups = [np.flatnonzero(np.isin(rows, group)) for group in split.validations]
        groups = [group for group in groups if len(group)] or [np.array([len(rows) - 1])]
        return Task(self.inputs[rows], self.targets[rows], [Split(no_rows(), groups)])

    def loss(self, outputs: Floats, items: Integers) -> float:
        """The mean squared error of outputs for these items, in units of each target's variance."""
        wanted = np.eye(self.classes)[self.targets[items]] if self.classes else self.targets[items]
        return float(np.mean((outputs - wanted) ** 2 / spreads(wanted) ** 2))

    def answers(self, outputs: Floats) -> Answers:
        """A readout's outputs (items, outputs) as class numbers, or as the values they are."""
        return np.asarray(outputs.argmax(axis=1)) if self.classes else outputs


class Model(Protocol):
    """An encoding and its readout, fitted."""

    kind: ClassVar[str]  # its name in a stored model
    applied: ClassVar[bool]  # it measures each new item, although the sample has a table

    @property
    def readings_per_item(self) -> int:
        """How many readings one answer takes."""

    def predict(self, inputs: NDArray[Any], responder: Responder, call: int = 0) -> Floats:
        """Outputs (items, outputs) for new inputs. Each ``call`` gets noise of its own."""

    def refitted(self, task: Task, responder: Responder) -> Self:
        """The same kind of model, fitted to the sample as it answers now. Nothing is tested."""

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs, as arrays and numbers."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""


@dataclass(frozen=True)
class Fit:
    """What a method learnt through the device, or through one control."""

    model: Model
    test: Answers  # for `Task.tested`
    training: Sequence[Answers]  # for each split's training items
    details: Mapping[str, Any] = field(default_factory=dict)


class Method(Protocol):
    """A way to learn a task through a conductor."""

    applied: ClassVar[bool]  # it measures each test item, although the sample has a table

    def readings_per_item(self, task: Task) -> int:
        """How many readings one answer takes. Refuses a task that is too large."""

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Callable[[int], None]
    ) -> dict[str, Fit]:
        """A fit through each responder, by the same rules. It advances by one for each."""
