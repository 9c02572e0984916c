"""``mesoq run grid``"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import cache
from itertools import chain, islice, product
from typing import TYPE_CHECKING, Any

from pymeasure.experiment import BooleanParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import UsesWorkers
from mesoq.procedures.forecasting.options import (
    MAX_LAYERS,
    MAX_QUBITS,
    MAX_WINDOW,
    TrainsProgrammers,
)
from mesoq.procedures.outcome import Outcome, Plan

if TYPE_CHECKING:
    from mesoq.procedures.context import Run
    from mesoq.procedures.forecasting.grid.runs import GridRuns
    from mesoq.reservoir.series import Series
    from mesoq.simulators.engine import Engine

MAX_RUNS = 100_000
_LARGEST_NUMBER = 2**31 - 1
_MOST_NOTES = 10


class Grid(TrainsProgrammers, UsesWorkers):
    """Train a QFWP for each combination of series, variant, qubits, layers, window and seed.

    Lists are separated by commas, and a-b stands for each whole number from a to b.
    """

    name = "grid"
    over = None  # it sets no axis of a rack

    data = Parameter("Series", default="jaynes-cummings", description="Generators or files.")
    cells = Parameter("Cells", default="", description="Of Milan's files; all if empty.")
    variant = Parameter("Variants", default="standard,bounded-old")
    qubits = Parameter("Qubits", default="8")
    layers = Parameter("Layers", default="5")
    window = Parameter("Windows", default="16")
    bounded_window = Parameter(
        "Bounded windows", default="", description="Windows of the bounded variants, if others."
    )
    seeds = Parameter("Seeds", default="", description="In place of the one --seed.")
    digital = BooleanParameter(
        "Digital control", default=True, description="Train one beside each run."
    )

    def idle_options(self) -> Mapping[str, str]:
        """The options that the others leave without effect."""
        idle = dict(super().idle_options())
        if "bounded" not in str(self.variant).lower():
            idle["bounded_window"] = "without a bounded variant"
        if self.seeds != "":
            idle["seed"] = "beside --seeds"
        return idle

    def prepare(self, run: "Run") -> Plan:
        """Read the series, list the runs, and reach the cluster if there is one."""
        from mesoq.instruments.station.circuit import open_engine
        from mesoq.procedures.jobs import dask_pool

        self.format = run.format
        self._grid = self.runs(open_engine(run.station))
        plan = self._grid.plan(here=not self.scheduler)
        self._cluster = self.scheduler and run.enter_context(dask_pool(self.scheduler, run.say))
        return plan

    def compute(self, run: "Run") -> Outcome:
        """Train what is left, and compare the runs."""
        from mesoq.procedures.forecasting.grid.summaries import grid_outcome

        outcome = grid_outcome(self._grid.carry_out(run, self.workers, self._cluster))
        notes = {note: None for one in self._grid.runs for note in one.data.source.notes}
        outcome = outcome.extended(summary=list(notes)[:_MOST_NOTES], figures=self._grid.inside())
        return replace(outcome, engine=asdict(self._grid.engine.describe()))

    def runs(self, engine: "Engine") -> "GridRuns":
        """A run on this engine for each combination of the lists."""
        from mesoq.procedures.forecasting.grid.runs import GridRun, GridRuns
        from mesoq.reservoir.series import load_many

        windows = _numbers("--window", self.window, 1, MAX_WINDOW)
        bounded = _numbers("--bounded-window", self.bounded_window or self.window, 1, MAX_WINDOW)
        seeds = _numbers("--seeds", self.seeds or self.seed, 0, _LARGEST_NUMBER)
        sizes = (
            dict.fromkeys(map(str.lower, _items("--variant", self.variant))),
            _numbers("--qubits", self.qubits, 1, MAX_QUBITS),
            _numbers("--layers", self.layers, 1, MAX_LAYERS),
        )
        cells = _numbers("--cells", self.cells, 0, _LARGEST_NUMBER) if self.cells != "" else None
        whole = str(self.data)
        is_one_file = os.path.exists(whole)  # noqa: PTH110 (Path's raises on a long list)
        sources = [whole] if is_one_file else _items("--data", self.data)
        combinations = (
            (source, series, variant, qubits, layers, window, seed)
            for source in sources
            for series in load_many(source, self.column, cells, self.table_format())
            for variant, qubits, layers in product(*sizes)
            for window, seed in product(bounded if "bounded" in variant else windows, seeds)
        )

        @cache
        def prepared(series: "Series", window: int) -> tuple[Any, ...]:
            data, view = self.prepared(series, window)
            return data, view, *data.prepared(view)

        runs = []
        for source, series, variant, qubits, layers, window, seed in _within_limit(combinations):
            data, view, framing, examples = prepared(series, window)
            trainings = self.trainings(
                variant, qubits, layers, examples, seed, engine, self.digital
            )
            runs.append(GridRun(source, data, view, framing.learnt, trainings))
        return GridRuns(runs, engine)


def _within_limit(items: Iterable[Any]) -> list[Any]:
    found = list(islice(items, MAX_RUNS + 1))
    if len(found) > MAX_RUNS:
        raise InputError(f"a grid may hold at most {MAX_RUNS:,} runs")
    return found


def _items(flag: str, given: object) -> list[str]:
    parts = given if isinstance(given, list | tuple | range) else str(given).split(",")
    items = [text for part in parts if (text := str(part).strip())]
    if not items:
        raise InputError(f"{flag} needs at least one value")
    return list(dict.fromkeys(items))


def _numbers(flag: str, given: object, lowest: int, highest: int) -> list[int]:
    numbers: list[int] = []
    for item in _items(flag, given):
        ends = re.fullmatch(r"(\d{1,10})(?:\s*-\s*(\d{1,10}))?", item)
        first, last = (int(ends[1]), int(ends[2] or ends[1])) if ends else (0, -1)
        if not lowest <= first <= last <= highest:
            raise InputError(
                f"{flag} takes whole numbers from {lowest} to {highest:,}, not {item!r}"
            )
        numbers = _within_limit(chain(numbers, range(first, last + 1)))
    return list(dict.fromkeys(numbers))
