"""``mesoq run grid``"""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from pymeasure.experiment import BooleanParameter, IntegerParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.forecasting.options import (
    MAX_LAYERS,
    MAX_QUBITS,
    MAX_WINDOW,
    TrainsProgrammers,
)
from mesoq.procedures.outcome import Outcome, Plan

if TYPE_CHECKING:
    from mesoq.procedures.context import Run
    from mesoq.procedures.forecasting.grid.study import Entry

MAX_RUNS = 100_000


class Grid(TrainsProgrammers):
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
    workers = IntegerParameter(
        "Workers",
        default=0,
        minimum=0,
        maximum=1024,
        description="Local processes; 0 is all cores.",
    )
    scheduler = Parameter("Scheduler", default="", description="A Dask scheduler's address.")

    def idle_options(self) -> Mapping[str, str]:
        """The options that the others leave without effect."""
        idle = {"workers": "with --scheduler"} if self.scheduler else {}
        if "bounded" not in str(self.variant).lower():
            idle["bounded_window"] = "without a bounded variant"
        return idle | ({"seed": "beside --seeds"} if self.seeds != "" else {})

    def prepare(self, run: "Run") -> Plan:
        """Read the series, list the runs, and reach the cluster if there is one."""
        from mesoq.instruments.station.circuit import open_engine
        from mesoq.procedures.forecasting.grid.cluster import cluster
        from mesoq.procedures.forecasting.grid.study import Study

        self.format, engine = run.format, open_engine(run.station)
        self._study = Study(self.entries(), self.chosen_recipe(), engine, self.digital)
        plan = self._study.plan(here=not self.scheduler)
        self._client = run.enter_context(cluster(self.scheduler)) if self.scheduler else None
        if self._client is None:
            return plan
        workers = f"Dask workers at {self.scheduler}: {len(self._client.nthreads())}"
        return replace(plan, lines=[*plan.lines, workers])

    def compute(self, run: "Run") -> Outcome:
        """Train what is left, and compare the runs."""
        from mesoq.procedures.forecasting.grid.summaries import study_outcome

        results = self._study.carry_out(run, self.workers, self._client)
        outcome = study_outcome(self._study.table(results))
        notes = {note: None for entry in self._study.entries for note in entry.data.source.notes}
        summary = [*outcome.summary, *list(notes)[:10]]
        return replace(outcome, summary=summary, engine=asdict(self._study.engine.describe()))

    def entries(self) -> list["Entry"]:
        """A run for each combination of the lists."""
        from mesoq.procedures.forecasting.grid.study import Entry
        from mesoq.reservoir.series import load_many

        windows = _numbers("--window", self.window, 1, MAX_WINDOW)
        bounded = _numbers("--bounded-window", self.bounded_window or self.window, 1, MAX_WINDOW)
        seeds = _numbers("--seeds", self.seeds or self.seed, 0, 2**31 - 1)
        sizes = (
            dict.fromkeys(name.lower() for name in _items("--variant", self.variant)),
            _numbers("--qubits", self.qubits, 1, MAX_QUBITS),
            _numbers("--layers", self.layers, 1, MAX_LAYERS),
        )
        cells = _numbers("--cells", self.cells, 0, 2**31 - 1) if self.cells != "" else None
        whole = str(self.data)
        sources = [whole] if Path(whole[:250]).exists() else _items("--data", self.data)
        entries: list[Entry] = []
        for source in sources:
            for series in load_many(source, self.column, cells, self.table_format()):
                by_window = {}
                for variant, qubits, layers in product(*sizes):
                    architecture = self.architecture(variant, qubits, layers, series.values[0].size)
                    for window in bounded if variant.startswith("bounded") else windows:
                        if window not in by_window:
                            by_window[window] = self.prepared(series, window)
                        entries += [
                            Entry(source, by_window[window], architecture, s) for s in seeds
                        ]
                        if len(entries) > MAX_RUNS:
                            raise InputError(f"a grid may hold at most {MAX_RUNS:,} runs")
        return entries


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
        if len(numbers) + last - first >= MAX_RUNS:
            raise InputError(f"a grid may hold at most {MAX_RUNS:,} runs")
        numbers += range(first, last + 1)
    return list(dict.fromkeys(numbers))
