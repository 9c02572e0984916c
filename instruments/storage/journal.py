"""Measuring through readings.db, so that running a procedure again resumes it."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mesoq.batches import SCATTERED, How, InOrder, Tabulated
from mesoq.errors import FaultError, InputError
from mesoq.files import AnyPath
from mesoq.instruments.acquisition.axes import checked_axes
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.readings import CHECKS, TRACE, Ledger, Readings, Status
from mesoq.instruments.sameness import PATTERNS, require_same_sample, require_same_station
from mesoq.instruments.storage.database import FORMAT, Header, Stage, read_stages
from mesoq.instruments.storage.writer import LinkedRuns, Writer
from mesoq.typing import Floats

OnChunk = Callable[[Floats], object]
Columns = dict[str, Floats]
_GLANCE_S = 0.02  # the longest that a rack waits for the disk between two readings
_LEAVING_S = 1.0  # and on its way to the exit policy
_SHORTEST_ROW = 64  # values in a row of arrays


class Journal:
    """Measures named batches and stores them in a readings.db, chunk by chunk.

    Whatever the file holds already is taken from there, and only the rest is measured. For as long
    as the batches are the very ones that an ``earlier`` readings.db began with, they are copied.
    """

    def __init__(
        self,
        path: AnyPath,
        conductor: ConductorBackend,
        seed: int = 0,
        earlier: AnyPath | None = None,
    ) -> None:
        self.path = Path(path)
        self.conductor = conductor
        self.seed = seed
        self._stored = read_stages(self.path) if self.path.exists() else {}
        self._earlier = list(read_stages(earlier).values()) if earlier else []
        for stage in [*self._stored.values(), *self._earlier]:
            require_same_station(stage.backend, conductor)
        self._jumps = {name: stage.jumps for name, stage in self._stored.items()}
        self._begun: set[str] = set()
        self._writer = Writer(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Store what is still waiting, and let go of the file."""
        self._writer.close()

    @property
    def stored(self) -> int:
        """How many readings the file held when it was opened."""
        return sum(
            len(stage.readings) or len(stage.parts.get(TRACE, ()))
            for stage in self._stored.values()
        )

    def verify_sample(self) -> None:
        """Measure some of the latest stored patterns again, and refuse a changed sample.

        Resuming does not need this: an unfinished stage checks its own stored readings.
        """
        latest: list[Readings] = []
        for stage in reversed(self._stored.values()):
            if sum(map(len, latest)) < PATTERNS:
                latest.append(stage.readings)
        # Without hardware the station says everything, and that was compared on opening.
        if self.conductor.moves_hardware and any(latest):
            volts = np.concatenate([readings.volts for readings in latest])
            expected = np.concatenate([readings.conductance for readings in latest])
            require_same_sample(self.conductor, volts, expected)

    def measure(
        self,
        stage: str,
        volts: ArrayLike,
        on_chunk: OnChunk = lambda new: None,
        how: How = SCATTERED,
    ) -> Floats:
        """The conductances (n,) of one named batch of patterns (n, gates).

        ``on_chunk`` gets n values in all, as they are stored: each pattern's first reading, or
        in a flying scan, as many from its trace.
        """
        return self.measure_channels(stage, volts, (), on_chunk, how)[:, 0]

    def measure_channels(
        self,
        stage: str,
        volts: ArrayLike,
        channels: Sequence[str],
        on_chunk: OnChunk = lambda new: None,
        how: How = SCATTERED,
    ) -> Floats:
        """As ``measure``, but (n, 1 + channels): the conductance, and then each named channel."""
        conductor = self.conductor
        if stage in self._begun:
            raise InputError(f"the stage {stage!r} was measured already; give each its own name")
        conductor.require_channels(channels)
        patterns = conductor.limits.checked_batch(volts, to_write=False)
        axes = checked_axes(conductor, len(patterns), how)
        stored = self._stored.get(stage)
        values = np.empty((len(patterns), 1 + len(channels)))
        if stored and not _holds(stored, patterns, axes, channels):
            raise InputError(f"{self.path} holds other patterns for the stage {stage!r}")
        self._begun.add(stage)
        if not len(patterns):
            return values
        original = self._next_to_copy(stage, patterns, axes, channels)
        done = len(stored.readings) if stored else 0
        if stored and done:
            values[:done] = stored.readings.signals(channels)
            conductor.skip(patterns[:done])
            on_chunk(values[:done, 0])
        if stored and stored.complete:
            conductor.flight = stored.flight
            return values
        conductor.reseed([self.seed, zlib.crc32(stage.encode()), done])
        self._writer.begin()
        header = self._header(stage, patterns, axes, how)
        record = _Record(self._writer, conductor, header, stored, on_chunk)
        record.ledger.channels = channels
        try:
            if original:
                chunks = iter([original.readings.between(done, len(patterns))])
                conductor.skip(patterns[done:])
                conductor.flight = original.flight
                record.ledger.jumps = original.jumps
            else:
                chunks = conductor.stream(patterns, done, how, record.ledger)
            for chunk in chunks:
                values[chunk.start : chunk.stop] = chunk.signals(channels)
                record.add(chunk)
            record.conclude()
        finally:
            record.finish()
        self._jumps[stage] = record.ledger.jumps
        return values

    def jumps(self, stage: str) -> list[int]:
        """In a sweep that was measured, the first pattern after each charge jump."""
        return self._jumps[stage]

    def counts(self) -> dict[str, int]:
        """How many of the file's values were retried, taken again, taken as checks, or fitted."""
        return _counts(self._stages())

    def notes(self) -> list[str]:
        """Those counts and what the flying scans found, as lines for a summary."""
        stages = self._stages()
        counts = _counts(stages)
        lines = []
        flown = [stage for stage in stages if stage.flight and TRACE in stage.parts]  # no replay
        if flown and (flight := flown[-1].flight):
            traced = sum(len(stage.parts[TRACE]) for stage in flown)
            lines.append(
                f"Flying scans: {counts['fitted']:,} values are fitted to {traced:,} unsettled "
                f"readings, with a delay of {1e3 * flight.delay_s:.3g} ms "
                f"({1e3 * flight.nominal_delay_s:.3g} ms by the settings)."
            )
        if counts["retried"] or counts["remeasured"]:
            lines.append(
                f"Readings taken again: {counts['retried']:,} after an overload or a fault on a "
                f"link, and {counts['remeasured']:,} after charge jumps."
            )
        return lines

    def _stages(self) -> list[Stage]:
        self._writer.settle()
        return list(read_stages(self.path).values())

    def _next_to_copy(
        self, name: str, patterns: Floats, axes: Columns, channels: Sequence[str]
    ) -> Stage | None:
        """The earlier file's next stage, if it is this very batch. If not, copying ends."""
        stage = self._earlier.pop(0) if self._earlier else None
        is_named = stage and stage.complete and stage.header["stage"] == name
        if stage and is_named and _holds(stage, patterns, axes, channels):
            return stage
        self._earlier.clear()
        return None

    def _header(self, stage: str, patterns: Floats, axes: Columns, how: How) -> Header:
        conductor = self.conductor
        columns = dict(zip(conductor.limits.names, patterns.T, strict=True)) | axes
        names = list(how.setpoints) if isinstance(how, InOrder) else []
        if isinstance(how, Tabulated) and conductor.moves_hardware:
            moving = [name for name, values in columns.items() if np.ptp(values) > 0]
            names = moving if len(moving) <= 2 else []
        levels = {name: np.unique(columns[name], return_inverse=True) for name in names}
        period = len(patterns)
        if isinstance(how, InOrder) and names:
            period = _period([places for _, places in levels.values()])
        return {
            "format": FORMAT,
            "stage": stage,
            "part": "",
            "planned": len(patterns),
            "needs_end": conductor.moves_hardware,
            "setpoints": names if isinstance(how, InOrder) and period else [],
            "period": period,
            "extent": {n: [each[0], each[-1], len(each)] for n, (each, _) in levels.items()},
            "channels": list(conductor.channels),
            "units": conductor.raw_units() | {name: conductor.axes[name].unit for name in axes},
            "backend": conductor.describe(),
        }


