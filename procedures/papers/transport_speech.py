"""The transport paper's spoken digits: Figures 3 and 5."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.papers.claims import Findings
from mesoq.procedures.transport.figures import digits as digits_figures
from mesoq.procedures.transport.figures.scan import scan_figure
from mesoq.procedures.transport.speech import Speech, find_corpus, heard
from mesoq.reservoir.speech.recognition import ClipMethod, Features, learning_curve
from mesoq.reservoir.task import Settings
from mesoq.reservoir.temporal.scans import Ladder, Responders, pixel_features
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

CLIPS = 500
_EPOCHS = 50
_OTHER_SPEECH = "TI46 is licensed, so the speech differs, and so does the sample"
# For each sample: its panels, its best training and test accuracy, and the shares of the values
# of V at which training reaches 98% and the test 95%.
_PUBLISHED = [
    (("3c", "3d", "3e"), (0.996, 0.94), (0.8, 0.5)),
    (("5a", "5b", "5c"), (0.993, 0.96), (0.6, 0.63)),
    (("5d",), None, (0.05, 0.08)),
]


def paper_clips(run: "Run", source: Path | None, seed: int) -> Speech:
    """At most 500 clips, as many of each class, in ten folds."""
    found, rng = find_corpus(run, source), np.random.default_rng(seed)
    labels, each = np.array([clip.label for clip in found.clips]), CLIPS // len(found.classes)
    kept = [rng.permutation(np.flatnonzero(labels == label))[:each] for label in found.classes]
    clips = [found.clips[n] for n in np.sort(np.concatenate(kept))]
    return heard(run, replace(found, clips=clips), "folds", seed)


def speech_findings(run: "Run", speech: Speech, ladders: list[Ladder], found: Findings) -> None:
    """As in the paper: one split of 9 to 1, the single-layer network, and its best epoch."""
    task, synthetic = replace(speech.task, final=None), speech.recordings.synthetic
    on = " (synthetic speech)" * synthetic
    for panel, figure in zip("ab", digits_figures.one_clip(speech, "pixels"), strict=True):
        found.show(figure, f"3{panel}")

    def learning_curves(features: dict[str, Features]) -> dict[str, tuple[Floats, Floats]]:
        return {name: learning_curve(task, read, _EPOCHS) for name, read in features.items()}

    def best_epoch(responders: Responders, bits: int) -> dict[str, dict[str, float]]:
        curves = learning_curves(pixel_features(speech.task.inputs, responders, bits))
        return {
            name: {"train_accuracy": training.max(), "test_accuracy": test.max()}
            for name, (training, test) in curves.items()
        }

    for number, (ladder, (panels, best, shares)) in enumerate(
        zip(ladders, _PUBLISHED, strict=True), 1
    ):
        sample, rows = f"sample {number}", []
        with run.progress(f"digits, {sample}", len(ladder.amplitudes_V)) as advance:
            for rung, volts in enumerate(ladder.amplitudes_V):
                rows.append({"sample": sample, "V": volts} | ladder.scores(best_epoch, [rung]))
                advance(1)
        names = list(ladder.responders([0]))
        if best:
            rung, responders = ladder.most_orderly()
            features = pixel_features(speech.task.inputs, responders, ladder.bits)
            curves = learning_curves(features)
            network = Settings(ladder.device.choice, ladder.bits, readout="network", epochs=_EPOCHS)
            folds = {n: ClipMethod(network).fit_features(task, f) for n, f in features.items()}
            truth, place = speech.task.targets[speech.task.tested], f"Fig. {panels[0]}"
            for n, (part, published) in enumerate(zip(("train", "test"), best, strict=True)):
                values = {name: own[n].max() for name, own in curves.items()}
                quantity = f"{part} accuracy at the best epoch{on}"
                tolerance = _two_errors(published, 450 if part == "train" else 50)
                found.compare(place, quantity, published, values, tolerance, _OTHER_SPEECH)
            values = {name: np.mean(own.test == truth) for name, own in folds.items()}
            quantity = f"test accuracy over ten folds, at the last epoch{on}"
            found.compare(place, quantity, best[1], values, _two_errors(best[1], 50), _OTHER_SPEECH)
            classes, guesses = speech.recordings.classes, folds["device"].test
            lead = f"{sample.capitalize()}, V = {ladder.amplitudes_V[rung]:.3g} V. "
            found.show(digits_figures.learning_curve(curves, synthetic), panels[0], lead)
            found.show(
                digits_figures.confusion(truth, guesses, classes, f"Clips{on}"), panels[1], lead
            )
        for part, level, published in zip(("train", "test"), (0.98, 0.95), shares, strict=True):
            values = {
                name: np.mean([row[f"{name}_{part}_accuracy"] >= level for row in rows])
                for name in names
            }
            quantity = f"share of V with {part} accuracy of {level:.0%} or more{on}"
            found.compare(f"Fig. {panels[-1]}", quantity, published, values, 0.15, _OTHER_SPEECH)
        figure = scan_figure(rows, "V", "test_accuracy")
        found.show(figure, panels[-1], f"{ladder.bits} gates{on}. ")


def _two_errors(share: float, clips: int) -> float:
    """Of the published figure, given how few clips it rests on."""
    return float(2 * np.sqrt(share * (1 - share) / clips))
