"""``mesoq run learn``: any table of inputs and targets, learnt through the conductor."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.models.table import TableAdapter
from mesoq.procedures.outcome import COLUMN, Figure, Outcome, Plan, Table, literal
from mesoq.procedures.reading import ReadsTables
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.task import ConductorTask, unequal_classes
from mesoq.reservoir.task import Answers, Task
from mesoq.reservoir.temporal.examples import table_task
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.procedures.context import Run
    from mesoq.reservoir.series import Examples

MAX_CLASSES, MAX_TARGETS = 1000, 100
_MOST_GUESSED_CLASSES = 30
_MOST_ROWS_FOR_FOLDS = 1000
_MOST_PANELS, _MOST_POINTS = 3, 2000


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

        for name, what in (("data", "a table"), ("target", "the columns to learn")):
            if not str(getattr(self, name)).strip():
                raise InputError(f"--{name} must name {what}")
        self.checked_probe(run.conductor)
        self._table = table = load_examples(
            self.data, self.target, self.inputs, self.table_format(), stretches=self.window > 1
        )
        self._classes, targets = _classes_or_values(table, self.kind)

        timed, shuffled = table.times is not None, self.split == "shuffled"
        if shuffled and (timed or self.window > 1):
            raise InputError(
                "rows with a time column or a --window are never shuffled; try --split folds, "
                "or --time none if that column is no time"
            )

        def task_with(split: str) -> Task:
            starts, ordered = np.array(table.starts), False if shuffled else timed or None
            return table_task(
                table.inputs,
                targets,
                self.window,
                starts,
                ordered=ordered,
                split=split,
                seed=self.seed,
            )

        task = task_with("folds" if self.split in ("folds", "shuffled") else "holdout")
        cheap = self.sampling == "table" and self.encoding != "trained"
        if (
            self.split == "auto"
            and cheap
            and not task.ordered
            and len(targets) <= _MOST_ROWS_FOR_FOLDS
        ):
            task = task_with("folds")
        _require_something_to_learn(task, self._classes, table.target_names)
        self._job = ConductorTask(self, run.conductor, task)
        what = f"{len(self._classes)} classes" if self._classes else "values"
        lines = [
            f"Data: {table.name}, {len(targets):,} rows. Inputs: {_listed(table.input_names)}. "
            f"Targets: {_listed(table.target_names)}, as {what}.",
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

        table, task, classes, learnt = (
            self._table,
            self._job.task,
            self._classes,
            self._job.learn(run),
        )
        names = table.input_names, table.target_names, classes
        rows = table.inputs, task.targets, task.starts
        learnt.store(TableAdapter(*names, self.window, task.ordered, *rows))
        scores, truth = learnt.study.scores(), task.targets[task.tested]
        own, given = scores.pop("device"), learnt.study.fits["device"].test
        tested = f"{len(truth):,} test rows ({_split_words(task)})"
        if classes:
            low, high = own["test_accuracy_interval"]
            summary = [
                f"Accuracy: {own['test_accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}) "
                f"of {tested}.",
                *unequal_classes(truth, own),
            ]
            figure = confusion(truth, given, classes, "Rows", "True class")
        else:
            mean = ", as the mean over the targets" * (truth.shape[1] > 1)
            summary = [
                f"R² on {tested}{mean}: {own['test_r2']:.4f}; NRMSE {own['test_nrmse']:.3g}."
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
            [*summary, *table.notes], own, scores, details, [figure], tables, chosen=chosen
        )
        key, form = ("test_accuracy", ".2%") if classes else ("test_r2", ".4f")
        return learnt.completed(learnt.compared(outcome, key, form))


def _classes_or_values(table: "Examples", kind: str) -> tuple[list[str], Answers]:
    """The names of the classes and each row's number among them; or no names, and the values."""
    targets, name = table.targets, table.target_names[0]
    text, single = targets.ndim == 1, len(table.target_names) == 1
    if text and kind == "values":
        raise InputError(f"the target {name} is text, so it cannot be learnt as values")
    if kind == "classes" and not single:
        raise InputError("--kind classes takes one target; learn each in a run of its own")
    if len(table.target_names) > MAX_TARGETS:
        raise InputError(f"there may be at most {MAX_TARGETS} targets")
    found, numbers = np.unique(targets.ravel(), return_inverse=True)
    if kind == "auto" and not text:
        few = len(found) <= min(_MOST_GUESSED_CLASSES, len(targets) // 5)
        kind = "classes" if single and few and np.all(found == found.round()) else "values"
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
    for part, rows in (("training", task.training(task.splits[0])), ("test", task.tested)):
        if not classes and not (varies := np.ptp(task.targets[rows], axis=0) > 0).all():
            raise InputError(
                f"the target {names[varies.argmin()]} has one value in all {part} rows, so "
                "nothing can be scored; name another --target, or bring more rows"
            )


def _split_words(task: Task) -> str:
    if len(task.splits) > 1:
        return "five blocks in time order, each in turn" if task.ordered else "five random folds"
    if not task.ordered:
        return "a random fifth"
    latest = task.tested[0] > task.training(task.splits[0])[-1]
    return "the latest fifth" + " of each class" * (not latest)


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])}, ... ({len(names):,})"


def _test_rows(table: "Examples", task: Task, classes: list[str], given: Answers) -> Table:
    order = np.argsort(task.tested)
    rows, given = task.tested[order], given[order]
    columns: dict[str, Any] = {"row of the table": table.rows[rows] + 1}
    pairs: Mapping[str, Any] = (
        {table.target_names[0]: (np.array(classes)[task.targets[rows]], np.array(classes)[given])}
        if classes
        else {
            name: (task.targets[rows, n], given[:, n]) for n, name in enumerate(table.target_names)
        }
    )
    for name, (truth, answers) in pairs.items():
        columns |= {name: truth, f"{name}, predicted": answers}
    caption = "Each test row, with what the device made of it."
    return Table("predictions", caption, columns, verbatim=True)


def _parity_figure(names: list[str], truth: Floats, given: Floats) -> Figure:
    shown, some = names[:_MOST_PANELS], slice(None, None, 1 + len(truth) // _MOST_POINTS)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        for n, axes in enumerate(canvas.subplots(len(shown), squeeze=False)[:, 0]):
            axes.plot(truth[some, n], given[some, n], ".", markersize=2.5, alpha=0.6)
            axes.axline((truth[0, n],) * 2, slope=1, color="k", linewidth=0.7)
            axes.set(xlabel=literal(shown[n][:50]), ylabel="Predicted")
            axes.locator_params(nbins=5)

    numbers = {name: truth[some, n] for n, name in enumerate(shown)}
    numbers |= {f"{name}, predicted": given[some, n] for n, name in enumerate(shown)}
    caption = "The device's predictions for the test rows, against the truth."
    return Figure("parity", caption, draw, numbers, inches=(COLUMN, 0.6 + 1.9 * len(shown)))
