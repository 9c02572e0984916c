"""``mesoq run learn``: any table of inputs and targets, learnt through the conductor."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.models.table import TableAdapter
from mesoq.procedures.outcome import COLUMN, Figure, Outcome, Plan, Table, literal
from mesoq.procedures.reading import ReadsTables
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.task import ConductorTask, unequal_classes
from mesoq.reservoir.series.record import listed
from mesoq.reservoir.task import Answers, Task
from mesoq.reservoir.temporal.examples import table_task
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.procedures.context import Run
    from mesoq.reservoir.series import Examples

MAX_CLASSES = 1000
MAX_TARGETS = 100
_MOST_GUESSED_CLASSES = 30
_MOST_ROWS_FOR_FOLDS = 1000
_MOST_PANELS = 3
_MOST_POINTS = 2000


class Learn(ReadsSeries, ReadsTables):
    """Learn a table's targets from its other columns, beside three controls without the device."""

    name = "learn"

    data = Parameter("Table", default="", description="A file with a column for each quantity.")
    target = Parameter(
        "Targets", default="", description="The columns to learn: names or positions, with commas."
    )
    inputs = Parameter(
        "Inputs", default="", description="Without it: all other columns, but for the time."
    )
    kind = ListParameter(
        "Targets are",
        choices=["auto", "classes", "values"],
        default="auto",
        description="auto takes text, and a few whole numbers that repeat, for classes.",
    )
    window = IntegerParameter(
        "Window",
        default=1,
        minimum=1,
        maximum=1000,
        description="Rows in view: the present one, and those just before it.",
    )
    split = ListParameter(
        "Split",
        choices=["auto", "holdout", "folds", "shuffled"],
        default="auto",
        description="Test on a fifth of the rows, the latest if they are in time order, or on "
        "each fifth in turn. auto takes folds for a small table in no order. "
        "shuffled is folds for rows that are merely sorted.",
    )

    def prepare(self, run: "Run") -> Plan:
        """Read the table, split it, and plan its readings."""
        from mesoq.reservoir.series import load_examples  # slow to import

        if not (str(self.data).strip() and str(self.target).strip()):
            raise InputError("--data must name a table, and --target must name columns of it")
        self.checked_probe(run.conductor)
        self._table = table = load_examples(
            self.data, self.target, self.inputs, self.table_format(), stretches=self.window > 1
        )
        self._classes, targets = _classes_or_values(table, self.kind)

        timed = table.times is not None
        if self.split == "shuffled" and (timed or self.window > 1):
            raise InputError(
                "rows with a time column or a --window are never shuffled; try --split folds, "
                "or --time none if that column is no time"
            )
        ordered = False if self.split == "shuffled" else timed or None
        rows = table.inputs, targets, self.window, np.array(table.starts)
        task = table_task(*rows, ordered=ordered, split="folds", seed=self.seed)
        is_cheap = self.sampling == "table" and self.encoding != "trained"
        suits_folds = is_cheap and not task.ordered and len(targets) <= _MOST_ROWS_FOR_FOLDS
        if self.split == "holdout" or (self.split == "auto" and not suits_folds):
            task = table_task(*rows, ordered=ordered, split="holdout", seed=self.seed)
        _require_something_to_learn(task, self._classes, table.target_names)
        self._job = ConductorTask(self, run.conductor, task)
        what = f"{len(self._classes)} classes" if self._classes else "values"
        lines = [
            f"Data: {table.name}, {len(targets):,} rows. Inputs: {listed(table.input_names)}. "
            f"Targets: {listed(table.target_names)}, as {what}.",
            f"Test: {_split_words(task)}.",
            *table.notes,
        ]
        if task.ordered and not timed and self.window == 1:
            lines.append(
                "Neighbouring rows are alike, so they count as in time order. "
                "If they are merely sorted, give --split shuffled."
            )
        digest = hashlib.sha256(table.inputs.tobytes() + targets.tobytes()).hexdigest()
        return self._job.plan(lines, digest)

    def compute(self, run: "Run") -> Outcome:
        """Measure, train, store the model, and score it beside the controls."""
        from mesoq.procedures.transport.figures.digits import confusion

        table, task, classes = self._table, self._job.task, self._classes
        learnt = self._job.learn(run)
        names = table.input_names, table.target_names, classes
        rows = table.inputs, task.targets, task.starts
        learnt.store(TableAdapter(*names, self.window, task.ordered, *rows))
        scores, truth = learnt.study.scores(), task.targets[task.tested]
        device = scores.pop("device")
        given = learnt.study.fits["device"].test
        tested = f"{len(truth):,} test rows ({_split_words(task)})"
        if classes:
            low, high = device["test_accuracy_interval"]
            summary = [
                f"Accuracy: {device['test_accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}) "
                f"of {tested}.",
                *unequal_classes(truth, device),
            ]
            figure = confusion(truth, given, classes, "Rows", "True class")
        else:
            mean = ", as the mean over the targets" if truth.shape[1] > 1 else ""
            summary = [
                f"R² on {tested}{mean}: {device['test_r2']:.4f}; NRMSE {device['test_nrmse']:.3g}."
            ]
            figure = _parity_figure(table.target_names, truth, given)
        details = {
            "table": table.name,
            "rows": len(task.targets),
            "inputs": table.input_names,
            "targets": table.target_names,
            "classes": classes,
            "in_time_order": task.ordered,
        }
        chosen = {"kind": "classes" if classes else "values"}
        if self.split == "auto":
            chosen["split"] = "folds" if len(task.splits) > 1 else "holdout"
        tables = [_test_rows(table, task, classes, given)]
        outcome = Outcome(
            [*summary, *table.notes], device, scores, details, [figure], tables, chosen=chosen
        )
        shown = ("test_accuracy", ".2%") if classes else ("test_r2", ".4f")
        return learnt.completed(learnt.compared(outcome, *shown))


