"""Opening the instruments that a conductor names, side by side and without writing to any."""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from qcodes.instrument import Instrument, VisaInstrument
from qcodes.parameters import ParameterBase

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard.lock import claim
from mesoq.instruments.guard.threads import Job
from mesoq.instruments.rack.addresses import canonical, place
from mesoq.instruments.rack.drivers import model_of, open_driver, timeout_of, why_not_to_open
from mesoq.instruments.rack.gpib import PollingWriter, is_on_a_bus
from mesoq.instruments.rack.link import Link
from mesoq.instruments.rack.settings import instrument_of
from mesoq.instruments.station.file import StationFile
from mesoq.instruments.station.loading import apply_options, class_named, find_parameter
from mesoq.instruments.station.qcodes_internals import intercepting, replaced

_LOCKED_BY_SERIAL_NUMBER = ("QDAC-II", "GS2")
_OPENING_S = 10.0  # six of these may pass before a constructor counts as hung


def is_virtual(identity: str) -> bool:
    """Whether this answer to ``*IDN?`` comes from ``mesoq cryostat``."""
    return ",virtual" in identity.lower()


@dataclass(frozen=True)
class Connection:
    """An open driver, and the link through which mesoq must use it."""

    instrument: Instrument
    link: Link
    model: str | None

    def parameter(self, path: str) -> ParameterBase:
        """The driver's parameter at ``path``, which begins with the instrument's name."""
        return find_parameter(self.instrument, path)


class Connections:
    """The instruments of a station, each opened when it is first asked for, on its own link.

    One that the user has opened already is shared, and stays open.
    """

    def __init__(self, station: StationFile, vouched: Collection[str]) -> None:
        self._station, self._vouched = station, vouched
        self._lock = threading.Lock()
        self._started: dict[str, tuple[Link, Job[Connection]]] = {}
        self._undo: dict[str, ExitStack] = {}
        self._shared: set[str] = set()
        self._closed = False

    def __getitem__(self, path: str) -> Connection:
        """The connection to the instrument that a name or a parameter's path begins with."""
        link, opening = self.start(instrument_of(path))
        return link.result(opening)

    @property
    def open(self) -> dict[str, Connection]:
        """Those that are open by now."""
        started = list(self._started.items())
        return {name: job.result() for name, (_, job) in started if job.done and not job.error}

    def start(self, name: str) -> tuple[Link, Job[Connection]]:
        """Begin to open an instrument, unless that has been done."""
        with self._lock:
            if name not in self._started:
                if self._closed:
                    raise FaultError(f"{name} is closed")
                shared = self.users_own(name)
                driver = type(shared) if shared else self._driver_to_open(name)
                link, undo = Link(name, _OPENING_S), ExitStack()
                self._undo[name] = undo
                self._shared |= {name} if shared else set()
                opening = partial(self._open, driver, shared, link, undo)
                self._started[name] = link, link.submit(opening)
            return self._started[name]

    def model(self, name: str) -> str | None:
        """The model of an instrument, without opening it."""
        shared = self.users_own(name)
        return model_of(type(shared) if shared else self._driver(name))

    def why_not_to_open(self, name: str) -> str | None:
        """Why the station file alone does not suffice to open an instrument."""
        try:
            self._driver_to_open(name)
        except InputError as error:
            return str(error)
        return None

    def users_own(self, name: str) -> Instrument | None:
        """The instrument of this entry, if the user has opened it under the entry's name."""
        if not Instrument.exist(name):
            return None
        instrument = Instrument.find_instrument(name)
        if name not in self._station.entries:  # as in a notebook that constructs it by hand
            return instrument
        if not isinstance(instrument, self._driver(name)):
            return None
        if isinstance(instrument, VisaInstrument):
            same = canonical(str(instrument.address)) == place(name, self._station)
            return instrument if same else None
        return instrument

    def close(self) -> None:
        """Close what was opened here, and give back what was shared."""
        with self._lock:
            self._closed = True
        with ExitStack() as every:
            for name, (link, opening) in list(self._started.items()):
                # The opening of a silent instrument ends only later.
                every.callback(opening.then, self._undo[name].close)
                every.callback(link.close, hang_up=name not in self._shared)

    def _driver(self, name: str) -> type[Instrument]:
        return class_named(self._station.entry(name).class_path, Instrument)

    def _driver_to_open(self, name: str) -> type[Instrument]:
        driver, entry = self._driver(name), self._station.entry(name)
        if reason := why_not_to_open(name, driver, entry, self._vouched):
            raise InputError(reason)
        timeout_of(name, entry.arguments)
        return driver

    def _open(
        self, driver: type[Instrument], shared: Instrument | None, link: Link, undo: ExitStack
    ) -> Connection:
        name, model = link.name, model_of(driver)
        if shared:
            instrument = shared
            _put_off_closing(instrument, undo)
        else:
            instrument = open_driver(name, driver, self._station.entry(name))
            undo.callback(instrument.close)
            apply_options(instrument, name, self._station.entry(name))
            link.before_each = self._second_driver_takes_turns(link, undo)
        handle = instrument.visa_handle if isinstance(instrument, VisaInstrument) else None
        given = self._station.entry(name).arguments if name in self._station.entries else {}
        timeout = timeout_of(name, {"timeout": handle.timeout / 1000} if handle else given)
        if handle and is_on_a_bus(handle.resource_name):
            undo.enter_context(replaced(handle, {"write_raw": PollingWriter(handle)}))
        undo.enter_context(intercepting(instrument, link.in_turn))
        link.attach(handle, model, timeout)
        link.call(lambda: None)  # learns its identity
        if model in _LOCKED_BY_SERIAL_NUMBER and not is_virtual(link.identity):
            # That number is the same over LAN, USB and GPIB, and under any alias.
            undo.enter_context(claim(link.identity))
        return Connection(instrument, link, model)

    def _second_driver_takes_turns(self, link: Link, undo: ExitStack) -> Callable[[], None]:
        """The user may load the same entry later, and on GPIB both would share one reply queue."""
        met: list[Instrument] = []

        def look() -> None:
            if Instrument.exist(link.name) and Instrument.find_instrument(link.name) not in met:
                met.append(Instrument.find_instrument(link.name))
                with suppress(InputError):
                    if second := self.users_own(link.name):
                        undo.enter_context(intercepting(second, link.in_turn))

        return look


def _put_off_closing(instrument: Instrument, undo: ExitStack) -> None:
    """If the user closes a shared instrument, it leaves QCoDeS's list but serves until the end.

    ``Instrument.close_all`` would otherwise close a source before its gates are parked.
    """
    close, afterwards = instrument.close, undo.enter_context(ExitStack())

    def close_later() -> None:
        instrument.remove_instance(instrument)
        afterwards.pop_all()
        afterwards.callback(close)

    undo.enter_context(replaced(instrument, {"close": close_later}))
