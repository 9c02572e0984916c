"""A sample in a cryostat, behind gate sources and lock-ins."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from qcodes.instrument import Instrument

from mesoq.errors import FaultError, InputError
from mesoq.instruments.hardware import HardwareConductor
from mesoq.instruments.interlocks import Interlock
from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.opening import Connection, connect, place
from mesoq.instruments.rack.readout import read_conductance
from mesoq.instruments.rack.settings import LabInterlock, LabSettings
from mesoq.instruments.rack.sources import Source
from mesoq.instruments.readings import Floats, Reading
from mesoq.instruments.schema import Problems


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
        for name in self.settings.instrument_names:
            with self._collecting():
                connection = connect(name, self.station, on_close)
                connection.link.call(lambda: None)  # learns its identity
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
        source = Source(name, self.settings.gates[name], connection)
        for other, earlier in self._sources.items():
            if earlier.channel is source.channel:
                del self._sources[other]  # whose limits hold is unknown, so neither may move it
                raise InputError(f"gates {self.limits.names[other]} and {name} share one channel")
        self._sources[column] = source

    def _add_lockin(self, name: str, connection: Connection) -> None:
        self._lockins.append(Lockin(name, connection))

    def _add_interlock(self, name: str, wanted: LabInterlock, connection: Connection) -> None:
        parameter = connection.parameter(wanted.parameter)
        unit = getattr(parameter, "unit", "")
        if unit != wanted.unit:
            raise InputError(
                f"interlock {name}: {wanted.parameter} is in {unit!r}, not {wanted.unit!r}"
            )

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
        return slowest + readout.extra_wait_s

    def read_out(self) -> Reading:
        reading = read_conductance(self.settings.readout, self._lockins)
        for source in self._sources.values():
            for problem in source.disconnected():
                raise FaultError(problem)
        return reading

    def source_problems(self) -> list[str]:
        return self._failures + [p for source in self._sources.values() for p in source.problems()]

    def readout_problems(self) -> list[str]:
        readout = self.settings.readout
        direct = readout.lockin if readout.gain_V_per_A == 1 else None
        found = [lockin.problems(lockin.name == direct) for lockin in self._lockins]
        return self._failures + [problem for problems in found for problem in problems]

    def raw_units(self) -> dict[str, str]:
        return dict.fromkeys("xy", "A" if self.settings.readout.gain_V_per_A == 1 else "V")

    def describe(self) -> dict[str, Any]:
        identities = {
            name: connection.link.identity or type(connection.instrument).__name__
            for name, connection in self._connections.items()
        }
        virtual = any(",virtual" in identity for identity in identities.values())
        return super().describe() | {"simulated": virtual, "instruments": identities}

    def station_snapshot(self) -> dict[str, Any]:
        snapshot = super().station_snapshot()
        for name, instrument in self.instruments.items():
            snapshot["instruments"][name] = instrument.snapshot(update=False)
        return snapshot
