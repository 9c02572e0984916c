"""Taking gates into unknown ground in small steps, and the station file that this suggests."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import FloatParameter

from mesoq import instruments
from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.station.editing import with_gates_changed
from mesoq.instruments.tuning import SAME_V
from mesoq.procedures.base import Experiment
from mesoq.procedures.context import Run
from mesoq.procedures.curves import dashes_of
from mesoq.procedures.folder import STATION_COPY, write_json
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Plan, stacked
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.probe import listed_gates, require_known
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

SUGGESTED = "suggested.yaml"
SIGNS = {"down": -1, "up": 1}
ENOUGH = 0.25  # of the way from a current's first value to its interlock
_TOO_NEAR = 0.6  # of that way, for the current that the next step would bring
_RISEN = ENOUGH / 3  # of that way, from where a current's growth is more than noise
_NEXT_TO_NOTHING = ENOUGH / 10  # and the least that its growth is reckoned from
_BACK_OFF = 0.1  # of the way that a gate went, where it began to leak
_MOST_STEPS = 100_000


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
    """What gates found as they went together from their parking voltage towards an end."""

    gates: list[str]
    others: list[float]  # where every gate stood before, in V
    volts: list[float] = field(default_factory=list)
    currents: dict[str, list[float]] = field(default_factory=dict)  # by interlock, in A
    conductance: list[float] = field(default_factory=list)  # in e^2/h, if it was read
    ended_by: str = ""  # leakage, pinch-off, range or differences; empty while it goes on

    @property
    def safe_end(self) -> float:
        """The last voltage, or a little short of it where a current began to flow; in whole mV."""
        first = self.volts[0]
        end = self.volts[-1]
        if self.ended_by == "leakage":
            end += _BACK_OFF * (first - end)
        inwards = np.ceil if end < first else np.floor
        return float(inwards(round(1e3 * end, 6)) / 1e3)


class Way:
    """The voltages of a walk downwards (-1) or upwards (1), as far as every limit allows."""

    def __init__(
        self, conductor: "ConductorBackend", gates: list[str], sign: int, step: float
    ) -> None:
        self._conductor = conductor
        self.gates = gates
        limits = conductor.limits
        self._walks = np.isin(limits.names, gates)
        self._stood = conductor.position().clip(limits.low, limits.high)
        low, high = limits.low[self._walks].max(), limits.high[self._walks].min()
        if low > high:
            raise InputError(f"the ranges of {', '.join(gates)} share no voltage")
        start = limits.park[self._walks].mean().clip(low, high)
        end = high if sign > 0 else low
        steps = int(np.ceil(abs(end - start) / step - 1e-9))
        if steps > _MOST_STEPS:
            raise InputError(f"--step {step:g} would take more than {_MOST_STEPS:,} steps")
        self.volts = np.linspace(start, end, steps + 1)
        limits.checked_batch(self.patterns([start]))
        self._ends_at = "range"
        while breach := limits.too_far_apart(self.patterns(self.volts)):
            self.volts = self.volts[: breach[0]]
            self._ends_at = "differences"

    def patterns(self, volts: Floats | Sequence[float]) -> Floats:
        """(n, gates): the walking gates at each of these voltages, and the others as they stood."""
        return np.where(self._walks, np.reshape(volts, (-1, 1)), self._stood)

    def walk(self, run: Run, name: str, is_closed: Callable[[Walk], bool] | None = None) -> Walk:
        """Walk it, or load what this run found on it before. The gates stay at its end.

        With ``is_closed`` the conductance is read too, and the walk ends once that says so.
        """
        path = run.folder / f"{name}.json"
        conductor = self._conductor
        if path.exists() and (walk := Walk(**json.loads(path.read_bytes()))).ended_by:
            return walk
        walk = Walk(self.gates, self._stood.tolist())
        try:
            with run.progress(f"{'+'.join(self.gates)} goes out", len(self.volts)) as advance:
                for value in self.volts.tolist():
                    conductor.ramp(dict.fromkeys(self.gates, value))
                    leaks = _read_currents(conductor, walk.currents)
                    walk.volts.append(value)
                    if is_closed:
                        walk.conductance.append(conductor.conductance())
                    if leaks or (is_closed and is_closed(walk)):
                        walk.ended_by = "leakage" if leaks else "pinch-off"
                        return walk
                    advance(1)
            walk.ended_by = self._ends_at
            return walk
        finally:
            write_json(path, asdict(walk))

    def go_back(self) -> None:
        """Bring its gates back to where they stood."""
        stood = dict(zip(self._conductor.limits.names, self._stood, strict=True))
        self._conductor.ramp({gate: stood[gate] for gate in self.gates})


def plan_of(run: Run, ways: Collection[Way], back: slice, lines: Sequence[str]) -> Plan:
    """For going each way, and coming back through this slice of its voltages."""
    run.swept.update(*(way.gates for way in ways))
    paths = [way.patterns(np.append(way.volts, way.volts[back])) for way in ways]
    return conductor_plan(run.conductor, [Batch(path, how=InOrder()) for path in paths], lines)


def current_sensors(conductor: "ConductorBackend") -> list[Any]:
    """The interlocks that watch a current."""
    return [interlock for interlock in conductor.interlocks if interlock.unit == "A"]


def untried_gates(conductor: "ConductorBackend") -> list[str]:
    """Every gate, but for a rack's fixed ones that have been set already."""
    limits = conductor.limits
    position = conductor.position()
    is_there = abs(position - conductor.operating_point) < SAME_V
    is_parked = abs(position - limits.park) < SAME_V
    is_set = limits.fixed & is_there & ~is_parked & conductor.moves_hardware
    return list(compress(limits.names, ~is_set))


