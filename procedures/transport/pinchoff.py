"""``mesoq run pinchoff``: groups of gates swept together until the sample closes."""

from typing import TYPE_CHECKING, Any

from pymeasure.experiment import ListParameter, Parameter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.context import Run
from mesoq.procedures.outcome import CONDUCTANCE, Outcome, Plan, Table
from mesoq.procedures.transport import first_steps as steps
from mesoq.procedures.transport.first_steps import SIGNS, TakesFirstSteps, Walk, Way
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_OPEN, _HALF, _CLOSED = 0.9, 0.5, 0.02  # shares of the conductance at the start
_CLOSED_STEPS = 5  # in a row, so that one dip does not end the walk
_CONDUCTING = 0.2  # e^2/h; a sample with less has no curve to judge
_ENDINGS = {
    "leakage": "a current began to flow",
    "range": "a limit was reached",
    "pinch-off": "it had seemed closed on the way out",
    "differences": "differences stopped it; with the gates that it ties in one group, it goes on",
}
_SUGGESTED = (
    "Suggested for {}: range {range_V[0]:g} to {range_V[1]:g} V, "
    "operating point {operating_point_V:g} V, swing {swing_V:g} V."
)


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
        choices=list(SIGNS),
        default="down",
        description="Down depletes electrons, and up depletes holes.",
    )

    def prepare(self, run: Run) -> Plan:
        """Lay out each group's way, as far as its ranges allow."""
        conductor = run.conductor
        self._ways = {}
        for group in self._groups(conductor):
            name = "+".join(group)
            self._ways[name] = way = Way(conductor, group, SIGNS[self.direction], self.step)
            if len(way.volts) < 2 * _CLOSED_STEPS:
                raise InputError(f"the limits leave {name} no room to go {self.direction}")
        watched = " or a current begins to flow" if steps.current_sensors(conductor) else ""
        line = f"Pinch-off: {', then '.join(self._ways)}, until the sample closes{watched}."
        return steps.plan_of(run, self._ways.values(), slice(None, None, -1), [line])

    def compute(self, run: Run) -> Outcome:
        """Walk each group out with care, and measure its curve on the way back."""
        curves = {}
        halves = {}
        closings = {}
        suggested = {}
        opened = []
        summary = []
        for name, way in self._ways.items():
            walk = way.walk(run, f"pinchoff-{name}", _is_closed)
            back = way.patterns(walk.volts[::-1])
            curve = run.measure(f"pinch-off, {name}", back, InOrder((way.gates[0],)))[::-1]
            way.go_back()
            opened.append(curve[0])
            curves[name] = {"gate_V": walk.volts, "out_e2_h": walk.conductance, "back_e2_h": curve}
            open_V, halves[name], closings[name] = (
                _voltage_at(walk, curve, share) for share in (_OPEN, _HALF, _CLOSED)
            )
            summary.append(_finding(name, walk, curve, halves[name], closings[name]))
            for gate in way.gates:
                suggested[gate] = _suggestion(
                    steps.tuned_settings(run, gate), walk, open_V, halves[name]
                )
        run.last_reading_taken()
        summary += [_SUGGESTED.format(gate, **keys) for gate, keys in suggested.items()]
        table = {"gate": list(suggested)} | {
            key: [keys[key] for keys in suggested.values()]
            for key in ("range_V", "operating_point_V", "swing_V")
        }
        caption = "Each group of gates on its way out (solid) and back (dotted)."
        return Outcome(
            [*summary, steps.suggest_station(run, suggested)],
            {
                "open_conductance_e2_h": max(opened),
                "half_conductance_V": halves,
                "pinch_off_V": closings,
            },
            details={"suggested": suggested},
            figures=[steps.walks_figure("pinchoff", caption, CONDUCTANCE, curves)],
            tables=[Table("suggested", "The suggested settings.", table)],
            subject="sample",
            chosen={} if self.gates else {"gates": "/".join(curves).replace("+", ",")},
        )

    def _groups(self, conductor: "ConductorBackend") -> list[list[str]]:
        if self.gates.strip():
            texts = self.gates.replace("+", ",").split("/")
            groups = [steps.named_gates(conductor, text) for text in texts]
        else:
            untried = steps.untried_gates(conductor)
            free = [gate for gate in untried if conductor.settings.gates[gate].swing_V]
            groups = [[gate for gate in untried if gate not in free], free]
        if not any(groups):
            raise InputError("there is no gate to sweep; name some with --gates")
        return [group for group in groups if group]


def _is_closed(walk: Walk) -> bool:
    first = walk.conductance[0]
    return first > _CONDUCTING and max(walk.conductance[-_CLOSED_STEPS:]) < _CLOSED * first


def _voltage_at(walk: Walk, curve: Floats, share: float) -> float | None:
    """Where the conductance first falls below a share of its first value, if it does."""
    below = curve < share * curve[0]
    found = curve[0] > _CONDUCTING and below.any()
    return round(walk.volts[int(below.argmax())], 3) if found else None


def _suggestion(gate: Any, walk: Walk, open_V: float | None, half_V: float | None) -> Json:
    """A fixed gate halves the conductance. An input swings where the sample is still open."""
    ends = list(gate.range_V)
    centre = gate.operating_point_V
    far = 1 if walk.volts[-1] > walk.volts[0] else 0
    if walk.ended_by != "range":
        ends[far] = walk.safe_end
    plateau = ends.copy()
    if half_V is not None and open_V is not None and gate.swing_V:
        plateau[far] = sorted([*ends, open_V])[1]
        # The walk has not seen the other side of its start, so the swing grows no further there.
        known = sorted([walk.volts[0], centre + (1 - 2 * far) * gate.swing_V])
        plateau[1 - far] = known[1 - far]
    elif half_V is not None:
        centre = half_V
    return steps.fitted_into(centre, gate.swing_V, *plateau) | {"range_V": ends}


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
    return (
        f"{name}: the conductance of {curve[0]:.3g} e²/h{half} is still {curve[-1]:.3g} e²/h "
        f"at {walk.volts[-1]:.3g} V, where {_ENDINGS[walk.ended_by]}."
    )
