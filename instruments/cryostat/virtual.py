"""A whole virtual rack: servers, sample, log and faults."""

import threading
from bisect import insort
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from mesoq.errors import InputError
from mesoq.files import AnyPath, replacing
from mesoq.instruments.cryostat.cable import Cable
from mesoq.instruments.cryostat.device import Device
from mesoq.instruments.cryostat.faults import KINDS, LINK_FAULTS, SAMPLE_FAULTS, WRITE_FAULTS
from mesoq.instruments.cryostat.lockins import Lockin, Sr830, Sr860
from mesoq.instruments.cryostat.log import Change, breaches, open_log
from mesoq.instruments.cryostat.magnet import Ami430
from mesoq.instruments.cryostat.multimeter import Multimeter
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.instruments.cryostat.qdac2 import QDac2
from mesoq.instruments.cryostat.readout import Readout
from mesoq.instruments.cryostat.sample import Sample
from mesoq.instruments.cryostat.server import Server
from mesoq.instruments.cryostat.sources import Gs200
from mesoq.instruments.cryostat.station import (
    HEADING,
    axis_limits,
    differences,
    station_text,
)
from mesoq.instruments.cryostat.thermometer import Lakeshore372
from mesoq.instruments.cryostat.vxi11 import Vxi11Server
from mesoq.instruments.guard.board import find_boards
from mesoq.instruments.station.schema import checked

_LEAK_A = 1e-8


class VirtualCryostat(ExitStack):
    """Listens on 127.0.0.1 until it is closed. The keywords are those of ``CryostatOptions``.

    ``log`` gets a line ``time,gate,volts`` for each voltage that reaches the sample.
    """

    def __init__(self, log: AnyPath | None = None, **options: Any) -> None:
        super().__init__()
        chosen = self.options = checked(CryostatOptions, options, "cryostat")
        file = self.enter_context(open_log(Path(log))) if log else None
        self.sample = Sample(chosen, file)
        self.callback(self.sample.clock.stop)
        self._planned: list[tuple[int, str, str]] = []
        self._planning = threading.Lock()
        devices = _devices(self.sample)
        self.readout = next(device for device in devices.values() if isinstance(device, Readout))
        with self.sample.clock:
            self.sample.catch_up()  # loads the kernels, which would delay the first reply
        self.servers: dict[str, Server] = {}
        taken = {address for board in find_boards()[0] for address in board.resources}
        bus = threading.Lock() if chosen.transport == "gpib" else None
        for name, device in devices.items():
            if chosen.leftovers:
                device.carry_out(*device.leftovers)
            serve = (
                partial(Vxi11Server, bus=bus) if chosen.transport in device.transports else Server
            )
            one_client = chosen.one_client and name == "dac"
            server = serve(device, f"{chosen.seed} {name}", self._strike_due, one_client, taken)
            self.servers[name] = server
            self.callback(server.close)
        self.callback(self._dismiss_charges)

    @property
    def lockin(self) -> Lockin:
        """The lock-in that excites the sample and reads its current."""
        if not isinstance(self.readout, Lockin):
            raise InputError("the dc rack has no lock-in")
        return self.readout

    def _dismiss_charges(self) -> None:
        """On closing, no gate is left for a watcher to keep."""
        addresses = [server.address for server in self.servers.values()]
        for board in find_boards()[0]:
            if board.about["resources"][0] in addresses:
                board.requests.dismiss()

    def write_station(self, path: AnyPath) -> Path:
        """Write the station file in one piece, so that whoever waits for it can use it at once."""
        target = Path(path)
        try:
            if target.exists() and not target.read_bytes().startswith(HEADING.encode()):
                raise InputError(f"{target} exists and is no virtual cryostat's; name another file")
            with replacing(target) as draft:
                draft.write_text(station_text(self.options, self.servers), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
        return target

    def breaches_in(self, changes: list[Change]) -> list[str]:
        """Each line of this cryostat's log that breaks a limit of its station file."""
        options = self.options
        return breaches(
            changes,
            options.gate_range_V,
            options.max_step,
            options.slew,
            axis_limits(options),
            differences(options),
            start={"bias": options.first_bias_V},
        )

    def targets(self, kind: str) -> list[str]:
        """The instruments that a fault can strike, the likeliest first."""
        if kind not in KINDS:
            raise InputError(f"no fault is called {kind} (there are {', '.join(KINDS)})")
        devices = {name: server.device for name, server in self.servers.items()}
        if kind in WRITE_FAULTS:
            return [name for name, device in devices.items() if not isinstance(device, Readout)]
        if kind in (*LINK_FAULTS, *SAMPLE_FAULTS):
            return sorted(devices, key=lambda name: devices[name] is not self.readout)
        fit = [name for name, device in devices.items() if kind in device.faults]
        if kind == "own_reference":
            return [name for name in fit if name == "probes"]
        if kind == "unplugged" or kind.endswith("_trigger"):
            return fit if self.options.trigger_cable else []
        return fit[::-1] if kind == "phase" else fit

    def inject(self, kind: str, instrument: str | None = None, after: int = 0) -> None:
        """Cause a fault now, or ``after`` so many more readings."""
        fit = self.targets(kind)
        if not fit:
            raise InputError(f"this rack has nothing for the fault {kind}: {KINDS[kind]}")
        name = instrument or fit[0]
        if name not in fit:
            raise InputError(f"the fault {kind} needs one of {', '.join(fit)}, not {name}")
        with self._planning:
            insort(self._planned, (self.readout.readings + after, kind, name))
        self._strike_due()

    def heal(self) -> None:
        """End every lasting fault, and forget the planned ones. A charge jump stays."""
        with self._planning, self.sample.clock:
            self._planned.clear()
            self.sample.extra_leak = 0.0
            for server in self.servers.values():
                server.heal()
                server.device.heal()

    def _strike_due(self) -> None:
        with self._planning:
            while self._planned and self._planned[0][0] <= self.readout.readings:
                _, kind, name = self._planned.pop(0)
                with self.sample.clock:
                    self._strike(kind, self.servers[name])

    def _strike(self, kind: str, server: Server) -> None:
        if kind in LINK_FAULTS:
            server.suffer(kind)
        elif kind == "jump":
            self.sample.jump(self.options.jump_size)
        elif kind == "leak":
            self.sample.extra_leak = _LEAK_A
        else:
            if kind == "restart":
                server.lose_power()
            server.device.suffer(kind)


def _devices(sample: Sample) -> dict[str, Device]:
    """The rack's instruments by name: the sources, the readouts, and the rest."""
    options = sample.options
    is_sr860 = options.lockin == "sr860" if options.lockin else options.rack == "qdac2"
    model = Sr860 if is_sr860 else Sr830
    lockins = {}
    if options.rack != "dc":
        lockins["lockin"] = model(sample, excites=True)
    if options.four_terminals:
        lockins["probes"] = model(sample, excites=False)
    for column, channel in enumerate(options.channels, 1):
        lockins[f"{channel}_lockin"] = model(sample, excites=False, column=column)
    devices: dict[str, Device]
    if options.rack == "gs200":
        lines = range(options.gates + options.bias)
        devices = {f"dac{line + 1}": Gs200(sample, line) for line in lines}
    else:
        cable = Cable(sample.clock, list(lockins.values()) if options.trigger_cable else [])
        devices = {"dac": QDac2(sample, cable)}
    devices |= lockins
    if options.rack == "dc":
        devices["dmm"] = Multimeter(sample)
    devices["fridge"] = Lakeshore372(sample)
    if options.magnet:
        devices["magnet"] = Ami430(sample)
    return devices
