"""Speech through a conductor: measure, train, score beside the controls, and store the model."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures.models.recogniser import Examples, Recogniser
from mesoq.procedures.models.sample import StoredSample
from mesoq.procedures.outcome import Outcome, Table
from mesoq.procedures.transport.device_report import bench_details, bench_notes, conductance_figure
from mesoq.procedures.transport.figures import digits as digits_figures
from mesoq.procedures.transport.speech import Speech
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.speech.encodings import ClipEncoding
from mesoq.reservoir.speech.features import all_features
from mesoq.reservoir.speech.intervals import accuracy_interval, difference_interval
from mesoq.reservoir.speech.recognition import Recognised, learning_curves, recognise

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_SPLITS = {"folds": "ten folds", "takes": "the test takes", "speakers": "unseen speakers"}


def recognise_speech(
    run: "Run",
    speech: Speech,
    setup: PatternChoice,
    encoding: ClipEncoding,
    readout: str,
    epochs: int,
) -> Outcome:
    bench = CalibratedDevice.prepare(Probe.of(run.conductor, run.measure), setup)
    with run.progress("features", len(speech.images)) as advance:
        features = all_features(speech.images, encoding, bench, advance)
    with run.progress("readouts", 2) as advance:
        results = recognise(
            features, speech.labels, [*speech.splits, speech.final], readout, epochs
        )
        advance(1)
        curves = learning_curves(features, speech.labels, speech.splits[0].test, epochs)
        advance(1)
    classes, gates = speech.recordings.classes, run.conductor.limits.names
    model = results["device"].models[-1]
    examples = Examples.of(speech.images, speech.labels, readout, epochs)
    Recogniser(StoredSample.of(bench), encoding, model, classes, examples).save(run.folder)

    scores, gains = score_speech(speech, results)
    truth, guesses = speech.labels[speech.tested], results["device"].guesses
    clips = [speech.recordings.clips[n] for n in speech.tested]
    home = os.path.commonpath([clip.path.absolute() for clip in speech.recordings.clips])
    wrong = np.flatnonzero(truth != guesses)
    return Outcome(
        summary=[*_verdict(speech, scores, gains), *bench_notes(bench)],
        metrics=scores.pop("device"),
        controls=scores,
        details={
            "clips": len(speech.images),
            "classes": classes,
            "synthetic": speech.recordings.synthetic,
            "skipped_files": speech.recordings.skipped,
            "copies_left_out": speech.recordings.copies,
            "features": features["device"].training.shape[1],
            "device_minus_control": gains,
            "test_accuracy_by_split": [
                hits.mean()
                for hits in np.split(
                    truth == guesses, np.cumsum([len(split.test) for split in speech.splits])[:-1]
                )
            ],
        }
        | bench_details(bench, gates),
        figures=[
            *digits_figures.one_clip(speech, setup.encoding),
            conductance_figure(bench, gates),
            digits_figures.learning_curve(curves, speech.recordings.synthetic),
            digits_figures.confusion(truth, guesses, classes, speech.recordings.synthetic),
        ],
        tables=[
            Table(
                "mistakes",
                "The test clips that the device got wrong.",
                {
                    "file": [os.path.relpath(clips[n].path, home) for n in wrong],
                    "label": [classes[truth[n]] for n in wrong],
                    "recognised as": [classes[guesses[n]] for n in wrong],
                },
            )
        ],
    )


def score_speech(
    speech: Speech, results: Mapping[str, Recognised]
) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
    """Each result's scores, and the device's paired gain over each control."""
    truth, speakers = speech.labels[speech.tested], None
    if speech.split_name == "speakers":
        speakers = np.repeat(range(len(speech.splits)), [len(own.test) for own in speech.splits])
    hits = {name: result.guesses == truth for name, result in results.items()}
    scores = {
        name: {
            "test_accuracy": float(own.mean()),
            "test_accuracy_interval": accuracy_interval(own, speakers),
            "test_balanced_accuracy": np.mean([own[truth == n].mean() for n in np.unique(truth)]),
            "test_errors": int(np.sum(~own)),
            "test_clips": len(own),
            "train_accuracy": results[name].train_accuracy,
        }
        for name, own in hits.items()
    }
    device = hits.pop("device")
    gains = {
        name: {
            "accuracy": float(device.mean() - own.mean()),
            "interval": difference_interval(device, own, speakers),
        }
        for name, own in hits.items()
    }
    return scores, gains


def _verdict(
    speech: Speech, scores: Mapping[str, Mapping[str, Any]], gains: Mapping[str, Mapping[str, Any]]
) -> list[str]:
    device, (low, high) = scores["device"], scores["device"]["test_accuracy_interval"]
    kind = "synthetic" if speech.recordings.synthetic else "recorded"
    lines = [
        f"Accuracy on {kind} speech, {_SPLITS[speech.split_name]}: {device['test_accuracy']:.2%} "
        f"of {device['test_clips']:,} clips (95% interval {low:.1%} to {high:.1%})."
    ]
    shares = np.bincount(speech.labels[speech.tested]) / len(speech.tested)
    if shares.max() > 1.5 / len(speech.recordings.classes):
        lines.append(
            f"The classes are unequal: always guessing the commonest gives {shares.max():.1%}. "
            f"With equal weight for each, the device has {device['test_balanced_accuracy']:.1%}."
        )
    for name, gain in gains.items():
        low, high = 100 * np.array(gain["interval"])
        word = "is better" if low > 0 else "is worse" if high < 0 else "is not clearly different"
        lines.append(
            f"Control {name}: {scores[name]['test_accuracy']:.2%}. The device {word}: "
            f"{100 * gain['accuracy']:+.2f} points ({low:+.2f} to {high:+.2f})."
        )
    if speech.recordings.synthetic:
        lines.append("Synthetic speech is easy: this shows that the chain works, not how well.")
    return lines