def named_gates(conductor: "ConductorBackend", text: str) -> list[str]:
    """The gates in a list with commas, each of which must exist."""
    names = list(dict.fromkeys(listed_gates(text)))
    require_known(names, conductor.limits.names)
    return names


def _read_currents(conductor: "ConductorBackend", currents: dict[str, list[float]]) -> bool:
    """Add each sensor's reading to its list, and say whether any shows a leak.

    A sensor has an offset, so only the change counts. Leakage grows exponentially.
    """
    found = conductor.read_interlocks()
    leaks = False
    for sensor in current_sensors(conductor):
        amperes = currents.setdefault(sensor.name, [])
        amperes.append(found[sensor.name])
        changes = np.subtract(amperes[-2:], amperes[0])
        room = np.where(changes > 0, sensor.high, sensor.low) - amperes[0]
        before, now = (changes / np.where(room, room, np.inf))[[0, -1]]
        is_growing = now > _RISEN and now**2 > _TOO_NEAR * max(before, _NEXT_TO_NOTHING)
        leaks |= now > ENOUGH or is_growing
    return leaks


def tuned_settings(run: Run, gate: str) -> Any:
    """A gate's keys in the station file, with the run's tuning."""
    return run.conductor.settings.gates[gate].model_copy(update=run.tuning.get(gate))


def fitted_into(centre: float, swing: float, low: float, high: float) -> Json:
    """A gate's keys for a new range, with its operating point and swing moved inside."""
    swing = min(swing, float(np.floor(5e5 * (high - low)) / 1e6))  # in whole microvolts
    centre = min(max(centre, low + swing), high - swing)
    return {"range_V": [low, high], "operating_point_V": round(centre, 9), "swing_V": swing}


def suggest_station(run: Run, gates: Mapping[str, Json]) -> str:
    """Write the run's station file again with these gates' keys changed, and say where it is."""
    path = run.folder / SUGGESTED
    path.write_bytes(with_gates_changed((run.folder / STATION_COPY).read_bytes(), gates))
    try:
        instruments.check_entry(path, "conductor")
    except InputError as error:
        return f"The suggestions do not fit the rest of the station as they stand: {error}"
    return f"Your station file with these suggestions: {path}. Read it before you use it."


def walks_figure(
    name: str,
    caption: str,
    quantity: str,
    walks: Mapping[str, Mapping[str, Any]],
    factor: float = 1,
) -> Figure:
    """Each walk's columns against its first, ``gate_V``. A third column is dotted."""

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="Gate voltage (V)", ylabel=quantity)
        for n, (gates, columns) in enumerate(walks.items()):
            volts, out, *back = columns.values()
            label = re.sub(r"\+.{16,}\+", " to ", gates)  # a long group by its ends
            (line,) = axes.plot(volts, np.multiply(factor, out), ls=dashes_of(n), label=label)
            for curve in back:
                axes.plot(volts, curve, ":", color=line.get_color())
        canvas.legend(loc="outside upper center", ncols=3)

    return Figure(name, caption, draw, stacked("gates", walks), (COLUMN, 2.3 + 0.06 * len(walks)))
