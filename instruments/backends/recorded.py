"""The readings of an earlier run, for offline work on a real sample."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import InputError
from mesoq.instruments.backends.simulated import ComputedConductor
from mesoq.instruments.readings import Readings
from mesoq.instruments.station.schema import Strict, checked
from mesoq.instruments.station.settings import ConductorSettings, Gate
from mesoq.instruments.storage.database import Stage, read_stages
from mesoq.typing import Floats


class RecordedSettings(Strict):
    run: str  # a run folder; a relative path starts at the station file


class RecordedConductor(ComputedConductor):
    """The k-th request for a pattern gets its k-th recorded reading, and none is given twice.

    So two passes over a recording differ by real noise, as two passes over the sample did.
    """

    Settings = RecordedSettings
    paths_are_final = True

    def resolve(self, given: RecordedSettings) -> ConductorSettings[Gate]:
        folder = self.station.path.parent if self.station.path else Path()
        self.run = (folder / Path(given.run).expanduser()).resolve()
        stages = list(read_stages(self.run / "readings.db").values())
        self._index(stages)
        self._recorded = stages[0].backend
        self._runs = [run for stage in stages for run in stage.runs]
        settings = self._recorded["settings"]
        gates = {
            name: {key: settings["gates"][name][key] for key in Gate.model_fields}
            for name in self._recorded["gates"]
        }
        kept = {"sample": settings["sample"], "cooldown": settings["cooldown"], "gates": gates}
        return checked(ConductorSettings[Gate], kept, str(self.run))

    def _index(self, stages: list[Stage]) -> None:
        if not any(len(stage.readings) for stage in stages):
            raise InputError(f"{self.run} holds no readings")
        which, keys = pd.factorize(np.concatenate([_keys(stage.volts) for stage in stages]))
        order = self._places = np.argsort(which, kind="stable")
        self._readings = np.concatenate([stage.conductance for stage in stages])[order]
        self._times = np.concatenate([stage.readings.time for stage in stages])[order]
        self._patterns, self._held = pd.Index(keys), np.bincount(which)
        self._first = np.cumsum(self._held) - self._held
        self._used, self._planned = np.zeros_like(self._held), np.zeros_like(self._held)
        # Calibrations come first, and may have read a pattern only once.
        *_, task = (stage for stage in stages if len(stage.readings))
        if np.median(self._held[which[-len(task.readings) :]]) < 2:
            raise InputError(
                f"{self.run} measured its patterns only once; a replay needs two passes or more, "
                "or its frozen noise would pass for signal"
            )

    def estimate(self, volts: ArrayLike) -> float:
        self._require_unused(self._checked(volts, to_write=False), self._used)
        return self.rehearse(volts)

    def skip(self, volts: Floats) -> None:
        self._require_unused(volts, self._used)
        self.answer(volts)

    def answer(self, patterns: Floats) -> Floats:
        self._given = self._take(self._find(patterns), self._used)
        self._planned = self._used.copy()
        return np.asarray(self._readings[self._given])

    def _order(self, patterns: Floats, rng: np.random.Generator) -> NDArray[np.int64]:
        """The path of the next recorded pass, so that a test for drift sees the true order."""
        try:
            self._require_unused(patterns, self._planned)
        except InputError:  # a guess, in a dry run
            return rng.permutation(len(patterns))
        return np.argsort(self._places[self._take(self._find(patterns), self._planned)])

    def _take(self, which: NDArray[np.intp], taken: NDArray[np.intp]) -> NDArray[np.intp]:
        """Where each request's reading lies. ``taken`` counts them for each pattern."""
        order = np.argsort(which, kind="stable")
        earlier = np.empty_like(which)  # requests for the same pattern earlier in this batch
        earlier[order] = np.arange(len(which)) - np.searchsorted(which[order], which[order])
        places: NDArray[np.intp] = self._first[which] + taken[which] + earlier
        np.add.at(taken, which, 1)
        return places

    def describe(self) -> dict[str, Any]:
        recording = {"backend": self._recorded["backend"], "runs": self._runs}
        return super().describe() | {"simulated": self._recorded["simulated"], "replays": recording}

    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]:
        self._require_unused(patterns[start:], self._used)
        chunks = super()._acquire(patterns, start)
        return (replace(chunk, time=self._times[self._given]) for chunk in chunks)

    def _find(self, patterns: Floats) -> NDArray[np.intp]:
        which: NDArray[np.intp] = self._patterns.get_indexer(_keys(patterns))
        missing = which < 0
        if missing.any():
            raise InputError(
                f"{self.run} never measured {missing.sum():,} of these {len(which):,} patterns, "
                f"such as {_spelt(patterns[missing.argmax()])}; ask with the parameters in "
                "its result.json"
            )
        return which

    def _require_unused(self, patterns: Floats, taken: NDArray[np.intp]) -> None:
        which = self._find(patterns)
        wanted = taken + np.bincount(which, minlength=len(taken))
        short = (wanted > self._held)[which]
        if short.any():
            first = int(short.argmax())
            raise InputError(
                f"{self.run} holds {self._held[which[first]]} independent readings of the pattern "
                f"{_spelt(patterns[first])}, and {wanted[which[first]]} are asked for"
            )


def _keys(patterns: Floats) -> NDArray[np.uint64]:
    """A 64-bit hash of each pattern in whole nanovolts."""
    whole = pd.DataFrame(np.rint(patterns * 1e9).astype(np.int64), copy=False)
    return np.asarray(pd.util.hash_pandas_object(whole, index=False))


def _spelt(pattern: Floats) -> str:
    return f"({', '.join(f'{volts:.6g}' for volts in pattern)}) V"
