"""The one task behind every command and estimator that learns through a conductor.

A `Task` holds inputs, targets and splits. A `Method` fits it through the device and through each
control, and gives a `Fit` for each: a `Model`, and its answers for the test items.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.reservoir.readout.ridge import Split
from mesoq.typing import Floats, Integers

Answers = NDArray[Any]  # class numbers (items,), or values (items, targets)
Predictor = Callable[[NDArray[Any]], Floats]  # inputs -> outputs (items, outputs)
Advance = Callable[[int], None]  # reports steps that are done, and raises if the run is stopped

_KINDS = {1: "sequences", 2: "rows", 3: "clips"}  # by the number of axes of a task's inputs
_UNEQUAL = 4  # the commonest class against the rarest, from where plain accuracy misleads
_ROUNDING = 1e-15  # of a column's values: a spread below it is none
_SQUEEZED = 0.03  # of a range: a model can hardly tell values apart that all lie within it
_ALIKE_SCALES = 0.2  # two scalings that differ by less give the same model


def no_rows() -> Integers:
    """An empty list of item numbers."""
    return np.zeros(0, int)


def unwatched(steps: int) -> None:
    """An `Advance` that nobody follows."""


def spread_out(items: Integers, most: int) -> Integers:
    """At most ``most`` of the items, in their order, drawn alike on every call."""
    return items[np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def spreads(values: Floats) -> Floats:
    """Each column's standard deviation; infinite where it is constant, so that dividing gives 0."""
    centred = values - values[0]  # a constant column becomes exactly zero
    variance = np.einsum("nd,nd->d", centred, centred) / len(values) - centred.mean(axis=0) ** 2
    varies = variance > (_ROUNDING * values[0]) ** 2
    return np.asarray(np.sqrt(np.where(varies, variance, np.inf)))


def outliers(values: Floats) -> list[tuple[int, int]]:
    """The (row, column) of the furthest value in each column whose range rare values set."""
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    is_squeezed = (low < high) & (high - low < _SQUEEZED * np.ptp(values, axis=0))
    rows = abs(values - middle).argmax(axis=0)
    return [(int(rows[column]), int(column)) for column in np.flatnonzero(is_squeezed)]


