"""``mesoq run scan``: a score against the amplitude, and against the number of voltages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.device_report import device_notes
from mesoq.procedures.transport.digits import ReadsSpeech
from mesoq.procedures.transport.figures.scan import counts_up_to, scan_figure
from mesoq.procedures.transport.options import DrivesGates
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.speech.recognition import ClipMethod
from mesoq.reservoir.study import class_scores
from mesoq.reservoir.task import Settings
from mesoq.reservoir.temporal.narma import draw_narma
from mesoq.reservoir.temporal.scans import Ladder, Responders, narma_scorer, pixel_features
from mesoq.simulators import Wire

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_STEPS = 40_000
_MOST_FOR_SPEECH = 4  # voltages at once; each adds 640 features


class Scan(ReadsSpeech, DrivesGates):
    """Score a task with the paper's encoding against V, and against the number of voltages.

    The station's sample is measured. Simulated samples with 4 and 5 gates stand beside it.
    """

    name = "scan"

    task = ListParameter(
        "Task", choices=["digits", "narma"], default="digits", description="Speech, or NARMA2."
    )
    voltages = IntegerParameter(
        "Voltages", default=20, minimum=2, maximum=200, description="Amplitudes on the ladder."
    )
    samples = IntegerParameter(
        "Simulated samples",
        default=2,
        minimum=0,
        maximum=100,
        description="How many with 4 gates, and as many with 5.",
    )

    def idle_options(self) -> Mapping[str, str]:
        """NARMA needs no recordings."""
        own = ("data", "labels", "split") if self.task == "narma" else ()
        return {**super().idle_options(), **dict.fromkeys(own, "with --task narma")}

    def prepare(self, run: "Run") -> Plan:
        """Load the task, and plan one table of every word at every amplitude."""
        self._choice = PatternChoice(
            "pixels", "table", 32 * self.voltages, 4, 0, self.voltages, 0, self.seed
        )
        if self.task == "narma":
            self._scorer = narma_scorer(draw_narma(2, _STEPS, self._choice.rng("narma")))
            line, digest = f"Data: NARMA2, {_STEPS:,} steps.", ""
        else:
            self._speech = self.load_speech(run)
            self._scorer, line, digest = (
                self._accuracies,
                self._speech.describe(),
                self._speech.digest,
            )
        self._synthetic = self.task == "digits" and self._speech.recordings.synthetic
        return task_plan(run.conductor, self._choice, 0, [line], digest, self.gates)

    def compute(self, run: "Run") -> Outcome:
        """Measure the table, and score each amplitude and each number of them."""
        by_volts: list[dict[str, Any]] = []
        by_count: list[dict[str, Any]] = []
        notes: list[str] = []
        counts = counts_up_to(self.voltages if self.task == "narma" else _MOST_FOR_SPEECH)
        counts = [count for count in counts if count <= self.voltages]
        for sample, (probe, seed) in self._probes(run).items():
            ladder = Ladder(CalibratedDevice.prepare(probe, self._choice))
            run.last_reading_taken()
            notes = notes or device_notes(ladder.device)
            facts = {"sample": sample, "wire_seed": seed, "bits": ladder.bits}
            with run.progress(sample, self.voltages + len(counts)) as advance:
                for rung, volts in enumerate(ladder.amplitudes_V):
                    by_volts.append(facts | {"V": volts} | ladder.scores(self._scorer, [rung]))
                    advance(1)
                for count in counts:
                    found = ladder.scores(self._scorer, ladder.spread(count))
                    by_count.append(facts | {"voltages": count} | found)
                    advance(1)
        key = "test_nrmse" if self.task == "narma" else "test_accuracy"
        own = [row for row in by_volts if row["sample"] == "station"]
        most = by_count[len(counts) - 1]
        scores = {
            name: {
                f"median_{key}": np.median([row[f"{name}_{key}"] for row in own]),
                f"{key}_with_most_voltages": most[f"{name}_{key}"],
            }
            for name in ("device", "no_device", "digital")
        }
        medians = "; ".join(f"{name} {own[f'median_{key}']:.3g}" for name, own in scores.items())
        return Outcome(
            [
                f"The station's sample{', on synthetic speech' * self._synthetic}, as the median "
                f"{key} over {self.voltages} values of V: {medians}.",
                "The scores are resampled, and the controls are free of noise.",
                *notes,
                "The best point of a scan is chosen on test data, so it is no score to quote.",
            ],
            scores.pop("device"),
            scores,
            {"resampled": True, "against_V": by_volts, "against_voltages": by_count},
            [
                scan_figure(by_volts, "V", key),
                scan_figure(by_count, "voltages", key),
            ],
        )

    def _accuracies(self, responders: Responders, bits: int) -> dict[str, dict[str, float]]:
        task = replace(self._speech.task, final=None)
        features = pixel_features(task.inputs, responders, bits)
        fit = ClipMethod(Settings(self._choice, bits)).fit_features
        scores = {name: class_scores(task, fit(task, read)) for name, read in features.items()}
        keys = ("test_accuracy", "train_accuracy")
        return {name: {key: own[key] for key in keys} for name, own in scores.items()}

    def _probes(self, run: "Run") -> dict[str, tuple[Probe, int | None]]:
        """The further samples are like the station's wire if it describes one, else the paper's."""
        settings = run.conductor.describe()["settings"]
        like, noise = settings.get("wire", {"seed": 0}), settings.get("noise_e2_h", 0.002)
        probes: dict[str, tuple[Probe, int | None]] = {
            "station": (Probe.of(run.conductor, run.measure, self.gates), None)
        }
        for n in range(2 * self.samples):
            wire = Wire(**like | {"seed": like["seed"] + n + 1, "gates": 4 + n // self.samples})
            name = f"wire {wire.seed}, {wire.gates} gates"
            probes[name] = Probe.simulated(wire, 0.4, noise, self.seed), wire.seed
        return probes
