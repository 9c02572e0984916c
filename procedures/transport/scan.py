"""``mesoq run scan``: a score against the amplitude, and against the number of voltages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.base import RepeatsSeeds
from mesoq.procedures.migrations import migrated_choice
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.device_report import device_notes
from mesoq.procedures.transport.digits import ReadsSpeech
from mesoq.procedures.transport.figures.scan import scan_figure
from mesoq.procedures.transport.options import DrivesGates
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.speech.recognition import ClipMethod
from mesoq.reservoir.study import class_scores
from mesoq.reservoir.task import Settings
from mesoq.reservoir.temporal.narma import draw_narma
from mesoq.reservoir.temporal.scans import (
    FITS,
    Ladder,
    Responders,
    Rows,
    counts_up_to,
    narma_scorer,
    pixel_features,
)
from mesoq.simulators import Wire

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

PAPERS_SWING_V = 0.4  # of the simulated samples that stand for those of the transport paper
PAPERS_NOISE_E2_H = 0.002
_STEPS = 40_000
_MOST_WORDS = 32  # of five bits
_MOST_FOR_SPEECH = 4  # voltages at once; each adds 640 features


class Scan(ReadsSpeech, DrivesGates, RepeatsSeeds):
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
        idle = ("data", "labels", "split") if self.task == "narma" else ()
        return {**super().idle_options(), **dict.fromkeys(idle, "with --task narma")}

    def prepare(self, run: "Run") -> Plan:
        """Load the task, and plan one table of every word at every amplitude."""
        choice = PatternChoice(
            "pixels",
            max_patterns=_MOST_WORDS * self.voltages,
            passes=4,
            voltages=self.voltages,
            seed=self.seed,
            path_seed=0,  # so that several seeds can share one table
        )
        self._choice = migrated_choice(choice, run.format)
        if self.task == "narma":
            self._scorer = narma_scorer(draw_narma(2, _STEPS, self._choice.rng("narma")))
            line, digest = f"Data: NARMA2, {_STEPS:,} steps.", ""
        else:
            self._speech = speech = self.load_speech(run)
            self._scorer = self._accuracies
            line, digest = speech.describe(), speech.digest
        return task_plan(run.conductor, self._choice, 0, [line], digest, self.gates, over=self.over)

    def compute(self, run: "Run") -> Outcome:
        """Measure the table, and score each amplitude and each number of them."""
        is_speech = self.task == "digits"
        counts = counts_up_to(min(self.voltages, _MOST_FOR_SPEECH) if is_speech else self.voltages)
        by_volts: dict[str, Rows] = {}
        by_count: dict[str, Rows] = {}
        notes: list[str] = []
        for sample, (probe, seed) in self._probes(run).items():
            ladder = Ladder(CalibratedDevice.prepare(probe, self._choice))
            run.last_reading_taken()
            notes = notes or device_notes(ladder.device)
            with run.progress(sample, self.voltages + len(counts)) as advance:
                amplitudes = ladder.against_amplitude(self._scorer, advance)
                numbers = ladder.against_count(self._scorer, counts, advance)
            facts = {"wire_seed": seed, "bits": ladder.bits}
            by_volts[sample] = [facts | row for row in amplitudes]
            by_count[sample] = [facts | row for row in numbers]

        key = "test_accuracy" if is_speech else "test_nrmse"
        scores = {
            name: {
                f"median_{key}": np.median([row[f"{name}_{key}"] for row in by_volts["station"]]),
                f"{key}_with_most_voltages": by_count["station"][-1][f"{name}_{key}"],
            }
            for name in FITS
        }
        medians = "; ".join(f"{name} {scores[name][f'median_{key}']:.3g}" for name in FITS)
        on = ", on synthetic speech" if is_speech and self._speech.recordings.synthetic else ""
        summary = [
            "A scan gives no verdict: it surveys settings on the test data, beside controls that "
            f"are free of noise. For one: mesoq run {self.task} --encoding pixels",
            f"The station's sample{on}, as the median {key} over {self.voltages} values of V: "
            f"{medians}.",
            "The scores are resampled.",
            *notes,
            "The best point of a scan is no score to quote.",
        ]
        details: dict[str, Any] = {"resampled": True, "synthetic": bool(on)}
        figures = []
        for x, samples in (("V", by_volts), ("voltages", by_count)):
            figures.append(scan_figure(samples, x, key))
            details[f"against_{x}"] = [
                {"sample": sample} | row for sample, rows in samples.items() for row in rows
            ]
        return Outcome(summary, scores.pop("device"), scores, details, figures)

    def _accuracies(self, responders: Responders, bits: int) -> dict[str, dict[str, float]]:
        task = replace(self._speech.task, final=None)
        features = pixel_features(task.inputs, responders, bits)
        fit = ClipMethod(Settings(self._choice, bits)).fit_features
        scores = {name: class_scores(task, fit(task, read)) for name, read in features.items()}
        keys = ("test_accuracy", "train_accuracy")
        return {name: {key: scores[name][key] for key in keys} for name in scores}

    def _probes(self, run: "Run") -> dict[str, tuple[Probe, int | None]]:
        """The further samples are like the station's wire if it describes one, else the paper's."""
        settings = run.conductor.describe()["settings"]
        like = settings.get("wire", {"seed": 0})
        noise = settings.get("noise_e2_h", PAPERS_NOISE_E2_H)
        probes: dict[str, tuple[Probe, int | None]] = {
            "station": (Probe.of(run.conductor, run.measure, self.gates), None)
        }
        for n in range(2 * self.samples):
            wire = Wire(**like | {"seed": like["seed"] + n + 1, "gates": 4 + n // self.samples})
            name = f"wire {wire.seed}, {wire.gates} gates"
            probes[name] = Probe.simulated(wire, PAPERS_SWING_V, noise, self.seed), wire.seed
        return probes
