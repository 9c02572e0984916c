"""A sample in a cryostat, behind the gate sources, meters and magnets of a rack."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from qcodes.instrument import Instrument

from mesoq.errors import FaultError, InputError
from mesoq.instruments.backends.hardware import HardwareConductor
from mesoq.instruments.blocks import Block, ListLimits, Response, Trace
from mesoq.instruments.guard.axes import Axis, Stepped
from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.rack.addresses import place, wire
from mesoq.instruments.rack.bystanders import bystanders, last_known
from mesoq.instruments.rack.connections import Connections, is_virtual
from mesoq.instruments.rack.gs200 import Gs200
from mesoq.instruments.rack.link import SpacedCheck, together
from mesoq.instruments.rack.lists import Lists, Player
from mesoq.instruments.rack.meters import Meter, one_number, readable
from mesoq.instruments.rack.movers import Magnet, mover_for
from mesoq.instruments.rack.qdac2 import Qdac2Channel, sensor_problems
from mesoq.instruments.rack.readout import Readout
from mesoq.instruments.rack.settings import LabSettings, instrument_of
from mesoq.instruments.rack.sources import Source, delegates
from mesoq.instruments.readings import Reading
from mesoq.instruments.station.schema import Problems
from mesoq.typing import Floats

Value = TypeVar("Value")
_SOURCES: dict[str | None, type[Source]] = {"QDAC-II": Qdac2Channel, "GS2": Gs200}
_CONDITIONS_S = 3.0
_LINE_TIME_CONSTANTS = 5  # in extra_wait_s


class _Part(Generic[Value]):
    """A part of the rack that is built on first use, so that parking opens only its sources."""

    def __init__(self, build: Callable[[], Value]) -> None:
        self._build = build
        self._lock = threading.Lock()
        self._built: list[Value] = []

    def __call__(self) -> Value:
        if not self._built:
            with self._lock:
                try:
                    self._built = self._built or [self._build()]
                except InputError as error:
                    raise FaultError(str(error)) from error
        return self._built[0]


def _found_by(checks: Iterable[Callable[[], object]]) -> list[str]:
    """The problems that these checks return as a list, or raise."""
    found = []
    for check in checks:
        try:
            answer = check()
            found += answer if isinstance(answer, list) else []
        except (InputError, FaultError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, Problems) else error
            found += cause.problems if isinstance(cause, Problems) else [str(error)]
    return list(dict.fromkeys(found))


class LabConductor(HardwareConductor):
    """The backend for a real rack, through QCoDeS drivers. ``LabSettings`` has its keys."""

    Settings = LabSettings
    settings: LabSettings
    reads_follow_writes = True
    _shares_instruments = True

    @property
    def instruments(self) -> dict[str, Instrument]:
        """The drivers, by their names in the station file. They are not guarded."""
        return {name: connection.instrument for name, connection in self._rack.open.items()}

    # Opening

    def resources(self) -> list[str]:
        """The address of each instrument."""
        users: dict[str, str] = {}
        for name in self.settings.instrument_names:
            address = place(name, self.station)
            if users.setdefault(address, name) != name:
                raise InputError(f"{users[address]} and {name} are one instrument, at {address}")
        return list(users)

    def wires(self) -> dict[str, str]:
        """The address and the channel of each gate and stepped axis."""
        return {n: wire(output.source, self.station) for n, output in self.settings.stepped.items()}

    def connect(self, on_close: ExitStack) -> None:
        """Open every instrument at once; or, if ``tolerant``, each when it is first needed."""
        settings = self.settings
        self._rack = rack = Connections(self.station, settings.safe_to_open, self._role)
        on_close.callback(rack.close)
        self._paths = [output.source for output in settings.stepped.values()]
        self._sources = [_Part(partial(self._open_source, name)) for name in settings.stepped]
        self._readout = _Part(lambda: Readout(settings, rack, self._read_excitation))
        self._lag = _Part(self._open_output_filters)
        self._lists = _Part(self._open_lists)
        self._player = _Part(lambda: Player(self._lists(), self._readout()))
        self._sensors = {
            name: _Part(partial(self._reader, f"interlock {name}", lock.parameter, lock.unit))
            for name, lock in settings.interlocks.items()
        }
        self._add_channels({name: channel.unit for name, channel in settings.channels.items()})
        self._movers = {
            name: mover_for(name, axis, rack)
            for name, axis in settings.axes.items()
            if not axis.max_step
        }
        self._sensor_problems = _Part(self._open_sensor_checks)
        self._conditions: dict[str, dict[str, Any]] = {}
        if not self.tolerant and (failures := self._failures()):
            raise Problems(failures)

    def can_reopen(self) -> bool:
        """Whether the station file alone opens the sources and the interlocks' instruments."""
        return not any(map(self._rack.why_not_to_open, self.settings.guarded_instruments))

    def make_interlocks(self) -> list[Interlock]:
        """Those of the station file, and one on the quench flag of each magnet."""
        found = [
            Interlock(
                name,
                partial(lambda sensor: sensor()(), self._sensors[name]),
                lock.action,
                *lock.range,
                lock.unit,
                lock.interval_s,
                instrument=instrument_of(lock.parameter),
            )
            for name, lock in self.settings.interlocks.items()
        ]
        for name, mover in self._movers.items():
            if isinstance(mover, Magnet):
                supply = instrument_of(self.settings.axes[name].source)
                found.append(
                    Interlock(f"{name}_quench", mover.quenched, "park", 0, 0, instrument=supply)
                )
        return found

    def make_axes(self) -> list[Axis]:
        """The station's axes, each with its mover."""
        return [
            Axis(
                name,
                axis.unit,
                *axis.range,
                self._movers.get(name)
                or Stepped(axis.max_step or 0, axis.rate_per_s or 0, axis.park),
            )
            for name, axis in self.settings.axes.items()
        ]

    def _failures(self) -> list[str]:
        """Open whatever is not open yet, and say what could not be."""
        names = self.settings.instrument_names
        found = _found_by(partial(self._rack.start, name) for name in names)
        parts: list[Callable[[], object]] = [partial(self._rack.__getitem__, n) for n in names]
        parts += [*self._sources, self._readout, *self._sensors.values()]
        parts += [mover.verify_wiring for mover in self._movers.values()]
        parts += [self._player] if self.settings.trigger else []
        if "." in (path := self.settings.readout.excitation or ""):
            parts.append(partial(self._reader, "readout.excitation", path, "V"))
        return list(dict.fromkeys(found + _found_by(parts)))

    def _open_source(self, name: str) -> Source:
        outputs = self.settings.stepped
        connection = self._rack[outputs[name].source]
        source = _SOURCES.get(connection.model, Source)(name, outputs[name], connection)
        sharing = []
        for other, output in outputs.items():
            with suppress(InputError):  # which the other one reports
                if instrument_of(output.source) == instrument_of(outputs[name].source):
                    channel = delegates(connection.parameter(output.source))[-1]
                    sharing += [other] if channel is source.channel else []
        if len(sharing) > 1:  # whose limits hold is unknown, so neither may move it
            raise InputError(f"gates {' and '.join(sharing)} share one channel")
        return source

    def _open_output_filters(self) -> SpacedCheck[float]:
        sources = [source() for source in self._sources]
        links = [source.link for source in sources]
        return SpacedCheck(links, lambda: max(source.time_constant() for source in sources))

    def _open_sensor_checks(self) -> SpacedCheck[list[str]]:
        checks = [
            (name, lock, self._rack[lock.parameter])
            for name, lock in self.settings.interlocks.items()
            if self._rack[lock.parameter].model == "QDAC-II"
        ]
        links = [connection.link for *_, connection in checks]
        return SpacedCheck(links, lambda: [p for check in checks for p in sensor_problems(*check)])

    def _open_lists(self) -> Lists:
        assert self.settings.trigger
        gates = [source() for source in self._sources[: len(self.settings.gates)]]
        return Lists(gates, self.settings.trigger.port, self.unless_stopped)

    def _reader(self, title: str, path: str, unit: str | None) -> Callable[[], Floats]:
        parameter = readable(self._rack, path, title, unit)
        return partial(self._rack[path].link.call, lambda: np.asarray(parameter.get(), dtype=float))

    # The sources

    def source_of(self, gate: int) -> str:
        """The name of the instrument that drives the gate."""
        return instrument_of(self._paths[gate])

    def read_gate(self, gate: int) -> float:
        """The gate's voltage at the sample."""
        return self._sources[gate]().read()

    def write_gate(self, gate: int, volts: float) -> None:
        """Send one step, once."""
        self.send_step(gate, volts, lambda: None)

    def send_step(self, gate: int, volts: float, leaving: Callable[[], None]) -> None:
        """The step leaves only when its source's link is free."""
        self._sources[gate]().write(volts, leaving)

    def resolution(self, gate: int) -> float:
        """Of the gate's source, at the sample."""
        return self._sources[gate]().resolution

    def own_slew(self, gate: int) -> float:
        """The rate to which the source itself limits the gate."""
        return self._sources[gate]().own_slew()

    def write_refusal(self, gate: int) -> str | None:
        """An output that is off, a current source, or a list that plays."""
        return self._sources[gate]().refusal()

    def resynchronise(self) -> None:
        """Have each source prove that its replies are in step, before its next answer counts."""
        connections = self._rack.open
        for name in {instrument_of(path) for path in self._paths} & connections.keys():
            connections[name].link.distrust()

    def source_problems(self) -> list[str]:
        """Instruments that are not open, and sources and current sensors that are set wrongly."""

        def on(name: str) -> list[str]:  # so that a silent instrument is asked once
            gates = [gate for gate in range(len(self._paths)) if self.source_of(gate) == name]
            return [problem for gate in gates for problem in self._sources[gate]().problems()]

        checks = [partial(on, name) for name in dict.fromkeys(map(instrument_of, self._paths))]
        return _found_by([self._failures, *checks, lambda: self._sensor_problems()()])

    # The readout

    def settling_time(self) -> float:
        """Of the slowest meter and the slowest output filter, plus the station's extra wait."""
        readout = self._readout()
        wanted = self.settings.readout
        readout.begin()
        lag = -math.log(wanted.settle_to) * self._lag()()
        return lag + readout.settling_time() + wanted.extra_wait_s

    def read_out(self) -> Reading:
        """One checked reading, with the further channels beside it."""
        reading = self._readout().read()
        self._require_outputs()
        return reading

    def reading_share(self) -> float:
        """By the questions that the meters are asked."""
        return max(meter.reading_share for meter in self._readout().meters)

    def _channel_here(self, name: str) -> float:
        return self.reading().raw[name]

    def readout_problems(self) -> list[str]:
        """Instruments that are not open, and meters that are set wrongly."""
        checks = [self._failures, lambda: self._readout().problems()]
        if self.settings.trigger:
            checks.append(lambda: self._player().problems())
        return _found_by(checks)

    def reading_problems(self, reading: Reading) -> list[str]:
        """None: ``read_out`` has refused a wrong sign or phase, as it does at every reading."""
        return []

    def response(self) -> Response | None:
        """The slowest meter's filter and the lines', if every meter's is known."""
        self._readout().begin()
        if not (known := self._readout().filter()):
            return None
        lines = self.settings.readout.extra_wait_s / _LINE_TIME_CONSTANTS
        return Response(*known, line_s=self._lag()() + lines)

    def begin_trace(self) -> None:
        """Clear the meters' status, and see how they are set."""
        self._readout().begin()

    def read_unsettled(self) -> Reading:
        """One question to each meter, at once. The conductance is NaN where there is none."""
        return self._readout().sample()

    def end_trace(self) -> None:
        """Raise if a meter or a source has had trouble since ``begin_trace``."""
        self._readout().verify()
        self._readout().require_in_phase(self._readout().latest)
        self._require_outputs()

    def _require_outputs(self) -> None:
        sources = [source() for source in self._sources]
        for problems in together((s.link, s.output_problems) for s in sources if s.can_switch_off):
            for problem in problems:
                raise FaultError(problem)

    def _read_excitation(self) -> float:
        source = str(self.settings.readout.excitation)
        if "." in source:
            return one_number(self._reader("readout.excitation", source, "V")(), source).real
        return self.read_gate(list(self.settings.stepped).index(source))

    # Hardware-timed lists

    def list_limits(self) -> ListLimits | None:
        """What the QDAC-II can play, if the station declares a trigger cable."""
        if not self.settings.trigger:
            return None
        return self._player().limits(moving=int(np.count_nonzero(self.swing)))

    def play_list(self, block: Block, wait_until: Callable[[float], None]) -> Trace:
        """Play a checked block from the QDAC-II's lists into the lock-ins' buffers."""
        trace = self._player().play(block, wait_until)
        self._require_outputs()
        return trace

    def stop_lists(self) -> None:
        """Stop the lists where they are, whichever process started them."""
        if self.settings.trigger:
            self._lists().stop()

    # The record

    def raw_units(self) -> dict[str, str]:
        """The meters' signals and the further channels, each with its unit."""
        return self._signal_units() | self.channels

    def _signal_units(self) -> dict[str, str]:
        wanted = self.settings.readout
        if wanted.scale_e2_h:
            return dict.fromkeys("xy", "")
        units = dict.fromkeys("xy", "A" if wanted.gain_V_per_A == 1 else "V")
        return units | dict.fromkeys(["x_voltage", "y_voltage"] if wanted.voltage else [], "V")

    def describe(self) -> dict[str, Any]:
        """What a result says of the rack, with each instrument's identity."""
        identities = {
            name: connection.link.identity or type(connection.instrument).__name__
            for name, connection in self._rack.open.items()
        }
        virtual = any(map(is_virtual, identities.values()))
        return super().describe() | {"simulated": virtual, "instruments": identities}

    def hardware_conditions(self) -> dict[str, Any]:
        """The settings of the meters and sources, and what is known of other open instruments.

        An instrument that does not answer in time keeps what it said last, marked ``stale``.
        """
        sources = zip(self.settings.stepped, self._sources, strict=True)
        parts: dict[tuple[str, str], Meter | Source] = {
            **{("meters", meter.name): meter for meter in self._readout().meters},
            **{("sources", name): source() for name, source in sources},
        }
        asked = {key: p.link.start(p.conditions) for key, p in parts.items() if not p.link.is_dead}
        deadline = time.monotonic() + _CONDITIONS_S + 0.1 * len(asked)
        for group, name in parts:
            known = self._conditions.setdefault(group, {})
            job = asked.get((group, name))
            if job and job.wait(deadline - time.monotonic()) and not job.error:
                known[name] = job.result()
            else:
                known[name] = known.get(name, {}) | {"stale": True}
        for job in asked.values():
            job.cancel()
        others = {name: last_known(instrument) for name, instrument in self._bystanders().items()}
        return deepcopy(self._conditions) | {"other_instruments": others}

    def station_snapshot(self) -> dict[str, Any]:
        """The station as QCoDeS stores it with a run, with every open instrument."""
        snapshot = super().station_snapshot()
        for name, instrument in (self._bystanders() | self.instruments).items():
            snapshot["instruments"][name] = instrument.snapshot(update=False)
        return snapshot

    def _bystanders(self) -> dict[str, Instrument]:
        return bystanders(self.station, self.settings.instrument_names)
