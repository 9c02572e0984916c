"""A whole virtual rack: servers, sample, log and faults."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from mesoq.errors import InputError
from mesoq.instruments.cryostat.faults import KINDS, REPLY_FAULTS
from mesoq.instruments.cryostat.lockins import Lockin, Sr830, Sr860
from mesoq.instruments.cryostat.log import open_log
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.instruments.cryostat.sample import Sample
from mesoq.instruments.cryostat.server import Server
from mesoq.instruments.cryostat.sources import Dac, Device, Gs200, Lakeshore372, QDac2
from mesoq.instruments.cryostat.station import station_text
from mesoq.instruments.station.schema import checked

_UNLOCKED = 1 << 3


class VirtualCryostat:
    """Listens on 127.0.0.1 until it is closed. The keywords are those of ``CryostatOptions``.

    ``log`` gets a line ``time,gate,volts`` for each voltage that reaches the sample.
    """

    def __init__(self, log: str | os.PathLike[str] | None = None, **options: Any) -> None:
        self.options = checked(CryostatOptions, options, "cryostat")
        self._on_close = ExitStack()
        file = self._on_close.enter_context(open_log(Path(log))) if log else None
        self.sample = Sample(self.options, file)
        self._planned: list[tuple[int, str, str]] = []
        self._planning = threading.Lock()
        model = Sr860 if self.options.rack == "qdac2" else Sr830
        four = self.options.four_terminals
        self.lockin = model(self.sample, self.sample.current_signal, noisy=not four, excites=True)
        devices: dict[str, Device] = {"dac": QDac2(self.sample)}
        if self.options.rack == "gs200":
            devices = {f"dac{n + 1}": Gs200(self.sample, n) for n in range(self.options.gates)}
        devices["lockin"] = self.lockin
        if four:
            signal = self.sample.voltage_signal
            devices["probes"] = model(self.sample, signal, noisy=True, excites=False)
        devices["fridge"] = Lakeshore372(self.sample)
        self.servers = {
            name: Server(device, f"{self.options.seed} {name}", self._strike_as_planned)
            for name, device in devices.items()
        }
        for server in self.servers.values():
            self._on_close.callback(server.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._on_close.close()

    def write_station(self, path: str | os.PathLike[str]) -> Path:
        """In one piece, so that whoever waits for the file can use it at once."""
        target, text = Path(path), station_text(self.options, self.servers)
        draft = target.with_name(f"{target.name}.new")
        try:
            if target.exists() and not target.read_bytes().startswith(text[:30].encode()):
                raise InputError(f"{target} exists and is no virtual cryostat's; name another file")
            draft.write_text(text, encoding="utf-8")
            return draft.replace(target)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None

    def inject(self, kind: str, instrument: str | None = None, after: int = 0) -> None:
        """Cause a fault now, or ``after`` so many more readings."""
        if kind not in KINDS:
            raise InputError(f"no fault is called {kind} (there are {', '.join(KINDS)})")
        needs = {"stuck": Dac, "restart": Dac, "overload": Lockin, "unlock": Lockin}.get(kind)
        fit = [n for n, s in self.servers.items() if isinstance(s.device, needs or Device)]
        name = instrument or ("lockin" if "lockin" in fit else fit[0])
        if name not in fit:
            raise InputError(f"the fault {kind} needs one of {', '.join(fit)}, not {name}")
        with self._planning:
            self._planned = sorted([*self._planned, (self.lockin.readings + after, kind, name)])
        self._strike_as_planned()

    def _strike_as_planned(self) -> None:
        with self._planning:
            while self._planned and self._planned[0][0] <= self.lockin.readings:
                _, kind, name = self._planned.pop(0)
                self._strike(kind, self.servers[name])

    def _strike(self, kind: str, server: Server) -> None:
        device = server.device
        if kind in REPLY_FAULTS:
            server.faults.append(kind)
        elif kind == "silent":
            server.silent = True
        elif kind == "jump":
            self.sample.jump(self.options.jump_size)
        elif kind == "leak":
            self.sample.extra_leak = 1e-8
        elif kind == "warm":
            self.sample.temperature = 4.0
        elif isinstance(device, Lockin):
            device.spoil_next |= device.input_overload if kind == "overload" else _UNLOCKED
        elif isinstance(device, Dac) and kind == "stuck":
            device.stuck = True
        elif isinstance(device, Dac):
            server.hang_up()
            device.restart()
