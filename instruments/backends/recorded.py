"""The readings of an earlier run, for offline work on a real sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mesoq.batches import SCATTERED, How
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.backends.simulated import ComputedConductor
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.instruments.station.schema import Strict, checked
from mesoq.instruments.station.settings import ConductorSettings, Gate
from mesoq.instruments.storage.database import Stage, read_stages
from mesoq.typing import Floats, Integers


class RecordedSettings(Strict):
    """What a station file says about a replay."""

    run: str  # a run folder; a relative path starts at the station file


class RecordedConductor(ComputedConductor):
    """The k-th request for a pattern gets its k-th recorded reading, and none is given twice.

    So two passes over a recording differ by real noise, as two passes over the sample did.
    """

    Settings = RecordedSettings
    paths_are_final = True

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self._add_channels(self._channel_units)

    def resolve(self, given: RecordedSettings) -> ConductorSettings[Gate]:
        """Load the recording, and take the gates' settings from it."""
        self.run = self.station.located(given.run)
        stages = list(read_stages(self.run / "readings.db").values())
        self._index([stage for stage in map(_replayable, stages) if len(stage.readings)])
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
        """Readings keep their order. ``_places`` lists them by pattern, from ``_first`` on."""
        if not stages:
            raise InputError(f"{self.run} holds no readings that a replay can use")
        which, keys = pd.factorize(np.concatenate([_keys(stage.volts) for stage in stages]))
        self._times = np.concatenate([stage.readings.time for stage in stages])
        self._statuses = np.concatenate([stage.readings.status for stage in stages])
        header = stages[-1].header
        self._channel_units = {name: header["units"][name] for name in header.get("channels", ())}
        channels = list(self._channel_units)
        self._signals = np.concatenate([stage.readings.signals(channels) for stage in stages])
        self._stage_ends = np.cumsum([len(stage.readings) for stage in stages])
        self._flights = [stage.flight for stage in stages]
        self._patterns = pd.Index(keys)
        self._held = np.bincount(which)
        self._first = np.cumsum(self._held) - self._held
        self._places = np.empty_like(which)
        self._places[self._first[which] + _earlier(which)] = np.arange(len(which))
        self._used = np.zeros_like(self._held)
        self._planned = self._used.copy()

    @property
    def unused(self) -> int:
        """How many readings are yet to be given."""
        return len(self._signals) - int(self._used.sum())

    @contextmanager
    def rewinding(self) -> Iterator[None]:
        """A trial: the readings that are taken inside can be taken again afterwards."""
        before = self._used.copy(), self._planned.copy()
        try:
            yield
        finally:
            self._used, self._planned = before

    def estimate(self, volts: ArrayLike, how: How = SCATTERED) -> float:
        """Also refuse patterns that the recording lacks."""
        self._next_places(self._checked(volts, to_write=False), self._used)
        return self.rehearse(volts, how)

    def skip(self, volts: Floats) -> None:
        """Pass over the readings that an interrupted replay has used."""
        self._use(*self._next_places(volts, self._used))

    def answer(self, patterns: Floats) -> Floats:
        """The next unused reading of each pattern."""
        which, self._given = self._next_places(patterns, self._used)
        self._use(which, self._given)
        # A flying scan fits only the channels that were asked for; `stream` refuses the others.
        signals: Floats = np.nan_to_num(self._signals[self._given])
        return signals if self.channels else signals[:, 0]

    def stream(
        self, volts: ArrayLike, start: int = 0, how: How = SCATTERED, ledger: Ledger | None = None
    ) -> Iterator[Readings]:
        """Also refuse a channel that was not recorded with these patterns."""
        for name in ledger.channels if ledger else ():
            _, places = self._next_places(self._checked(volts)[start:], self._used)
            if np.isnan(self._signals[places, 1 + list(self.channels).index(name)]).any():
                raise InputError(f"{self.run} did not read the channel {name} at these patterns")
        return super().stream(volts, start, how, ledger)

    def describe(self) -> Json:
        """Also which runs are replayed."""
        recording = {"backend": self._recorded["backend"], "runs": self._runs}
        return super().describe() | {"simulated": self._recorded["simulated"], "replays": recording}

    def _use(self, which: Integers, places: Integers) -> None:
        np.add.at(self._used, which, 1)
        self._planned[which] = self._used[which]
        if len(places):  # fitted values must be judged as such
            stage = np.searchsorted(self._stage_ends, places[len(places) // 2], "right")
            self.flight = self._flights[stage]

    def _order(self, patterns: Floats, rng: np.random.Generator) -> Integers:
        """The path of the next recorded pass, so that a test for drift sees the true order."""
        try:
            which, places = self._next_places(patterns, self._planned)
        except InputError:  # measuring them will say so
            return rng.permutation(len(patterns))
        np.add.at(self._planned, which, 1)
        return np.argsort(places)

    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]:
        if len(patterns) - start > 1:  # all or nothing
            self._next_places(patterns[start:], self._used)
        return map(self._as_recorded, super()._acquire(patterns, start))

    def _as_recorded(self, chunk: Readings) -> Readings:
        given = self._given
        raw = dict(zip(self.channels, self._signals[given, 1:].T, strict=True))
        return replace(chunk, time=self._times[given], status=self._statuses[given], raw=raw)

    def _next_places(self, patterns: Floats, taken: Integers) -> tuple[Integers, Integers]:
        """Each request's pattern and reading. ``taken`` counts each pattern's used readings."""
        which: Integers = self._patterns.get_indexer(pd.Index(_keys(patterns), copy=False))
        if (missing := which < 0).any():
            raise InputError(
                f"{self.run} never measured {missing.sum():,} of these {len(which):,} patterns, "
                f"such as {_spelt(patterns[missing.argmax()])}; ask with the parameters in "
                "its result.json"
            )
        number = taken[which] + _earlier(which)
        if (short := number >= self._held[which]).any():
            first = int(short.argmax())
            raise InputError(
                f"{self.run} holds {self._held[which[first]]} independent readings of the pattern "
                f"{_spelt(patterns[first])}, and {number[which == which[first]].max() + 1} "
                "are asked for; a reading that is given twice would pass its noise for signal"
            )
        return which, self._places[self._first[which] + number]


def _replayable(stage: Stage) -> Stage:
    """Without readings that are spoiled, unchecked, or were taken along a further axis."""
    gates_alone = set(stage.header.get("extent", ())) <= set(stage.backend["gates"])
    kept = (stage.readings.status != Status.WITHDRAWN) & (gates_alone and not stage.unchecked)
    if kept.all():
        return stage
    return replace(stage, readings=stage.readings.rows(np.flatnonzero(kept), 0))


def _earlier(which: Integers) -> Integers:
    """For each entry, how many equal ones come before it."""
    if len(which) < 2:
        return np.zeros_like(which)
    # Sorting plain numbers is several times faster than a stable argsort.
    packed = np.sort(which.astype(np.int64) * len(which) + np.arange(len(which)))
    values, places = np.divmod(packed, len(which))
    rank = np.arange(len(which))
    rank -= np.maximum.accumulate(rank * (np.diff(values, prepend=-1) != 0))
    earlier = np.empty_like(which)
    earlier[places] = rank
    return earlier


def _keys(patterns: Floats) -> NDArray[np.uint64]:
    """A 64-bit hash of each pattern in whole nanovolts."""
    keys = np.zeros(len(patterns), np.uint64)
    for first in range(0, len(patterns), 2**14):  # within the cache
        part = keys[first : first + 2**14]
        for gate in np.rint(patterns[first : first + 2**14].T * 1e9).astype(np.int64, order="C"):
            part += gate.view(np.uint64)
            part *= np.uint64(0xBF58476D1CE4E5B9)
            part ^= part >> np.uint64(29)
    return keys


def _spelt(pattern: Floats) -> str:
    return f"({', '.join(f'{volts:.6g}' for volts in pattern)}) V"