def input_scales(seen: Floats) -> list[Floats]:
    """Factors that make columns alike: by their spread, and if that differs, by their range."""
    by_spread = 1 / spreads(seen)
    by_range = 1 / np.where(by_spread, np.ptp(seen, axis=0), np.inf)
    alike = np.allclose(by_range * by_spread.max(), by_spread * by_range.max(), _ALIKE_SCALES, 0)
    return [by_spread] if alike else [by_spread, by_range]


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be learnt, and which items test it.

    ``inputs`` are rows (items, columns), cochleagrams (items, 64, 40), or an array of sequences.
    ``targets`` are class numbers (items,) or values (items, targets). Each split trains on the
    items that it does not test, less the ``unused`` ones.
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
    weights: Floats | None = None  # how much each item counts: above zero, and about one on average
    window: int = 1  # with memory: the steps that a row holds, latest first
    least_classes: int = 0  # those of a larger task, of which this part may lack some

    @classmethod
    def in_time(cls, inputs: Floats, targets: Answers, first_test: int, **fields: Any) -> "Task":
        """Rows in time order: those from ``first_test`` on are the test, and may be none.

        The last fifth of the training rows validate.
        """
        used = np.delete(np.arange(len(targets)), fields.get("unused", no_rows()))
        training = used[used < first_test]
        split = Split(used[len(training) :], [training[len(training) * 4 // 5 :]])
        return cls(inputs, targets, [split], ordered=True, **fields)

    @property
    def kind(self) -> str:
        """What the inputs are: rows, clips or sequences."""
        return _KINDS[self.inputs.ndim]

    @property
    def classes(self) -> int:
        """How many classes there are; 0 where the targets are values."""
        if self.targets.ndim > 1:
            return 0
        return max(int(self.targets.max()) + 1, self.least_classes)

    @cached_property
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
        return [*self.splits, self.final] if self.final else [*self.splits]

    @property
    def kept_split(self) -> int:
        """The place among `all_splits` of the one whose model is kept."""
        return len(self.splits) if self.final else 0

    def training(self, split: Split) -> Integers:
        """The items that a split trains on, in order."""
        kept = np.ones(len(self.targets), bool)
        kept[split.test] = kept[self.unused] = False
        return np.flatnonzero(kept)

    def balanced(self) -> "Task":
        """With weights by which each class counts alike, where the classes are very unequal.

        Otherwise always answering the commonest class would be the best that any model could do.
        """
        if not self.classes or self.weights is not None:
            return self
        training = self.training(self.splits[0])  # the test's labels have no say
        counts = np.bincount(self.targets[training], minlength=self.classes).clip(1)[self.targets]
        if counts[training].max() < _UNEQUAL * counts[training].min():
            return self
        return replace(self, weights=1 / counts / np.mean(1 / counts[training]))

    def losses(self, answers: Answers) -> Floats:
        """For each test item: 1 for a wrong class, or the squared error over the variance."""
        truth = self.targets[self.tested]
        if self.classes:
            return np.asarray(answers != truth, float)
        return np.asarray((((answers - truth) / spreads(truth)) ** 2).mean(axis=1))

    def weights_of(self, items: Integers) -> Floats | None:
        """The weights of these items, if the task has any."""
        return None if self.weights is None else self.weights[items]

    def part(self, items: Integers, split: Split) -> "Task":
        """A task of these items alone, whose one ``split`` counts among them."""
        return Task(
            self.inputs[items],
            self.targets[items],
            [split],
            weights=self.weights_of(items),
            least_classes=self.classes,
        )

    def pilot(self, split: Split, most: int) -> "Task":
        """A small task from a split's training items alone, on which settings can be tried.

        It uses at most ``most`` items. It tests on some of those that the split validates on, or
        with ``memory`` on the latest.
        """
        training = self.training(split)
        if self.memory:
            # One stretch of time, in which the split's test rows may lie. They stay unused.
            training = training[-most:]
            rows = np.arange(training[0], training[-1] + 1)
            return Task.in_time(
                self.inputs[rows],
                self.targets[rows],
                training[-max(len(training) // 5, 1)] - rows[0],
                unused=np.flatnonzero(~np.isin(rows, training)),
                memory=True,
                starts=np.flatnonzero(np.isin(rows, self.starts)),
                weights=self.weights_of(rows),
            )
        test = spread_out(split.validations[0], most // 4)
        others = spread_out(np.setdiff1d(training, split.validations[0]), most - most // 4)
        places = np.arange(len(others))
        held: Integers = places[len(others) * 4 // 5 :]
        if self.classes or not self.ordered:  # such items may come sorted
            held = spread_out(places, len(held))
        return self.part(np.append(others, test), Split(len(others) + np.arange(len(test)), [held]))

    def thinned(self, split: Split, most: int) -> "Task":
        """At most ``most`` of a split's training items, with its validation groups and no test."""
        rows = spread_out(self.training(split), most)
        groups = [np.flatnonzero(np.isin(rows, group)) for group in split.validations]
        groups = [group for group in groups if len(group)] or [np.array([len(rows) - 1])]
        return self.part(rows, Split(no_rows(), groups))

    def test_loss(self, outputs: Floats) -> float:
        """The test items' mean squared error over the variance, from outputs for every item."""
        wanted = self.wanted[self.tested]
        squares = ((outputs[self.tested] - wanted) / spreads(wanted)) ** 2
        return float(np.average(squares.mean(axis=1), weights=self.weights_of(self.tested)))

    def answers(self, outputs: Floats) -> Answers:
        """A readout's outputs (items, outputs) as class numbers, or as the values they are."""
        return np.asarray(outputs.argmax(axis=1)) if self.classes else outputs

    def parted(self, outputs: Sequence[Floats]) -> tuple[Answers, list[Answers]]:
        """`Answered.test` and `Answered.training`, from each split's outputs for every item."""
        pairs = list(zip(map(self.answers, outputs), self.splits, strict=False))
        test = np.concatenate([answers[split.test] for answers, split in pairs])
        return test, [answers[self.training(split)] for answers, split in pairs]


@dataclass(frozen=True)
class Settings:
    """What a method is built from. Each method heeds those that concern it."""

    choice: PatternChoice  # its encoding names the method, and its seed draws the masks
    gates: int  # how many may be driven
    nodes: int = 0  # 0: to suit the task and the sampling
    readings: int = 64
    readout: str = "ridge"
    epochs: int = 50
    folder: Path | None = None  # of the run, whose fit is reported and may be resumed

    def reseeded(self, seed: int) -> "Settings":
        """The same with other masks, for a fit that is neither kept nor reported."""
        return replace(self, choice=replace(self.choice, seed=seed), folder=None)


@dataclass(frozen=True)
class Demand:
    """What a method, or a model that it has fitted, asks of the sample beyond its table."""

    readings_per_item: int
    resampled: bool  # items are looked up in the table, and never applied to the sample
    items: int = 0  # that a fit reads
    # Applied readings come in blocks of so many, each on a short path and checked against the
    # table. 0: they come in a random order.
    block: int = 0
    lines: int = 0  # that a fit has flown, beyond those of the table

    def applied_readings(self, further_items: int = 0) -> int:
        """How many readings the sample gives, for a fit and for so many items after it."""
        return 0 if self.resampled else (self.items + further_items) * self.readings_per_item


class Model(Protocol):
    """An encoding and its readout, fitted."""

    kind: ClassVar[str]  # its name in a stored model

    def demand(self, responder: Responder) -> Demand:
        """What `predict` asks of this responder."""

    def predict(self, inputs: NDArray[Any], responder: Responder, call: int = 0) -> Floats:
        """Outputs (items, outputs) for new inputs. Each ``call`` gets noise of its own."""

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs, as arrays and numbers."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""


@dataclass(frozen=True)
class Answered:
    """What the device, or one control, made of a task."""

    test: Answers  # for `Task.tested`
    training: Sequence[Answers]  # for each split's training items


@dataclass(frozen=True)
class Fit(Answered):
    """What a method learnt through one responder. The report shows the device's words for it."""

    model: Model
    details: Mapping[str, Any] = field(default_factory=dict)  # for result.json
    chosen: Mapping[str, Any] = field(default_factory=dict)  # values of options left to the method
    notes: Sequence[str] = ()  # sentences for the summary
    traces: Mapping[str, Any] = field(default_factory=dict)  # numbers for figures
    table: MeasuredTable | None = None  # a newer one, where the sample changed on the way


class Method(Protocol):
    """A way to learn a task through a conductor."""

    def demand(self, task: Task) -> Demand:
        """What `fit` asks of the sample. Refuses a task that is too large."""

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """A fit through each responder, by the same rules. It advances by one for each."""
