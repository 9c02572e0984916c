"""Checking and opening one entry of a station file."""

import inspect
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from qcodes.instrument import Instrument
from qcodes.parameters import DelegateParameter, ParameterBase
from qcodes.validators import Numbers

from mesoq.errors import InputError
from mesoq.instruments.station.file import (
    CheckedEntry,
    ParameterOptions,
    StationFile,
    StationPath,
    find_station,
    naming,
    read_station,
)
from mesoq.instruments.station.qcodes_internals import loading_station
from mesoq.instruments.station.schema import Problems, Strict, checked

_COSMETIC = {"alias", "label", "monitor"}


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
        """What QCoDeS shows as this instrument's identity."""
        return {"vendor": "mesoq", "model": type(self).__name__, "serial": None, "firmware": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


Kind = TypeVar("Kind", bound=Instrument)


def load_entry(path: StationPath, name: str, kind: type[Kind], **options: Any) -> Kind:
    """Check the file, then open the entry ``name`` and no other."""
    found = find_station(path)
    with naming(found):
        station = read_station(found)
        entry = _guarded_entry(station, name)
        entry_class, _ = _class_and_settings(entry, name, kind)
        opened: Kind = entry_class(free_name(name), station=station, **entry.arguments | options)
        try:
            apply_options(opened, name, entry)
        except InputError:
            opened.close()
            raise
    return opened


def check_entry(path: StationPath, name: str) -> tuple[type[StationEntry], Any]:
    """The class and the checked settings of one entry, without opening it."""
    found = find_station(path)
    with naming(found):
        return _class_and_settings(_guarded_entry(read_station(found), name), name, StationEntry)


def _class_and_settings(entry: CheckedEntry, name: str, kind: type[Instrument]) -> tuple[Any, Any]:
    entry_class: Any = class_named(entry.class_path, kind)
    return entry_class, checked(entry_class.Settings, entry.arguments, name)


def _guarded_entry(station: StationFile, name: str) -> CheckedEntry:
    """One of mesoq's own entries, whose parameters may be renamed but not changed."""
    entry = station.entry(name)
    entry.refuse_initial_values(name)
    if problems := [
        f"{name}.{parameter}: QCoDeS parameter options would act behind the guard; "
        "state limits and dividers under the conductor's gates"
        for parameter, options in entry.parameters.items()
        if options.model_fields_set - _COSMETIC
    ]:
        raise Problems(problems)
    return entry


def find_parameter(instrument: Instrument, path: str) -> ParameterBase:
    """The parameter at ``dac.ch01.dc_constant_V`` or ``dac.channels[0].dc_constant_V``."""
    found = _member(instrument, path)
    if not isinstance(found, ParameterBase):
        raise InputError(f"{path} is no parameter of {type(instrument).__name__}")
    return found


def _member(instrument: Instrument, path: str) -> Any:
    found: Any = instrument
    try:
        for part in path.split(".")[1:]:
            name, *indices = part.replace("]", "").split("[")
            found = getattr(found, name)
            for index in indices:
                found = found[int(index)]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return found


def apply_options(instrument: Instrument, name: str, entry: CheckedEntry) -> None:
    """Give an instrument the entry's ``parameters`` and ``add_parameters``, as QCoDeS would."""
    for path, options in entry.parameters.items():
        _set_options(instrument, f"{name}.{path}", options)
    for path, options in entry.add_parameters.items():
        if options.source:  # or it stands for nothing that could be read
            owner, _, short = f"{name}.{path}".rpartition(".")
            source = find_parameter(instrument, f"{name}.{options.source}")
            try:
                _member(instrument, owner).add_parameter(short, DelegateParameter, source=source)
            except (AttributeError, KeyError, ValueError):
                raise InputError(f"the parameter {name}.{path} cannot be added") from None
            _set_options(instrument, f"{name}.{path}", options)


def _set_options(instrument: Instrument, path: str, options: ParameterOptions) -> None:
    parameter = find_parameter(instrument, path)
    for key, value in options.model_dump(exclude_unset=True, exclude={"source", "monitor"}).items():
        try:
            if key == "alias":
                setattr(parameter.instrument, value, parameter)
            elif key == "limits":
                parameter.vals = Numbers(*value)
            else:
                setattr(parameter, key, value)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}.{key}: {error}") from None


def class_named(dotted: str, kind: type[Kind]) -> type[Kind]:
    """Import the class that an entry's ``type`` names, which must be a ``kind``."""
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


def _station_being_loaded() -> StationFile:
    """The file behind ``Station.load_instrument``, checked as mesoq would check it."""
    if not (loading := loading_station()):
        return StationFile({})
    loader, name = loading
    path = Path(loader.config_file[0]).resolve() if loader.config_file else None
    station = StationFile.of(dict(loader.config or {}), path)
    _guarded_entry(station, name)
    return station
