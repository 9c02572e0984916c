"""Between a user's tables and a stored model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.stored import Questions, Request
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.task import Answers, Predictor, Task
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.examples import has_window, table_task
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.reservoir.series import Examples

_DESCRIBED = ("input_names", "target_names", "classes", "window", "ordered")
_MOST_NAMED = 10  # rows, in a note on extrapolation


@dataclass(frozen=True)
class TableAdapter:
    """The `Adapter` that gives targets for each row of named columns."""

    kind: ClassVar[str] = "table"

    input_names: list[str]
    target_names: list[str]
    classes: list[str]  # empty where the targets are values
    window: int
    ordered: bool
    inputs: Floats
    targets: Answers
    starts: Integers

    def task(self, seed: int) -> Task:
        """The training rows."""
        return table_task(
            self.inputs, self.targets, self.window, self.starts, ordered=self.ordered, seed=seed
        )

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Read each table. Its answer is an array, with a label or a row of values for each row."""
        request.refuse_series_options()
        tables = [self._read(file, request) for file in files]
        return Questions(
            sum(len(table.inputs) for table in tables),
            lambda predict: [self._answers(table, predict) for table in tables],
        )

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The names as a description, and the rows as arrays."""
        examples = dict(vars(self))
        return {name: examples.pop(name) for name in _DESCRIBED}, prefixed("examples", examples)

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Arrays) -> "TableAdapter":
        """The inverse of `stored`."""
        found = cls(
            **{name: description[name] for name in _DESCRIBED} | section("examples", arrays)
        )
        classes = found.targets.max() + 1 if found.targets.ndim == 1 else 0
        if len(found.input_names) != found.inputs.shape[1] or len(found.classes) != classes:
            raise ValueError("its names do not match its examples")
        return found

    def _read(self, file: PathLike, request: Request) -> "Examples":
        from mesoq.reservoir.series import TableFormat, load_examples  # slow to import

        form = TableFormat.for_new_file(Path(file), request.origin["parameters"])
        if self.window == 1:  # rows stand alone, so their times do not matter
            form = replace(form, time="none")
        table = load_examples(str(file), "", self.input_names, form, stretches=self.window > 1)
        if not has_window(len(table.inputs), self.window, np.array(table.starts)).any():
            raise InputError(
                f"{file}: no stretch is as long as the model's window of {self.window:,} rows; "
                "bring the rows before these too"
            )
        for note in [*table.notes, *self._extrapolation_notes(table)]:
            request.monitor.say(f"{file}: {note}")
        return table

    def _extrapolation_notes(self, table: "Examples") -> list[str]:
        """A sentence on the rows with an input beyond the training range by half its width, if any.

        Rows count from 1, as the answers follow each other.
        """
        low, high = self.inputs.min(axis=0), self.inputs.max(axis=0)
        beyond = (abs(table.inputs - (low + high) / 2) > high - low) & (low < high)
        outside = np.flatnonzero(beyond.any(axis=1))
        if not len(outside):
            return []
        named = []
        for n in outside[np.argsort(table.rows[outside])[:_MOST_NAMED]]:
            at = beyond[n].argmax()
            named.append(
                f"row {table.rows[n] + 1:,}, where {self.input_names[at]} is "
                f"{table.inputs[n, at]:.6g} (learnt: {low[at]:.3g} to {high[at]:.3g})"
            )
        more = "; ..." if len(outside) > _MOST_NAMED else "."
        return [
            f"Extrapolated, far outside what the model learnt: {len(outside):,} of "
            f"{len(table.rows):,} rows: {'; '.join(named)}{more}"
        ]

    def _answers(self, table: "Examples", predict: Predictor) -> Answers:
        """Labels (rows,) or values (rows, targets); "" or NaN where a row lacks a whole window."""
        starts = np.array(table.starts)
        stretches = np.split(table.inputs, starts[1:]) if self.window > 1 else [table.inputs]
        found = np.vstack([predict(delayed(stretch, self.window)) for stretch in stretches])
        if self.classes:
            found = np.array(self.classes)[found.argmax(axis=1)]
        shape = table.row_count, *found.shape[1:]
        answers = np.full(shape, "" if self.classes else np.nan, found.dtype)
        usable = has_window(len(found), self.window, starts)
        answers[table.rows[usable]] = found[usable]
        return answers