class _Record:
    """One stage on its way into the file."""

    def __init__(
        self,
        writer: Writer,
        conductor: ConductorBackend,
        header: Header,
        stored: Stage | None,
        on_chunk: OnChunk,
    ) -> None:
        self._writer = writer
        self._conductor = conductor
        self._header = header
        self._on_chunk = on_chunk
        self._on_rack = conductor.moves_hardware
        runs = partial(
            LinkedRuns,
            writer,
            snapshot=conductor.station_snapshot(),
            as_arrays=not self._on_rack,
        )
        self._results = runs(header, parent=stored.runs[-1] if stored and stored.runs else None)
        self._parts = {part: runs(header | {"part": part}) for part in (TRACE, CHECKS)}
        self._kept = dict.fromkeys(self._parts, 0)
        earlier = stored.readings if stored else None
        trace = stored.parts.get(TRACE) if stored else None
        self.ledger = Ledger(earlier, trace, self._keep, self._advance)
        self._reached = self._shown = len(earlier or ())
        self._waiting: list[Readings] = []
        self._row_length = 0  # of a simulator's sweep, once its first chunk has come
        if earlier and header["setpoints"]:  # so that one run holds the whole curve or map
            last_pass = earlier.stop - earlier.stop % header["period"]
            self._waiting = [earlier.between(last_pass, earlier.stop)]

    def add(self, chunk: Readings) -> None:
        """Store a chunk of results."""
        new = chunk.conductance[max(self._reached - chunk.start, 0) :]
        self._reached = max(self._reached, chunk.stop)
        for piece, anew in self._pieces(chunk):
            self._writer.submit(partial(self._results.append, piece, anew))
        self._advance(new)

    def conclude(self) -> None:
        """Note that every reading is taken and checked."""
        flight = self._conductor.flight
        if self._on_rack or flight:
            found = flight and vars(flight) | {"raw_passes": flight.raw_passes.tolist()}
            end = {"flight": found, "jumps": self.ledger.jumps}
            self._writer.submit(partial(self._results.conclude, end))
        self._writer.settle()

    def finish(self) -> None:
        """Store what is left, whatever has ended the stage."""
        self._writer.forget_callbacks()
        if any(self._waiting):
            self._writer.submit(partial(self._results.append, Readings.joined(self._waiting)))
        for runs in (self._results, *self._parts.values()):
            self._writer.submit(runs.finish)
        with suppress(FaultError):  # an earlier error comes first; closing raises this one
            self._writer.settle(_LEAVING_S)

    def _pieces(self, chunk: Readings) -> Iterator[tuple[Readings, bool]]:
        """Cut a sweep at the end of each pass, and say of each piece whether it begins one.

        QCoDeS exports rows of arrays only if they have one length, so a simulator's sweep is
        also cut into equal rows. What is left over waits for the next chunk.
        """
        period = self._header["period"]
        if not self._header["setpoints"]:
            yield chunk, False
            return
        if not self._on_rack and not self._row_length:
            lengths = np.arange(min(_SHORTEST_ROW, period), period + 1)
            lengths = lengths[period % lengths == 0]
            self._row_length = int(lengths[lengths <= len(chunk)].max(initial=lengths[0]))
        self._waiting.append(chunk)
        if chunk.stop - self._waiting[0].start < self._row_length:
            return
        rest = Readings.joined(self._waiting)
        while len(rest) >= max(self._row_length, 1):
            stop = rest.start + (self._row_length or period - rest.start % period)
            yield rest.between(rest.start, stop), rest.start % period == 0
            rest = rest.between(stop, rest.stop)
        self._waiting = [rest] if rest else []

    def _keep(self, part: str, readings: Readings) -> None:
        numbered = replace(readings, start=self._kept[part])
        self._kept[part] = numbered.stop
        self._writer.submit(partial(self._parts[part].append, numbered))

    def _advance(self, conductance: Floats) -> None:
        shown = conductance[: self._header["planned"] - self._shown]
        self._shown += len(shown)
        if len(shown):
            self._writer.once_stored(partial(self._on_chunk, shown))
        if not self._on_rack:
            self._writer.settle()
        else:  # any pause would bend the lines of a flying scan
            self._writer.settle(0 if self._kept[TRACE] else _GLANCE_S)


