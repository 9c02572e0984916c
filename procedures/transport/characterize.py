"""``mesoq run characterize``: can this sample compute, and is its response quantum?"""

from dataclasses import asdict

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from mesoq import instruments
from mesoq.batches import How, InOrder
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.context import Run
from mesoq.procedures.folder import READINGS
from mesoq.procedures.outcome import Outcome, Plan, Table
from mesoq.procedures.over import parse_over
from mesoq.procedures.transport import character_verdict as judge
from mesoq.procedures.transport.figures.character import field_figure, figures, unrest_figures
from mesoq.procedures.transport.options import DrivesGates
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.characterize import DRIFT_STAGES, REST_STAGE, Diagnosis, diagnose
from mesoq.reservoir.device.interference import FieldResponse
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.unrest import Unrest
from mesoq.typing import Floats

_FIELD_POINTS = 121
_LEAST_REST_READINGS = 480  # twenty rounds
_MOST_REST_READINGS = 100_000
_RAW = InOrder()  # a restless sample is a finding here, so nothing is measured again


class Characterize(DrivesGates):
    """Measure white and slow noise, fluctuations, hysteresis, drift and settling, and judge."""

    name = "characterize"

    patterns = IntegerParameter(
        "Patterns",
        default=128,
        minimum=32,
        maximum=100_000,
        description="Random patterns that are measured twice, for repeatability.",
    )
    rest_readings = IntegerParameter(
        "Rest readings",
        default=3600,
        minimum=0,
        maximum=_MOST_REST_READINGS,
        description="Readings in which the slow noise is watched; 0 leaves that out.",
    )
    field = FloatParameter(
        "Field",
        units="T",
        default=0.0,
        minimum=0,
        maximum=50,
        description="Also sweep the magnet this far both ways, to test for interference.",
    )

    def prepare(self, run: Run) -> Plan:
        """Go through the experiments with a stand-in for the sample, to see what they visit."""
        conductor = run.conductor
        if 0 < self.rest_readings < _LEAST_REST_READINGS:
            raise InputError(f"--rest-readings must be 0, or {_LEAST_REST_READINGS} or more")
        batches: list[Batch] = []

        def stand_in(stage: str, volts: Floats, how: How = _RAW) -> Floats:
            batches.append(Batch(volts, how=_RAW))
            free = conductor.swing > 0
            return np.asarray(np.cos(10 * volts[:, free] / conductor.swing[free]).sum(axis=1))

        probe = Probe.of(conductor, stand_in, self.gates)
        self._diagnosis(probe, run)
        lines = ["A sample with fine features, or one that settles slowly, takes more readings."]
        if self.field:
            if "field" not in conductor.axes:
                raise InputError("--field needs a magnet: an axis named field in the station file")
            if self.over and parse_over(self.over)[0] == "field":
                raise InputError("the field cannot be both swept and set by --over")
            at_rest = np.tile(conductor.operating_point, (_FIELD_POINTS, 1))
            self._field_T = up = np.linspace(-self.field, self.field, _FIELD_POINTS)
            self._field_sweeps = {
                name: Batch(at_rest, how=InOrder(("field",), {"field": way}))
                for name, way in (("field, up", up), ("field, down", up[::-1]))
            }
            batches += self._field_sweeps.values()
            lines.append(
                f"The magnet goes to -{self.field:g} T, to {self.field:g} T, back, and to 0."
            )
        return conductor_plan(conductor, batches, lines, over=self.over)

    def compute(self, run: Run) -> Outcome:
        """Run the experiments, and judge them."""

        def measure(stage: str, volts: Floats, how: How = _RAW) -> Floats:
            return run.measure(stage, volts, _RAW)

        probe = Probe.of(run.conductor, measure, self.gates)
        found = self._diagnosis(probe, run)
        field = self._measure_field(run) if self.field else None
        run.last_reading_taken()
        outcome = self._judged(found, probe, run)
        if field:
            return outcome.extended(
                summary=[judge.field_verdict(field)],
                metrics={
                    "interference": field.shows_interference,
                    "field_fluctuation_e2_h": field.fluctuation,
                    "field_symmetry": field.symmetry,
                    "correlation_field_T": field.correlation_T,
                },
                figures=[field_figure(field)],
            )
        hint = "To test for interference with the magnet, add --field 0.1, or another field in T."
        return outcome.extended(summary=[hint] if "field" in run.conductor.axes else [])

    def _diagnosis(self, probe: Probe, run: Run) -> Diagnosis:
        watched = self.rest_readings
        conductor = run.conductor
        # The first test spares other runs the import of recordings, which is slow.
        if conductor.paths_are_final and isinstance(conductor, instruments.RecordedConductor):
            recorded = instruments.read_stages(conductor.run / READINGS)
            watched = watched if REST_STAGE in recorded else 0
        return diagnose(probe, self.patterns, np.random.default_rng(self.seed), watched)

    def _measure_field(self, run: Run) -> FieldResponse:
        up, down = (
            run.measure(name, way.volts, way.how) for name, way in self._field_sweeps.items()
        )
        run.conductor.ramp({"field": 0.0})
        return FieldResponse.of(self._field_T, np.array([up, down[::-1]]))

    def _judged(self, found: Diagnosis, probe: Probe, run: Run) -> Outcome:
        gates = probe.names
        stages = instruments.read_stages(run.folder / READINGS)
        before, after = (stages[name].readings.time.mean() for name in DRIFT_STAGES)
        elapsed_s = max(float(after - before), 1e-3)
        reading_s = float(np.median(np.diff(stages["noise"].readings.time)))
        findings = list(judge.findings(found, gates, reading_s, elapsed_s))
        verdict = judge.verdict(found, findings)
        swing = judge.suggested_swing(found, probe.swing)
        by_gate: Json = {
            "correlation_V": [response.correlation_V for response in found.responses],
            "hysteresis_V": [loop and loop.shift.value for loop in found.loops],
        }
        metrics = {
            "verdict": verdict,
            "problems": list(dict.fromkeys(finding.kind for finding in findings)),
            "conductance_e2_h": float(found.at_rest.mean()),
            "noise_e2_h": found.noise,
            "fluctuation_e2_h": found.fluctuation,
            "background_e2_h": found.background,
            "repeatability_e2_h": found.repeatability,
            "distinguishable_patterns": found.distinguishable,
            "unsettled_share": found.memory[0].value,
            "drift_e2_h": found.drift,
            "drift_e2_h_per_hour": found.drift * 3600 / elapsed_s,
            **by_gate,
        }
        by_gate["hysteresis_error_V"] = [loop and loop.shift.error for loop in found.loops]
        by_gate["suggested_swing_V"] = swing
        smooth = f" on a smooth background of {found.background:.2g}" if found.background else ""
        summary = [
            f"Fluctuations of {found.fluctuation:.2g} e²/h{smooth}, noise of {found.noise:.2g}, "
            f"repeatable to {found.repeatability:.2g}; {found.distinguishable} of "
            f"{self.patterns} patterns can be told apart."
        ]
        details: Json = {"gates": gates, "suggested_swing_V": swing}
        drawn = figures(found, gates)
        references = {"tolerance_e2_h": found.fluctuation / judge.GOOD_CONTRAST}
        if unrest := found.unrest:
            noise = unrest.noise
            times = stages[REST_STAGE].readings.time
            pace_s = float(np.ptp(times) / len(times)) if run.conductor.moves_hardware else None
            has_others = len(gates) < len(run.conductor.limits.names)
            summary.append(judge.unrest_verdict(unrest, gates, has_others, pace_s))
            metrics |= _slow_noise(unrest, gates)
            details |= {"noise": asdict(noise), "reading_s": pace_s}
            drawn += unrest_figures(unrest, pace_s)
            references["flicker_V"] = noise.flicker_V
            references["fluctuator_V"] = sum(hops.size_V for hops in noise.fluctuators)
        summary += [f"Verdict: {judge.VERDICTS[verdict]}", *(finding.text for finding in findings)]
        if verdict in ("ready", "fix first"):
            pairs = ", ".join(map("{} {:g}".format, gates, swing))
            keys = ", ".join(
                f"references.{key} {size:.2g}" for key, size in references.items() if size
            )
            summary.append(
                f"Suggested settings: swing_V of at least {pairs}, where the gates can bear it; "
                f"on a rack, {keys}."
            )
        return Outcome(
            summary,
            metrics,
            details=details,
            figures=drawn,
            tables=[Table("gates", "Each gate.", {"gate": gates, **by_gate})],
            subject="sample",
            chosen={} if self.gates else {"gates": gates},
        )


def _slow_noise(unrest: Unrest, gates: tuple[str, ...]) -> Json:
    metrics: Json = {"slow_noise_e2_h": unrest.rms, "flicker_V": unrest.noise.flicker_V}
    if hopping := unrest.hopping:
        hops = unrest.noise.fluctuators[0]
        metrics["fluctuator_gate"] = "all" if hopping.gate is None else gates[hopping.gate]
        metrics["fluctuator_V"] = hops.size_V
        metrics["fluctuator_readings"] = hops.lifetime
    return metrics
