"""Constructing a stock driver: quietly, within a deadline, and past any greeting."""

import io
import math
import warnings
from contextlib import redirect_stdout
from typing import Any

import pyvisa
from pyvisa.resources import MessageBasedResource
from qcodes.instrument import Instrument, VisaInstrument
from qcodes.utils import QCoDeSDeprecationWarning

from mesoq.errors import InputError, MesoqError
from mesoq.instruments.rack.link import cause, identify
from mesoq.instruments.station.file import Entry
from mesoq.instruments.station.loading import class_named, free_name, quiet_qcodes

# Driver classes whose protocol is known, and the model that each instrument calls itself.
_MODELS = {
    "QDac2": "QDAC-II",
    "YokogawaGS200": "GS2",
    "SR86x": "SR86",
    "SR830": "SR830",
    "LakeshoreBase": "MODEL",
}
_TIMEOUT_S = 5.0
_TRIES = 3


def model_of(driver: type) -> str | None:
    return next((_MODELS[c.__name__] for c in driver.__mro__ if c.__name__ in _MODELS), None)


def open_driver(name: str, entry: Entry) -> Instrument:
    driver = class_named(entry.type, Instrument)
    arguments = entry.arguments
    if arguments.get("reset"):
        raise InputError(f"{name}: reset would change the instrument's outputs")
    if "Decadac" in entry.type or "DecaDAC" in entry.type:
        raise InputError(f"{name}: this driver's constructor writes to the outputs' mode")
    at = f" at {arguments['address']}" if "address" in arguments else ""
    for _ in range(_TRIES):
        try:
            # Drivers announce themselves, and the SR830's warns about its own code.
            with (
                quiet_qcodes(),
                redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore", category=QCoDeSDeprecationWarning),
            ):
                return _construct(driver, free_name(name), dict(arguments))
        except MesoqError as error:
            error.args = error.args[:1]
            raise
        except TypeError as error:
            raise InputError(f"{name} has a wrong or missing key: {cause(error)}") from error
        except Exception as error:
            failure = error
    raise InputError(f"{name} cannot be reached{at}: {cause(failure)}") from failure


def _construct(driver: type[Instrument], name: str, arguments: dict[str, Any]) -> Instrument:
    model, address = model_of(driver), str(arguments.get("address"))
    if not (issubclass(driver, VisaInstrument) and address.upper().endswith("::SOCKET")):
        return driver(name, **arguments)
    arguments["device_clear"] = False  # it spins for ever on a socket that the peer has closed
    if model is None:
        return driver(name, **arguments)
    # Opened here, so that a greeting is gone before the driver asks its first question.
    timeout = 1000 * float(arguments.get("timeout") or _TIMEOUT_S)
    if not 0 < timeout < math.inf:
        raise InputError(f"{name} needs a finite timeout, or a lost reply would hang the run")
    manager = pyvisa.ResourceManager(arguments.pop("visalib", ""))
    handle = manager.open_resource(address, open_timeout=int(timeout))
    assert isinstance(handle, MessageBasedResource)
    try:
        handle.timeout = timeout
        terminator = arguments.get("terminator") or driver.default_terminator or "\n"
        handle.read_termination = handle.write_termination = terminator
        identify(handle, model)
        arguments.update(address=None, resource=handle)
        return driver(name, **arguments)
    except BaseException:
        handle.close()
        raise
