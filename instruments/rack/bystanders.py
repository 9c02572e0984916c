"""The instruments that are open beside a conductor, and what QCoDeS last knew of them."""

import json
from collections.abc import Collection, Iterator

from qcodes.instrument import Instrument
from qcodes.station import Station
from qcodes.utils import NumpyJSONEncoder

from mesoq.files import Json
from mesoq.instruments.station.file import StationFile
from mesoq.instruments.station.loading import StationEntry


def bystanders(station: StationFile, used: Collection[str]) -> dict[str, Instrument]:
    """The open instruments of the station file, and of QCoDeS's default station, but for these."""
    names = [*station.entries, *(Station.default.components if Station.default else ())]
    found = {n: Instrument.find_instrument(n) for n in names if Instrument.exist(n)}
    return {n: i for n, i in found.items() if n not in used and not isinstance(i, StationEntry)}


def last_known(instrument: Instrument) -> Json:
    """Each parameter that has a cached value, with its unit and time, as JSON. Nothing is asked."""
    values = dict(_values(instrument.snapshot(update=False), ""))
    known: Json = json.loads(json.dumps(values, cls=NumpyJSONEncoder), parse_constant=str)
    return known


def _values(snapshot: Json, prefix: str) -> Iterator[tuple[str, Json]]:
    for name, parameter in snapshot.get("parameters", {}).items():
        if (value := parameter.get("value")) is not None:
            when = parameter.get("ts")
            yield prefix + name, {"value": value, "unit": parameter.get("unit", ""), "time": when}
    for name, part in (snapshot.get("submodules", {}) | snapshot.get("channels", {})).items():
        yield from _values(part, f"{prefix}{name}.")
