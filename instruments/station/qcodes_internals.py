"""Everything that mesoq needs of QCoDeS and PyVISA and for which they have no public route.

Each function here has a test that fails when the library changes what it relies on.
"""

import inspect
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyvisa.resources import MessageBasedResource
from qcodes.instrument import Instrument, VisaInstrument
from qcodes.parameters import ParameterBase
from qcodes.station import Station

Method = Callable[..., Any]


def loading_station() -> tuple[Station, str] | None:
    """The station whose ``load_instrument`` is running, and the entry that it is loading.

    QCoDeS tells an instrument nothing of its station, and ``Station.default`` may be another one.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not Station.load_instrument.__code__:
        frame = frame.f_back
    return (frame.f_locals["self"], frame.f_locals["identifier"]) if frame else None


def only_remembers(parameter: ParameterBase) -> bool:
    """Whether a parameter drives something but answers from its cache, as ``get_cmd=None`` does."""
    get = getattr(parameter.get_raw, "__name__", "")
    put = getattr(parameter.set_raw, "__name__", "")
    return get == "_get_manual_parameter" and put != "_set_manual_parameter"


def construct_unlisted(
    driver: type[Instrument], name: str, arguments: dict[str, Any]
) -> Instrument:
    """Open a driver that prints no greeting and that QCoDeS does not list.

    So ``Instrument.close_all`` cannot close it before the gates are parked, and its name stays
    free for the user. It is the metaclass that lists an instrument, and this goes past it.
    """
    instrument = driver.__new__(driver)
    vars(instrument)["connect_message"] = lambda *_, **__: instrument.IDN.get()
    try:
        driver.__init__(instrument, name=name, **arguments)
    except BaseException:
        if handle := vars(instrument).get("_visa_handle"):
            handle.close()
        raise
    return instrument


@contextmanager
def replaced(target: object, attributes: Mapping[str, Any]) -> Iterator[None]:
    """Give one object these attributes for a while, and leave its class alone."""
    present = vars(target)
    before = {name: present[name] for name in attributes if name in present}
    present.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            present.pop(name, None)
        present.update(before)


@contextmanager
def intercepting(instrument: Instrument, wrap: Callable[[Method], Method]) -> Iterator[None]:
    """Pass each message to an instrument through ``wrap``, and stop the driver's own retries.

    Neither QCoDeS nor PyVISA locks a session or offers a hook. The AMI 430's driver would repeat a
    failed message after ``device_clear``, which spins for ever on a socket that has closed.
    """
    methods = {name: wrap(getattr(instrument, name)) for name in ("ask_raw", "write_raw")}
    with replaced(instrument, methods | {"_RETRY_WRITE_ASK": False}):
        if not isinstance(instrument, VisaInstrument):
            yield
            return
        handle = instrument.visa_handle  # some drivers go straight to it
        with replaced(handle, {m: wrap(getattr(handle, m)) for m in ("query", "write_raw")}):
            yield


def socket_of(handle: MessageBasedResource) -> socket.socket | None:
    """The socket behind a pyvisa-py session, whose VISA attribute for TCP_NODELAY raises."""
    is_pure_python = type(handle.visalib).__name__ == "PyVisaLibrary"
    connection = is_pure_python and connection_of(handle)
    return connection if isinstance(connection, socket.socket) else None


def connection_of(handle: Any) -> Any:
    """The socket or the serial port behind a pyvisa-py session."""
    interface = handle.visalib.sessions[handle.session].interface
    return getattr(interface, "sock", interface)  # a VXI-11 client holds its socket
