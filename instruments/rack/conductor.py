"""A sample in a cryostat, behind gate sources and lock-ins."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from qcodes.instrument import Instrument

from mesoq.errors import FaultError, InputError
from mesoq.instruments.backends.hardware import HardwareConductor
from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.guard.lock import claim
from mesoq.instruments.rack.addresses import place
from mesoq.instruments.rack.gs200 import Gs200
from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.opening import Connection, connect
from mesoq.instruments.rack.qdac2 import Qdac2Channel, sensor_problems
from mesoq.instruments.rack.readout import read_conductance
from mesoq.instruments.rack.settings import LabInterlock, LabSettings
from mesoq.instruments.rack.sources import Source
from mesoq.instruments.readings import Reading
from mesoq.instruments.station.schema import Problems
from mesoq.typing import Floats

_SOURCES: dict[str | None, type[Source]] = {"QDAC-II": Qdac2Channel, "GS2": Gs200}


def _is_virtual(identity: str) -> bool:
    return ",virtual" in identity


class LabConductor(HardwareConductor):
    Settings = LabSettings
    settings: LabSettings

    @property
    def instruments(self) -> dict[str, Instrument]:
        """The drivers, by their names in the station file. They are not guarded."""
        return {name: connection.instrument for name, connection in self._connections.items()}

    def resources(self) -> list[str]:
        users: dict[str, str] = {}
        for name in self.settings.instrument_names:
            address = place(name, self.station)
            if users.setdefault(address, name) != name:
                raise InputError(f"{users[address]} and {name} are one instrument, at {address}")
        return list(users)

    def connect(self, on_close: ExitStack) -> None:
        self._failures: list[str] = []
        self._connections: dict[str, Connection] = {}
        self._sources: dict[int, Source] = {}
        self._lockins: list[Lockin] = []
        self._watches: list[Interlock] = []
        self._sensor_checks: list[Callable[[], list[str]]] = []
        for name in self.settings.instrument_names:
            with self._collecting():
                connection = connect(name, self.station, on_close)
                connection.link.call(lambda: None)  # learns its identity
                if connection.model in _SOURCES and not _is_virtual(connection.link.identity):
                    # Its serial number is the same over LAN, USB and GPIB, and under any alias.
                    on_close.enter_context(claim(connection.link.identity))
                self._connections[name] = connection
        for column, (name, gate) in enumerate(self.settings.gates.items()):
            self._build(gate.source, partial(self._add_source, column, name))
        for name in self.settings.readout.lockins:
            self._build(name, partial(self._add_lockin, name))
        for name, interlock in self.settings.interlocks.items():
            self._build(interlock.parameter, partial(self._add_interlock, name, interlock))
        if self._failures and not self.tolerant:
            raise Problems(self._failures)

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except (InputError, FaultError) as error:
            self._failures += error.problems if isinstance(error, Problems) else [str(error)]

    def _build(self, path: str, add: Callable[[Connection], None]) -> None:
        if connection := self._connections.get(path.split(".")[0]):
            with self._collecting():
                add(connection)

    def _add_source(self, column: int, name: str, connection: Connection) -> None:
        kind = _SOURCES.get(connection.model, Source)
        source = kind(name, self.settings.gates[name], connection)
        for other, earlier in self._sources.items():
            if earlier.channel is source.channel:
                del self._sources[other]  # whose limits hold is unknown, so neither may move it
                raise InputError(f"gates {self.limits.names[other]} and {name} share one channel")
        self._sources[column] = source

    def _add_lockin(self, name: str, connection: Connection) -> None:
        readout = self.settings.readout
        in_amperes = name == readout.lockin and readout.gain_V_per_A == 1
        self._lockins.append(Lockin(name, connection, in_amperes))

    def _add_interlock(self, name: str, wanted: LabInterlock, connection: Connection) -> None:
        parameter = connection.parameter(wanted.parameter)
        unit = getattr(parameter, "unit", "")
        if unit != wanted.unit:
            raise InputError(
                f"interlock {name}: {wanted.parameter} is in {unit!r}, not {wanted.unit!r}"
            )
        if connection.model == "QDAC-II":
            self._sensor_checks.append(partial(sensor_problems, name, wanted, connection))

        def read() -> Floats:
            return connection.link.call(lambda: np.asarray(parameter.get(), dtype=float))

        self._watches.append(
            Interlock(name, read, wanted.action, *wanted.range, unit, wanted.interval_s)
        )

    def make_interlocks(self) -> list[Interlock]:
        return self._watches

    def _source(self, gate: int) -> Source:
        if gate not in self._sources:
            raise FaultError(self._failures[0])
        return self._sources[gate]

    def read_gate(self, gate: int) -> float:
        return self._source(gate).read()

    def write_gate(self, gate: int, volts: float) -> None:
        self._source(gate).write(volts)

    def resolution(self, gate: int) -> float:
        return self._sources[gate].resolution if gate in self._sources else 0.0

    def resynchronise(self) -> None:
        for gate in self.settings.gates.values():
            if connection := self._connections.get(gate.source.split(".")[0]):
                connection.link.distrust()

    def settling_time(self) -> float:
        readout = self.settings.readout
        for lockin in self._lockins:
            lockin.begin()
        slowest = max(lockin.setup.settling_time(readout.settle_to) for lockin in self._lockins)
        lag = max(source.settling_time(readout.settle_to) for source in self._sources.values())
        return lag + slowest + readout.extra_wait_s

    def read_out(self) -> Reading:
        reading = read_conductance(self.settings.readout, self._lockins)
        for source in self._sources.values():
            for problem in source.output_problems():
                raise FaultError(problem)
        return reading

    def source_problems(self) -> list[str]:
        checks = [source.problems for source in self._sources.values()] + self._sensor_checks
        return self._failures + [problem for check in checks for problem in check()]

    def readout_problems(self) -> list[str]:
        return self._failures + [p for lockin in self._lockins for p in lockin.problems()]

    def raw_units(self) -> dict[str, str]:
        return dict.fromkeys("xy", "A" if self.settings.readout.gain_V_per_A == 1 else "V")

    def describe(self) -> dict[str, Any]:
        identities = {
            name: connection.link.identity or type(connection.instrument).__name__
            for name, connection in self._connections.items()
        }
        virtual = any(map(_is_virtual, identities.values()))
        return super().describe() | {"simulated": virtual, "instruments": identities}

    def station_snapshot(self) -> dict[str, Any]:
        snapshot = super().station_snapshot()
        for name, instrument in self.instruments.items():
            snapshot["instruments"][name] = instrument.snapshot(update=False)
        return snapshot
