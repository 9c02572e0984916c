"""Between a user's tables and a stored model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.stored import Questions, Request
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.series.record import TableFormat, listed
from mesoq.reservoir.tabular.columns import Columns
from mesoq.reservoir.tabular.examples import Examples
from mesoq.reservoir.tabular.rows import Roles, Rows, read_rows
from mesoq.reservoir.task import Answers, Predictor, Task, no_rows

_MOST_NAMED = 10  # rows, in a note on extrapolation


@dataclass(frozen=True)
class TableAdapter:
    """The `Adapter` that gives targets for each row, or each sequence, of named columns."""

    kind: ClassVar[str] = "table"

    columns: Columns
    examples: Examples
    target_names: list[str]
    classes: list[str]  # empty where the targets are values
    sequence: Sequence[str] = ()  # the columns that tell sequences apart

    def task(self, seed: int) -> Task:
        """The training rows."""
        return self.examples.task(seed)

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Read each table. Its answer is an array, with a label or values for each item."""
        request.refuse_series_options()
        tables = [self._read(file, request) for file in files]
        return Questions(
            sum(len(new.starts if new.whole else new.inputs) for _, new in tables),
            lambda predict: [self._answers(*table, predict, request.named) for table in tables],
        )

    def stored(self) -> tuple[Json, Arrays]:
        """The names as a description, and the rows as arrays."""
        columns = asdict(self.columns)
        examples = dict(vars(self.examples))
        description = {
            "input_names": columns.pop("names"),
            "columns": columns,
            "target_names": self.target_names,
            "classes": self.classes,
            "sequence": self.sequence,
            "window": examples.pop("window"),
            "ordered": examples.pop("ordered"),
        }
        return description, prefixed("examples", examples)

    @classmethod
    def from_stored(cls, description: Json, arrays: Arrays) -> "TableAdapter":
        """The inverse of `stored`."""
        columns = Columns(description["input_names"], **description.get("columns", {}))
        examples = Examples(
            window=description["window"],
            ordered=description["ordered"],
            **section("examples", arrays),
        )
        classes = description["classes"]
        count = examples.targets.max() + 1 if examples.targets.ndim == 1 else 0
        if len(columns.input_names) != examples.inputs.shape[1] or len(classes) != count:
            raise ValueError("its names do not match its examples")
        names = description["target_names"]
        return cls(columns, examples, names, classes, description.get("sequence", ()))

    def _read(self, file: PathLike, request: Request) -> tuple[Rows, Examples]:
        window = self.examples.window
        format = TableFormat.for_new_file(Path(file), request.origin["parameters"])
        if window == 1 and not self.sequence:  # rows stand alone, so their times do not matter
            format = replace(format, time="none")
        roles = Roles(self.columns.names, sequence=self.sequence)
        rows = read_rows(str(file), format, roles, window, self.columns)
        new = rows.examples(self.columns, no_rows(), window, self.examples.whole)
        if not self.sequence and np.diff(new.starts, append=len(new.inputs)).max() < window:
            raise InputError(
                f"{file}: no stretch is as long as the model's window of {window:,} rows; "
                "bring the rows before these too"
            )
        for note in [*rows.notes, *self._extrapolation_notes(rows, new)]:
            request.monitor.say(f"{file}: {note}")
        return rows, new

    def _extrapolation_notes(self, rows: Rows, new: Examples) -> list[str]:
        """A sentence on the rows with an input beyond the training range by half its width, if any.

        Rows count from 1, as the answers follow each other.
        """
        low, high = self.examples.inputs.min(axis=0), self.examples.inputs.max(axis=0)
        beyond = (abs(new.inputs - (low + high) / 2) > high - low) & (low < high)
        outside = np.flatnonzero(beyond.any(axis=1))
        if not len(outside):
            return []
        named = []
        for n in outside[np.argsort(rows.places[outside])[:_MOST_NAMED]]:
            at = beyond[n].argmax()
            named.append(
                f"row {rows.places[n] + 1:,}, where {self.columns.input_names[at]} is "
                f"{new.inputs[n, at]:.6g} (learnt: {low[at]:.3g} to {high[at]:.3g})"
            )
        return [
            f"Extrapolated, far outside what the model learnt: {len(outside):,} of "
            f"{len(new.inputs):,} rows: {listed(named, '; ')}."
        ]

    def _answers(self, rows: Rows, new: Examples, predict: Predictor, named: bool) -> Answers:
        """Labels (items,) or values (items, targets), in the file's order.

        A row that was left out, or lacks a whole window outside a sequence, gets "" or NaN.
        """
        stretches = np.split(new.items, new.starts[1:]) if new.window > 1 else [new.items]
        found = np.vstack(list(map(predict, stretches)))
        if self.classes:
            found = np.array(self.classes)[found.argmax(axis=1)]
        if new.whole:
            if named:
                names = rows.keys["sequence"].to_numpy(object)[rows.firsts]
                found = np.column_stack([names, found.astype(object)])
            return found[np.argsort(np.minimum.reduceat(rows.places, rows.firsts))]
        answers = np.full(
            (rows.count, *found.shape[1:]), "" if self.classes else np.nan, found.dtype
        )
        usable = slice(None) if self.sequence else new.usable
        answers[rows.places[usable]] = found[usable]
        return answers
