"""``characterize``: can this sample compute, and with which settings?"""

import numpy as np
from pymeasure.experiment import IntegerParameter

from mesoq import instruments
from mesoq.procedures.base import Experiment
from mesoq.procedures.context import Run
from mesoq.procedures.folder import READINGS
from mesoq.procedures.outcome import Outcome, Plan, Table
from mesoq.procedures.transport import character_verdict as judge
from mesoq.procedures.transport.figures.character import figures
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.characterize import DRIFT_STAGES, diagnose
from mesoq.reservoir.device.probe import Probe
from mesoq.typing import Floats


class Characterize(Experiment):
    """Measure noise, fluctuations, hysteresis, drift and settling, and give a verdict."""

    name = "characterize"

    patterns = IntegerParameter(
        "Patterns",
        default=128,
        minimum=32,
        maximum=100_000,
        description="Random patterns that are measured twice, for repeatability.",
    )

    def prepare(self, run: Run) -> Plan:
        """Go through the experiments with a stand-in for the sample, to see what they visit."""
        conductor = run.conductor
        conductor.watches_drift = False  # a restless sample is a finding here, and no fault
        batches: list[Batch] = []

        def stand_in(stage: str, volts: Floats) -> Floats:
            batches.append(Batch(volts))
            return np.asarray(np.cos(10 * volts / conductor.swing).sum(axis=1))

        diagnose(Probe.of(conductor, stand_in), self.patterns, np.random.default_rng(self.seed))
        caveat = "A sample with fine features, or one that settles slowly, takes more readings."
        return conductor_plan(conductor, batches, [caveat])

    def compute(self, run: Run) -> Outcome:
        conductor, rng = run.conductor, np.random.default_rng(self.seed)
        gates = conductor.limits.names
        found = diagnose(Probe.of(conductor, run.measure), self.patterns, rng)
        stages = instruments.read_stages(run.folder / READINGS)
        before, after = (stages[name].readings.time.mean() for name in DRIFT_STAGES)
        elapsed_s = max(float(after - before), 1e-3)
        reading_s = float(np.median(np.diff(stages["noise"].readings.time)))
        findings = list(judge.findings(found, gates, reading_s, elapsed_s))
        verdict = judge.verdict(found, findings)
        swing = judge.suggested_swing(found, conductor.swing)
        by_gate = {
            "correlation_V": [response.correlation_V for response in found.responses],
            "hysteresis_V": [loop and loop.shift.value for loop in found.loops],
            "hysteresis_error_V": [loop and loop.shift.error for loop in found.loops],
            "suggested_swing_V": swing,
        }
        metrics = {
            "verdict": verdict,
            "problems": list(dict.fromkeys(finding.kind for finding in findings)),
            "conductance_e2_h": float(found.at_rest.mean()),
            "noise_e2_h": found.noise,
            "fluctuation_e2_h": found.fluctuation,
            "repeatability_e2_h": found.repeatability,
            "distinguishable_patterns": found.distinguishable,
            "unsettled_share": found.memory[0].value,
            "drift_e2_h": found.drift,
            "drift_e2_h_per_hour": found.drift * 3600 / elapsed_s,
        }
        summary = [
            f"Fluctuations of {found.fluctuation:.2g} e²/h, noise of {found.noise:.2g}, "
            f"repeatable to {found.repeatability:.2g}; {found.distinguishable} of "
            f"{self.patterns} patterns can be told apart.",
            f"Verdict: {judge.VERDICTS[verdict]}",
            *(finding.text for finding in findings),
        ]
        if verdict != "cannot compute":
            pairs = ", ".join(f"{gate} {volts:g}" for gate, volts in zip(gates, swing, strict=True))
            tolerance = found.fluctuation / judge.GOOD_CONTRAST
            summary.append(
                f"Suggested settings: swing_V of at least {pairs}, where the gates can bear it; "
                f"on a rack, references.tolerance_e2_h {tolerance:.2g}."
            )
        return Outcome(
            summary,
            metrics | {name: by_gate[name] for name in ("correlation_V", "hysteresis_V")},
            details={"suggested_swing_V": swing},
            figures=figures(found, gates),
            tables=[Table("gates", "Each gate.", {"gate": gates, **by_gate})],
            subject="sample",
        )
