"""``mesoq run learn``: any table of inputs and targets, learnt through the conductor."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Outcome, Plan, Table, literal
from mesoq.procedures.reading import ReadsTables
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.task import Answers
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_MOST_PANELS = 3
_MOST_POINTS = 2000


class Learn(ReadsSeries, ReadsTables):
    """Learn a table's targets from its other columns, beside the controls without the device."""

    name = "learn"

    data = Parameter("Table", default="", description="A file with a column for each quantity.")
    target = Parameter(
        "Targets", default="", description="The columns to learn: names or positions, with commas."
    )
    inputs = Parameter(
        "Inputs",
        default="",
        description="Without it: all other columns, but the time and row numbers.",
    )
    sequence = Parameter(
        "Sequence", default="", description="The column that tells to which sequence a row belongs."
    )
    groups = Parameter(
        "Groups", default="", description="A column, such as the subject, that no split may cut."
    )
    test = Parameter(
        "Test table", default="", description="A file to test on, in place of a split."
    )
    kind = ListParameter(
        "Targets are",
        choices=["auto", "classes", "values"],
        default="auto",
        description="auto takes text, and a few whole numbers that repeat, for classes.",
    )
    window = IntegerParameter(
        "Window",
        default=0,
        minimum=0,
        maximum=1000,
        description="Rows in view: the present one, and those just before it. "
        "0 takes one, or up to ten for the steps of a sequence.",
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
        from mesoq.reservoir.tabular.dataset import DataSet  # slow to import
        from mesoq.reservoir.tabular.rows import Roles

        if not str(self.data).strip():
            raise InputError("--data must name a table")
        if self.test and self.split != "auto":
            raise InputError("--test takes the place of --split; give one of them")
        self.checked_probe(run.conductor)
        roles = Roles(self.inputs, self.target, self.sequence, self.groups)
        format = self.table_format()
        plainly = run.format < 3  # an older run goes on with the rows and columns that it had
        self._data = data = DataSet.read(self.data, format, roles, self.kind, self.window, plainly)
        self._notes = data.notes()
        if self.test:
            format = format.for_new_file(self.test, vars(format) | {"data": self.data})
            task, self._test_rows = data.tested_on(self.test, format, self.seed)
            self._test_words = self._test_rows.name
            self._notes += [f"{self._test_words}: {note}" for note in self._test_rows.notes]
        else:
            is_cheap = self.sampling == "table" and self.encoding != "trained"
            task, self._test_words = data.split(self.split, is_cheap, self.seed)
            self._test_rows = data.rows
        self._job = ConductorTask(self, run.conductor, task)
        digest = hashlib.sha256(data.examples.inputs.tobytes() + task.targets.tobytes())
        for item in task.inputs[len(data.examples.targets) :]:  # of the test file
            digest.update(item.tobytes())
        lines = [data.describe(), f"Test: {self._test_words}.", *self._notes]
        return self._job.plan(lines, digest.hexdigest())

    def compute(self, run: "Run") -> Outcome:
        """Measure, train, store the model, and score it beside the controls."""
        from mesoq.procedures.models.table import TableAdapter
        from mesoq.procedures.transport.figures.digits import confusion

        data = self._data
        task = self._job.task
        roles = data.rows.roles
        classes = data.classes
        learnt = self._job.learn(run)
        examples = replace(data.examples, ordered=task.ordered)
        learnt.store(TableAdapter(data.columns, examples, roles.targets, classes, roles.sequence))
        scores = learnt.study.scores()
        device = scores.pop("device")
        truth = task.targets[task.tested]
        given = learnt.study.fits["device"].test
        tested = f"{len(truth):,} test {task.kind} ({self._test_words})"
        if classes:
            low, high = device["test_accuracy_interval"]
            summary = [
                f"Accuracy: {device['test_accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}) "
                f"of {tested}.",
            ]
            figure = confusion(truth, given, classes, task.kind.title(), "True class")
        else:
            mean = ", as the mean over the targets" if truth.shape[1] > 1 else ""
            summary = [
                f"R² on {tested}{mean}: {device['test_r2']:.4f}; NRMSE {device['test_nrmse']:.3g}."
            ]
            figure = _parity_figure(roles.targets, truth, given)
        details = {
            "table": data.rows.name,
            "rows": len(examples.inputs),
            "inputs": roles.inputs,
            "categories": data.columns.categories,
            "targets": roles.targets,
            "classes": classes,
            "in_time_order": task.ordered,
        }
        chosen = {"kind": "classes" if classes else "values", "window": examples.window}
        if self.split == "auto" and not self.test:
            chosen["split"] = "folds" if len(task.splits) > 1 else "holdout"
        tables = [self._predictions(truth, given)]
        outcome = Outcome(
            summary + self._notes, device, scores, details, [figure], tables, chosen=chosen
        )
        return learnt.compared(outcome)

    def _predictions(self, truth: Answers, given: Answers) -> Table:
        """Each test item in its file's order. A sequence stands at its first row."""
        data, rows = self._data, self._test_rows
        at = self._job.task.tested - (len(data.examples.targets) if self.test else 0)
        if data.examples.whole:
            at = rows.firsts[at]
        columns = {"row of the table": rows.places[at] + 1}
        for role, keys in rows.keys.items():
            columns[" ".join(getattr(rows.roles, role))] = keys.to_numpy(str)[at]
        both = np.stack([truth, given], axis=1)
        if data.classes:
            both = np.array(data.classes)[both, None]
        for name, pair in zip(rows.targets, both.T, strict=True):
            columns[name], columns[f"{name}, predicted"] = pair
        order = np.argsort(rows.places[at])
        columns = {name: column[order] for name, column in columns.items()}
        return Table("predictions", "Each test, with the device's answer.", columns, verbatim=True)


def _parity_figure(names: list[str], truth: Floats, given: Floats) -> Figure:
    every = 1 + len(truth) // _MOST_POINTS
    panels = list(zip(names[:_MOST_PANELS], truth[::every].T, given[::every].T, strict=False))

    def draw(canvas: Canvas) -> None:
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
