"""``mesoq run pinchoff``: groups of gates swept together until the sample closes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import ListParameter, Parameter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.procedures.context import Run
from mesoq.procedures.outcome import CONDUCTANCE, Figure, Outcome, Plan, Table
from mesoq.procedures.transport import first_steps as steps
from mesoq.procedures.transport.first_steps import TakesFirstSteps, Walk
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.instruments import ConductorBackend

# Shares of the open conductance.
_OPEN, _HALF, _CLOSED = 0.9, 0.5, 0.02
_CLOSED_STEPS = 5
_CONDUCTING = 0.2  # e^2/h


class Pinchoff(TakesFirstSteps):
    """Sweep gates together until the sample closes, and suggest ranges and an operating point."""

    name = "pinchoff"

    gates = Parameter(
        "Gates",
        default="",
        description="Groups that go together, as in g1,g2/g3,g4. Without it: the fixed gates, "
        "unless they are set already, and then the others.",
    )
    direction = ListParameter(
        "Direction",
        choices=("down", "up"),
        default="down",
        description="Down depletes electrons, and up depletes holes.",
    )

    def prepare(self, run: Run) -> Plan:
        """Lay out each group's way, as far as its ranges allow."""
        conductor, sign = run.conductor, 1 if self.direction == "up" else -1
        self._ways = {
            "+".join(group): steps.planned_walk(conductor, group, sign, self.step)
            for group in self._groups(conductor)
        }
        for name, (_, volts) in self._ways.items():
            if len(volts) < 2 * _CLOSED_STEPS:
                raise InputError(f"the limits leave {name} no room to go {self.direction}")
        batches = [
            Batch(walk.patterns(conductor, np.append(volts, volts[::-1])), how=InOrder())
            for walk, volts in self._ways.values()
        ]
        watched = " or a current begins to flow" * bool(steps.current_sensors(conductor))
        line = f"Pinch-off: {', then '.join(self._ways)}, until the sample closes{watched}."
        return conductor_plan(conductor, batches, [line])

    def compute(self, run: Run) -> Outcome:
        """Walk each group out with care, and measure its curve on the way back."""
        conductor, walks, curves = run.conductor, {}, {}
        for name, planned in self._ways.items():
            walk = walks[name] = steps.walked(run, f"pinchoff-{name}", *planned, _is_closed)
            back = walk.patterns(conductor, np.array(walk.volts[::-1]))
            curves[name] = run.measure(f"pinch-off, {name}", back, InOrder((walk.gates[0],)))[::-1]
            steps.go_back(conductor, planned[0])
        run.last_reading_taken()
        falls = {
            name: [_voltage_at(walk, curves[name], share) for share in (_OPEN, _HALF, _CLOSED)]
            for name, walk in walks.items()
        }
        suggested = {
            gate: _suggestion(conductor.settings.gates[gate].model_dump(), walk, *falls[name][:2])
            for name, walk in walks.items()
            for gate in walk.gates
        }
        summary = [_finding(name, walks[name], curves[name], *falls[name][1:]) for name in walks]
        summary += [
            f"Suggested for {gate}: range {own['range_V'][0]:g} to {own['range_V'][1]:g} V, "
            f"operating point {own['operating_point_V']:g} V, swing {own['swing_V']:g} V."
            for gate, own in suggested.items()
        ]
        table = {"gate": list(suggested)} | {
            key: [own[key] for own in suggested.values()]
            for key in ("range_V", "operating_point_V", "swing_V")
        }
        return Outcome(
            [*summary, steps.suggest_station(run, suggested)],
            {
                "open_conductance_e2_h": float(max(curve[0] for curve in curves.values())),
                "half_conductance_V": {name: own[1] for name, own in falls.items()},
                "pinch_off_V": {name: own[2] for name, own in falls.items()},
            },
            details={"suggested": suggested},
            figures=[_figure(walks, curves)],
            tables=[Table("suggested", "The suggested settings.", table)],
            subject="sample",
            chosen={} if self.gates else {"gates": "/".join(walks).replace("+", ",")},
        )

    def _groups(self, conductor: "ConductorBackend") -> list[list[str]]:
        if self.gates.strip():
            groups = [steps.named_gates(conductor, text) for text in self.gates.split("/")]
        else:
            gates, untried = conductor.settings.gates, steps.untried_gates(conductor)
            groups = [[g for g in untried if bool(gates[g].swing_V) == free] for free in (0, 1)]
        if not any(groups):
            raise InputError("there is no gate to sweep; name some with --gates")
        return [group for group in groups if group]


def _is_closed(walk: Walk) -> bool:
    first, latest = walk.conductance[0], walk.conductance[-_CLOSED_STEPS:]
    return first > _CONDUCTING and max(latest) < _CLOSED * first


def _voltage_at(walk: Walk, curve: Floats, share: float) -> float | None:
    """Where the conductance first falls below a share of its first value, if it does."""
    below = curve < share * curve[0]
    found = curve[0] > _CONDUCTING and below.any()
    return round(walk.volts[int(below.argmax())], 3) if found else None


def _suggestion(
    gate: dict[str, Any], walk: Walk, open_V: float | None, half_V: float | None
) -> dict[str, Any]:
    """A fixed gate halves the conductance. An input swings where the sample is still open."""
    (low, high), upwards = gate["range_V"], walk.volts[-1] > walk.volts[0]
    if walk.ended_by != "range":
        low, high = (low, walk.safe_end) if upwards else (walk.safe_end, high)
    if half_V is None or open_V is None:
        return steps.fitted_into(gate, low, high)
    if not gate["swing_V"]:
        return steps.fitted_into(gate | {"operating_point_V": half_V}, low, high)
    plateau = (low, min(open_V, high)) if upwards else (max(open_V, low), high)
    return steps.fitted_into(gate, *plateau) | {"range_V": [low, high]}


def _finding(
    name: str, walk: Walk, curve: Floats, half_V: float | None, closed_V: float | None
) -> str:
    if curve[0] <= _CONDUCTING:
        return (
            f"With {name} at {walk.volts[0]:g} V the sample does not conduct; check its contacts."
        )
    half = "" if half_V is None else f" halves at {half_V:.3g} V, and"
    if closed_V is not None:
        return f"{name}: the conductance of {curve[0]:.3g} e²/h{half} closes at {closed_V:.3g} V."
    why = "a current began to flow" if walk.ended_by == "leakage" else "a limit was reached"
    return (
        f"{name}: the conductance of {curve[0]:.3g} e²/h{half} is still {curve[-1]:.3g} e²/h "
        f"at {walk.volts[-1]:.3g} V, where {why}."
    )


def _figure(walks: dict[str, Walk], curves: dict[str, Floats]) -> Figure:
    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for name, walk in walks.items():
            label = name if len(name) < 24 else f"{walk.gates[0]} to {walk.gates[-1]}"
            (line,) = axes.plot(walk.volts, walk.conductance, label=label)
            axes.plot(walk.volts, curves[name], ":", color=line.get_color())
        axes.set(xlabel="Gate voltage (V)", ylabel=CONDUCTANCE)
        canvas.legend(loc="outside upper center", ncols=2)

    numbers = {
        "gates": [name for name, walk in walks.items() for _ in walk.volts],
        "gate_V": np.concatenate([walk.volts for walk in walks.values()]),
        "out_e2_h": np.concatenate([walk.conductance for walk in walks.values()]),
        "back_e2_h": np.concatenate(list(curves.values())),
    }
    caption = "Each group of gates on its way out (solid) and back (dotted)."
    return Figure("pinchoff", caption, draw, numbers)
