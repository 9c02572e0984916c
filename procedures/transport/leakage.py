"""``mesoq run leakage``: how far each gate can go before a current flows."""

import numpy as np
from pymeasure.experiment import Parameter

from mesoq.errors import InputError
from mesoq.procedures.context import Run
from mesoq.procedures.outcome import Outcome, Plan, Table
from mesoq.procedures.transport import first_steps as steps
from mesoq.procedures.transport.first_steps import SIGNS, TakesFirstSteps, Walk, Way


class Leakage(TakesFirstSteps):
    """Take each gate towards both ends of its range, and stop well short of its interlock."""

    name = "leakage"

    gates = Parameter(
        "Gates",
        default="",
        description="With commas. Without it: all, but for fixed gates that are set already.",
    )

    def prepare(self, run: Run) -> Plan:
        """Check that a current is watched, and lay out each gate's two ways."""
        conductor = run.conductor
        sensors = steps.current_sensors(conductor)
        if not sensors:
            raise InputError("leakage needs an interlock on a gate's current, with the unit A")
        gates = steps.named_gates(conductor, self.gates) or steps.untried_gates(conductor)
        if not gates:
            raise InputError("every gate is fixed and set; name those to try with --gates")
        if unwatched := [gate for gate in gates if gate in conductor.unwatched_gates()]:
            raise InputError(
                f"no interlock reads the current of {', '.join(unwatched)}; check each interlock's "
                "parameter, or name other gates with --gates"
            )
        self._ways = {
            (gate, direction): Way(conductor, [gate], sign, self.step)
            for gate in gates
            for direction, sign in SIGNS.items()
        }
        lines = [
            f"Leakage: {', '.join(gates)}, one at a time, in steps of {1e3 * self.step:g} mV.",
            f"A gate turns back when a current has gone {steps.ENOUGH:.0%} of the way to its "
            f"interlock. Watched: {', '.join(sensor.name for sensor in sensors)}.",
        ]
        if len(sensors) < len(gates):
            lines.append(
                "There are fewer sensors than gates: one without goes to its range's ends."
            )
        return steps.plan_of(run, self._ways.values(), slice(1), lines)

    def compute(self, run: Run) -> Outcome:
        """Walk each gate both ways, and narrow its range to what was tried and did not leak."""
        walks: dict[str, list[Walk]] = {}
        for (gate, direction), way in self._ways.items():
            walks.setdefault(gate, []).append(way.walk(run, f"leakage-{gate}-{direction}"))
            way.go_back()
        run.last_reading_taken()
        suggested = {}
        curves = {}
        summary = []
        sensors = []
        leaking = []
        for gate, (down, up) in walks.items():
            keys = steps.tuned_settings(run, gate)
            low = keys.range_V[0] if down.ended_by == "range" else down.safe_end
            high = keys.range_V[1] if up.ended_by == "range" else up.safe_end
            suggested[gate] = steps.fitted_into(keys.operating_point_V, keys.swing_V, low, high)
            finding = f"shows no leakage from {down.volts[-1]:.3g} to {up.volts[-1]:.3g} V"
            if onsets := [f"{w.volts[-1]:.3g} V" for w in (down, up) if w.ended_by == "leakage"]:
                finding = f"begins to leak at {' and at '.join(onsets)}"
                leaking.append(gate)
            if "differences" in (down.ended_by, up.ended_by):
                finding += ", and its limit in differences let it go no further"
            summary.append(f"Gate {gate} {finding}. Suggested range: {low:g} to {high:g} V.")
            if (centre := suggested[gate]["operating_point_V"]) != keys.operating_point_V:
                summary[-1] += f" Its operating point then moves to {centre:g} V."
            amperes = {name: down.currents[name][::-1] + up.currents[name] for name in up.currents}
            sensors.append(max(amperes, key=lambda name: np.ptp(amperes[name])))
            curves[gate] = {
                "gate_V": down.volts[::-1] + up.volts,
                "current_A": amperes[sensors[-1]],
            }
        table = {
            "gate": list(walks),
            "sensor": sensors,
            "largest_current_A": [np.abs(curve["current_A"]).max() for curve in curves.values()],
            "suggested_range_V": [keys["range_V"] for keys in suggested.values()],
        }
        caption = (
            "Each gate's current, with the other gates where they stood. Sensors have offsets."
        )
        return Outcome(
            [*summary, steps.suggest_station(run, suggested)],
            {"gates_tried": len(walks), "leaking_gates": leaking},
            details={"suggested": suggested},
            figures=[steps.walks_figure("leakage", caption, "Current (pA)", curves, 1e12)],
            tables=[Table("gates", "Each gate, with the sensor that changed most.", table)],
            subject="sample",
            chosen={} if self.gates else {"gates": list(walks)},
        )
