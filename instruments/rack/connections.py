"""Opening the instruments that a conductor names, side by side and without writing to any."""

import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qcodes.instrument import Instrument, VisaInstrument
from qcodes.parameters import ParameterBase

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard.lifecycle import Role
from mesoq.instruments.guard.lock import claim
from mesoq.instruments.guard.threads import Callback, Job
from mesoq.instruments.rack.addresses import canonical, place
from mesoq.instruments.rack.drivers import model_of, open_driver, require_harmless, timeout_of
from mesoq.instruments.rack.gpib import PollingWriter, is_on_a_bus
from mesoq.instruments.rack.link import Link
from mesoq.instruments.rack.parameters import delegates, one_number, unit_of
from mesoq.instruments.rack.settings import instrument_of
from mesoq.instruments.station.file import CheckedEntry, StationFile
from mesoq.instruments.station.loading import apply_options, class_named, find_parameter
from mesoq.instruments.station.qcodes_internals import connection_of, intercepting, replaced

_LOCKED_BY_SERIAL_NUMBER = ("QDAC-II", "GS2")
_OPENING_S = 10.0  # six of these may pass before a constructor counts as hung
_FREEING_S = 2.0  # for an instrument that takes one client to notice that the last one has gone


def is_virtual(identity: str) -> bool:
    """Whether this answer to ``*IDN?`` comes from ``mesoq cryostat``."""
    return ",virtual" in identity.lower()


@dataclass(frozen=True)
class Connection:
    """An open driver, and the link through which mesoq must use it."""

    instrument: Instrument
    link: Link
    model: str | None


@dataclass
class _Opening:
    """An instrument that this process has begun to open, and the conductors that use it."""

    link: Link
    job: Job[Connection]
    undo: ExitStack
    entry: CheckedEntry | None  # None for one that the user has opened
    users: set["Connections"]


# By address: many an instrument takes one client, and on a bus two would cross their replies.
_openings: dict[str, _Opening] = {}
_lock = threading.RLock()


