"""Checking and opening one entry of a station file."""

import inspect
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from qcodes.instrument import Instrument
from qcodes.station import Station

from mesoq.errors import InputError
from mesoq.instruments.station.file import StationFile, find_station, read_station
from mesoq.instruments.station.schema import Problems, Strict, checked


@contextmanager
def quiet_qcodes() -> Iterator[None]:
    logger = logging.getLogger("qcodes")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


if TYPE_CHECKING:
    from mesoq.instruments.backend import ConductorBackend

StationPath = str | os.PathLike[str] | None


class StationEntry(Instrument):
    """An instrument whose ``init`` block is checked against its ``Settings``, whoever loads it."""

    Settings: ClassVar[type[Strict]]
    settings: Any

    def __init__(self, name: str, *, station: StationFile | None = None, **init: Any) -> None:
        super().__init__(name)
        self.station = station or _station_being_loaded()
        self.settings = self.resolve(checked(self.Settings, init, name))

    def resolve(self, given: Any) -> Any:
        """Complete the checked settings, where they point to something else."""
        return given

    def get_idn(self) -> dict[str, str | None]:
        return {"vendor": "mesoq", "model": type(self).__name__, "serial": None, "firmware": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


Kind = TypeVar("Kind", bound=Instrument)


def open_conductor(path: StationPath = None, *, tolerant: bool = False) -> "ConductorBackend":
    """Open the station's ``conductor`` and the instruments that it names. Nothing is written.

    A ``tolerant`` rack opens despite instruments that fail; it can then only report and park.
    """
    from mesoq.instruments.backend import ConductorBackend

    kind: type[ConductorBackend] = ConductorBackend  # type: ignore[type-abstract]
    return load_entry(path, "conductor", kind, tolerant=tolerant)


def load_entry(path: StationPath, name: str, kind: type[Kind], **options: Any) -> Kind:
    """Check the file, then open the entry ``name`` and no other."""
    found = find_station(path)
    with _naming(found):
        station = read_station(found)
        entry_class, _ = _checked_entry(station, name, kind)
        arguments = station.entry(name).arguments | options
        entry = entry_class(free_name(name), station=station, **arguments)
    assert isinstance(entry, kind)
    return entry


def check_entry(path: StationPath, name: str) -> tuple[type[StationEntry], Any]:
    """The class and the checked settings of one entry, without opening it."""
    found = find_station(path)
    with _naming(found):
        return _checked_entry(read_station(found), name, StationEntry)


def _checked_entry(
    station: StationFile, name: str, kind: type[Instrument]
) -> tuple[type[StationEntry], Any]:
    entry = station.entry(name)
    entry_class = class_named(entry.type, kind)
    assert issubclass(entry_class, StationEntry)
    return entry_class, checked(entry_class.Settings, entry.arguments, name)


def class_named(dotted: str, kind: type[Kind]) -> type[Kind]:
    module, _, name = dotted.rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"the type {dotted} cannot be imported: {error}") from None
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise InputError(f"the type {dotted} is not a kind of {kind.__name__}")
    if inspect.isabstract(found):
        raise InputError(f"the type {dotted} is abstract")
    return found


def free_name(name: str) -> str:
    """QCoDeS allows each name once in a process, but two stations may be open together."""
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in names if not Instrument.exist(candidate))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        first, *rest = error.problems if isinstance(error, Problems) else [str(error)]
        raise Problems([f"{path}: {first}", *rest]) from None


def _station_being_loaded() -> StationFile:
    """The file behind ``Station.load_instrument``, checked as mesoq would check it.

    QCoDeS tells an instrument nothing of its station, and ``Station.default`` may be another one.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not Station.load_instrument.__code__:
        frame = frame.f_back
    if frame is None:
        return StationFile({})
    loader = frame.f_locals["self"]
    path = Path(loader.config_file[0]).resolve() if loader.config_file else None
    station = StationFile.of(dict(loader.config), path)
    station.entry(frame.f_locals["identifier"])
    return station
