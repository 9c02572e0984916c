"""A sample in a cryostat, behind the gate sources, meters and magnets of a rack."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial, wraps
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np
from qcodes.instrument import Instrument
from qcodes.parameters import ParameterBase

from mesoq.errors import FaultError, InputError
from mesoq.files import Json
from mesoq.instruments.backends.hardware import HardwareConductor
from mesoq.instruments.blocks import Block, ListLimits, Response, Trace
from mesoq.instruments.guard.axes import Axis, Stepped
from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.rack.addresses import place, wire
from mesoq.instruments.rack.bystanders import bystanders, last_known
from mesoq.instruments.rack.connections import Connections, is_virtual
from mesoq.instruments.rack.gs200 import Gs200
from mesoq.instruments.rack.link import Link, SpacedCheck, together
from mesoq.instruments.rack.lists import Lists, Player, Waiting
from mesoq.instruments.rack.meters import Meter
from mesoq.instruments.rack.movers import Magnet, mover_for
from mesoq.instruments.rack.qdac2 import Qdac2Channel, sensor_problems
from mesoq.instruments.rack.readout import Readout
from mesoq.instruments.rack.settings import LabSettings, instrument_of
from mesoq.instruments.rack.sources import Source
from mesoq.instruments.readings import Reading
from mesoq.instruments.station.schema import Problems, problems_in
from mesoq.typing import Floats

Method = TypeVar("Method", bound=Callable[..., Any])
_SOURCES: dict[str | None, type[Source]] = {"QDAC-II": Qdac2Channel, "GS2": Gs200}
_CONDITIONS_S = 3.0  # for the instruments to tell their settings...
_CONDITION_S = 0.1  # ...and this more for each meter and source
_LINE_TIME_CONSTANTS = 5  # in extra_wait_s


def _on_first_use(build: Method) -> Method:
    """For a part of the rack, which is built once and late, so that parking opens only sources."""

    @wraps(build)
    def part(self: "LabConductor", *arguments: object) -> object:
        key = build, arguments
        if key not in self._parts:
            with self._building[key]:
                try:
                    if key not in self._parts:  # or another thread was quicker
                        self._parts[key] = build(self, *arguments)
                except InputError as error:
                    raise FaultError(str(error)) from error
        return self._parts[key]

    return cast(Method, part)


def _found_by(checks: Iterable[Callback]) -> list[str]:
    """The problems that these checks return as a list, or raise."""
    found = []
    for check in checks:
        try:
            answer = check()
            found += answer if isinstance(answer, list) else []
        except (InputError, FaultError) as error:
            found += problems_in(
                error.__cause__ if isinstance(error.__cause__, Problems) else error
            )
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
        self._rack = Connections(self.station, settings.safe_to_open, self._role)
        on_close.callback(self._rack.close)
        self._outputs = list(settings.stepped.items())
        self._gates_on: dict[str, list[int]] = {}  # each source
        for gate in range(len(self._outputs)):
            self._gates_on.setdefault(self.source_of(gate), []).append(gate)
        self._parts: dict[object, object] = {}
        self._building: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._add_channels({name: channel.unit for name, channel in settings.channels.items()})
        self._movers = {
            name: mover_for(name, axis, self._rack)
            for name, axis in settings.axes.items()
            if not axis.max_step
        }
        self._conditions: dict[str, Json] = {}
        if not self.tolerant and (failures := self._failures()):
            raise Problems(failures)

    def can_reopen(self) -> bool:
        """Whether the station file alone opens the sources and the interlocks' instruments."""
        names = self.settings.guarded_instruments
        return not _found_by(partial(self._rack.driver_to_open, name) for name in names)

    def make_interlocks(self) -> list[Interlock]:
        """Those of the station file, and one on the quench flag of each magnet."""
        found = [
            Interlock(
                name,
                partial(self._read_sensor, name),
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

    def unwatched_gates(self) -> list[str]:
        """Those without a current sensor, if every such sensor is on another gate's channel."""
        rack, settings = self._rack, self.settings
        locks = [lock for lock in settings.interlocks.values() if lock.unit == "A"]
        sensed = {rack.original(lock.parameter).instrument for lock in locks}
        channels = {n: rack.original(gate.source).instrument for n, gate in settings.gates.items()}
        if sensed.difference(channels.values()):  # a sensor elsewhere may see any gate's current
            return []
        return [name for name, channel in channels.items() if channel not in sensed]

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
        parts: list[Callback] = [partial(self._rack.__getitem__, name) for name in names]
        parts += [partial(self._source, gate) for gate in range(len(self._outputs))]
        parts.append(self._readout)
        parts += [partial(self._sensor, name) for name in self.settings.interlocks]
        parts += [mover.verify_wiring for mover in self._movers.values()]
        if self.settings.trigger:
            parts.append(self._player)
        if path := self.settings.readout.excitation_parameter:
            parts.append(partial(self._rack.readable, path, "readout.excitation", "V"))
        return list(dict.fromkeys(found + _found_by(parts)))

    @_on_first_use
    def _source(self, gate: int) -> Source:
        name, output = self._outputs[gate]
        rack = self._rack
        source = _SOURCES.get(rack[output.source].model, Source)(name, output, rack)
        sharing = []
        for other, its in self._outputs:
            with suppress(InputError):  # which the other one reports
                is_beside = instrument_of(its.source) == self.source_of(gate)
                if is_beside and rack.original(its.source) is rack.original(output.source):
                    sharing.append(other)
        if len(sharing) > 1:  # whose limits hold is unknown, so neither may move it
            raise InputError(f"gates {' and '.join(sharing)} share one channel")
        return source

    @_on_first_use
    def _sources(self) -> list[Source]:
        return list(map(self._source, range(len(self._outputs))))

    @_on_first_use
    def _output_lag(self) -> SpacedCheck[float]:
        sources = self._sources()
        links = [source.link for source in sources]
        return SpacedCheck(links, lambda: max(source.time_constant() for source in sources))

    @_on_first_use
    def _readout(self) -> Readout:
        return Readout(self.settings, self._rack, self._read_excitation)

    @_on_first_use
    def _lists(self) -> Lists:
        assert self.settings.trigger
        gates = list(map(self._source, range(len(self.settings.gates))))
        return Lists(gates, self.settings.trigger.port, self.unless_stopped, self.without_handover)

    @_on_first_use
    def _player(self) -> Player:
        return Player(self._lists(), self._readout())

    @_on_first_use
    def _sensor(self, name: str) -> tuple[Link, ParameterBase]:
        lock = self.settings.interlocks[name]
        parameter = self._rack.readable(lock.parameter, f"interlock {name}", lock.unit)
        return self._rack[lock.parameter].link, parameter

    def _read_sensor(self, name: str) -> Floats:
        link, parameter = self._sensor(name)
        return link.call(lambda: np.asarray(parameter.get(), dtype=float))

    @_on_first_use
    def _sensor_check(self) -> SpacedCheck[list[str]]:
        rack = self._rack
        locks = {
            name: lock
            for name, lock in self.settings.interlocks.items()
            if rack[lock.parameter].model == "QDAC-II" and lock.unit == "A"
        }
        links = [rack[lock.parameter].link for lock in locks.values()]
        return SpacedCheck(
            links, lambda: [p for each in locks.items() for p in sensor_problems(*each, rack)]
        )

    # The sources

    def source_of(self, gate: int) -> str:
        """The name of the instrument that drives the gate."""
        _, output = self._outputs[gate]
        return instrument_of(output.source)

    def read_gate(self, gate: int) -> float:
        """The gate's voltage at the sample."""
        return self._source(gate).read()

    def write_gate(self, gate: int, volts: float) -> None:
        """Send one step, once."""
        self.send_step(gate, volts, lambda: None)

    def send_step(self, gate: int, volts: float, leaving: Callback) -> None:
        """The step leaves only when its source's link is free."""
        self._source(gate).write(volts, leaving)

    def resolution(self, gate: int) -> float:
        """Of the gate's source, at the sample."""
        return self._source(gate).resolution

    def own_slew(self, gate: int) -> float:
        """The rate to which the source itself limits the gate."""
        return self._source(gate).own_slew()

    def write_refusal(self, gate: int) -> str | None:
        """An output that is off, a current source, or a list that plays."""
        return self._source(gate).refusal()

    def resynchronise(self) -> None:
        """Have each source prove that its replies are in step, before its next answer counts."""
        for name, connection in self._rack.open.items():
            if name in self._gates_on:
                connection.link.distrust()

    def source_problems(self) -> list[str]:
        """Instruments that are not open, and sources and current sensors that are set wrongly."""

        def of(gates: list[int]) -> list[str]:  # so that a silent instrument is asked once
            return [problem for gate in gates for problem in self._source(gate).problems()]

        checks = [partial(of, gates) for gates in self._gates_on.values()]
        return _found_by([self._failures, *checks, lambda: self._sensor_check()()])

    # The readout

    def settling_time(self) -> float:
        """Of the slowest meter and the slowest output filter, plus the station's extra wait."""
        readout = self._readout()
        wanted = self.settings.readout
        readout.begin()
        lag = -math.log(wanted.settle_to) * self._output_lag()()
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
        return Response(*known, line_s=self._output_lag()() + lines)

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
        asked = [(s.link, s.output_problems) for s in self._sources() if s.can_switch_off]
        for problem in chain(*together(asked)):
            raise FaultError(problem)

    def _read_excitation(self) -> float:
        wanted = self.settings.readout
        if wanted.excitation_parameter:
            return self._rack.number(wanted.excitation_parameter)
        return self.read_gate(list(self.settings.stepped).index(str(wanted.excitation)))

    # Hardware-timed lists

    def list_limits(self) -> ListLimits | None:
        """What the QDAC-II can play, if the station declares a trigger cable."""
        if not self.settings.trigger:
            return None
        return self._player().limits(moving=int(np.count_nonzero(self.swing)))

    def play_list(self, block: Block, wait_until: Waiting) -> Trace:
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
        wanted = self.settings.readout
        unit = "A" if wanted.gain_V_per_A == 1 else "V"
        units = dict.fromkeys("xy", "" if wanted.scale_e2_h else unit)
        if wanted.voltage:
            units |= {"x_voltage": "V", "y_voltage": "V"}
        return units | self.channels

    def describe(self) -> Json:
        """What a result says of the rack, with each instrument's identity."""
        identities = {
            name: connection.link.identity or type(connection.instrument).__name__
            for name, connection in self._rack.open.items()
        }
        virtual = any(map(is_virtual, identities.values()))
        return super().describe() | {"simulated": virtual, "instruments": identities}

    def hardware_conditions(self) -> Json:
        """The settings of the meters and sources, and what is known of other open instruments.

        An instrument that does not answer in time keeps what it said last, marked ``stale``.
        """
        parts: dict[str, dict[str, Meter | Source]] = {
            "meters": {meter.name: meter for meter in self._readout().meters},
            "sources": dict(zip(self.settings.stepped, self._sources(), strict=True)),
        }
        jobs = {}
        for group, members in parts.items():
            known = self._conditions.setdefault(group, {})
            for name, part in members.items():
                known[name] = known.get(name, {}) | {"stale": True}
                if not part.link.is_dead:
                    jobs[group, name] = part.link.start(part.conditions)
        deadline = time.monotonic() + _CONDITIONS_S + _CONDITION_S * len(jobs)
        for (group, name), job in jobs.items():
            if job.wait(deadline - time.monotonic()) and not job.error:
                self._conditions[group][name] = job.result()
            job.cancel()
        others = {name: last_known(instrument) for name, instrument in self._bystanders().items()}
        return deepcopy(self._conditions) | {"other_instruments": others}

    def station_snapshot(self) -> Json:
        """The station as QCoDeS stores it with a run, with every open instrument."""
        snapshot = super().station_snapshot()
        for name, instrument in (self._bystanders() | self.instruments).items():
            snapshot["instruments"][name] = instrument.snapshot(update=False)
        return snapshot

    def _bystanders(self) -> dict[str, Instrument]:
        return bystanders(self.station, self.settings.instrument_names)