class Connections:
    """The instruments of a station, each opened when it is first asked for, on its own link.

    One that the user or another conductor has opened already is shared. Those of a charge, which
    a ``role`` other than the owner's opens, are tried again for as long as they fail.
    """

    def __init__(self, station: StationFile, vouched: Collection[str], role: Role) -> None:
        self._station = station
        self._vouched = vouched
        self._role = role
        self._started: dict[str, _Opening] = {}
        self._closed = False

    def __getitem__(self, path: str) -> Connection:
        """The connection to the instrument that a name or a parameter's path begins with."""
        deadline = time.monotonic() + _FREEING_S
        while True:
            opening = self.start(instrument_of(path))
            try:
                return opening.link.result(opening.job)
            except (InputError, FaultError):
                if self._role is Role.OWNER or self._closed or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def parameter(self, path: str) -> ParameterBase:
        """The driver's parameter at ``path``, which begins with the instrument's name."""
        return find_parameter(self[path].instrument, path)

    def original(self, path: str) -> ParameterBase:
        """The parameter that the one at ``path`` stands for in the end, which may be itself."""
        return delegates(self.parameter(path))[-1]

    def readable(self, path: str, title: str = "", unit: str | None = None) -> ParameterBase:
        """The parameter at ``path``, which must be gettable, and in ``unit`` if that is given."""
        parameter = self.parameter(path)
        named = f"{title}: {path}" if title else path
        if unit not in (None, unit_of(parameter)):
            raise InputError(f"{named} is in {unit_of(parameter)!r}, not {unit!r}")
        if not parameter.gettable:
            raise InputError(f"{named} cannot be read")
        return parameter

    def number(self, path: str) -> float:
        """The value of the parameter at ``path``, asked afresh."""
        parameter = self.parameter(path)
        return self[path].link.call(lambda: one_number(parameter.get(), path).real)

    @property
    def open(self) -> dict[str, Connection]:
        """Those that are open by now."""
        jobs = [(name, opening.job) for name, opening in list(self._started.items())]
        return {name: job.result() for name, job in jobs if job.done and not job.error}

    def start(self, name: str) -> _Opening:
        """Begin to open an instrument, unless that has been done."""
        opening = self._started.get(name)
        if opening and (self._role is Role.OWNER or not opening.job.error):
            return opening
        address = place(name, self._station)
        with _lock:
            if self._closed:
                raise FaultError(f"{name} is closed")
            if self._started.get(name) is opening:  # or another thread was quicker
                if opening:
                    self._leave(opening)
                self._started[name] = self._join(name, address)
            return self._started[name]

    def model(self, name: str) -> str | None:
        """The model of an instrument, without opening it."""
        shared = self.opened_by_the_user(name)
        return model_of(type(shared) if shared else self._driver(name))

    def driver_to_open(self, name: str) -> type[Instrument]:
        """An entry's driver. Raises unless the station file alone suffices to open it."""
        driver = self._driver(name)
        require_harmless(name, driver, self._station.entry(name), self._vouched)
        return driver

    def opened_by_the_user(self, name: str) -> Instrument | None:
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
        """Close what no other conductor uses, and give back what the user had opened."""
        with _lock, ExitStack() as every:
            self._closed = True
            for opening in self._started.values():
                every.callback(self._leave, opening)

    def _join(self, name: str, address: str) -> _Opening:
        opening = _openings.get(address)
        if not opening or not opening.users or opening.job.error:
            shared = self.opened_by_the_user(name)
            driver = type(shared) if shared else self.driver_to_open(name)
            link = Link(name, _OPENING_S)
            undo = ExitStack()
            job = link.submit(partial(self._open, driver, shared, link, undo))
            entry = None if shared else self._station.entry(name)
            opening = _openings[address] = _Opening(link, job, undo, entry, set())
        elif opening.entry and name in self._station.entries:
            _add_parameters(opening, name, self._station.entry(name))
        opening.users.add(self)
        return opening

    def _leave(self, opening: _Opening) -> None:
        opening.users.discard(self)
        if not opening.users:
            try:
                opening.link.close(hang_up=bool(opening.entry))
            finally:
                opening.job.then(opening.undo.close)  # a silent instrument's opening ends later

    def _driver(self, name: str) -> type[Instrument]:
        return class_named(self._station.entry(name).class_path, Instrument)

    def _open(
        self, driver: type[Instrument], shared: Instrument | None, link: Link, undo: ExitStack
    ) -> Connection:
        name = link.name
        model = model_of(driver)
        if shared:
            instrument = shared
            _put_off_closing(instrument, undo)
        else:
            entry = self._station.entry(name)
            instrument = open_driver(name, driver, entry)
            undo.callback(instrument.close)
            apply_options(instrument, name, entry)
            link.before_each = self._second_driver_takes_turns(link, undo)
        handle = instrument.visa_handle if isinstance(instrument, VisaInstrument) else None
        given = self._station.entry(name).arguments if name in self._station.entries else {}
        timeout = timeout_of(name, {"timeout": handle.timeout / 1000} if handle else given)
        if handle and is_on_a_bus(handle.resource_name):
            undo.enter_context(replaced(handle, {"write_raw": PollingWriter(handle)}))
        undo.enter_context(intercepting(instrument, link.in_turn))
        link.attach(handle, model, timeout)
        link.call(lambda: None)  # learns its identity
        is_real_source = model in _LOCKED_BY_SERIAL_NUMBER and not is_virtual(link.identity)
        if is_real_source and self._role is not Role.WATCHER:
            # That number is the same over LAN, USB and GPIB, and under any alias.
            undo.enter_context(claim(link.identity))
        return Connection(instrument, link, model)

    def _second_driver_takes_turns(self, link: Link, undo: ExitStack) -> Callback:
        """The user may load the same entry later, and on GPIB both would share one reply queue."""
        met: list[Instrument] = []

        def look() -> None:
            if Instrument.exist(link.name) and Instrument.find_instrument(link.name) not in met:
                met.append(Instrument.find_instrument(link.name))
                with suppress(InputError):
                    if second := self.opened_by_the_user(link.name):
                        undo.enter_context(intercepting(second, link.in_turn))

        return look


def _add_parameters(opening: _Opening, name: str, entry: CheckedEntry) -> None:
    """Give an open driver the names that a second station file has for its parameters."""
    assert opening.entry
    first = opening.entry
    added = entry.add_parameters
    new = {key: options for key, options in added.items() if key not in first.add_parameters}
    merged = first.model_copy(update={"add_parameters": first.add_parameters | new})
    is_alike = (entry.class_path, entry.parameters) == (first.class_path, first.parameters)
    if not (is_alike and added.items() <= merged.add_parameters.items()):
        raise InputError(
            f"{name} has other parameters or another driver than when its gates went live; "
            "`mesoq park` parks them, and `mesoq release` lets them go"
        )
    opening.entry = merged
    if new:
        more = CheckedEntry(type=entry.type, add_parameters=new)
        apply_options(opening.link.result(opening.job).instrument, name, more)


def _drop_in_child() -> None:
    """An orphan that kept an instrument's only connection would keep everybody from parking."""
    for opening in _openings.values():
        with suppress(Exception):  # it has failed, is closed, or has no descriptor
            handle = opening.job.result().instrument.visa_handle
            with Path(os.devnull).open("rb") as nothing:
                os.dup2(nothing.fileno(), connection_of(handle).fileno(), inheritable=False)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_in_child)


def _put_off_closing(instrument: Instrument, undo: ExitStack) -> None:
    """If the user closes a shared instrument, it leaves QCoDeS's list but serves until the end.

    ``Instrument.close_all`` would otherwise close a source before its gates are parked.
    """
    close = instrument.close
    afterwards = undo.enter_context(ExitStack())

    def close_later() -> None:
        instrument.remove_instance(instrument)
        afterwards.pop_all()
        afterwards.callback(close)

    undo.enter_context(replaced(instrument, {"close": close_later}))
