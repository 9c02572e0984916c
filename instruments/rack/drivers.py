"""Which drivers may be opened, and constructing one quietly and past any greeting."""

import math
import warnings
from collections.abc import Collection
from typing import Any

import pyvisa
from pyvisa.resources import MessageBasedResource
from qcodes.instrument import Instrument, VisaInstrument
from qcodes.utils import QCoDeSDeprecationWarning

from mesoq.errors import InputError, MesoqError
from mesoq.instruments.rack.gpib import is_on_a_bus
from mesoq.instruments.rack.link import cause, identify
from mesoq.instruments.station.file import CheckedEntry
from mesoq.instruments.station.qcodes_internals import construct_unlisted

LAKE_SHORE = "MODEL|335|336|372"
# Stock driver classes that only read on opening (the Keysight clears its display's text), and a
# pattern in the model's answer to *IDN?.
_MODELS = {
    "QDac2": "QDAC-II",
    "YokogawaGS200": "GS2",
    "SR86x": "SR86",
    "SR830": "SR830",
    "LakeshoreBase": LAKE_SHORE,
    "Keysight344xxA": "344",
    "AMIModel430": "430",
    "OxfordMercuryiPS": "MERCURY",
}
_OPEN_THEIR_OWN_SESSION = ("430", "MERCURY")
_STOCK = ("qcodes.", "qcodes_contrib_drivers.")
_HARMLESS_MODULES = (
    "qcodes.instrument_drivers.mock_instruments",
    "qcodes_contrib_drivers.drivers.BlueFors.",
    "zhinst.qcodes.",
)
_WRITES = {"sp1060": "zeroes and disables every channel", "decadac": "writes to the outputs' mode"}
_TIMEOUT_S = 5.0
_TRIES = 3


def model_of(driver: type) -> str | None:
    """A part of the instrument's answer to ``*IDN?``, if mesoq knows its protocol."""
    return next((_MODELS[c.__name__] for c in driver.__mro__ if c.__name__ in _MODELS), None)


def require_harmless(
    name: str, driver: type, entry: CheckedEntry, vouched: Collection[str]
) -> None:
    """Refuse an entry whose opening might change an output. A driver is not trusted by default."""
    if entry.arguments.get("reset"):
        raise InputError(f"{name}: reset would change the instrument's outputs")
    for word, deed in _WRITES.items():
        if any(word in kind.__name__.lower() for kind in driver.__mro__):
            raise InputError(
                f"{name}: this driver's constructor {deed}, so mesoq never opens it; "
                "open it yourself before the conductor"
            )
    entry.refuse_initial_values(name)
    # A lab's subclass is as safe as its parent only while it has no constructor of its own.
    maker = next(kind for kind in driver.__mro__ if "__init__" in vars(kind))
    known = model_of(maker) and maker.__module__.startswith(_STOCK)
    if not (known or maker.__module__.startswith(_HARMLESS_MODULES) or name in vouched):
        raise InputError(
            f"{name}: the driver {driver.__name__} may write to the instrument on opening; if you "
            f"have made sure that it changes no output, add safe_to_open: [{name}] to the conductor"
        )
    timeout_of(name, entry.arguments)


def timeout_of(name: str, arguments: dict[str, Any]) -> float:
    """The seconds that an entry allows for a reply."""
    timeout = arguments.get("timeout", _TIMEOUT_S)
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InputError(f"{name} needs a finite timeout, or a lost reply would hang the run")
    return float(timeout)


def open_driver(name: str, driver: type[Instrument], entry: CheckedEntry) -> Instrument:
    """Construct the entry's driver, in up to three tries."""
    arguments = entry.arguments
    arguments.pop("name", None)
    at = f" at {arguments['address']}" if "address" in arguments else ""
    # The SR830's driver warns about its own code.
    warnings.filterwarnings("ignore", category=QCoDeSDeprecationWarning, module=r"qcodes\.")
    for _ in range(_TRIES):
        try:
            return _construct(driver, name, dict(arguments))
        except MesoqError as error:
            error.args = error.args[:1]
            raise
        except TypeError as error:
            raise InputError(f"{name} has a wrong or missing key: {cause(error)}") from error
        except Exception as error:
            failure = error
    raise InputError(f"{name} cannot be reached{at}: {cause(failure)}") from failure


def _construct(driver: type[Instrument], name: str, arguments: dict[str, Any]) -> Instrument:
    model = model_of(driver)
    address = str(arguments.get("address"))
    is_socket = issubclass(driver, VisaInstrument) and address.upper().endswith("::SOCKET")
    if is_socket:
        arguments["device_clear"] = False  # it spins for ever on a socket that the peer has closed
    takes_a_session = model not in (None, *_OPEN_THEIR_OWN_SESSION)
    is_simulated = "pyvisa_sim_file" in arguments
    if not (takes_a_session and (is_socket or is_on_a_bus(address))) or is_simulated:
        return construct_unlisted(driver, name, arguments)
    assert model and issubclass(driver, VisaInstrument)
    # Opened here, so that a greeting is gone before the driver asks its first question, and so
    # that a silent instrument does not hold a bus for the driver's timeouts.
    timeout = 1000 * timeout_of(name, arguments)
    manager = pyvisa.ResourceManager(arguments.pop("visalib", ""))
    handle = manager.open_resource(address, open_timeout=int(timeout))
    assert isinstance(handle, MessageBasedResource)
    try:
        handle.timeout = timeout
        terminator = arguments.get("terminator") or driver.default_terminator or "\n"
        handle.read_termination = handle.write_termination = terminator
        identify(handle, model)
        arguments.update(address=None, resource=handle)
        return construct_unlisted(driver, name, arguments)
    except BaseException:
        handle.close()
        raise