def _holds(stage: Stage, patterns: Floats, axes: Columns, channels: Sequence[str]) -> bool:
    """Whether the stage is this batch, as far as it has come, and has read these channels."""
    readings = stage.readings
    columns = [(stage.volts, patterns)]
    columns += [(readings.signal(name), axes[name]) for name in axes]
    # Another machine may round the last bit of an amplitude differently.
    same = (np.allclose(old, new[: len(readings)], rtol=0, atol=1e-9) for old, new in columns)
    has_channels = not readings or readings.raw.keys() >= set(channels)
    return stage.planned == len(patterns) and has_channels and all(same)


def _period(places: list[Any]) -> int:
    """The length of a sweep's passes, in each of which no setpoint recurs; 0 if there is none."""
    points = np.ravel_multi_index(places, [place.max() + 1 for place in places])
    period = len(np.unique(points))
    if len(points) % period or not np.diff(np.sort(points.reshape(-1, period))).all():
        return 0
    return period


def _counts(stages: list[Stage]) -> dict[str, int]:
    parts = [part for stage in stages for part in (stage.readings, *stage.parts.values())]
    having = Counter(status for part in parts for status in part.status.tolist())
    return {
        "retried": having[Status.RETRIED],
        "remeasured": sum(stage.remeasured for stage in stages),
        "checks": sum(len(stage.parts.get(CHECKS, ())) for stage in stages),
        "fitted": having[Status.FITTED],
    }
