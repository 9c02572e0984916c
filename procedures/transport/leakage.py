"""``mesoq run leakage``: how far each gate can go before a current flows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import Parameter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.procedures.context import Run
from mesoq.procedures.outcome import COLUMN, Figure, Outcome, Plan, Table
from mesoq.procedures.transport import first_steps as steps
from mesoq.procedures.transport.first_steps import TakesFirstSteps, Walk
from mesoq.procedures.transport.planning import Batch, conductor_plan

if TYPE_CHECKING:
    import matplotlib.figure

_WAYS = {"down": -1, "up": 1}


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
        self._ways = {
            (gate, way): steps.planned_walk(conductor, [gate], sign, self.step)
            for gate in gates
            for way, sign in _WAYS.items()
        }
        batches = [
            Batch(walk.patterns(conductor, np.append(volts, volts[0])), how=InOrder())
            for walk, volts in self._ways.values()
        ]
        lines = [
            f"Leakage: {', '.join(gates)}, one at a time, in steps of {1e3 * self.step:g} mV.",
            f"A gate turns back when a current has gone {steps.ENOUGH:.0%} of the way to its "
            f"interlock. Watched: {', '.join(sensor.name for sensor in sensors)}.",
        ]
        if len(sensors) < len(gates):
            lines.append(
                "There are fewer sensors than gates: one without goes to its range's ends."
            )
        return conductor_plan(conductor, batches, lines)

    def compute(self, run: Run) -> Outcome:
        """Walk each gate both ways, and narrow its range where it leaked."""
        walks: dict[str, list[Walk]] = {}
        for (gate, way), planned in self._ways.items():
            walks.setdefault(gate, []).append(steps.walked(run, f"leakage-{gate}-{way}", *planned))
            steps.go_back(run.conductor, planned[0])
        run.last_reading_taken()
        settings, suggested, summary = run.conductor.settings.gates, {}, []
        for gate, both in walks.items():
            low, high = (
                walk.safe_end if walk.ended_by == "leakage" else end
                for walk, end in zip(both, settings[gate].range_V, strict=True)
            )
            suggested[gate] = steps.fitted_into(settings[gate].model_dump(), low, high)
            summary.append(f"Gate {gate} {_finding(both)}. Suggested range: {low:g} to {high:g} V.")
        leaking = [g for g, both in walks.items() if any(w.ended_by == "leakage" for w in both)]
        curves = {gate: _curve(both) for gate, both in walks.items()}
        table = {
            "gate": list(walks),
            "sensor": [sensor for sensor, _, _ in curves.values()],
            "largest_current_A": [np.abs(amperes).max() for _, _, amperes in curves.values()],
            "suggested_range_V": [own["range_V"] for own in suggested.values()],
        }
        return Outcome(
            [*summary, steps.suggest_station(run, suggested)],
            {"gates_tried": len(walks), "leaking_gates": leaking},
            details={"suggested": suggested},
            figures=[_figure(curves)],
            tables=[Table("gates", "Each gate, with the sensor that changed most.", table)],
            subject="sample",
            chosen={} if self.gates else {"gates": list(walks)},
        )


def _finding(both: list[Walk]) -> str:
    onsets = [f"{walk.volts[-1]:.3g} V" for walk in both if walk.ended_by == "leakage"]
    if onsets:
        return f"begins to leak at {' and at '.join(onsets)}"
    return f"shows no leakage from {both[0].volts[-1]:.3g} to {both[1].volts[-1]:.3g} V"


def _curve(both: list[Walk]) -> tuple[str, Any, Any]:
    """The sensor that changed most, and the volts and amperes from the low end to the high."""
    down, up = both
    joined = {name: [*own[::-1], *up.currents[name]] for name, own in down.currents.items()}
    sensor = max(joined, key=lambda name: float(np.ptp(joined[name])))
    return sensor, np.array([*down.volts[::-1], *up.volts]), np.array(joined[sensor])


def _figure(curves: dict[str, tuple[str, Any, Any]]) -> Figure:
    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        for n, (gate, (_, volts, amperes)) in enumerate(curves.items()):
            axes.plot(volts, 1e12 * amperes, ("-", "--", ":")[n // 7 % 3], label=gate)
        axes.set(xlabel="Gate voltage (V)", ylabel="Current (pA)")
        canvas.legend(loc="outside upper center", ncols=4)

    numbers = {
        "gate": [gate for gate, (_, volts, _) in curves.items() for _ in volts],
        "gate_V": np.concatenate([volts for _, volts, _ in curves.values()]),
        "current_A": np.concatenate([amperes for _, _, amperes in curves.values()]),
    }
    caption = "Each gate's current, with the other gates where they stood. Sensors have offsets."
    return Figure("leakage", caption, draw, numbers, (COLUMN, 2.3 + 0.04 * len(curves)))
