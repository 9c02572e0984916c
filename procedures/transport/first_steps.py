"""Taking gates into unknown ground in small steps, and the station file that this suggests."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import FloatParameter
from ruamel.yaml import YAML

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.context import Run
from mesoq.procedures.folder import STATION_COPY, write_json
from mesoq.reservoir.device.probe import listed_gates, require_known
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

SUGGESTED = "suggested.yaml"
ENOUGH = 0.25  # of the way from a current's first value to its interlock
BACK_OFF = 0.1  # of the way that a gate went, where it began to leak
_MOST_STEPS = 100_000
_TOO_NEAR = 0.6  # for the current that the next step would bring


class TakesFirstSteps(Experiment):
    """A procedure for a sample whose safe voltages are not known yet."""

    over = None
    step = FloatParameter(
        "Step",
        units="V",
        default=0.005,
        minimum=1e-6,
        maximum=0.1,
        description="The currents are read after each step of this size.",
    )


@dataclass
class Walk:
    """Gates that go together from their parking voltage towards an end, and what they found."""

    gates: list[str]
    others: list[float]  # where every gate stood before, in V
    volts: list[float] = field(default_factory=list)
    currents: dict[str, list[float]] = field(default_factory=dict)  # by interlock, in A
    conductance: list[float] = field(default_factory=list)  # in e^2/h, if it was read
    ended_by: str = ""  # "leakage", "pinch-off" or "range"; empty while it goes on

    def patterns(self, conductor: "ConductorBackend", volts: Floats) -> Floats:
        """(n, gates): the walking gates at each of these voltages, and the others as they stood."""
        whole = np.tile(self.others, (len(volts), 1))
        whole[:, [conductor.limits.names.index(gate) for gate in self.gates]] = volts[:, None]
        return whole

    @property
    def safe_end(self) -> float:
        """The last voltage, or a little short of it where a current began to flow; in whole mV."""
        back = BACK_OFF * (self.ended_by == "leakage")
        end = self.volts[-1] + back * (self.volts[0] - self.volts[-1])
        inwards = np.ceil if end < self.volts[0] else np.floor
        return float(inwards(round(1e3 * end, 6)) / 1e3)


def current_sensors(conductor: "ConductorBackend") -> list[Any]:
    """The interlocks that watch a current."""
    return [interlock for interlock in conductor.interlocks if interlock.unit == "A"]


def untried_gates(conductor: "ConductorBackend") -> list[str]:
    """Every gate, but for fixed ones that have been set to their operating point already."""
    limits = conductor.limits
    there, parked = (
        np.isclose(conductor.position(), volts, rtol=0, atol=1e-3)
        for volts in (conductor.operating_point, limits.park)
    )
    is_set = limits.fixed & there & ~parked & conductor.moves_hardware
    return [name for name, skipped in zip(limits.names, is_set, strict=True) if not skipped]


def named_gates(conductor: "ConductorBackend", text: str) -> list[str]:
    """The gates in a list with commas, each of which must exist."""
    names = list(dict.fromkeys(listed_gates(text)))
    require_known(names, conductor.limits.names)
    return names


def planned_walk(
    conductor: "ConductorBackend", gates: Sequence[str], sign: int, step: float
) -> tuple[Walk, Floats]:
    """A walk downwards (-1) or upwards (1), and its voltages as far as every limit allows."""
    limits = conductor.limits
    columns = [limits.names.index(gate) for gate in gates]
    low, high = limits.low[columns].max(), limits.high[columns].min()
    if low > high:
        raise InputError(f"the ranges of {', '.join(gates)} share no voltage")
    start, end = np.clip(limits.park[columns].mean(), low, high), high if sign > 0 else low
    if abs(end - start) / step > _MOST_STEPS:
        raise InputError(f"--step {step:g} would take more than {_MOST_STEPS:,} steps")
    volts = np.linspace(start, end, int(np.ceil(abs(end - start) / step - 1e-9)) + 1)
    walk = Walk(list(gates), conductor.position().clip(limits.low, limits.high).tolist())
    patterns = walk.patterns(conductor, volts)
    limits.checked_batch(patterns[:1])
    for count, pattern in enumerate(patterns):
        try:
            limits.checked_batch(pattern[None])
        except InputError:  # a limit on the difference between two gates
            return walk, volts[:count]
    return walk, volts


def walked(
    run: Run, name: str, walk: Walk, volts: Floats, is_closed: Callable[[Walk], bool] | None = None
) -> Walk:
    """Carry a walk out, or load it if this run has finished it before. The gates stay at its end.

    With ``is_closed`` the conductance is read too, and the walk ends once that says so.
    """
    path, conductor = run.folder / f"{name}.json", run.conductor
    if path.exists() and (stored := Walk(**json.loads(path.read_bytes()))).ended_by:
        return stored
    sensors = current_sensors(conductor)
    try:
        with run.progress(name, len(volts)) as advance:
            for value in volts.tolist():
                conductor.ramp(dict.fromkeys(walk.gates, value))
                currents = conductor.read_interlocks()
                for sensor in sensors:
                    walk.currents.setdefault(sensor.name, []).append(currents[sensor.name])
                walk.volts.append(value)
                leaks = any(_is_leaking(own, walk.currents[own.name]) for own in sensors)
                if is_closed:
                    walk.conductance.append(conductor.conductance())
                if leaks or (is_closed and is_closed(walk)):
                    walk.ended_by = "leakage" if leaks else "pinch-off"
                    break
                advance(1)
        walk.ended_by = walk.ended_by or "range"
    finally:
        write_json(path, asdict(walk))
    return walk


def go_back(conductor: "ConductorBackend", walk: Walk) -> None:
    """Bring a walk's gates back to where they stood."""
    stood = dict(zip(conductor.limits.names, walk.others, strict=True))
    conductor.ramp({gate: stood[gate] for gate in walk.gates})