def _classes_or_values(table: "Examples", kind: str) -> tuple[list[str], Answers]:
    """The names of the classes and each row's number among them; or no names, and the values."""
    targets = table.targets
    name, *others = table.target_names
    found, numbers = np.unique(targets.ravel(), return_inverse=True)
    text = targets.ndim == 1
    if text and kind == "values":
        raise InputError(f"the target {name} is text, so it cannot be learnt as values")
    if len(others) >= (1 if kind == "classes" else MAX_TARGETS):
        raise InputError(f"a run learns one target as classes, or {MAX_TARGETS} as values")
    if kind == "auto" and not text:
        many = len(found) > min(_MOST_GUESSED_CLASSES, len(targets) // 5)
        kind = "values" if others or many or (found % 1).any() else "classes"
    if kind == "values":
        return [], targets
    if len(found) > min(MAX_CLASSES, len(targets) // 2):
        raise InputError(
            f"the target {name} has {len(found):,} classes in {len(targets):,} rows; it may have "
            f"{MAX_CLASSES:,}, of two rows or more on average"
        )
    return [str(one) if text else f"{one:.15g}" for one in found], numbers


def _require_something_to_learn(task: Task, classes: list[str], names: list[str]) -> None:
    for split in task.splits:
        seen = task.targets[task.training(split)]
        if classes and len(unseen := np.setdiff1d(task.targets[split.test], seen)):
            way = "--split folds" if task.ordered and len(task.splits) == 1 else "more rows of it"
            raise InputError(
                f"the class {classes[unseen[0]]!r} lies only among the test rows, so it cannot be "
                f"learnt; leave it out, or try {way}; --kind values learns numbers as values"
            )
    if classes:
        return
    for rows in (task.training(task.splits[0]), task.tested):
        for name in np.compress(np.ptp(task.targets[rows], axis=0) == 0, names):
            raise InputError(
                f"the target {name} has one value in all training rows or all test rows, so "
                "nothing can be scored; name another --target, or bring more rows"
            )


def _split_words(task: Task) -> str:
    if len(task.splits) > 1:
        return "five blocks in time order, each in turn" if task.ordered else "five random folds"
    if not task.ordered:
        return "a random fifth"
    latest = task.tested[0] > task.training(task.splits[0])[-1]
    return "the latest fifth" if latest else "the latest fifth of each class"


def _test_rows(table: "Examples", task: Task, classes: list[str], given: Answers) -> Table:
    rows = np.sort(task.tested)
    both = np.stack([task.targets[rows], given[np.argsort(task.tested)]], axis=1)
    if classes:
        both = np.array(classes)[both, None]
    columns = {"row of the table": table.rows[rows] + 1}
    for name, pair in zip(table.target_names, both.T, strict=True):
        columns[name], columns[f"{name}, predicted"] = pair
    return Table("predictions", "Each test row, with the device's answer.", columns, verbatim=True)


def _parity_figure(names: list[str], truth: Floats, given: Floats) -> Figure:
    every = 1 + len(truth) // _MOST_POINTS
    panels = list(zip(names[:_MOST_PANELS], truth[::every].T, given[::every].T, strict=False))

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        for number, (name, true, predicted) in enumerate(panels, 1):
            axes = canvas.add_subplot(len(panels), 1, number)
            axes.plot(true, predicted, ".", markersize=2.5, alpha=0.6)
            axes.axline(true[[0, 0]], slope=1, color="k", linewidth=0.7)
            axes.set(xlabel=literal(name[:50]), ylabel="Predicted")
            axes.locator_params(nbins=5)

    numbers: dict[str, Floats] = {}
    for name, true, predicted in panels:
        numbers |= {name: true, f"{name}, predicted": predicted}
    caption = "The device's predictions for the test rows, against the truth."
    return Figure("parity", caption, draw, numbers, inches=(COLUMN, 0.6 + 1.9 * len(panels)))
