"""A model of a user's table on disk, and its use on new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.conductor import StoredModel
from mesoq.procedures.models.files import open_model
from mesoq.reservoir.arrays import prefixed, section
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Answers
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.temporal.examples import has_window, table_task
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.reservoir.series import Examples

KIND = "table"
_DESCRIBED = ("input_names", "target_names", "classes", "window", "ordered")
_MOST_NAMED = 10
_EXAMPLES = ("inputs", "targets", "starts")


@dataclass(frozen=True)
class TableModel:
    """A model from named columns to targets, with its rows, so that it can be fitted again."""

    stored: StoredModel
    input_names: list[str]
    target_names: list[str]
    classes: list[str]  # empty where the targets are values
    window: int
    ordered: bool
    inputs: Floats
    targets: Answers
    starts: Integers

    @property
    def count_examples(self) -> int:
        """How many rows it is fitted to."""
        return len(self.inputs)

    def read_rows(self, file: PathLike, settings: Mapping[str, Any]) -> "Examples":
        """A new file's inputs, read with the table flags among the training run's ``settings``."""
        from mesoq.reservoir.series import TableFormat, load_examples  # slow to import

        form = TableFormat.for_new_file(Path(file), settings)
        if self.window == 1:  # rows stand alone, so their times do not matter
            form = replace(form, time="none")
        table = load_examples(str(file), "", self.input_names, form, stretches=self.window > 1)
        if not has_window(len(table.inputs), self.window, np.array(table.starts)).any():
            raise InputError(
                f"{file}: no stretch is as long as the model's window of {self.window:,} rows; "
                "bring the rows before these too"
            )
        return table

    def extrapolation_notes(self, table: "Examples") -> list[str]:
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

    def answers(self, inputs: Floats, starts: Integers, probe: Probe) -> Answers:
        """Labels (rows,) or values (rows, targets); "" or NaN where a row lacks a whole window."""
        predict, usable = self.stored.predictor(probe), has_window(len(inputs), self.window, starts)
        stretches = np.split(inputs, starts[1:]) if self.window > 1 else [inputs]
        outputs = np.vstack([predict(delayed(own, self.window)) for own in stretches])
        if self.classes:
            return np.where(usable, np.array(self.classes)[outputs.argmax(axis=1)], "")
        return np.where(usable[:, None], outputs, np.nan)

    def refitted(self, probe: Probe) -> "TableModel":
        """The model for the sample as it answers now."""
        seed = self.stored.sample.choice.seed
        task = table_task(
            self.inputs, self.targets, self.window, self.starts, ordered=self.ordered, seed=seed
        )
        return replace(self, stored=self.stored.refitted(task, probe))

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        description = {name: getattr(self, name) for name in _DESCRIBED}
        examples = {name: getattr(self, name) for name in _EXAMPLES}
        self.stored.save(folder, KIND, description, prefixed("examples", examples))

    @classmethod
    def load(cls, folder: str | Path) -> "TableModel":
        """Read the model in a run folder."""
        with open_model(Path(folder), KIND) as (description, arrays):
            described = {name: description[name] for name in _DESCRIBED}
            model = cls(
                StoredModel.read(description, arrays), **described, **section("examples", arrays)
            )
            classes = model.targets.max() + 1 if model.targets.ndim == 1 else 0
            if (len(model.input_names), len(model.classes)) != (model.inputs.shape[1], classes):
                raise ValueError("its names do not match its examples")
            return model