def _is_leaking(sensor: Any, amperes: Sequence[float]) -> bool:
    """A sensor has an offset, so only the change counts. Leakage grows exponentially."""
    first = amperes[0]
    before, now = (
        (value - first) / ((sensor.high if value > first else sensor.low) - first or np.inf)
        for value in [first, *amperes][-2:]
    )
    growing = now > ENOUGH / 3 and now**2 > _TOO_NEAR * max(before, ENOUGH / 10)
    return bool(now > ENOUGH or growing)


def fitted_into(gate: Mapping[str, Any], low: float, high: float) -> dict[str, Any]:
    """A gate's range, operating point and swing, with the last two moved inside a new range."""
    swing = min(gate["swing_V"], float(np.floor(5e5 * (high - low)) / 1e6))
    centre = float(np.clip(gate["operating_point_V"], low + swing, high - swing))
    return {"range_V": [low, high], "operating_point_V": round(centre, 9), "swing_V": swing}


def suggest_station(run: Run, gates: Mapping[str, Mapping[str, Any]]) -> str:
    """Write the run's station file again with these gates' keys changed, and say where it is."""
    yaml, path = YAML(), run.folder / SUGGESTED
    yaml.width, yaml.default_flow_style = 200, None
    station = yaml.load(run.folder / STATION_COPY)
    entries = station["instruments"]["conductor"]["init"]["gates"]
    # Written out in full, since one gate's entry may be the anchor that the others repeat.
    for name, entry in {name: dict(entry.items()) for name, entry in entries.items()}.items():
        entries[name] = json.loads(json.dumps(entry | dict(gates.get(name, {}))))
    yaml.dump(station, path)
    try:
        instruments.check_entry(path, "conductor")
    except InputError as error:
        return f"The suggestions do not fit the rest of the station as they stand: {error}"
    return f"Your station file with these suggestions: {path}. Read it before you use it."
