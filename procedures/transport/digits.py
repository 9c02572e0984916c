"""``mesoq run digits``: spoken words, recognised through the conductor."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.procedures.base import Experiment
from mesoq.procedures.models.recogniser import Recogniser
from mesoq.procedures.outcome import Outcome, Plan, Table
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.task import Settings
from mesoq.typing import Integers

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run
    from mesoq.procedures.transport.speech import Speech

_SPLITS = {"folds": "ten folds", "takes": "the test takes", "speakers": "unseen speakers"}


class ReadsSpeech(Experiment):
    """A procedure that reads a labelled corpus, and splits it."""

    data = Parameter(
        "Recordings",
        default="",
        description="A folder of recordings, or a manifest. Without it: the synthetic demo set.",
    )
    labels = ListParameter(
        "Labels",
        choices=["auto", "names", "folders"],
        default="auto",
        description="Where labels come from, if file names and folders disagree.",
    )
    split = ListParameter(
        "Split",
        choices=["folds", "takes", "speakers"],
        default="folds",
        description="Ten folds, the corpus's own test clips, or each speaker left out in turn.",
    )

    def load_speech(self, run: "Run") -> "Speech":
        """Find the recordings, hear them through the ear, and split them."""
        from mesoq.procedures.transport.speech import find_corpus, heard  # slow to import

        source = Path(self.data).expanduser() if self.data else None
        return heard(run, find_corpus(run, source, self.labels), self.split, self.seed)


class Digits(ReadsSpeech, UsesConductor):
    """Recognise spoken words through the conductor, beside controls without it."""

    name = "digits"

    readout = ListParameter(
        "Readout",
        choices=["ridge", "network"],
        default="ridge",
        description="Ridge regression, or the paper's single-layer network.",
    )
    epochs = IntegerParameter(
        "Epochs", default=50, minimum=1, maximum=1000, description="Of the single-layer network."
    )

    def idle_options(self) -> Mapping[str, str]:
        """Trained masks bring their own readout."""
        idle = ("readout", "epochs") if self.encoding == "trained" else ()
        return {**super().idle_options(), **dict.fromkeys(idle, "with --encoding trained")}

    def method_settings(self, conductor: "ConductorBackend") -> Settings:
        """With the readout."""
        return replace(super().method_settings(conductor), readout=self.readout, epochs=self.epochs)

    def prepare(self, run: "Run") -> Plan:
        """Check the options against the station, and then read the recordings."""
        self.checked_probe(run.conductor)
        self._speech = speech = self.load_speech(run)
        self._job = ConductorTask(self, run.conductor, speech.task)
        return self._job.plan([speech.describe()], speech.digest)

    def compute(self, run: "Run") -> Outcome:
        """Measure, train, store the model, and score it beside the controls."""
        from mesoq.procedures.transport.figures import digits as figures

        learnt = self._job.learn(run)
        speech = self._speech
        task = self._job.task
        found = speech.recordings
        classes = found.classes
        learnt.store(Recogniser(classes, task.inputs, task.targets))
        scores = learnt.study.scores()
        fits = learnt.study.fits
        truth = task.targets[task.tested]
        guesses = fits["device"].test
        ends = np.cumsum([len(split.test) for split in task.splits])[:-1]
        curves = {n: fit.traces["curve"] for n, fit in fits.items() if "curve" in fit.traces}
        outcome = Outcome(
            summary=_summary(speech, scores["device"]),
            metrics=scores.pop("device"),
            controls=scores,
            details={
                "clips": len(task.inputs),
                "classes": classes,
                "synthetic": found.synthetic,
                "skipped_files": found.skipped,
                "copies_left_out": found.copies,
                "test_accuracy_by_split": [*map(np.mean, np.split(truth == guesses, ends))],
            },
            figures=[
                figures.confusion(
                    truth, guesses, classes, "Synthetic clips" if found.synthetic else "Clips"
                ),
                *figures.one_clip(speech, self.encoding),
                *([figures.learning_curve(curves, found.synthetic)] if curves else []),
            ],
            tables=[_mistakes(speech, truth, guesses)],
        )
        return learnt.compared(outcome)


def _summary(speech: "Speech", device: Mapping[str, Any]) -> list[str]:
    low, high = device["test_accuracy_interval"]
    kind = "synthetic" if speech.recordings.synthetic else "recorded"
    lines = [
        f"Accuracy on {kind} speech, {_SPLITS[speech.split_name]}: {device['test_accuracy']:.2%} "
        f"of {device['test_clips']:,} clips (95% interval {low:.1%} to {high:.1%}).",
    ]
    if speech.recordings.synthetic:
        lines.append(
            "The speech is synthetic: this shows how the chain works, and is no benchmark."
        )
    return lines


def _mistakes(speech: "Speech", truth: Integers, guesses: Integers) -> Table:
    clips, classes = speech.recordings.clips, speech.recordings.classes
    home = os.path.commonpath([clip.path.absolute() for clip in clips])
    wrong = np.flatnonzero(truth != guesses)
    return Table(
        "mistakes",
        "The test clips that the device got wrong.",
        {
            "file": [os.path.relpath(clips[n].path, home) for n in speech.task.tested[wrong]],
            "label": [classes[n] for n in truth[wrong]],
            "recognised as": [classes[n] for n in guesses[wrong]],
        },
    )
