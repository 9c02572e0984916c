"""Each test item's voltages and readings, gathered while a task is replayed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mesoq.reservoir.study import Study
from mesoq.reservoir.task import Task
from mesoq.reservoir.temporal.forecaster import Forecasts
from mesoq.typing import Floats, Integers, Singles

MOST_READINGS = 20_000_000  # in one export; about 120 MB


class ItemLog:
    """A probe's witness. Where the test items have too many readings, it keeps the first items."""

    study: Study  # set once the task is learnt
    forecasts: Forecasts | None = None

    def __init__(self, parts: int) -> None:
        self._most = MOST_READINGS // parts

    def expect(self, task: Task, readings_per_item: int) -> None:
        """Begin to listen for a task's test items."""
        kept = task.tested[: max(self._most // readings_per_item, 1)]
        self._heard: dict[int, list[Singles]] = {item: [] for item in kept.tolist()}

    def __call__(self, items: Integers, volts: Floats, readings: Floats) -> None:
        """Add readings (items, uses, channels) at voltages (items, uses, gates)."""
        for item, *columns in zip(items.tolist(), volts, readings, strict=True):
            if item in self._heard:
                self._heard[item].append(np.hstack(columns, dtype=np.float32))

    def variables(self, details: Mapping[str, Any], units: Mapping[str, str]) -> dict[str, Any]:
        """The items as xarray's variables. NaN fills the rest of a shorter item."""
        task = self.study.task
        device = self.study.device
        rows = [np.vstack(parts) for parts in self._heard.values()]
        table = np.full((len(rows), max(map(len, rows)), rows[0].shape[1]), np.nan, np.float32)
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        volts, readings = np.split(table, [device.probe.gates], axis=2)
        driven = [device.probe.names.index(gate) for gate in device.driven]
        conductance, *channels = np.moveaxis(readings, 2, 0)

        numbers, labels, by_fit = self._answered()
        labels = labels[: len(rows)]
        answers = np.array([*by_fit.values()])[:, : len(rows)]
        of_label = ("item",) if task.classes else ("item", "target")
        if task.classes:
            names = np.array(details["classes"], str)
            labels, answers = names[labels], names[answers]
        splits = [np.full(len(split.test), number) for number, split in enumerate(task.splits)]
        obtained = {"obtained": "resampled" if details["resampled"] else "applied"}
        variables = {
            "item": ("item", numbers[: len(rows)], {"items_tested": len(task.tested)}),
            "gate": device.driven,
            "fit": list(by_fit),
            "voltage": (("item", "reading", "gate"), volts[..., driven], {"units": "V"}),
            "conductance": (("item", "reading"), conductance, {"units": "e^2/h"} | obtained),
            "label": (of_label, labels),
            "answer": (("fit", *of_label), answers),
            "split": ("item", np.concatenate(splits)[: len(rows)]),
        }
        for name, values in zip(device.choice.channels, channels, strict=True):
            variables[f"signal_{name}"] = (("item", "reading"), values, {"units": units[name]})
        return variables

    def _answered(self) -> tuple[Integers, Any, dict[str, Any]]:
        """The test items' numbers, their labels, and each fit's answers."""
        if self.forecasts:  # each fit learns in a view of its own, so these are the series' values
            data = self.forecasts.data
            values = data.values[data.test]
            errors = self.forecasts.one_step.items()
            return data.test, values, {n: values + e * data.scale.half_range for n, e in errors}
        task = self.study.task
        answers = {name: fit.test for name, fit in self.study.answers.items()}
        return task.tested, task.targets[task.tested], answers
